package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
	"lastcall/internal/report"
)

var promptRetries = []time.Duration{quick, quick}

// handovers counts the invocations that the function has started itself.
func handovers(l *lab.Lab) int {
	ids := map[string]bool{}
	for _, in := range l.Function.Invocations() {
		if strings.Contains(string(in.Payload), `"resume"`) {
			ids[in.ID] = true
		}
	}
	return len(ids)
}

// loggedAbout returns the lines about a node that have this message.
func loggedAbout(l *lab.Lab, node *lab.Node, message string) []lambda.Line {
	return slices.DeleteFunc(l.Logged(message), func(line lambda.Line) bool { return line.Field("instance-id") != node.ID })
}

func wantOneDrain(t *testing.T, l *lab.Lab, node *lab.Node) {
	t.Helper()
	if started, finished := len(loggedAbout(l, node, "drain started")), len(loggedAbout(l, node, "drain finished")); started != 1 || finished != 1 {
		t.Errorf("the drain of %s started %d times and finished %d times", node.ID, started, finished)
	}
}

// wantHooksDeadline waits for a clean drain that ran against the hook's global timeout.
func wantHooksDeadline(t *testing.T, l *lab.Lab, node *lab.Node) {
	t.Helper()
	action := awaitCompleted(t, node)
	wantGoneBefore(t, node, action.Ended)
	want := action.Started.Add(action.Hook.Global).Truncate(time.Second)
	if got := awaitOutcome(l, node, report.Drained).Times.Deadline; !got.Equal(want) {
		t.Errorf("the deadline is %v, want %v", got, want)
	}
}

func TestMinuteOfAPIOutageReleasesNoHook(t *testing.T) {
	l, draining := start(t, lab.Options{}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: 20 * time.Second})
	l.AddGroup("patient")
	late, parked := l.AddNode(lab.NodeSpec{Group: "workers"}), l.AddNode(lab.NodeSpec{Group: "patient"})
	l.Run(blocked("db", draining))
	occupy(l.Cluster, quick, late, parked)
	l.Cloud.ScaleIn(draining.ID)
	awaitBlocked(l)

	lift := l.Proxy.Inject(kube.Fault{Refuse: true})
	l.Proxy.CutWatches()
	l.Cloud.ScaleIn(late.ID)
	l.Cloud.ScaleIn(parked.ID)
	unblock(t, l, "db")
	time.Sleep(time.Minute)

	wantWaiting(t, l, draining, late, parked)
	lift()
	l.StartSweep(2 * time.Second)
	for _, node := range []*lab.Node{draining, late, parked} {
		wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
		if len(loggedAbout(l, node, "cluster unreachable")) == 0 {
			t.Errorf("the outage was not reported for %s", node.ID)
		}
	}
}

func TestLongChainOfHandoversIsNotTakenForALoop(t *testing.T) {
	options := lab.Options{Timeout: 4 * time.Second, RetryDelays: promptRetries, Patience: 2 * time.Minute}
	l, node := start(t, options, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: 30 * time.Second})
	l.Run(blocked("db", node))

	l.Cloud.ScaleIn(node.ID)

	l.Await("more handovers than loop detection allows", func() bool { return handovers(l) > 16 })
	unblock(t, l, "db")
	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
}

func TestDrainSpansThreeShortInvocations(t *testing.T) {
	options := lab.Options{Timeout: 10 * time.Second, RetryDelays: promptRetries, Transition: lingering}
	l, node := start(t, options, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: 12 * time.Second})
	l.Run(blocked("db", node))
	occupy(l.Cluster, quick, node)

	l.Cloud.ScaleIn(node.ID)

	l.Await("the third invocation", func() bool { return handovers(l) >= 2 })
	unblock(t, l, "db")
	wantHooksDeadline(t, l, node)
	wantOneDrain(t, l, node)
	if pods := awaitOutcome(l, node, report.Drained).Pods; pods.Evicted != 2 {
		t.Errorf("the invocations together count %+v", pods)
	}
}

