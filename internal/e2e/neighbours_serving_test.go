package e2e

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

func TestPodThatTurnsReadyInMidDrainIsReplacedFirst(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Run(kube.Workload{Name: "web", On: node.Name, Start: 6 * time.Second, Stop: quick, Grace: 2 * time.Second, MinAvailable: "1", NoWait: true})
	l.Await("the pod to run", func() bool { pods := podsOf(t, l, "web"); return len(pods) == 1 && pods[0].Status.Phase == "Running" })

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 45*time.Second)

	if r := awaitFinish(l, node); r.Outcome != report.Drained {
		t.Errorf("got %s with %+v", r.Outcome, r.Pods)
	}
	wantNoGap(t, l, "web", 1)
}

func TestPauseDoesNotUseUpTheWaitForASuccessor(t *testing.T) {
	const patience = 8 * time.Second
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "db", Kind: kube.StatefulSet, Replicas: 2, On: node.Name, Start: time.Second, Stop: quick,
		Annotations: map[string]string{"lastcall/successor-wait": patience.String()}})
	patchNode(t, l, node, `{"metadata":{"annotations":{"lastcall/pause":"true"}}}`)
	l.Cloud.ScaleIn(node.ID)
	awaitLogged(l, "pod blocked", "paused")
	time.Sleep(patience)

	patchNode(t, l, node, `{"metadata":{"annotations":{"lastcall/pause":null}}}`)

	awaitCompleted(t, node)
	wantNoGap(t, l, "db", 1)
}

func TestCopiedAnnotationOfADetachedPodLoosensNoBudget(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "db", Kind: kube.StatefulSet, On: node.Name, Stop: quick, MinAvailable: "1",
		Annotations: map[string]string{"lastcall/replica-set": "web-5d4f8c7b9"}})

	l.Cloud.ScaleIn(node.ID)

	l.Await("a block or the pod's end", func() bool { return len(l.Logged("pod blocked")) > 0 || node.Fates()[""] == 0 })
	wantFates(t, node, fates{"": 1})
	wantWaiting(t, l, node)
}

func TestPauseOfAGroupHoldsWhileItsTagsCannotBeRead(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "job", Kind: kube.BarePods, On: node.Name, Stop: quick})
	l.Cloud.UpdateGroup("workers", func(g *cloud.Group) { g.Tags["lastcall:pause"] = "true" })
	lift := l.Cloud.Inject(cloud.Fault{Action: "autoscaling:DescribeAutoScalingGroups", Kind: cloud.Throttle})

	l.Cloud.ScaleIn(node.ID)

	l.Await("a block or the pod's end", func() bool { return len(l.Logged("pod blocked")) > 0 || node.Fates()[""] == 0 })
	wantFates(t, node, fates{"": 1})
	l.Cloud.UpdateGroup("workers", func(g *cloud.Group) { delete(g.Tags, "lastcall:pause") })
	lift()
	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
}

func TestJobWaitOfANamespaceCountsThoughItIsListedSlowly(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	patch := []byte(`{"metadata":{"annotations":{"lastcall/job-wait":"1h"}}}`)
	if _, err := l.Client.CoreV1().Namespaces().Patch(t.Context(), l.Namespace, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		t.Fatal(err)
	}
	l.Run(kube.Workload{Name: "batch", Kind: kube.Job, On: node.Name, Stop: quick})
	l.Proxy.Inject(kube.Fault{Resource: "namespaces", Delay: time.Second})

	l.Cloud.ScaleIn(node.ID)

	l.Await("a wait or the pod's end", func() bool { return len(l.Logged("pod waiting")) > 0 || node.Fates()[""] == 0 })
	wantFates(t, node, fates{"": 1})
}

func TestLastReplicaOfAFullClusterOutlastsWhatOthersDo(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		deployment, node string
		replicas         int
	}{
		"a rollout":    {`{"spec":{"template":{"metadata":{"annotations":{"version":"2"}}}}}`, `{}`, 2},
		"a scale-down": {`{"spec":{"replicas":1}}`, `{}`, 1},
		"an uncordon":  {`{}`, `{"spec":{"unschedulable":false,"taints":null}}`, 2},
	} {
		t.Run(name, func(t *testing.T) {
			l := deploy(t, lab.Options{})
			l.AddGroup("workers")
			node := l.AddNode(lab.NodeSpec{Group: "workers"})
			l.Run(kube.Workload{Name: "web", Replicas: 2, Start: time.Second, Stop: quick})
			l.Cloud.ScaleIn(node.ID)
			awaitLogged(l, "pod blocked", "cannot be scheduled")

			patchNode(t, l, node, c.node)
			if _, err := l.Client.AppsV1().Deployments(l.Namespace).Patch(t.Context(), "web", types.MergePatchType, []byte(c.deployment), metav1.PatchOptions{}); err != nil {
				t.Fatal(err)
			}
			time.Sleep(6 * time.Second) // The drain reads the owners again, and mends its marks.
			l.AddNode(lab.NodeSpec{})

			wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
			wantNoGap(t, l, "web", 1)
			awaitWhole(t, l, "web", c.replicas)
		})
	}
}

func TestPodThatCannotBeGivenBackKeepsServing(t *testing.T) {
	l := deploy(t, lab.Options{})
	node := l.AddNode(lab.NodeSpec{})
	l.Run(kube.Workload{Name: "web", Start: 3 * time.Second, Stop: quick})
	event := scheduleFor(l, "system-reboot", time.Now().Add(50*time.Minute), node)
	awaitLogged(l, "pod blocked", "cannot be scheduled")
	withPolicy(t, l, kube.Policy{Resource: "pods", Message: "no new labels",
		Expression: "oldObject == null || 'pod-template-hash' in oldObject.metadata.labels || !('pod-template-hash' in object.metadata.labels)"})

	l.Cloud.CancelMaintenance(event)

	awaitMarks(l, node, "")
	awaitHandled(l)
	wantNoGap(t, l, "web", 1)
}
