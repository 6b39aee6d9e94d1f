package kube

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API server says nowhere when it has loaded a webhook or a policy. So each
// also refuses one ConfigMap, the canary, which is then created as a dry run.
const (
	canaryLabel   = "lab.lastcall/canary"
	canaryRefusal = "the canary is refused"
)

// Webhook is an admission webhook on a tenant's namespace, or on its nodes. It
// hears every user, the lab's kubelets included, and dry runs too.
type Webhook struct {
	Resource   string                       // as in pods, pods/eviction or nodes
	Operations []registration.OperationType // default CREATE and UPDATE
	Mutating   bool
	FailOpen   bool          // a call that fails or times out admits the request
	Timeout    time.Duration // whole seconds, up to 30; default 10

	Down  bool          // it breaks every call off
	Delay time.Duration // before Handle; Never hangs until the timeout
	// Handle may block, and runs concurrently. Nil, or a nil answer, admits.
	Handle func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse
}

// Deny is a webhook's refusal, which the caller gets with this status code.
func Deny(code int, message string) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Result: &metav1.Status{Code: int32(code), Message: message}}
}

// Mutate is a mutating webhook's answer: it admits the object with a JSON patch.
func Mutate(jsonPatch string) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Allowed: true, Patch: []byte(jsonPatch), PatchType: new(admissionv1.PatchTypeJSONPatch)}
}

// Policy is a ValidatingAdmissionPolicy on a tenant's namespace, or on its nodes.
// It refuses with a 422.
type Policy struct {
	Resource   string                       // as in Webhook
	Operations []registration.OperationType // default CREATE and UPDATE
	Expression string                       // CEL that is true of what is admitted
	Message    string
}

// AddWebhook returns once the webhook is in force, and remove once it no longer
// is. Closing the tenant removes it too.
func (t *Tenant) AddWebhook(ctx context.Context, w Webhook) (remove func(), err error) {
	name, mux := t.admissionName(), http.NewServeMux()
	mux.Handle("/hook", w)
	mux.Handle("/canary", Webhook{Handle: func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		return Deny(http.StatusForbidden, canaryRefusal)
	}})
	server := httptest.NewUnstartedServer(mux)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.onClose(func() {
		server.CloseClientConnections()
		server.Close()
	})

	hook := registration.ValidatingWebhook{
		Name: "neighbour.example.com", AdmissionReviewVersions: []string{"v1"},
		ClientConfig: registration.WebhookClientConfig{
			URL: new(server.URL + "/hook"), CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		},
		Rules:       []registration.RuleWithOperations{admissionRule(w.Resource, w.Operations)},
		SideEffects: new(registration.SideEffectClassNoneOnDryRun), TimeoutSeconds: new(int32(cmp.Or(w.Timeout, 10*time.Second).Seconds())),
	}
	hook.NamespaceSelector, hook.ObjectSelector = t.admissionScope(w.Resource)
	canary := hook
	canary.Name, canary.ClientConfig.URL, canary.TimeoutSeconds = "canary.example.com", new(server.URL+"/canary"), nil
	canary.Rules = []registration.RuleWithOperations{admissionRule("configmaps", nil)}
	canary.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{canaryLabel: name}}
	if w.FailOpen {
		hook.FailurePolicy = new(registration.Ignore)
	}

	api := t.Plane.Client.AdmissionregistrationV1()
	if w.Mutating {
		configs := api.MutatingWebhookConfigurations()
		config := &registration.MutatingWebhookConfiguration{ObjectMeta: t.meta(name), Webhooks: []registration.MutatingWebhook{mutating(hook), mutating(canary)}}
		return t.enforce(ctx, name, create(ctx, configs, config), configs)
	}
	configs := api.ValidatingWebhookConfigurations()
	config := &registration.ValidatingWebhookConfiguration{ObjectMeta: t.meta(name), Webhooks: []registration.ValidatingWebhook{hook, canary}}
	return t.enforce(ctx, name, create(ctx, configs, config), configs)
}

func mutating(w registration.ValidatingWebhook) registration.MutatingWebhook {
	return registration.MutatingWebhook{
		Name: w.Name, AdmissionReviewVersions: w.AdmissionReviewVersions, ClientConfig: w.ClientConfig, Rules: w.Rules,
		NamespaceSelector: w.NamespaceSelector, ObjectSelector: w.ObjectSelector,
		SideEffects: w.SideEffects, TimeoutSeconds: w.TimeoutSeconds, FailurePolicy: w.FailurePolicy,
	}
}

