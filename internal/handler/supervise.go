package handler

import (
	"context"
	"errors"
	"time"

	"lastcall/internal/cluster"
	"lastcall/internal/hook"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/retry"
)

const (
	// parkableHook is the shortest heartbeat timeout that outlasts a lost sweep.
	parkableHook = 3 * time.Minute
	// longBlocked is when a blocked drain raises the alarm.
	longBlocked = 15 * time.Minute
	// eventDelay lets a drain's evictions go before its Events.
	eventDelay = 10 * time.Second
)

var (
	errTimeUp = errors.New("time is up")
	errIdle   = errors.New("nothing is moving")
)

// supervise returns the reason why the visit must end.
func (v *visit) supervise(ctx context.Context) error {
	for {
		now := time.Now()
		s := v.claim.state(now)
		switch limit := v.pulse.timeUp(s.Verdict); {
		case s.taken:
			return errTaken
		case s.gone:
			return cluster.ErrNoNode
		case !limit.IsZero() && !now.Before(limit):
			return errTimeUp
		case v.mayPark(s, now):
			return errIdle
		}
		if err := v.claim.await(ctx); err != nil {
			return err
		}
	}
}

func (v *visit) mayPark(s state, now time.Time) bool {
	deadline := s.Terms.Deadline
	if !s.Terms.Firm && deadline.Before(now) {
		deadline = time.Time{} // A window that has opened brings nothing more to wait for.
	}
	return !s.Terms.Dying && v.pulse.idle(deadline, now) && (!s.Hooked || outlastsSweep(v.knownHook()))
}

func outlastsSweep(action *hook.Action) bool {
	return action != nil && (!action.Active() || action.Timeout >= parkableHook)
}

// holdHook sends heartbeats from the moment that a hook is among the notices,
// whichever invocation heard of it.
func (v *visit) holdHook(ctx context.Context) {
	for !v.claim.state(time.Now()).Hooked {
		if v.claim.await(ctx) != nil {
			return
		}
	}
	if action, err := v.terminateHook(ctx); err != nil || action.Active() && v.keepAlive(ctx, action) == nil {
		return
	}
	// The hook has lapsed, or someone else has completed it.
	for ctx.Err() == nil {
		if m, _ := v.fleet.Membership(ctx, v.instance.ID); m.Released() {
			v.claim.hear(notice.Shutdown(v.instance.ID, notice.Sweep, time.Now()))
			return
		}
		_ = retry.Sleep(ctx, scoutPoll) // The loop sees the end of ctx.
	}
}

func (v *visit) terminateHook(ctx context.Context) (hook.Action, error) {
	return v.hook(ctx, notice.Notice{Kind: notice.Terminate, Instance: v.instance.ID})
}

// renew keeps the lease, and with it puts back any mark that has been lost.
func (v *visit) renew(ctx context.Context) {
	for retry.Sleep(ctx, record.LeaseTerm/3) == nil {
		v.raiseIfBlocked()
		err := v.claim.update(ctx, func(s *state) error {
			if s.taken || s.Goal() == "" {
				return errTaken // Undoing is for the visit's own goroutine.
			}
			s.Lease = s.Lease.Renewed(v.claim.owner, time.Now())
			return nil
		})
		v.complain(ctx, err)
	}
}

func (v *visit) raiseIfBlocked() {
	if began := v.claim.state(time.Now()).Began; !began.IsZero() && v.pulse.isBlocked() && time.Since(began) > longBlocked {
		v.report.Count(report.BlockedDrains, 1)
	}
}

// publish sends the Events of a drain that lasts. One that is blocked has no
// evictions for them to get in the way of.
func (v *visit) publish(ctx context.Context) {
	for last := time.Now(); retry.Sleep(ctx, time.Second) == nil; {
		if v.pulse.isBlocked() || time.Since(last) >= eventDelay {
			v.story.Flush(ctx)
			last = time.Now()
		}
	}
}
