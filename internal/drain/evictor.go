package drain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/feed"
	"lastcall/internal/trace"
)

const (
	// budgetWait is how long the first evictions wait to learn of budgets.
	budgetWait = 500 * time.Millisecond
	// maxReturns is how many of a controller's new pods are evicted if nothing in
	// them says that they will come back, as on a node that cannot be cordoned.
	maxReturns = 3
	// maxReports bounds the Events of a pod whose refusal is worded anew each time.
	maxReports = 8
)

// API is the cluster, as the evictor needs it.
type API interface {
	Evict(ctx context.Context, pod *corev1.Pod, graceSeconds int64) error
	Delete(ctx context.Context, pod *corev1.Pod, graceSeconds int64) error
	// PodsUnder lists the pods that the budgets select, on every node.
	PodsUnder(ctx context.Context, budgets []*Budget) ([]*corev1.Pod, error)
}

// Replacer says what a pod should wait for, and starts its successor if need be.
type Replacer interface {
	// Wanted must not block. In doubt it says yes, and Replace settles the matter.
	Wanted(pod *corev1.Pod) bool
	// Replace reports each change, until ctx ends or there will be no more. It is
	// started again if the Courtesy changes.
	Replace(ctx context.Context, pod *corev1.Pod, c Courtesy, report func(Replacement))
}

// Replacement is how a pod's wait is getting on. The zero value lets the pod go.
type Replacement struct {
	// Waiting is why the pod should stay, which it does not past Until. Stuck means that this may last.
	Waiting string
	Until   time.Time
	Stuck   bool
	// Pinned is until when the wait rests on what only this invocation has seen.
	Pinned time.Time
	// First means that the pod is replaced first.
	First bool
	// Failed is why the pod goes without a successor.
	Failed string
}

// Observer hears from the evictor's loop. Its methods must not block.
type Observer interface {
	// Stopping reports a pod that the drain has stopped, and what it overrode for that, if anything.
	Stopping(pod *corev1.Pod, overridden string)
	// Blocked reports each new reason why a pod cannot leave.
	Blocked(pod *corev1.Pod, budget, why string)
	// Waiting reports each new reason why a pod is kept serving for now.
	Waiting(pod *corev1.Pod, why string)
	// Progress is called on every pass.
	Progress(Progress)
}

// Progress is where a drain stands.
type Progress struct {
	// Moved is when a pod last came, stopped or went, or until when a wait is pinned. Due is when the schedule next acts, or zero.
	Moved, Due time.Time
	// Blocked means that a pod waits for something that only others, or an override, can end.
	Blocked bool
	// Pods is how many are waited for.
	Pods int
	// Reason completes "the drain waits for". The evictor's names a pod, a blocked one
	// if there is any, and is empty if no pod is waited for.
	Reason string
}

// Evictor empties one node. One goroutine makes every decision, and each call
// has a goroutine of its own, so that no pod's trouble holds up another.
type Evictor struct {
	API      API
	Replacer Replacer
	Observer Observer
	Pods     *feed.Feed[*corev1.Pod]
	Budgets  *feed.Feed[*Budget]

	calls    sync.WaitGroup
	cancels  []context.CancelFunc
	replies  chan func()
	closed   chan struct{}
	inFlight int
	limit    concurrencyLimit
	locks    map[string]budgetLock

	schedule Schedule
	pods     []*podState
	index    BudgetIndex
	// indexed identifies the view of the budgets that the index was made from.
	indexed <-chan struct{}
	// returns counts, by controller, the pods that came during the drain and were evicted.
	returns map[types.UID]int
	moved   time.Time
	tally   Tally
}

// Open readies the evictor, which must then be closed. The latency is that of a
// cheap call just now.
func (e *Evictor) Open(ctx context.Context, latency time.Duration) {
	e.limit, e.moved = limitFor(latency), time.Now()
	e.replies, e.closed = make(chan func()), make(chan struct{})
	e.returns, e.locks = map[types.UID]int{}, map[string]budgetLock{}
	if view := e.Budgets.View(); view.State == feed.Starting {
		select {
		case <-view.Changed:
		case <-time.After(budgetWait):
		case <-ctx.Done():
		}
	}
}

