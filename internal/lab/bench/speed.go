package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
)

// A race is one row of the speed table.
type race struct {
	name, title string
	nodes, pods int           // pods on each node
	stop, need  time.Duration // one pod's time to stop, and the least that all of them take
	budget      string        // makes the pods a Deployment with this maxUnavailable
	spot        bool
	large       bool // in a cluster of 5,000 nodes
	customName  bool
	limitEC2    bool
	bare        bool    // the bare client runs too
	target      float64 // for kubectl's overhead over Lastcall's
}

const second = time.Second

// The large ones are last, because their nodes stay.
var races = []race{
	{name: "30-pods", title: "One node, 30 pods", nodes: 1, pods: 30, stop: second, need: second, target: 20},
	{name: "110-pods", title: "One node, 110 pods", nodes: 1, pods: 110, stop: second, need: second, target: 45},
	{name: "tight-budget", title: "6 replicas, one at a time by budget", nodes: 1, pods: 6, stop: second, need: 6 * second, budget: "1", target: 40},
	{name: "open-budget", title: "30 replicas under one budget that allows them all", nodes: 1, pods: 30, stop: second, need: second, budget: "30", bare: true},
	{name: "50-spot-nodes", title: "50 spot nodes at once, 30 pods each, stopping in 5 s", nodes: 50, pods: 30, stop: 5 * second, need: 5 * second, spot: true, bare: true},
	{name: "5000-nodes", title: "30 pods, in a cluster of 5,000 nodes", nodes: 1, pods: 30, stop: second, need: second, large: true, target: 20},
	{name: "custom-name", title: "30 pods, on a node with a custom name among 5,000", nodes: 1, pods: 30, stop: second, need: second, large: true, customName: true},
}

const speedMethod = `Time runs from the event to the completed hook, or for spot to the last pod's exit. Overhead is that less what the pods need.
Pods stop in 1 s unless said. Replicas belong to a Deployment and their replacements are ready in 1 s; other pods have no owner.
Lastcall starts from a cold process for each event. kubectl is one process for each node, with a warm discovery cache, from its start to its exit.
NTH, where shown, is already running in queue mode with 1,000 QPS and 100 workers. The drainers take turns, each on a control plane that has gone quiet.
The bare client is the limit: it is warm, knows the pods, finds the nodes cordoned and sends only the evictions, 32 at a time or under a budget one by one.
Its time ends at the last exit. Where a third of the best peer's overhead is less than the limit, the target is the limit and a quarter.
Cordon is when a watch saw the last node cordoned. Requests come from the audit log, and leave out Events and pages of node listings.
Memory is the peak of the largest process. A run fails unless each pod was evicted and stopped cleanly.`

func (b *bench) speed() {
	chosen := slices.DeleteFunc(slices.Clone(races), func(r race) bool { return !b.chosen("speed", r.name) })
	if len(chosen) == 0 {
		return
	}
	s := b.openWarmStage()
	defer s.close()
	t := table{title: "Speed", method: speedMethod, header: []string{
		"Scenario", "Drainer", "Time", "Overhead", "Overhead / best peer's", "Target", "kubectl's overhead / this", "Target",
		"Cordon", "Requests", "Events", "Node pages", "Memory",
	}}
	grown := false
	for _, r := range chosen {
		if r.large && !grown {
			check(must(s.plane.AddTenant(b.ctx, "idle")).AddIdleNodes(b.ctx, 4999))
			grown = true
		}
		contenders := b.wanted(drainers...)
		if r.bare {
			contenders = append(contenders, withBareClient)
		}
		t.rows = append(t.rows, r.rows(contenders, s.heats("speed", r, contenders))...)
	}
	t.print()
}

// openWarmStage runs one race, because a new API server is slow at the first request of each kind.
func (b *bench) openWarmStage() *stage {
	s := b.openStage()
	if err := attempt(func() { s.race(races[0], withLastcall, 0, false) }); err != nil {
		s.close()
		check(err)
	}
	return s
}

// heats has the contenders take turns, and returns their runs by name.
func (s *stage) heats(suite string, r race, contenders []contender) map[string]series {
	results := map[string]series{}
	for run := range s.runs {
		// NTH acts on a tick of one second, so the runs are spread evenly over one.
		phase := second * time.Duration(2*run+1) / time.Duration(2*s.runs)
		for _, c := range contenders {
			runs := results[c.name]
			s.measure(&runs, suite+"/"+r.name+" "+c.name, func() sample { return s.race(r, c, phase, s.timeline && run == 0) })
			results[c.name] = runs
		}
	}
	return results
}

