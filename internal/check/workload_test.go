package check

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lastcall/internal/replace"
)

type (
	pdb     = policyv1.PodDisruptionBudget
	podEdit = func(*corev1.Pod)
)

var optIn = map[string]string{"lastcall/replace-first": "true"}

func budgetOf(name, minAvailable, maxUnavailable string, edits ...func(*pdb)) *pdb {
	b := &pdb{Namespace: "shop", Name: name}
	b.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	if minAvailable != "" {
		b.Spec.MinAvailable = new(intstr.Parse(minAvailable))
	}
	if maxUnavailable != "" {
		b.Spec.MaxUnavailable = new(intstr.Parse(maxUnavailable))
	}
	for _, edit := range edits {
		edit(b)
	}
	return b
}

func podOf(edits ...podEdit) *corev1.Pod {
	pod := &corev1.Pod{Namespace: "shop", Name: "web-1", Labels: map[string]string{"app": "web"}}
	pod.Spec.NodeName, pod.Annotations = "spot", map[string]string{"lastcall/replace-first": "false"}
	ownedBy("ReplicaSet")(pod)
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func ownedBy(kind string) podEdit {
	return func(p *corev1.Pod) { p.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Controller: new(true)}} }
}
func on(node string) podEdit { return func(p *corev1.Pod) { p.Spec.NodeName = node } }
func grace(s int64) podEdit  { return func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = &s } }
func asking(p *corev1.Pod)   { p.Annotations = optIn }

func noPods(s Stack) *podCounts {
	spot, steady := nodeWith(s, "", tagged), nodeWith(s, "", tagged)
	spot.name, spot.spot, steady.name = "spot", true, "steady"
	return newPodCounts(s, "prod", []node{spot, steady})
}

func TestWorkloadsThatADrainCannotMoveWellAreFindings(t *testing.T) {
	const never = "warning budget-never-opens"
	selects := func(s *metav1.LabelSelector) func(*pdb) { return func(b *pdb) { b.Spec.Selector = s } }
	for name, c := range map[string]struct {
		budgets    []*pdb
		pods       int
		edits      []podEdit
		env        string
		declined   error
		want, text string
	}{
		"one may go":               {budgets: []*pdb{budgetOf("a", "", "1")}},
		"a percentage rounds up":   {budgets: []*pdb{budgetOf("a", "", "1%")}},
		"none may go":              {budgets: []*pdb{budgetOf("a", "", "0")}, want: never, text: "budget shop/a"},
		"none, as a percentage":    {budgets: []*pdb{budgetOf("a", "", "0%")}, want: never},
		"the only replica stays":   {budgets: []*pdb{budgetOf("a", "1", "")}, want: never, text: "minAvailable is 1, and it has 1 pod."},
		"a spare replica":          {budgets: []*pdb{budgetOf("a", "1", "")}, pods: 2},
		"80% of four is four":      {budgets: []*pdb{budgetOf("a", "80%", "")}, pods: 4, want: never},
		"80% of five is four":      {budgets: []*pdb{budgetOf("a", "80%", "")}, pods: 5},
		"no limit at all":          {budgets: []*pdb{budgetOf("a", "", "")}, want: never},
		"closed only for now":      {budgets: []*pdb{budgetOf("a", "1", "", func(b *pdb) { b.Status.ExpectedPods = 3 })}},
		"a replacement opens it":   {budgets: []*pdb{budgetOf("a", "1", "")}, edits: []podEdit{asking}},
		"by default too":           {budgets: []*pdb{budgetOf("a", "1", "")}, edits: []podEdit{func(p *corev1.Pod) { p.Annotations = nil }}},
		"unless it is declined":    {budgets: []*pdb{budgetOf("a", "1", "")}, edits: []podEdit{asking}, declined: replace.ErrDeclined, want: never, text: "was declined"},
		"nor if it needs two more": {budgets: []*pdb{budgetOf("a", "2", "")}, edits: []podEdit{asking}, want: never},
		"on another's node":        {budgets: []*pdb{budgetOf("a", "", "0")}, edits: []podEdit{on("karpenter")}},
		"of pods that stay":        {budgets: []*pdb{budgetOf("a", "", "0")}, edits: []podEdit{ownedBy("DaemonSet")}},
		"with no override":         {budgets: []*pdb{budgetOf("a", "", "0")}, env: "OVERRIDE_BUDGETS=false", want: never, text: "ends with the machine"},
		"in another namespace":     {budgets: []*pdb{budgetOf("a", "", "0", func(b *pdb) { b.Namespace = "other" })}},
		"no selector selects none": {budgets: []*pdb{budgetOf("a", "", "0", selects(nil))}},
		"an empty one selects all": {budgets: []*pdb{budgetOf("a", "", "0", selects(&metav1.LabelSelector{}))}, want: never},
		"every label must match":   {budgets: []*pdb{budgetOf("a", "", "0", func(b *pdb) { b.Spec.Selector.MatchLabels["tier"] = "db" })}},
		"the controller has failed": {
			budgets: []*pdb{budgetOf("a", "", "1", func(b *pdb) {
				b.Status.Conditions = []metav1.Condition{{Type: "DisruptionAllowed", Reason: "SyncFailed", Message: "no scale subresource"}}
			})},
			want: never, text: "no scale subresource",
		},
		"two budgets": {budgets: []*pdb{budgetOf("b", "", "1"), budgetOf("a", "", "1")}, pods: 3, want: "warning several-budgets", text: "budgets a, b in namespace shop\nThey all select 3 pods"},

		"a grace that fits":        {edits: []podEdit{grace(115)}},
		"one that does not":        {edits: []podEdit{grace(600)}, pods: 2, want: "warning long-grace", text: "2 pods, such as web-1, which wants 600 s and would get 115 s"},
		"on an on-demand node":     {edits: []podEdit{grace(600), on("steady")}},
		"shortened by the setting": {edits: []podEdit{grace(600)}, env: "POD_TERMINATION_GRACE_PERIOD=60"},
		"lengthened by it":         {env: "POD_TERMINATION_GRACE_PERIOD=300", want: "warning long-grace"},
		"of a finished pod":        {edits: []podEdit{grace(600), func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }}},
	} {
		t.Run(name, func(t *testing.T) {
			counts := noPods(stack(t, c.env))
			for _, b := range c.budgets {
				counts.addBudget(b)
			}
			for range max(c.pods, 1) {
				counts.addPod(podOf(c.edits...))
			}
			if err := counts.assess(func(*corev1.Pod) error { return c.declined }); err != nil {
				t.Fatal(err)
			}
			expect(t, counts.judge(true), c.want, c.text)
		})
	}
}

func TestHalfACountOfPodsCondemnsNoBudget(t *testing.T) {
	c := noPods(stack(t))
	c.addBudget(budgetOf("a", "1", ""))
	c.addPod(podOf())
	expect(t, c.judge(false), "", "")
}

func TestANamespaceAsksByItselfOrByAPod(t *testing.T) {
	c := noPods(stack(t))
	c.addNamespace(&corev1.Namespace{Name: "billing", Annotations: optIn})
	c.addNamespace(&corev1.Namespace{Name: "batch"})
	c.addPod(podOf(asking))
	if got := slices.Sorted(maps.Keys(c.asking)); !slices.Equal(got, []string{"billing", "shop"}) {
		t.Errorf("these ask: %v", got)
	}
}
