package replace

import (
	"context"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/retry"
)

// Annotation opts a pod or a namespace in. A pod's own value wins.
const Annotation = "lastcall/replace-first"

// Every pod waits briefListing to learn whether its namespace has opted in. Only
// one whose namespace binds the role for replacing waits longListing.
const briefListing, longListing = 250 * time.Millisecond, 5 * time.Second

// Asks reads the annotation, and reports whether it has a value at all.
func Asks(object metav1.Object) (asks, set bool) {
	asks, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(object.GetAnnotations()[Annotation])))
	return asks, err == nil
}

// Wants reports whether the pod has opted in. A namespace speaks only for the
// kinds of pod that serve.
func Wants(pod *corev1.Pod, namespaceAsks bool) bool {
	if asks, set := Asks(pod); set || isDetached(pod) {
		return asks || isDetached(pod)
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	return namespaceAsks && owner != nil && (owner.Kind == "ReplicaSet" || owner.Kind == "StatefulSet")
}

// ListNamespaces learns which have opted in. Call it once, beside the drain. It
// retries until ctx ends, and after an error only a pod's own annotation counts.
func (r *Replacer) ListNamespaces(ctx context.Context) error {
	defer close(r.listed)
	return retry.Do(ctx, func(ctx context.Context) error {
		_, err := cluster.Namespaces.List(ctx, r.client, cluster.Query[*corev1.Namespace]{Quick: true, Keep: func(n *corev1.Namespace) bool {
			if asks, _ := Asks(n); asks {
				r.optedIn[n.Name] = true
			}
			return false
		}})
		if apierrors.IsForbidden(err) {
			return declined("%w", err)
		}
		return err
	}, ErrDeclined)
}

// Wanted reports whether the pod serves and has opted in, or is detached. Until
// the namespaces are listed, it takes each to have opted in.
func (r *Replacer) Wanted(pod *corev1.Pod) bool {
	namespaceAsks := true
	select {
	case <-r.listed:
		namespaceAsks = r.optedIn[pod.Namespace]
	default:
	}
	return isDetached(pod) || drain.IsReady(pod) && Wants(pod, namespaceAsks)
}

// confirmWanted settles what Wanted may have assumed.
func (r *Replacer) confirmWanted(ctx context.Context, pod *corev1.Pod) bool {
	if Wants(pod, false) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, longListing)
	defer cancel()
	select {
	case <-r.listed:
		return r.Wanted(pod)
	case <-time.After(briefListing):
	}
	// Without the role this is forbidden, whether or not the ReplicaSet exists.
	probe := r.probes.DoChan(pod.Namespace, func() (any, error) {
		return cluster.ReplicaSets.Get(ctx, r.client, pod.Namespace, metav1.GetControllerOfNoCopy(pod).Name)
	})
	for {
		select {
		case <-r.listed:
			return r.Wanted(pod)
		case answer := <-probe:
			if apierrors.IsForbidden(answer.Err) {
				return false
			}
		case <-ctx.Done():
			return false
		}
	}
}
