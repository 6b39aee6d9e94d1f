package e2e

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/scheme"

	"lastcall/internal/check"
	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
	"lastcall/internal/lab/lambda"
)

const (
	fullCheck      = `{"lastcall":"check"}`
	scheduledCheck = `{"lastcall":"check","scheduled":true}`
)

// runCheck returns the answer, and every finding from the log by "rule: subject".
// It leaves out the namespaces of other tests, which share the control plane.
func runCheck(t *testing.T, l *lab.Lab, payload string) (result check.Result, findings map[string]lambda.Line) {
	t.Helper()
	before := len(l.Logged("check finding"))
	in := l.Function.Invoke(t.Context(), []byte(payload))
	if in.Err != nil || json.Unmarshal(in.Result, &result) != nil {
		t.Fatalf("the check answered %s, %v", in.Result, in.Err)
	}
	findings = map[string]lambda.Line{}
	for _, line := range l.Logged("check finding")[before:] {
		rule, subject := line.Field("rule"), line.Field("subject")
		if shared := rule == "replace-role-missing" || rule == "bad-override" && strings.HasPrefix(subject, "pod "); !shared || strings.Contains(subject, l.Namespace) {
			findings[rule+": "+subject] = line
		}
	}
	return result, findings
}

func wantFindings(t *testing.T, findings map[string]lambda.Line, want ...string) {
	t.Helper()
	for _, name := range want {
		if _, found := findings[name]; !found {
			t.Errorf("no finding %q", name)
		}
	}
	for name := range findings {
		if !slices.Contains(want, name) {
			t.Errorf("unexpected finding %q", name)
		}
	}
}

func checkFailures(l *lab.Lab) (values []any) {
	for _, line := range l.Function.Logs() {
		if n, emitted := line.Fields["CheckFailures"]; emitted {
			values = append(values, n)
		}
	}
	return values
}

// signInAs changes the function's Kubernetes groups. None removes its access entry.
func signInAs(l *lab.Lab, groups ...string) {
	l.Cloud.UpdateCluster(l.Name, func(c *cloud.Cluster) {
		if c.Access[l.Role.Role] = groups; len(groups) == 0 {
			delete(c.Access, l.Role.Role)
		}
	})
}

func TestTheCheckPassesASoundSetUp(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Cloud.UpdateGroup("workers", func(g *cloud.Group) { g.CapacityRebalance = true })
	l.Run(kube.Workload{Name: "web", Replicas: 2, On: node.Name, MinAvailable: "1"})

	scheduled, _ := runCheck(t, l, scheduledCheck)
	if scheduled.Outcome != "passed" || len(l.Cloud.Calls("ec2:*"))+len(l.Cloud.Calls("autoscaling:*")) > 0 {
		t.Errorf("the scheduled check answered %+v after %v", scheduled, l.Cloud.Calls("*"))
	}
	for _, r := range l.Proxy.Requests() {
		if r.Resource != "selfsubjectaccessreviews" && (r.Resource != "pods" || r.Writes()) {
			t.Errorf("the scheduled check asked to %s", r)
		}
	}

	result, findings := runCheck(t, l, fullCheck)
	wantFindings(t, findings)
	c := result.Clusters[0]
	if len(c.Nodes) != 1 || c.Nodes[0].Verdict != "ours" || c.Nodes[0].Count != 2 || !slices.Equal(c.Groups, []check.Verdict{{Verdict: "tagged and hooked", Count: 1, Names: "workers"}}) {
		t.Errorf("the cluster is %+v", c)
	}
	if got := checkFailures(l); !slices.Equal(got, []any{0.0}) {
		t.Errorf("CheckFailures has the values %v, want one 0", got)
	}
	wantNoWrites(t, l)
}

