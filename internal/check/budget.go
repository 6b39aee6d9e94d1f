package check

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"lastcall/internal/drain"
)

// budget is a PodDisruptionBudget, trimmed, with a count of the pods that it selects.
type budget struct {
	*drain.Budget
	// failure is why the controller has no count of its pods.
	failure string

	// Of the pods, a drain would move leaving, and asking of those ask to be replaced first.
	pods, leaving, asking int
	// samples has an asking pod of each controller.
	samples map[types.UID]*corev1.Pod
	// declined is why one of them would not be replaced first.
	declined error
}

func (c *podCounts) addBudget(pdb *drain.Budget) {
	b := &budget{Budget: &drain.Budget{Namespace: pdb.Namespace, Name: pdb.Name, Spec: pdb.Spec}}
	b.Status.ExpectedPods = pdb.Status.ExpectedPods
	if c := meta.FindStatusCondition(pdb.Status.Conditions, policyv1.DisruptionAllowedCondition); c != nil && c.Reason == policyv1.SyncFailedReason {
		b.failure = cmp.Or(c.Message, c.Reason)
	}
	c.budgets[b.Budget] = b
	c.index.Add(b.Budget)
}

// addAsking keeps what replace.Assess reads of the pod.
func (b *budget) addAsking(pod *corev1.Pod) {
	b.asking++
	if b.Status.ExpectedPods > 0 && b.whyShut(0) == "" {
		return // It opens by itself, so no sample is needed.
	}
	if b.samples == nil {
		b.samples = map[types.UID]*corev1.Pod{}
	}
	sample := &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: corev1.PodSpec{Volumes: pod.Spec.Volumes}}
	sample.ManagedFields = nil
	b.samples[ptr.Deref(metav1.GetControllerOfNoCopy(pod), metav1.OwnerReference{}).UID] = sample
}

// needsReplacing reports whether only replacement first would open the budget.
func (b budget) needsReplacing() bool {
	return b.leaving > 0 && b.asking == b.leaving && b.whyShut(0) != "" && b.whyShut(1) == ""
}

// whyShut says why the budget would allow no eviction even if every pod were
// healthy, and spare more besides.
func (b budget) whyShut(spare int) string {
	total := cmp.Or(int(b.Status.ExpectedPods), b.pods)
	scaled := func(v *intstr.IntOrString) int {
		n, _ := intstr.GetScaledValueFromIntOrPercent(v, total, true) // The API server has validated it.
		return n
	}
	switch {
	case b.failure != "":
		return "Kubernetes cannot count its pods: " + b.failure
	case b.Spec.MaxUnavailable != nil && scaled(b.Spec.MaxUnavailable)+spare == 0:
		return "maxUnavailable is " + b.Spec.MaxUnavailable.String()
	case b.Spec.MinAvailable != nil && scaled(b.Spec.MinAvailable) >= total+spare:
		return fmt.Sprintf("minAvailable is %s, and it has %s", b.Spec.MinAvailable, count(total, "pod"))
	case b.Spec.MinAvailable == nil && b.Spec.MaxUnavailable == nil:
		return "it has neither minAvailable nor maxUnavailable"
	}
	return ""
}

func (s Stack) judgeBudget(b budget) []Finding {
	why := b.whyShut(0)
	if b.leaving == 0 || why == "" || b.needsReplacing() && b.declined == nil {
		return nil
	}
	fix := "Let one pod go at a time, add a replica, or let it be replaced first: ReplaceFirst is false for its pods."
	if b.declined != nil {
		why, fix = why+", and "+b.declined.Error(), "Let one pod go at a time, add a replica, or remove what keeps it from being replaced first."
	}
	return []Finding{{
		Severity: Warning, Rule: "budget-never-opens", Subject: "budget " + b.Namespace + "/" + b.Name,
		Problem: "It can never allow an eviction: " + why + ". " + s.fateOfBlocked(),
		Fix:     fix,
		Command: command("kubectl", "--namespace="+b.Namespace, "edit", "poddisruptionbudget", b.Name),
	}}
}

func (s Stack) fateOfBlocked() string {
	if s.Settings.OverrideBudgets {
		return "A drain waits until the last call, which under a hook can be hours away, and then deletes the pod."
	}
	return "A drain waits until time is up, and the pod ends with the machine."
}
