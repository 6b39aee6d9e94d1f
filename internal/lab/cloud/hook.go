package cloud

import (
	"cmp"
	"slices"
	"time"
)

// The transitions at which a hook can wait.
const (
	Launching   = "autoscaling:EC2_INSTANCE_LAUNCHING"
	Terminating = "autoscaling:EC2_INSTANCE_TERMINATING"
)

// The results of a lifecycle action.
const (
	Continue = "CONTINUE"
	Abandon  = "ABANDON"
)

// Hook is a lifecycle hook. Unlike AWS's, its timeouts may be as short as a
// test likes; the API shows them in whole seconds, rounded down.
type Hook struct {
	Name          string
	Transition    string        // default Terminating
	Heartbeat     time.Duration // default one hour
	Global        time.Duration // default 100 heartbeats, and at most 48 hours
	DefaultResult string        // default Abandon
	Metadata      string
}

func (h Hook) withDefaults() Hook {
	h.Transition = cmp.Or(h.Transition, Terminating)
	h.Heartbeat = cmp.Or(h.Heartbeat, time.Hour)
	h.Global = cmp.Or(h.Global, min(100*h.Heartbeat, 48*time.Hour))
	h.DefaultResult = cmp.Or(h.DefaultResult, Abandon)
	return h
}

// Outcome says how a lifecycle action ended.
type Outcome string

// The outcomes of a lifecycle action.
const (
	Waiting   Outcome = "waiting"
	Completed Outcome = "completed" // by CompleteLifecycleAction
	Lapsed    Outcome = "lapsed"    // no heartbeat came in time
	TimedOut  Outcome = "timed out" // the global timeout passed
	Cancelled Outcome = "cancelled" // by another hook's ABANDON, a later move or the hook's deletion
)

// Action is the history of one instance's wait at one hook.
type Action struct {
	Token, Instance, Group string
	Hook                   Hook
	Started, Ended         time.Time
	Heartbeats             []time.Time
	Outcome                Outcome
	Result                 string // Continue or Abandon, once it has ended
}

type action struct {
	Action
	wait *wait
}

// move is one trip of an instance into or out of a group.
type move struct {
	group                                  *group
	instance                               *Instance
	transition, state, origin, destination string
	activity                               *activity
}

// wait is a move held up by its hooks.
type wait struct {
	actions []*action
	proceed func(result string)
}

// Actions returns an instance's lifecycle actions, oldest first, or everyone's for "".
func (c *Cloud) Actions(instance string) []Action {
	defer c.lock()()
	var found []Action
	for _, a := range c.actions {
		if instance == "" || a.Instance == instance {
			s := a.Action
			s.Heartbeats = slices.Clone(s.Heartbeats)
			found = append(found, s)
		}
	}
	return found
}

// CompleteActions completes an instance's waiting actions, as an operator would.
func (c *Cloud) CompleteActions(instance string) {
	defer c.lock()()
	for _, a := range c.actions {
		if a.Instance == instance {
			a.end(Completed, Continue)
		}
	}
}

// runHooks holds a move at each hook of its transition, and then proceeds. A
// move that a later one has overtaken goes no further.
func (c *Cloud) runHooks(m move, proceed func(result string)) {
	if m.instance.Lifecycle != m.state {
		m.activity.finish("Cancelled")
		return
	}
	w := &wait{proceed: func(result string) {
		if m.instance.Lifecycle != m.state+":Wait" {
			m.activity.finish("Cancelled")
			return
		}
		m.instance.Lifecycle, m.activity.status = m.state+":Proceed", "InProgress"
		proceed(result)
	}}
	for _, earlier := range c.actions {
		if earlier.Instance == m.instance.ID {
			earlier.end(Cancelled, Abandon)
		}
	}
	m.instance.Lifecycle, m.activity.status = m.state+":Wait", "MidLifecycleAction"
	if m.transition == Terminating {
		m.activity.status = "MidTerminatingLifecycleAction"
	}
	for _, h := range m.group.Hooks {
		if h = h.withDefaults(); h.Transition == m.transition {
			w.actions = append(w.actions, c.startAction(m, h, w))
		}
	}
	if len(w.actions) == 0 {
		w.proceed(Continue)
	}
}

func (c *Cloud) startAction(m move, h Hook, w *wait) *action {
	a := &action{Action{Token: uuid(), Instance: m.instance.ID, Group: m.group.Name, Hook: h, Started: time.Now(), Outcome: Waiting}, w}
	c.actions = append(c.actions, a)
	c.after(h.Global, func() { a.end(TimedOut, h.DefaultResult) })
	c.awaitHeartbeat(a)

	detailType := "EC2 Instance-terminate Lifecycle Action"
	if h.Transition == Launching {
		detailType = "EC2 Instance-launch Lifecycle Action"
	}
	detail := object{
		"LifecycleActionToken": a.Token, "AutoScalingGroupName": a.Group, "LifecycleHookName": h.Name,
		"EC2InstanceId": a.Instance, "LifecycleTransition": h.Transition, "Origin": m.origin, "Destination": m.destination,
	}
	if h.Metadata != "" {
		detail["NotificationMetadata"] = h.Metadata
	}
	c.emit("aws.autoscaling", detailType, a.Started, []string{m.group.arn}, detail)
	return a
}

func (c *Cloud) awaitHeartbeat(a *action) {
	beats := len(a.Heartbeats)
	c.after(a.Hook.Heartbeat, func() {
		if len(a.Heartbeats) == beats {
			a.end(Lapsed, a.Hook.DefaultResult)
		}
	})
}

// end closes a waiting action. CONTINUE waits for the other hooks, and ABANDON cuts them short.
func (a *action) end(outcome Outcome, result string) {
	if a.Outcome != Waiting {
		return
	}
	a.Outcome, a.Result, a.Ended = outcome, result, time.Now()
	for _, other := range a.wait.actions {
		if other.Outcome != Waiting {
			continue
		}
		if result == Continue {
			return
		}
		other.Outcome, other.Result, other.Ended = Cancelled, Abandon, a.Ended
	}
	a.wait.proceed(result)
}