func TestTheCheckFindsEachFaultInADryRun(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"DryRun": "true"}, Concurrency: 5}, lab.NodeSpec{Spot: true},
		cloud.Hook{Name: "lastcall", DefaultResult: cloud.Abandon}, cloud.Hook{Name: "old-drainer"})
	l.Cloud.AddBalancer(cloud.Balancer{Name: "front"})
	l.Cloud.AddGroup(cloud.Group{Name: "bare", Tags: l.Tags(), Balancers: []string{"front"}})
	l.Cloud.AddGroup(cloud.Group{Name: "forgotten"})
	l.AddNode(lab.NodeSpec{Group: "forgotten", Unmanaged: true})
	l.AddNode(lab.NodeSpec{Unmanaged: true, Tags: map[string]string{"karpenter.sh/nodepool": "default"}})
	l.Run(blocked("single", node), kube.Workload{Name: "slow", On: node.Name, Grace: 10 * time.Minute, MaxUnavailable: "1"})
	second := &policyv1.PodDisruptionBudget{Name: "again", Spec: policyv1.PodDisruptionBudgetSpec{
		MaxUnavailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "slow"}},
	}}
	if _, err := l.Client.PolicyV1().PodDisruptionBudgets(l.Namespace).Create(t.Context(), second, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}

	result, findings := runCheck(t, l, fullCheck)

	function := "function " + l.Stack.Function.Name
	wantFindings(t, findings, "no-hook: group bare", "attached-balancer: group bare", "untagged: group forgotten",
		"abandon: hook lastcall of group workers", "foreign-hook: hook old-drainer of group workers",
		"budget-never-opens: budget "+l.Namespace+"/single", "several-budgets: budgets again, slow in namespace "+l.Namespace,
		"long-grace: namespace "+l.Namespace, "late-replacement: group workers", "concurrency: "+function, "dry-run: "+function)
	if result.Outcome != "failed" || result.Errors != 1 || result.Findings[0].Rule != "no-hook" || !result.DryRun || len(result.Clusters[0].Nodes) != 3 {
		t.Errorf("the answer is %+v", result)
	}
	wantNoWrites(t, l)
}

func TestTheScheduledCheckAlarmsAndSaysWhyItCannotGetIn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil      func(*lab.Lab)
		rule, text string
	}{
		"a stale access entry": {func(l *lab.Lab) { signInAs(l) }, "identity", "ENDPOINT answers 401"},
		"the wrong group":      {func(l *lab.Lab) { signInAs(l, "other") }, "rbac", "403"},
		"a dead endpoint":      {func(l *lab.Lab) { l.Proxy.Inject(kube.Fault{Refuse: true}) }, "unreachable", "ENDPOINT cannot be reached"},
		"a deleted cluster": {
			func(l *lab.Lab) { l.Cloud.UpdateCluster(l.Name, func(c *cloud.Cluster) { c.Status = "DELETED" }) }, "no-cluster", "no cluster of that name",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := labtest.New(t, lab.Options{Parameters: parameters{"ClusterNames": "demo"}})
			c.spoil(l)

			_, findings := runCheck(t, l, scheduledCheck)

			wantFindings(t, findings, c.rule+": cluster demo")
			line := findings[c.rule+": cluster demo"]
			if want := strings.ReplaceAll(c.text, "ENDPOINT", l.Proxy.URL); !strings.Contains(line.Field("reason"), want) || line.Field("level") != "error" {
				t.Errorf("want an error with %q, got %s", want, line.Text)
			}
			if got := checkFailures(l); !slices.Equal(got, []any{1.0}) {
				t.Errorf("CheckFailures has the values %v, want one 1", got)
			}
		})
	}
}

func TestNoAlarmForALostCallANewClusterOrAWarning(t *testing.T) {
	t.Parallel()
	l := labtest.New(t, lab.Options{Concurrency: 5})
	l.Cloud.AddCluster(cloud.Cluster{Name: "new", Status: "CREATING"})
	l.Proxy.Inject(kube.Fault{Code: http.StatusInternalServerError, Times: 1})

	_, findings := runCheck(t, l, scheduledCheck)

	wantFindings(t, findings, "transient: cluster new", "concurrency: function "+l.Stack.Function.Name)
	if got := checkFailures(l); !slices.Equal(got, []any{0.0}) {
		t.Errorf("CheckFailures has the values %v, want one 0", got)
	}
}

