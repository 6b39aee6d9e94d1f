package cluster

import (
	"context"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// PodsOn selects the pods of a node. Their managed fields show which are pinned to it.
func PodsOn(node string) Query[*corev1.Pod] {
	return Query[*corev1.Pod]{Fields: fields.OneTermEqualSelector("spec.nodeName", node).String(), ManagedFields: true}
}

// PodsUnder lists the pods that the budgets select, on every node.
func (c *Client) PodsUnder(ctx context.Context, budgets []*policyv1.PodDisruptionBudget) (all []*corev1.Pod, err error) {
	for _, b := range budgets {
		selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
		if err != nil {
			return nil, err
		}
		pods, err := Pods.List(ctx, c, Query[*corev1.Pod]{Namespace: b.Namespace, Labels: selector.String()})
		if err != nil {
			return nil, err
		}
		all = append(all, pods...)
	}
	return all, nil
}

// Evict asks for the pod's eviction, which admission or its budget may refuse.
func (c *Client) Evict(ctx context.Context, pod *corev1.Pod, graceSeconds int64) error {
	eviction := &policyv1.Eviction{
		Namespace: pod.Namespace, Name: pod.Name,
		DeleteOptions: deleteOptions(pod, graceSeconds),
	}
	request := Pods.request(c, http.MethodPost, pod.Namespace).Name(pod.Name).SubResource("eviction").Body(eviction)
	_, err := send(ctx, request, c.evicting, Hanging, WriteTimeout)
	return err
}

// Delete tells the pod to stop, whatever its budget says.
func (c *Client) Delete(ctx context.Context, pod *corev1.Pod, graceSeconds int64) error {
	_, err := c.write(ctx, Pods.request(c, http.MethodDelete, pod.Namespace).Name(pod.Name).Body(deleteOptions(pod, graceSeconds)))
	return err
}

// deleteOptions pins the UID, because a StatefulSet reuses its pods' names.
func deleteOptions(pod *corev1.Pod, graceSeconds int64) *metav1.DeleteOptions {
	return &metav1.DeleteOptions{GracePeriodSeconds: &graceSeconds, Preconditions: &metav1.Preconditions{UID: &pod.UID}}
}
