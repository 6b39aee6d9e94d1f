package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

func isEviction(r kube.Request) bool { return r.Resource == "pods/eviction" }

func TestBlockedPodIsDeletedAtItsLastCall(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	twice := kube.Workload{Name: "twice", On: node.Name, Stop: quick, Grace: 2 * time.Second, MaxUnavailable: "1", Annotations: neverFirst}
	held := kube.Workload{Name: "held", On: node.Name, Stop: quick, Grace: 2 * time.Second, Annotations: map[string]string{"karpenter.sh/do-not-disrupt": "true"}}
	l.Run(blocked("db", node), twice, held, kube.Workload{Name: "web", Replicas: 3, On: node.Name, Stop: quick})
	addBudget(t, l, "second", map[string]string{"app": "twice"})

	lastCall := l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 25*time.Second).Add(-12 * time.Second)

	r := awaitOutcome(l, node, report.Forced)
	wantFates(t, node, fates{kube.Clean: 6})
	for _, pod := range node.Pods() {
		if pod.Workload != "web" && (pod.Told.Before(lastCall) || pod.Grace != 2*time.Second) {
			t.Errorf("with the last call at %v: %+v", lastCall, pod)
		}
	}
	notes := fmt.Sprint(r.Pods.Notes)
	for _, want := range []string{"/db allows no disruption", "several budgets", "do-not-disrupt"} {
		if r.Pods.Evicted != 3 || r.Pods.Overridden != 3 || !strings.Contains(notes, want) {
			t.Errorf("want %q in %+v", want, r.Pods)
		}
	}
}

func TestPodsFollowTheirBudgetOneAtATime(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: time.Minute})
	l.Run(kube.Workload{Name: "web", Replicas: 4, On: node.Name, Start: 500 * time.Millisecond, Stop: quick, MaxUnavailable: "1"})

	l.Cloud.ScaleIn(node.ID)

	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
	pods := slices.SortedFunc(slices.Values(node.Pods()), func(a, b kube.Pod) int { return a.Told.Compare(b.Told) })
	if span := pods[3].Told.Sub(pods[0].Told); span < time.Second {
		t.Errorf("all were told within %v", span)
	}
}

func TestPatienceBringsTheLastCallForward(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"BudgetPatience": "3s", "ReplaceFirst": "false"}}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "db", Replicas: 2, On: node.Name, Stop: time.Second, MinAvailable: "2"})

	l.Cloud.ScaleIn(node.ID)

	action := awaitCompleted(t, node)
	pods := slices.SortedFunc(slices.Values(node.Pods()), func(a, b kube.Pod) int { return a.Told.Compare(b.Told) })
	if pods[0].Told.Sub(action.Started) < 3*time.Second || pods[1].Told.Before(pods[0].Exited) {
		t.Errorf("%+v\n%+v", action, pods)
	}
}

func TestEarlierDeadlineReachesARunningDrain(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true}, cloud.Hook{Name: "lastcall", Heartbeat: time.Minute})
	l.Run(blocked("db", node), kube.Workload{Name: "batch", On: node.Name, Stop: kube.Never, Grace: time.Hour})
	l.Cloud.ScaleIn(node.ID)
	l.Await("the long pod to be told", func() bool { return !l.Pods("batch")[0].Told.IsZero() })

	deadline := l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 25*time.Second)

	r := awaitFinish(l, node)
	awaitCompleted(t, node)
	notes := fmt.Sprint(r.Pods.Notes)
	if db := l.Pods("db")[0]; db.Fate != kube.Clean || db.Exited.After(deadline) || r.Pods.Evicted != 1 || r.Pods.Overridden != 1 || !strings.Contains(notes, "a kubelet does not shorten") {
		t.Errorf("%+v\n%+v", db, r.Pods)
	}
}

func TestOverriddenJobPodIsMarkedAsDisrupted(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"BudgetPatience": "1s"}}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "batch", Kind: kube.Job, On: node.Name, Stop: kube.Never, Grace: 3 * time.Second, MinAvailable: "1", EditJob: func(j *batchv1.Job) {
		j.Spec.BackoffLimit = new(int32(0))
		j.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action:          batchv1.PodFailurePolicyActionIgnore,
			OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
		}}}
	}})

	l.Cloud.ScaleIn(node.ID)

	if pods := awaitOutcome(l, node, report.Forced).Pods; pods.Overridden != 1 || pods.Evicted != 0 {
		t.Errorf("got %+v", pods)
	}
	l.Await("the Job to retry", func() bool { return len(l.Pods("batch")) == 2 })
}

func TestTwoNodesOverrideOneBudgetOneAfterTheOther(t *testing.T) {
	l, first := start(t, lab.Options{Parameters: parameters{"BudgetPatience": "2s"}}, lab.NodeSpec{})
	second := l.AddNode(lab.NodeSpec{Group: "workers"})
	member := func(p *corev1.PodTemplateSpec) { p.Labels["quorum"] = "yes" }
	l.Run(kube.Workload{Name: "a", Kind: kube.BarePods, On: first.Name, Stop: 3 * time.Second, EditPod: member},
		kube.Workload{Name: "b", Kind: kube.BarePods, On: second.Name, Stop: 3 * time.Second, EditPod: member})
	addBudget(t, l, "quorum", map[string]string{"quorum": "yes"})

	l.Cloud.ScaleIn(first.ID)
	l.Cloud.ScaleIn(second.ID)

	awaitCompleted(t, first)
	awaitCompleted(t, second)
	if a, b := l.Pods("a")[0], l.Pods("b")[0]; a.Told.Before(b.Exited) && b.Told.Before(a.Exited) {
		t.Errorf("they stopped together:\n%+v\n%+v", a, b)
	}
}

