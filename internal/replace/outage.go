package replace

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/feed"
)

// Outage is how long a workload had no Ready replica.
type Outage struct {
	Down time.Duration
	// Ongoing means that it still has none, so that Down is a lower bound.
	Ongoing bool
}

// Covered reports whether the workload was known to stay up when the pod was let go.
func (r *Replacer) Covered(pod *corev1.Pod) bool {
	_, covered := r.covered.Load(pod.UID)
	return covered || workloadOf(pod) == "" || runsToCompletion(pod) || drain.TierOf(pod) == drain.Daemons
}

// Outage follows the workload of a pod that is stopping, until it has a Ready replica on another
// node or ctx ends. Once drained is closed, it also gives up unless a successor is starting.
func (r *Replacer) Outage(ctx context.Context, pod *corev1.Pod, drained <-chan struct{}) (o Outage) {
	pods, stop := cluster.Pods.Follow(ctx, r.client, replicasOf(pod))
	defer stop()
	var giveUp <-chan time.Time
	for last, overdue := time.Now(), false; ; {
		view := pods.View()
		replicas := slices.DeleteFunc(view.Items, func(p *corev1.Pod) bool { return workloadOf(p) != workloadOf(pod) })
		if view.State == feed.Live {
			o.Ongoing = !slices.ContainsFunc(replicas, drain.IsReady)
		}
		elsewhere := slices.DeleteFunc(replicas, func(p *corev1.Pod) bool {
			return p.Spec.NodeName == pod.Spec.NodeName || p.Spec.NodeName == "" || p.DeletionTimestamp != nil
		})
		if slices.ContainsFunc(elsewhere, drain.IsReady) || overdue && len(elsewhere) == 0 || ctx.Err() != nil {
			return o
		}
		select {
		case <-view.Changed:
		case <-drained:
			drained, giveUp = nil, time.After(time.Second)
		case <-giveUp:
			overdue = true
		case <-ctx.Done():
		}
		now := time.Now()
		if o.Ongoing {
			o.Down += now.Sub(last)
		}
		last = now
	}
}
