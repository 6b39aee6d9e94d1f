package termination

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/feed"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/trace"
)

// A phase starts the calls that it needs and says what it waits for, or returns done.
// It never blocks. Each pass runs the phases in order, up to the first that waits.
type phase func(*run, context.Context, Snapshot) Progress

// phases are the life of a drain. When all are done, finish completes the hook.
var phases = []phase{
	(*run).launchReplacement,
	(*run).findNode,
	(*run).awaitHolder,
	(*run).awaitWindow,
	(*run).awaitCapacity,
	(*run).awaitSlot,
	(*run).mark,
	(*run).evictPods,
	(*run).awaitDetach,
	(*run).awaitDelay,
	(*run).evictDaemons,
	(*run).awaitUnpause,
}

var done Progress

func (r *run) advance(ctx context.Context, s Snapshot) Progress {
	for i, phase := range phases {
		if p := phase(r, ctx, s); p.Reason != "" {
			if i != r.phase {
				r.phase, r.moved = i, time.Now()
			}
			p.Moved = drain.Latest(p.Moved, r.moved)
			return p
		}
	}
	return done
}

// asking is a wait for the drain's own call. Parking would only put the same call off until the sweep.
func (r *run) asking(reason string) Progress {
	return Progress{Reason: reason, Due: drain.Future(r.moved.Add(cluster.WriteTimeout), time.Now())}
}

// findNode tries until the node is found or is known not to exist.
func (r *run) findNode(ctx context.Context, _ Snapshot) Progress {
	if r.client != nil {
		return done
	}
	f, finished := r.calls.await(ctx, "find node", r.find)
	switch {
	case finished && r.request.Provisional:
		r.outdated = true
	case finished && f.err == nil:
		r.client, r.localTraffic, r.found = f.client, f.localTraffic, time.Now()
		r.recorder.With(func(s *report.Subject) { s.Client, s.Node = f.client, f.node })
		if r.before, f.err = record.Read(f.node); f.err != nil {
			r.recorder.Log().Warn("record discarded", report.KeyError, f.err)
		}
		r.store.see(f.node)
		r.store.progress = Progress{Reason: r.before.Waiting, Pods: r.before.PodsLeft}
		r.calls.wake() // The next snapshot has the node.
	case cluster.IsAbsent(f.err):
		r.absent = f.err
		r.calls.wake()
	}
	return r.asking("the cluster to answer")
}

// awaitHolder challenges the invocation that carries the drain. If that answers, this one yields.
func (r *run) awaitHolder(_ context.Context, s Snapshot) Progress {
	if !s.Standby {
		return done
	}
	if holder, now := s.Record.Lease.Owner, time.Now(); !r.store.challenged {
		r.store.challenged = true
		r.edit(func(rec *record.Record) {
			if rec.Lease.Owner == holder && rec.Lease.Live(now) {
				rec.Lease.Challenge(now)
			}
		})
	}
	return Progress{Reason: "the invocation that has the drain to answer", Due: s.Record.Lease.Until}
}

// awaitWindow keeps an optional drain from beginning while it is paused or postponed, for as long as its date allows.
func (r *run) awaitWindow(ctx context.Context, s Snapshot) Progress {
	v := s.Verdict
	if !s.evicts() || !v.Voluntary() || v.Hooked || !s.Record.Began.IsZero() {
		return done
	}
	shifted, answered := r.calls.await(ctx, "zonal shift", func(ctx context.Context) bool {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		shifted, _ := r.deps.ZonalShift(ctx, r.instance.Cluster) // The poll asks again, and reports a failure.
		return shifted
	})
	if !answered || shifted && !r.shiftSeen {
		if r.shiftSeen = shifted; shifted {
			r.store.settings.ZonalShift = true
			r.calls.wake()
		}
		return r.asking("word of any zonal shift")
	}
	if v.Terms.Hold == "" || v.Terms.Firm && drain.Reached(v.HoldsUntil(), time.Now()) {
		return done
	}
	r.calls.stop("slot", "confirm slot")
	return Progress{Reason: "a later time: " + v.Terms.Hold, Blocked: v.Paused != "", Due: drain.Future(v.HoldsUntil(), time.Now())}
}

