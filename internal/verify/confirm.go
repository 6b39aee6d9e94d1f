package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/retry"
)

const (
	// StateLag is how far what AWS describes may trail its events.
	StateLag = 3 * time.Second
	// askTimeout bounds a question that the work can go on without.
	askTimeout = 5 * time.Second
)

// stale is why a notice does not hold now.
type stale string

func (s stale) Error() string { return string(s) }

// confirmAll holds each notice against what AWS says now. An event stands or
// falls with its notice, but a resumed drain still has the node's record.
func (v Verifier) confirmAll(ctx context.Context, r *Request, hooks Hooks) error {
	ctx, cancel := context.WithTimeout(ctx, 2*lookUpLimit)
	defer cancel()
	var confirmed []notice.Notice
	for _, n := range r.Notices {
		n, err := v.confirm(ctx, r, n, hooks)
		_, isStale := errors.AsType[stale](err)
		switch {
		case err == nil:
			confirmed = append(confirmed, n)
		case !isStale || r.Command == "":
			return err
		}
	}
	r.Notices = confirmed
	// A hook cannot hold a spot instance, and a grace cannot be shortened once it has begun.
	if r.Command == "" && r.First().Kind == notice.Terminate && r.Instance.Lifecycle == "spot" {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if n, marked, _ := v.Fleet.Interruption(ctx, r.Instance.ID); marked && Unwanted(n, r.Instance.Owner, r.Settings.Actions) == "" {
			r.Notices = append(r.Notices, n)
		}
	}
	return nil
}

func (v Verifier) confirm(ctx context.Context, r *Request, n notice.Notice, hooks Hooks) (_ notice.Notice, err error) {
	ask, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	switch {
	case n.Kind == notice.Terminate && !n.Withdrawn, n.Kind == notice.Launch:
		n, err = v.confirmHook(ctx, r, n, hooks)
	case r.Command != "" && r.Command != notice.Resume:
		// It has just come from AWS.
	case n.Kind == notice.State && r.Command == notice.Resume:
		if r.Instance.State == notice.Running && r.Instance.Launched.After(n.Time) {
			err = stale("the instance has started again")
		}
	case n.Kind == notice.State:
		n, err = v.confirmState(ctx, r, n)
	case n.Kind.Scheduled():
		n = v.confirmScheduled(ask, n, r.Described || n.Kind == notice.CapacityBlock)
	case n.Kind.Interrupts() && time.Now().After(drain.Latest(n.Start, n.Time.Add(notice.Warning))):
		n, err = v.confirmOverdue(ask, n)
	}
	if err == nil && !n.Withdrawn && n.Expired(r.Settings.Actions, time.Now()) {
		err = stale("the notice has expired")
	}
	return n, err
}

// confirmHook also gives the notice the hook's deadline.
func (v Verifier) confirmHook(ctx context.Context, r *Request, n notice.Notice, hooks Hooks) (notice.Notice, error) {
	// Asking is itself a heartbeat, and would keep a failed launch alive for ever.
	if state := r.Instance.State; n.Kind == notice.Launch && (state == notice.ShuttingDown || state == notice.Terminated) {
		return n, stale("the machine has gone, so the hook's default result decides")
	}
	if n.Kind == notice.Launch && n.Detail != notice.WarmPool && r.Command == notice.SweepCommand {
		if n.Time = cmp.Or(v.activitySince(ctx, r.Instance), r.Instance.Launched, time.Now()); time.Since(n.Time) > r.Settings.LaunchWait {
			return n, stale("the node was not Ready within LaunchWait")
		}
	}
	n.Group = cmp.Or(n.Group, r.Instance.Group)
	action, err := hooks.Acquire(ctx, n)
	if err != nil {
		return n, err
	}
	if !action.Active() {
		return v.confirmWithoutHook(ctx, r.Instance, n)
	}

	// A hook that is still open cannot have begun that long ago.
	if now := time.Now(); now.Sub(n.Time) >= action.Limit {
		if n.Time = v.activitySince(ctx, r.Instance); now.Sub(n.Time) >= action.Limit {
			n.Time = now.Add(-action.Timeout) // Any earlier, and it would have lapsed.
		}
		n.Start = time.Time{}
	}
	n.Start, n.Unconfirmed = drain.Earliest(n.Start, n.Time.Add(action.Limit)), false
	return n, nil
}