func TestKilledInvocationIsResumedWithItsDeadline(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]lab.Options{
		"by Lambda's retry": {RetryDelays: []time.Duration{2 * time.Second}},
		"by the sweep":      {RetryDelays: []time.Duration{}, Patience: 2 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, options, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: 2 * time.Minute})
			l.Run(blocked("db", node))
			l.Cloud.ScaleIn(node.ID)
			awaitBlocked(l)

			if killed := l.Function.Kill(); killed != 1 {
				t.Fatalf("%d invocations were running", killed)
			}
			l.Await("the invocation's end", func() bool { return l.Function.Invocations()[0].Err != nil })
			unblock(t, l, "db")
			if len(options.RetryDelays) == 0 {
				l.StartSweep(3 * time.Second)
			}

			wantHooksDeadline(t, l, node)
		})
	}
}

func TestSpotNoticeIsServedInTimeBehindFiftyParkedDrains(t *testing.T) {
	const concurrency = 10
	l, spot := start(t, lab.Options{Parameters: parameters{"ParkAfter": "2s"}, Concurrency: concurrency}, lab.NodeSpec{Spot: true})
	l.LoseWatcher()
	nodes := l.AddNodes(50, lab.NodeSpec{Group: "workers"})
	var workloads []kube.Workload
	for _, node := range nodes {
		workloads = append(workloads, kube.Workload{Name: "db-" + node.ID, Kind: kube.BarePods, On: node.Name, MinAvailable: "1"})
	}
	l.Run(workloads...)
	occupy(l.Cluster, quick, spot)
	for batch := range slices.Chunk(nodes, concurrency) { // All at once, Lambda's back-off would take a minute.
		for _, node := range batch {
			l.Cloud.ScaleIn(node.ID)
		}
		awaitHandled(l)
	}

	l.Function.Send([]byte(sweepEvent), "")
	l.Cloud.InterruptSpot(spot.ID, cloud.SpotTerminate, 0)

	awaitOutcome(l, spot, report.Drained)
	wantFates(t, spot, fates{kube.Clean: 1})
	awaitHandled(l)
	wantWaiting(t, l, nodes...)
	l.Await("the sweep to come back to all fifty", func() bool {
		revisited := !slices.ContainsFunc(nodes, func(node *lab.Node) bool { return len(loggedAbout(l, node, "event handled")) < 2 })
		return revisited || len(sweepOnce(t, l).Instances) == len(nodes)
	})
	for _, node := range nodes {
		if all := results(l, node); !slices.ContainsFunc(all, func(r report.Result) bool { return r.Outcome == report.Parked && r.Hook == "kept alive" }) {
			t.Fatalf("the hook got the answers %+v", all)
		}
	}
	if n := handovers(l); n > 0 {
		t.Errorf("the parked drains started %d invocations of their own", n)
	}
}

func TestHooksSurviveAutoScalingThrottlingHalfTheCalls(t *testing.T) {
	const heartbeat = 45 * time.Second // Only about eighteen throttled tries in a row would outlast it.
	l, first := start(t, lab.Options{Seed: 1, Patience: 2 * time.Minute}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: heartbeat})
	nodes := append(l.AddNodes(19, lab.NodeSpec{Group: "workers"}), first)
	occupy(l.Cluster, heartbeat+time.Second, nodes...)
	l.Cloud.Inject(cloud.Fault{Action: "autoscaling:*", Kind: cloud.Throttle, Chance: 0.5})

	for _, node := range nodes {
		l.Cloud.ScaleIn(node.ID)
	}

	for _, node := range nodes {
		wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
	}
	if !slices.ContainsFunc(l.Cloud.Calls("autoscaling:Record*"), func(c cloud.Call) bool { return c.Error != "" }) {
		t.Error("no heartbeat was throttled")
	}
}

func TestLostSpotWarningIsFoundDuringAHooksDrain(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true}, cloud.Hook{Name: "lastcall", Heartbeat: 2 * time.Minute})
	l.Run(blocked("db", node))
	l.Cloud.ScaleIn(node.ID)
	awaitBlocked(l)

	dropEvents(l)
	deadline := l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 30*time.Second)

	if r := awaitOutcome(l, node, report.Forced); !r.Times.Deadline.Equal(deadline) {
		t.Errorf("the result is %+v, want the deadline %v", r, deadline)
	}
	wantFates(t, node, fates{kube.Clean: 1})
	awaitCompleted(t, node)
}

