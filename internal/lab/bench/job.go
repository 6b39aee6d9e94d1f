package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"slices"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
)

// A job is one use of one of the function's interfaces.
type job struct {
	name, title string

	node *lab.NodeSpec // nil if it needs none
	many bool          // as many nodes as go at once
	boot bool          // it is launched, with the events of that
	pods int           // on each

	before, cause func(*fleet, *lab.Node) // for each node; only the events of cause are heard
	event         string                  // the function hears a node's events that have this text
	command       string                  // or is called with this; %s is the instance
	invocations   int                     // if more than one

	outcome string // of the first invocation, if that is certain
	drains  bool
}

var (
	onDemand = &lab.NodeSpec{}
	spot     = &lab.NodeSpec{Spot: true}
	inGroup  = &lab.NodeSpec{Group: group}

	notOurs   = job{name: "not-ours", title: "A notice that is not ours", node: &lab.NodeSpec{Spot: true, Unmanaged: true}, cause: reclaim, event: "Warning", outcome: "ignored"}
	idleSweep = job{name: "sweep-idle", title: "Sweep, idle", command: `{"lastcall":"sweep"}`, outcome: "swept"}
	hourly    = job{name: "check-scheduled", title: "Check, scheduled", command: `{"lastcall":"check","scheduled":true}`, outcome: "passed"}
)

var jobs = []job{
	idleSweep,
	hourly,
	{name: "check", title: "Check", command: `{"lastcall":"check"}`, outcome: "warned"}, // The spot groups lack Capacity Rebalancing.
	{name: "plan", title: "Plan", node: inGroup, pods: 30, command: `{"lastcall":"plan","instance":"%s"}`, outcome: "planned"},
	notOurs,
	{name: "spot", title: "Spot interruption", node: spot, pods: 30, cause: reclaim, event: "Warning", outcome: "drained", drains: true},
	{name: "shim", title: "Spot interruption, from the shim", node: spot, pods: 30, before: reclaim, cause: report, event: "imds-shim", outcome: "drained", drains: true},
	{name: "reservation", title: "Reservation interruption", node: onDemand, pods: 30, event: "Warning", outcome: "drained", drains: true,
		cause: func(f *fleet, n *lab.Node) { f.Cloud.InterruptReservation(n.ID, 0) }},
	{name: "terminate-hook", title: "Terminate hook", node: inGroup, pods: 30, cause: scaleIn, event: "Lifecycle", outcome: "drained", drains: true},
	{name: "launch-hook", title: "Launch hook, with the node Ready", node: &lab.NodeSpec{Group: launching}, boot: true, cause: replay("Lifecycle"), event: "Lifecycle", outcome: "launched"},
	{name: "rebalance", title: "Rebalance recommendation", node: spot, pods: 30, event: "Rebalance", outcome: "announced",
		cause: func(f *fleet, n *lab.Node) { f.Cloud.RecommendRebalance(n.ID) }},
	{name: "retirement", title: "Retirement, two weeks away", node: inGroup, pods: 30, cause: schedule("instance-retirement", 14*24*time.Hour), event: "Health", outcome: "announced"},
	{name: "maintenance", title: "Maintenance, due", node: inGroup, pods: 30, cause: schedule("system-reboot", 30*time.Minute), event: "Health", outcome: "drained", drains: true},
	{name: "shutting-down", title: "State change: shutting-down", node: onDemand, pods: 30, cause: terminate, event: `"shutting-down"`, outcome: "interrupted", drains: true},
	{name: "stopping", title: "State change: stopping", node: onDemand, pods: 30, cause: stop, event: `"stopping"`, outcome: "interrupted", drains: true},
	{name: "running", title: "State change: running, of a new machine", node: inGroup, boot: true, cause: replay(`"running"`), event: `"running"`, outcome: "ignored"},
	{name: "terminated", title: "State change: terminated, of a marked node", node: spot, pods: 30, before: announce, cause: terminate, event: `"terminated"`, outcome: "out-of-service"},
	{name: "sweep-busy", title: "Sweep that finds all those nodes at hooks", node: inGroup, many: true, pods: 10, before: scaleIn, command: idleSweep.command, outcome: "swept", drains: true},
	{name: "storm", title: "All those spot nodes reclaimed at once", node: spot, many: true, pods: 10, cause: reclaim, event: "Warning", drains: true},
}

func reclaim(f *fleet, n *lab.Node)   { f.Cloud.InterruptSpot(n.ID, cloud.SpotTerminate, 0) }
func scaleIn(f *fleet, n *lab.Node)   { f.Cloud.ScaleIn(n.ID) }
func stop(f *fleet, n *lab.Node)      { f.Cloud.StopInstance(n.ID) }
func terminate(f *fleet, n *lab.Node) { f.Cloud.TerminateInstance(n.ID) }

// announce leaves a record on the node, as any earlier notice would.
func announce(f *fleet, n *lab.Node) {
	defer f.passNothing()
	defer f.Function.Recycle()
	f.pass(func(e cloud.Event) bool { return mentions(e, n.ID) })
	earlier := len(f.Function.Invocations())
	f.Cloud.RecommendRebalance(n.ID)
	f.AwaitIdle(earlier + 1)
}

