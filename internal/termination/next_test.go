package termination_test

import (
	"testing"
	"time"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/termination"
)

func TestNext(t *testing.T) {
	const s, m, h = time.Second, time.Minute, time.Hour
	now := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	in, never := now.Add, time.Time{}

	type input struct {
		termination.Snapshot
		progress termination.Progress
		ends     time.Time
	}
	type change func(*input)
	deadline := func(d time.Duration) change { return func(i *input) { i.Verdict.Terms.Deadline = in(d) } }
	due := func(d time.Duration) change { return func(i *input) { i.progress.Due = in(d) } }
	ends := func(d time.Duration) change { return func(i *input) { i.ends = in(d) } }
	heard := func(d time.Duration) change { return func(i *input) { i.GoalSince = in(d) } }
	idle := func(offer termination.OfferState) change {
		return func(i *input) { i.progress.Moved, i.Offer = in(-15*s), offer }
	}
	unanswered := idle(termination.Unanswered)
	empty := func(i *input) { i.progress = termination.Progress{} }
	taken := func(i *input) { i.Taken = true }
	soft := func(i *input) { i.Verdict.Terms.Firm = false }
	spot := func(i *input) { i.Verdict.Cause.Kind, i.Verdict.Hooked, i.Verdict.Urgent = notice.Spot, false, true }
	dying := func(i *input) {
		i.Verdict.Cause.Kind, i.Verdict.Hooked, i.Verdict.Terms.Dying = notice.State, false, true
	}
	watcher := func(i *input) { i.ParkAfter = 0 }

	for _, c := range []struct {
		name    string
		changes []change
		want    termination.Decision
		recheck time.Time
	}{
		{"a drain that moves goes on until it is idle", nil, termination.Continue, in(15 * s)},
		{"a phase is due first", []change{due(4 * s)}, termination.Continue, in(4 * s)},
		{"a time that has passed wakes nobody", []change{due(-s)}, termination.Continue, in(15 * s)},
		{"the invocation ends first", []change{ends(3 * s)}, termination.Continue, in(3 * s)},
		{"nothing is ever due", []change{soft, watcher, func(i *input) { i.ends = never }}, termination.Continue, never},

		{"all phases are done", []change{empty}, termination.Finish, never},
		{"there is no node", []change{func(i *input) { i.Absent = cluster.ErrNoNode }}, termination.Finish, never},
		{"a clear node finishes however late", []change{empty, deadline(0), ends(0)}, termination.Finish, never},

		{"another invocation has the drain", []change{taken}, termination.Yield, never},
		{"another's drain is not finished here", []change{taken, empty}, termination.Yield, never},
		{"another's drain is not timed out here", []change{taken, deadline(0)}, termination.Yield, never},

		{"a hook has three seconds left", []change{deadline(3 * s)}, termination.Continue, in(s)},
		{"a hook has two seconds left", []change{deadline(2 * s)}, termination.TimeUp, never},
		{"a spot drain uses its last second", []change{spot, deadline(s)}, termination.Continue, in(s)},
		{"a spot drain is at its deadline", []change{spot, deadline(0)}, termination.TimeUp, never},
		{"the deadline comes before an offer or a hand-over", []change{deadline(0), idle(termination.NotOffered), ends(0)}, termination.TimeUp, never},
		{"a deadline that is not firm ends nothing", []change{soft, deadline(-s)}, termination.Continue, in(15 * s)},
		{"a dying machine is watched and not offered", []change{dying, heard(-5 * s), idle(termination.NotOffered)}, termination.Continue, in(10 * s)},
		{"a dying machine has been watched for long enough", []change{dying, heard(-15 * s)}, termination.TimeUp, never},
		{"a spot warning that came too late gets a dying machine's time", []change{spot, heard(-s), deadline(-m)}, termination.Continue, in(14 * s)},
		{"a hook that came too late gets two seconds", []change{heard(0), deadline(s)}, termination.Continue, in(2 * s)},

		{"an idle drain is offered", []change{idle(termination.NotOffered)}, termination.Offer, now},
		{"an urgent drain is not offered", []change{spot, deadline(m), idle(termination.NotOffered)}, termination.Continue, in(m)},
		{"the watcher offers nothing", []change{watcher, idle(termination.NotOffered)}, termination.Continue, in(10 * m)},
		{"an offer is made once", []change{idle(termination.Offering)}, termination.Continue, in(10 * m)},

		{"nobody has answered the offer", []change{unanswered}, termination.Park, never},
		{"parking spares a hand-over", []change{unanswered, ends(0)}, termination.Park, never},
		{"nothing is due until after two sweeps", []change{unanswered, due(151 * s)}, termination.Park, never},
		{"a date that has passed does not prevent parking", []change{unanswered, soft, deadline(-s)}, termination.Park, never},
		{"a phase is due within two sweeps", []change{unanswered, due(150 * s)}, termination.Continue, in(150 * s)},
		{"the deadline is within two sweeps", []change{unanswered, deadline(150 * s)}, termination.Continue, in(148 * s)},
		{"the hook would not last until the sweep", []change{unanswered, func(i *input) { i.ShortHook = true }}, termination.Continue, in(10 * m)},
		{"the drain has moved since its offer", []change{func(i *input) { i.Offer = termination.Unanswered }}, termination.Continue, in(15 * s)},

		{"the invocation is ending", []change{ends(0)}, termination.HandOver, never},
		{"the invocation ends during an offer", []change{idle(termination.Offering), ends(0)}, termination.HandOver, never},
		{"the invocation ends and the drain cannot park", []change{unanswered, due(m), ends(0)}, termination.HandOver, never},
	} {
		t.Run(c.name, func(t *testing.T) {
			// A hook with an hour left, whose drain has just moved.
			i := input{progress: termination.Progress{Reason: "a budget", Moved: now}, ends: in(10 * m)}
			i.GoalSince, i.ParkAfter = in(-m), 15*s
			i.Verdict = record.Verdict{Cause: notice.Notice{Kind: notice.Terminate}, Hooked: true, Terms: drain.Terms{Firm: true, Deadline: in(h)}}
			for _, change := range c.changes {
				change(&i)
			}
			if got, recheck := termination.Next(i.Snapshot, i.progress, i.ends, now); got != c.want || !recheck.Equal(c.recheck) {
				t.Errorf("got decision %d until %v, want %d until %v", got, recheck, c.want, c.recheck)
			}
		})
	}
}
