package main

import (
	"fmt"
	"slices"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
)

const (
	podStart = 3 * second
	nodeBoot = 40 * second
	requests = 3000
)

const outageMethod = `Seconds in which a Deployment had no Ready replica, by a watch on its pods; one that is terminating is not Ready.
It has no budget or annotation, and all its replicas are on the nodes that go. Pods start in 3 s and stop in 1 s, with 30 s of grace.
A new node takes 40 s. The autoscaler is a model that scans every 10 s, first 10 s after the notice. The group launches as soon as it
lacks an instance, and misses a dead one after 1 s, which is sooner than AWS does. kubectl starts with the notice, and NTH is already running.
Lastcall has its default settings, but for LaunchReplacement where the row says so. A run fails unless every old pod stopped cleanly.
Requests go through kube-proxy to real pods, 100 a second, each on a new connection. The preStop hook takes 2 s.`

// A situation is a way to lose a Deployment's nodes.
type situation struct {
	name, title      string
	nodes            int // that go
	full, autoscaler bool
	refresh          bool // and not a spot warning
	parameters       map[string]string
}

var situations = []situation{
	{name: "room", title: "Spot warning; another node has room", nodes: 1},
	{name: "two-nodes", title: "Two spot nodes at once, with at most one replica on each", nodes: 2},
	{name: "autoscaler", title: "Spot warning; the cluster is full, and an autoscaler answers Pending pods", nodes: 1, full: true, autoscaler: true},
	{name: "refresh", title: "Instance refresh; the cluster is full, and the new node is booting", nodes: 1, full: true, refresh: true},
	{name: "no-autoscaler", title: "Spot warning; full, with no autoscaler or Capacity Rebalancing (LaunchReplacement)", nodes: 1, full: true,
		parameters: map[string]string{"LaunchReplacement": "true"}},
}

// An outageRow is met if Lastcall's figure is at most a share of kubectl's.
type outageRow struct {
	title, format string
	replicas      int
	share         float64
	results
}

func (b *bench) outage() table {
	var rows []outageRow
	var simulated, served results
	for _, s := range situations {
		for replicas := 1; replicas <= 2; replicas++ {
			cases := b.against(fmt.Sprintf("outage/%s/%d", s.name, replicas), s.scenario(replicas), drainers...)
			rows, simulated = append(rows, outageRow{s.title, "%.1f s", replicas, 0, cases}), append(simulated, cases...)
		}
	}
	for _, r := range []struct {
		name, title string
		preStop     time.Duration
		share       float64
	}{{"prestop", "with", 2 * second, 0}, {"no-prestop", "without", 0, 0.1}} {
		for replicas := 1; b.real && replicas <= 2; replicas++ {
			cases := b.against(fmt.Sprintf("outage/requests/%s/%d", r.name, replicas), underLoad(replicas, r.preStop), drainers...)
			title := "Requests lost of 3,000, on real nodes, with room, " + r.title + " preStop"
			rows, served = append(rows, outageRow{title, "%.0f", replicas, r.share, cases}), append(served, cases...)
		}
	}
	together(func() { b.sideBySide(b.openStage, 0, simulated) }, func() { b.sideBySide(b.openRealStage, 4, served) })

	t := table{title: "Outage", method: outageMethod, header: []string{"Situation", "Replicas", "Lastcall", "kubectl", "NTH", "Target"}}
	if !b.real {
		t.method += "\n" + noRealNodes
	}
	for _, r := range slices.DeleteFunc(rows, func(r outageRow) bool { return r.results == nil }) {
		t.rows = append(t.rows, r.cells())
	}
	return t
}

func (r outageRow) cells() []string {
	cells := []string{r.title, fmt.Sprint(r.replicas)}
	for _, c := range drainers {
		cells = append(cells, r.of(c).cell("lost", r.format))
	}
	target, limit := "0", 0.0
	if r.share > 0 {
		target, limit = fmt.Sprintf("%g of kubectl's", r.share), r.share*r.of(withKubectl).median("lost")
	}
	return append(cells, verdict(target, r.of(withLastcall).median("lost"), limit))
}

func (s situation) scenario(replicas int) scenario {
	return scenario{options: lab.Options{Parameters: s.parameters}, alone: second / 2, arrange: func(t *trial) func(drainer) sample {
		spec := lab.NodeSpec{Group: group, Spot: !s.refresh}
		old := t.addNodes(s.nodes, spec)
		web := kube.Workload{Name: "web", Replicas: replicas, Service: true, Start: podStart, Stop: second, CPU: fmt.Sprint(8 * s.nodes)}
		t.Run(web)
		spare := t.addNodes(s.nodes, spec)
		if s.full {
			t.Run(kube.Workload{Name: "filler", Kind: kube.BarePods, On: spare[0].Name, CPU: "16"})
		}
		scaling, ready := t.autoLaunch(spec), t.watchReady(web)
		return func(d drainer) sample {
			if s.autoscaler {
				scaling.Autoscale(0)
			}
			start := time.Now()
			if s.refresh {
				t.Cloud.Replace(old[0].ID)
				d.drain(old[0])
			} else {
				t.reclaim(d, old)
			}
			t.awaitMoved(old, ready)
			t.requireClean(old)
			return sample{"lost": ready.outage(web.Name, start)}
		}
	}}
}

// underLoad keeps other trials from starting for as long as a drain takes, because they share one kube-proxy.
func underLoad(replicas int, preStop time.Duration) scenario {
	return scenario{alone: 8 * second, arrange: func(t *trial) func(drainer) sample {
		spec := lab.NodeSpec{Group: group, Spot: true}
		old := t.addNodes(1, spec)
		web := kube.Workload{Name: "web", Replicas: replicas, Service: true, Start: podStart, Stop: second, PreStop: preStop}
		t.Run(web)
		t.addNodes(1, spec)
		ready := t.watchReady(web)
		return func(d drainer) sample {
			defer t.clear() // Nodes that fell silent later would keep kube-proxy busy.
			load := t.StartLoad(web.Name, 100, requests)
			t.sleep(second)
			t.reclaim(d, old)
			t.awaitMoved(old, ready)
			require(load.Sent() < requests, "the load ended before the pods had moved")
			t.requireClean(old)
			_, lost := load.Wait()
			return sample{"lost": float64(lost)}
		}
	}}
}

func (t *trial) autoLaunch(spec lab.NodeSpec) *lab.ScalingGroup {
	spec.Boot = nodeBoot
	return t.AutoLaunch(group, spec, lab.Scaling{HealthCheck: second})
}

// reclaim gives the nodes their two minutes' warning.
func (t *trial) reclaim(d drainer, nodes []*lab.Node) {
	for _, node := range nodes {
		t.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
		d.drain(node)
	}
}

// awaitMoved waits until nothing runs on the old nodes, and every workload is whole.
func (t *trial) awaitMoved(old []*lab.Node, ready readiness) {
	t.awaitEmpty(old)
	t.Await("every replica to be Ready", ready.whole)
}

func (t *trial) unclean(nodes []*lab.Node) int {
	return count(t.podsOn(nodes), func(p kube.Pod) bool { return p.Fate != kube.Clean })
}

func (t *trial) requireClean(nodes []*lab.Node) {
	require(t.unclean(nodes) == 0, "%d pods did not stop cleanly", t.unclean(nodes))
}