func schedule(code string, in time.Duration) func(*fleet, *lab.Node) {
	return func(f *fleet, n *lab.Node) {
		id := f.Cloud.ScheduleMaintenance(cloud.Maintenance{Instances: []string{n.ID}, Code: code, NotBefore: time.Now().Add(in)})
		f.maintenance = append(f.maintenance, id)
	}
}

func report(f *fleet, n *lab.Node) {
	now := time.Now().UTC()
	check(f.Cloud.Publish(must(json.Marshal(map[string]any{
		"id": n.ID, "source": "lastcall.imds-shim", "detail-type": f.Cloud.ARN("ec2", "instance/"+n.ID),
		"account": f.Cloud.Account(), "region": f.Cloud.Region(), "time": now,
		"detail": map[string]any{"version": 1, "kind": "spot", "action": cloud.SpotTerminate, "time": now.Add(2 * time.Minute)},
	}))))
}

// replay sends an event again that was dropped while the node's machine booted.
func replay(text string) func(*fleet, *lab.Node) {
	return func(f *fleet, n *lab.Node) {
		for _, e := range f.Cloud.Events() {
			if mentions(e, text) && mentions(e, n.ID) {
				check(f.Cloud.Publish(e.JSON))
			}
		}
	}
}

func mentions(e cloud.Event, text string) bool { return bytes.Contains(e.JSON, []byte(text)) }

// prepare adds the job's nodes and pods.
func (f *fleet) prepare(j job) []*lab.Node {
	if j.node == nil {
		return nil
	}
	spec, n := *j.node, 1
	spec.Linger = kube.Never
	if j.many {
		n = f.size.atOnce
	}
	if j.boot {
		node := f.Launch(spec)
		f.nodes = append(f.nodes, node)
		f.Await("the machine", func() bool { return node.Machine() != nil })
	} else {
		f.addNodes(n, spec)
	}
	if j.pods > 0 {
		f.fill(f.nodes, j.pods, second)
	}
	for _, node := range f.nodes {
		if j.before != nil {
			j.before(f, node)
		}
	}
	return f.nodes
}

// perform returns what the job used, and its invocations.
func (f *fleet) perform(j job, nodes []*lab.Node) (sample, []lambda.Invocation) {
	f.quiet()
	f.Cloud.LimitEC2() // The buckets start full.
	f.pass(func(e cloud.Event) bool {
		return j.command == "" && mentions(e, j.event) && slices.ContainsFunc(nodes, func(n *lab.Node) bool { return mentions(e, n.ID) })
	})
	before, earlier := f.totals(), len(f.Function.Invocations())
	switch {
	case j.command == "":
		for _, node := range nodes {
			j.cause(f, node)
		}
	case len(nodes) == 1:
		f.Function.Invoke(f.ctx, fmt.Appendf(nil, j.command, nodes[0].ID))
	default:
		f.Function.Invoke(f.ctx, []byte(j.command))
	}
	if j.drains {
		f.awaitEmpty(nodes)
	}
	f.AwaitIdle(earlier + max(j.invocations, 1))

	used, invocations := f.totals(), f.Function.Invocations()[earlier:]
	for name := range used {
		used[name] -= before[name]
	}
	for _, in := range invocations {
		check(in.Err)
		if f.timeline {
			log.Printf("an invocation took %s: %.600s", in.Ended.Sub(in.Started), bytes.Join(bytes.Fields(in.Result), []byte(" ")))
		}
		used["time"] = max(used["time"], in.Ended.Sub(invocations[0].Started).Seconds())
		used["memory"] = max(used["memory"], mebibytes(in.RSS))
	}
	f.verify(j, nodes, invocations[0].Result)
	return used, invocations
}

func (f *fleet) verify(j job, nodes []*lab.Node, answer []byte) {
	var result struct {
		Outcome   string
		Instances []struct{ Outcome, Reason string }
		Errors    any // a list from the sweep, and a count from the check
	}
	check(json.Unmarshal(answer, &result))
	undrained := map[string]int{}
	for _, instance := range result.Instances {
		// Drains move between invocations. The pods and the hooks show below that each was finished.
		if !slices.Contains([]string{"drained", "parked", "handed-over", "ignored"}, instance.Outcome) {
			undrained[instance.Outcome+": "+instance.Reason]++
		}
	}
	require(len(undrained) == 0, "the sweep left nodes undrained: %.1500s", fmt.Sprint(undrained))
	_, incomplete := result.Errors.([]any)
	require(result.Outcome == cmp.Or(j.outcome, result.Outcome) && !incomplete, "the outcome is not %s: %.1500s", j.outcome, answer)
	if !j.drains {
		return
	}
	f.lastExit(nodes, len(nodes)*j.pods)
	for _, node := range nodes {
		for _, action := range f.Cloud.Actions(node.ID) {
			require(action.Outcome == cloud.Completed, "the hook of %s is %s", node.ID, action.Outcome)
		}
	}
}

// reset leaves nothing that a later sweep would find.
func (f *fleet) reset() {
	f.passNothing()
	f.Function.Kill()
	for _, id := range f.maintenance {
		f.Cloud.CompleteMaintenance(id)
	}
	f.maintenance = nil
	nodes := f.nodes
	for _, node := range nodes {
		f.Cloud.TerminateInstance(node.ID)
	}
	f.clear()
	if len(nodes) > 1 { // So many machines going off would disturb the next job.
		nodes[len(nodes)-1].AwaitState(cloud.Terminated)
	}
}