func TestTheCheckSaysWhatTheReleasedRolesLack(t *testing.T) {
	l, node := start(t, lab.Options{ReleasedRBAC: true}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "web", On: node.Name, Annotations: map[string]string{"lastcall/replace-first": "true"}})
	result, findings := runCheck(t, l, fullCheck)
	wantFindings(t, findings, "old-rbac: cluster demo", "replace-role-missing: namespace "+l.Namespace)
	if problem := findings["old-rbac: cluster demo"].Field("reason"); result.Errors > 0 || !strings.Contains(problem, "get jobs") || !strings.Contains(problem, "patch pods") {
		t.Errorf("%d errors, and %q", result.Errors, problem)
	}

	l.AllowReplacing()
	l.Await("one finding", func() bool { _, findings = runCheck(t, l, fullCheck); return len(findings) == 1 })
	wantFindings(t, findings, "old-rbac: cluster demo")
}

func TestTheCheckFailsOnTheRightToPatchPodsWithoutThePolicy(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "web", On: node.Name})
	_, findings := runCheck(t, l, fullCheck)
	wantFindings(t, findings)

	// The subject is a group of this test's own, which the policy does not name.
	l = labtest.New(t, lab.Options{})
	signInAs(l, "lastcall-released", l.Namespace)
	everywhere := &rbacv1.ClusterRoleBinding{
		Name: l.Namespace, Subjects: []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: l.Namespace}},
		RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "lastcall-replace-first"},
	}
	if _, err := l.Client.RbacV1().ClusterRoleBindings().Create(t.Context(), everywhere, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	l.Await("a finding", func() bool { _, findings = runCheck(t, l, scheduledCheck); return len(findings) > 0 })
	wantFindings(t, findings, "unconfined: cluster demo")
	if got := checkFailures(l); got[len(got)-1] != 1.0 {
		t.Errorf("CheckFailures has the values %v, want 1 last", got)
	}
	if slices.ContainsFunc(l.Proxy.Requests(), func(r kube.Request) bool { return r.Resource == "pods" && r.Writes() }) {
		t.Error("the check wrote to a pod")
	}
}

func TestTheCheckReportsWhatAWSWillNotTell(t *testing.T) {
	t.Parallel()
	for action, what := range map[string]string{
		"eks:ListClusters": "clusters", "ec2:DescribeInstances": "instances",
		"autoscaling:DescribeAutoScalingGroups": "groups", "autoscaling:DescribeLifecycleHooks": "hooks",
	} {
		t.Run(what, func(t *testing.T) {
			l, _ := start(t, lab.Options{}, lab.NodeSpec{})
			l.Cloud.Inject(cloud.Fault{Action: action, Kind: cloud.Deny})
			_, findings := runCheck(t, l, fullCheck)
			wantFindings(t, findings, "unchecked: "+what)
		})
	}
}

func TestASilentClusterDelaysTheCheckOfNoOther(t *testing.T) {
	l, _ := start(t, lab.Options{}, lab.NodeSpec{})
	silent := l.AddCluster("a-silent-one")
	lift := silent.Proxy.Inject(kube.Fault{Hang: true})

	l.Function.Send([]byte(fullCheck), "")
	l.Await("the sound cluster's pods and hooks to be read", func() bool {
		return len(l.Cloud.Calls("autoscaling:DescribeLifecycleHooks")) > 0 &&
			slices.ContainsFunc(l.Proxy.Requests(), func(r kube.Request) bool { return r.String() == "list pods" })
	})
	if n := len(silent.Proxy.Requests()); n > 1 {
		t.Errorf("that took until the silent cluster's call number %d", n)
	}
	lift()
	l.AwaitIdle(1)
}

// Each of the large fleet's clusters has this many. Every group and budget is faulty.
const largeClusters, largeNodes, largeGroups, largeBudgets, largePods = 20, 250, 25, 100, 1000