// ServeHTTP answers the API server's AdmissionReview.
func (w Webhook) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if body, _ := io.ReadAll(r.Body); w.Down || json.Unmarshal(body, &review) != nil {
		panic(http.ErrAbortHandler)
	}
	answers := make(chan *admissionv1.AdmissionResponse, 1)
	if w.Delay >= 0 {
		time.AfterFunc(w.Delay, func() {
			if w.Handle != nil {
				answers <- w.Handle(review.Request)
			}
			close(answers)
		})
	}
	select {
	case <-r.Context().Done():
	case answer := <-answers:
		response := *cmp.Or(answer, &admissionv1.AdmissionResponse{Allowed: true})
		response.UID = review.Request.UID
		out.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(out).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: &response})
	}
}

// AddPolicy returns once the policy is in force, and remove once it no longer
// is. Closing the tenant removes it too.
func (t *Tenant) AddPolicy(ctx context.Context, p Policy) (remove func(), err error) {
	name := t.admissionName()
	match := &registration.MatchResources{ResourceRules: []registration.NamedRuleWithOperations{
		{RuleWithOperations: admissionRule(p.Resource, p.Operations)},
		{RuleWithOperations: admissionRule("configmaps", nil), ResourceNames: []string{name}},
	}}
	match.NamespaceSelector, match.ObjectSelector = t.admissionScope(p.Resource)
	notCanary := fmt.Sprintf("!has(request.name) || request.name != %q", name)
	api := t.Plane.Client.AdmissionregistrationV1()
	policies, bindings := api.ValidatingAdmissionPolicies(), api.ValidatingAdmissionPolicyBindings()
	return t.enforce(ctx, name, errors.Join(
		create(ctx, policies, &registration.ValidatingAdmissionPolicy{ObjectMeta: t.meta(name), Spec: registration.ValidatingAdmissionPolicySpec{
			MatchConstraints: match,
			Validations: []registration.Validation{
				{Expression: notCanary, Message: canaryRefusal},
				{Expression: p.Expression, Message: p.Message},
			},
		}}),
		create(ctx, bindings, &registration.ValidatingAdmissionPolicyBinding{ObjectMeta: t.meta(name), Spec: registration.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: name, ValidationActions: []registration.ValidationAction{registration.Deny},
		}}),
	), bindings, policies)
}

func (t *Tenant) admissionName() string { return t.Namespace + "-" + strings.ToLower(rand.Text()[:8]) }

func admissionRule(resource string, operations []registration.OperationType) registration.RuleWithOperations {
	if operations == nil {
		operations = []registration.OperationType{registration.Create, registration.Update}
	}
	return registration.RuleWithOperations{
		Operations: operations,
		APIGroups:  []string{"*"}, APIVersions: []string{"*"}, Resources: []string{resource},
	}
}

// admissionScope keeps to the tenant. Nodes match every namespace selector.
func (t *Tenant) admissionScope(resource string) (namespaces, objects *metav1.LabelSelector) {
	if strings.HasPrefix(resource, "nodes") {
		objects = &metav1.LabelSelector{MatchLabels: map[string]string{tenantLabel: t.Namespace}}
	}
	return &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: t.Namespace}}, objects
}

type deleter interface {
	Delete(context.Context, string, metav1.DeleteOptions) error
}

// enforce waits for the objects of this name, unless creating them failed.
func (t *Tenant) enforce(ctx context.Context, name string, created error, apis ...deleter) (remove func(), err error) {
	drop := sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		for _, api := range apis {
			_ = api.Delete(ctx, name, metav1.DeleteOptions{}) // What stays touches only this tenant.
		}
	})
	t.onClose(drop)
	if created != nil {
		return nil, created
	}
	return func() {
		drop()
		_ = t.awaitCanary(ctx, name, false)
	}, t.awaitCanary(ctx, name, true)
}

func (t *Tenant) awaitCanary(ctx context.Context, name string, refused bool) error {
	canary := &corev1.ConfigMap{ObjectMeta: t.meta(name)}
	canary.Labels[canaryLabel] = name
	return poll(ctx, "admission", func(ctx context.Context) (bool, error) {
		_, err := t.Plane.Client.CoreV1().ConfigMaps(t.Namespace).Create(ctx, canary, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil {
			return !refused, nil
		}
		return refused && strings.Contains(err.Error(), canaryRefusal), nil
	})
}

func (t *Tenant) onClose(f func()) {
	t.kubelet.mu.Lock()
	defer t.kubelet.mu.Unlock()
	t.cleanups = append(t.cleanups, f)
}

// removeAdmission removes the tenant's webhooks and policies, newest first.
func (t *Tenant) removeAdmission() {
	t.kubelet.mu.Lock()
	cleanups := t.cleanups
	t.cleanups = nil
	t.kubelet.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}