// awaitCapacity holds a drain under a hook until the group's new node is Ready, if ReplacementWait asks.
func (r *run) awaitCapacity(ctx context.Context, s Snapshot) Progress {
	limit := s.Record.CapacityLimit(s.Verdict, r.settings.Pace)
	if !s.evicts() || limit.IsZero() {
		r.calls.stop("a replacement node")
		return done
	}
	return r.wait(ctx, "a replacement node", limit, r.untilCapacity)
}

// awaitSlot lets only so many nodes of a group drain at once. Nothing can write two
// nodes together, so it takes a slot first and looks afterwards: of two nodes that do
// so at the same time, at least one sees the other and steps back.
func (r *run) awaitSlot(ctx context.Context, s Snapshot) Progress {
	if !s.evicts() || s.Record.HasSlot() {
		return done
	}
	slots, limit := s.Record.Slots(s.Verdict, r.settings.Pace), s.Verdict.WaitsUntil()
	begin := slots == 0 || drain.Reached(limit, time.Now())
	switch {
	case begin:
	case !s.Record.Lease.Slot:
		if _, free := r.calls.await(ctx, "slot", func(ctx context.Context) error { return r.untilSlot(ctx, slots) }); free {
			r.edit(func(rec *record.Record) { rec.Lease.Slot = true })
		}
	case s.Marked:
		var answered bool
		if begin, answered = r.calls.await(ctx, "confirm slot", func(ctx context.Context) bool { return r.holdsSlot(ctx, slots) }); answered && !begin {
			r.calls.stop("slot", "confirm slot")
			r.edit(func(rec *record.Record) { rec.Lease.Slot = false })
		}
	}
	if !begin && r.store.err != nil && !s.Marked && r.eviction == nil && !r.unmarked {
		return r.mark(ctx, s)
	}
	if ahead := r.ahead.Load(); !begin && ahead != nil {
		return Progress{Reason: *ahead, Due: limit}
	} else if !begin {
		p := r.asking("word of the group's other drains")
		p.Due = drain.Earliest(p.Due, limit)
		return p
	}
	r.calls.stop("slot", "confirm slot")
	now := time.Now()
	r.edit(func(rec *record.Record) {
		rec.KeepTraffic = rec.KeepTraffic || rec.Began.IsZero() && r.localTraffic && !s.Verdict.Terms.Dying
		rec.Begin(now)
	})
	return r.asking("the node to be marked")
}

// A drain with less than shortOfTime left waits only markPatience for its marks.
const markPatience, shortOfTime = 2 * time.Second, 10 * time.Minute

// mark waits for the cordon, the taints and the record to be on the node.
func (r *run) mark(ctx context.Context, s Snapshot) Progress {
	if s.Marked || s.evicts() && (r.unmarked || r.eviction != nil) {
		return done
	}
	p := r.asking("the node to be marked")
	if err := r.store.err; err != nil {
		p = Progress{Reason: p.Reason + ": " + err.Error(), Blocked: cluster.IsAdmission(err)}
	}
	if terms := s.Verdict.Terms; !s.evicts() || !terms.Firm || time.Until(terms.Deadline) >= shortOfTime {
		return p
	}
	patience := markPatience
	if r.request.Storm { // Its write stands in line behind the others'.
		patience = max(patience, s.Verdict.Terms.Deadline.Sub(r.found)/10)
	}
	if p.Due = r.found.Add(patience); time.Now().Before(p.Due) {
		return p
	}
	// A bare cordon needs no resource version, so it wins every race.
	err, answered := r.calls.await(ctx, "cordon", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, markPatience)
		defer cancel()
		_, err := r.client.Cordon(ctx, s.Node)
		return err
	})
	if r.unmarked = answered; !answered {
		return p
	}
	r.recorder.Unmarked(errors.Join(errors.New("the node's record could not be written in time"), r.store.err, err))
	return done
}

