package termination

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/replace"
	"lastcall/internal/report"
	"lastcall/internal/verify"
)

const (
	// firstPoll spares most quick drains the asking.
	firstPoll = time.Second
	// pollEvery, with its jitter, keeps 100 waiting drains within EC2's 20 calls a second.
	pollEvery = 5 * time.Second
	// bootPatience is how long another group's missing nodes count as on their way.
	bootPatience = 15 * time.Minute
)

// polled is what AWS has said that no event may bring.
type polled struct {
	notices  []notice.Notice
	optedOut bool
	// teardown is nil if it was not asked, or not answered.
	teardown *bool
	err      error
}

// pollAWS looks for a lost spot warning or state change, the proof of a shim's word, a
// hook that is over, an opt-out and a teardown.
func (r *run) pollAWS(ctx context.Context, s Snapshot) {
	if time.Now().Before(r.nextPoll) {
		return
	}
	r.nextPoll = time.Now().Add(wait.Jitter(pollEvery, 1))
	if s.Verdict.Action < config.Evict {
		return
	}
	round, client := r.polls, r.client
	r.polls++
	await(ctx, r.calls, "poll", func(ctx context.Context) (p polled) {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		r.pollSpot(ctx, s, &p)
		if round%2 == 1 {
			r.pollInstance(ctx, &p)
		}
		if s.Verdict.Hooked && r.hooks.Lost() {
			m, err := r.deps.Fleet.Membership(ctx, r.instance.ID)
			if p.err = errors.Join(p.err, err); m.Released() {
				p.notices = append(p.notices, notice.Shutdown(r.instance.ID, notice.Sweep, time.Now()))
			}
		}
		if s.Verdict.Hooked && !s.Verdict.Urgent && (round%3 == 0 || !s.Record.Teardown.IsZero()) {
			teardown, err := r.isTeardown(ctx, client, s)
			if p.err = errors.Join(p.err, err); err == nil {
				p.teardown = &teardown
			}
		}
		return p
	})
}

func (r *run) pollSpot(ctx context.Context, s Snapshot, p *polled) {
	if known, ok := s.Record.Notice(notice.Spot); ok && !known.Unconfirmed || !r.instance.MayBeSpot() {
		return
	}
	n, marked, err := r.deps.Fleet.Interruption(ctx, r.instance.ID)
	if p.err = errors.Join(p.err, err); marked {
		p.notices = append(p.notices, n)
	}
}

func (r *run) pollInstance(ctx context.Context, p *polled) {
	found, err := r.deps.Fleet.Instances(ctx, []string{r.instance.ID})
	if instance, known := found[r.instance.ID]; known {
		if n := instance.StateNotice(time.Now()); n.Dying() || n.Down() {
			p.notices = append(p.notices, n)
		}
		instance, err = r.deps.Fleet.Judge(ctx, instance)
		p.optedOut = err == nil && instance.OptedOut
	}
	p.err = errors.Join(p.err, err)
}

func (r *run) collectPoll() {
	p, finished := resultOf[polled](r.calls, "poll")
	if !finished {
		return
	}
	r.calls.stop("poll")
	for _, n := range p.notices {
		if verify.Unwanted(n, r.instance.Owner, r.settings.Actions) == "" {
			r.store.pending = append(r.store.pending, n)
		}
	}
	r.store.disowned = r.store.disowned || p.optedOut
	switch now := time.Now().UTC(); {
	case errors.Is(p.err, cluster.ErrNoCluster):
		r.absent = cluster.ErrNoCluster
	case p.err != nil:
		r.recorder.Log().Warn("AWS not polled", report.KeyError, p.err)
	case p.teardown == nil || *p.teardown == !r.store.record.Teardown.IsZero() || r.client == nil:
	case *p.teardown:
		r.recorder.Log().Info("teardown seen")
		r.store.edit(func(rec *record.Record) { rec.Teardown = drain.Earliest(rec.Teardown, now) })
	default:
		r.recorder.Log().Info("teardown called off")
		r.store.edit(func(rec *record.Record) { rec.Teardown = time.Time{} })
	}
}

// isTeardown reports whether waiting for a budget cannot help: the cluster is being deleted,
// or the group is going to zero with no node for the pods, now or on its way.
func (r *run) isTeardown(ctx context.Context, client *cluster.Client, s Snapshot) (bool, error) {
	if deleting, err := r.deps.ClusterDeleting(ctx, r.instance.Cluster); deleting || client == nil || errors.Is(err, cluster.ErrNoCluster) {
		return deleting, err
	}
	group, err := r.deps.Fleet.Group(ctx, r.instance.Group, false)
	if err != nil || group.Desired > 0 && !group.Deleting {
		return false, err
	}
	nodes, err := cluster.Nodes.List(ctx, client, cluster.Outlines())
	if err != nil {
		return false, err
	}
	pods, err := cluster.Pods.List(ctx, client, cluster.PodsOn(s.Node.Name))
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !r.mustLeave(pod) || drain.TierOf(pod) == drain.Daemons })
	if len(pods) == 0 || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return hasNode(pod, nodes) }) {
		return false, err
	}
	if time.Since(s.Verdict.Terms.Since) > bootPatience {
		return true, nil
	}
	groups, err := r.deps.Fleet.RecentGroups(ctx)
	return !slices.ContainsFunc(groups, func(g fleet.Group) bool {
		return g.FoundIn(r.instance.Cluster).Cluster == r.instance.Cluster && !g.Deleting && capacity(g, nodes) < g.Desired
	}), err
}

// hasNode reports whether one of the nodes could take the successor of a pod that is still running.
func hasNode(pod *corev1.Pod, nodes []*corev1.Node) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(nodes, func(n *corev1.Node) bool { return replace.Fits(pod, n) })
}

func (r *run) mustLeave(pod *corev1.Pod) bool {
	stays, loss := drain.Schedule{Drain: r.settings.Drain}.Stays(pod)
	return stays == "" || loss
}
