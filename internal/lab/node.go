package lab

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
)

// ManagedTag marks the instances and groups that Lastcall drains by default.
const ManagedTag = "aws-node-termination-handler/managed"

// instances numbers the instances of every Lab, since they may share a control plane.
var instances atomic.Int64

// NodeSpec describes an instance and its node. The zero value is a managed
// on-demand instance in no group.
type NodeSpec struct {
	ID            string // default one that no other Lab has
	Group         string
	Spot          bool
	CapacityBlock string            // see cloud.AddCapacityBlock
	Unmanaged     bool              // leave ManagedTag off the instance
	Tags          map[string]string // besides the cluster's and ManagedTag

	Name   string // of the Node, unique in the control plane; default the private DNS name
	Labels map[string]string
	Boot   time.Duration // from running to Ready, or kube.Never; AddNode skips the first
	Linger time.Duration // how long the Node outlives the instance, or kube.Never

	MaxPods int // default 250
}

// Node is an instance whose state drives a machine in a cluster. The machine
// runs until the instance is stopped or terminated.
type Node struct {
	ID, Name string

	cluster *Cluster
	spec    NodeSpec
	booted  bool
	machine *kube.Machine // guarded by the Lab's lock
}

// AddGroup adds an Auto Scaling group with the cluster's tag and ManagedTag. With
// no hooks given it has a terminate hook named lastcall: 300 s, CONTINUE.
func (c *Cluster) AddGroup(name string, hooks ...cloud.Hook) {
	if len(hooks) == 0 {
		hooks = []cloud.Hook{{Name: "lastcall", Heartbeat: 5 * time.Minute, DefaultResult: cloud.Continue}}
	}
	c.lab.Cloud.AddGroup(cloud.Group{Name: name, Tags: c.Tags(), Hooks: hooks})
}

// Tags are those that make an instance or group the cluster's, and managed.
func (c *Cluster) Tags() map[string]string {
	return map[string]string{"kubernetes.io/cluster/" + c.Name: "owned", ManagedTag: "true"}
}

// AddNode adds an instance that is in service, with a Ready node and no event.
func (c *Cluster) AddNode(spec NodeSpec) *Node { return c.AddNodes(1, spec)[0] }

// AddNodes adds n like nodes.
func (c *Cluster) AddNodes(n int, spec NodeSpec) []*Node {
	nodes := make([]*Node, n)
	for i := range nodes {
		nodes[i] = c.add(spec, c.lab.Cloud.AddInstance)
		nodes[i].booted = true
		c.lab.drive(cloud.Change{Instance: c.lab.Cloud.Instance(nodes[i].ID)})
	}
	for _, node := range nodes {
		c.lab.must(node.Machine().Settle(c.lab.alive))
	}
	return nodes
}

// Launch starts an instance, with its events and launch hooks. Its node
// registers once it is running.
func (c *Cluster) Launch(spec NodeSpec) *Node { return c.add(spec, c.lab.Cloud.Launch) }

// LaunchIntoWarmPool is Launch into the group's warm pool.
func (c *Cluster) LaunchIntoWarmPool(spec NodeSpec) *Node {
	return c.add(spec, c.lab.Cloud.LaunchIntoWarmPool)
}

func (c *Cluster) add(spec NodeSpec, start func(cloud.Instance) cloud.Instance) *Node {
	n := instances.Add(1)
	ip := fmt.Sprintf("10.%d.%d.%d", 1+n>>16, n>>8&255, n&255)
	instance := cloud.Instance{
		ID:        cmp.Or(spec.ID, fmt.Sprintf("i-0ab%014x", n)),
		PrivateIP: ip, PrivateDNS: "ip-" + strings.ReplaceAll(ip, ".", "-") + ".ec2.internal",
		Group: spec.Group, Spot: spec.Spot, CapacityBlock: spec.CapacityBlock, Tags: c.Tags(),
	}
	if spec.Unmanaged {
		delete(instance.Tags, ManagedTag)
	}
	maps.Copy(instance.Tags, spec.Tags)
	node := &Node{ID: instance.ID, Name: cmp.Or(spec.Name, instance.PrivateDNS), cluster: c, spec: spec}
	c.lab.mu.Lock()
	c.lab.nodes[node.ID] = node
	c.lab.mu.Unlock()
	start(instance)
	return node
}

// drive makes an instance's machine follow its state.
func (l *Lab) drive(change cloud.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := l.nodes[change.ID]
	switch {
	case n == nil:
	case n.machine == nil:
		if change.State == cloud.Running {
			n.machine = n.cluster.Tenant.AddMachine(n.machineSpec(change.Instance))
		}
	case change.Reboot:
		n.machine.Reboot()
	case change.State == cloud.Running:
		n.machine.Start()
	case change.State == cloud.Stopped && change.Hibernated:
		n.machine.Freeze()
	case change.State == cloud.Stopped:
		n.machine.Stop()
	case change.State == cloud.Terminated:
		n.machine.Terminate()
	}
}

func (n *Node) machineSpec(instance cloud.Instance) kube.MachineSpec {
	labels := map[string]string{corev1.LabelTopologyZone: instance.Zone, corev1.LabelInstanceTypeStable: instance.Type}
	maps.Copy(labels, n.spec.Labels)
	return kube.MachineSpec{
		Name: n.Name, ProviderID: "aws:///" + instance.Zone + "/" + n.ID, IP: instance.PrivateIP, Labels: labels,
		Boot: n.spec.Boot, Booted: n.booted, Linger: n.spec.Linger, MaxPods: n.spec.MaxPods,
	}
}

// Machine is nil until the instance first runs.
func (n *Node) Machine() *kube.Machine {
	n.cluster.lab.mu.Lock()
	defer n.cluster.lab.mu.Unlock()
	return n.machine
}

// Object reads the Node from the API server. It is a failure if there is none.
func (n *Node) Object() *corev1.Node {
	l := n.cluster.lab
	node, err := n.cluster.Client.CoreV1().Nodes().Get(l.alive, n.Name, metav1.GetOptions{})
	l.must(err)
	return node
}

// Pods returns the kubelet's records of the pods that have run on the node.
func (n *Node) Pods() []kube.Pod {
	return slices.DeleteFunc(n.cluster.Tenant.Pods(), func(p kube.Pod) bool { return p.Node != n.Name })
}

// Fates counts the node's pods by how they ended. Those that run count under "".
func (n *Node) Fates() map[kube.Fate]int {
	fates := map[kube.Fate]int{}
	for _, p := range n.Pods() {
		fates[p.Fate]++
	}
	return fates
}

// AwaitHook waits until the instance's latest wait at the named hook has ended.
func (n *Node) AwaitHook(name string) (action cloud.Action) {
	l := n.cluster.lab
	l.Await(fmt.Sprintf("hook %s of %s", name, n.ID), func() bool {
		for _, action = range slices.Backward(l.Cloud.Actions(n.ID)) {
			if action.Hook.Name == name {
				return action.Outcome != cloud.Waiting
			}
		}
		return false
	})
	return action
}

// AwaitState waits until the instance is in a state such as cloud.Terminated.
func (n *Node) AwaitState(state string) {
	l := n.cluster.lab
	l.Await(n.ID+" to be "+state, func() bool { return l.Cloud.Instance(n.ID).State == state })
}
