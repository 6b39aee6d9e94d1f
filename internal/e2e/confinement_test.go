package e2e

import (
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
)

// confined patches one pod or node as a member of the group lastcall.
type confined struct {
	t     *testing.T
	patch func(body string, subresource ...string) error
}

// confine returns once the API server has loaded rbac.yaml's policy.
func confine(t *testing.T, l *lab.Lab, resource, namespace, name string) confined {
	config, err := clientcmd.BuildConfigFromFlags("", l.Kubeconfig("operator"))
	if err != nil {
		t.Fatal(err)
	}
	config.QPS, config.Impersonate.UserName, config.Impersonate.Groups = -1, "function", []string{"lastcall"}
	api := kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient()
	request := func(body string, dryRun bool, subresource ...string) error {
		r := api.Patch(types.MergePatchType).NamespaceIfScoped(namespace, namespace != "").Resource(resource).Name(name).SubResource(subresource...)
		if dryRun {
			r = r.Param("dryRun", metav1.DryRunAll)
		}
		return r.Body([]byte(body)).Do(t.Context()).Error()
	}
	l.Await("the policy", func() bool { return request(`{"metadata":{"labels":{"a":"b"}}}`, true) != nil })
	return confined{t, func(body string, subresource ...string) error { return request(body, false, subresource...) }}
}

func (c confined) may(body string) {
	c.t.Helper()
	if err := c.patch(body); err != nil {
		c.t.Fatalf("%s: %v", body, err)
	}
}

// mayNot wants one of the policy's own messages, since a faulty expression refuses too.
func (c confined) mayNot(bodies ...string) {
	c.t.Helper()
	for _, body := range bodies {
		if err := c.patch(body); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "Lastcall may") {
			c.t.Errorf("%s: got %v, want the policy's refusal", body, err)
		}
	}
}

func metaPatch(fields ...string) string { return `{"metadata":{` + strings.Join(fields, ",") + `}}` }

func ownedBy(kind, name string) string {
	return fmt.Sprintf(`"ownerReferences":[{"apiVersion":"apps/v1","kind":%q,"name":%q,"uid":"made-up","controller":true}]`, kind, name)
}

func TestThePolicyLetsAPodBeDetachedAndNothingElse(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "web", EditPod: func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector[corev1.LabelHostname] = node.Name }})
	pod, err := l.Client.CoreV1().Pods(l.Namespace).Get(t.Context(), l.Pods("web")[0].Name, metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	set := pod.OwnerReferences[0]
	deployment, err := l.Client.AppsV1().Deployments(l.Namespace).Get(t.Context(), "web", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	// A successor then stays Pending, so it is the one that the ReplicaSet removes.
	if _, err := l.Client.CoreV1().Nodes().Patch(t.Context(), node.Name, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{}); err != nil {
		t.Fatal(err)
	}
	var (
		toSet        = strings.Replace(ownedBy("ReplicaSet", set.Name), "made-up", string(set.UID), 1)
		toDeployment = strings.Replace(ownedBy("Deployment", "web"), "made-up", string(deployment.UID), 1)
		noHash, hash = `"labels":{"pod-template-hash":null}`, fmt.Sprintf(`"labels":{"pod-template-hash":%q}`, pod.Labels["pod-template-hash"])
		noted        = fmt.Sprintf(`"annotations":{"lastcall/replica-set":%q,"lastcall/detached-at":"2030-01-01T00:00:00Z","lastcall/ready-replicas":"1"}`, set.Name)
		unnoted      = `"annotations":{"lastcall/replica-set":null,"lastcall/detached-at":null,"lastcall/ready-replicas":null}`
		image        = `"spec":{"containers":[{"name":"app","image":"other"}]}`
	)
	never := []string{
		`{` + image + `}`, `{"spec":{"activeDeadlineSeconds":1}}`,
		metaPatch(`"labels":{"app":"other"}`), metaPatch(`"labels":{"app":null}`), metaPatch(`"labels":{"lastcall/new":"x"}`),
		metaPatch(`"labels":{"pod-template-hash":"other"}`), metaPatch(`"labels":null`),
		metaPatch(`"annotations":{"new":"x"}`), metaPatch(`"annotations":{"lastcall/replace-first":"false"}`), metaPatch(`"annotations":null`),
		metaPatch(`"annotations":{"lastcall/replica-set":"other-abc"}`),
		metaPatch(`"finalizers":["example.com/hold"]`), metaPatch(`"generateName":"other-"`),
		metaPatch(`"ownerReferences":null`), metaPatch(ownedBy("Deployment", "other")), metaPatch(ownedBy("ReplicaSet", "other")), metaPatch(ownedBy("DaemonSet", "web")),
		metaPatch(strings.Replace(toSet, "]", `,{"apiVersion":"v1","kind":"ConfigMap","name":"x","uid":"x"}]`, 1)),
	}
	c := confine(t, l, "pods", l.Namespace, pod.Name)

	c.mayNot(never...)
	c.mayNot(metaPatch(noHash), metaPatch(noted), metaPatch(toDeployment), metaPatch(noHash, noted, ownedBy("Deployment", "other")),
		`{`+image+`,`+metaPatch(noHash, noted, toDeployment)[1:])
	for subresource, body := range map[string]string{
		"ephemeralcontainers": `{"spec":{"ephemeralContainers":[{"name":"debug","image":"other"}]}}`, "status": `{"status":{"phase":"Failed"}}`, "resize": `{}`,
	} {
		if err := c.patch(body, subresource); !apierrors.IsForbidden(err) {
			t.Errorf("%s: got %v, want it forbidden", subresource, err)
		}
	}

	// Each write is sent twice, as after a lost answer.
	for range 2 {
		c.may(metaPatch(noHash, noted, toDeployment))
	}
	c.mayNot(never...)
	c.mayNot(metaPatch(unnoted), metaPatch(hash, unnoted, ownedBy("ReplicaSet", "other")))
	for range 2 {
		c.may(metaPatch(hash, unnoted, toSet))
	}

	// The function of commit ff3904b leaves it to the ReplicaSet to let go.
	c.may(metaPatch(noHash, fmt.Sprintf(`"annotations":{"lastcall/replica-set":%q}`, set.Name)))
	l.Await("the ReplicaSet to let go", func() bool {
		pod, err := l.Client.CoreV1().Pods(l.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
		return err == nil && len(pod.OwnerReferences) == 0
	})
	c.may(metaPatch(hash, `"annotations":{"lastcall/replica-set":null}`, toSet))
}

func TestThePolicyLeavesNoWayToAPodOfAnotherKind(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "bare", Kind: kube.BarePods, On: node.Name})
	confine(t, l, "pods", l.Namespace, "bare-0").mayNot(
		metaPatch(`"annotations":{"lastcall/replica-set":"web-abc"}`), metaPatch(`"annotations":{"lastcall/detached-at":"x"}`),
		metaPatch(`"labels":{"pod-template-hash":"abc"}`), metaPatch(`"labels":{"pod-template-hash":""}`), metaPatch(ownedBy("ReplicaSet", "web-abc")),
	)
}

