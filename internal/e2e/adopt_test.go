package e2e

import (
	"net/http"
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

func TestAdoptionLeavesDryRunsAndOthersInstancesAlone(t *testing.T) {
	l, own := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	watched := l.AddCluster("watched")
	tagCluster(l, "watched", map[string]string{"lastcall:dry-run": "true"})
	adopted, dry := l.AddNode(lab.NodeSpec{Spot: true}), watched.AddNode(lab.NodeSpec{Spot: true})
	others := []*lab.Node{
		l.AddNode(lab.NodeSpec{Spot: true, Unmanaged: true}),
		l.AddNode(lab.NodeSpec{Spot: true, Group: "workers", Tags: map[string]string{lab.ManagedTag: "false"}}),
		l.AddNode(lab.NodeSpec{Spot: true, Tags: map[string]string{"lastcall:spot-action": "ignore"}}),
	}
	occupy(l.Cluster, 15*time.Second, own)
	occupy(l.Cluster, quick, append(others, adopted)...)
	occupy(watched, quick, dry)
	dropEvents(l)
	for _, node := range append(others, own, adopted, dry) {
		l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	}

	l.Invoke(spotWarning(own, time.Now()))

	wantFates(t, adopted, fates{kube.Clean: 1})
	for _, node := range append(others, dry) {
		wantFates(t, node, fates{"": 1})
		wantMarks(t, node, "")
	}
	for _, r := range watched.Proxy.Requests() {
		if r.Writes() {
			t.Errorf("the dry run asked to %s", r)
		}
	}
	if all := results(l, dry); len(all) != 1 || all[0].Outcome != report.Planned {
		t.Errorf("the dry run has %d answers, want one plan", len(all))
	}
}

func TestInvocationsDoNotAllAdoptWhenTheyCannotSeeWhoLeads(t *testing.T) {
	l := deploy(t, lab.Options{})
	nodes := l.AddNodes(4, lab.NodeSpec{Spot: true})
	occupy(l.Cluster, 4*time.Second, nodes...)
	l.Proxy.Inject(kube.Fault{Verb: "list", Resource: "nodes", Code: http.StatusInternalServerError})

	for _, node := range nodes {
		l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	}

	awaitHandled(l)
	for _, node := range nodes {
		wantFates(t, node, fates{kube.Clean: 1})
		if all := results(l, node); len(all) != 1 {
			t.Errorf("%s was served %d times", node.ID, len(all))
		}
	}
}

func TestWatcherKeepsAShortHookAliveWhileLambdaRefusesItsRelief(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "1s"}, Timeout: 20 * time.Second}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: 30 * time.Second})
	l.Run(blocked("db", node))
	l.Cloud.ScaleIn(node.ID)
	l.Await("the watcher alone", func() bool { return recordOf(t, node).Lease.Watcher && l.Function.Usage().Running == 1 })
	first := recordOf(t, node).Lease.Invocation

	l.Function.Throttle(1)

	l.Await("the next invocation", func() bool { return recordOf(t, node).Lease.Invocation != first })
	unblock(t, l, "db")
	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
}
