package sweep

import (
	"cmp"
	"context"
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
	"lastcall/internal/verify"
)

// requests returns one for each of the cluster's instances that needs seeing to.
// A record only says where to look: whose an instance is, AWS says.
func (s Sweeper) requests(ctx context.Context, name string, client *cluster.Client, marked map[string]*corev1.Node, inv inventory) (requests []verify.Request, err error) {
	instances, err := s.describe(ctx, slices.Collect(maps.Keys(marked)))
	maps.Copy(instances, inv.instances)
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	tags := sync.OnceValue(func() map[string]string {
		tags, _ := s.Clusters.Tags(ctx, name, askTimeout) // Each request reads them again.
		return tags
	})
	for id, instance := range instances {
		r := verify.Request{Instance: inv.judge(instance), Command: notice.SweepCommand, Settings: s.Settings}
		node := marked[id]
		if node != nil {
			r.Instance.Owner = r.Instance.FoundIn(name)
		}
		// What AWS has left in doubt, the instance's own request looks up.
		doubtful := r.Instance.TagsUnread || r.Instance.Untagged && inv.err != nil
		if r.Judged = !doubtful && len(r.Instance.Candidates) == 0; !doubtful {
			r.Marked = node
		}
		switch here := r.Instance.Cluster == name; {
		case here && r.Instance.Ours(), doubtful && (here || node != nil):
			r.Settings, _ = verify.Apply(s.Settings, tags(), inv.groups[r.Instance.Group].Tags, r.Instance)
			r.Notices = notices(r, node, inv, time.Now())
			if node != nil && node.Annotations[record.Annotation] == "" && len(r.Notices) == 0 && inv.err != nil {
				continue // The notice that its marks are for may be one that AWS has not listed.
			}
			if r.Reopen = hasNewPods(ctx, client, node, r.Settings); r.Reopen || needsWork(r, node, time.Now()) {
				requests = append(requests, r)
			}
		case node != nil && r.Instance.State != "" && s.wrote(node):
			r.Cluster, r.Judged = name, true
			requests = append(requests, r)
		}
	}
	return requests, err
}

func (s Sweeper) wrote(node *corev1.Node) bool {
	rec, _ := record.Read(node)
	return cmp.Or(rec.By, s.Function) == s.Function
}

// notices are those that AWS lists, and those that the node's record shows to have been lost.
func notices(r verify.Request, node *corev1.Node, inv inventory, now time.Time) []notice.Notice {
	all := slices.Clone(inv.notices[r.Instance.ID])
	if node != nil {
		rec, _ := record.Read(node)
		if changed, ok := stateChange(r.Instance, rec, now); ok {
			all = append(all, changed)
		}
		hooked, known := rec.Notice(notice.Terminate)
		switch i := slices.IndexFunc(all, func(n notice.Notice) bool { return n.Kind == notice.Terminate }); {
		case i >= 0 && !hooked.Start.IsZero():
			all[i] = hooked // It has the time when the hook began.
		case known && inv.members[r.Instance.ID].State == fleet.InService && hooked.Time.Before(inv.time.Add(-verify.StateLag)) && !hooked.Unconfirmed:
			hooked.Withdrawn = true
			all = append(all, hooked)
		}
	}
	return slices.DeleteFunc(all, func(n notice.Notice) bool { return verify.Unwanted(n, r.Instance.Owner, r.Settings.Actions) != "" })
}

// stateChange is the state event that a record shows to have been lost, if any.
func stateChange(instance fleet.Instance, rec record.Record, now time.Time) (notice.Notice, bool) {
	switch n, _ := rec.Notice(notice.State); {
	case instance.State == "" || instance.State == "pending":
		return notice.Notice{}, false
	case instance.State != notice.Running:
		return instance.StateNotice(now), true
	default:
		// This ends only what came before the last start, and a state that no longer holds.
		// EC2 trails a group that has let the instance go.
		over := now.Sub(n.Time).Abs() > record.LeaseTerm || instance.Launched.After(n.Time)
		return instance.StateNotice(instance.Launched), over && n.Detail != notice.ShuttingDown
	}
}

// needsWork reports whether serving the request would do anything.
func needsWork(r verify.Request, node *corev1.Node, now time.Time) bool {
	if node == nil {
		return slices.ContainsFunc(r.Notices, func(n notice.Notice) bool { return !n.Withdrawn && !n.Expired(r.Settings.Actions, now) })
	}
	news := slices.DeleteFunc(slices.Clone(r.Notices), func(n notice.Notice) bool {
		return n.Kind == notice.Launch || n.Kind == notice.Terminate && !n.Withdrawn
	})
	rec, _ := record.Read(node)
	rec.Merge(news, node, r.Settings.Actions, now)
	atHook, live, v := len(news) < len(r.Notices), rec.Lease.Live(now), rec.Decide(node, r.Settings, now)
	return atHook && (!live || !v.Hooked) || rec.Unfinished(v) && !live || !equality.Semantic.DeepEqual(rec.Applied(node, r.Settings, "", now), node)
}

// hasNewPods reports whether a pod that must leave has come to a drained node.
func hasNewPods(ctx context.Context, client *cluster.Client, node *corev1.Node, s config.Settings) bool {
	if node == nil {
		return false
	}
	rec, _ := record.Read(node)
	if v := rec.Decide(node, s, time.Now()); v.Action != config.Evict || rec.Unfinished(v) || rec.Ended.IsZero() {
		return false
	}
	pods, _ := cluster.Pods.List(ctx, client, cluster.PodsOn(node.Name).Cached()) // The next sweep asks again.
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		why, _ := drain.Schedule{Drain: s.Drain}.Stays(pod)
		return why == "" && pod.DeletionTimestamp == nil && drain.TierOf(pod) != drain.Daemons && !boundAt(pod).Before(rec.Ended)
	})
}

func boundAt(pod *corev1.Pod) time.Time {
	return drain.Latest(drain.Condition(pod, corev1.PodScheduled).LastTransitionTime.Time, pod.CreationTimestamp.Time)
}