// confirmWithoutHook tells a hook that has lapsed, whose machine is still going, from a replay.
func (v Verifier) confirmWithoutHook(ctx context.Context, instance fleet.Instance, n notice.Notice) (_ notice.Notice, err error) {
	if n.Kind == notice.Terminate && n.Unconfirmed && instance.Group != "" {
		return n, nil // A shim can hear of it before the hook opens.
	}
	var m fleet.Member
	if n.Kind == notice.Terminate && instance.State != notice.Terminated {
		err = retry.Do(ctx, func(ctx context.Context) (err error) {
			m, err = v.Fleet.Membership(ctx, n.Instance)
			return err
		})
	}
	switch {
	case err != nil:
		return n, err
	case m.Released():
		return notice.Shutdown(n.Instance, n.Source, time.Now()), nil
	case m.State == fleet.Terminating: // Another's hook holds it, for an unknown time.
		n.Start = time.Time{}
		return n, nil
	}
	return n, stale("no hook of ours is holding the instance")
}

// activitySince is when the wait at a hook began, or zero if that cannot be found out.
func (v Verifier) activitySince(ctx context.Context, instance fleet.Instance) time.Time {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	since, _ := v.Fleet.ActivitySince(ctx, instance.Group, instance.ID)
	return since
}

func (v Verifier) confirmState(ctx context.Context, r *Request, n notice.Notice) (notice.Notice, error) {
	for limit := time.Now().Add(StateLag); r.Instance.State != n.Detail; {
		switch {
		case r.Instance.State == "" && time.Now().After(limit):
			return n, errors.New("EC2 does not say what state the instance is in")
		case time.Now().After(limit), r.Instance.State == notice.Terminated:
			return n, stale(fmt.Sprintf("EC2 says that the instance is %s, not %s", r.Instance.State, n.Detail))
		}
		if err := retry.Sleep(ctx, StateLag/3); err != nil {
			return n, err
		}
		if fresh, err := v.Fleet.Lookup(ctx, n.Instance, r.Instance.Group); err == nil && fresh.Ours() {
			fresh.Owner = fresh.FoundIn(r.Instance.Cluster)
			r.Instance = fresh
		}
	}
	n.Detail = r.Instance.StateNotice(n.Time).Detail
	return n, nil
}

// confirmScheduled prefers EC2's list of events, where that has this one: it is
// never out of order, and no pod can forge it.
func (v Verifier) confirmScheduled(ctx context.Context, n notice.Notice, oneOfMany bool) notice.Notice {
	var listed []notice.Notice // Without it, the sweep puts things right.
	if oneOfMany {
		listed, _ = v.Fleet.Listed(ctx, n.Kind, n.Instance)
	} else {
		listed, _ = v.Fleet.Scheduled(ctx, n.Instance, time.Now())
	}
	for _, l := range listed {
		same := l.Start.Equal(n.Start)
		// AWS Health may know of an end before EC2 does.
		if l.Kind == n.Kind && (same || !l.Withdrawn) && (!same || !n.Withdrawn || n.Unconfirmed) {
			n.Time, n.Start, n.End, n.Withdrawn, n.Unconfirmed = l.Time, l.Start, l.End, l.Withdrawn, false
		}
	}
	return n
}

// confirmOverdue tells an interruption that is late from one that is long over.
func (v Verifier) confirmOverdue(ctx context.Context, n notice.Notice) (notice.Notice, error) {
	if actual, marked, _ := v.Fleet.Interruption(ctx, n.Instance); marked {
		actual.ID, actual.Source = n.ID, n.Source
		return actual, nil
	}
	return n, stale("its deadline has passed")
}
