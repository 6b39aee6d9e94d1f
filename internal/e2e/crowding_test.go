package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

// reclaimForeign warns of spot instances that are no cluster's. Their IDs sort before every node's.
func reclaimForeign(l *lab.Lab, n int) {
	for i := range n {
		l.Cloud.InterruptSpot(l.Cloud.AddInstance(cloud.Instance{ID: fmt.Sprintf("i-%017x", i), Spot: true}).ID, cloud.SpotTerminate, 0)
	}
}

func TestDryRunTagHoldsWhileAWSWithholdsIt(t *testing.T) {
	t.Parallel()
	for name, action := range map[string]string{"warm cluster": "eks:DescribeCluster", "cold cluster": "eks:DescribeCluster", "warm group": "autoscaling:DescribeAutoScalingGroups"} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{Patience: 30 * time.Second}, lab.NodeSpec{Spot: true})
			if name == "warm group" {
				l.Cloud.UpdateGroup("workers", func(g *cloud.Group) { g.Tags["lastcall:dry-run"] = "true" })
			} else {
				tagCluster(l, l.Name, map[string]string{"lastcall:dry-run": "true"})
			}
			occupy(l.Cluster, quick, node)
			if name != "cold cluster" {
				l.Invoke(`{"lastcall":"plan","instance":"` + node.ID + `"}`)
				time.Sleep(3 * time.Second)
			}
			asked := len(results(l, node))
			time.AfterFunc(4*time.Second, l.Cloud.Inject(cloud.Fault{Action: action, Kind: cloud.Throttle}))

			reclaim(l, node)

			l.Await("an answer", func() bool { return len(l.Logged("drain started")) > 0 || len(results(l, node)) > asked })
			holdsWithin(2*time.Second, func() bool { return node.Fates()[""] == 0 })
			wantFates(t, node, fates{"": 1})
			wantMarks(t, node, "")
		})
	}
}

func TestPauseDoesNotUseUpTheWaitForRoom(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind  kube.Kind
		pause time.Duration
	}{"StatefulSet, short": {kube.StatefulSet, time.Minute}, "StatefulSet, long": {kube.StatefulSet, 11 * time.Minute}, "Deployment, long": {kube.Deployment, 11 * time.Minute}} {
		t.Run(name, func(t *testing.T) {
			l := deploy(t, lab.Options{Parameters: parameters{"ParkAfter": "1s"}, Patience: 40 * time.Second})
			l.LoseWatcher()
			l.AddGroup("workers")
			node := l.AddNode(lab.NodeSpec{Group: "workers"})
			l.Run(kube.Workload{Name: "db", Kind: c.kind, Stop: quick})
			patchNode(t, l, node, `{"metadata":{"annotations":{"lastcall/pause":"true"}}}`)
			l.Cloud.UpdateGroup("workers", func(g *cloud.Group) { g.Desired = 2 }) // Leaving takes one off.
			l.Cloud.ScaleIn(node.ID)
			awaitOutcome(l, node, report.Parked)
			age(t, l, node, c.pause)
			launched := time.Now()
			l.Launch(lab.NodeSpec{Group: "workers", Boot: 12 * time.Second})
			time.Sleep(3 * time.Second) // Longer than the groups are cached.

			patchNode(t, l, node, `{"metadata":{"annotations":{"lastcall/pause":"false"}}}`)

			l.Await("the pod to be told", func() bool { sweepOnce(t, l); return !node.Pods()[0].Told.IsZero() })
			if told := node.Pods()[0].Told.Sub(launched); told < 12*time.Second {
				t.Errorf("the only replica was told after %v, and its node is Ready after 12s", told)
			}
		})
	}
}

