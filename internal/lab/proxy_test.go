package lab_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sts"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/aws-iam-authenticator/pkg/token"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
)

// signIn reaches url as the function, with a token for the named cluster.
func signIn(t *testing.T, l *lab.Lab, url, cluster string) kubernetes.Interface {
	t.Helper()
	generator, err := token.NewGenerator(false, false)
	check(t, err)
	signed, err := generator.GetWithSTS(cluster, sts.NewFromConfig(l.Cloud.Config(l.Role)))
	check(t, err)
	return kubernetes.NewForConfigOrDie(&rest.Config{
		Host: url, BearerToken: signed.Token, CAData: l.Tenant.Plane.CA,
	})
}

func TestTheFunctionHasOnlyItsRightsInItsOwnCluster(t *testing.T) {
	l := quiet(t)
	ours, other := l.AddNode(lab.NodeSpec{}), l.AddCluster("other")
	check(t, other.Tenant.AddIdleNodes(t.Context(), 3))
	nodes := signIn(t, l, l.Proxy.URL, l.Name).CoreV1().Nodes()

	if list, err := nodes.List(t.Context(), metav1.ListOptions{}); err != nil || len(list.Items) != 1 {
		t.Errorf("listing nodes: %d, %v", len(list.Items), err)
	}
	if err := nodes.Delete(t.Context(), ours.Name, metav1.DeleteOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("deleting a node: %v", err)
	}
	for url, cluster := range map[string]string{l.Proxy.URL: other.Name, l.Tenant.Plane.URL: "unknown"} {
		if _, err := signIn(t, l, url, cluster).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); !apierrors.IsUnauthorized(err) {
			t.Errorf("a token for %s: %v", cluster, err)
		}
	}
}

func TestTheProxyInjectsFaults(t *testing.T) {
	l := quiet(t)
	pods := signIn(t, l, l.Proxy.URL, l.Name).CoreV1().Pods(l.Namespace)
	list := func(ctx context.Context) error {
		_, err := pods.List(ctx, metav1.ListOptions{})
		return err
	}

	l.Proxy.Inject(kube.Fault{Verb: "list", Resource: "pods", Code: http.StatusServiceUnavailable, Times: 1})
	if err := list(t.Context()); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("with a code: %v", err)
	}
	for _, fault := range []kube.Fault{{Hang: true}, {Refuse: true}} {
		lift := l.Proxy.Inject(fault)
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		if list(ctx) == nil {
			t.Errorf("%+v let a request through", fault)
		}
		cancel()
		lift()
	}
	watch, err := pods.Watch(t.Context(), metav1.ListOptions{})
	check(t, err)
	l.Proxy.ExpireWatches()
	for range watch.ResultChan() {
	}
	if _, err := pods.Watch(t.Context(), metav1.ListOptions{}); !apierrors.IsResourceExpired(err) {
		t.Errorf("resuming a watch: %v", err)
	}
	check(t, list(t.Context()))
}

// This test is not parallel, so it has the control plane to itself.
func TestPodsRunAfterTheAPIServerRestarts(t *testing.T) {
	l := labtest.New(t, lab.Options{})
	l.Tenant.Plane.StopAPIServer()
	check(t, l.Tenant.Plane.StartAPIServer(t.Context()))
	node := l.AddNode(lab.NodeSpec{})
	l.Run(kube.Workload{Name: "web", Kind: kube.BarePods, On: node.Name})
	if pods := node.Pods(); len(pods) != 1 || pods[0].Ready.IsZero() {
		t.Errorf("the node's pods are %+v", pods)
	}
}
