package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/drain"
	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
)

// The quota has room for exactly the two replicas, so the first one's successor can start once that has gone.
func TestFullQuotaDoesNotTakeBothReplicasDown(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "web", Replicas: 2, On: node.Name, Start: time.Second, Stop: 4 * time.Second})
	two := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("2")}
	quotas := l.Client.CoreV1().ResourceQuotas(l.Namespace)
	quota, err := quotas.Create(t.Context(), &corev1.ResourceQuota{Name: "pods", Spec: corev1.ResourceQuotaSpec{Hard: two}}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	// The lab has no quota controller, so the test counts the pods, with no lag.
	count := func(pods int) {
		quota.ResourceVersion, quota.Status = "", corev1.ResourceQuotaStatus{Hard: two, Used: corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(int64(pods), resource.DecimalSI)}}
		if _, err := quotas.UpdateStatus(t.Context(), quota, metav1.UpdateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	count(2)

	shell{t, l.Cloud.Env(l.Operator())}.run("drain --wait 0 "+node.Name, 0)

	var down time.Time
	l.Await("a replica to serve elsewhere", func() bool {
		pods, err := l.Client.CoreV1().Pods(l.Namespace).List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return false
		}
		count(len(pods.Items))
		ready := slices.DeleteFunc(pods.Items, func(p corev1.Pod) bool { return !drain.IsReady(&p) })
		if len(ready) == 0 && down.IsZero() {
			down = time.Now()
		}
		return slices.ContainsFunc(ready, func(p corev1.Pod) bool { return p.Spec.NodeName != node.Name })
	})
	if !down.IsZero() {
		t.Errorf("web had no Ready replica for %v", time.Since(down))
	}
}
