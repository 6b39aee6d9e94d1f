package termination

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/retry"
)

const (
	// offerPatience lets a watcher start and take the drain.
	offerPatience = 3 * time.Second
	// sweepPeriod is a little over the time between two sweeps, so that their work overlaps.
	sweepPeriod = 62 * time.Second
)

// OfferState says how far a waiting drain has got in passing itself to the watcher: the
// one invocation that carries all such drains. It goes on working until that has it.
type OfferState int

const (
	NotOffered OfferState = iota
	Offering
	// Unanswered means that the sweep will have to come for the drain.
	Unanswered
)

// offer puts the offer in the lease.
func (r *run) offer() {
	r.store.offered = time.Now().UTC().Truncate(time.Millisecond)
	r.calls.wake()
}

func (r *run) offerState(ctx context.Context, s Snapshot, now time.Time) OfferState {
	st := r.store
	switch {
	case st.offered.IsZero():
		return NotOffered
	// A node that could stay is resumed by the one whose slot it waits for.
	case st.unrecorded, s.Verdict.Voluntary() && s.Record.Began.IsZero() && s.Verdict.Paused == "":
		return Unanswered
	case !st.record.Lease.Offered.IsZero():
		if r.calls.start(ctx, "offer", r.callWatcher) {
			return Unanswered
		}
	// The cluster cannot be reached. From now on, the sweeps keep trying without a gap.
	case now.Sub(r.began) >= sweepPeriod && now.Sub(st.offered) >= offerPatience:
		return Unanswered
	}
	return Offering
}

// callWatcher starts one, unless there is one already or an earlier offer's drain does so.
func (r *run) callWatcher(ctx context.Context) {
	ask, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	// The cache may not have the offers of a moment ago.
	_ = retry.Sleep(ask, 250*time.Millisecond)
	nodes, err := cluster.Nodes.ListShared(ask, r.client, cluster.Marked().Cached())
	if record.CallsWatcher(r.instance.ID, leases(nodes), time.Now()) {
		err = r.deps.Resume(ask, notice.Event{Command: notice.Watch})
	}
	if err != nil && ctx.Err() == nil {
		r.recorder.Log().Warn("the drain waits for the sweep", report.KeyError, err)
	}
	_ = retry.Sleep(ctx, offerPatience) // The loop ends ctx if the drain is taken.
}

func leases(nodes []*corev1.Node) (all []record.Peer) {
	for _, node := range nodes {
		rec, _ := record.Read(node)
		all = append(all, record.Peer{Instance: kubenode.InstanceOf(node), Lease: rec.Lease, Waits: rec.Began.IsZero()})
	}
	return all
}

// invocations counts those that are draining nodes of the cluster.
func (r *run) invocations(ctx context.Context) int {
	n, _ := r.client.Invocations.Get(ctx, askTimeout, func(ctx context.Context) (int, error) {
		nodes, err := cluster.Nodes.ListShared(ctx, r.client, cluster.Marked().Cached())
		live := map[string]bool{r.request.Invocation: true}
		for _, p := range leases(nodes) {
			if p.Lease.Live(time.Now()) {
				live[p.Lease.Invocation] = true
			}
		}
		return len(live), err
	})
	return n
}
