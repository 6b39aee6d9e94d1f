package kube

import (
	"context"
	"errors"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	tenantLabel   = "lab.lastcall/tenant" // on everything of a tenant's that has no namespace
	hostLabel     = "lab.lastcall/hosts"  // on the nodes that run a tenant's pods
	workloadLabel = "app"
)

// Tenant is a namespace, with machines that run its workloads and no others.
type Tenant struct {
	Plane     *ControlPlane
	Namespace string

	kubelet   *kubelet
	idleNodes atomic.Int64
	runs      []*Pod
	listeners []func(Pod)
	cleanups  []func() // of its webhooks and policies
}

// AddTenant makes a namespace whose name starts with the prefix.
func (cp *ControlPlane) AddTenant(ctx context.Context, prefix string) (*Tenant, error) {
	namespace, err := cp.Client.CoreV1().Namespaces().Create(ctx,
		&corev1.Namespace{GenerateName: prefix + "-"}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return &Tenant{Plane: cp, Namespace: namespace.Name, kubelet: cp.kubelet}, nil
}

// Pods returns every run of a pod on the tenant's machines, oldest first.
func (t *Tenant) Pods() []Pod {
	t.kubelet.mu.Lock()
	defer t.kubelet.mu.Unlock()
	pods := make([]Pod, len(t.runs))
	for i, run := range t.runs {
		pods[i] = *run
	}
	return pods
}

// OnPod calls f, in order, each time a pod's record changes. The kubelet waits
// for f, which must not call the Tenant or a Machine.
func (t *Tenant) OnPod(f func(Pod)) {
	t.kubelet.mu.Lock()
	defer t.kubelet.mu.Unlock()
	t.listeners = append(t.listeners, f)
}

func (t *Tenant) announce(run *Pod) {
	for _, f := range t.listeners {
		f(*run)
	}
}

// Close switches the tenant's machines off, and leaves its objects as they are:
// deleting them would cost the other tenants more than keeping them does.
func (t *Tenant) Close() {
	t.removeAdmission()
	t.kubelet.mu.Lock()
	defer t.kubelet.mu.Unlock()
	t.listeners = nil
	t.kubelet.drop(func(m *Machine) bool { return m.tenant == t })
}

// Remove closes the tenant and deletes its objects, for when their number would
// distort a measurement. The namespace empties in the background.
func (t *Tenant) Remove(ctx context.Context) error {
	t.Close()
	client, now := t.Plane.Client, metav1.DeleteOptions{GracePeriodSeconds: new(int64)}
	ours := metav1.ListOptions{LabelSelector: t.selector()}
	return errors.Join(
		client.CoreV1().Namespaces().Delete(ctx, t.Namespace, metav1.DeleteOptions{}),
		client.CoreV1().Pods(t.Namespace).DeleteCollection(ctx, now, metav1.ListOptions{}),
		client.CoreV1().Nodes().DeleteCollection(ctx, now, ours),
		client.CoreV1().PersistentVolumes().DeleteCollection(ctx, now, ours),
		client.StorageV1().VolumeAttachments().DeleteCollection(ctx, now, ours),
	)
}

func (t *Tenant) selector() string { return tenantLabel + "=" + t.Namespace }

func (t *Tenant) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{tenantLabel: t.Namespace}}
}

type creator[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

func create[T any](ctx context.Context, api creator[T], object T) error {
	_, err := api.Create(ctx, object, metav1.CreateOptions{})
	return err
}
