package record

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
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
	// Urgent means that the drain waits for no turn and no replacement.
	Urgent bool
	// Off means that the machine is off, and its pods will not wake.
	Off bool
}

// Goal names the work in a verdict, so that work once done is not done again.
func (v Verdict) Goal() string {
	if v.Action < config.Cordon && !v.Hooked {
		return ""
	}
	return fmt.Sprintf("%s for %s %s by %d, hooked %t", v.Action, v.Cause.Kind, v.Cause.Detail, max(v.Terms.Deadline.Unix(), 0), v.Hooked)
}

// Voluntary reports whether the machine could well stay for now.
func (v Verdict) Voluntary() bool {
	return !v.Urgent && (v.Cause.Kind.Scheduled() || v.Cause.Kind == notice.Rebalance)
}

// Configured is the action that the settings give a kind of notice.
func Configured(kind notice.Kind, a config.Actions) config.Action {
	var action config.Action
	switch kind {
	case notice.Spot:
		action = a.SpotAction
	case notice.Reservation:
		action = a.ReservationAction
	case notice.Terminate:
		action = a.TerminateAction
	case notice.State:
		action = a.StateChangeAction
	case notice.Retirement:
		action = a.RetirementAction
	case notice.Maintenance:
		action = a.MaintenanceAction
	case notice.Advisory:
		action = min(a.MaintenanceAction, config.Announce)
	case notice.Rebalance:
		action = a.RebalanceAction
	}
	if a.CordonOnly {
		return min(action, config.Cordon)
	}
	return action
}

// due is when a notice begins to call for more than an announcement.
func due(n notice.Notice, a config.Actions) time.Time {
	switch n.Kind {
	case notice.Retirement:
		return drain.Latest(n.Time, n.Start.Add(-a.RetirementLead))
	case notice.Advisory:
		return Expiry(n, a)
	case notice.Maintenance:
		return drain.Latest(n.Time, n.Start.Add(-a.MaintenanceLead))
	}
	return n.Time
}

func actionFor(n notice.Notice, a config.Actions, now time.Time) config.Action {
	if n.Kind.Scheduled() && now.Before(due(n, a)) {
		return min(Configured(n.Kind, a), config.Announce)
	}
	return Configured(n.Kind, a)
}

// isFirm reports whether AWS itself has said that the machine will be gone.
func isFirm(n notice.Notice) bool {
	return !n.Unconfirmed && n.Kind != notice.Maintenance && n.Kind != notice.Advisory && (n.Dying() || !n.Start.IsZero())
}

// outweighs orders notices by how soon and how surely they take the machine.
func outweighs(a, b notice.Notice) bool {
	switch {
	case a.Down() != b.Down():
		return a.Down()
	case a.Dying() != b.Dying():
		return a.Dying()
	case isFirm(a) != isFirm(b):
		return isFirm(a)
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
	var clock notice.Notice // The notice that sets the deadline.
	for _, n := range r.Notices {
		action := actionFor(n, a, now)
		// Completing the hook now would end the very pods that the new setting is to spare.
		if n.Kind == notice.Terminate && isFirm(n) && action < config.Evict && !r.Began.IsZero() {
			action, hold = config.Evict, "the action for terminate notices is now "+action.String()
		}
		if action == config.Ignore {
			continue
		}
		if action > v.Action || action == v.Action && outweighs(n, v.Cause) {
			v.Action, v.Cause = action, n
		}
		if (!n.Kind.Scheduled() || !now.Before(due(n, a))) && (clock.Kind == "" || outweighs(n, clock)) {
			clock = n
		}
		v.Hooked = v.Hooked || n.Kind == notice.Terminate && isFirm(n)
		v.Urgent = v.Urgent || n.Kind.Interrupts() || n.Dying()
		v.Off = v.Off || n.Down() && n.Detail != notice.Hibernated && action >= config.Cordon
	}
	if clock.Down() {
		v.Action = min(v.Action, config.Cordon) // Nothing is left to hear an eviction.
	}

	v.Terms = drain.Terms{Since: due(clock, a), Deadline: clock.Start, Firm: isFirm(clock), Dying: clock.Dying(), Began: r.Began, Hooked: v.Hooked}
	if ready := cluster.Readiness(node); ready.Status == corev1.ConditionUnknown {
		v.Terms.Silent = ready.LastTransitionTime.Time
	}
	if v.Cause.Kind == notice.Terminate {
		v.Terms.Hold = hold
	}
	if !r.Teardown.IsZero() && v.Hooked {
		v.Terms.GiveWay = r.Teardown.Add(s.TeardownDeadline)
	}
	// EC2 retires an instance on or after the date, so a date that has passed is no deadline.
	if clock.Kind == notice.Retirement && v.Terms.Firm && !now.Before(clock.Start) {
		v.Terms.Firm = false
		v.Terms.GiveWay = drain.Latest(clock.Start, r.Began).Add(overduePatience)
	}
	return v
}

// Unfinished reports whether the verdict has work in it that has not been done.
func (r Record) Unfinished(v Verdict) bool { return v.Goal() != "" && v.Goal() != r.Settled }
