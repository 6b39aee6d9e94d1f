package e2e

import (
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

func TestOneStackServesTwoClustersAndNothingBesideThem(t *testing.T) {
	l := deploy(t, lab.Options{Cluster: "blue", Parameters: parameters{"ClusterNames": "blue,green"}})
	unlisted := l.AddCluster("red")
	strangers := []*lab.Node{l.AddNode(lab.NodeSpec{Spot: true, Unmanaged: true}), unlisted.AddNode(lab.NodeSpec{Spot: true})}
	ours := map[string]*lab.Node{}
	for _, c := range []*lab.Cluster{l.Cluster, l.AddCluster("green")} {
		c.AddGroup(c.Name)
		ours[c.Name] = c.AddNode(lab.NodeSpec{Group: c.Name})
		occupy(c, quick, ours[c.Name])
	}

	for _, node := range strangers {
		l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	}
	for _, node := range ours {
		l.Cloud.ScaleIn(node.ID)
	}

	for name, node := range ours {
		wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
		if r := awaitOutcome(l, node, report.Drained); r.Cluster != name {
			t.Errorf("the result for %s is %+v", name, r)
		}
	}
	if result := sweepOnce(t, l); result.Clusters != 2 {
		t.Errorf("the sweep answered %+v", result)
	}
	for _, node := range strangers {
		awaitOutcome(l, node, report.Ignored)
		wantMarks(t, node, "")
	}
	if requests := unlisted.Proxy.Requests(); len(requests) > 0 {
		t.Errorf("the cluster that is not in ClusterNames got %v", requests)
	}
}

func TestBrokenClusterDelaysNoOther(t *testing.T) {
	l, stuck := start(t, lab.Options{Cluster: "broken"}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: 2 * time.Minute})
	sound := l.AddCluster("sound")
	sound.AddGroup("sound")
	hooked, spot := sound.AddNode(lab.NodeSpec{Group: "sound"}), sound.AddNode(lab.NodeSpec{Spot: true})
	occupy(sound, quick, hooked, spot)
	l.Proxy.Inject(kube.Fault{Hang: true})
	dropEvents(l)
	l.Cloud.ScaleIn(stuck.ID)
	l.Cloud.ScaleIn(hooked.ID)
	l.Cloud.Intercept(nil)

	l.Function.Send([]byte(sweepEvent), "")
	l.Await("a request that hangs", func() bool { return len(l.Proxy.Requests()) > 0 })
	l.Cloud.InterruptSpot(spot.ID, cloud.SpotTerminate, 0)

	wantGoneBefore(t, hooked, awaitCompleted(t, hooked).Ended)
	awaitOutcome(l, spot, report.Drained)
	l.Await("a heartbeat for the broken cluster", func() bool { return len(l.Cloud.Actions(stuck.ID)[0].Heartbeats) > 0 })
	if sweep := l.Function.Invocations()[0]; !sweep.Ended.IsZero() {
		t.Errorf("the sweep was no longer waiting for the broken cluster: %s", sweep.Result)
	}
	wantWaiting(t, l, stuck)
}

func TestGroupPrefixesKeepOtherGroupsEventsAway(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"GroupPrefixes": "eks-,work"}}, lab.NodeSpec{})
	l.AddGroup("databases")
	other := l.AddNode(lab.NodeSpec{Group: "databases"})

	l.Cloud.ScaleIn(other.ID)
	l.Cloud.ScaleIn(node.ID)

	awaitCompleted(t, node)
	if awaitHandled(l); len(results(l, other)) > 0 {
		t.Errorf("the function answered %+v", results(l, other))
	}
}
