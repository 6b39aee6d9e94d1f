package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

const (
	day                   = 24 * time.Hour
	drainedForMaintenance = "cordon excluded record scheduled-maintenance"
)

// scheduleFor has AWS Health name the nodes in one event, with no end to its window.
func scheduleFor(l *lab.Lab, code string, notBefore time.Time, nodes ...*lab.Node) string {
	m := cloud.Maintenance{Code: code, NotBefore: notBefore}
	for _, node := range nodes {
		m.Instances = append(m.Instances, node.ID)
	}
	return l.Cloud.ScheduleMaintenance(m)
}

func withLocalData(pod *corev1.PodTemplateSpec) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch", EmptyDir: &corev1.EmptyDirVolumeSource{}})
}

func TestMaintenanceIsFollowedForEachInstanceAsItMovesAndIsCancelled(t *testing.T) {
	l := deploy(t, lab.Options{})
	ours, other := l.AddNodes(2, lab.NodeSpec{}), l.AddNode(lab.NodeSpec{Unmanaged: true})
	occupy(l.Cluster, quick, ours[0], ours[1], other)
	want := func(marks string, fate kube.Fate) {
		t.Helper()
		awaitHandled(l)
		for _, node := range ours {
			wantMarks(t, node, marks)
			wantFates(t, node, fates{fate: 1})
		}
		wantMarks(t, other, "")
	}

	event := scheduleFor(l, "system-reboot", time.Now().Add(7*day), other, ours[0], ours[1])
	want("record", "")
	if announced := l.Logged("notice announced"); len(announced) != 2 {
		t.Errorf("the announcements are %v", announced)
	}
	l.Cloud.MoveMaintenance(event, time.Now().Add(30*time.Minute), time.Time{})
	want(drainedForMaintenance, kube.Clean)
	l.Cloud.MoveMaintenance(event, time.Now().Add(3*day), time.Time{})
	want("record", kube.Clean)
	l.Cloud.MoveMaintenance(event, time.Now().Add(20*time.Minute), time.Now().Add(time.Hour))
	want(drainedForMaintenance, kube.Clean)
	l.Cloud.CancelMaintenance(event)
	want("", kube.Clean)
}

func TestRetirementNamesLocalDataAndDrainsADayBefore(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(
		kube.Workload{Name: "cache", Kind: kube.BarePods, On: node.Name, Stop: quick, EditPod: withLocalData},
		kube.Workload{Name: "stateless", Kind: kube.BarePods, On: node.Name, Stop: quick},
	)

	event := scheduleFor(l, "instance-retirement", time.Now().Add(14*day), node)
	awaitOutcome(l, node, report.Announced)
	text := kubeEvents(t, l, "default", node.Name)["ScheduledEvent"].Message
	if !strings.Contains(text, l.Namespace+"/cache-0") || strings.Contains(text, "stateless") {
		t.Errorf("the announcement is %q", text)
	}
	wantMarks(t, node, "record")

	due := time.Now().Add(5 * time.Second).Truncate(time.Second)
	l.Cloud.MoveMaintenance(event, due.Add(day), time.Time{})
	l.StartSweep(2 * time.Second)

	l.Await("the pods to leave", func() bool { return node.Fates()[kube.Clean] == 2 })
	for _, pod := range node.Pods() {
		if pod.Told.Before(due) {
			t.Errorf("%s was told %v early", pod.Name, due.Sub(pod.Told))
		}
	}
}

func TestNoticesWithTimeToSpareDrainOneNodeOfAGroupAtATime(t *testing.T) {
	options := lab.Options{Parameters: parameters{"RebalanceAction": "drain", "ParkAfter": "5m"}, Patience: 2 * time.Minute}
	l, recommended := start(t, options, lab.NodeSpec{Spot: true})
	scheduled := l.AddNodes(2, lab.NodeSpec{Group: "workers"})
	occupy(l.Cluster, 2*time.Second, recommended, scheduled[0], scheduled[1])

	scheduleFor(l, "instance-reboot", time.Now().Add(50*time.Minute), scheduled...)
	l.Cloud.RecommendRebalance(recommended.ID)

	for _, node := range append(scheduled, recommended) {
		awaitOutcome(l, node, report.Drained)
	}
	pods := slices.SortedFunc(slices.Values(l.Pods("")), func(a, b kube.Pod) int { return a.Told.Compare(b.Told) })
	if pods[1].Told.Before(pods[0].Exited) || pods[2].Told.Before(pods[1].Exited) {
		t.Errorf("the drains overlap: %+v", pods)
	}
}

func TestRebootOverridesNoBudget(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "5s", "BudgetPatience": "1s"}}, lab.NodeSpec{})
	l.LoseWatcher()
	l.Run(blocked("db", node))

	scheduleFor(l, "system-reboot", time.Now().Add(3*time.Second), node)

	awaitOutcome(l, node, report.Parked) // Not before the window has opened.
	wantMarks(t, node, drainedForMaintenance)
	wantFates(t, node, fates{"": 1})
}

func TestRebootedNodeLosesOurMarksAndKeepsTheOperators(t *testing.T) {
	l := deploy(t, lab.Options{})
	plain, held := l.AddNode(lab.NodeSpec{}), l.AddNode(lab.NodeSpec{})
	patchNode(t, l, held, `{"metadata":{"labels":{"`+corev1.LabelNodeExcludeBalancers+`":"true"}},
		"spec":{"unschedulable":true,"taints":[{"key":"operator","effect":"NoSchedule"}]}}`)
	window := time.Now().Add(2 * time.Second)
	scheduleFor(l, "system-reboot", window, plain, held)
	awaitHandled(l)
	wantMarks(t, plain, drainedForMaintenance)
	wantMarks(t, held, drainedForMaintenance)

	time.Sleep(time.Until(window.Add(time.Second))) // A node's conditions have whole seconds.
	l.Cloud.RebootInstance(plain.ID)
	l.Cloud.RebootInstance(held.ID)
	sweepUntil(t, l, plain, "")
	sweepUntil(t, l, held, "cordon excluded")

	sweepOnce(t, l) // EC2 still lists the event.
	wantMarks(t, plain, "")
	if taints := held.Object().Spec.Taints; !slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == "operator" }) {
		t.Errorf("the taints are %v", taints)
	}
}
