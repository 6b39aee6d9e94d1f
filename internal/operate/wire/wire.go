// Package wire is what the lastcall command and the function say to each other.
// The two are released together but installed apart, so fields may be added and never changed.
package wire

import "time"

// The commands that the function has for an operator.
const (
	StatusCommand  = "status"
	FindCommand    = "find"
	VersionCommand = "version"
	DrainCommand   = "drain"
	UndoCommand    = "undo"
	PauseCommand   = "pause"
	// UnpauseCommand is `lastcall resume`. The event named resume is the hand-over between invocations.
	UnpauseCommand = "unpause"
	CheckCommand   = "check"
	PlanCommand    = "plan"
)

// Request is the event that the command sends.
type Request struct {
	Command string `json:"lastcall"`
	Ref
}

// Ref names a node. In a request, each field that is set narrows it.
type Ref struct {
	Cluster  string `json:"cluster,omitempty"`
	Node     string `json:"node,omitempty"`
	Instance string `json:"instance,omitempty"`
}

// Problem is a cluster that could not be read or, with no cluster, a failure to list them.
type Problem struct {
	Cluster string `json:"cluster,omitempty"`
	Error   string `json:"error"`
}

// Status answers StatusCommand.
type Status struct {
	// Clusters counts those that were asked.
	Clusters int `json:"clusters"`
	// Drains has the unfinished first, by deadline. LeftOff counts those that did not fit.
	Drains   []Drain   `json:"drains"`
	LeftOff  int       `json:"leftOff,omitempty"`
	Problems []Problem `json:"problems,omitempty"`
}

// State is how far a node has come.
type State string

const (
	// Queued drains have told no pod yet.
	Queued   State = "queued"
	Draining State = "draining"
	Paused   State = "paused"
	// Unreadable is a marked node whose record is missing or broken.
	Unreadable State = "unreadable"
	// Announced notices call for nothing yet.
	Announced State = "announced"
	Cordoned  State = "cordoned"
	Drained   State = "drained"
	// Incomplete drains have ended with pods still on the node.
	Incomplete State = "incomplete"
)

// Unfinished reports whether there is work left on the node.
func (s State) Unfinished() bool {
	return s != Announced && s != Cordoned && s != Drained && s != Incomplete
}

// Drain is what a marked node's record says.
type Drain struct {
	Ref
	Group string `json:"group,omitempty"`
	State State  `json:"state"`
	// Notice is the kind that weighs most, and Manual means that an operator's is among them.
	Notice string    `json:"notice,omitempty"`
	Manual bool      `json:"manual,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	// Deadline overrides budgets only if it is Firm.
	Deadline time.Time `json:"deadline,omitzero"`
	Firm     bool      `json:"firm,omitempty"`
	// PodsLeft is also zero until the drain has counted them.
	PodsLeft int    `json:"podsLeft,omitempty"`
	Waiting  string `json:"waiting,omitempty"`
	// Paused can be true in any state: it holds for the drains to come.
	Paused bool `json:"paused,omitempty"`
}

// Found answers FindCommand. Clusters in different networks can each have a node of one name.
type Found struct {
	Matches  []Ref     `json:"matches"`
	Problems []Problem `json:"problems,omitempty"`
}

// Receipt answers a command that changes a node.
type Receipt struct {
	Ref
	Outcome string `json:"outcome"`
	Reason  string `json:"reason"`
}

// The outcomes of a Receipt.
const (
	Accepted = "accepted"
	Refused  = "refused"
)

// Version answers VersionCommand.
type Version struct {
	Version string `json:"version"`
	// DryRun says why the stack writes nothing, or is empty.
	DryRun string `json:"dryRun,omitempty"`
}
