package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

// expose puts the workload "ingress" behind a node port.
func expose(t *testing.T, l *lab.Lab, policy corev1.ServiceExternalTrafficPolicy) {
	t.Helper()
	service := &corev1.Service{Name: "ingress", Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, ExternalTrafficPolicy: policy, Selector: map[string]string{"app": "ingress"}, Ports: []corev1.ServicePort{{Port: 80}},
	}}
	if _, err := l.Client.CoreV1().Services(l.Namespace).Create(t.Context(), service, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
}

func isExcluded(node *lab.Node) bool { return strings.Contains(marks(node), "excluded") }

func TestNodeStaysInTheBalancerWhileABudgetKeepsItsLocalEndpoint(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy              corev1.ServiceExternalTrafficPolicy
		forbidden, excluded bool
	}{
		"Local":                     {policy: corev1.ServiceExternalTrafficPolicyLocal},
		"Cluster":                   {policy: corev1.ServiceExternalTrafficPolicyCluster, excluded: true},
		"no right to list Services": {policy: corev1.ServiceExternalTrafficPolicyLocal, forbidden: true, excluded: true},
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "3s"}}, lab.NodeSpec{})
			l.Run(blocked("ingress", node), blocked("db", node))
			if expose(t, l, c.policy); c.forbidden {
				l.Proxy.Inject(kube.Fault{Resource: "services", Code: http.StatusForbidden})
			}

			l.Cloud.ScaleIn(node.ID)

			excluded := false
			l.Await("the drain to park", func() bool {
				parked := len(results(l, node)) > 0
				excluded = excluded || isExcluded(node)
				return parked
			})
			if sweepOnce(t, l); excluded != c.excluded || isExcluded(node) != c.excluded {
				t.Errorf("excluded is %t, and after a sweep %t", excluded, isExcluded(node))
			}

			unblock(t, l, "ingress")
			l.StartSweep(2 * time.Second)

			l.Await("the pod to go", func() bool { return node.Fates()[kube.Clean] == 1 })
			awaitMarks(l, node, drainedForHook) // Though another pod is still held.
			wantReachable(t, l)
		})
	}
}

func TestNodeWithNoLocalEndpointLeavesTheBalancerHoweverQuickItsDrain(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	expose(t, l, corev1.ServiceExternalTrafficPolicyLocal)
	l.Proxy.Inject(kube.Fault{Resource: "services", Delay: quick})

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

	awaitOutcome(l, node, report.Drained)
	wantMarks(t, node, "cordon excluded record spot-itn")
}

func TestNodeStaysInTheBalancerUntilItsLocalEndpointHasASuccessor(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.AllowReplacing()
	l.Run(kube.Workload{Name: "ingress", On: node.Name, Start: 2 * time.Second, Stop: time.Second, Annotations: optIn})
	expose(t, l, corev1.ServiceExternalTrafficPolicyLocal)
	runOn(l)

	l.Cloud.ScaleIn(node.ID)

	l.Await("the exclusion", func() bool { return isExcluded(node) })
	if pods := l.Pods("ingress"); len(pods) != 2 || pods[1].Ready.IsZero() {
		t.Errorf("the node left the balancer with %+v", pods)
	}
	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
}
