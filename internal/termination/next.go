package termination

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/notice"
	"lastcall/internal/record"
)

const (
	// hookMargin is the time kept for completing a hook before its deadline.
	hookMargin = 2 * time.Second
	// dyingWait is how long the pods of a machine that is going down are watched.
	dyingWait = 15 * time.Second
)

// Snapshot is all that is known of a drain at one moment.
type Snapshot struct {
	// Node is empty until it has been found. Record is what should be on it, and Saved says whether it is.
	Node   *corev1.Node
	Record record.Record
	Saved  bool
	// Marked means that every change has been written, though a renewal may be due or a webhook have undone some.
	Marked  bool
	Verdict record.Verdict
	// Unfinished means that the verdict has work in it that has not been done.
	Unfinished bool
	// CalledOff means that a drain had begun which no notice calls for any more.
	CalledOff bool
	// Taken means that another invocation has the drain, or has called it off.
	Taken bool
	// Standby means that another invocation has it, but may be dead.
	Standby bool
	// Absent is why there is no node to drain, once that is certain.
	Absent error
	// GoalSince is when this invocation learnt of the verdict's goal.
	GoalSince time.Time
	// ParkAfter is how long the drain may stand still before it is offered, or zero for ever.
	ParkAfter time.Duration
	Offer     OfferState
	// ShortHook means that the hook would not last until the sweep.
	ShortHook bool
	// Renew is when the lease must next be written.
	Renew time.Time
}

// Progress is how far the phases have got. The zero value means that all are done.
type Progress = drain.Progress

// Decision is what happens after a pass.
type Decision int

const (
	Continue Decision = iota
	// Finish: the node is clear, or does not exist.
	Finish
	// TimeUp: the deadline has come, so the hook is completed over what is left.
	TimeUp
	// Offer: nothing is moving, so the watcher may take the drain. Until it does, the drain goes on.
	Offer
	// Park: the watcher has not come and nothing is due, so the sweep carries on.
	Park
	// HandOver: the invocation is ending, so a new one carries on.
	HandOver
	// Yield: another invocation has the drain.
	Yield
)

// Next decides. With Continue it says when time alone could change that, or zero for never.
func Next(s Snapshot, p Progress, invocationEnds, now time.Time) (Decision, time.Time) {
	timeUp, idle := s.timeUp(), s.idleAt(p)
	switch {
	case s.Taken:
		return Yield, time.Time{}
	case s.Absent != nil || p.Reason == "":
		return Finish, time.Time{}
	case drain.Reached(timeUp, now):
		return TimeUp, time.Time{}
	case drain.Reached(idle, now) && s.Offer == NotOffered:
		return Offer, now
	case drain.Reached(idle, now) && s.Offer == Unanswered && s.lastsUntilSweep(p, now):
		return Park, time.Time{}
	case drain.Reached(invocationEnds, now):
		return HandOver, time.Time{}
	}
	return Continue, drain.Earliest(timeUp, drain.Future(idle, now), invocationEnds, drain.Future(p.Due, now))
}

// timeUp is when to stop waiting for anything, or zero for never.
func (s Snapshot) timeUp() time.Time {
	switch v := s.Verdict; {
	case !v.Terms.Firm:
		return time.Time{}
	case s.dying() && v.Cause.Kind == notice.Terminate:
		return s.GoalSince.Add(hookMargin)
	case s.dying():
		return s.GoalSince.Add(dyingWait)
	case v.Hooked:
		return v.Terms.Deadline.Add(-hookMargin)
	default:
		return v.Terms.Deadline
	}
}

// patience is how long the calls in flight are waited for after a decision. An eviction that
// is cut off can cost its budget an allowance for two minutes. Once the pods have gone
// an answer only adds to the tally, and none is worth the hook's deadline.
func (s Snapshot) patience(d Decision, now time.Time) time.Duration {
	limit := now.Add(10 * time.Second)
	if d == Finish {
		limit = now.Add(2 * time.Second)
	}
	return max(drain.Earliest(limit, s.timeUp()).Sub(now), hookMargin/4)
}

// idleAt is when the drain has stood still for long enough. An urgent one is too short to be worth moving.
func (s Snapshot) idleAt(p Progress) time.Time {
	if s.ParkAfter == 0 || s.dying() || s.Verdict.Urgent {
		return time.Time{}
	}
	return p.Moved.Add(s.ParkAfter)
}

// lastsUntilSweep reports whether nothing is due before the sweep would surely be back.
func (s Snapshot) lastsUntilSweep(p Progress, now time.Time) bool {
	next := drain.Earliest(p.Due, drain.Future(s.Verdict.Terms.Deadline, now))
	return !s.ShortHook && (next.IsZero() || next.Sub(now) > record.ParkTerm)
}

// dying also takes in a deadline that had as good as passed when we heard of it.
func (s Snapshot) dying() bool {
	t := s.Verdict.Terms
	return t.Dying || t.Firm && t.Deadline.Before(s.GoalSince.Add(hookMargin))
}

func (s Snapshot) terms() drain.Terms {
	t := s.Verdict.Terms
	t.Dying = s.dying()
	return t
}

func (s Snapshot) uncordoned() bool { return s.Record.Marks.Cordon && !s.Node.Spec.Unschedulable }

func (s Snapshot) evicts() bool { return s.Unfinished && !s.Taken && s.Verdict.Action == config.Evict }