func TestSpotDrainGoesAheadWithoutDescribeInstances(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]cloud.FaultKind{"throttled": cloud.Throttle, "hanging": cloud.Hang} {
		t.Run(name, func(t *testing.T) {
			l := deploy(t, lab.Options{})
			ours, other := l.AddNode(lab.NodeSpec{Spot: true}), l.AddNode(lab.NodeSpec{Spot: true, Unmanaged: true})
			occupy(l.Cluster, quick, ours)
			l.Cloud.Inject(cloud.Fault{Action: "ec2:DescribeInstances", Kind: kind})

			l.Cloud.InterruptSpot(ours.ID, cloud.SpotTerminate, 0)
			l.Cloud.InterruptSpot(other.ID, cloud.SpotTerminate, 0)

			awaitOutcome(l, ours, report.Drained)
			wantFates(t, ours, fates{kube.Clean: 1})
			awaitOutcome(l, other, report.Ignored)
			wantMarks(t, other, "")
		})
	}
}

func TestOwnershipIsNeverAssumed(t *testing.T) {
	l := deploy(t, lab.Options{})
	node := l.AddNode(lab.NodeSpec{Spot: true})
	occupy(l.Cluster, quick, node)
	lift := l.Cloud.Inject(cloud.Fault{Action: "ec2:*", Kind: cloud.Throttle})

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

	l.Await("every source to fail twice", func() bool { return len(l.Cloud.Calls("autoscaling:DescribeAutoScalingInstances")) >= 2 })
	wantNoWrites(t, l)
	lift()
	awaitOutcome(l, node, report.Drained)
}

// fourEvents takes a spot instance to shutting-down, and returns the events on the way.
func fourEvents(l *lab.Lab, node *lab.Node) []cloud.Event {
	l.Cloud.RecommendRebalance(node.ID)
	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	l.Cloud.ScaleIn(node.ID)
	l.Cloud.TerminateInstance(node.ID)
	return eventsAbout(l, node)
}

// deliverTwice sends both copies of an event at once. The next event follows
// when one has been answered, while the other may still be draining.
func deliverTwice(ctx context.Context, l *lab.Lab, events []cloud.Event) error {
	var all errgroup.Group
	for _, e := range events {
		answered, done := context.WithCancel(ctx)
		for range 2 {
			all.Go(func() error {
				defer done()
				return l.Function.Invoke(ctx, e.JSON).Err
			})
		}
		<-answered.Done()
		done()
	}
	return all.Wait()
}

// permutation returns the nth order of the items.
func permutation[T any](items []T, n int) (order []T) {
	for items = slices.Clone(items); len(items) > 0; {
		i := n % len(items)
		n /= len(items)
		order = append(order, items[i])
		items = slices.Delete(items, i, i+1)
	}
	return order
}

func TestFourEventsInEveryOrderAndEachTwiceMakeOneDrain(t *testing.T) {
	l := deploy(t, lab.Options{Transition: lingering})
	l.AddGroup("workers")
	nodes := l.AddNodes(4*3*2, lab.NodeSpec{Group: "workers", Spot: true})
	occupy(l.Cluster, 500*time.Millisecond, nodes...)
	dropEvents(l)

	var orders errgroup.Group
	orders.SetLimit(3)
	for i, node := range nodes {
		orders.Go(func() error { return deliverTwice(t.Context(), l, permutation(fourEvents(l, node), i)) })
	}
	if err := orders.Wait(); err != nil {
		t.Fatal(err)
	}

	if n := len(l.Function.Invocations()); n != 8*len(nodes) {
		t.Errorf("there were %d invocations", n)
	}
	for _, node := range nodes {
		if released := awaitCompleted(t, node).Ended; node.Pods()[0].Exited.After(released) {
			t.Errorf("the hook of %s was released before its pod had gone", node.ID)
		}
		wantFates(t, node, fates{kube.Clean: 1})
		wantOneDrain(t, l, node)
	}
}
