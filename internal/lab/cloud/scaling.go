package cloud

import (
	"slices"
	"strings"
	"time"
)

// Scaling makes a group launch by itself. See [Cloud.AutoLaunch].
type Scaling struct {
	// HealthCheck passes between a member's end and its replacement. Reports have 60 to 120 s.
	HealthCheck time.Duration
	// Next describes each new instance. It may call the Cloud, and must not block for long.
	Next func() Instance
}

// AutoLaunch makes the group keep its desired capacity: it launches while fewer
// members are Pending or InService, and replaces one that has stopped running.
// It never scales in by itself.
func (c *Cloud) AutoLaunch(name string, s Scaling) {
	defer c.lock()()
	g := c.groups.must(name)
	g.scaling = &s
	c.fill(g)
}

// Members returns the group's instances, oldest first, with those on their way out.
func (c *Cloud) Members(name string) (members []Instance) {
	defer c.lock()()
	for _, i := range c.groups.must(name).members {
		members = append(members, i.snapshot())
	}
	return members
}

// ScaleOut raises the desired capacity by n, as far as MaxSize allows.
func (c *Cloud) ScaleOut(name string, n int) {
	defer c.lock()()
	g := c.groups.must(name)
	if g.MaxSize > 0 {
		n = min(n, g.MaxSize-g.Desired)
	}
	g.Desired += max(n, 0)
	c.fill(g)
}

// Replace is [Cloud.ScaleIn] with the desired capacity kept, as in an instance refresh.
func (c *Cloud) Replace(id string) {
	defer c.lock()()
	c.replace(c.instances.must(id))
}

func (c *Cloud) replace(i *Instance) {
	g := c.groups.must(i.Group)
	desired := g.Desired
	c.scaleIn(g, i)
	g.Desired = desired
	c.fill(g)
}

func (g *group) launches() bool {
	return g.scaling != nil && !g.Deleting && !slices.Contains(g.Suspended, "Launch")
}

// shortfall leaves out a member that Capacity Rebalancing is replacing.
func (g *group) shortfall() int {
	return g.Desired - len(filter(g.members, func(i *Instance) bool {
		return !i.atRisk && (i.Lifecycle == inService || strings.HasPrefix(i.Lifecycle, "Pending") || strings.HasPrefix(i.Lifecycle, "ReplacingRootVolume"))
	}))
}

// fill begins a launch for each instance that the group lacks.
func (c *Cloud) fill(g *group) {
	for ; g.launches() && g.launching < g.shortfall(); g.launching++ {
		next := g.scaling.Next
		c.post(func() { c.launchFor(g, next()) })
	}
}

func (c *Cloud) launchFor(g *group, spec Instance) {
	defer c.lock()()
	if g.launching--; !g.launches() || g.shortfall() <= 0 {
		return
	}
	spec.Group = g.Name
	i := c.create(spec)
	c.boot(i)
	g.Desired-- // It is in the count already, which enter raises.
	c.enter(i, "Pending", placeEC2, placeGroup, "Launching a new EC2 instance: ")
}

// scalingGroup returns the group that has the instance in service, if that launches by itself.
func (c *Cloud) scalingGroup(i *Instance) *group {
	if g := c.groups.byName[i.Group]; g != nil && g.scaling != nil && i.Lifecycle == inService {
		return g
	}
	return nil
}

// checkHealth replaces a member that is still not running when the group looks.
func (c *Cloud) checkHealth(i *Instance) {
	if g := c.scalingGroup(i); g != nil && (i.State == Stopping || i.State == ShuttingDown) {
		c.after(g.scaling.HealthCheck, func() {
			if c.scalingGroup(i) != nil && i.State != Running {
				c.replace(i)
			}
		})
	}
}

// rebalance is Capacity Rebalancing. At a recommendation the old member stays
// until a new one is in service. At a warning it leaves at once.
func (c *Cloud) rebalance(i *Instance, warned bool) {
	g := c.scalingGroup(i)
	switch {
	case g == nil || !g.CapacityRebalance || !g.launches():
	case warned:
		c.replace(i)
	default:
		i.atRisk = true
		c.fill(g)
	}
}

// retireOne ends a member that waited for its replacement to be in service.
func (c *Cloud) retireOne(g *group) {
	if at := slices.IndexFunc(g.members, func(i *Instance) bool { return i.atRisk && i.Lifecycle == inService }); at >= 0 {
		c.replace(g.members[at])
	}
}

// detachInstances fires no hook. The instances run on, without the group's name among their tags.
func detachInstances(c *Cloud, r *request, g *group) (object, error) {
	if !r.params.Has("ShouldDecrementDesiredCapacity") {
		return nil, invalid("Value null at 'shouldDecrementDesiredCapacity' failed to satisfy constraint: Member must not be null")
	}
	ids := r.list("InstanceIds.member.%d")
	for _, id := range ids {
		switch i := c.instances.byName[id]; {
		case !slices.Contains(g.members, i):
			return nil, invalid("The instance %s is not part of Auto Scaling group %s.", id, g.Name)
		case i.Lifecycle != inService:
			return nil, invalid("The instance %s is not in InService or Standby.", id)
		}
	}
	var activities []any
	for _, id := range ids {
		i, a := c.instances.byName[id], g.begin("Detaching EC2 instance: "+id)
		i.Lifecycle = "Detaching"
		if r.get("ShouldDecrementDesiredCapacity") == "true" {
			g.Desired--
		}
		draining := c.opts.Transition
		for _, name := range g.Balancers {
			draining = max(draining, c.balancers.must(name).deregister(id))
		}
		c.after(draining, func() {
			g.members = slices.DeleteFunc(g.members, func(member *Instance) bool { return member == i })
			i.Group, i.Lifecycle = "", ""
			delete(i.Tags, "aws:autoscaling:groupName")
			a.finish("Successful")
		})
		activities = append(activities, g.renderActivity(a))
	}
	c.fill(g)
	return object{"Activities": activities}, nil
}
