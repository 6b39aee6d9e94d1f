package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

// quorum is three pods that their budget never lets go, and that nothing replaces.
func quorum(on *lab.Node) kube.Workload {
	return kube.Workload{Name: "quorum", Kind: kube.BarePods, Replicas: 3, On: on.Name, Stop: time.Second, Grace: time.Hour, MinAvailable: "3"}
}

// wantOneAtATime fails unless each pod had its whole grace, and was told after
// notBefore and after the one before it had gone.
func wantOneAtATime(t *testing.T, pods []kube.Pod, notBefore time.Time) {
	t.Helper()
	for _, pod := range slices.SortedFunc(slices.Values(pods), func(a, b kube.Pod) int { return a.Told.Compare(b.Told) }) {
		if pod.Told.Before(notBefore) || pod.Fate != kube.Clean || pod.Grace != time.Hour {
			t.Errorf("with its turn at %v: %+v", notBefore, pod)
		}
		notBefore = pod.Exited
	}
}

// wantParked waits for the first answer about the node, which must leave it to the sweep.
func wantParked(t *testing.T, l *lab.Lab, node *lab.Node) {
	t.Helper()
	// If the node was adopted, its own event yields, and the carrier parks it.
	if r := awaitAnswer(l, node); r.Outcome == report.HandedOver {
		awaitOutcome(l, node, report.Parked)
	} else if r.Outcome != report.Parked {
		t.Fatalf("the drain was not parked: %+v", r)
	}
}

func TestTeardownMakesBudgetsGiveWayOnePodAtATime(t *testing.T) {
	t.Parallel()
	const patience = 3 * time.Second
	gpu := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "gpu", Operator: corev1.NodeSelectorOpExists}}}
	for name, c := range map[string]struct {
		otherNode string // the patch for a node outside the group
		pod       func(*corev1.PodTemplateSpec)
		cluster   string
	}{
		"the cluster is being deleted": {otherNode: `{}`, cluster: "DELETING"},
		"the other node is tainted":    {otherNode: `{"spec":{"taints":[{"key":"dedicated","effect":"NoSchedule"}]}}`},
		"pods select the group":        {otherNode: `{}`, pod: func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector["gpu"] = "true" }},
		"pods require the group": {otherNode: `{}`, pod: func(p *corev1.PodTemplateSpec) {
			p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{gpu}},
			}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			l := deploy(t, lab.Options{Parameters: parameters{"TeardownDeadline": patience.String(), "ParkAfter": "1h"}})
			l.AddGroup("gpu")
			node := l.AddNode(lab.NodeSpec{Group: "gpu", Labels: map[string]string{"gpu": "true"}})
			patchNode(t, l, l.AddNode(lab.NodeSpec{}), c.otherNode)
			pods := quorum(node)
			pods.EditPod = c.pod
			l.Run(pods)

			if c.cluster == "" {
				l.Cloud.DeleteGroup("gpu")
			} else {
				l.Cloud.UpdateCluster(l.Name, func(k *cloud.Cluster) { k.Status = c.cluster })
				l.Cloud.ScaleIn(node.ID)
			}

			action := awaitCompleted(t, node)
			wantOneAtATime(t, node.Pods(), action.Started.Add(patience))
			if r := awaitFinish(l, node); r.Pods.Overridden != 3 || !r.Times.Deadline.Equal(action.Started.Add(action.Hook.Global).Truncate(time.Second)) {
				t.Errorf("the result is %+v, with %+v", r, r.Pods)
			}
		})
	}
}