func TestEachNodeIsServedAFewTimesWhereAdmissionDeniesItsRecord(t *testing.T) {
	l := deploy(t, lab.Options{Patience: 100 * time.Second})
	nodes := l.AddNodes(8, lab.NodeSpec{Spot: true})
	occupy(l.Cluster, 4*time.Second, nodes...)
	withWebhook(t, l, kube.Webhook{Resource: "nodes", Handle: func(r *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		if byLastcall(r) {
			return kube.Deny(http.StatusForbidden, "nodes are frozen")
		}
		return nil
	}})

	reclaim(l, nodes...)

	awaitHandled(l)
	served := 0
	for _, node := range nodes {
		wantFates(t, node, fates{kube.Clean: 1})
		served += len(results(l, node))
	}
	if served > 2*len(nodes) {
		t.Errorf("%d nodes were drained %d times, with %d writes to them", len(nodes), served, nodeWrites(l))
	}
}

func TestForeignWarningsDoNotCrowdOursOutOfTheShards(t *testing.T) {
	t.Parallel()
	for _, foreign := range []int{0, 600} {
		t.Run(fmt.Sprint(foreign), func(t *testing.T) {
			l := deploy(t, lab.Options{Concurrency: 3})
			nodes, late := l.AddNodes(3, lab.NodeSpec{Spot: true}), l.AddNode(lab.NodeSpec{Spot: true})
			occupy(l.Cluster, 55*time.Second, nodes...)
			occupy(l.Cluster, quick, late)
			dropEvents(l) // Those of the foreign instances only make it worse.
			reclaimForeign(l, foreign)
			reclaim(l, append(nodes, late)...)

			for _, node := range nodes { // They take Lambda's three places.
				go l.Function.Invoke(t.Context(), []byte(spotWarning(node, time.Now())))
			}

			if !holdsWithin(45*time.Second, func() bool { return late.Fates()[kube.Clean] == 1 }) {
				t.Errorf("after 45s the fourth node's pod has not been told, and %d invocations run", l.Function.Usage().Running)
			}
		})
	}
}

func TestAdoptionDoesNotAskAThrottlingEC2AboutEachInstance(t *testing.T) {
	l := deploy(t, lab.Options{})
	own := l.AddNode(lab.NodeSpec{Spot: true})
	occupy(l.Cluster, 40*time.Second, own)
	dropEvents(l)
	reclaimForeign(l, 60)
	reclaim(l, own)
	l.Cloud.Inject(cloud.Fault{Action: "ec2:DescribeInstances", Kind: cloud.Throttle})

	go l.Function.Invoke(t.Context(), []byte(spotWarning(own, time.Now())))

	time.Sleep(30 * time.Second)
	if instances, tags := len(l.Cloud.Calls("ec2:DescribeInstances")), len(l.Cloud.Calls("ec2:DescribeTags")); instances+tags > 60 {
		t.Errorf("in 30s, one invocation called DescribeInstances %d times and DescribeTags %d times", instances, tags)
	}
}

func TestShortHookOfAnotherGroupIsAdoptedWhileLambdaIsFull(t *testing.T) {
	l := deploy(t, lab.Options{Concurrency: 2})
	l.AddGroup("zone-a", cloud.Hook{Name: "lastcall", Heartbeat: 30 * time.Second})
	l.AddGroup("zone-b", cloud.Hook{Name: "lastcall", Heartbeat: 30 * time.Second})
	l.AddNode(lab.NodeSpec{})
	first, other := l.AddNodes(2, lab.NodeSpec{Group: "zone-a", Spot: true}), l.AddNode(lab.NodeSpec{Group: "zone-b"})
	occupy(l.Cluster, 50*time.Second, first...)
	occupy(l.Cluster, quick, other)
	reclaim(l, first...)
	l.Await("both places to be taken", func() bool { return marks(first[0]) != "" && marks(first[1]) != "" && l.Function.Usage().Running == 2 })

	l.Cloud.ScaleIn(other.ID)

	if action := other.AwaitHook("lastcall"); action.Outcome != cloud.Completed {
		t.Errorf("the hook has %s, and the pods' fates are %v", action.Outcome, other.Fates())
	}
}
