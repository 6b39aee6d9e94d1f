package termination

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/throttle"
)

const balancerPoll = time.Second

// allAttachments is trimmed, because the API cannot select them by node.
var allAttachments = cluster.Query[*storagev1.VolumeAttachment]{Shared: "attachments", Keep: func(a *storagev1.VolumeAttachment) bool {
	a.ObjectMeta, a.Status = metav1.ObjectMeta{UID: a.UID}, storagev1.VolumeAttachmentStatus{}
	return a.Spec.Source.PersistentVolumeName != nil
}}

// awaitsDetach is false unless a hook holds the machine, or DaemonSet pods are to leave afterwards.
func (r *run) awaitsDetach(s Snapshot) bool {
	return s.evicts() && !s.dying() && (s.Verdict.Hooked || r.settings.EvictDaemonSets)
}

// awaitsBalancers is false without the label, since no controller would then take the node out.
func (r *run) awaitsBalancers() bool {
	return r.settings.ExcludeFromLoadBalancers && r.settings.BalancerWait > 0
}

// followDetach starts to read volumes and load balancers while the pods leave.
func (r *run) followDetach(ctx context.Context, s Snapshot) {
	if r.awaitsDetach(s) && r.settings.VolumeWait > 0 && r.eviction.attachments == nil {
		r.eviction.attachments = r.follow(ctx, cluster.Attachments, allAttachments)
	}
	if r.awaitsDetach(s) && r.awaitsBalancers() && !s.Record.KeepTraffic {
		_, _ = r.calls.await(ctx, "load balancers", traced("load balancers", r.untilDeregistered)) // A later phase takes the answer.
	}
}

func (r *run) untilDetached(ctx context.Context, node string, e *eviction) error {
	staying := sync.OnceValue(func() []string { return r.stayingVolumes(ctx, e.pods.View().Items) })
	return e.attachments.Until(ctx, func(attachments []*storagev1.VolumeAttachment) bool {
		return !slices.ContainsFunc(attachments, func(a *storagev1.VolumeAttachment) bool {
			return a.Spec.NodeName == node && !slices.Contains(staying(), *a.Spec.Source.PersistentVolumeName)
		})
	})
}

// stayingVolumes names the volumes that pods still run on. One that cannot be
// looked up is waited for, which errs on the safe side.
func (r *run) stayingVolumes(ctx context.Context, pods []*corev1.Pod) (names []string) {
	for _, pod := range pods {
		if drain.IsFinished(pod) {
			continue
		}
		for _, volume := range pod.Spec.Volumes {
			name := pod.Name + "-" + volume.Name
			if volume.PersistentVolumeClaim != nil {
				name = volume.PersistentVolumeClaim.ClaimName
			} else if volume.Ephemeral == nil {
				continue
			}
			if claim, err := cluster.Claims.Get(ctx, r.client, pod.Namespace, name); err == nil {
				names = append(names, claim.Spec.VolumeName)
			}
		}
	}
	return names
}

// untilDeregistered returns when no load balancer holds the instance. A look-up that fails is no answer.
func (r *run) untilDeregistered(ctx context.Context) error {
	ctx = throttle.Shared(ctx, func() int { return r.invocations(ctx) })
	for warned, fewest := false, math.MaxInt; ; {
		holding, err := r.deps.Balancers(ctx, r.instance.Cluster, r.instance.VPC, r.instance.ID)
		if err == nil && len(holding) == 0 {
			return nil
		}
		if err == nil && len(holding) < fewest {
			fewest = len(holding)
			r.released.Store(new(time.Now()))
		}
		if err != nil && ctx.Err() == nil && !warned {
			warned = true
			r.recorder.Log().Warn("load balancers not looked up", report.KeyError, err)
		}
		if err := retry.Sleep(ctx, balancerPoll); err != nil {
			return err
		}
	}
}

// untilNoLocalTraffic returns when leaving the load balancers would cut off no pod that still serves.
func (r *run) untilNoLocalTraffic(ctx context.Context, e *eviction) error {
	var services []*corev1.Service
	if err := retry.Do(ctx, func(ctx context.Context) (err error) {
		services, err = r.client.LocalServices(ctx)
		return err
	}); err != nil {
		return err
	}
	return e.pods.Until(ctx, func(pods []*corev1.Pod) bool {
		return !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return servesLocally(pod, services) })
	})
}

func servesLocally(pod *corev1.Pod, services []*corev1.Service) bool {
	return drain.IsReady(pod) && drain.TierOf(pod) != drain.Daemons && slices.ContainsFunc(services, func(s *corev1.Service) bool {
		return s.Namespace == pod.Namespace && labels.SelectorFromSet(s.Spec.Selector).Matches(labels.Set(pod.Labels))
	})
}