func TestThePolicyLetsANodeBeMarkedAndNothingElse(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	const theirs, exclusion = `{"key":"dedicated","value":"db","effect":"NoSchedule"}`, `"labels":{"` + corev1.LabelNodeExcludeBalancers + `":%s}`
	taints := func(all ...string) string { return `{"spec":{"taints":[` + strings.Join(all, ",") + `]}}` }
	asAdmin := func(body string) {
		if _, err := l.Client.CoreV1().Nodes().Patch(t.Context(), node.Name, types.MergePatchType, []byte(body), metav1.PatchOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	asAdmin(taints(theirs))
	c := confine(t, l, "nodes", "", node.Name)

	c.may(`{"spec":{"unschedulable":true}}`)
	c.may(taints(theirs, `{"key":"aws-node-termination-handler/spot-itn","effect":"NoExecute"}`, `{"key":"node.kubernetes.io/out-of-service","effect":"NoExecute"}`))
	c.may(metaPatch(`"labels":{"lastcall/instance":"i-1"},"annotations":{"lastcall/record":"{}"}`))
	c.may(metaPatch(fmt.Sprintf(exclusion, `"lastcall"`)))
	c.mayNot(
		taints(), taints(strings.Replace(theirs, "NoSchedule", "NoExecute", 1)), taints(theirs, `{"key":"new","effect":"NoExecute"}`),
		`{"spec":{"podCIDR":"10.0.0.0/24","podCIDRs":["10.0.0.0/24"]}}`,
		metaPatch(`"labels":{"new":"x"}`), metaPatch(`"labels":{"kubernetes.io/os":null}`), metaPatch(fmt.Sprintf(exclusion, `"other"`)),
		metaPatch(`"annotations":{"new":"x"}`), metaPatch(`"finalizers":["example.com/hold"]`), metaPatch(ownedBy("Deployment", "web")),
	)
	c.may(`{"metadata":{"labels":{"lastcall/instance":null},"annotations":null},"spec":{"unschedulable":false,"taints":[` + theirs + `]}}`)
	c.may(metaPatch(fmt.Sprintf(exclusion, "null")))
	asAdmin(metaPatch(fmt.Sprintf(exclusion, `"true"`)))
	c.mayNot(metaPatch(fmt.Sprintf(exclusion, "null")), metaPatch(fmt.Sprintf(exclusion, `"lastcall"`)))
}

func TestAWebhookThatKeepsItsLabelOnANodeDoesNotTripThePolicy(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	if _, err := l.Tenant.AddWebhook(t.Context(), kube.Webhook{
		Resource: "nodes", Operations: []registration.OperationType{registration.Update}, Mutating: true,
		Handle: func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
			return kube.Mutate(`[{"op":"add","path":"/metadata/labels/team","value":"a"}]`)
		},
	}); err != nil {
		t.Fatal(err)
	}
	c := confine(t, l, "nodes", "", node.Name)
	// The webhook is newer than the node, so its first change comes with ours.
	_, findings := runCheck(t, l, fullCheck)
	if fix := findings["admission: cluster demo"].Field("fix"); !strings.Contains(fix, "webhookKeys") {
		t.Errorf("the check says %q", fix)
	}
	if _, err := l.Client.CoreV1().Nodes().Update(t.Context(), node.Object(), metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	c.may(`{"spec":{"unschedulable":true}}`)
}
