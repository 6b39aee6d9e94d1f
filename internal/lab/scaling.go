package lab

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/kubenode"
	"lastcall/internal/lab/cloud"
)

// AutoscalerTag is how Cluster Autoscaler discovers a group.
const AutoscalerTag = "k8s.io/cluster-autoscaler/enabled"

// nodeMilliCPU is what a simulated node offers.
const nodeMilliCPU = 16_000

// Scaling says how fast a group acts by itself. See cloud.Scaling.
type Scaling struct {
	HealthCheck time.Duration // from a member's end to its replacement; default one minute
}

// ScalingGroup is a group that launches by itself.
type ScalingGroup struct {
	name    string
	spec    NodeSpec
	cluster *Cluster
}

// AutoLaunch makes a group keep its desired capacity, with nodes like spec.
// Cloud.UpdateGroup sets its MaxSize, Suspended and CapacityRebalance.
func (c *Cluster) AutoLaunch(group string, spec NodeSpec, s Scaling) *ScalingGroup {
	spec.Group = group
	c.lab.Cloud.AutoLaunch(group, cloud.Scaling{
		HealthCheck: cmp.Or(s.HealthCheck, time.Minute),
		Next: func() (next cloud.Instance) {
			c.add(spec, func(i cloud.Instance) cloud.Instance { next = i; return i })
			return next
		},
	})
	return &ScalingGroup{group, spec, c}
}

// Launched returns the members that were launched and not added, oldest first.
func (g *ScalingGroup) Launched() []*Node {
	return slices.DeleteFunc(g.members(), func(n *Node) bool { return n.booted })
}

func (g *ScalingGroup) members() (nodes []*Node) {
	l := g.cluster.lab
	members := l.Cloud.Members(g.name)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, i := range members {
		if n := l.nodes[i.ID]; n != nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// Autoscale tags the group for Cluster Autoscaler and plays its part until the
// Lab ends. At each scan (default 10 s) it raises the desired capacity by the
// nodes that the cluster's unschedulable pods need, less those on their way. It
// packs by CPU and MaxPods alone, and never scales in.
func (g *ScalingGroup) Autoscale(scan time.Duration) {
	l := g.cluster.lab
	l.Cloud.UpdateGroup(g.name, func(group *cloud.Group) { group.Tags[AutoscalerTag] = "true" })
	go func() {
		arrived := map[string]bool{}
		for ticks := time.Tick(cmp.Or(scan, 10*time.Second)); ; {
			select {
			case <-ticks:
				g.scan(l.alive, arrived)
			case <-l.alive.Done():
				return
			}
		}
	}()
}

// scan counts a node as there from the scan after it took pods, which gives the
// scheduler its turn. As in Cluster Autoscaler, so does a member that is
// cordoned or terminating, and that hides its replacement.
func (g *ScalingGroup) scan(ctx context.Context, arrived map[string]bool) {
	c := g.cluster
	pods, err := c.Client.CoreV1().Pods(c.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName="})
	if err != nil {
		return // The next scan tries again.
	}
	upcoming := c.lab.Cloud.Group(g.name).Desired
	for _, n := range g.members() {
		if n.booted || arrived[n.ID] {
			upcoming--
		} else if node, err := c.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{}); err == nil {
			arrived[n.ID] = kubenode.TakesPods(node) || node.Spec.Unschedulable
		}
	}
	c.lab.Cloud.ScaleOut(g.name, nodesFor(pods.Items, cmp.Or(g.spec.MaxPods, 250))-max(upcoming, 0))
}

// nodesFor packs the unschedulable pods into empty nodes, each into the first that has room.
func nodesFor(pods []corev1.Pod, maxPods int) int {
	type room struct{ pods, milliCPU int }
	var nodes []room
	for _, pod := range pods {
		milliCPU := 0
		for _, container := range pod.Spec.Containers {
			milliCPU += int(container.Resources.Requests.Cpu().MilliValue())
		}
		unschedulable := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable })
		if !unschedulable || pod.DeletionTimestamp != nil || milliCPU > nodeMilliCPU || metav1.GetControllerOf(&pod) != nil && metav1.GetControllerOf(&pod).Kind == "DaemonSet" {
			continue
		}
		at := slices.IndexFunc(nodes, func(r room) bool { return r.pods > 0 && r.milliCPU >= milliCPU })
		if at < 0 {
			at, nodes = len(nodes), append(nodes, room{maxPods, nodeMilliCPU})
		}
		nodes[at].pods--
		nodes[at].milliCPU -= milliCPU
	}
	return len(nodes)
}
