package drain

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Step is what a drain would do with one pod.
type Step struct {
	Pod string `json:"pod"`
	// Tier counts from 1. A pod that stays has none.
	Tier         int       `json:"turn,omitempty"`
	Stays        string    `json:"stays,omitempty"`
	GraceSeconds int64     `json:"graceSeconds,omitempty"`
	Budget       string    `json:"budget,omitempty"`
	Blocked      string    `json:"blocked,omitempty"`
	LastCall     time.Time `json:"lastCall,omitzero"`
	// ReplaceFirst means that a successor is started first, which may open the pod's budget.
	ReplaceFirst bool `json:"replaceFirst,omitempty"`
	// Waits is what the pod would be kept running for.
	Waits string `json:"waits,omitempty"`
	// NotReplaced is why a pod that asks for that would not get it.
	NotReplaced string `json:"notReplaced,omitempty"`
}

// Plan says what a drain that began now would do, in order. wait gives the
// Replacer's first answer for a pod.
func (s Schedule) Plan(pods []*corev1.Pod, budgets []*Budget, wait func(*corev1.Pod, Courtesy) Replacement, now time.Time) []Step {
	rank := func(pod *corev1.Pod) Tier {
		if why, _ := s.Stays(pod); why != "" {
			return tiers
		}
		return TierOf(pod)
	}
	pods = slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(Name(a), Name(b)))
	})

	index, spent := indexBudgets(budgets, pods), map[*Budget]int32{}
	steps := make([]Step, len(pods))
	for i, pod := range pods {
		step := &steps[i]
		step.Pod = Name(pod)
		if step.Stays, _ = s.Stays(pod); step.Stays != "" {
			continue
		}
		c := index.guarding(pod)
		step.Tier, step.GraceSeconds, step.Budget = int(TierOf(pod))+1, s.Grace(pod, now), c.String()
		if isTerminating(pod) {
			continue
		}
		r := wait(pod, s.Courtesy(pod, c, now))
		step.ReplaceFirst, step.Waits, step.NotReplaced = r.First, r.Waiting, r.Failed
		switch step.Blocked, _ = protection(pod, now); {
		case step.Blocked != "":
		case len(c) == 1 && step.ReplaceFirst && c[0].Status.CurrentHealthy >= c[0].Status.DesiredHealthy && c[0].Status.ExpectedPods > 0:
			// The successor is one healthy pod more.
		case c.closed(pod):
			step.Blocked = c.refusal()
		case len(c) == 1 && IsReady(pod):
			if spent[c[0]]++; spent[c[0]] > c[0].Status.DisruptionsAllowed {
				step.Blocked = "it waits for others of budget " + c.String() + " to be replaced"
			}
		}
		if step.Blocked != "" && s.Overrides() {
			step.LastCall = s.LastCall(pod).UTC().Truncate(time.Second)
		}
	}
	return steps
}
