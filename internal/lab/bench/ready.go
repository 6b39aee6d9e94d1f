package main

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/lab/kube"
)

// readiness is the history of each workload's Ready replicas.
type readiness struct {
	*gauge
	workloads []kube.Workload
}

// watchReady waits until the workloads are whole, and follows them until the trial ends.
func (t *trial) watchReady(workloads ...kube.Workload) readiness {
	r := readiness{follow(t.watchPods(), func(pod *corev1.Pod) (string, int) { return pod.Labels["app"], oneIf(isReady(pod)) }), workloads}
	t.Await("the workloads to be Ready", r.whole)
	return r
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (r readiness) whole() bool {
	return !slices.ContainsFunc(r.workloads, func(w kube.Workload) bool { return r.now(w.Name) < w.Replicas })
}

// outage is for how many seconds the workload has had no Ready replica.
func (r readiness) outage(workload string, start time.Time) float64 {
	return integrate(r.since(workload, start), func(n int) int { return oneIf(n == 0) })
}
