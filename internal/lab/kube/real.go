package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lastcall/internal/lab/realnode"
)

// proxyNode is the Node that kube-proxy needs for itself. It has no machine.
const proxyNode = "kube-proxy"

// Real reports whether the control plane's machines are real.
func (cp *ControlPlane) Real() bool { return cp.host != nil }

// startReal starts kube-proxy, and listens to the pods' processes.
func (cp *ControlPlane) startReal(ctx context.Context) (err error) {
	if cp.reports, err = net.Listen("tcp", realnode.Address+":0"); err != nil {
		return err
	}
	go cp.kubelet.serveReports(cp.reports)
	if err := create(ctx, cp.Client.CoreV1().Nodes(), &corev1.Node{
		Name: proxyNode, Labels: map[string]string{"node.kubernetes.io/exclude-disruption": ""},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: realnode.Address}}},
	}); err != nil {
		return err
	}
	return cp.runCommand("kube-proxy", cp.host.KubeProxy(rootKubeconfig, proxyNode))
}

// addReal leaves it to the machine's kubelet to register the Node.
func (m *Machine) addReal() {
	t, spec := m.tenant, m.spec
	labels := map[string]string{tenantLabel: t.Namespace, hostLabel: t.Namespace}
	maps.Copy(labels, spec.Labels)
	m.real = t.Plane.host.NewMachine(realnode.Spec{
		Name: spec.Name, ProviderID: spec.ProviderID, IP: spec.IP, Labels: labels, MaxPods: spec.maxPods(),
		Kubeconfig: t.Plane.path(rootKubeconfig),
	})
	if m.up {
		m.resume()
	} else {
		m.next.set(t.kubelet, spec.Boot, m.resume)
	}
}

// operate does something to a real machine. Settle reports a failure.
func (m *Machine) operate(do func(*realnode.Machine) error) {
	if m.real != nil {
		m.err = errors.Join(m.err, do(m.real))
	}
}

// settleReal waits for the kubelet, or for the node lifecycle controller to miss it.
func (m *Machine) settleReal(ctx context.Context) error {
	return poll(ctx, "node "+m.spec.Name, func(ctx context.Context) (bool, error) {
		unlock := m.lock()
		up, bootID, failure := m.up, m.real.BootID, errors.Join(m.err, m.real.Crashed())
		unlock()
		node, err := m.tenant.Plane.Client.CoreV1().Nodes().Get(ctx, m.spec.Name, metav1.GetOptions{})
		switch {
		case failure != nil:
			return false, failure
		case apierrors.IsNotFound(err):
			return !up, nil
		case err != nil:
			return false, err
		case up:
			return node.Status.NodeInfo.BootID == bootID && !slices.ContainsFunc(node.Spec.Taints, isConditionTaint), nil
		default:
			return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeUnreachable }), nil
		}
	})
}

// makeRunnable has a pod of a real machine run the lab's program, which does as
// the pod's annotations say.
func (t *Tenant) makeRunnable(pod *corev1.PodTemplateSpec) {
	if !t.Plane.Real() {
		return
	}
	pod.Spec.DNSPolicy = corev1.DNSDefault
	for i := range pod.Spec.Containers {
		pod.Spec.Containers[i].Image = realnode.Image
	}
	app := &pod.Spec.Containers[0]
	app.Args = []string{"app"}
	app.Env = append(app.Env,
		corev1.EnvVar{Name: "LAB", Value: t.Plane.reports.Addr().String()},
		fieldVariable("NODE", "spec.nodeName"), fieldVariable("UID", "metadata.uid"),
		annotationVariable("START", StartAnnotation), annotationVariable("STOP", StopAnnotation), annotationVariable("RUN", RunAnnotation))
	if duration(pod.Annotations, StartAnnotation) != 0 {
		app.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 10}
		app.ReadinessProbe.HTTPGet = &corev1.HTTPGetAction{Port: intstr.FromInt32(81)}
	}
	// The kubelet would sleep by itself, and leave no record of when it began.
	if hook := preStop(pod.Spec); hook > 0 {
		app.Lifecycle.PreStop = &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/pod", "hook", hook.String()}}}
	}
}

func annotationVariable(name, annotation string) corev1.EnvVar {
	return fieldVariable(name, fmt.Sprintf("metadata.annotations['%s']", annotation))
}

func fieldVariable(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
}
