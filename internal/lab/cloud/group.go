package cloud

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const inService = "InService"

// The places that a lifecycle event names as its Origin and Destination.
const (
	placeEC2   = "EC2"
	placeGroup = "AutoScalingGroup"
	placePool  = "WarmPool"
)

// Group is an Auto Scaling group. It scales by itself only after
// [Cloud.AutoLaunch], and its tags do not spread to its instances.
type Group struct {
	Name      string
	Tags      map[string]string
	Hooks     []Hook
	Desired   int      // follows the instances that enter and leave service
	Deleting  bool     // see [Cloud.DeleteGroup]
	WarmPool  string   // Stopped, Running or Hibernated; empty for no pool
	Balancers []string // attached by name; they drain an instance before its hooks fire

	// Proceed is how long a machine runs on in Terminating:Proceed, after its hooks.
	Proceed time.Duration

	MaxSize           int      // bounds [Cloud.ScaleOut]; zero for no bound
	Suspended         []string // processes; only Launch has an effect
	CapacityRebalance bool
}

type group struct {
	Group
	arn        string
	created    time.Time
	members    []*Instance
	activities []*activity
	scaling    *Scaling
	launching  int // launches that wait for Scaling.Next
}

type activity struct {
	id, description, status string
	start, end              time.Time
}

// gone reports whether the group's deletion is complete.
func (g *group) gone() bool { return g.Deleting && len(g.members) == 0 }

func (g Group) clone() Group {
	g.Tags, g.Hooks, g.Balancers = cloneTags(g.Tags), slices.Clone(g.Hooks), slices.Clone(g.Balancers)
	g.Suspended = slices.Clone(g.Suspended)
	return g
}

func (g *group) begin(description string) *activity {
	a := &activity{id: uuid(), description: description, status: "InProgress", start: time.Now()}
	g.activities = append(g.activities, a)
	return a
}

func (a *activity) finish(status string) { a.status, a.end = status, time.Now() }

func warmed(i *Instance) bool { return strings.HasPrefix(i.Lifecycle, "Warmed:") }

// AddGroup adds a group with no instances.
func (c *Cloud) AddGroup(spec Group) {
	defer c.lock()()
	arn := c.ARN("autoscaling", "autoScalingGroup:"+uuid()+":autoScalingGroupName/"+spec.Name)
	c.groups.add(spec.Name, &group{Group: spec.clone(), arn: arn, created: time.Now()})
}

// Group returns a group as it is now, with any hooks put through the API.
func (c *Cloud) Group(name string) Group {
	defer c.lock()()
	return c.groups.must(name).clone()
}

// UpdateGroup edits a group silently. The edit must not call the Cloud.
func (c *Cloud) UpdateGroup(name string, edit func(*Group)) {
	defer c.lock()()
	g := c.groups.must(name)
	edit(&g.Group)
	c.fill(g)
}

// DeleteGroup scales every instance in. The API lists the group until they have left.
func (c *Cloud) DeleteGroup(name string) {
	defer c.lock()()
	g := c.groups.must(name)
	g.Deleting, g.Desired = true, 0
	for _, i := range slices.Clone(g.members) {
		c.scaleIn(g, i)
	}
}

// ScaleIn takes an instance out of its group or warm pool: through every
// terminate hook, then shutting-down and terminated. The hooks fire even if the
// machine is already gone, as they do when a group replaces a reclaimed one.
func (c *Cloud) ScaleIn(id string) {
	defer c.lock()()
	i := c.instances.must(id)
	c.scaleIn(c.groups.must(i.Group), i)
}

func (c *Cloud) scaleIn(g *group, i *Instance) {
	if i.Lifecycle == "Terminated" || strings.Contains(i.Lifecycle, "Terminating") {
		return
	}
	m := move{g, i, Terminating, "Terminating", placeGroup, placeEC2, g.begin("Terminating EC2 instance: " + i.ID)}
	if warmed(i) {
		m.state, m.origin = "Warmed:Terminating", placePool
	}
	terminate := func() {
		c.terminate(i, "Client.UserInitiatedShutdown")
		c.after(c.opts.Transition, func() {
			i.Lifecycle = "Terminated"
			g.members = slices.DeleteFunc(g.members, func(member *Instance) bool { return member == i })
			m.activity.finish("Successful")
		})
	}
	c.leave(m, func() {
		if g.Proceed > 0 {
			c.after(g.Proceed, terminate)
		} else {
			terminate()
		}
	})
}

