package handler

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/retry"
)

// keepsTraffic reports whether leaving the load balancers could cut a pod's traffic.
func (v *visit) keepsTraffic(ctx context.Context) bool {
	s := v.claim.state(time.Now())
	if s.Action != config.Evict || !s.Began.IsZero() || s.Terms.Dying || !v.settings.ExcludeFromLoadBalancers {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, glance/4)
	defer cancel()
	services, err := v.client.LocalServices(ctx)
	return err != nil || len(services) > 0
}

// releaseTraffic takes the node out of its load balancers once no pod that is kept
// serving depends on them.
func (v *visit) releaseTraffic(ctx context.Context) {
	var services []*corev1.Service
	err := retry.Do(ctx, func(ctx context.Context) (err error) {
		services, err = v.client.LocalServices(ctx)
		return err
	})
	if err == nil {
		err = v.pods.Until(ctx, func(pods []*corev1.Pod) bool {
			return !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return servesLocally(pod, services) })
		})
	}
	if err == nil {
		_ = v.edit(ctx, func(s *state) { s.KeepTraffic = false }) // The next pursuit tries again.
	}
}

func servesLocally(pod *corev1.Pod, services []*corev1.Service) bool {
	return drain.IsReady(pod) && drain.TierOf(pod) != drain.Daemons && slices.ContainsFunc(services, func(s *corev1.Service) bool {
		return s.Namespace == pod.Namespace && labels.SelectorFromSet(s.Spec.Selector).Matches(labels.Set(pod.Labels))
	})
}
