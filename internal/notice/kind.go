package notice

import (
	"fmt"
	"time"

	"lastcall/internal/config"
)

// Kind says what is happening to an instance. Each has a row in Kinds.
type Kind string

const (
	Spot          Kind = "spot"
	Reservation   Kind = "reservation"
	CapacityBlock Kind = "capacity-block"
	Terminate     Kind = "terminate"
	Launch        Kind = "launch"
	State         Kind = "state"
	Retirement    Kind = "retirement"
	Maintenance   Kind = "maintenance"
	Advisory      Kind = "advisory"
	Rebalance     Kind = "rebalance"
	Manual        Kind = "manual"
)

// Traits are all that depends on a notice's kind. The zero value is ignored, and
// overrides no budget.
type Traits struct {
	// Firm means that the machine is gone at Start. Only then is a budget overridden.
	Firm bool
	// Urgent drains wait for no other node. Voluntary ones go one node of a group at a time.
	Urgent, Voluntary bool
	// OnNodeGroups means that EKS does not see to it on a managed node group.
	OnNodeGroups bool
	// Action is the setting for the kind.
	Action func(config.Actions) config.Action
	// Lead is how long before Start a scheduled notice is due. Until then it is only announced.
	Lead func(config.Actions) time.Duration
	// Expiry is when a notice stops counting if its machine lives on, or zero for never.
	Expiry func(Notice, config.Actions) time.Time
	// Supersedes reports whether n replaces an older notice of the kind.
	Supersedes func(n, old Notice) bool
	Describe   func(Notice) string
	NTH        NTHNames
}

// NTHNames are aws-node-termination-handler's spellings. Some kinds have no taint or IMDS monitor.
type NTHNames struct{ Kind, Reason, Taint, IDPrefix, IMDSMonitor string }

var scheduledEvent = NTHNames{"SCHEDULED_EVENT", "ScheduledEvent", "scheduled-maintenance", "aws-health-scheduled-change-event-", "SCHEDULED_EVENT_MONITOR"}

