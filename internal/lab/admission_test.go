package lab_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
)

var dryRun = []string{metav1.DryRunAll}

func TestAWebhookAnswersForItsTenantUntilItIsRemoved(t *testing.T) {
	l := quiet(t)
	other := l.AddCluster("other")
	for _, c := range []*lab.Cluster{l.Cluster, other} {
		c.Run(kube.Workload{Name: "web", Kind: kube.BarePods, On: c.AddNode(lab.NodeSpec{}).Name})
	}
	evict := func(c *lab.Cluster) error {
		return c.Client.CoreV1().Pods(c.Namespace).EvictV1(t.Context(), &policyv1.Eviction{
			Name: "web-0", DeleteOptions: &metav1.DeleteOptions{DryRun: dryRun},
		})
	}
	deny := func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		return kube.Deny(http.StatusTooManyRequests, "not now")
	}
	for name, c := range map[string]struct {
		webhook kube.Webhook
		want    func(error) bool
	}{
		"denies":           {kube.Webhook{Handle: deny}, apierrors.IsTooManyRequests},
		"is down":          {kube.Webhook{Down: true}, apierrors.IsInternalError},
		"hangs":            {kube.Webhook{Delay: kube.Never, Timeout: time.Second}, apierrors.IsInternalError},
		"hangs, fail-open": {kube.Webhook{Delay: kube.Never, Timeout: time.Second, FailOpen: true}, func(err error) bool { return err == nil }},
	} {
		c.webhook.Resource = "pods/eviction"
		remove, err := l.Tenant.AddWebhook(t.Context(), c.webhook)
		check(t, err)
		if err := evict(l.Cluster); !c.want(err) {
			t.Errorf("a webhook that %s: %v", name, err)
		}
		check(t, evict(other))
		remove()
		check(t, evict(l.Cluster))
	}
}

func TestNodesAreMutatedAndHeldToAPolicyUntilTheirTenantCloses(t *testing.T) {
	l := quiet(t)
	ours, theirs := l.AddNode(lab.NodeSpec{}), l.AddCluster("other").AddNode(lab.NodeSpec{})
	_, err := l.Tenant.AddPolicy(t.Context(), kube.Policy{Resource: "nodes", Expression: "!has(object.spec.taints)", Message: "no taints here"})
	check(t, err)
	_, err = l.Tenant.AddWebhook(t.Context(), kube.Webhook{Resource: "nodes", Mutating: true, Handle: func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		return kube.Mutate(`[{"op":"add","path":"/metadata/labels/seen","value":"yes"}]`)
	}})
	check(t, err)
	patch := func(node *lab.Node, body string) (seen bool, err error) {
		patched, err := l.Client.CoreV1().Nodes().Patch(t.Context(), node.Name, types.MergePatchType, []byte(body), metav1.PatchOptions{DryRun: dryRun})
		return err == nil && patched.Labels["seen"] == "yes", err
	}
	const taint = `{"spec":{"taints":[{"key":"custom","effect":"NoSchedule"}]}}`

	if _, err := patch(ours, taint); err == nil || !strings.Contains(err.Error(), "no taints here") {
		t.Errorf("tainting our node: %v", err)
	}
	if seen, err := patch(ours, `{"spec":{"unschedulable":true}}`); !seen {
		t.Errorf("a cordon was not mutated: %v", err)
	}
	if seen, err := patch(theirs, taint); seen || err != nil {
		t.Errorf("tainting another tenant's node: mutated %v, %v", seen, err)
	}
	l.Tenant.Close()
	l.Await("admission to end", func() bool {
		seen, err := patch(ours, taint)
		return !seen && err == nil
	})
}

func TestADryRunIsNoWrite(t *testing.T) {
	l := quiet(t)
	node, nodes := l.AddNode(lab.NodeSpec{}), signIn(t, l, l.Proxy.URL, l.Name).CoreV1().Nodes()
	for _, options := range []metav1.PatchOptions{{DryRun: dryRun}, {}} {
		_, err := nodes.Patch(t.Context(), node.Name, types.MergePatchType, []byte("{}"), options)
		check(t, err)
	}
	l.Await("the audit log", func() bool { return len(l.Requests()) == 2 })
	for _, requests := range [][]kube.Request{l.Proxy.Requests(), l.Requests()} {
		if requests[0].Writes() == requests[1].Writes() || requests[0].Writes() == requests[0].DryRun {
			t.Errorf("a dry run and a patch are recorded as %+v", requests)
		}
	}
}
