package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

// blockEach puts a pod on each node that one shared budget never lets go.
func blockEach(l *lab.Lab, nodes []*lab.Node) {
	var workloads []kube.Workload
	for _, node := range nodes {
		workloads = append(workloads, kube.Workload{Name: "db-" + node.ID, Kind: kube.BarePods, On: node.Name, Stop: quick, Grace: 20 * time.Second, MinAvailable: "1"})
	}
	l.Run(workloads...)
}

func TestStormIsDrainedByTheFewInvocationsThatLambdaAllows(t *testing.T) {
	l := deploy(t, lab.Options{Concurrency: 3})
	nodes := l.AddNodes(12, lab.NodeSpec{Spot: true})
	blockEach(l, nodes)

	for _, node := range nodes {
		l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 55*time.Second)
	}

	for _, node := range nodes {
		l.Await("the pod's end", func() bool { return node.Fates()[""] == 0 })
		wantFates(t, node, fates{kube.Clean: 1})
	}
}

func TestHooksWhoseEventsLambdaHoldsBackAreAdopted(t *testing.T) {
	l := deploy(t, lab.Options{Concurrency: 1, Parameters: parameters{"ParkAfter": "5m"}})
	l.AddGroup("workers")
	l.AddNode(lab.NodeSpec{Group: "workers"})
	nodes, reclaimed := l.AddNodes(5, lab.NodeSpec{Group: "workers"}), l.AddNode(lab.NodeSpec{Spot: true})
	blockEach(l, nodes[:1])
	occupy(l.Cluster, quick, append(nodes[1:], reclaimed)...)
	l.Cloud.ScaleIn(nodes[0].ID)
	awaitBlocked(l) // It has the only place.

	for _, node := range nodes[1:] {
		l.Cloud.ScaleIn(node.ID)
	}
	l.Cloud.InterruptSpot(reclaimed.ID, cloud.SpotTerminate, 0)

	for _, node := range nodes[1:] {
		wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
	}
	l.Await("the reclaimed node's pod", func() bool { return reclaimed.Fates()[kube.Clean] == 1 })
	wantWaiting(t, l, nodes[0])
}

func TestSweepFindsALostSpotWarning(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	occupy(l.Cluster, quick, node)
	dropEvents(l)
	deadline := l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

	sweepOnce(t, l)

	if r := awaitOutcome(l, node, report.Drained); !r.Times.Deadline.Equal(deadline) {
		t.Errorf("the result is %+v, want the deadline %v", r, deadline)
	}
	wantFates(t, node, fates{kube.Clean: 1})
}

func TestOneWatcherCarriesTheWaitingDrainsWithNoSweep(t *testing.T) {
	l, first := start(t, lab.Options{Parameters: parameters{"ParkAfter": "2s"}, Transition: lingering}, lab.NodeSpec{})
	l.AddGroup("short", cloud.Hook{Name: "lastcall", Heartbeat: time.Minute})
	nodes := slices.Concat([]*lab.Node{first}, l.AddNodes(4, lab.NodeSpec{Group: "workers"}), l.AddNodes(2, lab.NodeSpec{Group: "short"}))
	blockEach(l, nodes)

	for _, node := range nodes {
		l.Cloud.ScaleIn(node.ID)
	}

	l.Await("one invocation to have them all", func() bool {
		return l.Function.Usage().Running == 1 && !slices.ContainsFunc(nodes, func(n *lab.Node) bool { return !recordOf(t, n).Lease.Watcher })
	})
	for _, node := range nodes {
		unblock(t, l, "db-"+node.ID)
	}
	for _, node := range nodes {
		wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
	}
	awaitHandled(l)
	for _, node := range nodes {
		wantOneDrain(t, l, node)
	}
}

func TestWatcherIsRelievedBeforeItsTimeEnds(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "1s"}, Timeout: 20 * time.Second}, lab.NodeSpec{})
	l.Run(blocked("db", node))
	l.Cloud.ScaleIn(node.ID)

	watchers := map[string]bool{}
	l.Await("the third watcher", func() bool {
		if lease := recordOf(t, node).Lease; lease.Watcher {
			watchers[lease.Invocation] = true
		}
		return len(watchers) >= 3
	})
	unblock(t, l, "db")

	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
}

func TestDrainThatBeginsInAnOutageGoesOnWithNoSweep(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "1s"}}, lab.NodeSpec{})
	occupy(l.Cluster, quick, node)
	lift := l.Proxy.Inject(kube.Fault{Code: http.StatusServiceUnavailable})

	l.Cloud.ScaleIn(node.ID)
	awaitLogged(l, "drain waiting", "the cluster to answer")
	lift()

	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
}

func TestDrainsTogetherUseAFifthOfLoadBalancingsRate(t *testing.T) {
	l, first := start(t, lab.Options{}, lab.NodeSpec{})
	nodes := append(l.AddNodes(4, lab.NodeSpec{Group: "workers"}), first)
	var ids []string
	for _, node := range nodes {
		ids = append(ids, node.ID)
	}
	for i := range 3 {
		l.Cloud.AddBalancer(cloud.Balancer{Name: fmt.Sprint("ingress-", i), Tags: l.Tags(), Targets: ids})
	}

	for _, id := range ids {
		l.Cloud.ScaleIn(id)
	}

	l.Await("thirty calls", func() bool { return len(l.Cloud.Calls("elasticloadbalancing:*")) >= 30 })
	// A fifth is 8 at once and 2 a second.
	if calls := l.Cloud.Calls("elasticloadbalancing:*"); calls[29].Time.Sub(calls[0].Time) < 11*time.Second {
		t.Errorf("they took %v", calls[29].Time.Sub(calls[0].Time))
	}
	wantWaiting(t, l, nodes...)
}

func TestEventsAboutOthersInstancesShareOneLookAtTheirGroup(t *testing.T) {
	l := deploy(t, lab.Options{})
	l.Cloud.AddGroup(cloud.Group{Name: "theirs"})
	for range 10 {
		id := l.Cloud.AddInstance(cloud.Instance{Group: "theirs"}).ID
		l.Invoke(fmt.Sprintf(`{"source":"aws.ec2","detail-type":"EC2 Instance State-change Notification","time":%q,"detail":{"instance-id":%q,"state":"running"}}`,
			time.Now().UTC().Format(time.RFC3339), id))
	}
	if calls := l.Cloud.Calls("autoscaling:*"); len(calls) > 2 {
		t.Errorf("Auto Scaling got %v", calls)
	}
}