// evictPods runs the evictor until only DaemonSet pods are left.
func (r *run) evictPods(ctx context.Context, s Snapshot) Progress {
	if !s.evicts() {
		return done
	}
	if r.eviction == nil {
		first, listed := r.calls.await(ctx, "list pods", func(ctx context.Context) podList { return r.listCached(ctx, s.Node.Name) })
		if !listed {
			return r.asking(unlisted)
		}
		r.eviction = r.openEviction(ctx, s, first)
	}
	if s.Record.KeepTraffic {
		e := r.eviction
		if _, over := r.calls.await(ctx, "local traffic", func(ctx context.Context) error { return r.untilNoLocalTraffic(ctx, e) }); over {
			r.edit(func(rec *record.Record) { rec.KeepTraffic = false })
		}
	}
	r.followDetach(ctx, s)
	p := r.eviction.run(ctx, r.calls, drain.Schedule{Terms: s.terms(), Drain: r.settings.Drain})
	if p.Reason == unlisted {
		return r.asking(unlisted)
	}
	return p
}

// awaitDetach waits for the node's volumes and its load balancers, side by side.
func (r *run) awaitDetach(ctx context.Context, s Snapshot) Progress {
	r.emptied = drain.Earliest(r.emptied, s.Record.Emptied, time.Now())
	if !r.awaitsDetach(s) {
		return done
	}
	var volumes, balancers Progress
	// A silent kubelet unmounts nothing.
	if r.settings.VolumeWait > 0 && s.Verdict.Terms.Silent.IsZero() {
		e := r.eviction
		volumes = r.wait(ctx, "volumes", r.emptied.Add(r.settings.VolumeWait), func(ctx context.Context) error { return r.untilDetached(ctx, s.Node.Name, e) })
	}
	if r.awaitsBalancers() {
		excluded := cmp.Or(s.Record.Excluded, r.emptied)
		balancers = r.wait(ctx, "load balancers", excluded.Add(r.settings.BalancerWait), r.untilDeregistered)
		// Another invocation would have to ask each of them again.
		if released := r.released.Load(); released != nil && balancers != done {
			balancers.Moved = *released
		}
	}
	if volumes == done {
		return balancers
	}
	return volumes
}

// awaitDelay is NTH's pause before a hook is completed.
func (r *run) awaitDelay(_ context.Context, s Snapshot) Progress {
	if end := r.emptied.Add(r.settings.CompletionDelay()); s.Unfinished && s.Verdict.Hooked && !s.dying() && time.Now().Before(end) {
		return Progress{Reason: "CompleteLifecycleActionDelaySeconds to pass", Due: end}
	}
	return done
}

// evictDaemons lets the evictor go on to the DaemonSet pods, and end.
func (r *run) evictDaemons(_ context.Context, s Snapshot) Progress {
	if !s.evicts() {
		return done
	}
	return r.eviction.finish(r.calls)
}

// awaitUnpause keeps the hook of a paused drain, even over an empty node.
func (r *run) awaitUnpause(_ context.Context, s Snapshot) Progress {
	if v := s.Verdict; s.Unfinished && v.Hooked && v.Paused != "" && !v.Urgent && !s.dying() {
		return Progress{Reason: "the operator: " + v.Paused, Blocked: true}
	}
	return done
}

// wait runs until as a call of that name, and gives it up at the limit.
func (r *run) wait(ctx context.Context, what string, limit time.Time, until func(context.Context) error) Progress {
	if _, over := r.calls.await(ctx, what, traced(what, until)); over {
		return done
	}
	if !drain.Reached(limit, time.Now()) {
		return Progress{Reason: what, Due: limit}
	}
	r.recorder.Log().Warn("wait given up", report.KeyReason, what)
	r.calls.cancel(what)
	return done
}

func traced(what string, until func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		ctx, end := trace.Step(ctx, "wait for "+what)
		defer func() { end(err) }()
		return until(ctx)
	}
}

// watchNode shows what others do to the node.
func (r *run) watchNode(ctx context.Context, name string) {
	node := feed.New[*corev1.Node]()
	r.node = node
	r.calls.start(ctx, "watch node", func(ctx context.Context) { cluster.Nodes.Watch(ctx, r.client, cluster.NodeNamed(name), node) })
	r.calls.wake()
}
