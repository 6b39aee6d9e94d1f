package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

var optIn = map[string]string{"lastcall/replace-first": "true"}

// annotateNamespace gives the lab's namespace a value of lastcall/replace-first.
func annotateNamespace(t *testing.T, l *lab.Lab, value string) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"lastcall/replace-first":%q}}}`, value)
	if _, err := l.Client.CoreV1().Namespaces().Patch(t.Context(), l.Namespace, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		t.Fatal(err)
	}
}

// wantNoGap fails if fewer than n of the workload's pods served when one was told to stop.
func wantNoGap(t *testing.T, l *lab.Lab, workload string, n int) {
	t.Helper()
	pods := l.Pods(workload)
	for _, told := range pods {
		serving := slices.DeleteFunc(slices.Clone(pods), func(p kube.Pod) bool {
			return p.Ready.IsZero() || p.Ready.After(told.Told) || !p.Told.IsZero() && !p.Told.After(told.Told)
		})
		if !told.Told.IsZero() && len(serving) < n {
			t.Errorf("%s was told with %d serving: %+v", told.Name, len(serving), pods)
		}
	}
}

func podsOf(t *testing.T, l *lab.Lab, workload string) []corev1.Pod {
	t.Helper()
	pods, err := l.Client.CoreV1().Pods(l.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + workload})
	if err != nil {
		t.Fatal(err)
	}
	return pods.Items
}

// awaitWhole waits until the workload has n pods, and none is detached.
func awaitWhole(t *testing.T, l *lab.Lab, workload string, n int) {
	t.Helper()
	l.Await(fmt.Sprint(n, " pods of ", workload, " and no stray"), func() bool {
		pods, err := l.Client.CoreV1().Pods(l.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + workload})
		return err == nil && len(pods.Items) == n && !slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool {
			return len(p.OwnerReferences) == 0 || p.OwnerReferences[0].Kind == "Deployment" || p.Annotations["lastcall/replica-set"] != ""
		})
	})
}

func TestReplacementIsReadyBeforeThePodIsTold(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.AllowReplacing()
	workloads := []kube.Workload{
		{Name: "no-budget", Replicas: 1},
		{Name: "min-one", Replicas: 1, MinAvailable: "1"},
		{Name: "min-all", Replicas: 1, MinAvailable: "100%"},
		{Name: "max-none", Replicas: 1, MaxUnavailable: "0"},
		{Name: "max-share", Replicas: 3, MaxUnavailable: "0%"},
		{Name: "wide", Replicas: 6, MaxUnavailable: "1"},
	}
	for i := range workloads {
		w := &workloads[i]
		w.On, w.Start, w.Stop, w.Annotations = node.Name, time.Second, quick, optIn
	}
	l.Run(workloads...)

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

	if pods := awaitOutcome(l, node, report.Drained).Pods; pods.Evicted != 13 || len(pods.Notes) > 0 {
		t.Errorf("got %+v", pods)
	}
	for _, w := range workloads {
		wantNoGap(t, l, w.Name, w.Replicas)
		awaitWhole(t, l, w.Name, w.Replicas)
	}
	if slices.ContainsFunc(l.Proxy.Requests(), func(r kube.Request) bool { return r.Writes() && r.Resource == "deployments" }) {
		t.Error("a Deployment was written to")
	}
}

func TestNamespaceOptsInEvenIfTheServerIsBusyAtFirst(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.AllowReplacing()
	annotateNamespace(t, l, "true")
	l.Run(kube.Workload{Name: "web", On: node.Name, Start: time.Second, Stop: quick})
	l.Proxy.Inject(kube.Fault{Resource: "namespaces", Code: http.StatusTooManyRequests, Times: 2})

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

	awaitOutcome(l, node, report.Drained)
	wantNoGap(t, l, "web", 1)
}

func TestReplacementIsDeclinedWhereTwoCopiesAreUnsafe(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.AllowReplacing()
	annotateNamespace(t, l, "True")
	l.Run(
		kube.Workload{Name: "recreate", On: node.Name, EditDeployment: func(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }},
		kube.Workload{Name: "tight", On: node.Name, EditDeployment: func(d *appsv1.Deployment) {
			d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromString("0%")), MaxUnavailable: new(intstr.FromInt32(1))}
		}},
		kube.Workload{Name: "disk", On: node.Name, Volume: true},
		kube.Workload{Name: "db", Kind: kube.StatefulSet, On: node.Name},
		kube.Workload{Name: "canary", On: node.Name},
		kube.Workload{Name: "out", On: node.Name, Annotations: map[string]string{"lastcall/replace-first": "false"}},
	)
	service := &corev1.Service{
		Name: "canary",
		Spec: corev1.ServiceSpec{Selector: podsOf(t, l, "canary")[0].Labels, Ports: []corev1.ServicePort{{Port: 80}}},
	}
	if _, err := l.Client.CoreV1().Services(l.Namespace).Create(t.Context(), service, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	plan := fmt.Sprint(l.Invoke(fmt.Sprintf(`{"lastcall":"plan","instance":%q}`, node.ID)))

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

	pods := awaitOutcome(l, node, report.Drained).Pods
	for _, want := range []string{"Recreate strategy", "no surge", "ReadWriteOnce", "StatefulSet", "Service canary selects it"} {
		if len(pods.Notes) != 5 || !strings.Contains(fmt.Sprint(pods.Notes), want) || !strings.Contains(plan, want) {
			t.Errorf("want %q among five notes, and in the plan: %+v\n%s", want, pods, plan)
		}
	}
	if slices.ContainsFunc(l.Proxy.Requests(), func(r kube.Request) bool { return r.String() == "patch pods" }) {
		t.Error("a pod was patched")
	}
}

func TestWithoutItsRoleTheDrainIsAnOrdinaryOne(t *testing.T) {
	l, node := start(t, lab.Options{ReleasedRBAC: true}, lab.NodeSpec{Spot: true})
	l.Run(kube.Workload{Name: "web", On: node.Name, Annotations: optIn})
	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	if pods := awaitOutcome(l, node, report.Drained).Pods; pods.Evicted != 1 || !strings.Contains(fmt.Sprint(pods.Notes), "does not bind the role") {
		t.Errorf("got %+v", pods)
	}
}

// stall starts a replacement that cannot be scheduled, for a notice that can be called off.
func stall(t *testing.T) (l *lab.Lab, node *lab.Node, maintenance string) {
	l, node = start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.AllowReplacing()
	l.Run(kube.Workload{Name: "web", On: node.Name, MinAvailable: "1", Stop: quick, Grace: 2 * time.Second, Annotations: optIn, EditPod: func(p *corev1.PodTemplateSpec) {
		p.Spec.NodeSelector[corev1.LabelHostname] = node.Name
	}})
	maintenance = l.Cloud.ScheduleMaintenance(cloud.Maintenance{Instances: []string{node.ID}, NotBefore: time.Now().Add(30 * time.Minute)})
	l.Await("the replacement", func() bool {
		pods, err := l.Client.CoreV1().Pods(l.Namespace).List(t.Context(), metav1.ListOptions{})
		return err == nil && len(pods.Items) == 2
	})
	return l, node, maintenance
}

func TestOrdinaryRulesTakeOverAtTheLastCallEvenAfterACrash(t *testing.T) {
	l, node, _ := stall(t)
	l.Function.Kill()

	lastCall := l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 22*time.Second).Add(-12 * time.Second)

	pods := awaitFinish(l, node).Pods
	if old := node.Pods()[0]; old.Told.Before(lastCall) || old.Fate != kube.Clean || !strings.Contains(fmt.Sprint(pods.Notes), "cannot be scheduled: 0/") {
		t.Errorf("%+v\n%+v", old, pods)
	}
	awaitWhole(t, l, "web", 1)
}

func TestCancelledNoticeLeavesNoStrayPod(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		meanwhile func(*testing.T, *lab.Lab) error
		pods      int
	}{
		"while it runs":                     {func(*testing.T, *lab.Lab) error { return nil }, 1},
		"after a crash":                     {func(_ *testing.T, l *lab.Lab) error { l.Function.Kill(); return nil }, 1},
		"if an earlier version detached it": {asEarlierVersion, 1},
		"after a rollout": {func(t *testing.T, l *lab.Lab) error {
			patch := []byte(`{"spec":{"template":{"metadata":{"annotations":{"version":"2"}}}}}`)
			_, err := l.Client.AppsV1().Deployments(l.Namespace).Patch(t.Context(), "web", types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		}, 1},
		"after the Deployment's removal": {func(t *testing.T, l *lab.Lab) error {
			return l.Client.AppsV1().Deployments(l.Namespace).Delete(t.Context(), "web", metav1.DeleteOptions{})
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			l, node, maintenance := stall(t)
			if err := c.meanwhile(t, l); err != nil {
				t.Fatal(err)
			}

			l.Cloud.CancelMaintenance(maintenance)

			awaitMarks(l, node, "")
			awaitWhole(t, l, "web", c.pods)
		})
	}
}

// asEarlierVersion leaves the detached pod of web with no owner and one annotation.
func asEarlierVersion(t *testing.T, l *lab.Lab) error {
	pods := podsOf(t, l, "web")
	old := pods[slices.IndexFunc(pods, func(p corev1.Pod) bool { return p.Annotations["lastcall/replica-set"] != "" })]
	patch := []byte(`{"metadata":{"ownerReferences":null,"annotations":{"lastcall/detached-at":null,"lastcall/ready-replicas":null}}}`)
	_, err := l.Client.CoreV1().Pods(l.Namespace).Patch(t.Context(), old.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func TestDetachedPodGoesWithItsDeployment(t *testing.T) {
	t.Parallel()
	remove := func(t *testing.T, l *lab.Lab) error {
		return l.Client.AppsV1().Deployments(l.Namespace).Delete(t.Context(), "web", metav1.DeleteOptions{})
	}
	for name, change := range map[string]func(*testing.T, *lab.Lab) error{
		"removed while nothing of Lastcall's runs": func(t *testing.T, l *lab.Lab) error {
			l.Proxy.Inject(kube.Fault{Refuse: true})
			return remove(t, l)
		},
		"removed after an earlier version detached it": func(t *testing.T, l *lab.Lab) error { return errors.Join(asEarlierVersion(t, l), remove(t, l)) },
		"scaled to zero": func(t *testing.T, l *lab.Lab) error {
			_, err := l.Client.AppsV1().Deployments(l.Namespace).Patch(t.Context(), "web", types.MergePatchType, []byte(`{"spec":{"replicas":0}}`), metav1.PatchOptions{})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			l, _, _ := stall(t)
			if err := change(t, l); err != nil {
				t.Fatal(err)
			}
			awaitWhole(t, l, "web", 0)
		})
	}
}

func TestKubectlDrainsADetachedPod(t *testing.T) {
	l, node, _ := stall(t)
	unblock(t, l, "web")

	drain := exec.CommandContext(t.Context(), lab.Program("kubectl"), "--kubeconfig="+l.Kubeconfig("admin"), "drain", node.Name, "--timeout=1m")
	if out, err := drain.CombinedOutput(); err != nil || !strings.Contains(string(out), "evicted") {
		t.Errorf("%v: %s", err, out)
	}
}

func TestReplacementThatCannotComeIsGivenUp(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		obstruct func(*testing.T, *lab.Lab)
		edit     func(*corev1.PodTemplateSpec)
		want     string
	}{
		"a policy denies the patch": {want: "labels are frozen", obstruct: func(t *testing.T, l *lab.Lab) {
			withPolicy(t, l, kube.Policy{Resource: "pods", Expression: "'pod-template-hash' in object.metadata.labels", Message: "labels are frozen"})
		}},
		"the old pod fills the quota": {want: "exceeded quota", obstruct: func(t *testing.T, l *lab.Lab) {
			one, quotas := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}, l.Client.CoreV1().ResourceQuotas(l.Namespace)
			quota, err := quotas.Create(t.Context(), &corev1.ResourceQuota{Name: "pods", Spec: corev1.ResourceQuotaSpec{Hard: one}}, metav1.CreateOptions{})
			if err == nil {
				quota.Status = corev1.ResourceQuotaStatus{Hard: one, Used: one} // The lab has no controller to count.
				_, err = quotas.UpdateStatus(t.Context(), quota, metav1.UpdateOptions{})
			}
			if err != nil {
				t.Fatal(err)
			}
			l.Await("the quota to hold", func() bool {
				probe := &corev1.Pod{Name: "probe", Spec: podsOf(t, l, "web")[0].Spec}
				_, err := l.Client.CoreV1().Pods(l.Namespace).Create(t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
				return err != nil
			})
		}},
		"the old pod bars its zone": {want: "anti-affinity rules", edit: func(p *corev1.PodTemplateSpec) {
			for zone := range p.Spec.NodeSelector { // All of the lab's nodes share this label's value.
				p.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
					TopologyKey: zone, LabelSelector: &metav1.LabelSelector{MatchLabels: p.Labels},
				}}}
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{Patience: 2 * time.Minute}, lab.NodeSpec{})
			l.AllowReplacing()
			l.Run(kube.Workload{Name: "web", On: node.Name, Stop: quick, Annotations: optIn, EditPod: c.edit})
			if c.obstruct != nil {
				c.obstruct(t, l)
			}

			l.Cloud.ScaleIn(node.ID)

			if pods := awaitOutcome(l, node, report.Drained).Pods; pods.Evicted != 1 || !strings.Contains(fmt.Sprint(pods.Notes), c.want) {
				t.Errorf("want %q in %+v", c.want, pods)
			}
			wantFates(t, node, fates{kube.Clean: 1})
		})
	}
}

func TestTwoNodesShareTheRoomForOneSparePod(t *testing.T) {
	l, first := start(t, lab.Options{}, lab.NodeSpec{})
	second := l.AddNode(lab.NodeSpec{Group: "workers"})
	l.AllowReplacing()
	l.Run(kube.Workload{Name: "web", Replicas: 2, CPU: "10", Start: time.Second, Stop: quick, Annotations: optIn, EditPod: func(p *corev1.PodTemplateSpec) {
		p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
			Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{first.Name, second.Name}},
			}},
		}}}}
	}})

	l.Cloud.ScaleIn(first.ID)
	l.Cloud.ScaleIn(second.ID)

	l.Await("one of the pods to stop", func() bool { return first.Fates()[kube.Clean]+second.Fates()[kube.Clean] == 1 })
	l.AddNode(lab.NodeSpec{})
	awaitCompleted(t, first)
	awaitCompleted(t, second)
	wantNoGap(t, l, "web", 2)
}

func TestSlowListingOfNamespacesHoldsUpNoPodThatCannotBeReplaced(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Run(kube.Workload{Name: "web", Replicas: 3, On: node.Name, Stop: quick})
	l.Proxy.Inject(kube.Fault{Resource: "namespaces", Hang: true})

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

	pods := awaitOutcome(l, node, report.Drained).Pods
	if asked := slices.ContainsFunc(l.Proxy.Requests(), func(r kube.Request) bool { return r.String() == "get replicasets" }); !asked || pods.Evicted != 3 || len(pods.Notes) > 0 {
		t.Errorf("asked for the role: %t, %+v", asked, pods)
	}
}
