package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registration "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

func withWebhook(t *testing.T, l *lab.Lab, w kube.Webhook) {
	t.Helper()
	if _, err := l.Tenant.AddWebhook(t.Context(), w); err != nil {
		t.Fatal(err)
	}
}

func withPolicy(t *testing.T, l *lab.Lab, p kube.Policy) {
	t.Helper()
	if _, err := l.Tenant.AddPolicy(t.Context(), p); err != nil {
		t.Fatal(err)
	}
}

func onEviction(answer *admissionv1.AdmissionResponse) kube.Webhook {
	return kube.Webhook{Resource: "pods/eviction", Mutating: answer.Allowed, Handle: func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse { return answer }}
}

func TestEvictionsOutlastAWebhookThatHangs(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Run(kube.Workload{Name: "web", Replicas: 4, On: node.Name, Stop: quick, MaxUnavailable: "4"})
	withWebhook(t, l, kube.Webhook{Resource: "pods/eviction", FailOpen: true, Delay: kube.Never, Timeout: 12 * time.Second})

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

	if pods := awaitOutcome(l, node, report.Drained).Pods; pods.Evicted != 4 {
		t.Errorf("got %+v", pods)
	}
	wantFates(t, node, fates{kube.Clean: 4})
}

func TestOperatorSeesTheEvictionOfAPodUnderAClosedBudget(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "kafka", Kind: kube.StatefulSet, On: node.Name, Stop: quick, MaxUnavailable: "0"})
	var seen atomic.Int32
	withWebhook(t, l, kube.Webhook{Resource: "pods/eviction", Handle: func(r *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		if seen.Add(1) == 2 { // It misses the first.
			_ = l.Client.CoreV1().Pods(r.Namespace).Delete(context.Background(), r.Name, metav1.DeleteOptions{})
		}
		return kube.Deny(http.StatusInternalServerError, "the operator will roll the pod")
	}})

	l.Cloud.ScaleIn(node.ID)

	awaitCompleted(t, node)
	wantFates(t, node, fates{kube.Clean: 1})
	if pods := awaitOutcome(l, node, report.Drained).Pods; pods.Evicted+pods.Overridden != 0 {
		t.Errorf("got %+v", pods)
	}
}

func TestWhateverAdmissionDoesToAnEvictionIsABlock(t *testing.T) {
	t.Parallel()
	const words = "a migration is under way"
	webhook := func(w kube.Webhook) func(*testing.T, *lab.Lab) {
		return func(t *testing.T, l *lab.Lab) { withWebhook(t, l, w) }
	}
	for name, c := range map[string]struct {
		add  func(*testing.T, *lab.Lab)
		want string
	}{
		"429":     {webhook(onEviction(kube.Deny(http.StatusTooManyRequests, words))), words},
		"404":     {webhook(onEviction(kube.Deny(http.StatusNotFound, words))), words},
		"down":    {webhook(kube.Webhook{Resource: "pods/eviction", Down: true}), "failed calling webhook"},
		"dry run": {webhook(onEviction(kube.Mutate(`[{"op":"add","path":"/deleteOptions/dryRun","value":["All"]}]`))), "it still runs"},
		"a policy": {func(t *testing.T, l *lab.Lab) {
			withPolicy(t, l, kube.Policy{Resource: "pods/eviction", Expression: "false", Message: words})
		}, words},
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{Parameters: parameters{"BudgetPatience": "2s"}}, lab.NodeSpec{})
			l.Run(kube.Workload{Name: "vm", Kind: kube.BarePods, On: node.Name, Stop: quick})
			c.add(t, l)

			l.Cloud.ScaleIn(node.ID)

			if pods := awaitOutcome(l, node, report.Forced).Pods; pods.Evicted != 0 || pods.Overridden != 1 || !strings.Contains(fmt.Sprint(pods.Notes), c.want) {
				t.Errorf("want %q in %+v", c.want, pods)
			}
			wantFates(t, node, fates{kube.Clean: 1})
			if event := kubeEvents(t, l, l.Namespace, "vm-0")["PodEvictionBlocked"]; !strings.Contains(event.Message, c.want) {
				t.Errorf("the Event says %q", event.Message)
			}
		})
	}
}

func TestRefusedDeletionIsReported(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Run(blocked("db", node))
	withPolicy(t, l, kube.Policy{
		Resource: "pods", Operations: []registration.OperationType{registration.Delete},
		Expression: "!('lastcall' in request.userInfo.groups)", Message: "databases are not deleted",
	})

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 20*time.Second)

	if pods := awaitFinish(l, node).Pods; pods.Overridden != 0 || pods.LeftBehind != 1 || !strings.Contains(fmt.Sprint(pods.Notes), "databases are not deleted") {
		t.Errorf("got %+v", pods)
	}
}
