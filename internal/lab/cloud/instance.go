package cloud

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"
)

// The states of an instance.
const (
	Pending      = "pending"
	Running      = "running"
	Stopping     = "stopping"
	Stopped      = "stopped"
	ShuttingDown = "shutting-down"
	Terminated   = "terminated"
)

// What a spot interruption does to the instance.
const (
	SpotTerminate = "terminate"
	SpotStop      = "stop"
	SpotHibernate = "hibernate"
)

// DefaultVPC holds every instance and cluster, and each balancer that names no other.
const DefaultVPC = "vpc-0a1b2c3d4e5f60718"

const noticePeriod = 2 * time.Minute

// Instance is an EC2 instance. Empty fields get plausible values when it is added.
type Instance struct {
	ID, Type, Zone        string
	PrivateIP, PrivateDNS string // EC2 hides both once the instance is terminated
	Group                 string // its Auto Scaling group, if any
	Tags                  map[string]string
	Spot                  bool
	CapacityBlock         string // the ID that [Cloud.AddCapacityBlock] gave
	Hibernation           bool   // configured for it; see also Hibernated
	LaunchTime            time.Time

	// The Cloud keeps these up to date.
	State       string
	StateReason string // a code, such as Server.SpotInstanceTermination
	Hibernated  bool   // it is stopping or stopped with its memory saved
	Lifecycle   string // its state in the group, such as Terminating:Wait
	SpotStatus  string // its spot request's status code
	SpotUpdated time.Time

	atRisk bool // Capacity Rebalancing is replacing it
}

// Change is an instance just after its state changed, or as it reboots.
type Change struct {
	Instance
	Reboot bool // the state stays running, and EC2 emits no event
}

func (i *Instance) snapshot() Instance {
	s := *i
	s.Tags = maps.Clone(i.Tags)
	return s
}

// AddInstance adds an instance that has been running, and in service in its
// group, for an hour. No event or callback tells of it.
func (c *Cloud) AddInstance(spec Instance) Instance {
	defer c.lock()()
	if spec.LaunchTime.IsZero() {
		spec.LaunchTime = time.Now().Add(-time.Hour)
	}
	i := c.create(spec)
	i.State = Running
	if i.Group != "" {
		i.Lifecycle = inService
		c.groups.must(i.Group).Desired++
	}
	return i.snapshot()
}

func (c *Cloud) create(spec Instance) *Instance {
	i, n := &spec, len(c.instances.all)+10
	i.ID = cmp.Or(i.ID, fmt.Sprintf("i-0%016x", 0xa1b2c3d4e5000000+uint64(n)))
	if i.CapacityBlock != "" {
		i.Type = c.blocks.must(i.CapacityBlock).instanceType
	}
	i.Type = cmp.Or(i.Type, "m5.large")
	i.Zone = cmp.Or(i.Zone, region+"a")
	i.PrivateIP = cmp.Or(i.PrivateIP, fmt.Sprintf("10.0.%d.%d", n/256, n%256))
	i.PrivateDNS = cmp.Or(i.PrivateDNS, "ip-"+strings.ReplaceAll(i.PrivateIP, ".", "-")+".ec2.internal")
	i.Tags = cloneTags(i.Tags)
	if i.Spot {
		i.SpotStatus, i.SpotUpdated = "fulfilled", i.LaunchTime
	}
	if i.Group != "" {
		g := c.groups.must(i.Group)
		g.members = append(g.members, i)
		i.Tags["aws:autoscaling:groupName"] = i.Group
	}
	c.instances.add(i.ID, i)
	return i
}

func cloneTags(tags map[string]string) map[string]string {
	clone := map[string]string{}
	maps.Copy(clone, tags)
	return clone
}

// Instance returns an instance as it is now.
func (c *Cloud) Instance(id string) Instance {
	defer c.lock()()
	return c.instances.must(id).snapshot()
}

// UpdateInstance edits an instance silently, to change its tags for example.
// The edit must not call the Cloud.
func (c *Cloud) UpdateInstance(id string, edit func(*Instance)) {
	defer c.lock()()
	edit(c.instances.must(id))
}

// StopInstance takes a running instance through stopping to stopped.
func (c *Cloud) StopInstance(id string) {
	defer c.lock()()
	c.halt(c.instances.must(id), "Client.UserInitiatedShutdown", false)
}

// HibernateInstance stops a running instance with its memory saved.
func (c *Cloud) HibernateInstance(id string) {
	defer c.lock()()
	c.halt(c.instances.must(id), "Client.UserInitiatedHibernate", true)
}

// StartInstance takes a stopped instance through pending to running.
func (c *Cloud) StartInstance(id string) {
	defer c.lock()()
	if i := c.instances.must(id); i.State == Stopped {
		c.boot(i)
	}
}

// TerminateInstance takes an instance through shutting-down to terminated,
// which no hook can delay. It stays in its group, unhealthy, until [Cloud.ScaleIn].
func (c *Cloud) TerminateInstance(id string) {
	defer c.lock()()
	c.terminate(c.instances.must(id), "Client.UserInitiatedShutdown")
}

