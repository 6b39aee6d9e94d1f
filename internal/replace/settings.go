package replace

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/retry"
)

// Every pod waits briefListing for its namespace's annotations. One that is about to be
// detached or runs to completion waits longListing, since the namespace may opt out or set JobWait.
const briefListing, longListing = 250 * time.Millisecond, 5 * time.Second

// SettingsOf applies the annotations of the pod's namespace, and then the pod's own.
func SettingsOf(s config.Settings, namespace map[string]string, pod *corev1.Pod) (config.Settings, []config.Override) {
	s, wide := s.With(config.PodReach, "namespace "+pod.Namespace, namespace)
	s, own := s.With(config.PodReach, "pod "+pod.Namespace+"/"+pod.Name, pod.Annotations)
	return s, append(wide, own...)
}

// ListNamespaces learns their annotations. Call it once, beside the drain. It retries
// until ctx ends, and after an error only a pod's own annotations count.
func (r *Replacer) ListNamespaces(ctx context.Context) error {
	defer close(r.listed)
	return retry.Do(ctx, func(ctx context.Context) (err error) {
		if r.namespaces, err = r.client.Overrides.Get(ctx, 0, r.annotatedNamespaces); apierrors.IsForbidden(err) {
			return retry.Permanent(err)
		}
		return err
	})
}

func (r *Replacer) annotatedNamespaces(ctx context.Context) (map[string]map[string]string, error) {
	annotations := map[string]map[string]string{}
	_, err := cluster.Namespaces.List(ctx, r.client, cluster.Query[*corev1.Namespace]{Quick: true, Keep: func(n *corev1.Namespace) bool {
		if _, overrides := r.settings.With(config.PodReach, "", n.Annotations); len(overrides) > 0 {
			annotations[n.Name] = n.Annotations
		}
		return false
	}})
	return annotations, err
}

// Settings are those in force for the pod, after waiting at most so long for the namespaces.
func (r *Replacer) Settings(ctx context.Context, pod *corev1.Pod, wait time.Duration) (config.Settings, []config.Override) {
	select {
	case <-r.listed:
	case <-time.After(wait):
	case <-ctx.Done():
	}
	select {
	case <-r.listed:
		return SettingsOf(r.settings, r.namespaces[pod.Namespace], pod)
	default:
		return SettingsOf(r.settings, nil, pod)
	}
}
