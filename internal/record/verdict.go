package record

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
)

// overduePatience is how long budgets hold once a retirement's date has passed.
const overduePatience = 10 * time.Minute

// Verdict is what a node's notices call for at one moment.
type Verdict struct {
	Action config.Action
	// Cause is the notice that weighs most.
	Cause notice.Notice
	Terms drain.Terms
	// Hooked means that a terminate hook waits for us.
	Hooked bool
	// Urgent means that the drain waits for no slot and no replacement node.
	Urgent bool
	// Off means that the machine is off, and its pods will not wake.
	Off bool
	// Paused says why the operator holds the drain, and Postponed why an optional one holds back.
	Paused, Postponed string
}

// Goal identifies the work in a verdict, so that work once done is not done again.
type Goal struct {
	Action config.Action
	Kind   notice.Kind
	Detail string
	// Deadline is in Unix seconds, or 0.
	Deadline int64
	Hooked   bool
}

// Goal is zero if there is no work.
func (v Verdict) Goal() Goal {
	if v.Action < config.Cordon && !v.Hooked {
		return Goal{}
	}
	return Goal{v.Action, v.Cause.Kind, v.Cause.Detail, max(v.Terms.Deadline.Unix(), 0), v.Hooked}
}

func (g Goal) IsWork() bool { return g != Goal{} }

// IsNews reports whether the goal asks for other work than the known one. Only a hook's event says where it leads.
func (g Goal) IsNews(known Goal) bool {
	if g.Kind == notice.Terminate {
		g.Detail = known.Detail
	}
	return g != known
}

// String is the form that records store, and so must not change.
func (g Goal) String() string {
	return fmt.Sprintf("%s for %s %s by %d, hooked %t", g.Action, g.Kind, g.Detail, g.Deadline, g.Hooked)
}

// Voluntary reports whether the machine could well stay for now.
func (v Verdict) Voluntary() bool { return !v.Urgent && notice.Kinds[v.Cause.Kind].Voluntary }

// isFirm is false for a retirement whose date has passed: EC2 acts on or after it.
func isFirm(n notice.Notice, now time.Time) bool {
	return n.Firm() && (n.Kind != notice.Retirement || now.Before(n.Start))
}

// outweighs orders notices by how soon and how surely they take the machine.
func outweighs(a, b notice.Notice, now time.Time) bool {
	switch {
	case a.Down() != b.Down():
		return a.Down()
	case a.Dying() != b.Dying():
		return a.Dying()
	case isFirm(a, now) != isFirm(b, now):
		return isFirm(a, now)
	case a.Start.IsZero() != b.Start.IsZero():
		return b.Start.IsZero()
	case a.Start.Equal(b.Start):
		return a.Kind > b.Kind // Any order will do, if it is not that of arrival.
	}
	return a.Start.Before(b.Start)
}

// Decide weighs the notices. The strongest action wins, and the earliest deadline.
func (r Record) Decide(node *corev1.Node, s config.Settings, now time.Time) Verdict {
	var v Verdict
	a, hold := s.Actions, ""
	var giveWay time.Time
	var clock notice.Notice // The notice that sets the deadline.
	for _, n := range r.Notices {
		action := n.Action(a, now)
		// Completing the hook now would end the very pods that the new setting is to spare.
		if n.Kind == notice.Terminate && n.Firm() && action < config.Evict && !r.Began.IsZero() {
			action, hold = config.Evict, "the action for terminate notices is now "+action.String()
		}
		if action == config.Ignore {
			continue
		}
		if n.Firm() && !isFirm(n, now) {
			giveWay = drain.Latest(n.Start, r.Began).Add(overduePatience)
		}
		if action > v.Action || action == v.Action && outweighs(n, v.Cause, now) {
			v.Action, v.Cause = action, n
		}
		if !n.Early(a, now) && (clock.Kind == "" || outweighs(n, clock, now)) {
			clock = n
		}
		v.Hooked = v.Hooked || n.Kind == notice.Terminate && n.Firm()
		v.Urgent = v.Urgent || notice.Kinds[n.Kind].Urgent && !n.Early(a, now) || n.Dying()
		v.Off = v.Off || n.Down() && n.Detail != notice.Hibernated && action >= config.Cordon
	}
	if clock.Down() {
		v.Action = min(v.Action, config.Cordon) // Nothing is left to hear an eviction.
	}

	v.Terms = drain.Terms{Since: clock.Due(a), Deadline: clock.Start, Firm: isFirm(clock, now), GiveWay: giveWay, Dying: clock.Dying(), Began: r.Began, Hooked: v.Hooked, Voluntary: v.Voluntary() && !v.Hooked}
	if ready := kubenode.Readiness(node); ready.Status == corev1.ConditionUnknown {
		v.Terms.Silent = ready.LastTransitionTime.Time
	}
	if v.Cause.Kind != notice.Terminate {
		hold = ""
	}
	if v.Goal().IsWork() {
		v.Paused, v.Postponed = paused(node, s), v.postponed(s, now)
	}
	v.Terms.Hold, v.Terms.Resumed = cmp.Or(v.Paused, v.Postponed, hold), r.Resumed
	if r.Paused && v.Paused == "" {
		v.Terms.Resumed = now.UTC().Truncate(time.Second)
	}
	if !r.Teardown.IsZero() && v.Hooked {
		v.Terms.GiveWay = drain.Earliest(giveWay, r.Teardown.Add(s.TeardownDeadline))
	}
	return v
}

// Unfinished reports whether the verdict has work in it that has not been done.
func (r Record) Unfinished(v Verdict) bool {
	return v.Goal().IsWork() && v.Goal().String() != r.Settled
}
