package report

import (
	"time"

	"lastcall/internal/config"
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

	// Overrides are the tags and annotations that were ignored and, in a plan, those in force.
	Overrides []config.Override `json:"overrides,omitempty"`
	// Settings are a plan's: the value of each that can be overridden, and where it came from.
	Settings map[string]config.InForce `json:"settings,omitempty"`

	// Others are the spot warnings that this invocation has adopted.
	Others []Result `json:"instances,omitempty"`
	// Watched means that the watcher has taken a parked drain.
	Watched bool `json:"-"`
	// Resume is the event that another invocation is to carry on from.
	Resume *notice.Event `json:"-"`
}

// Times are in seconds.
type Times struct {
	// Cordon and Total count from the start of this invocation.
	Cordon float64 `json:"cordonSeconds,omitempty"`
	Total  float64 `json:"totalSeconds,omitempty"`
	// Drain counts from the node's slot, across invocations.
	Drain    float64   `json:"drainSeconds,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Slack is what was left of the deadline.
	Slack float64 `json:"slackSeconds,omitempty"`
}

// Seconds rounds to a millisecond.
func Seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
