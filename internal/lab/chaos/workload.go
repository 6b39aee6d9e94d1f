package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab/kube"
)

// The kinds of workload.
const (
	free      = "free"      // no budget
	rolling   = "rolling"   // a budget lets one pod go at a time
	blocked   = "blocked"   // a budget lets none go
	leisurely = "leisurely" // the same, with a grace that is most of the notice
	stubborn  = "stubborn"  // ignores SIGTERM
	replaced  = "replaced"  // asks for replacement first

	// These come only with neighbours.
	batch    = "batch"    // a Job that succeeds after a while
	stateful = "stateful" // a StatefulSet with volumes and a budget
	homeless = "homeless" // there is no room for its successor until the neighbours relent
	cramped  = "cramped"  // asks for replacement first, but its anti-affinity keeps the successor out
	pinned   = "pinned"   // its template names the node
	operated = "operated" // a budget lets none go, and the operator moves it
)

// filler takes all of the refuge's CPU.
const filler = "filler"

// workload runs on the actor's node, and moves to the refuge and nowhere else.
func (a *actor) workload(kind string) kube.Workload {
	w := kube.Workload{Name: kind + "-" + a.ID, On: a.Name, Start: 300 * time.Millisecond, Stop: time.Second, Grace: 2*time.Second + a.leeway/3}
	replaceFirst := map[string]string{"lastcall/replace-first": "true"}
	switch kind {
	case free:
		w.Kind, w.Replicas = kube.BarePods, 2
	case rolling:
		w.Replicas, w.MaxUnavailable = 2, "1"
	case blocked:
		w.Kind, w.MinAvailable = kube.BarePods, "1"
	case leisurely:
		w.Kind, w.MinAvailable, w.Grace = kube.BarePods, "1", 25*time.Second+a.slack()
	case stubborn:
		w.Kind, w.Stop, w.Grace = kube.BarePods, kube.Never, 2*time.Second
	case replaced:
		w.MinAvailable, w.Annotations = "1", replaceFirst
	case batch:
		w.Kind, w.Run = kube.Job, 40*time.Second
	case stateful:
		w.Kind, w.Replicas, w.MaxUnavailable, w.Volume = kube.StatefulSet, 2, "1", true
	case homeless:
		w.CPU = "100m"
	case cramped:
		w.Annotations = replaceFirst
	case operated:
		w.MaxUnavailable = "0"
	}
	if w.Kind != kube.BarePods {
		w.EditPod = func(pod *corev1.PodTemplateSpec) { a.place(kind, pod) }
	}
	a.graces[w.Name] = w.Grace
	return w
}

func (a *actor) place(kind string, pod *corev1.PodTemplateSpec) {
	pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
			{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{a.Name, a.refuge.Name}},
		}}},
	}
	switch kind {
	case pinned:
		pod.Spec.NodeName = a.Name
	case cramped:
		pod.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels}, TopologyKey: corev1.LabelOSStable},
		}}
	}
}

// liftBudgets lets a parked drain end. Any budget could hold it for long: an
// eviction that is cut off halfway uses up an allowance for two minutes. The
// operator's stays, since no drain has to get past that one.
func liftBudgets(ctx context.Context, a *actor) {
	for _, a := range a.withTwin() {
		for _, kind := range a.workloads {
			if kind != operated {
				remove(ctx, a.Client.PolicyV1().PodDisruptionBudgets(a.Namespace), kind+"-"+a.ID)
			}
		}
	}
}
