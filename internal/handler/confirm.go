package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/retry"
)

// stateLag is how far DescribeInstances may trail a state change event.
const stateLag = 3 * time.Second

// staleError says that a notice does not hold now.
type staleError struct {
	why string
	// replay means that the machine is still in service.
	replay bool
}

func (e *staleError) Error() string { return e.why }

func (j *job) stale(why string) error {
	return &staleError{why: why, replay: j.instance.State == notice.Running}
}

// confirmAll holds each notice against what AWS says now. An event stands or
// falls with its notice, but a resumed drain still has the node's record.
func (j *job) confirmAll(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*insistFor)
	defer cancel()
	var confirmed []notice.Notice
	for _, n := range j.notices {
		n, err := j.confirm(ctx, n)
		_, isStale := errors.AsType[*staleError](err)
		switch {
		case err == nil:
			confirmed = append(confirmed, n)
		case !isStale || j.command == "":
			return err
		}
	}
	j.notices = confirmed
	return nil
}

func (j *job) confirm(ctx context.Context, n notice.Notice) (notice.Notice, error) {
	var err error
	switch {
	case n.Kind == notice.Terminate && !n.Withdrawn, n.Kind == notice.Launch:
		n, err = j.confirmHook(ctx, n)
	case j.command != "":
		// The sweep has it from AWS, and a handover from one that asked.
	case n.Kind == notice.State:
		n, err = j.confirmState(ctx, n)
	case n.Kind.Scheduled():
		n = j.confirmScheduled(ctx, n)
	case n.Kind.Interrupts() && time.Now().After(drain.Latest(n.Start, n.Time.Add(notice.Warning))):
		n, err = j.confirmOverdue(ctx, n)
	}
	if err == nil && !n.Withdrawn && record.Expired(n, j.settings.Actions, time.Now()) {
		err = j.stale("the notice has expired")
	}
	return n, err
}

// confirmHook also gives the notice the hook's deadline.
func (j *job) confirmHook(ctx context.Context, n notice.Notice) (notice.Notice, error) {
	if known := j.knownHook(); known != nil {
		return n, j.stale("an instance waits at one kind of hook at a time")
	}
	// Asking is itself a heartbeat, and would keep a failed launch alive for ever.
	if state := j.instance.State; n.Kind == notice.Launch && (state == notice.ShuttingDown || state == notice.Terminated) {
		return n, j.stale("the machine has gone, so the hook's default result decides")
	}
	if n.Kind == notice.Launch && n.Detail != notice.WarmPool && j.command == notice.SweepCommand {
		if n.Time = cmp.Or(j.activitySince(ctx), j.instance.Launched, time.Now()); time.Since(n.Time) > j.settings.LaunchWait {
			j.story.Log().Error("launch given up", report.KeyReason, neverReady)
			return n, j.stale(neverReady)
		}
	}
	action, err := j.hook(ctx, n)
	if err != nil {
		return n, err
	}
	if !action.Active() {
		j.setHook(nil) // The hook may yet come, and another invocation record it.
		return j.confirmWithoutHook(ctx, n)
	}

	// A hook that is still open cannot have begun that long ago.
	if now := time.Now(); now.Sub(n.Time) >= action.Limit {
		if n.Time = j.activitySince(ctx); now.Sub(n.Time) >= action.Limit {
			n.Time = now.Add(-action.Timeout) // Any earlier, and it would have lapsed.
		}
		n.Start = time.Time{}
	}
	n.Start, n.Unconfirmed = drain.Earliest(n.Start, n.Time.Add(action.Limit)), false
	return n, nil
}

// confirmWithoutHook tells a hook that has lapsed, whose machine is still going, from a replay.
func (j *job) confirmWithoutHook(ctx context.Context, n notice.Notice) (notice.Notice, error) {
	if n.Kind == notice.Terminate && n.Unconfirmed && j.instance.Group != "" {
		return n, nil
	}
	var m fleet.Member
	if n.Kind == notice.Terminate && j.instance.State != notice.Terminated {
		if err := retry.Do(ctx, func(ctx context.Context) (err error) {
			m, err = j.fleet.Membership(ctx, n.Instance)
			return err
		}); err != nil {
			return n, err
		}
	}
	switch {
	case m.Released():
		return notice.Shutdown(n.Instance, n.Source, time.Now()), nil
	case m.State == "Terminating:Wait": // Another's hook holds it, for who knows how long.
		n.Start = time.Time{}
		return n, nil
	}
	return n, j.stale("no hook of ours is holding the instance")
}

// activitySince is when the wait at a hook began, or zero if that cannot be found out.
func (j *job) activitySince(ctx context.Context) time.Time {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	since, _ := j.fleet.ActivitySince(ctx, j.instance.Group, j.instance.ID)
	return since
}

func (j *job) confirmState(ctx context.Context, n notice.Notice) (notice.Notice, error) {
	for limit := time.Now().Add(stateLag); j.instance.State != n.Detail; {
		switch {
		case j.instance.State == "" && time.Now().After(limit):
			return n, errors.New("EC2 does not say what state the instance is in")
		case time.Now().After(limit), j.instance.State == notice.Terminated:
			return n, &staleError{why: fmt.Sprintf("EC2 says that the instance is %s, not %s", j.instance.State, n.Detail)}
		}
		if err := retry.Sleep(ctx, stateLag/3); err != nil {
			return n, err
		}
		if fresh, err := j.fleet.Lookup(ctx, n.Instance, j.instance.Group); err == nil && fresh.Ours() {
			j.instance = fresh
		}
	}
	n.Detail = j.instance.StateNotice(n.Time).Detail
	return n, nil
}

// confirmScheduled prefers EC2's list of events, where that has this one: it is
// never out of order, and no pod can forge it.
func (j *job) confirmScheduled(ctx context.Context, n notice.Notice) notice.Notice {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	listed, _ := j.fleet.Scheduled(ctx, n.Instance, time.Now()) // Without it, the sweep puts things right.
	for _, l := range current(listed) {
		same := l.Start.Equal(n.Start)
		// AWS Health may know of an end before EC2 does.
		if l.Kind == n.Kind && (same || !l.Withdrawn) && (!same || !n.Withdrawn || n.Unconfirmed) {
			n.Time, n.Start, n.End, n.Withdrawn, n.Unconfirmed = l.Time, l.Start, l.End, l.Withdrawn, false
		}
	}
	return n
}

// current keeps, for each instance and kind, the events that are over and the
// first that is still to come, in that order.
func current(listed []notice.Notice) []notice.Notice {
	type key struct {
		instance string
		kind     notice.Kind
	}
	var kept []notice.Notice
	first := map[key]notice.Notice{}
	for _, n := range listed {
		k := key{n.Instance, n.Kind}
		switch old, ok := first[k]; {
		case n.Withdrawn:
			kept = append(kept, n)
		case !ok || n.Start.Before(old.Start):
			first[k] = n
		}
	}
	for _, n := range first {
		kept = append(kept, n)
	}
	return kept
}

// confirmOverdue tells an interruption that is late from one that is long over.
func (j *job) confirmOverdue(ctx context.Context, n notice.Notice) (notice.Notice, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if actual, marked, _ := j.fleet.Interruption(ctx, n.Instance); marked {
		actual.ID, actual.Source = n.ID, n.Source
		return actual, nil
	}
	return n, j.stale("its deadline has passed")
}