func TestTeardownTakesAQuorumOnSeveralNodesOnePodAtATime(t *testing.T) {
	l := deploy(t, lab.Options{Parameters: parameters{"TeardownDeadline": "3s", "ParkAfter": "1h"}})
	l.AddGroup("workers")
	nodes := l.AddNodes(3, lab.NodeSpec{Group: "workers"})
	for i, node := range nodes {
		member := kube.Workload{Name: "member-" + node.ID, Kind: kube.BarePods, On: node.Name, Stop: 2 * time.Second, Grace: time.Hour}
		if i == 0 {
			member.Name, member.MinAvailable = "quorum", "3"
		}
		l.Run(member)
		label := []byte(`{"metadata":{"labels":{"app":"quorum"}}}`)
		if _, err := l.Client.CoreV1().Pods(l.Namespace).Patch(t.Context(), member.Name+"-0", types.MergePatchType, label, metav1.PatchOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	began := time.Now()

	l.Cloud.DeleteGroup("workers")

	for _, node := range nodes {
		awaitCompleted(t, node)
	}
	wantOneAtATime(t, l.Pods(""), began.Add(3*time.Second))
}

func TestTeardownOfTheOnlyGroupEndsThoughItsDrainsPark(t *testing.T) {
	l := deploy(t, lab.Options{Parameters: parameters{"TeardownDeadline": "10m", "ParkAfter": "4s"}})
	l.LoseWatcher()
	l.AddGroup("workers")
	nodes := l.AddNodes(3, lab.NodeSpec{Group: "workers"})
	for _, node := range nodes {
		l.Run(blocked("db-"+node.ID, node))
	}

	l.Cloud.DeleteGroup("workers")

	for _, node := range nodes {
		wantParked(t, l, node)
	}
	l.Await("each drain to see the teardown", func() bool {
		sweepOnce(t, l) // The first looks may come before the other nodes are cordoned.
		return !slices.ContainsFunc(nodes, func(node *lab.Node) bool { return len(loggedAbout(l, node, "teardown seen")) == 0 })
	})
	for _, node := range nodes {
		wantFates(t, node, fates{"": 1})
		age(t, l, node, 10*time.Minute)
	}
	l.StartSweep(2 * time.Second)
	for _, node := range nodes {
		awaitCompleted(t, node)
		wantFates(t, node, fates{kube.Clean: 1})
	}
}

func TestGroupGoingToZeroKeepsItsBudgetsWhilePodsHaveSomewhereToGo(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"TeardownDeadline": "1s", "ParkAfter": "4s"}}, lab.NodeSpec{})
	l.Run(blocked("db", node))

	l.Cloud.DeleteGroup("workers")

	wantParked(t, l, node)
	wantWaiting(t, l, node)
	wantFates(t, node, fates{"": 1})
}

func TestBlueKeepsItsBudgetsWhileGreenIsOnItsWay(t *testing.T) {
	t.Parallel()
	for name, promise := range map[string]func(*lab.Lab){
		"green boots":            func(l *lab.Lab) { l.Launch(lab.NodeSpec{Group: "green", Boot: kube.Never}) },
		"green has not launched": func(l *lab.Lab) { l.Cloud.UpdateGroup("green", func(g *cloud.Group) { g.Desired = 1 }) },
	} {
		t.Run(name, func(t *testing.T) {
			l := deploy(t, lab.Options{Parameters: parameters{"TeardownDeadline": "1s", "ParkAfter": "4s"}})
			l.AddGroup("blue")
			l.AddGroup("green")
			blue := l.AddNode(lab.NodeSpec{Group: "blue"})
			l.Run(kube.Workload{Name: "quorum", Replicas: 3, Stop: quick, MaxUnavailable: "1"})
			promise(l)

			l.Cloud.ScaleIn(blue.ID)

			wantParked(t, l, blue)
			sweepOnce(t, l)
			wantFates(t, blue, fates{"": 2, kube.Clean: 1})

			l.AddNode(lab.NodeSpec{Group: "green"})
			l.StartSweep(2 * time.Second)

			wantHooksDeadline(t, l, blue)
			wantNoGap(t, l, "quorum", 2)
		})
	}
}

func TestTeardownCutsNoGraceAndIsCalledOffWhenANodeTurnsUp(t *testing.T) {
	l := deploy(t, lab.Options{Parameters: parameters{"ParkAfter": "1h"}})
	l.AddGroup("workers")
	node := l.AddNode(lab.NodeSpec{Group: "workers"})
	l.Run(blocked("db", node), kube.Workload{Name: "batch", Kind: kube.BarePods, On: node.Name, Stop: kube.Never, Grace: time.Hour})
	l.Cloud.ScaleIn(node.ID)
	l.Await("the teardown", func() bool { return len(l.Logged("teardown seen")) == 1 && !l.Pods("batch")[0].Told.IsZero() })

	l.AddNode(lab.NodeSpec{})

	l.Await("its end", func() bool { return len(l.Logged("teardown called off")) == 1 })
	batch, err := l.Client.CoreV1().Pods(l.Namespace).Get(t.Context(), "batch-0", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	if grace := *batch.DeletionGracePeriodSeconds; grace != 3600 {
		t.Errorf("an hour of grace was cut to %d s", grace)
	}
	wantFates(t, node, fates{"": 2})
	wantWaiting(t, l, node)
}
