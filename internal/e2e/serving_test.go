package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

func recreate(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }

func oneOnEachNode(p *corev1.PodTemplateSpec) {
	p.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
}

func reclaim(l *lab.Lab, nodes ...*lab.Node) {
	for _, node := range nodes {
		l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	}
}

func awaitLogged(l *lab.Lab, message, reason string) {
	l.Await(message+": "+reason, func() bool { return strings.Contains(fmt.Sprint(l.Logged(message)), reason) })
}

func TestWorkloadsKeepAReadyReplicaByDefault(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	workloads := []kube.Workload{
		{Name: "one"},
		{Name: "three", Replicas: 3},
		{Name: "shut", MinAvailable: "1"},
		{Name: "lenient", MaxUnavailable: "1"},
		{Name: "recreate", Replicas: 2, EditDeployment: recreate},
		{Name: "stateful", Replicas: 2, Kind: kube.StatefulSet},
	}
	for i := range workloads {
		workloads[i].On, workloads[i].Start, workloads[i].Stop = node.Name, time.Second, quick
	}
	l.Run(workloads...)

	plan := fmt.Sprint(l.Invoke(`{"lastcall":"plan","instance":"` + node.ID + `"}`)["plan"])
	if wantNoWrites(t, l); strings.Count(plan, "replaceFirst:true") != 4 || strings.Count(plan, "waits:") != 6 {
		t.Errorf("the plan is %s", plan)
	}
	reclaim(l, node)

	if pods := awaitOutcome(l, node, report.Drained).Pods; pods.Evicted != 10 || len(pods.Notes) > 0 {
		t.Errorf("got %+v", pods)
	}
	for _, w := range workloads {
		wantNoGap(t, l, w.Name, 1)
		awaitWhole(t, l, w.Name, max(w.Replicas, 1))
	}
	if one := l.Pods("one"); one[0].Told.Sub(one[1].Ready) < time.Second {
		t.Errorf("the old pod was told before the new one could get traffic: %+v", one)
	}
}

func TestTwoNodesAtOnceKeepAReplicaBetweenThem(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]kube.Kind{"Deployment": kube.Deployment, "StatefulSet": kube.StatefulSet} {
		t.Run(name, func(t *testing.T) {
			l := deploy(t, lab.Options{})
			nodes := l.AddNodes(2, lab.NodeSpec{Spot: true})
			l.Run(kube.Workload{Name: "web", Kind: kind, Replicas: 2, Start: 2 * time.Second, Stop: quick, EditPod: oneOnEachNode})
			l.AddNodes(2, lab.NodeSpec{})

			reclaim(l, nodes...)

			for _, node := range nodes {
				awaitOutcome(l, node, report.Drained)
			}
			wantNoGap(t, l, "web", 1)
		})
	}
}

func TestSparePodOfAFullClusterGoesAtOnceAndTheLastWaitsForItsNode(t *testing.T) {
	l := deploy(t, lab.Options{})
	node := l.AddNode(lab.NodeSpec{Spot: true})
	l.Run(kube.Workload{Name: "web", Replicas: 2, Stop: quick})

	reclaim(l, node)

	awaitLogged(l, "pod blocked", "cannot be scheduled: 0/")
	l.Await("the spare pod", func() bool { return node.Fates()[kube.Clean] == 1 })
	l.AddNode(lab.NodeSpec{})
	awaitOutcome(l, node, report.Drained)
	wantNoGap(t, l, "web", 1)
}

func TestPodThatCannotBeDoubledWaitsOnlyForANodeThatIsComing(t *testing.T) {
	t.Parallel()
	for _, coming := range []bool{false, true} {
		t.Run(fmt.Sprint("coming=", coming), func(t *testing.T) {
			l := deploy(t, lab.Options{})
			l.AddGroup("workers")
			node := l.AddNode(lab.NodeSpec{Group: "workers"})
			l.Run(kube.Workload{Name: "db", Kind: kube.StatefulSet, Stop: quick})
			launched := time.Now()
			if coming {
				l.Launch(lab.NodeSpec{Group: "workers", Boot: 12 * time.Second})
				l.Cloud.UpdateGroup("workers", func(g *cloud.Group) { g.Desired = 2 }) // Leaving takes one off.
			}

			l.Cloud.ScaleIn(node.ID)

			awaitCompleted(t, node)
			if told := node.Pods()[0].Told.Sub(launched); coming && told < 12*time.Second || !coming && len(l.Logged("pod waiting")) > 0 {
				t.Errorf("the pod was told after %v", told)
			}
		})
	}
}

