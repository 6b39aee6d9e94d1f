package handler

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/report"
)

var seenTo = report.Result{Outcome: report.Ignored, Reason: "the node has been seen to already"}

// rest is the result when the notices call for no work.
func (v *visit) rest(s state) report.Result {
	undone := !v.before.Marks.IsZero() && s.Marks.IsZero() || !v.instance.Ours() ||
		len(s.Notices) < len(v.before.Notices) && v.first().Withdrawn
	switch {
	case undone:
		result := report.Result{Outcome: report.Restored, Reason: "the notice is over, and Lastcall's marks are off the node"}
		if v.first().Kind == "" && len(v.before.Notices) > 0 {
			v.story.Learn(func(k *report.Subject) { k.Notice = v.before.Notices[0] })
		}
		v.story.Undone(result)
		return result
	case s.Action == config.Announce:
		return report.Result{Outcome: report.Announced, Reason: report.Describe(s.Cause)}
	case s.Action > config.Announce:
		return seenTo
	}
	return report.Result{Outcome: report.Ignored, Reason: "no notice counts any more"}
}

// outcome is the result when the work is over: why is nil if it reached its goal.
func (v *visit) outcome(s state, pods drain.Tally, why error) report.Result {
	r := report.Result{Reason: report.Describe(s.Cause)}
	unclean := slices.ContainsFunc(pods.Notes, func(n drain.Note) bool { return n.Fate != drain.Unreplaced })
	switch {
	case errors.Is(why, errUnmarked):
		return report.Result{Outcome: report.Ignored, Reason: "no node of the instance has anything of Lastcall's on it"}
	case isAbsence(why) && v.evictor == nil:
		return report.Result{Outcome: report.NoNode, Reason: why.Error()}
	case why != nil && v.evictor == nil:
		return report.Result{Outcome: report.Failed, Reason: why.Error()}
	case v.evictor == nil && s.Off && v.settings.TaintOutOfService:
		r.Outcome = report.OutOfService
	case v.evictor == nil && s.Action == config.Announce:
		r.Outcome = report.Announced
	case v.evictor == nil:
		r.Outcome = report.Cordoned
	case v.pulse.dying(s.Verdict):
		r.Outcome = report.Interrupted
	case pods.LeftBehind > 0:
		r.Outcome, r.Reason = report.Incomplete, fmt.Sprintf("%s; pods left behind: %d", r.Reason, pods.LeftBehind)
	case unclean:
		r.Outcome, r.Reason = report.Forced, r.Reason+"; not every pod left cleanly"
	default:
		r.Outcome = report.Drained
	}
	if why != nil {
		r.Reason += "; " + why.Error()
	}
	if v.evictor != nil {
		r.Pods, r.Times.Drain = &pods, report.Seconds(time.Since(drain.Earliest(v.claim.state(time.Now()).Began, v.began)))
		if t := s.Terms; t.Firm && !t.Deadline.IsZero() {
			r.Times.Deadline, r.Times.Slack = t.Deadline.UTC().Truncate(time.Second), report.Seconds(time.Until(t.Deadline))
		}
	}
	return r
}
