package handler

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/hook"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/retry"
)

// conclude deals with how the work ended: why is nil if it reached its goal.
func (v *visit) conclude(s state, why error) (result report.Result, err error) {
	var tally drain.Tally
	if v.evictor != nil {
		tally = v.evictor.Close(v.patience(why))
	}
	switch {
	case errors.Is(why, errTaken):
		result, err = v.yield(s, tally)
	case why == nil && !s.Unfinished(s.Verdict):
		result = v.rest(s)
	case why == nil || isAbsence(why) || errors.Is(why, errTimeUp):
		result, err = v.finish(s, tally, why)
	default:
		result, err = v.leave(s, tally, why)
	}
	v.tell(sync.OnceValue(func() []*corev1.Pod {
		pods, _ := v.glimpse(v.last, s.node.Name) // A message is worth sending without them.
		return pods
	}))

	if v.evictor != nil && result.Outcome == report.HandedOver && result.Pods == nil {
		result.Pods = new(s.Tally.Plus(tally.Past()))
	}
	if !v.cordoned.IsZero() {
		result.Times.Cordon = report.Seconds(v.cordoned.Sub(v.began))
	}
	return result, err
}

// patience is how long evictions under way get to finish. One that is cut off
// can cost its budget an allowance for two minutes.
func (v *visit) patience(why error) time.Duration {
	end, _ := v.last.Deadline()
	if errors.Is(why, errTimeUp) {
		return hookMargin / 4
	}
	return min(handOverMargin, time.Until(end)/3)
}

// store writes last words into the record, if there is one. All that they save
// is a repetition, so a failure is only logged.
func (v *visit) store(limit time.Duration, change func(*state)) {
	if v.client == nil {
		return
	}
	ctx, cancel := context.WithTimeout(v.last, limit)
	defer cancel()
	err := retry.Do(ctx, func(ctx context.Context) error {
		return v.claim.update(ctx, func(s *state) error {
			if s.Goal() == "" {
				return errTaken
			}
			change(s)
			return nil
		})
	}, errTaken, cluster.ErrNoNode)
	if err != nil && !errors.Is(err, errTaken) && !isAbsence(err) {
		v.story.Log().Warn("record not updated", report.KeyError, err)
	}
}

// finish completes the hook, because the node is clear, does not exist or has
// run out of time, and closes the account.
func (v *visit) finish(s state, tally drain.Tally, why error) (result report.Result, err error) {
	result = v.outcome(s, v.claim.state(time.Now()).Tally.Plus(tally), why)
	if s.Hooked && v.evictor == nil && v.client != nil && !s.Off {
		result.Pods = v.undrained(s)
	}
	if s.Hooked {
		ctx, cancel := context.WithTimeout(v.last, insistFor)
		defer cancel()
		var action hook.Action
		if action, err = v.terminateHook(ctx); err == nil {
			result.Hook, err = v.complete(action)
		}
		if result.Hook != "" || err != nil {
			v.story.Hook(err)
		}
		if err != nil {
			v.store(askTimeout, func(s *state) { v.release(s, tally) })
			return result, err
		}
	}
	if errors.Is(why, errTimeUp) && v.pods.View().Err != nil || result.Outcome == report.Failed {
		err = why // The cluster could not be reached in time.
	}

	if !isAbsence(why) {
		v.store(record.LeaseTerm, func(now *state) { v.settle(now, s, tally) })
	}
	if v.hasLastWord() {
		v.tell(func() []*corev1.Pod { return nil })
		v.story.Finish(result)
	} else if result.Outcome == report.Interrupted && result.Hook == "" && tally.Evicted+len(tally.Notes) == 0 {
		result = seenTo // Every machine goes down after its drain.
	}
	if v.client != nil && s.Limit(s.Verdict, v.settings.Pace) > 0 {
		v.wakeNext()
	}
	return result, err
}

// settle records that the goal of done has been reached.
func (v *visit) settle(s *state, done state, tally drain.Tally) {
	s.Tally = s.Tally.Plus(tally.Past())
	if s.taken {
		return
	}
	s.Lease, s.Emptied = record.Lease{}, time.Time{}
	if s.Goal() == done.Goal() {
		if done.Hooked {
			s.Release()
		}
		s.Settled = s.Decide(s.node, v.settings, time.Now()).Goal()
		s.Ended = time.Now().UTC().Truncate(time.Second)
		s.Tell(record.Finished, v.claim.owner)
	}
}

// undrained counts the pods under which a setting lets the hook go.
func (v *visit) undrained(s state) *drain.Tally {
	ctx, cancel := context.WithTimeout(v.last, askTimeout)
	defer cancel()
	var pods []*corev1.Pod
	if err := retry.Do(ctx, func(ctx context.Context) (err error) {
		pods, err = cluster.Pods.List(ctx, v.client, cluster.PodsOn(s.node.Name))
		return err
	}); err != nil {
		v.story.Unreachable(err)
	}
	var tally drain.Tally
	for _, pod := range pods {
		if why, loss := (drain.Schedule{Drain: v.settings.Drain}).Stays(pod); why == "" || loss {
			tally.LeftBehind++
			tally.Notes = append(tally.Notes, drain.Note{Pod: drain.Name(pod), Fate: drain.NotEvicted, Reason: "the action for the notice is " + s.Action.String()})
		}
	}
	return &tally
}
