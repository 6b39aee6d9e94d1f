// Package notice turns events into plain values. It calls nothing, and so
// cannot know whether a notice is true or whether its instance is ours.
package notice

import (
	"strings"
	"time"
)

// Warning is how long before an interruption EC2 gives notice.
const Warning = 2 * time.Minute

// Source says who told us.
type Source string

const (
	AWS   Source = "aws"
	Shim  Source = "shim"
	Sweep Source = "sweep"
)

// The details that decide something.
const (
	Running      = "running"
	Stopping     = "stopping"
	Stopped      = "stopped"
	ShuttingDown = "shutting-down"
	Terminated   = "terminated"
	// Hibernated is a stopped instance whose memory, and so its pods, will return.
	Hibernated = "hibernated"

	Hibernate = "hibernate"
	WarmPool  = "WarmPool"
)

// Notice is one fact about one instance. Its JSON is stored on Nodes and sent
// from one invocation to the next, so fields may be added but never changed.
type Notice struct {
	Kind     Kind   `json:"kind"`
	Instance string `json:"instance"`
	Source   Source `json:"source"`
	// ID is that of the event.
	ID string `json:"id,omitempty"`
	// Detail is the spot action, the state, the maintenance code or where a hook leads.
	Detail string `json:"detail,omitempty"`

	// Time is when the notice was given.
	Time time.Time `json:"time"`
	// Start is when the machine may be taken, if that is known.
	Start time.Time `json:"start,omitzero"`
	// End closes a maintenance window.
	End time.Time `json:"end,omitzero"`

	// Unconfirmed is a shim's word alone, which a pod could have forged.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Withdrawn takes back an earlier notice of this kind.
	Withdrawn bool `json:"withdrawn,omitempty"`

	// A hook is never stored: only AWS may say which hook holds an instance.
	Group string `json:"-"`
	Hook  string `json:"-"`
	Token string `json:"-"`
}

// Dying reports whether the machine is already on its way down.
func (n Notice) Dying() bool {
	return n.Kind == State && (n.Detail == Stopping || n.Detail == ShuttingDown) ||
		n.Kind == Spot && n.Detail == Hibernate && !n.Unconfirmed
}

// Down reports whether the machine has stopped running.
func (n Notice) Down() bool {
	return n.Kind == State && (n.Detail == Stopped || n.Detail == Terminated || n.Detail == Hibernated)
}

// Returns reports whether the machine is coming back into use.
func (n Notice) Returns() bool {
	return n.Kind == State && n.Detail == Running || n.Kind == Launch
}

// Interruption is the notice that EC2 gives at the time given.
func Interruption(instance, action string, given time.Time) Notice {
	n := Notice{Kind: Spot, Instance: instance, Detail: action, Time: given, Start: given.Add(Warning)}
	if action == Hibernate {
		n.Start = given
	}
	return n
}

// OnDemand is an operator's request for a drain.
func OnDemand(instance string, now time.Time) Notice {
	return Notice{Kind: Manual, Instance: instance, Source: AWS, Time: now}
}

// Shutdown is the notice that an instance's group has let it go.
func Shutdown(instance string, source Source, now time.Time) Notice {
	return Notice{Kind: State, Instance: instance, Source: source, Detail: ShuttingDown, Time: now}
}

// ScheduledKind sorts a code of AWS Health or EC2 by whether the machine comes back.
func ScheduledKind(code string) Kind {
	mentions := func(word string) bool { return strings.Contains(strings.ToLower(code), word) }
	switch {
	case mentions("retirement"), mentions("stop"), mentions("termination"):
		return Retirement
	case mentions("reboot"), mentions("maintenance"):
		return Maintenance
	}
	return Advisory
}
