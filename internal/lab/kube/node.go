package kube

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// AddIdleNodes adds Ready nodes of the usual size that have no machine and get
// none of the tenant's pods. They cost nothing once they are there. They keep
// no lease, so among real machines they do not stay Ready.
func (t *Tenant) AddIdleNodes(ctx context.Context, n int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for range n {
		i := t.idleNodes.Add(1)
		group.Go(func() error {
			name, instance := t.IdleNode(int(i))
			return create(ctx, t.Plane.Client.CoreV1().Nodes(), t.node(MachineSpec{
				Name:       name,
				ProviderID: "aws:///us-east-1a/" + instance,
				IP:         fmt.Sprintf("172.16.%d.%d", i/256%256, i%256),
			}))
		})
	}
	return group.Wait()
}

// IdleNode names the tenant's nth idle node, counted from 1, and its instance.
func (t *Tenant) IdleNode(n int) (name, instance string) {
	return fmt.Sprintf("idle-%d.%s", n, t.Namespace), fmt.Sprintf("i-f%016x", n)
}

// node is a Ready Node much as an EKS worker registers it.
func (t *Tenant) node(spec MachineSpec) *corev1.Node {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("16"), corev1.ResourceMemory: resource.MustParse("64Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("80Gi"), corev1.ResourcePods: *resource.NewQuantity(int64(spec.maxPods()), resource.DecimalSI),
	}
	node := &corev1.Node{
		ObjectMeta: t.meta(spec.Name),
		Spec:       corev1.NodeSpec{ProviderID: spec.ProviderID},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: capacity,
			Conditions: []corev1.NodeCondition{readyCondition(corev1.ConditionTrue)},
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: spec.IP},
				{Type: corev1.NodeInternalDNS, Address: spec.Name},
				{Type: corev1.NodeHostName, Address: spec.Name},
			},
			NodeInfo: corev1.NodeSystemInfo{
				BootID: string(uuid.NewUUID()), SystemUUID: string(uuid.NewUUID()),
				OSImage: "Amazon Linux 2023", OperatingSystem: "linux", Architecture: "amd64",
				KubeletVersion: "v1.34.3", ContainerRuntimeVersion: "containerd://2.1.4",
			},
		},
	}
	maps.Copy(node.Labels, map[string]string{corev1.LabelHostname: spec.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"})
	maps.Copy(node.Labels, spec.Labels)
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		node.Status.Conditions = append(node.Status.Conditions, nodeCondition(pressure, corev1.ConditionFalse, "KubeletHasNo"+string(pressure)))
	}
	// The list of images is most of a real Node's weight.
	for i := range 20 {
		image := fmt.Sprintf("registry.example.com/platform/service-%d", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256([]byte(image))), image + ":v1.0.0"}, SizeBytes: 100 << 20,
		})
	}
	return node
}

func readyCondition(status corev1.ConditionStatus) corev1.NodeCondition {
	return nodeCondition(corev1.NodeReady, status, map[corev1.ConditionStatus]string{
		corev1.ConditionTrue: "KubeletReady", corev1.ConditionFalse: "KubeletNotReady", corev1.ConditionUnknown: "NodeStatusUnknown",
	}[status])
}

func nodeCondition(kind corev1.NodeConditionType, status corev1.ConditionStatus, reason string) corev1.NodeCondition {
	now := metav1.Now()
	return corev1.NodeCondition{Type: kind, Status: status, Reason: reason, LastHeartbeatTime: now, LastTransitionTime: now}
}