// RebootInstance only tells OnInstance, since EC2 shows nothing of a reboot.
func (c *Cloud) RebootInstance(id string) {
	defer c.lock()()
	if i := c.instances.must(id); i.State == Running {
		c.notify(Change{Instance: i.snapshot(), Reboot: true})
	}
}

// InterruptSpot marks the spot request, emits the warning and takes the machine
// at the deadline, which it returns. The notice is backdated so that left,
// rounded up to a whole second of the clock, remains. Zero means what AWS gives:
// two minutes, or nothing before hibernation.
func (c *Cloud) InterruptSpot(id, action string, left time.Duration) time.Time {
	defer c.lock()()
	i := c.instances.must(id)
	if !i.Spot {
		panic(fmt.Sprintf("cloud: %s is not a spot instance", id))
	}
	issued, deadline := backdate(left)
	if action == SpotHibernate && left == 0 {
		deadline = issued
	}
	marked, final := "marked-for-stop", "instance-stopped-no-capacity"
	if action == SpotTerminate {
		marked, final = "marked-for-termination", "instance-terminated-no-capacity"
	}
	i.SpotStatus, i.SpotUpdated = marked, issued
	c.emit("aws.ec2", "EC2 Spot Instance Interruption Warning", issued,
		[]string{"arn:aws:ec2:" + i.Zone + ":instance/" + id}, object{"instance-id": id, "instance-action": action})
	c.rebalance(i, true)
	c.after(time.Until(deadline), func() {
		i.SpotStatus, i.SpotUpdated = final, deadline
		if action == SpotTerminate {
			c.terminate(i, "Server.SpotInstanceTermination")
		} else {
			c.halt(i, "Server.SpotInstanceShutdown", action == SpotHibernate)
		}
	})
	return deadline
}

// InterruptReservation reclaims an instance of an interruptible capacity
// reservation. The time left and the result are as for [Cloud.InterruptSpot].
func (c *Cloud) InterruptReservation(id string, left time.Duration) time.Time {
	defer c.lock()()
	i := c.instances.must(id)
	issued, deadline := backdate(left)
	c.emitAbout(i, "EC2 Capacity Reservation Instance Interruption Warning", issued, object{
		"instance-action": "terminate", "instance-termination-time": deadline.UTC().Format(time.RFC3339), "azId": "use1-az1",
	})
	c.after(time.Until(deadline), func() { c.terminate(i, "Server.CapacityReservationInterruption") })
	return deadline
}

// backdate keeps to whole seconds because an event's time has no fraction.
func backdate(left time.Duration) (issued, deadline time.Time) {
	now := time.Now()
	deadline = now.Add(noticePeriod).Truncate(time.Second)
	if left != 0 {
		deadline = now.Add(left + time.Second - 1).Truncate(time.Second)
	}
	return deadline.Add(-noticePeriod), deadline
}

// RecommendRebalance emits the recommendation, which only Capacity Rebalancing acts on.
func (c *Cloud) RecommendRebalance(id string) {
	defer c.lock()()
	c.emitAbout(c.instances.must(id), "EC2 Instance Rebalance Recommendation", time.Now(), object{})
	c.rebalance(c.instances.must(id), false)
}

func (c *Cloud) boot(i *Instance) {
	i.StateReason, i.Hibernated, i.LaunchTime = "", false, time.Now()
	if i.Spot {
		i.SpotStatus, i.SpotUpdated = "fulfilled", i.LaunchTime
	}
	c.pass(i, Pending, Running)
}

func (c *Cloud) halt(i *Instance, reason string, hibernate bool) {
	if i.State == Running {
		i.StateReason, i.Hibernated, i.Hibernation = reason, hibernate, i.Hibernation || hibernate
		c.pass(i, Stopping, Stopped)
	}
}

func (c *Cloud) terminate(i *Instance, reason string) {
	if i.State == ShuttingDown || i.State == Terminated {
		return
	}
	i.StateReason, i.Hibernated = reason, false
	if i.SpotStatus == "fulfilled" || strings.HasPrefix(i.SpotStatus, "marked-for-") {
		i.SpotStatus, i.SpotUpdated = "instance-terminated-by-user", time.Now()
	}
	c.pass(i, ShuttingDown, Terminated)
}

// pass moves an instance through one state to another, unless a third comes between.
func (c *Cloud) pass(i *Instance, through, to string) {
	c.setState(i, through)
	c.after(c.opts.Transition, func() {
		if i.State == through {
			c.setState(i, to)
		}
	})
}

func (c *Cloud) setState(i *Instance, state string) {
	i.State = state
	c.checkHealth(i)
	c.notify(Change{Instance: i.snapshot()})
	c.emitAbout(i, "EC2 Instance State-change Notification", time.Now(), object{"state": state})
}

func (c *Cloud) notify(change Change) {
	if c.opts.OnInstance != nil {
		c.post(func() { c.opts.OnInstance(change) })
	}
}

func (c *Cloud) emitAbout(i *Instance, detailType string, at time.Time, detail object) {
	detail["instance-id"] = i.ID
	c.emit("aws.ec2", detailType, at, []string{c.ARN("ec2", "instance/"+i.ID)}, detail)
}
