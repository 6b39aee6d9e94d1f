//go:build large

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
	"lastcall/internal/report"
)

// wantHalfTheMemory also logs what the trial took.
func wantHalfTheMemory(t *testing.T, l *lab.Lab) {
	t.Helper()
	l.Await("the running invocations to end", func() bool { return l.Function.Usage().Running == 0 })
	var peak int64
	invocations, calls := l.Function.Invocations(), map[string]int{}
	for _, in := range invocations {
		if peak = max(peak, in.RSS>>20); errors.Is(in.Err, lambda.ErrExited) {
			t.Errorf("an invocation died: %v", in.Err)
		}
	}
	for _, call := range l.Cloud.Calls("*") {
		calls[call.Action+call.Error]++
	}
	t.Logf("measured: %d MiB, %d invocations, at most %d at once, calls %v", peak, len(invocations), l.Function.Usage().Peak, calls)
	if peak == 0 || peak >= int64(l.Stack.Function.MemoryMB/2) {
		t.Errorf("the function took %d MiB", peak)
	}
}

func TestLargeSpotStormLeavesNoPodUnwarned(t *testing.T) {
	l := deployCapped(t, lab.Options{Concurrency: 10, Patience: 3 * time.Minute})
	l.AddGroup("workers")
	l.Cloud.AddGroup(cloud.Group{Name: "theirs"})
	nodes := l.AddNodes(200, lab.NodeSpec{Spot: true, Group: "workers"})
	occupy(l.Cluster, quick, nodes...)
	blockEach(l, nodes[:100])
	var lone []kube.Workload // Their successors have nowhere to go.
	for _, node := range nodes[100:] {
		lone = append(lone, kube.Workload{Name: "web-" + node.ID, On: node.Name, Stop: quick})
	}
	l.Run(lone...)
	l.Cloud.LimitRates()

	began := time.Now()
	for _, node := range nodes {
		for range 3 {
			l.Cloud.TerminateInstance(l.Cloud.AddInstance(cloud.Instance{Group: "theirs"}).ID)
		}
		l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	}

	for running := true; running && time.Since(began) < 130*time.Second; time.Sleep(time.Second) {
		running = slices.ContainsFunc(l.Pods(""), func(p kube.Pod) bool { return p.Fate == "" })
	}
	got, last := fates{}, map[string]time.Duration{}
	for _, p := range l.Pods("") {
		got[p.Fate]++
		last[p.Workload[:2]] = max(last[p.Workload[:2]], p.Told.Sub(began))
	}
	t.Logf("measured: fates %v, the last of each workload told after %v", got, last)
	if got[kube.Unwarned]+got[""] > 0 {
		t.Errorf("the pods' fates are %v", got)
	}
	wantHalfTheMemory(t, l)
}

func TestLargeNumberOfWaitingDrainsHoldsTwoInvocations(t *testing.T) {
	l := deployCapped(t, lab.Options{Concurrency: 10, Sweep: time.Minute, Patience: 150 * time.Second})
	l.AddGroup("workers")
	nodes := l.AddNodes(100, lab.NodeSpec{Group: "workers"})
	blockEach(l, nodes)
	var ids []string
	for _, node := range nodes {
		ids = append(ids, node.ID)
	}
	for i := range 3 {
		l.Cloud.AddBalancer(cloud.Balancer{Name: fmt.Sprint("ingress-", i), Tags: l.Tags(), Targets: ids})
	}
	l.Cloud.LimitRates()
	defer wantHalfTheMemory(t, l)

	began := time.Now()
	for _, id := range ids {
		l.Cloud.ScaleIn(id)
	}
	for _, node := range nodes {
		l.Await("the watcher to have "+node.ID, func() bool { time.Sleep(100 * time.Millisecond); return recordOf(t, node).Lease.Watcher })
	}
	l.Await("two invocations at most", func() bool { return l.Function.Usage().Running <= 2 })
	t.Logf("measured: the watcher had all after %v, with %+v", time.Since(began), l.Function.Usage())

	// A fifth is 8 at once and 2 a second.
	before, since := len(l.Cloud.Calls("elasticloadbalancing:*")), time.Now()
	time.Sleep(10 * time.Second)
	calls, took := len(l.Cloud.Calls("elasticloadbalancing:*"))-before, time.Since(since)
	t.Logf("measured: %d Load Balancing calls in the first %v, then %d in %v", before, since.Sub(began), calls, took)
	if float64(calls) > 8+2*took.Seconds() {
		t.Errorf("Load Balancing got %d calls in %v", calls, took)
	}

	opened := map[string]time.Time{}
	for _, node := range nodes {
		l.Cloud.Deregister(node.ID)
		unblock(t, l, "db-"+node.ID)
		opened[node.Name] = time.Now()
		time.Sleep(100 * time.Millisecond)
	}
	var delays []time.Duration
	for _, node := range nodes {
		wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
		delays = append(delays, node.Pods()[0].Told.Sub(opened[node.Name]))
	}
	slices.Sort(delays)
	t.Logf("measured: from budget to eviction, median %v and at most %v", delays[50], delays[99])
	if delays[99] > 2*time.Second {
		t.Errorf("a drain took %v to act", delays[99])
	}
}

func TestLargeEventTakesBoundedMemoryAndCalls(t *testing.T) {
	const largest = 17_000 // These just fit into notice.MaxEventSize.
	for _, c := range []struct {
		instances, nodes int
		throttled        float64
	}{{largest / 10, 0, 0.3}, {largest / 10, largest / 10, 0.3}, {largest, 0, 0.3}, {largest, 0, 1}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			l := deployCapped(t, lab.Options{})
			if err := l.Tenant.AddIdleNodes(t.Context(), c.nodes); err != nil {
				t.Fatal(err)
			}
			var ids []string
			for i := range c.instances {
				_, id := l.Tenant.IdleNode(i + 1)
				ids = append(ids, l.Cloud.AddInstance(cloud.Instance{ID: id, Tags: l.Tags()}).ID)
			}
			l.Cloud.LimitRates()
			l.Cloud.Inject(cloud.Fault{Action: "ec2:*", Kind: cloud.Throttle, Chance: c.throttled})
			event := healthEvent(l, "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", ids...)

			in := l.Function.Invoke(t.Context(), []byte(event))

			var answers []report.Result
			_ = json.Unmarshal(in.Result, &answers) // An error has none.
			outcomes := map[report.Outcome]int{}
			for _, r := range answers {
				outcomes[r.Outcome]++
			}
			t.Logf("measured: %d bytes took %v and %d API calls, for %d bytes: %v", len(event), in.Ended.Sub(in.Started), len(l.Proxy.Requests()), len(in.Result), outcomes)
			if c.throttled < 1 && (outcomes[report.Drained] != c.nodes || outcomes[report.NoNode] != c.instances-c.nodes) {
				t.Errorf("the outcomes are %v, with the error %.300v", outcomes, in.Err)
			}
			if len(in.Result) > 6<<20 {
				t.Errorf("Lambda would refuse an answer of %d bytes", len(in.Result))
			}
			wantHalfTheMemory(t, l)
			if calls := len(l.Cloud.Calls("ec2:*")); calls == 0 || calls > 3*c.instances {
				t.Errorf("EC2 got %d calls", calls)
			}
		})
	}
}
