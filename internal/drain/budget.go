package drain

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Budget is a PodDisruptionBudget.
type Budget = policyv1.PodDisruptionBudget

// BudgetIndex finds a pod's budgets. It files each under one label that it
// requires, so that a pod is matched against few even among thousands.
type BudgetIndex map[labelKey][]indexedBudget

// labelKey has only a namespace for the budgets that require no label.
type labelKey struct{ namespace, key, value string }

type indexedBudget struct {
	*Budget
	selector labels.Selector
}

// Add ignores a budget that selects nothing.
func (index BudgetIndex) Add(b *Budget) {
	selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
	if err != nil || b.Spec.Selector == nil {
		return
	}
	emptiest := labelKey{namespace: b.Namespace}
	for key, value := range b.Spec.Selector.MatchLabels {
		if k := (labelKey{b.Namespace, key, value}); emptiest.key == "" || len(index[k]) < len(index[emptiest]) {
			emptiest = k
		}
	}
	index[emptiest] = append(index[emptiest], indexedBudget{b, selector})
}

// Of returns the budgets that select the pod, by name.
func (index BudgetIndex) Of(pod *corev1.Pod) (found Budgets) {
	search := func(key, value string) {
		for _, b := range index[labelKey{pod.Namespace, key, value}] {
			if b.selector.Matches(labels.Set(pod.Labels)) {
				found = append(found, b.Budget)
			}
		}
	}
	search("", "")
	for key, value := range pod.Labels {
		search(key, value)
	}
	slices.SortFunc(found, func(a, b *Budget) int { return strings.Compare(a.Name, b.Name) })
	return found
}

// guarding leaves out a Pending pod, which the API evicts whatever its budgets say.
func (index BudgetIndex) guarding(pod *corev1.Pod) Budgets {
	if pod.Status.Phase == corev1.PodPending {
		return nil
	}
	return index.Of(pod)
}

// indexBudgets leaves out those that require a label which none of the pods has.
// Each of a storm's drains does this whenever any budget changes.
func indexBudgets(budgets []*Budget, pods []*corev1.Pod) BudgetIndex {
	index, present := BudgetIndex{}, map[labelKey]bool{}
	for _, pod := range pods {
		present[labelKey{namespace: pod.Namespace}] = true
		for key, value := range pod.Labels {
			present[labelKey{pod.Namespace, key, value}] = true
		}
	}
	for _, b := range budgets {
		if present[labelKey{namespace: b.Namespace}] && b.Spec.Selector != nil && hasAll(present, b) {
			index.Add(b)
		}
	}
	return index
}

func hasAll(present map[labelKey]bool, b *Budget) bool {
	for key, value := range b.Spec.Selector.MatchLabels {
		if !present[labelKey{b.Namespace, key, value}] {
			return false
		}
	}
	return true
}

// Budgets are those of one pod.
type Budgets []*Budget

func (budgets Budgets) join(text func(*Budget) string) string {
	parts := make([]string, len(budgets))
	for i, b := range budgets {
		parts[i] = text(b)
	}
	return strings.Join(parts, ", ")
}

func (budgets Budgets) String() string {
	return budgets.join(func(b *Budget) string { return b.Namespace + "/" + b.Name })
}

// closed predicts that the API refuses the pod's eviction. One that is not Ready
// may be let through a budget that allows no disruption.
func (budgets Budgets) closed(pod *corev1.Pod) bool {
	return len(budgets) > 1 || len(budgets) == 1 && IsReady(pod) && !isOpen(budgets[0])
}

func (budgets Budgets) refusal() string {
	if len(budgets) > 1 {
		return "the API evicts no pod with several budgets: " + budgets.String()
	}
	return "budget " + budgets.String() + " allows no disruption"
}

func isOpen(b *Budget) bool {
	return b.Status.DisruptionsAllowed > 0 && b.Status.ObservedGeneration >= b.Generation
}

const (
	// Deletions have no lock in the API. So the nodes that share a budget take
	// slots on the wall clock, and override it only at the start of their own.
	slotLength, slotOpen = 2 * time.Second, 500 * time.Millisecond
	// maxSlots bounds the wait. More nodes than that share slots.
	maxSlots = 7
)

// otherNodesAllow takes all the pods of a pod's budgets, as listed at a time. It
// reports whether the pod may be overridden now, and when to list again.
func otherNodesAllow(pod *corev1.Pod, peers []*corev1.Pod, listed time.Time) (free bool, again time.Time) {
	free = true
	nodes := []string{pod.Spec.NodeName}
	for _, p := range peers {
		switch {
		case p.Spec.NodeName == "" || p.Spec.NodeName == pod.Spec.NodeName || IsFinished(p):
		case !isTerminating(p):
			nodes = append(nodes, p.Spec.NodeName)
		case listed.Before(p.DeletionTimestamp.Add(stuckAfter)):
			free = false
		}
	}
	slices.Sort(nodes)
	nodes = slices.Compact(nodes)
	cycle := slotLength * time.Duration(min(len(nodes), maxSlots))
	slot := listed.Truncate(cycle).Add(slotLength * time.Duration(slices.Index(nodes, pod.Spec.NodeName)%maxSlots))
	if len(nodes) > 1 && (listed.Before(slot) || listed.Sub(slot) > slotOpen) {
		free = false
	}
	if !slot.After(listed) {
		slot = slot.Add(cycle)
	}
	return free, slot
}
