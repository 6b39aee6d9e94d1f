package termination

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/locate"
	"lastcall/internal/record"
	"lastcall/internal/report"
)

const (
	// reportEvery lets a drain's evictions go before its Events.
	reportEvery = 10 * time.Second
	// longBlocked is when a blocked drain raises the alarm.
	longBlocked = 15 * time.Minute
)

// report says what a drain that lasts waits for. One that is blocked has no evictions
// for its Events to get in the way of.
func (r *run) report(ctx context.Context, s Snapshot, p Progress) {
	due := !time.Now().Before(r.nextReport)
	if due {
		r.nextReport = time.Now().Add(reportEvery)
		r.reportWait(s, p)
	}
	if _, finished := r.calls.result[any]("events"); finished {
		r.calls.stop("events")
	}
	if (due || p.Blocked) && r.recorder.HasEvents() {
		r.calls.start(ctx, "events", r.recorder.Flush)
	}
}

// noteProgress puts in the record, for the status command, what a drain that lasts waits for.
func (r *run) noteProgress(s Snapshot, p Progress) {
	if s.Marked && time.Since(r.began) >= firstPoll && !r.store.writing {
		r.store.progress = Progress{Reason: p.Reason, Pods: p.Pods}
	}
}

func (r *run) reportWait(s Snapshot, p Progress) {
	if p.Reason != r.reason {
		r.reason = p.Reason
		r.recorder.Awaits(p.Reason)
	}
	if began := r.store.record.Began; p.Blocked && time.Since(cmp.Or(began, s.Verdict.Terms.Since)) > longBlocked {
		r.recorder.LongBlocked()
		if _, given := r.store.record.Messages[record.Blocked]; !given {
			r.edit(func(rec *record.Record) { rec.Assign(record.Blocked, r.store.owner) })
		}
		r.blockedBy = p.Reason
	}
	r.announceBlocked()
}

func (r *run) announceBlocked() {
	if r.blockedBy != "" && r.claimMessage(record.Blocked) {
		r.recorder.StillBlocked(r.blockedBy)
	}
}

// announce sends the messages that the node's record has given to this run.
func (r *run) announce(s Snapshot, pods func() []*corev1.Pod) {
	for _, n := range r.store.record.Notices {
		if r.claimMessage(record.Announcement(n)) {
			r.recorder.Announce(n, pods())
		}
	}
	defer r.announceBlocked()
	if r.claimMessage(record.Started) {
		r.recorder.Start(s.Verdict.Cause, pods())
	}
}

func (r *run) claimMessage(message string) bool {
	ours := r.store.record.Messages[message] == r.store.owner && !r.sent[message]
	r.sent[message] = r.sent[message] || ours
	return ours
}

// sendsOutcome reports whether the outcome is this run's to tell. If the record could
// not say so, it is when no other is known to have had a hand in.
func (r *run) sendsOutcome() bool {
	stored := r.store.record
	if _, given := stored.Messages[record.Finished]; given {
		return r.claimMessage(record.Finished)
	}
	return r.eviction != nil && (stored.Lease.Owner == r.store.owner || !r.store.leased && !stored.Lease.Valid(time.Now()))
}

var seenTo = report.Result{Outcome: report.Ignored, Reason: "the node has been seen to already"}

// restingOutcome is the result when the notices call for no work.
func (r *run) restingOutcome(s Snapshot) report.Result {
	stored, first := r.store.record, r.request.First()
	switch {
	case !r.before.Marks.IsZero() && stored.Marks.IsZero(), r.store.disowned, len(stored.Notices) < len(r.before.Notices) && first.Withdrawn, r.eviction != nil && !s.Verdict.Goal().IsWork():
		result := report.Result{Outcome: report.Restored, Reason: "the notice is over, and Lastcall's marks are off the node"}
		if r.store.disowned {
			result.Reason = "the instance is no longer ours, and Lastcall's marks are off the node"
		}
		if first.Kind == "" && len(r.before.Notices) > 0 {
			r.recorder.With(func(subject *report.Subject) { subject.Notice = r.before.Notices[0] })
		}
		r.recorder.Undone(result)
		return result
	case s.Verdict.Action == config.Announce:
		return report.Result{Outcome: report.Announced, Reason: s.Verdict.Cause.Describe()}
	case s.Verdict.Action > config.Announce:
		return seenTo
	}
	return report.Result{Outcome: report.Ignored, Reason: "no notice counts any more"}
}

// outcome is the result when the work is over. Cut is why it was cut short, if it was.
func (r *run) outcome(s Snapshot, pods drain.Tally, cut error) report.Result {
	v, evicted := s.Verdict, r.eviction != nil
	result := report.Result{Reason: v.Cause.Describe()}
	switch {
	case errors.Is(cut, locate.ErrUnmarked):
		return report.Result{Outcome: report.Ignored, Reason: "no node of the instance has anything of Lastcall's on it"}
	case !evicted && s.Absent != nil:
		return report.Result{Outcome: report.NoNode, Reason: cut.Error()}
	case !evicted && cut != nil:
		return report.Result{Outcome: report.Failed, Reason: cut.Error()}
	case !evicted && v.Off && r.settings.TaintOutOfService:
		result.Outcome = report.OutOfService
	case !evicted && v.Action == config.Announce:
		result.Outcome = report.Announced
	case !evicted:
		result.Outcome = report.Cordoned
	case s.dying() || v.Cause.Down():
		result.Outcome = report.Interrupted
	case pods.LeftBehind > 0:
		result.Outcome = report.Incomplete
	case slices.ContainsFunc(pods.Notes, func(n drain.Note) bool { return n.Fate != drain.Unreplaced }):
		result.Outcome, result.Reason = report.Forced, result.Reason+"; not every pod left cleanly"
	default:
		result.Outcome = report.Drained
	}
	if pods.LeftBehind > 0 {
		result.Pods, result.Reason = &pods, fmt.Sprintf("%s; pods left behind: %d", result.Reason, pods.LeftBehind)
	}
	if cut != nil {
		result.Reason += "; " + cut.Error()
	}
	if evicted {
		result.Pods, result.Times.Drain = &pods, report.Seconds(time.Since(drain.Earliest(s.Record.Began, r.began)))
		if t := v.Terms; t.Firm && !t.Deadline.IsZero() {
			result.Times.Deadline, result.Times.Slack = t.Deadline.UTC().Truncate(time.Second), report.Seconds(time.Until(t.Deadline))
		}
	}
	return result
}
