// Package termination brings a node into line with its notices: it marks it, drains
// it and completes its hook, or takes the marks off again. Start with phases.go.
//
// One goroutine owns a drain's state, and decides from one snapshot for each pass.
// Beside it run only watches, the hook's heartbeats, the evictor and the calls.
// Every step is safe to repeat, so any invocation can carry on any drain.
package termination

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/feed"
	"lastcall/internal/fleet"
	"lastcall/internal/hook"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/verify"
)

// askTimeout bounds a question that the drain can go on without.
const askTimeout = 5 * time.Second

// ErrOutdated ends a provisional request when EKS first answers, before anything has been
// changed. The request must be verified again, since the cluster's tags may ask for a dry run.
var ErrOutdated = errors.New("the cluster's tags have only now been read")

// Fleet is what EC2 and Auto Scaling know.
type Fleet interface {
	Batched(ctx context.Context, id string) (fleet.Instance, bool, error)
	Listed(ctx context.Context, kind notice.Kind, id string) ([]notice.Notice, error)
	Judge(context.Context, fleet.Instance) (fleet.Instance, error)
	Interruption(ctx context.Context, id string) (notice.Notice, bool, error)
	Membership(ctx context.Context, id string) (fleet.Member, error)
	Group(ctx context.Context, name string, withMembers bool) (fleet.Group, error)
	RecentGroup(ctx context.Context, name string, withMembers bool, maxAge time.Duration) (fleet.Group, error)
	RecentGroups(context.Context) ([]fleet.Group, error)
	Detach(ctx context.Context, id, group string, deadline time.Time) error
}

// Hooks keeps alive and completes one instance's hooks.
type Hooks interface {
	Acquire(context.Context, notice.Notice) (hook.Action, error)
	Lost() bool
	Complete(context.Context, notice.Notice) (bool, error)
}

// Reconciler is safe for concurrent use.
type Reconciler struct {
	// Function is this function's name.
	Function string
	Nodes    verify.Nodes
	Fleet    Fleet
	// ClusterDeleting asks EKS whether a cluster is being deleted.
	ClusterDeleting func(ctx context.Context, name string) (bool, error)
	// Balancers names the load balancers that have yet to let an instance go.
	Balancers func(ctx context.Context, cluster, vpc, instance string) ([]string, error)
	// Resolve reads the settings in force, and ZonalShift whether the cluster is in one.
	Resolve    func(context.Context, fleet.Instance) (config.Settings, []config.Override, error)
	ZonalShift func(ctx context.Context, cluster string) (bool, error)
	// Resume starts another invocation.
	Resume func(context.Context, notice.Event) error
}

// run is one node's drain, through one invocation. Calls read only the fields above calls.
type run struct {
	deps     Reconciler
	request  verify.Request
	instance fleet.Instance
	settings config.Settings
	hooks    Hooks
	recorder *report.Recorder
	began    time.Time
	// client is nil until the node is found.
	client *cluster.Client

	calls *calls
	store *store
	// node is the watch, which starts only if there is work.
	node     *feed.Feed[*corev1.Node]
	eviction *eviction
	// before is the record as it was found.
	before record.Record
	// absent is why there is no node to drain, once that is certain.
	absent error
	// localTraffic means that some Service may send traffic only to this node's own pods.
	localTraffic bool
	// unmarked means that the drain has gone ahead of its marks.
	unmarked  bool
	shiftSeen bool
	outdated  bool

	found, cordoned, emptied time.Time
	// goal is the latest, which is known since goalSince.
	goal      record.Goal
	goalSince time.Time
	// phase is the one that waits, since moved.
	phase int
	moved time.Time
	polls int
	// When pollAWS and report next act.
	nextPoll, nextReport time.Time
	// sent holds the messages of this run, and reason its last wait that was reported.
	sent   map[string]bool
	reason string
	// ahead is the reason for the wait for a slot, while other nodes are known to be ahead.
	ahead atomic.Pointer[string]
	// released is when the load balancers that may hold the instance last grew fewer.
	released atomic.Pointer[time.Time]
	// blockedBy is what has blocked the drain for long, if anything has.
	blockedBy string
	// waited is the last wait before the drain was taken.
	waited Progress
}

