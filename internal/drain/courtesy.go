package drain

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// shortNotice is less time than a budget may need to let its pods go one by one.
const shortNotice = 10 * time.Minute

// Courtesy is what the schedule and a pod's budgets mean for the waits that only keep
// its workload serving.
type Courtesy struct {
	// Began is when the node's drain did, and Resumed when it last went on after a pause, or began.
	Began, Resumed time.Time
	// Voluntary means that the machine could well stay for now.
	Voluntary bool
	// Budgeted means that a budget decides how many replicas may go, and Shut that it would never let one.
	Budgeted, Shut bool
	// Over means that there is no more time for a wait that the user has not asked for.
	Over bool
}

func (s Schedule) courtesy(p *podState, now time.Time) Courtesy {
	c := s.Courtesy(p.pod, p.budgets, now)
	c.Shut = c.Shut || p.courtesy.Shut // A successor opens it.
	return c
}

// Courtesy counts no budget over a single replica: one that lets it go was not meant to take it down.
func (s Schedule) Courtesy(pod *corev1.Pod, budgets Budgets, now time.Time) Courtesy {
	c := Courtesy{Began: s.Began, Resumed: Latest(s.Began, s.Resumed), Voluntary: s.Voluntary, Over: Reached(s.courtesyEnds(pod), now)}
	for _, b := range budgets {
		status := b.Status
		c.Budgeted = c.Budgeted || status.ExpectedPods > 1
		c.Shut = len(budgets) == 1 && status.ExpectedPods > 0 && status.DesiredHealthy >= status.ExpectedPods
	}
	return c
}

// courtesyEnds leaves the pod its whole grace. Before maintenance it leaves budgets time too.
func (s Schedule) courtesyEnds(pod *corev1.Pod) time.Time {
	if s.Deadline.IsZero() {
		return s.LastCall(pod)
	}
	end := s.Deadline.Add(-margin - seconds(s.wanted(pod)))
	if s.Voluntary {
		end = end.Add(-min(shortNotice, end.Sub(s.Since)/2))
	}
	return end
}

// startsEarly reports whether a critical pod skips the wait for its tier. Its budget keeps
// the service up, but only if there is time to replace its pods one by one.
func (s Schedule) startsEarly(p *podState) bool {
	return TierOf(p.pod) == Critical && len(p.budgets) > 0 && s.Firm && s.Deadline.Sub(s.Began) < shortNotice
}
