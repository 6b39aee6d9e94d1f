package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"lastcall/internal/kubenode"
)

// ErrNoNode means that the cluster answered, and has no such node.
var ErrNoNode = errors.New("the instance is not a node of the cluster")

// NodeNamed selects one node.
func NodeNamed(name string) Query[*corev1.Node] {
	return Query[*corev1.Node]{Fields: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// NodesOf selects the nodes of an instance. The API cannot filter by provider
// ID, so this reads every node.
func NodesOf(instance string) Query[*corev1.Node] {
	return Query[*corev1.Node]{Keep: func(n *corev1.Node) bool { return kubenode.InstanceOf(n) == instance }}
}

// Marked selects the nodes that have a record.
func Marked() Query[*corev1.Node] {
	return Query[*corev1.Node]{Shared: "marked nodes", Labels: kubenode.MarkLabel, Keep: func(n *corev1.Node) bool {
		n.Status.Images = nil
		return kubenode.InstanceOf(n) != ""
	}}
}

// Cordoned selects the nodes that take no new pods.
func Cordoned() Query[*corev1.Node] {
	return Query[*corev1.Node]{Shared: "cordoned nodes", Fields: "spec.unschedulable=true", Quick: true, Keep: func(n *corev1.Node) bool {
		n.Status = corev1.NodeStatus{}
		return true
	}}
}

// Unlabelled selects the nodes that have lost our label, but not all of our marks.
func Unlabelled() Query[*corev1.Node] {
	return Query[*corev1.Node]{Labels: "!" + kubenode.MarkLabel + "," + corev1.LabelNodeExcludeBalancers + "=" + kubenode.ExcludedBy, Keep: Marked().Keep}
}

// BareCordoned selects the nodes on which admission has allowed us only a cordon.
func BareCordoned() Query[*corev1.Node] {
	return Query[*corev1.Node]{Labels: "!" + kubenode.MarkLabel, Fields: Cordoned().Fields, Keep: func(n *corev1.Node) bool {
		ours, _ := kubenode.CordonedByUs(n)
		return ours && Marked().Keep(n)
	}}
}

// Outlines selects every node, trimmed to what says whether it can take a pod.
func Outlines() Query[*corev1.Node] {
	return Query[*corev1.Node]{Shared: "all nodes", Keep: func(n *corev1.Node) bool {
		n.Annotations, n.Status = nil, corev1.NodeStatus{Allocatable: n.Status.Allocatable, Conditions: []corev1.NodeCondition{kubenode.Readiness(n)}}
		return true
	}}
}

// GuessNode looks for the node whose provider ID ends in the instance ID by its
// likely names and by our label. Its ErrNoNode is no proof: SearchNode's is.
func (c *Client) GuessNode(ctx context.Context, instance, hostName string) (*corev1.Node, error) {
	for _, name := range likelyNames(instance, hostName) {
		node, err := Nodes.Get(ctx, c, "", name)
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("getting node %s: %w", name, err)
		}
		if err == nil && kubenode.InstanceOf(node) == instance {
			return node, nil
		}
	}
	return c.FindMarked(ctx, instance)
}

// MissingNode stands in for a Node that was deleted while pods are still bound to
// its name. The stand-in has no UID.
func (c *Client) MissingNode(ctx context.Context, instance, hostName string) (*corev1.Node, error) {
	for _, name := range likelyNames(instance, hostName) {
		pods, err := Pods.List(ctx, c, PodsOn(name))
		if err == nil && len(pods) > 0 {
			if _, err = Nodes.Get(ctx, c, "", name); apierrors.IsNotFound(err) {
				return &corev1.Node{Name: name, Spec: corev1.NodeSpec{ProviderID: "aws:///" + instance}}, nil
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, ErrNoNode
}

func likelyNames(instance, hostName string) []string {
	short, _, _ := strings.Cut(hostName, ".")
	return slices.DeleteFunc(slices.Compact([]string{hostName, short, instance}), func(name string) bool {
		return len(validation.IsDNS1123Subdomain(name)) > 0
	})
}

// SearchNode reads every node, once for all who ask at the same time.
func (c *Client) SearchNode(ctx context.Context, instance string) (*corev1.Node, error) {
	names, err := c.nodeNames.Get(ctx, 0, func(ctx context.Context) (map[string]string, error) {
		names := map[string]string{}
		_, err := Nodes.List(ctx, c, Query[*corev1.Node]{Keep: func(n *corev1.Node) bool {
			if id := kubenode.InstanceOf(n); names[id] == "" || kubenode.IsReady(n) {
				names[id] = n.Name
			}
			return false
		}})
		return names, err
	})
	if err != nil || names[instance] == "" {
		return nil, cmp.Or(err, ErrNoNode)
	}
	node, err := Nodes.Get(ctx, c, "", names[instance])
	if err == nil && kubenode.InstanceOf(node) != instance {
		return nil, fmt.Errorf("node %s has just passed to another instance", node.Name)
	}
	return node, err
}

// CountNodes reads only a few. If the server does not say how many are left, it
// gives the most that a cluster can have.
func (c *Client) CountNodes(ctx context.Context) (int64, error) {
	count := int64(0)
	list, err := Nodes.page(ctx, c, Nodes.query(c, Query[*corev1.Node]{}, "limit", "20"), func(*corev1.Node) { count++ })
	if err != nil {
		return 0, err
	}
	if list.GetContinue() != "" {
		count += ptr.Deref(list.GetRemainingItemCount(), 5000)
	}
	return count, nil
}

// FindMarked returns the instance's node if that has a record. Like SearchNode it
// prefers a Ready one, since a node that was renamed leaves its old self behind.
func (c *Client) FindMarked(ctx context.Context, instance string) (*corev1.Node, error) {
	q := NodesOf(instance)
	q.Labels, q.Quick = kubenode.MarkLabel+"="+instance, true
	nodes, err := Nodes.List(ctx, c, q)
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 {
		return nil, ErrNoNode
	}
	return nodes[max(0, slices.IndexFunc(nodes, kubenode.IsReady))], nil
}

// UpdateNode writes the labels, annotations, taints and cordon of changed. It
// fails with a conflict if the node is no longer as it was.
func (c *Client) UpdateNode(ctx context.Context, was, changed *corev1.Node) (*corev1.Node, error) {
	return Nodes.Patch(ctx, c, was, nodePatch(was, changed))
}

// TryUpdateNode is UpdateNode as a dry run, which admission sees as a real write.
func (c *Client) TryUpdateNode(ctx context.Context, was, changed *corev1.Node) error {
	return Nodes.TryPatch(ctx, c, was, nodePatch(was, changed))
}

// IsDenied reports whether an admission webhook or policy has refused a write.
func IsDenied(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "denied the request") || strings.Contains(err.Error(), "denied request"))
}

func nodePatch(was, changed *corev1.Node) []byte {
	patch, _ := json.Marshal(map[string]any{ // Plain values always marshal.
		"metadata": map[string]any{
			"resourceVersion": was.ResourceVersion,
			"labels":          difference(was.Labels, changed.Labels),
			"annotations":     difference(was.Annotations, changed.Annotations),
		},
		"spec": map[string]any{"unschedulable": changed.Spec.Unschedulable, "taints": changed.Spec.Taints},
	})
	return patch
}

// Cordon needs only that the node is still the same one, so it wins every race.
func (c *Client) Cordon(ctx context.Context, node *corev1.Node) (*corev1.Node, error) {
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"uid": node.UID}, "spec": map[string]any{"unschedulable": true}})
	return Nodes.Patch(ctx, c, node, patch)
}

// difference is the merge patch from one map to another.
func difference(from, to map[string]string) map[string]any {
	patch := map[string]any{}
	for key := range from {
		if _, kept := to[key]; !kept {
			patch[key] = nil
		}
	}
	for key, value := range to {
		if old, had := from[key]; !had || old != value {
			patch[key] = value
		}
	}
	return patch
}

// IsAbsent reports whether an error is the answer that there is no such node or cluster.
func IsAbsent(err error) bool { return errors.Is(err, ErrNoNode) || errors.Is(err, ErrNoCluster) }