func (r race) rows(contenders []contender, results map[string]series) (rows [][]string) {
	peer := least("overhead", results[withKubectl.name], results[withNTH.name])
	for i, c := range contenders {
		runs := results[c.name]
		overhead := runs.median("overhead")
		ratio := results[withKubectl.name].median("overhead") / overhead
		var title, againstPeer, againstKubectl string
		if i == 0 {
			title, againstPeer = r.title, verdict("a third", overhead, peer/3)
			if limit := results[withBareClient.name].median("overhead"); limit > peer/3 {
				againstPeer = verdict("the limit and a quarter", overhead, 1.25*limit)
			}
			if r.target > 0 {
				againstKubectl = verdict(fmt.Sprint(r.target), r.target, ratio)
			}
		}
		rows = append(rows, []string{
			title, c.name, runs.cell("time", "%.2f s"), runs.cell("overhead", "%.2f s"), number(overhead/peer, "%.2f"), againstPeer, number(ratio, "%.1f"), againstKubectl,
			runs.cell("cordon", "%.0f ms"), runs.cell("requests", "%.0f"), runs.cell("events", "%.0f"), runs.cell("pages", "%.0f"), runs.cell("memory", "%.0f MiB"),
		})
	}
	return rows
}

func (r race) arrange(t *trial) []*lab.Node {
	spec := lab.NodeSpec{Group: group, Spot: r.spot}
	if r.customName {
		spec.Name = "worker." + t.Namespace // A listing comes to it last.
	}
	nodes := t.addNodes(r.nodes, spec)
	if r.budget == "" {
		t.fill(nodes, r.pods, r.stop)
	} else {
		t.Run(kube.Workload{Name: "web", Replicas: r.pods, On: nodes[0].Name, Start: second, Stop: r.stop, MaxUnavailable: r.budget})
	}
	t.addNodes(1, lab.NodeSpec{Group: group}) // One stays, so that the group is not being torn down.
	return nodes
}

func (s *stage) race(r race, c contender, phase time.Duration, timeline bool) sample {
	t := s.begin(lab.Options{Direct: true, Transition: time.Hour})
	defer t.end()
	t.pass(func(e cloud.Event) bool { return !isStateChange(e) }) // They come after the finish.
	nodes := r.arrange(t)
	cordoned := t.watchCordons(nodes)
	var ends func() (final, removed time.Time)
	if s.plane.Real() {
		ends = t.watchEnds()
	}
	if r.limitEC2 {
		t.Cloud.LimitEC2()
	}
	t.quiet()
	d := c.ready(t)
	defer d.stop()
	t.sleep(phase)

	start := time.Now()
	for _, node := range nodes {
		if r.spot {
			t.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
		} else {
			t.Cloud.ScaleIn(node.ID)
		}
		d.drain(node)
	}
	d.idle(nodes)
	exit := t.lastExit(nodes, r.nodes*r.pods)
	end := exit
	if !r.spot {
		end = d.released(nodes[0])
		require(!end.Before(exit), "the node was released before its last pod had stopped")
	}
	t.quiet() // The audit log trails the answers.

	requests := d.requests()
	result := countRequests(requests)
	result["time"], result["overhead"] = end.Sub(start).Seconds(), (end.Sub(start) - r.need).Seconds()
	marks := []mark{{cordoned(), "cordon seen"}, {end, "finish"}}
	if c.name != withBareClient.name {
		result["cordon"], result["memory"] = milliseconds(cordoned().Sub(start)), mebibytes(d.stop())
	}
	if ends != nil {
		final, removed := ends()
		marks = append(marks, mark{final, "every pod is in a final phase"}, mark{removed, "every pod is removed"})
		result["exit"], result["released"] = exit.Sub(start).Seconds(), end.Sub(exit).Seconds()
		result["final"], result["removed"] = final.Sub(exit).Seconds(), removed.Sub(exit).Seconds()
	}
	if timeline {
		printTimeline(r.name+", "+c.name, start, marks, requests, t.podsOn(nodes), t.Cloud.Calls("*"))
	}
	return result
}

func countRequests(requests []kube.Request) sample {
	s := sample{"requests": 0, "events": 0, "pages": 0}
	for _, request := range requests {
		switch {
		case request.Resource == "events":
			s["events"]++
		case request.String() == "list nodes" && request.Name == "":
			s["pages"]++
		default:
			s["requests"]++
		}
	}
	return s
}

type mark struct {
	time time.Time
	what string
}

func printTimeline(title string, start time.Time, marks []mark, requests []kube.Request, pods []kube.Pod, calls []cloud.Call) {
	for _, r := range requests {
		marks = append(marks, mark{r.Time, fmt.Sprintf("%s %s: %d", r, r.Name, r.Code)})
	}
	for _, pod := range pods {
		marks = append(marks, mark{pod.Told, "  told " + pod.Name}, mark{pod.Exited, "  exited " + pod.Name})
	}
	for _, call := range calls {
		marks = append(marks, mark{call.Time, call.Action + " " + call.Error})
	}
	slices.SortStableFunc(marks, func(a, b mark) int { return a.time.Compare(b.time) })
	fmt.Fprintf(os.Stderr, "Timeline of %s, in ms; a request is at its arrival\n", title)
	for _, m := range marks {
		fmt.Fprintf(os.Stderr, "%9.1f  %s\n", milliseconds(m.time.Sub(start)), m.what)
	}
}
