package report

import (
	"fmt"
	"time"

	"lastcall/internal/drain"
	"lastcall/internal/notice"
)

// Outcome is the one word for what an invocation did about an instance.
type Outcome string

const (
	// Drained: every pod left by eviction, in its own time.
	Drained Outcome = "drained"
	// Forced: every pod left, but some were overridden or killed.
	Forced Outcome = "forced"
	// Incomplete: pods were left behind.
	Incomplete Outcome = "incomplete"
	// Interrupted: the machine was already going down.
	Interrupted  Outcome = "interrupted"
	Cordoned     Outcome = "cordoned"
	Announced    Outcome = "announced"
	OutOfService Outcome = "out-of-service"
	Restored     Outcome = "restored"
	Launched     Outcome = "launched"
	NoNode       Outcome = "no-node"
	// Parked and HandedOver: the sweep or another invocation carries on.
	Parked     Outcome = "parked"
	HandedOver Outcome = "handed-over"
	Planned    Outcome = "planned"
	Ignored    Outcome = "ignored"
	Failed     Outcome = "failed"
)

// What became of a lifecycle hook.
const (
	HookCompleted = "completed"
	HookKeptAlive = "kept alive"
)

// Result is the function's answer about one instance.
type Result struct {
	Instance string       `json:"instance,omitempty"`
	Cluster  string       `json:"cluster,omitempty"`
	Node     string       `json:"node,omitempty"`
	Kind     notice.Kind  `json:"kind,omitempty"`
	Outcome  Outcome      `json:"outcome"`
	Reason   string       `json:"reason"`
	DryRun   bool         `json:"dryRun,omitempty"`
	Hook     string       `json:"hook,omitempty"`
	Pods     *drain.Tally `json:"pods,omitempty"`
	Plan     []drain.Step `json:"plan,omitempty"`
	Times    Times        `json:"times,omitzero"`
}

// Times are in seconds.
type Times struct {
	// Cordon and Total count from the start of this invocation.
	Cordon float64 `json:"cordonSeconds,omitempty"`
	Total  float64 `json:"totalSeconds,omitempty"`
	// Drain counts from the node's turn, across invocations.
	Drain    float64   `json:"drainSeconds,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Slack is what was left of the deadline.
	Slack float64 `json:"slackSeconds,omitempty"`
}

// Seconds rounds to a millisecond.
func Seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

// Describe says what a notice means.
func Describe(n notice.Notice) string {
	start := n.Start.UTC().Format(time.RFC3339)
	var text string
	switch n.Kind {
	case notice.Spot:
		text = "EC2 reclaims the spot instance at " + start
	case notice.Reservation:
		text = "EC2 reclaims the reserved capacity at " + start
	case notice.Terminate:
		text = "Auto Scaling is taking the instance out of service"
	case notice.Launch:
		text = "Auto Scaling is launching the instance"
	case notice.State:
		text = "the instance is " + n.Detail
	case notice.Rebalance:
		text = "the spot instance is at a raised risk of interruption"
	case notice.Retirement, notice.Maintenance:
		text = fmt.Sprintf("%s is scheduled for %s (%s)", n.Kind, start, n.Detail)
	case notice.Advisory:
		text = fmt.Sprintf("AWS Health has scheduled a change for %s (%s), which is not known to stop the machine", start, n.Detail)
	}
	if n.Unconfirmed {
		text += ", by the node's word alone"
	}
	return text
}