// Kinds has one row for each kind of notice.
var Kinds = map[Kind]Traits{
	Spot: {
		Firm: true, Urgent: true, OnNodeGroups: true, Expiry: soonAfterStart, Supersedes: isEarlier,
		Action:   func(a config.Actions) config.Action { return a.SpotAction },
		Describe: func(n Notice) string { return "EC2 reclaims the spot instance at " + n.start() },
		NTH:      NTHNames{"SPOT_ITN", "SpotInterruption", "spot-itn", "spot-itn-event-", "SPOT_ITN_MONITOR"},
	},
	Reservation: {
		Firm: true, Urgent: true, OnNodeGroups: true, Expiry: soonAfterStart, Supersedes: isEarlier,
		Action:   func(a config.Actions) config.Action { return a.ReservationAction },
		Describe: func(n Notice) string { return "EC2 reclaims the reserved capacity at " + n.start() },
		NTH:      NTHNames{"CAPACITY_RESERVATION_ITN", "CapacityReservationInterruption", "spot-itn", "reservation-itn-event-", ""},
	},
	CapacityBlock: {
		Firm: true, Urgent: true, OnNodeGroups: true, Expiry: windowEnd, Supersedes: hasMoved,
		Action: func(a config.Actions) config.Action { return a.ReservationAction },
		Lead:   func(a config.Actions) time.Duration { return a.CapacityBlockLead },
		Describe: func(n Notice) string {
			return "the Capacity Block ends, and EC2 begins to terminate its instances at " + n.start()
		},
		NTH: scheduledEvent,
	},
	Terminate: {
		Firm: true, Expiry: onlyIfUnconfirmed, Supersedes: isEarlier,
		Action:   func(a config.Actions) config.Action { return a.TerminateAction },
		Describe: func(Notice) string { return "Auto Scaling is taking the instance out of service" },
		NTH:      NTHNames{"ASG_LIFECYCLE", "ASGLifecycle", "asg-lifecycle-termination", "asg-lifecycle-term-", "ASG_LIFECYCLE_MONITOR"},
	},
	Launch: {
		Expiry: onlyIfUnconfirmed, Supersedes: isNewer,
		Action:   func(config.Actions) config.Action { return config.Ignore },
		Describe: func(Notice) string { return "Auto Scaling is launching the instance" },
		NTH:      NTHNames{"ASG_LAUNCH_LIFECYCLE", "ASGLaunchLifecycle", "", "asg-lifecycle-term-", ""},
	},
	State: {
		Firm: true, Expiry: onlyIfUnconfirmed, Supersedes: isLaterState,
		Action:   func(a config.Actions) config.Action { return a.StateChangeAction },
		Describe: func(n Notice) string { return "the instance is " + n.Detail },
		NTH:      NTHNames{"STATE_CHANGE", "StateChange", "", "ec2-state-change-event-", ""},
	},
	Retirement: {
		Firm: true, Voluntary: true, OnNodeGroups: true, Expiry: dayAfterStart, Supersedes: hasMoved, Describe: describeScheduled, NTH: scheduledEvent,
		Action: func(a config.Actions) config.Action { return a.RetirementAction },
		Lead:   func(a config.Actions) time.Duration { return a.RetirementLead },
	},
	Maintenance: {
		Voluntary: true, OnNodeGroups: true, Expiry: windowEnd, Supersedes: hasMoved, Describe: describeScheduled, NTH: scheduledEvent,
		Action: func(a config.Actions) config.Action { return a.MaintenanceAction },
		Lead:   func(a config.Actions) time.Duration { return a.MaintenanceLead },
	},
	// A scheduled change that is not known to take the machine down is never due.
	Advisory: {
		Voluntary: true, OnNodeGroups: true, Expiry: windowEnd, Supersedes: hasMoved, Describe: describeScheduled, NTH: scheduledEvent,
		Action: func(a config.Actions) config.Action { return min(a.MaintenanceAction, config.Announce) },
		Lead:   func(config.Actions) time.Duration { return -365 * 24 * time.Hour },
	},
	Manual: {
		OnNodeGroups: true, Expiry: onlyIfUnconfirmed, Supersedes: func(_, _ Notice) bool { return false },
		Action:   func(config.Actions) config.Action { return config.Evict },
		Describe: func(Notice) string { return "an operator has asked for the drain" },
		NTH:      NTHNames{"MANUAL", "ManualDrain", "", "manual-event-", ""},
	},
	Rebalance: {
		Voluntary: true, Supersedes: isNewer,
		Action:   func(a config.Actions) config.Action { return a.RebalanceAction },
		Expiry:   func(n Notice, a config.Actions) time.Time { return n.Time.Add(a.RebalanceExpiry) },
		Describe: func(Notice) string { return "the spot instance is at a raised risk of interruption" },
		NTH:      NTHNames{"REBALANCE_RECOMMENDATION", "RebalanceRecommendation", "rebalance-recommendation", "rebalance-recommendation-event-", "REBALANCE_RECOMMENDATION_MONITOR"},
	},
}

func soonAfterStart(n Notice, _ config.Actions) time.Time {
	if n.Unconfirmed {
		return n.Start.Add(time.Minute)
	}
	return n.Start.Add(5 * time.Minute)
}

func onlyIfUnconfirmed(n Notice, _ config.Actions) time.Time {
	if n.Unconfirmed {
		return n.Time.Add(10 * time.Minute)
	}
	return time.Time{}
}

func dayAfterStart(n Notice, a config.Actions) time.Time {
	if n.Unconfirmed {
		return windowEnd(n, a)
	}
	return n.Start.Add(24 * time.Hour)
}

func windowEnd(n Notice, _ config.Actions) time.Time {
	if n.End.After(n.Start) {
		return n.End
	}
	return n.Start.Add(2 * time.Hour)
}

// isEarlier lets the earliest deadline win. A hook that was completed has none.
func isEarlier(n, old Notice) bool {
	return !n.Start.IsZero() && (old.Start.IsZero() || n.Start.Before(old.Start))
}

func isNewer(n, old Notice) bool  { return n.Time.After(old.Time) }
func hasMoved(n, old Notice) bool { return !n.Start.Equal(old.Start) && !n.Time.Before(old.Time) }

// isLaterState trusts n, which EC2 has just confirmed, unless the two writes may have crossed.
func isLaterState(n, old Notice) bool {
	return n.Detail != old.Detail && (!old.Down() || !n.Dying() || isNewer(n, old))
}

func describeScheduled(n Notice) string {
	return fmt.Sprintf("%s is scheduled for %s (%s)", n.Kind, n.start(), n.Detail)
}

func (n Notice) start() string { return n.Start.UTC().Format(time.RFC3339) }