func TestWaitForASuccessorIsBoundedAndCostsNoGrace(t *testing.T) {
	l := deploy(t, lab.Options{Parameters: parameters{"SuccessorWait": "5s"}})
	l.AddGroup("workers")
	hooked := l.AddNode(lab.NodeSpec{Group: "workers"})
	l.Run(kube.Workload{Name: "web", Stop: quick, EditPod: func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector[corev1.LabelHostname] = hooked.Name }})
	spot := l.AddNode(lab.NodeSpec{Spot: true})
	l.Run(kube.Workload{Name: "slow", On: spot.Name, Stop: quick, Grace: 10 * time.Minute})

	l.Cloud.ScaleIn(hooked.ID)
	reclaim(l, spot)

	if pods := awaitOutcome(l, hooked, report.Drained).Pods; !strings.Contains(fmt.Sprint(pods.Notes), "unreplaced") {
		t.Errorf("got %+v", pods)
	}
	if awaitOutcome(l, spot, report.Drained); spot.Pods()[0].Grace < 90*time.Second {
		t.Errorf("the wait cut the grace: %+v", spot.Pods()[0])
	}
}

func TestRetirementOfEveryNodeDrainsOnlyIntoRoom(t *testing.T) {
	l := deploy(t, lab.Options{Parameters: parameters{"ParkAfter": "5m"}})
	nodes := l.AddNodes(3, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "web", Replicas: 3, Stop: quick, EditPod: oneOnEachNode}, kube.Workload{Name: "db", Kind: kube.StatefulSet, Replicas: 3, CPU: "10", Stop: quick})

	scheduleFor(l, "instance-retirement", time.Now().Add(20*time.Hour), nodes...)

	awaitLogged(l, "pod blocked", "no other node has room")
	awaitLogged(l, "pod blocked", "cannot be scheduled")
	if slices.ContainsFunc(l.Pods(""), func(p kube.Pod) bool { return !p.Told.IsZero() }) {
		t.Errorf("a pod was told with nowhere to go: %+v", l.Pods(""))
	}
	l.AddNodes(3, lab.NodeSpec{})
	for _, node := range nodes {
		awaitOutcome(l, node, report.Drained)
	}
}

func TestCriticalPodUnderABudgetDoesNotWaitForABlockedWorkload(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Run(blocked("db", node), kube.Workload{Name: "dns", Replicas: 2, On: node.Name, Start: time.Second, Stop: quick, MaxUnavailable: "1",
		EditPod: func(p *corev1.PodTemplateSpec) { p.Spec.PriorityClassName = "system-cluster-critical" }})

	began := time.Now()
	reclaim(l, node)

	l.Await("both to move", func() bool { return node.Fates()[kube.Clean] == 2 })
	if wantNoGap(t, l, "dns", 1); time.Since(began) > 50*time.Second {
		t.Errorf("they waited for their tier: %+v", l.Pods("dns"))
	}
}

func TestWorkThatAnEvictionWouldDestroyMayFinish(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: time.Minute})
	protected := map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
	job := func(name string, retries int32, annotations map[string]string) kube.Workload {
		return kube.Workload{Name: name, Kind: kube.Job, On: node.Name, Run: 25 * time.Second, Stop: quick, Annotations: annotations,
			EditJob: func(j *batchv1.Job) { j.Spec.BackoffLimit = &retries }}
	}
	l.Run(job("once", 0, nil), job("protected", 3, protected), job("asks", 3, map[string]string{"lastcall/job-wait": "1h"}), job("retries", 3, nil),
		kube.Workload{Name: "service", On: node.Name, Stop: quick, Annotations: protected})

	l.Cloud.ScaleIn(node.ID)

	awaitCompleted(t, node)
	for _, pod := range node.Pods() {
		if evicted := pod.Workload == "retries" || pod.Workload == "service"; pod.Told.IsZero() == evicted || pod.Fate != kube.Clean {
			t.Errorf("got %+v", pod)
		}
	}
}
