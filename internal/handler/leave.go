package handler

import (
	"context"
	"errors"
	"sync"
	"time"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/hook"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/replace"
	"lastcall/internal/report"
	"lastcall/internal/retry"
)

// yield leaves the drain to the invocation that has taken it.
func (v *visit) yield(s state, tally drain.Tally) (report.Result, error) {
	if s.Action == config.Evict || v.evictor == nil || s.Off {
		v.store(askTimeout, func(s *state) { s.Tally = s.Tally.Plus(tally.Past()) })
		return report.Result{Outcome: report.HandedOver, Reason: errTaken.Error()}, nil
	}
	// A pod may have been detached here just after the other gave them all back.
	ctx, cancel := context.WithTimeout(v.last, insistFor)
	defer cancel()
	err := retry.Do(ctx, func(ctx context.Context) error { return replace.Undo(ctx, v.client, s.node.Name) })
	return report.Result{Outcome: report.HandedOver, Reason: "another invocation has called the drain off"}, err
}

// leave passes an unfinished drain on: to the sweep if it can wait, and
// otherwise to a new invocation. Time is short, so it does all at once.
func (v *visit) leave(s state, tally drain.Tally, why error) (result report.Result, err error) {
	v.raiseIfBlocked()
	if v.evictor != nil {
		result.Pods = new(s.Tally.Plus(tally))
		result.Pods.LeftBehind = 0 // They are still being seen to.
	}
	var leaving sync.WaitGroup
	leaving.Go(func() { v.store(askTimeout, func(s *state) { v.release(s, tally) }) })
	if action := v.knownHook(); action != nil && action.Active() {
		result.Hook = report.HookKeptAlive
		leaving.Go(func() { v.beat(*action) })
	}
	// Without the lease the sweep cannot know that nobody else is at it, and must
	// not start one more invocation each minute.
	if !errors.Is(why, errIdle) && (v.command != notice.SweepCommand || s.held) {
		result.Outcome, result.Reason = report.HandedOver, why.Error()+"; a new one carries on"
		err = v.handOver(v.last, v.instance.ID, s.Notices)
		leaving.Wait()
		return result, err
	}

	leaving.Wait()
	// The sweep finds a drain by its hook or by its record.
	if !s.Hooked && (v.client == nil || v.claim.state(time.Now()).news > 0) {
		return result, why
	}
	result.Outcome, result.Reason = report.Parked, why.Error()+"; the sweep will look again"
	return result, nil
}

// release gives the lease up, but keeps the node's place in its group.
func (v *visit) release(s *state, tally drain.Tally) {
	s.Tally = s.Tally.Plus(tally.Past())
	if s.Lease.Owner == v.claim.owner {
		s.Lease.Parked, s.Lease.Until = true, time.Now().Add(record.ParkTerm).UTC().Truncate(time.Second)
		s.Emptied = drain.Earliest(s.Emptied, v.leftover.emptied)
	}
}

// beat gives a hook its full timeout before it is left to others.
func (j *job) beat(action hook.Action) {
	ctx, cancel := context.WithTimeout(j.last, askTimeout)
	defer cancel()
	if err := action.Beat(ctx); err != nil && !errors.Is(err, hook.ErrOver) {
		j.story.Log().Error("heartbeat failed", report.KeyError, err)
	}
}