// Run returns when the node is clear, or with the reason why ctx ended. It may
// be called again with another schedule. When all but the DaemonSet pods have
// left it calls awaitDetach, and those wait for that as for an earlier tier.
func (e *Evictor) Run(ctx context.Context, s Schedule, awaitDetach func(context.Context)) error {
	e.schedule = s
	// Calls last until Close: an eviction that is cut off can cost its budget an
	// allowance for two minutes.
	calls, cancel := context.WithCancel(context.WithoutCancel(ctx))
	e.cancels = append(e.cancels, cancel)
	spanOf, endSpans := tierSpans(calls)
	defer endSpans(tiers)

	ctx, stop := context.WithCancel(ctx)
	var detaching sync.WaitGroup
	defer detaching.Wait()
	defer stop()
	detached, finished := false, make(chan struct{}, 1)
	beginDetach := sync.OnceFunc(func() { detaching.Go(func() { awaitDetach(ctx); finished <- struct{}{} }) })

	for ctx.Err() == nil {
		pods, budgets, now := e.Pods.View(), e.Budgets.View(), time.Now()
		e.observe(pods, budgets, now)
		tier := e.currentTier(pods.State == feed.Live, now)
		endSpans(tier)
		open := tier
		if tier >= Daemons {
			if beginDetach(); !detached {
				open = Critical
			}
		}
		progress, wake := e.act(spanOf, open, now)
		e.Observer.Progress(progress)
		if tier == tiers && detached && progress.Reason == "" {
			return nil
		}

		var alarm <-chan time.Time
		if !wake.IsZero() {
			alarm = time.After(time.Until(wake))
		}
		select {
		case <-pods.Changed:
		case <-budgets.Changed:
		case <-alarm:
		case <-finished:
			detached = true
		case apply := <-e.replies:
			apply()
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// tierSpans gives each tier a step in the trace, from its first call until end
// is called with a later tier.
func tierSpans(ctx context.Context) (of func(Tier) context.Context, end func(before Tier)) {
	var contexts [tiers]context.Context
	var ends [tiers]func(error)
	of = func(t Tier) context.Context {
		if ends[t] == nil {
			contexts[t], ends[t] = trace.Step(ctx, "evict "+t.String())
		}
		return contexts[t]
	}
	return of, func(before Tier) {
		for t := range before {
			if ends[t] != nil {
				ends[t](nil)
				ends[t] = nil
			}
		}
	}
}

// observe brings the pods' states up to date with the feeds.
func (e *Evictor) observe(pods feed.View[*corev1.Pod], budgets feed.View[*Budget], now time.Time) {
	present := make(map[types.UID]*corev1.Pod, len(pods.Items))
	for _, pod := range pods.Items {
		present[pod.UID] = pod
	}
	e.pods = slices.DeleteFunc(e.pods, func(p *podState) bool {
		pod, ok := present[p.pod.UID]
		delete(present, p.pod.UID)
		if p.gone = !ok; p.gone {
			e.noteIfKilled(p)
			e.moved = now
		} else if pod != p.pod {
			if !maps.Equal(pod.Labels, p.pod.Labels) {
				e.indexed = nil
			}
			p.update(pod)
			p.budgets = e.index.guarding(pod)
			if p.stopReplacement == nil { // It may only now have started to serve.
				p.wantsReplacing = !p.returned && e.Replacer.Wanted(pod)
			}
		}
		if p.gone || isTerminating(p.pod) {
			e.stopped(p)
		} else if pods.State == feed.Live {
			p.eviction.disprove(now)
			p.deletion.disprove(now)
		}
		return p.gone
	})
	for _, pod := range present {
		e.pods, e.moved = append(e.pods, e.newState(pod)), now
	}
	if len(present) == 0 && e.indexed == budgets.Changed {
		return
	}

	if budgets.State != feed.Live {
		budgets.Items = nil
	}
	e.index, e.indexed = indexBudgets(budgets.Items, pods.Items), budgets.Changed
	for _, p := range e.pods {
		p.budgets = e.index.guarding(p.pod)
	}
	// Pods that are not Ready go first: they may cost their budget nothing.
	rank := map[bool]int{true: 1}
	slices.SortFunc(e.pods, func(a, b *podState) int {
		return cmp.Or(rank[IsReady(a.pod)]-rank[IsReady(b.pod)], cmp.Compare(a.pod.UID, b.pod.UID))
	})
}

func (e *Evictor) newState(pod *corev1.Pod) *podState {
	p := &podState{returned: e.isNew(pod) && (mayReturn(pod) || e.returns[controllerOf(pod)] >= maxReturns)}
	p.wantsReplacing = !p.returned && e.Replacer.Wanted(pod)
	p.update(pod)
	return p
}

// isNew reports whether a controller made the pod during the drain.
func (e *Evictor) isNew(pod *corev1.Pod) bool {
	return controllerOf(pod) != "" && !pod.CreationTimestamp.Time.Before(e.schedule.returnsFrom())
}

// stopped takes note of a pod that is terminating or gone.
func (e *Evictor) stopped(p *podState) {
	if p.wantsReplacing = false; p.stopReplacement != nil {
		p.stopReplacement()
	}
	e.count(p)
}

func (e *Evictor) noteIfKilled(p *podState) {
	if last, ok := e.Pods.Last(p.pod.UID); ok && wasKilled(last, p.graceBegan) || wasKilled(p.pod, p.graceBegan) {
		e.note(p, Killed, "it did not stop within its grace period")
	}
}

// currentTier is the first that is still waited for. Until the pods are all
// known, one of any tier may yet turn up.
func (e *Evictor) currentTier(allKnown bool, now time.Time) Tier {
	tier := tiers
	if !allKnown {
		tier = Workloads
	}
	for _, p := range e.pods {
		if p.done = e.schedule.decide(p, peers{}, now).action == done; !p.done && !p.returned {
			tier = min(tier, TierOf(p.pod))
		}
	}
	return tier
}

// act carries out each pod's decision, and says when to look again if nothing happens.
func (e *Evictor) act(spanOf func(Tier) context.Context, open Tier, now time.Time) (progress Progress, wake time.Time) {
	givingWay := Reached(e.schedule.PatienceEnds(), now)
	var named *podState
	var why string
	waiting := 0
	for _, p := range e.pods {
		if p.done {
			continue
		}
		leaving := givingWay && slices.ContainsFunc(e.pods, func(o *podState) bool { return o != p && !o.done && p.isPeer(o) && o.leaving(now) })
		d := e.schedule.decide(p, peers{tierOpen: TierOf(p.pod) <= open, leaving: leaving}, now)
		if d.action != wait {
			wake = Earliest(wake, e.start(spanOf(TierOf(p.pod)), p, d, now))
			// What is due changes with a call in flight.
			after := e.schedule.decide(p, peers{tierOpen: true, leaving: true}, now)
			d.due, d.wake = after.due, after.wake
		}
		if (d.blocked || d.why == p.replacement.Waiting) && len(p.reported) < maxReports && !slices.Contains(p.reported, d.why) {
			if p.reported = append(p.reported, d.why); d.blocked {
				e.Observer.Blocked(p.pod, p.budgets.String(), d.why)
			} else {
				e.Observer.Waiting(p.pod, d.why)
			}
		}
		if named == nil || d.blocked && !progress.Blocked || d.blocked == progress.Blocked && TierOf(p.pod) < TierOf(named.pod) {
			named, why = p, d.why
		}
		waiting++
		if d.why == p.replacement.Waiting {
			progress.Moved = Latest(progress.Moved, p.replacement.Pinned)
		}
		progress.Blocked, progress.Due, wake = progress.Blocked || d.blocked, Earliest(progress.Due, Future(d.due, now)), Earliest(wake, d.wake)
	}

	switch progress.Moved, progress.Pods = Latest(progress.Moved, e.moved), waiting; {
	case waiting == 1:
		progress.Reason = fmt.Sprintf("pod %s: %s", Name(named.pod), clip(why))
	case waiting > 1:
		progress.Reason = fmt.Sprintf("%d pods, such as %s: %s", waiting, Name(named.pod), clip(why))
	}
	return progress, Earliest(wake, progress.Due)
}

func (e *Evictor) note(p *podState, fate Fate, reason string) {
	e.tally.Notes = append(e.tally.Notes, Note{Pod: Name(p.pod), Fate: fate, Reason: reason})
}

// Close ends the calls, after some patience with those in flight, and gives the tally.
func (e *Evictor) Close(patience time.Duration) Tally {
	for limit := time.After(patience); e.inFlight > 0 && limit != nil; {
		select {
		case apply := <-e.replies:
			apply()
		case <-limit:
			limit = nil
		}
	}
	close(e.closed)
	for _, cancel := range e.cancels {
		cancel()
	}
	e.calls.Wait()

	// The watch may have ended before the last answers, so it disproves none.
	now, pods := time.Now(), e.Pods.View()
	pods.State = feed.Stale
	e.observe(pods, e.Budgets.View(), now)
	open := e.currentTier(true, now)
	for _, p := range e.pods {
		d, fate := e.schedule.decide(p, peers{tierOpen: TierOf(p.pod) <= open}, now), NotEvicted
		if isTerminating(p.pod) || p.deletion.believed() || p.eviction.believed() {
			fate = Stopping
			e.count(p)
		}
		if p.done && d.why == "" {
			e.noteIfKilled(p)
			continue
		}
		e.tally.LeaveBehind(p.pod, fate, d.why)
	}
	return e.tally
}
