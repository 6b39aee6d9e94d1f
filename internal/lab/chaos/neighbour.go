package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/lab/kube"
)

// neighbour is a controller or a person that shares the cluster with Lastcall.
// It has one of webhook, policy and act.
type neighbour struct {
	name string
	// everywhere means that it concerns every node, and not only some.
	everywhere bool
	// brings is a kind of workload that its nodes get.
	brings string

	webhook func(*world) kube.Webhook
	// handle is the webhook's answer about one of the neighbour's nodes.
	handle handler
	policy *kube.Policy
	// act is done to a node that is going, a little after its first notice.
	act func(context.Context, *actor)
}

const evictions = "pods/eviction"

var neighbours = []*neighbour{
	{name: "webhook hangs", handle: hang, webhook: func(w *world) kube.Webhook {
		return kube.Webhook{Resource: evictions, FailOpen: true, Timeout: w.admissionTimeout()}
	}},
	{name: "webhook is down", handle: untilRelenting(hang), webhook: func(w *world) kube.Webhook {
		return kube.Webhook{Resource: evictions, Timeout: w.admissionTimeout()}
	}},
	denies(http.StatusForbidden), denies(http.StatusTooManyRequests), denies(http.StatusInternalServerError),
	{name: "operator", brings: operated, handle: movePod, webhook: func(*world) kube.Webhook { return kube.Webhook{Resource: evictions} }},
	{name: "webhook adds tolerations", handle: tolerateAll, webhook: func(*world) kube.Webhook {
		return kube.Webhook{Resource: "pods", Operations: []registration.OperationType{registration.Create}, Mutating: true, FailOpen: true}
	}},
	{name: "webhook drops taints", handle: dropTaints, webhook: func(*world) kube.Webhook {
		return kube.Webhook{Resource: "nodes", Mutating: true, FailOpen: true}
	}},
	{name: "policy on taints", everywhere: true, policy: &kube.Policy{
		Resource: "nodes", Message: "custom taints are not allowed",
		Expression: `!has(object.spec.taints) || object.spec.taints.all(t, t.key.startsWith("` + builtInTaints + `") || t.key == "` + repairTaint + `")`,
	}},
	{name: "policy on labels", everywhere: true, policy: &kube.Policy{
		Resource: "pods", Operations: []registration.OperationType{registration.Update}, Message: "a pod's labels are fixed",
		Expression: "object.metadata.labels == oldObject.metadata.labels",
	}},
	{name: "uncordon", act: uncordon},
	{name: "workloads deleted", act: deleteWorkloads},
	{name: "node deleted", act: registerAgain},
}

const (
	builtInTaints = "node.kubernetes.io/"
	repairTaint   = "example.com/repair"
)

// install returns once the neighbour is in force.
func (n *neighbour) install(ctx context.Context, w *world) (err error) {
	switch {
	case n.policy != nil:
		_, err = w.Tenant.AddPolicy(ctx, *n.policy)
	case n.webhook != nil:
		hook := n.webhook(w)
		hook.Handle = func(r *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
			for _, a := range w.actors {
				for _, a := range a.withTwin() {
					// A pod's name and labels have the instance's ID, as has a Node's provider ID.
					if slices.Contains(a.neighbours, n) && bytes.Contains(r.Object.Raw, []byte(a.ID)) {
						w.note("requests that met a webhook")
						return n.handle(ctx, a, r)
					}
				}
			}
			return nil
		}
		_, err = w.Tenant.AddWebhook(ctx, hook)
	}
	return err
}

type handler func(context.Context, *actor, *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse

// untilRelenting ends a refusal that would hold a long hook for hours.
func untilRelenting(refuse handler) handler {
	return func(ctx context.Context, a *actor, r *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		if a.relented.Load() {
			return nil
		}
		return refuse(ctx, a, r)
	}
}

func denies(code int) *neighbour {
	return &neighbour{
		name:    fmt.Sprint("webhook says ", code),
		webhook: func(*world) kube.Webhook { return kube.Webhook{Resource: evictions} },
		handle: untilRelenting(func(context.Context, *actor, *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
			return kube.Deny(code, "a backup is running")
		}),
	}
}

func hang(_ context.Context, a *actor, _ *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	time.Sleep(2 * a.admissionTimeout())
	return nil
}

// movePod takes an eviction as its cue to restart the pod, whose budget then
// refuses the eviction itself.
func movePod(ctx context.Context, a *actor, r *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	if strings.HasPrefix(r.Name, operated) && !*r.DryRun {
		remove(ctx, a.Client.CoreV1().Pods(a.Namespace), r.Name)
	}
	return nil
}

// tolerateAll brings successors back to the node that is being drained.
func tolerateAll(context.Context, *actor, *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	return kube.Mutate(`[{"op":"add","path":"/spec/tolerations/-","value":{"operator":"Exists"}}]`)
}

// dropTaints lets a write succeed without the custom taints that it asked for.
func dropTaints(_ context.Context, _ *actor, r *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	var node corev1.Node
	if json.Unmarshal(r.Object.Raw, &node) != nil || len(node.Spec.Taints) == 0 {
		return nil
	}
	kept, _ := json.Marshal(slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return !strings.HasPrefix(t.Key, builtInTaints) && t.Key != repairTaint
	}))
	return kube.Mutate(fmt.Sprintf(`[{"op":"replace","path":"/spec/taints","value":%s}]`, kept))
}