// addBudget adds one that never opens.
func addBudget(t *testing.T, l *lab.Lab, name string, selects map[string]string) {
	t.Helper()
	budget := &policyv1.PodDisruptionBudget{
		Name: name,
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: selects}},
	}
	if _, err := l.Client.PolicyV1().PodDisruptionBudgets(l.Namespace).Create(t.Context(), budget, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
}

func TestPodThatIsPutBackIsEvictedAgainOnlyAtItsLastCall(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"ReplaceFirst": "false"}}, lab.NodeSpec{Spot: true})
	l.Run(
		kube.Workload{Name: "pinned", Stop: quick, Grace: 2 * time.Second, EditPod: func(p *corev1.PodTemplateSpec) { p.Spec.NodeName = node.Name }},
		kube.Workload{Name: "tolerant", Stop: quick, Grace: 2 * time.Second, EditPod: func(p *corev1.PodTemplateSpec) {
			p.Spec.NodeSelector[corev1.LabelHostname] = node.Name
			p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}},
	)
	lastCall := l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 35*time.Second).Add(-12 * time.Second)
	l.Await("both copies", func() bool { return len(node.Pods()) == 4 })

	l.Cloud.RecommendRebalance(node.ID) // Another invocation takes over.

	awaitFinish(l, node)
	for _, name := range []string{"pinned", "tolerant"} {
		stopped := slices.DeleteFunc(l.Pods(name), func(p kube.Pod) bool { return p.Told.IsZero() })
		if len(stopped) != 2 || stopped[1].Told.Before(lastCall) || stopped[1].Grace <= 2*time.Second {
			t.Errorf("with the last call at %v: %+v", lastCall, stopped)
		}
	}
}

func TestSuccessorOfTheSameNameIsSafe(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "db", Kind: kube.StatefulSet, On: node.Name})
	lift := l.Proxy.Inject(kube.Fault{Resource: "pods/eviction", Delay: 6 * time.Second, Times: 1})
	defer lift()
	l.Cloud.ScaleIn(node.ID)
	l.Await("the eviction to be on its way", func() bool { return slices.ContainsFunc(l.Proxy.Requests(), isEviction) })

	if err := l.Client.CoreV1().Pods(l.Namespace).Delete(t.Context(), "db-0", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}

	awaitCompleted(t, node)
	l.Await("the successor", func() bool { return len(l.Pods("db")) == 2 })
	if pod := l.Pods("db")[1]; !pod.Told.IsZero() || awaitOutcome(l, node, report.Drained).Pods.Evicted != 0 {
		t.Errorf("the successor was evicted: %+v", pod)
	}
}

func TestFailingEvictionHoldsUpNoOtherPod(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: time.Minute})
	l.Run(kube.Workload{Name: "job", Kind: kube.BarePods, Replicas: 5, On: node.Name, Stop: quick})
	l.Proxy.Inject(kube.Fault{Resource: "pods/eviction", Name: "job-0", Code: http.StatusTooManyRequests, RetryAfter: 1, Times: 2})
	l.Proxy.Inject(kube.Fault{Resource: "pods/eviction", Name: "job-1", Code: http.StatusGatewayTimeout, RetryAfter: 100, Times: 2})
	l.Proxy.Inject(kube.Fault{Resource: "pods/eviction", Name: "job-2", Refuse: true, Times: 2})
	lift := l.Proxy.Inject(kube.Fault{Resource: "pods/eviction", Name: "job-3", Code: http.StatusForbidden})

	l.Cloud.ScaleIn(node.ID)

	l.Await("the other pods", func() bool { return node.Fates()[kube.Clean] == 4 })
	if got := marks(node); !strings.Contains(got, "excluded") {
		t.Errorf("with an eviction failing, the node has %q", got)
	}
	lift()
	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
}

func TestPodThatArrivesMidDrainIsEvicted(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"PodTerminationGracePeriod": "7"}}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: time.Minute})
	l.Run(blocked("db", node))
	l.Cloud.ScaleIn(node.ID)
	awaitBlocked(l)

	l.Run(kube.Workload{Name: "late", Kind: kube.BarePods, NoWait: true, EditPod: func(p *corev1.PodTemplateSpec) { p.Spec.NodeName = node.Name }})
	l.Await("its eviction", func() bool {
		return slices.ContainsFunc(l.Proxy.Requests(), func(r kube.Request) bool { return isEviction(r) && r.Name == "late-0" })
	})
	unblock(t, l, "db")

	awaitCompleted(t, node)
	if db := l.Pods("db")[0]; db.Grace != 7*time.Second {
		t.Errorf("the grace override was not used: %+v", db)
	}
}
