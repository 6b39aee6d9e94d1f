package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// budget is a PodDisruptionBudget, trimmed, with a count of the pods that it selects.
type budget struct {
	namespace, name              string
	selector                     labels.Selector
	minAvailable, maxUnavailable *intstr.IntOrString
	// expected is the controller's count of pods, and failure why it has none.
	expected int
	failure  string

	// Of the pods, a drain would move leaving, and replace some of those first.
	pods, leaving, replaced int
}

// budgets files each under one label that it requires, so that a pod is matched
// against few even in a namespace with thousands.
type budgets map[shelf][]*budget

// shelf has no key for the budgets that require no label.
type shelf struct{ namespace, key, value string }

func (index budgets) add(pdb *policyv1.PodDisruptionBudget) {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	if err != nil || pdb.Spec.Selector == nil {
		return // It selects nothing.
	}
	b := &budget{
		namespace: pdb.Namespace, name: pdb.Name, selector: selector,
		minAvailable: pdb.Spec.MinAvailable, maxUnavailable: pdb.Spec.MaxUnavailable, expected: int(pdb.Status.ExpectedPods),
	}
	if c := meta.FindStatusCondition(pdb.Status.Conditions, policyv1.DisruptionAllowedCondition); c != nil && c.Reason == policyv1.SyncFailedReason {
		b.failure = cmp.Or(c.Message, c.Reason)
	}
	emptiest := shelf{namespace: pdb.Namespace}
	for key, value := range pdb.Spec.Selector.MatchLabels {
		if s := (shelf{pdb.Namespace, key, value}); emptiest.key == "" || len(index[s]) < len(index[emptiest]) {
			emptiest = s
		}
	}
	index[emptiest] = append(index[emptiest], b)
}

func (index budgets) of(pod *corev1.Pod) []*budget {
	found := slices.Clone(index[shelf{namespace: pod.Namespace}])
	for key, value := range pod.Labels {
		found = append(found, index[shelf{pod.Namespace, key, value}]...)
	}
	return slices.DeleteFunc(found, func(b *budget) bool { return !b.selector.Matches(labels.Set(pod.Labels)) })
}

func (index budgets) all() []*budget { return slices.Concat(slices.Collect(maps.Values(index))...) }

// whyShut says why the budget would allow no eviction even if every pod were healthy.
func (b budget) whyShut() string {
	total := cmp.Or(b.expected, b.pods)
	// A replacement is one healthy pod more than the budget expects.
	spare := 0
	if b.replaced == b.leaving {
		spare = 1
	}
	scaled := func(v *intstr.IntOrString) int {
		n, _ := intstr.GetScaledValueFromIntOrPercent(v, total, true) // The API server has validated it.
		return n
	}
	switch {
	case b.failure != "":
		return "Kubernetes cannot count its pods: " + b.failure
	case b.maxUnavailable != nil && scaled(b.maxUnavailable)+spare == 0:
		return "maxUnavailable is " + b.maxUnavailable.String()
	case b.minAvailable != nil && scaled(b.minAvailable) >= total+spare:
		return fmt.Sprintf("minAvailable is %s, and it has %s", b.minAvailable, count(total, "pod"))
	case b.minAvailable == nil && b.maxUnavailable == nil:
		return "it has neither minAvailable nor maxUnavailable"
	}
	return ""
}

func (s Stack) judgeBudget(b budget) []Finding {
	if b.leaving == 0 || b.whyShut() == "" {
		return nil
	}
	return []Finding{{
		Severity: Warning, Rule: "budget-never-opens", Subject: "budget " + b.namespace + "/" + b.name,
		Problem: "It can never allow an eviction: " + b.whyShut() + ". " + s.fateOfBlocked(),
		Fix:     "Let one pod go at a time, add a replica, or annotate a Deployment's pods lastcall/replace-first=true.",
		Command: command("kubectl", "--namespace="+b.namespace, "edit", "poddisruptionbudget", b.name),
	}}
}

func (s Stack) fateOfBlocked() string {
	if s.Settings.OverrideBudgets {
		return "A drain waits until the last call, which under a hook can be hours away, and then deletes the pod."
	}
	return "A drain waits until time is up, and the pod ends with the machine."
}