func TestTheCheckOfALargeFleetIsShortAndFrugal(t *testing.T) {
	t.Parallel()
	l := labtest.New(t, lab.Options{Binary: lab.Program("drainer")}) // The race detector's memory is not the function's.
	l.Cloud.UpdateCluster(l.Name, func(c *cloud.Cluster) { c.Status = "DELETED" })
	for k := range largeClusters {
		name := fmt.Sprint("large-", k)
		tags := map[string]string{"eks:cluster-name": name, lab.ManagedTag: "true"}
		for g := range largeGroups {
			l.Cloud.AddGroup(cloud.Group{Name: fmt.Sprint(name, "-", g), Tags: tags, CapacityRebalance: true})
		}
		ids := make([]string, largeNodes)
		for n := range ids {
			ids[n] = l.Cloud.AddInstance(cloud.Instance{Group: fmt.Sprint(name, "-", n%largeGroups), Tags: tags, Spot: true}).ID
		}
		server := httptest.NewTLSServer(largeCluster(ids))
		t.Cleanup(server.Close)
		l.Cloud.AddCluster(cloud.Cluster{Name: name, Endpoint: server.URL, CA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})})
	}

	result, _ := runCheck(t, l, fullCheck)

	in, calls := l.Function.Invocations()[0], len(l.Cloud.Calls("*"))
	t.Logf("%d bytes, %d AWS calls, %d MiB, %s", len(in.Result), calls, in.RSS>>20, in.Ended.Sub(in.Started))
	// Each cluster also has its grace periods and no admission policy.
	if result.Errors != largeClusters*(largeGroups+1) || result.Warnings != largeClusters*(largeBudgets+1) {
		t.Errorf("found %d errors and %d warnings", result.Errors, result.Warnings)
	}
	if len(in.Result) > 20<<10 || calls > largeClusters*(largeGroups+4) || in.RSS>>20 > int64(l.Stack.Function.MemoryMB)/2 {
		t.Error("that is too much")
	}
}

// largeCluster makes up its objects page by page, since a real API server would
// take minutes to fill. It allows everything.
func largeCluster(instances []string) http.HandlerFunc {
	encoder := scheme.Codecs.WithoutConversion().EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), nil)
	bulk := slices.Repeat([]corev1.EnvVar{{Name: "SETTING", Value: strings.Repeat("x", 70)}}, 100) // 8 KB, as a real pod has.
	return func(w http.ResponseWriter, r *http.Request) {
		from, _ := strconv.Atoi(r.FormValue("continue"))
		limit, _ := strconv.Atoi(r.FormValue("limit"))
		page := func(total int, add func(i int, meta metav1.ObjectMeta)) (list metav1.ListMeta) {
			for i := from; i < min(from+limit, total); i++ {
				add(i, metav1.ObjectMeta{Namespace: "shop", Name: strconv.Itoa(i), Labels: map[string]string{"app": strconv.Itoa(i % largeBudgets)}})
			}
			if from+limit < total {
				list.Continue = strconv.Itoa(from + limit)
			}
			return list
		}
		var answer runtime.Object = &authorizationv1.SelfSubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{Allowed: true}}
		switch path.Base(r.URL.Path) {
		case "0":
			answer = &corev1.Node{Name: "0"}
		case "namespaces":
			answer = &corev1.NamespaceList{}
		case "nodes":
			list := &corev1.NodeList{}
			answer, list.ListMeta = list, page(len(instances), func(i int, meta metav1.ObjectMeta) {
				list.Items = append(list.Items, corev1.Node{ObjectMeta: meta, Spec: corev1.NodeSpec{ProviderID: "aws:///zone/" + instances[i]}})
			})
		case "poddisruptionbudgets":
			list := &policyv1.PodDisruptionBudgetList{}
			answer, list.ListMeta = list, page(largeBudgets, func(_ int, meta metav1.ObjectMeta) {
				list.Items = append(list.Items, policyv1.PodDisruptionBudget{ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{
					MaxUnavailable: new(intstr.FromInt32(0)), Selector: &metav1.LabelSelector{MatchLabels: meta.Labels},
				}})
			})
		case "pods":
			list := &corev1.PodList{}
			answer, list.ListMeta = list, page(largePods, func(i int, meta metav1.ObjectMeta) {
				list.Items = append(list.Items, corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
					NodeName: strconv.Itoa(i % len(instances)), TerminationGracePeriodSeconds: new(int64(300)), Containers: []corev1.Container{{Env: bulk}},
				}})
			})
		}
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		_ = encoder.Encode(answer, w) // The function reports a broken answer.
	}
}
