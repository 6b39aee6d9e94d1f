package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
)

const (
	group = "workers"
	hook  = "lastcall"
)

var (
	everything = metav1.ListOptions{}
	atOnce     = metav1.DeleteOptions{GracePeriodSeconds: new(int64)}
)

// A stage is a control plane on which one suite's runs follow each other.
type stage struct {
	*bench
	plane *kube.ControlPlane
	dir   string
}

func (b *bench) openStage() *stage { return b.stageOn(must(lab.StartControlPlane(b.ctx))) }

func (b *bench) stageOn(plane *kube.ControlPlane) *stage {
	return &stage{bench: b, plane: plane, dir: must(os.MkdirTemp("", "lastcall-bench-"))}
}

func (s *stage) close() {
	s.plane.Close()
	_ = os.RemoveAll(s.dir)
}

// A trial is a Lab with one group, and the nodes that must be cleared away after it.
type trial struct {
	*stage
	*lab.Lab
	nodes  []*lab.Node
	alive  context.Context // until Close
	cancel context.CancelFunc
}

// begin takes stack parameters from the flags, and then from the options.
func (s *stage) begin(options lab.Options) *trial {
	parameters := maps.Clone(s.parameters)
	maps.Copy(parameters, options.Parameters)
	options.Parameters, options.Fail, options.Patience = parameters, check, cmp.Or(options.Patience, 3*time.Minute)
	t := &trial{stage: s, Lab: must(lab.Start(s.ctx, s.plane, options))}
	t.alive, t.cancel = context.WithCancel(s.ctx)
	t.AddGroup(group)
	return t
}

// Close ends the Lab and the trial's watches.
func (t *trial) Close() {
	t.cancel()
	t.Lab.Close()
}

func (t *trial) addNodes(n int, spec lab.NodeSpec) []*lab.Node {
	nodes := t.AddNodes(n, spec)
	t.nodes = append(t.nodes, nodes...)
	return nodes
}

// fill gives each node bare pods, which nothing replaces.
func (t *trial) fill(nodes []*lab.Node, pods int, stop time.Duration) {
	var workloads []kube.Workload
	for _, node := range nodes {
		workloads = append(workloads, kube.Workload{Name: node.ID, Kind: kube.BarePods, Replicas: pods, On: node.Name, Stop: stop})
	}
	t.Run(workloads...)
}

func (t *trial) end() {
	t.Close()
	t.clear()
}

// clear keeps the namespace, whose deletion would begin seconds later, during the next run.
func (t *trial) clear() {
	ctx, ns := context.WithoutCancel(t.ctx), t.Namespace
	check(t.Client.AppsV1().Deployments(ns).DeleteCollection(ctx, atOnce, everything))
	check(t.Client.AppsV1().ReplicaSets(ns).DeleteCollection(ctx, atOnce, everything))
	check(t.Client.PolicyV1().PodDisruptionBudgets(ns).DeleteCollection(ctx, atOnce, everything))
	check(t.Client.CoreV1().Pods(ns).DeleteCollection(ctx, atOnce, everything))
	for _, node := range t.nodes {
		_ = t.Client.CoreV1().Nodes().Delete(ctx, node.Name, atOnce) // It may have gone with its machine.
	}
	t.nodes = nil
}

// quiet waits until nothing has been written to the cluster for a while.
func (t *trial) quiet() {
	runtime.GC()
	revision, since := "", time.Now()
	t.Await("the control plane to go quiet", func() bool {
		// A consistent listing carries the revision of the whole store.
		list := must(t.Client.CoreV1().Namespaces().List(t.ctx, metav1.ListOptions{Limit: 1}))
		if list.ResourceVersion != revision {
			revision, since = list.ResourceVersion, time.Now()
		}
		return time.Since(since) > 700*time.Millisecond
	})
}

func (t *trial) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.ctx.Done():
		check(t.ctx.Err())
	}
}

// podsOn returns what the kubelets know of the pods that have run on the nodes.
func (t *trial) podsOn(nodes []*lab.Node) (pods []kube.Pod) {
	names := map[string]bool{}
	for _, node := range nodes {
		names[node.Name] = true
	}
	for _, pod := range t.Tenant.Pods() {
		if names[pod.Node] {
			pods = append(pods, pod)
		}
	}
	return pods
}

// awaitEmpty waits until no process runs on the nodes.
func (t *trial) awaitEmpty(nodes []*lab.Node) {
	t.Await("the nodes to be empty", func() bool {
		return !slices.ContainsFunc(t.podsOn(nodes), func(p kube.Pod) bool { return p.Fate == "" })
	})
}

// lastExit fails unless the nodes had so many pods, and each was evicted and stopped cleanly.
func (t *trial) lastExit(nodes []*lab.Node, want int) (last time.Time) {
	pods := t.podsOn(nodes)
	require(len(pods) == want, "%d pods ran on the drained nodes, not %d", len(pods), want)
	unclean := map[string]int{}
	for _, pod := range pods {
		if pod.Fate != kube.Clean || !pod.Evicted {
			unclean[fmt.Sprintf("evicted %t, %s", pod.Evicted, cmp.Or(pod.Fate, "still running"))]++
		}
		if pod.Exited.After(last) {
			last = pod.Exited
		}
	}
	require(len(unclean) == 0, "some of the %d pods did not leave cleanly: %v", want, unclean)
	return last
}
