package termination

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/replace"
	"lastcall/internal/report"
	"lastcall/internal/retry"
)

// end carries out a decision other than Continue.
func (r *run) end(ctx context.Context, d Decision, s Snapshot, p Progress) (result report.Result, err error) {
	r.calls.stop("hook", "poll", "find node", "offer")
	tally := r.closeEviction(share(ctx, s.patience(d, time.Now())))

	switch {
	case d == Yield:
		result, err = r.yield(ctx, s, cmp.Or(r.waited, p), tally)
	case d == Park || d == HandOver:
		result, err = r.leave(ctx, d, s, p, tally)
	case d == TimeUp:
		result, err = r.finish(ctx, s, tally, errors.New("time ran out while the drain waited for "+p.Reason))
	case s.Unfinished || s.Absent != nil:
		result, err = r.finish(ctx, s, tally, s.Absent)
	default:
		result = r.restingOutcome(s)
	}
	r.announce(s, sync.OnceValue(func() []*corev1.Pod { return r.listCached(ctx, s.Node.Name).pods }))
	if !r.cordoned.IsZero() {
		result.Times.Cordon = report.Seconds(r.cordoned.Sub(r.began))
	}
	return result, err
}

// share is the limit for one of the few steps that must fit into the rest of the invocation.
func share(ctx context.Context, most time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(most, time.Until(deadline)/3)
	}
	return most
}

// finish completes the hook and records that the goal has been reached.
func (r *run) finish(ctx context.Context, s Snapshot, tally drain.Tally, cut error) (result report.Result, err error) {
	v := s.Verdict
	if v.Hooked && r.eviction == nil && cut == nil && !v.Off {
		tally = r.undrained(ctx, s)
	}
	result = r.outcome(s, s.Record.Tally.Plus(tally), cut)
	if v.Hooked {
		completed, err := r.hooks.Complete(ctx, r.terminateHook())
		if completed || err != nil {
			r.recorder.Hook(err)
		}
		if err != nil {
			r.commit(ctx, askTimeout, r.release(tally))
			return result, err
		}
		if completed {
			result.Hook = report.HookCompleted
		}
	}
	if result.Outcome == report.Failed || s.Absent == nil && r.eviction != nil && r.eviction.pods.View().Err != nil {
		err = cut // The cluster could not be reached in time.
	}
	if s.Absent == nil {
		r.commit(ctx, record.LeaseTerm, func(rec *record.Record) {
			if rec.Tally = rec.Tally.Plus(tally.Past()); rec.Lease.Owner == r.store.owner || !r.store.leased {
				rec.Finish(v, s.Node, r.settings, r.store.owner, time.Now())
				rec.PodsLeft = tally.LeftBehind
			}
		})
	}
	if r.sendsOutcome() {
		r.announce(s, func() []*corev1.Pod { return nil })
		r.recorder.Finish(result)
	} else if result.Outcome == report.Interrupted && result.Hook == "" && tally.Evicted+len(tally.Notes) == 0 {
		result = seenTo // Every machine goes down after its drain.
	}
	if r.client != nil && s.Record.Slots(v, r.settings.Pace) > 0 {
		r.resumeNext(ctx)
	}
	if r.eviction != nil && result.Pods != nil {
		r.addOutages(ctx, result.Pods, share(ctx, outagePatience))
	}
	return result, err
}

// undrained counts the pods under which a setting lets the hook go.
func (r *run) undrained(ctx context.Context, s Snapshot) (tally drain.Tally) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var pods []*corev1.Pod
	_ = r.recorder.Retry(ctx, func(ctx context.Context) (err error) { // It raises the alarm itself.
		pods, err = cluster.Pods.List(ctx, r.client, cluster.PodsOn(s.Node.Name))
		return err
	})
	for _, pod := range pods {
		if r.mustLeave(pod) {
			tally.LeaveBehind(pod, drain.NotEvicted, "the action for the notice is "+s.Verdict.Action.String())
		}
	}
	return tally
}

// yield leaves the drain, and any notice that only this run knows, to the invocation that has it.
func (r *run) yield(ctx context.Context, s Snapshot, p Progress, tally drain.Tally) (result report.Result, err error) {
	result = report.Result{Outcome: report.HandedOver, Reason: "another invocation has the drain"}
	if s.Record.Lease.Watcher && r.store.leased {
		result = report.Result{Outcome: report.Parked, Reason: "the drain waits for " + p.Reason, Watched: true}
		r.reportWait(s, p)
	}
	if r.eviction != nil {
		result.Pods = new(s.Record.Tally.Plus(tally.Past()))
	}
	if s.Verdict.Action == config.Evict || r.eviction == nil || s.Verdict.Off {
		r.commit(ctx, askTimeout, func(rec *record.Record) { rec.Tally = rec.Tally.Plus(tally.Past()) })
		return result, nil
	}
	// A pod may have been detached here just after the other gave them all back.
	result.Reason = "another invocation has called the drain off"
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return result, retry.Do(ctx, func(ctx context.Context) error { return replace.Undo(ctx, r.client, s.Node.Name) })
}

// leave passes an unfinished drain on: to the sweep if it can wait, and otherwise to a new invocation.
func (r *run) leave(ctx context.Context, d Decision, s Snapshot, p Progress, tally drain.Tally) (report.Result, error) {
	r.reportWait(s, p)
	result := report.Result{Outcome: report.Parked, Reason: "the drain waits for " + p.Reason}
	if r.eviction != nil {
		result.Pods = new(s.Record.Tally.Plus(tally))
		result.Pods.LeftBehind = 0 // They are still being seen to.
	}
	leased := r.store.hasLease()
	r.commit(ctx, share(ctx, askTimeout), r.release(tally))
	switch {
	// Without the lease, the sweep cannot know that nobody else is at it, and must not
	// start one more invocation each minute.
	case d == HandOver && (!r.store.polite() || leased && (r.request.Command != notice.Watch || s.Verdict.Urgent || s.ShortHook)):
		result.Outcome, result.Resume = report.HandedOver, new(notice.Handover(r.instance.ID, s.Record.Notices))
	// The sweep finds a drain by its hook or by its record.
	case !s.Verdict.Hooked && (r.client == nil || len(r.store.pending) > 0):
		return result, errors.New(result.Reason)
	}
	return result, nil
}

// release gives the lease up, but keeps the node's slot in its group.
func (r *run) release(tally drain.Tally) func(*record.Record) {
	until, emptied := time.Now().Add(record.ParkTerm).UTC().Truncate(time.Second), r.emptied
	return func(rec *record.Record) {
		if rec.Tally = rec.Tally.Plus(tally.Past()); rec.Lease.Owner == r.store.owner {
			rec.Lease.Parked, rec.Lease.Offered, rec.Lease.Until, rec.Emptied = true, time.Time{}, until, drain.Earliest(rec.Emptied, emptied)
		}
	}
}
