package handler

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
)

// sweepTime ends a sweep before the next begins.
const sweepTime = 58 * time.Second

// sweepResult is the answer to the sweep.
type sweepResult struct {
	Outcome    string          `json:"outcome"`
	DryRun     bool            `json:"dryRun,omitempty"`
	Clusters   int             `json:"clusters"`
	Instances  []report.Result `json:"instances,omitempty"`
	HooksAdded []string        `json:"hooksAdded,omitempty"`
	Errors     []string        `json:"errors,omitempty"`
}

// sweep finds the work that no invocation is doing, and does it itself: fifty
// parked drains take one place of concurrency. It never fails, because the next
// sweep is a better retry than Lambda's.
func (h *Handler) sweep(ctx context.Context) sweepResult {
	ctx, cancel := context.WithTimeout(ctx, sweepTime)
	defer cancel()
	ctx, end := trace.Step(ctx, "sweep")
	defer end(nil)
	h.report.Count(report.Sweeps, 1)

	var mu sync.Mutex
	result := sweepResult{Outcome: "swept", DryRun: h.dryRun != ""}
	note := func(instances []report.Result, added []string, err error) {
		mu.Lock()
		defer mu.Unlock()
		result.Instances, result.HooksAdded = append(result.Instances, instances...), append(result.HooksAdded, added...)
		if err != nil {
			h.report.Log(ctx).Error("sweep incomplete", report.KeyError, err)
			result.Errors = append(result.Errors, err.Error())
		}
	}

	var all sync.WaitGroup
	survey := sync.OnceValue(func() survey { return h.survey(ctx) })
	started := map[string]bool{}
	start := func(names []string, err error) {
		note(nil, nil, err)
		for _, name := range names {
			if !started[name] {
				started[name] = true
				all.Go(func() { note(h.sweepCluster(ctx, name, survey)) })
			}
		}
	}
	all.Go(func() { survey() })
	start(h.clusterNames(ctx))
	// A hook must not lapse because EKS has not listed its cluster.
	start(survey().clusters(), survey().err)
	all.Wait()
	result.Clusters = len(started)
	return result
}

func (h *Handler) clusterNames(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return h.clusters.Names(ctx)
}

func (h *Handler) sweepCluster(ctx context.Context, name string, surveyed func() survey) (results []report.Result, added []string, err error) {
	marked, unreachable := h.marked(ctx, name)
	if unreachable != nil && !errors.Is(unreachable, cluster.ErrNoCluster) && !errors.Is(unreachable, cluster.ErrNoEndpoint) {
		h.report.Unreachable(h.report.Log(ctx).With(report.KeyCluster, name), unreachable)
	}
	s := surveyed()
	orders, err := h.ordersFor(ctx, name, marked, s)
	if unreachable != nil {
		// Only a hook gains from a visit that cannot get in.
		orders = slices.DeleteFunc(orders, func(o order) bool { return !s.waiting[o.instance.ID] })
	}

	var adding sync.WaitGroup
	var addErr error
	if h.settings.AddHooks && unreachable == nil && h.dryRun == "" {
		adding.Go(func() { added, addErr = h.addHooks(ctx, name, s.groups) })
	}
	results, _ = h.serveAll(ctx, orders) // Each result has its error.
	adding.Wait()
	return results, added, errors.Join(unreachable, err, addErr)
}

// marked returns the cluster's nodes that have a record, by instance.
func (h *Handler) marked(ctx context.Context, name string) (map[string]*corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	query, unlabelled := cluster.Marked(), cluster.Unlabelled()
	query.Quick, unlabelled.Quick = true, true
	var nodes []*corev1.Node
	err := retry.Do(ctx, func(ctx context.Context) error {
		client, err := h.clusters.Client(ctx, name)
		if err == nil {
			nodes, err = cluster.Nodes.List(ctx, client, query)
		}
		if err == nil {
			var more []*corev1.Node
			more, err = cluster.Nodes.List(ctx, client, unlabelled)
			nodes = append(more, nodes...)
		}
		return err
	}, cluster.ErrNoCluster, cluster.ErrNoEndpoint)
	byInstance := map[string]*corev1.Node{}
	for _, node := range nodes {
		byInstance[cluster.InstanceOf(node)] = node
	}
	return byInstance, err
}

