package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/util/retry"

	"lastcall/internal/lab/realnode"
)

// MachineSpec describes a machine and its Node.
type MachineSpec struct {
	Name, ProviderID, IP string
	Labels               map[string]string
	Boot                 time.Duration // from power on to Ready, or Never
	Booted               bool          // it is Ready when it is added
	Linger               time.Duration // how long the Node outlives Terminate, or Never
	MaxPods              int           // default 250
}

func (s MachineSpec) maxPods() int { return cmp.Or(s.MaxPods, 250) }

// Machine runs pods. Its methods take effect on the pods at once, and on the
// Node in the background; Settle waits for that. A real machine begins to boot
// only after Boot, and has no Node until its kubelet registers one.
type Machine struct {
	spec   MachineSpec
	tenant *Tenant
	real   *realnode.Machine // nil if it is simulated
	err    error             // of the real one

	up, frozen, terminated bool
	pods                   map[types.UID]*process
	next                   alarm
	calls                  queue
}

// AddMachine powers a new machine on, and registers its Node.
func (t *Tenant) AddMachine(spec MachineSpec) *Machine {
	m := &Machine{spec: spec, tenant: t, pods: map[types.UID]*process{}, up: spec.Booted || spec.Boot == 0}
	defer m.lock()()
	t.kubelet.machines[spec.Name] = m
	if t.Plane.Real() {
		m.addReal()
		return m
	}
	node := t.node(spec)
	node.Labels[hostLabel] = t.Namespace
	if !m.up {
		node.Status.Conditions[0] = readyCondition(corev1.ConditionFalse)
		node.Spec.Taints = conditionTaints[corev1.ConditionFalse]
		m.next.set(t.kubelet, spec.Boot, m.resume)
	}
	m.calls.add(t.kubelet.alive, func(ctx context.Context) error { return create(ctx, t.Plane.Client.CoreV1().Nodes(), node) })
	return m
}

// Settle waits until the Node shows what has happened to the machine so far.
func (m *Machine) Settle(ctx context.Context) error {
	if m.real != nil {
		return m.settleReal(ctx)
	}
	unlock := m.lock()
	done := m.calls.last
	unlock()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for node %s: %w", m.spec.Name, ctx.Err())
	}
}

// Freeze cuts the kubelet off: Ready becomes Unknown, and pods neither start
// nor stop until Start.
func (m *Machine) Freeze() {
	defer m.lock()()
	m.frozen = m.frozen || m.up
	m.operate((*realnode.Machine).Freeze)
	m.silence()
}

// Stop cuts the power. The pods die, and stay in the API.
func (m *Machine) Stop() {
	defer m.lock()()
	m.powerOff()
}

// Start thaws a frozen machine, or boots a stopped one under a new boot ID.
func (m *Machine) Start() {
	defer m.lock()()
	switch {
	case m.up || m.terminated:
	case m.frozen:
		m.resume()
	default:
		m.next.set(m.tenant.kubelet, m.spec.Boot, m.resume)
	}
}

// Reboot is Stop and then Start.
func (m *Machine) Reboot() {
	m.Stop()
	m.Start()
}

// Terminate cuts the power for good. After Linger the Node is deleted, as the
// cloud controller would. A simulated machine's pods go with it; a real one's
// wait about a minute for the pod collector.
func (m *Machine) Terminate() {
	defer m.lock()()
	m.powerOff()
	m.terminated = true
	k := m.tenant.kubelet
	m.next.set(k, m.spec.Linger, func() {
		m.calls.add(k.alive, func(ctx context.Context) error {
			return k.client.CoreV1().Nodes().Delete(ctx, m.spec.Name, metav1.DeleteOptions{})
		})
		for _, p := range m.pods {
			if m.real == nil {
				p.collect()
			}
		}
	})
}

func (m *Machine) lock() (unlock func()) {
	m.tenant.kubelet.mu.Lock()
	return m.tenant.kubelet.mu.Unlock
}

func (m *Machine) powerOff() {
	m.frozen = false
	m.silence()
	for _, p := range m.pods {
		p.die()
	}
	m.operate((*realnode.Machine).Stop)
}

// silence does at once what the node lifecycle controller does about a quiet kubelet.
func (m *Machine) silence() {
	if m.terminated {
		return
	}
	m.up = false
	m.next.cancel()
	if m.real != nil {
		return
	}
	m.report(corev1.ConditionUnknown, patch{})
	for _, p := range m.pods {
		if p.running() {
			p.next.cancel()
			p.done.cancel()
			p.report(corev1.PodStatus{Conditions: []corev1.PodCondition{condition(corev1.PodReady, false, "")}})
		}
	}
}

func (m *Machine) resume() {
	status := patch{}
	if !m.frozen {
		status["nodeInfo"] = patch{"bootID": uuid.NewUUID()}
	}
	m.up, m.frozen = true, false
	if m.real != nil {
		m.operate((*realnode.Machine).Start)
		return
	}
	m.report(corev1.ConditionTrue, status)
	for _, p := range m.pods {
		p.resume()
	}
}

var conditionTaints = map[corev1.ConditionStatus][]corev1.Taint{
	corev1.ConditionFalse: {{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}},
	corev1.ConditionUnknown: {
		{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule},
		{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute},
	},
}

func isConditionTaint(t corev1.Taint) bool {
	return t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable
}

// report patches the Node's status, with its Ready condition and that one's taint.
func (m *Machine) report(ready corev1.ConditionStatus, status patch) {
	k := m.tenant.kubelet
	nodes := k.client.CoreV1().Nodes()
	status["conditions"] = []corev1.NodeCondition{readyCondition(ready)}
	m.calls.add(k.alive, func(ctx context.Context) error {
		return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			node, err := nodes.PatchStatus(ctx, m.spec.Name, patch{"status": status}.bytes())
			if err != nil {
				return err
			}
			node.Spec.Taints = append(slices.DeleteFunc(node.Spec.Taints, isConditionTaint), conditionTaints[ready]...)
			_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
			return err
		})
	})
}
