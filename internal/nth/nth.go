// Package nth spells a notice as aws-node-termination-handler does, for the
// tolerations, queries and templates that its users already have.
package nth

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"strings"

	"lastcall/internal/notice"
)

// TaintPrefix starts the key of each taint that names a notice.
const TaintPrefix = "aws-node-termination-handler/"

type names struct{ kind, reason, taint, id, shimMonitor string }

var byKind = map[notice.Kind]names{
	notice.Spot:        {"SPOT_ITN", "SpotInterruption", "spot-itn", "spot-itn-event-", "SPOT_ITN_MONITOR"},
	notice.Reservation: {"CAPACITY_RESERVATION_ITN", "CapacityReservationInterruption", "spot-itn", "reservation-itn-event-", ""},
	notice.Rebalance:   {"REBALANCE_RECOMMENDATION", "RebalanceRecommendation", "rebalance-recommendation", "rebalance-recommendation-event-", "REBALANCE_RECOMMENDATION_MONITOR"},
	notice.Terminate:   {"ASG_LIFECYCLE", "ASGLifecycle", "asg-lifecycle-termination", "asg-lifecycle-term-", "ASG_LIFECYCLE_MONITOR"},
	notice.Launch:      {"ASG_LAUNCH_LIFECYCLE", "ASGLaunchLifecycle", "", "asg-lifecycle-term-", ""},
	notice.State:       {"STATE_CHANGE", "StateChange", "", "ec2-state-change-event-", ""},
	notice.Retirement:  scheduled,
	notice.Maintenance: scheduled,
	notice.Advisory:    scheduled,
}

var scheduled = names{"SCHEDULED_EVENT", "ScheduledEvent", "scheduled-maintenance", "aws-health-scheduled-change-event-", "SCHEDULED_EVENT_MONITOR"}

// Kind is the kind in logs and webhooks.
func Kind(n notice.Notice) string { return byKind[n.Kind].kind }

// Reason is the reason of the Kubernetes Event that announces the notice.
func Reason(n notice.Notice) string { return byKind[n.Kind].reason }

// Monitor says how the notice came. What NTH reads from its queue keeps that name.
func Monitor(n notice.Notice) string {
	switch n.Source {
	case notice.Shim:
		return byKind[n.Kind].shimMonitor
	case notice.Sweep:
		return "SWEEP_MONITOR"
	}
	return "SQS_MONITOR"
}

// OldKind is both kind and monitor in log format 1.
func OldKind(n notice.Notice) string {
	if n.Source == notice.Shim {
		return Kind(n)
	}
	return "SQS_TERMINATE"
}

// EventID holds the event's ID in hex.
func EventID(n notice.Notice) string {
	return byKind[n.Kind].id + hex.EncodeToString([]byte(cmp.Or(n.ID, n.Instance)))
}

// Taint returns the taint that names the notice. Some kinds have none.
func Taint(n notice.Notice) (key, value string, ok bool) {
	name := byKind[n.Kind].taint
	return TaintPrefix + name, strings.TrimRight(fmt.Sprintf("%.63s", EventID(n)), "-"), name != ""
}