// Run returns when the drain is over, or is no longer this invocation's to do. By the
// deadline of ctx it has left enough time to hand over. An error asks Lambda for a
// retry, and means that nobody else may come back to the instance.
func (d Reconciler) Run(ctx context.Context, request verify.Request, hooks Hooks, recorder *report.Recorder) (report.Result, error) {
	now := time.Now()
	r := &run{
		deps: d, request: request, instance: request.Instance, settings: request.Settings, hooks: hooks, recorder: recorder,
		began: recorder.Began, moved: now, nextPoll: now.Add(firstPoll), nextReport: now.Add(reportEvery), sent: map[string]bool{}, calls: newCalls(),
		store: &store{
			settings: request.Settings, owner: rand.Text()[:12], function: d.Function, group: request.Instance.Group,
			node: &corev1.Node{}, pending: slices.Clone(request.Notices),
			command: request.Command, invocation: request.Invocation, leads: request.Leads() || request.Command == notice.Adopt, disowned: !request.Instance.Ours(),
		},
	}
	if request.First().Unconfirmed {
		r.nextPoll = now
	}
	if request.Reopen {
		r.store.edit(func(rec *record.Record) { rec.Reopen(now) })
	}
	defer r.calls.stopAll()
	defer r.awaitLaunch(ctx)

	for ends := HandOverTime(ctx); ; {
		s := r.snapshot(ctx, time.Now())
		p := r.advance(ctx, s)
		if r.outdated {
			return report.Result{}, ErrOutdated
		}
		decision, recheck := Next(s, p, r.limit(ends), time.Now())
		if decision == Offer {
			r.offer()
		} else if decision != Continue {
			return r.end(ctx, decision, s, p)
		}
		r.waited = p
		r.noteProgress(s, p)
		if s.Node.Name != "" { // The phases first see the node, so that one write has all its marks.
			r.save(ctx)
		}
		r.pollAWS(ctx, s)
		r.report(ctx, s, p)
		r.followOutages(ctx)
		r.sleep(ctx, drain.Earliest(recheck, r.nextPoll, r.nextReport, r.store.nextWrite(s, time.Now())))
	}
}

// limit ends a sweep's run with the sweep's minute if no lease shows the next sweep that it is at work.
func (r *run) limit(invocationEnds time.Time) time.Time {
	if r.store.polite() && !r.store.hasLease() && r.goal.Kind != notice.Spot {
		return drain.Earliest(invocationEnds, r.began.Add(sweepPeriod))
	}
	return invocationEnds
}

// HandOverTime is when work must stop, for another invocation to be started in time.
func HandOverTime(ctx context.Context) time.Time {
	deadline, ok := ctx.Deadline()
	if !ok {
		return time.Time{}
	}
	return deadline.Add(-min(10*time.Second, time.Until(deadline)/4))
}

// snapshot takes in what the watch and the calls have brought.
func (r *run) snapshot(ctx context.Context, now time.Time) Snapshot {
	r.collectWrite()
	r.collectPoll()
	if r.node != nil && !r.store.observe(r.node.View(), now) {
		r.absent = cluster.ErrNoNode
	}
	s := r.store.snapshot(now)
	if goal := s.Verdict.Goal(); goal != r.goal || r.goalSince.IsZero() {
		r.goal, r.goalSince = goal, now
	}
	if cause := s.Verdict.Cause; cause.Kind != "" {
		r.recorder.With(func(subject *report.Subject) { subject.Notice = cause })
	}
	s.Absent, s.GoalSince, s.ParkAfter = r.absent, r.goalSince, r.settings.ParkAfter
	if s.Offer = r.offerState(ctx, s, now); r.request.Command == notice.Watch {
		s.ParkAfter = 0
	}
	if s.Verdict.Hooked {
		// Heartbeats start here if it was another invocation that heard of the hook.
		action, done := r.calls.await(ctx, "hook", func(ctx context.Context) hook.Action {
			action, _ := r.hooks.Acquire(ctx, r.terminateHook()) // It fails only when ctx ends.
			return action
		})
		s.ShortHook = !done || !action.OutlastsSweep()
	}
	return s
}

func (r *run) terminateHook() notice.Notice {
	return notice.Notice{Kind: notice.Terminate, Instance: r.instance.ID, Group: r.instance.Group}
}

// sleep returns when the node has changed, a call has something to say, or at wake.
func (r *run) sleep(ctx context.Context, wake time.Time) {
	select {
	case <-r.store.changed:
	case <-r.calls.woken:
	case <-time.After(time.Until(wake)):
	case <-ctx.Done():
	}
}