// ordersFor returns an order for each of the cluster's instances that needs one.
// A record only says where to look: whose an instance is, AWS says.
func (h *Handler) ordersFor(ctx context.Context, name string, marked map[string]*corev1.Node, s survey) ([]order, error) {
	ask, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	instances, err := h.fleet.Instances(ask, slices.Collect(maps.Keys(marked)))
	addUnknown(instances, maps.Keys(marked), err)
	maps.Copy(instances, s.instances)

	var orders []order
	for id, instance := range instances {
		instance = s.judge(instance)
		node := marked[id]
		if node != nil {
			instance.Owner = instance.FoundIn(name)
		}
		// What AWS has left in doubt, the instance's own job looks up.
		doubtful := instance.TagsUnread || instance.Untagged && s.err != nil
		if node != nil && !doubtful && instance.State != "" && (!instance.Ours() || instance.Cluster != name) {
			if r, _ := record.Read(node); cmp.Or(r.By, h.function) == h.function {
				instance.Cluster, instance.WhyNot = name, cmp.Or(instance.WhyNot, "its tags name another cluster")
				orders = append(orders, order{instance: instance, judged: true, command: notice.SweepCommand, node: node})
			}
			continue
		}
		if worthALook := doubtful && node != nil; !worthALook && (instance.Cluster != name || !instance.Ours() && !doubtful) {
			continue
		}
		o := order{instance: instance, judged: !doubtful && len(instance.Candidates) == 0, command: notice.SweepCommand}
		if !doubtful {
			o.node, o.reopen = node, h.hasNewPods(ask, name, node)
		}
		o.notices = slices.DeleteFunc(slices.Clone(s.notices[id]), func(n notice.Notice) bool { return h.unwanted(n, instance.Owner) != "" })
		if h.needsVisit(&o, node, s, time.Now()) || o.reopen {
			orders = append(orders, o)
		}
	}
	return orders, err
}

// needsVisit adds to an order what the node's record and AWS disagree on, and
// reports whether a visit would do anything.
func (h *Handler) needsVisit(o *order, node *corev1.Node, s survey, now time.Time) bool {
	if node == nil {
		return slices.ContainsFunc(o.notices, func(n notice.Notice) bool {
			return !n.Withdrawn && !record.Expired(n, h.settings.Actions, now)
		})
	}
	r, _ := record.Read(node)
	if changed, ok := stateChange(o.instance, r, now); ok && h.unwanted(changed, o.instance.Owner) == "" {
		o.notices = append(o.notices, changed)
	}
	hooked, known := r.Notice(notice.Terminate)
	if known && s.members[o.instance.ID].State == fleet.InService && hooked.Time.Before(s.time.Add(-stateLag)) && !hooked.Unconfirmed {
		hooked.Withdrawn = true
		o.notices = append(o.notices, hooked)
	}

	atHook := false
	var news []notice.Notice
	for i, n := range o.notices {
		if n.Kind == notice.Launch || n.Kind == notice.Terminate && !n.Withdrawn {
			atHook = true
			if n.Kind == notice.Terminate && known && !hooked.Start.IsZero() {
				o.notices[i] = hooked // It has the time when the hook began.
			}
			continue
		}
		news = append(news, n)
	}
	r.Merge(news, node, h.settings.Actions, now)
	live, v := r.Lease.Live(now), r.Decide(node, h.settings, now)
	return !equality.Semantic.DeepEqual(r.Apply(node, h.settings, "", now), node) || atHook && (!live || !v.Hooked) || r.Unfinished(v) && !live
}

// hasNewPods reports whether a pod that must leave has come to a drained node.
func (h *Handler) hasNewPods(ctx context.Context, name string, node *corev1.Node) bool {
	if node == nil {
		return false
	}
	r, _ := record.Read(node)
	if v := r.Decide(node, h.settings, time.Now()); v.Action != config.Evict || r.Unfinished(v) || r.Ended.IsZero() {
		return false
	}
	client, err := h.clusters.Client(ctx, name)
	if err != nil {
		return false
	}
	query := cluster.PodsOn(node.Name)
	query.Quick = true
	pods, _ := cluster.Pods.List(ctx, client, query) // The next sweep asks again.
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		why, _ := drain.Schedule{Drain: h.settings.Drain}.Stays(pod)
		return why == "" && pod.DeletionTimestamp == nil && drain.TierOf(pod) != drain.Daemons && !pod.CreationTimestamp.Time.Before(r.Ended)
	})
}

// stateChange is the state event that a record shows to have been lost, if any.
func stateChange(instance fleet.Instance, r record.Record, now time.Time) (notice.Notice, bool) {
	switch instance.State {
	case "", "pending":
		return notice.Notice{}, false
	case notice.Running:
		if n, _ := r.Notice(notice.State); n.Detail == notice.ShuttingDown {
			return notice.Notice{}, false // Its group has let it go, and EC2 trails that.
		}
		// This ends only what came before the last start, and a state that no longer holds.
		n, _ := r.Notice(notice.State)
		return instance.StateNotice(instance.Launched), now.Sub(n.Time).Abs() > record.LeaseTerm || instance.Launched.After(n.Time)
	}
	return instance.StateNotice(now), true
}
