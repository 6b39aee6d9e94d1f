package termination

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/feed"
	"lastcall/internal/fleet"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/retry"
)

// groupPoll is how often a group is asked for its new instances.
const groupPoll = 2 * time.Second

// untilCapacity returns when the group has its desired capacity in nodes that can take
// pods. After a scale-in it has that at once.
func (r *run) untilCapacity(ctx context.Context) error {
	nodes, stop := cluster.Nodes.Follow(ctx, r.client, cluster.Outlines())
	defer stop()
	for ctx.Err() == nil {
		group, failed := r.deps.Fleet.RecentGroup(ctx, r.instance.Group, true, groupPoll)
		round, cancel := context.WithTimeout(ctx, groupPoll)
		err := nodes.Until(round, func(nodes []*corev1.Node) bool { return failed == nil && capacity(group, nodes) >= group.Desired })
		if cancel(); err == nil {
			return nil
		}
	}
	return context.Cause(ctx)
}

func capacity(group fleet.Group, nodes []*corev1.Node) (total int) {
	for _, node := range nodes {
		if m := group.Members[kubenode.InstanceOf(node)]; m.State == fleet.InService && kubenode.TakesPods(node) {
			total += m.Weight
		}
	}
	return total
}

// untilSlot returns when fewer than so many nodes of the group drain or are next.
func (r *run) untilSlot(ctx context.Context, slots int) error {
	marked, stop := cluster.Nodes.Follow(ctx, r.client, cluster.Marked())
	defer stop()
	for ctx.Err() == nil {
		view := marked.View()
		draining, waiting, lapse := record.Ahead(r.instance.ID, r.peers(view.Items), time.Now())
		if draining+waiting >= slots {
			if r.ahead.Swap(new(r.describeAhead(view.Items))) == nil {
				r.calls.wake()
			}
		} else if view.State == feed.Live {
			r.ahead.Store(nil)
			return nil
		}
		select {
		case <-view.Changed:
		case <-time.After(time.Until(lapse)):
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (r *run) describeAhead(nodes []*corev1.Node) string {
	const reason = "the group's nodes ahead of it to drain"
	for _, node := range nodes {
		if p := r.peers([]*corev1.Node{node}); len(p) > 0 && p[0].Lease.Slot && p[0].Lease.Valid(time.Now()) {
			return reason + ", such as " + node.Name
		}
	}
	return reason
}

// holdsSlot reads consistently. Before it says no it pauses, so that two do not collide again.
func (r *run) holdsSlot(ctx context.Context, slots int) bool {
	nodes, err := cluster.Nodes.ListShared(ctx, r.client, cluster.Marked())
	if draining, _, _ := record.Ahead(r.instance.ID, r.peers(nodes), time.Now()); err == nil && draining < slots {
		return true
	}
	_ = retry.Sleep(ctx, retry.Delay(2)) // The loop sees the end of ctx for itself.
	return false
}

func (r *run) peers(nodes []*corev1.Node) (peers []record.Peer) {
	for _, node := range nodes {
		if rec, _ := record.Read(node); rec.Group == r.instance.Group && kubenode.InstanceOf(node) != r.instance.ID && (rec.Lease.Slot || !rec.Paused) {
			peers = append(peers, record.Peer{Instance: kubenode.InstanceOf(node), Lease: rec.Lease})
		}
	}
	return peers
}

// resumeNext saves the group's next node its wait for the sweep.
func (r *run) resumeNext(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	nodes, err := cluster.Nodes.ListShared(ctx, r.client, cluster.Marked())
	parked := slices.DeleteFunc(r.peers(nodes), func(p record.Peer) bool { return !p.Lease.Parked || p.Lease.Slot })
	if len(parked) > 0 {
		next := slices.MinFunc(parked, func(a, b record.Peer) int { return cmp.Compare(a.Instance, b.Instance) })
		err = r.deps.Resume(ctx, notice.Handover(next.Instance, nil))
	}
	if err != nil {
		r.recorder.Log().Warn("the next node waits for the sweep", report.KeyError, err)
	}
}
