// Package kubenode reads facts off a Node object.
package kubenode

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/notice"
)

// MarkLabel is on every node that has a record. Its value is the instance ID.
const MarkLabel = "lastcall/instance"

// ExcludedBy is our value of the label that takes a node out of load balancers.
const ExcludedBy = "lastcall"

// FieldManager is the name that the API server takes from our User-Agent.
const FieldManager = "lastcall"

// InstanceOf returns the instance that a node's provider ID names, or "".
func InstanceOf(node *corev1.Node) string { return notice.InstanceIn(node.Spec.ProviderID) }

// Readiness returns the node's Ready condition, which is empty on a new node.
func Readiness(node *corev1.Node) corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c
		}
	}
	return corev1.NodeCondition{}
}

// IsReady reports whether the node can run pods.
func IsReady(node *corev1.Node) bool { return Readiness(node).Status == corev1.ConditionTrue }

// CordonedByUs reads from the node's managed fields whether Lastcall made its
// cordon. That is known only if they show some write of Lastcall's.
func CordonedByUs(node *corev1.Node) (ours, known bool) {
	for _, f := range node.ManagedFields {
		if f.Manager == FieldManager && f.FieldsV1 != nil {
			return node.Spec.Unschedulable && strings.Contains(f.FieldsV1.String(), "f:unschedulable"), true
		}
	}
	return false, false
}

// TakesPods waits for the not-ready taint to go as well, which trails the condition.
func TakesPods(node *corev1.Node) bool {
	return IsReady(node) && !node.Spec.Unschedulable &&
		!slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady })
}