// ReplaceRootVolume is an instance refresh that keeps the instance. It goes
// through the terminate hooks, a reboot and the launch hooks.
func (c *Cloud) ReplaceRootVolume(id string) {
	defer c.lock()()
	i := c.instances.must(id)
	g := c.groups.must(i.Group)
	m := move{g, i, Terminating, "ReplacingRootVolume", placeGroup, placeGroup, g.begin("Replacing the root volume of EC2 instance: " + id)}
	i.Lifecycle = m.state
	c.runHooks(m, func(string) {
		m.activity.finish("Successful")
		c.notify(Change{Instance: i.snapshot(), Reboot: true})
		g.Desired-- // It never left the count, which enter raises.
		c.enter(i, "Pending", placeGroup, placeGroup, "Launching a new EC2 instance: ")
	})
}

// MoveToWarmPool scales an instance in through the terminate hooks, and keeps it in the pool.
func (c *Cloud) MoveToWarmPool(id string) {
	defer c.lock()()
	i := c.instances.must(id)
	g := c.groups.must(i.Group)
	m := move{g, i, Terminating, "Warmed:Pending", placeGroup, placePool, g.begin("Moving EC2 instance to warm pool: " + id)}
	c.leave(m, func() { c.park(m) })
}

// leave takes an instance out of service and its balancers, then through the hooks.
func (c *Cloud) leave(m move, then func()) {
	if m.origin == placeGroup {
		m.group.Desired = max(m.group.Desired-1, 0)
	}
	m.instance.Lifecycle = m.state
	var draining time.Duration
	for _, name := range m.group.Balancers {
		draining = max(draining, c.balancers.must(name).deregister(m.instance.ID))
	}
	hooks := func() { c.runHooks(m, func(string) { then() }) }
	if draining == 0 {
		hooks()
		return
	}
	m.activity.status = "WaitingForELBConnectionDraining"
	c.after(draining, hooks)
}

func (c *Cloud) park(m move) {
	m.group.WarmPool = cmp.Or(m.group.WarmPool, "Stopped")
	m.instance.Lifecycle = "Warmed:" + m.group.WarmPool
	switch m.group.WarmPool {
	case "Stopped":
		c.halt(m.instance, "Client.UserInitiatedShutdown", false)
	case "Hibernated":
		c.halt(m.instance, "Client.UserInitiatedHibernate", true)
	}
	m.activity.finish("Successful")
}

// Launch starts a new instance. In a group it then waits at every launch hook,
// and is scaled in again if one of them ends in ABANDON.
func (c *Cloud) Launch(spec Instance) Instance {
	defer c.lock()()
	i := c.create(spec)
	c.boot(i)
	if i.Group != "" {
		c.enter(i, "Pending", placeEC2, placeGroup, "Launching a new EC2 instance: ")
	}
	return i.snapshot()
}

// LaunchIntoWarmPool starts a new instance, which goes through the launch hooks into its group's pool.
func (c *Cloud) LaunchIntoWarmPool(spec Instance) Instance {
	defer c.lock()()
	i := c.create(spec)
	c.boot(i)
	c.enter(i, "Warmed:Pending", placeEC2, placePool, "Launching a new EC2 instance into warm pool: ")
	return i.snapshot()
}

// MoveFromWarmPool starts an instance of the pool, and takes it through the launch hooks into service.
func (c *Cloud) MoveFromWarmPool(id string) {
	defer c.lock()()
	i := c.instances.must(id)
	if i.State == Stopping {
		c.setState(i, Stopped)
	}
	if i.State == Stopped {
		c.boot(i)
	}
	c.enter(i, "Pending", placePool, placeGroup, "Launching a new EC2 instance from warm pool: ")
}

func (c *Cloud) enter(i *Instance, state, origin, destination, description string) {
	g := c.groups.must(i.Group)
	m := move{g, i, Launching, state, origin, destination, g.begin(description + i.ID)}
	i.Lifecycle = state
	if destination == placeGroup {
		g.Desired++
	}
	proceed := func(result string) {
		switch {
		case result == Abandon:
			m.activity.finish("Cancelled")
			c.scaleIn(g, i)
		case destination == placePool:
			c.park(m)
		default:
			i.Lifecycle = inService
			for _, name := range g.Balancers {
				c.balancers.must(name).register(i.ID)
			}
			m.activity.finish("Successful")
			c.retireOne(g)
		}
	}
	c.after(c.opts.Transition, func() {
		if i.State == Pending {
			c.setState(i, Running)
		}
		c.runHooks(m, proceed)
	})
}
