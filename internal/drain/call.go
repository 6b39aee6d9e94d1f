package drain

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/retry"
)

// lockTerm is how long one eviction keeps the others of its budget waiting.
const lockTerm = 150 * time.Millisecond

// budgetLock sends a budget's evictions one after another. Two at once collide on
// the budget's status, and the API server puts the loser to sleep for 500 ms.
type budgetLock struct {
	holder *podState
	until  time.Time
}

// start makes the decision's call. If that must wait, it returns when to try again.
func (e *Evictor) start(ctx context.Context, p *podState, d decision, now time.Time) time.Time {
	switch d.action {
	case replace:
		e.replace(ctx, p, e.schedule.courtesy(p, now))
	case evict:
		// A closed budget's status is only read.
		budget, locks := p.budgets.String(), len(p.budgets) > 0 && !p.budgets.closed(p.pod)
		if until := e.locks[budget].until; locks && until.After(now) {
			return until
		}
		if until := e.atLimit(now); !until.IsZero() {
			return until
		}
		if locks {
			e.locks[budget] = budgetLock{holder: p, until: now.Add(lockTerm)}
		}
		e.evict(ctx, p, "", now)
	case evictNow:
		e.evict(ctx, p, d.overrides, now)
	case checkPeers:
		e.checkPeers(ctx, p, now)
	case deletePod:
		e.delete(ctx, p, d.overrides, now)
	}
	return time.Time{}
}

// atLimit returns when another eviction may be sent, or zero for now. One that
// hangs does not count.
func (e *Evictor) atLimit(now time.Time) (until time.Time) {
	if e.inFlight < int(e.limit) {
		return time.Time{}
	}
	calls := 0
	for _, p := range e.pods {
		if end := p.eviction.sent.Add(cluster.Hanging); p.eviction.inFlight && end.After(now) {
			calls, until = calls+1, Earliest(until, end)
		}
	}
	if calls < int(e.limit) {
		return time.Time{}
	}
	return until
}

// send runs a call beside the loop. The function that it returns runs in the loop.
func (e *Evictor) send(a *attempt, now time.Time, call func() (apply func())) {
	a.sent, a.inFlight = now, true
	e.inFlight++
	e.calls.Go(func() {
		apply := call()
		e.reply(func() { e.inFlight--; apply() })
	})
}

func (e *Evictor) reply(apply func()) {
	select {
	case e.replies <- apply:
	case <-e.closed:
	}
}

func (e *Evictor) evict(ctx context.Context, p *podState, overrides string, now time.Time) {
	e.abandonReplacement(p)
	pod, grace, budget := p.pod, e.grace(p, now), p.budgets.String()
	p.askedAt = p.version()
	e.send(&p.eviction, now, func() func() {
		err := e.API.Evict(ctx, pod, grace)
		return func() {
			if !cluster.IsAdmission(err) {
				e.limit = e.limit.after(time.Since(now), isOverload(err))
			}
			if e.locks[budget].holder == p {
				delete(e.locks, budget)
			}
			p.eviction.record(err, p.budgets, time.Now())
			if err == nil && !p.deletion.unconfirmed {
				e.accept(p, overrides)
			}
		}
	})
}

func (e *Evictor) delete(ctx context.Context, p *podState, overrides string, now time.Time) {
	e.abandonReplacement(p)
	pod, grace := p.pod, e.grace(p, now)
	p.accepted = false // The pod has outlived any eviction that was.
	e.send(&p.deletion, now, func() func() {
		err := e.API.Delete(ctx, pod, grace)
		e.reply(func() {
			if p.deletion.record(err, nil, time.Now()); err == nil {
				e.accept(p, overrides)
			}
		})
		if err == nil {
			e.markDisrupted(ctx, pod, grace)
		}
		return func() {}
	})
}

// markDisrupted evicts a pod that has been deleted. No budget refuses that, and it
// sets DisruptionTarget, by which a Job's podFailurePolicy knows to retry.
func (e *Evictor) markDisrupted(ctx context.Context, pod *corev1.Pod, grace int64) {
	ctx, cancel := context.WithTimeout(ctx, cluster.WriteTimeout)
	defer cancel()
	_ = retry.Do(ctx, func(ctx context.Context) error { // The pod is stopping either way.
		err := e.API.Evict(ctx, pod, grace)
		if err != nil && (isGone(err) || isRefusal(err)) {
			return retry.Permanent(err)
		}
		return err
	})
}

// grace lasts until the deadline for a pod that would only be put back again.
func (e *Evictor) grace(p *podState, now time.Time) int64 {
	if p.returned && !e.schedule.Dying {
		return max(1, int64((e.schedule.Deadline.Sub(now)+time.Second-1)/time.Second))
	}
	return e.schedule.Grace(p.pod, now)
}

func (e *Evictor) accept(p *podState, overridden string) {
	p.accepted, p.overridden = true, overridden
	if p.gone || isTerminating(p.pod) {
		e.count(p)
	}
}

// count reports a pod that an accepted call has stopped, once.
func (e *Evictor) count(p *podState) {
	if !p.accepted || p.counted {
		return
	}
	p.counted, e.moved = true, time.Now()
	if e.isNew(p.pod) {
		e.returns[controllerOf(p.pod)]++
	}
	e.tally.Add(Workload{Name: WorkloadName(p.pod), Pods: 1})
	if p.overridden == "" {
		e.tally.Evicted++
	} else {
		e.tally.Overridden++
		e.tally.Add(Workload{Name: WorkloadName(p.pod), Overridden: 1})
		e.note(p, Overridden, p.overridden)
	}
	e.Observer.Stopping(p.pod, p.overridden)
}

func (e *Evictor) checkPeers(ctx context.Context, p *podState, now time.Time) {
	pod, budgets := p.pod, p.budgets
	e.send(&p.peerCheck, now, func() func() {
		peers, err := e.API.PodsUnder(ctx, budgets)
		return func() {
			free, again := otherNodesAllow(pod, peers, now)
			p.peerCheck.inFlight, p.peerCheck.retryAt = false, again
			if free && err == nil {
				p.clearUntil = time.Now().Add(slotOpen)
			}
		}
	})
}

func (e *Evictor) replace(ctx context.Context, p *podState, c Courtesy) {
	if p.stopReplacement != nil {
		p.stopReplacement()
	}
	ctx, stop := context.WithCancel(ctx)
	pod := p.pod
	p.stopReplacement, p.courtesy, p.answered = stop, c, false
	e.calls.Go(func() {
		defer stop()
		e.Replacer.Replace(ctx, pod, c, func(r Replacement) {
			e.reply(func() {
				if !p.wantsReplacing || p.courtesy != c {
					return
				}
				if r.Waiting == "" && c.Over && !p.answered {
					e.abandonReplacement(p)
				}
				if p.answered, p.replacement = true, r; r.Waiting == "" {
					e.moved = time.Now()
				}
				if r.Failed != "" && e.schedule.Hold == "" { // After a pause it is tried again.
					p.wantsReplacing = false
					e.note(p, Unreplaced, clip(r.Failed))
				}
			})
		})
	})
}

// abandonReplacement stops a wait that is not over. The Replacer runs on, since a
// pod that it has detached may yet be blocked.
func (e *Evictor) abandonReplacement(p *podState) {
	if p.wantsReplacing && p.replacement.Waiting != "" {
		p.wantsReplacing = false
		e.note(p, Unreplaced, clip("it could wait no longer, and "+p.replacement.Waiting))
	}
}
