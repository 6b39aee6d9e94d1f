package replace

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
)

const (
	hashLabel = appsv1.DefaultDeploymentUniqueLabelKey
	// A detached pod names its ReplicaSet. It also says when it was detached and how
	// many replicas were Ready then, unless an earlier version detached it.
	setAnnotation   = "lastcall/replica-set"
	timeAnnotation  = "lastcall/detached-at"
	readyAnnotation = "lastcall/ready-replicas"
)

// isDetached is false for a pod that another controller has, whatever annotations it was given.
func isDetached(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return pod.Annotations[setAnnotation] != "" && (owner == nil || owner.Kind == "Deployment")
}

// detachedAt is zero if the pod does not say.
func detachedAt(pod *corev1.Pod) time.Time {
	at, _ := time.Parse(time.RFC3339Nano, pod.Annotations[timeAnnotation])
	return at
}

// readyWhenDetached is boundless if the pod does not say.
func readyWhenDetached(pod *corev1.Pod) int {
	n, _ := strconv.Atoi(pod.Annotations[readyAnnotation])
	return cmp.Or(max(n, 0), math.MaxInt)
}

// detach takes the pod out of its ReplicaSet. The Deployment becomes its
// controller, so that it goes with the Deployment, budgets find its scale, and
// kubectl drains it.
func detach(ctx context.Context, c *cluster.Client, pod *corev1.Pod, o owners, ready int) (*corev1.Pod, error) {
	return patch(ctx, c, pod, "Deployment", o.deployment, nil, map[string]any{
		setAnnotation: o.set.Name, timeAnnotation: time.Now().UTC().Format(time.RFC3339Nano), readyAnnotation: strconv.Itoa(ready),
	})
}

// giveBack returns a pod to its ReplicaSet, which then removes whatever is too
// many. If that has gone the pod is deleted, as it would have been along with it.
func giveBack(ctx context.Context, c *cluster.Client, pod *corev1.Pod) error {
	set, err := cluster.ReplicaSets.Get(ctx, c, pod.Namespace, pod.Annotations[setAnnotation])
	switch {
	case err == nil:
		_, err = patch(ctx, c, pod, "ReplicaSet", set, set.Spec.Template.Labels[hashLabel], map[string]any{setAnnotation: nil, timeAnnotation: nil, readyAnnotation: nil})
	case apierrors.IsNotFound(err):
		err = c.Delete(ctx, pod, drain.OwnGrace(pod))
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// patch sets the controller, the hash label and the annotations in one write, so
// that no crash leaves a pod half detached. Nil removes a label or an annotation.
func patch(ctx context.Context, c *cluster.Client, pod *corev1.Pod, kind string, controller metav1.Object, hash any, annotations map[string]any) (*corev1.Pod, error) {
	refs := slices.DeleteFunc(slices.Clone(pod.OwnerReferences), func(r metav1.OwnerReference) bool { return r.Controller != nil && *r.Controller })
	refs = append(refs, metav1.OwnerReference{APIVersion: "apps/v1", Kind: kind, Name: controller.GetName(), UID: controller.GetUID(), Controller: new(true)})
	body, _ := json.Marshal(map[string]any{"metadata": map[string]any{ // Plain values always marshal.
		"uid": pod.UID, "ownerReferences": refs, "labels": map[string]any{hashLabel: hash}, "annotations": annotations,
	}})
	return cluster.Pods.Patch(ctx, c, pod, body)
}

// Undo gives the node's detached pods back to their ReplicaSets.
func Undo(ctx context.Context, c *cluster.Client, node string) error {
	pods, err := cluster.Pods.List(ctx, c, cluster.PodsOn(node))
	errs := []error{err}
	for _, pod := range pods {
		if !isDetached(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		err := giveBack(ctx, c, pod)
		// A refusal must not keep the node cordoned. The pod is evicted if another
		// serves and its budget allows. Otherwise it stays, and goes with its Deployment.
		if cluster.IsDenied(err) || apierrors.IsForbidden(err) {
			replicas, _ := cluster.Pods.List(ctx, c, replicasOf(pod))
			if slices.ContainsFunc(replicas, func(p *corev1.Pod) bool {
				return workloadOf(p) == workloadOf(pod) && !isDetached(p) && drain.IsReady(p)
			}) {
				_ = c.Evict(ctx, pod, drain.OwnGrace(pod))
			}
			continue
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
