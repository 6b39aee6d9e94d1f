// Package drain gets pods off a node. A Schedule says when, as a pure function
// of pod, deadline and time, and an Evictor carries it out.
package drain

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"lastcall/internal/config"
)

const (
	// margin is the time between the end of a pod's grace and the deadline. Half
	// is for the call that tells the pod, and half for the kubelet to clean up.
	margin = 10 * time.Second
	// stuckAfter is how long past its grace a pod may take to disappear.
	stuckAfter = 10 * time.Second
	// A silent kubelet gets silentPatience to come back before budgets stop
	// counting, and silentWait to confirm a stop.
	silentPatience = 20 * time.Second
	silentWait     = 5 * time.Second
)

// Terms are what the notices and the node's health allow.
type Terms struct {
	// Since and Deadline are the notice's window. A zero Deadline means none.
	Since, Deadline time.Time
	// Firm means that the machine will be gone at the deadline. Only then is a
	// budget overridden or a grace shortened.
	Firm bool
	// Dying means that the machine is going down now.
	Dying bool
	// Began is when this node's turn to drain came.
	Began time.Time
	// Silent is when the kubelet stopped reporting, if it has.
	Silent time.Time
	// GiveWay is when an inference, such as a teardown, has held for long enough that
	// budgets give way, one pod at a time. It shortens no grace. Zero means never.
	GiveWay time.Time
	// Hold, unless empty, is why no pod is told before its last call.
	Hold string
}

// Schedule says when each pod leaves and how long it gets.
type Schedule struct {
	Terms
	config.Drain
}

// Tier orders the pods. Each waits for the ones before it, as time allows.
type Tier int

const (
	Workloads Tier = iota
	Critical
	Daemons
	tiers
)

func (t Tier) String() string { return [...]string{"workloads", "critical pods", "DaemonSet pods"}[t] }

func TierOf(pod *corev1.Pod) Tier {
	switch {
	case isDaemon(pod):
		return Daemons
	case isCritical(pod):
		return Critical
	}
	return Workloads
}

// Stays returns why a pod is not evicted, or "". A loss is a pod that would
// have left but for a setting.
func (s Schedule) Stays(pod *corev1.Pod) (why string, loss bool) {
	switch {
	case isMirror(pod):
		return "it is a mirror pod", false
	case isDaemon(pod) && !s.EvictDaemonSets:
		return "it belongs to a DaemonSet", false
	case isTerminating(pod):
		return "", false
	case isFinished(pod):
		return "it has finished", false
	case HasLocalData(pod) && !s.DeleteLocalData:
		return "it has local data, and DeleteLocalData is false", true
	}
	return "", false
}

// OwnGrace is the pod's grace period. It is never zero, which would remove the
// pod from the API while its containers still run.
func OwnGrace(pod *corev1.Pod) int64 {
	return max(1, ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
}

// wanted is the grace that the pod gets when there is time.
func (s Schedule) wanted(pod *corev1.Pod) int64 {
	if s.PodTerminationGracePeriod >= 0 {
		return max(1, int64(s.PodTerminationGracePeriod))
	}
	return OwnGrace(pod)
}

// Grace is the seconds that a pod gets if it is told now.
func (s Schedule) Grace(pod *corev1.Pod, now time.Time) int64 { return s.fit(s.wanted(pod), now) }

// Shorter returns the grace that a terminating pod must be cut to, if any. The
// API server counts it from the first deletion.
func (s Schedule) Shorter(pod *corev1.Pod) (grace int64, ok bool) {
	// The second's slack is for the rounding of timestamps.
	if pod.DeletionGracePeriodSeconds == nil || !pod.DeletionTimestamp.After(s.Deadline.Add(-margin/2+time.Second)) {
		return 0, false
	}
	grace = s.fit(*pod.DeletionGracePeriodSeconds, toldAt(pod))
	return grace, grace < *pod.DeletionGracePeriodSeconds
}

func (s Schedule) fit(grace int64, from time.Time) int64 {
	end := s.graceEnds()
	if end.IsZero() {
		return grace
	}
	return max(1, min(grace, int64(end.Sub(from)/time.Second)))
}

// graceEnds is when every grace must be over, or zero if none is cut.
func (s Schedule) graceEnds() time.Time {
	if !s.Firm || s.Dying {
		return time.Time{}
	}
	return s.Deadline.Add(-margin / 2)
}

// LastCall is when waiting stops helping the pod, or zero for never.
func (s Schedule) LastCall(pod *corev1.Pod) time.Time {
	switch {
	case s.Dying:
		return s.Began
	case s.Deadline.IsZero():
		return time.Time{}
	}
	halfway := s.Since.Add(s.Deadline.Sub(s.Since) / 2)
	call := Latest(s.Deadline.Add(-margin-seconds(s.wanted(pod))), halfway)
	if !s.Silent.IsZero() {
		return Earliest(call, Latest(s.Began, s.Silent).Add(silentPatience))
	}
	return call
}

// Overrides reports whether a pod that is blocked at its last call is deleted.
func (s Schedule) Overrides() bool { return s.Firm && s.OverrideBudgets }

// PatienceEnds is when budgets begin to give way one pod at a time, or zero for never.
func (s Schedule) PatienceEnds() time.Time {
	switch {
	case !s.OverrideBudgets:
		return time.Time{}
	case s.BudgetPatience == 0 || !s.Firm:
		return s.GiveWay
	}
	return Earliest(s.GiveWay, s.Began.Add(s.BudgetPatience))
}

// Turn is when a pod stops waiting for earlier tiers, or zero for never. It
// comes before the last call, so that a later tier's budgets have a chance too.
func (s Schedule) Turn(pod *corev1.Pod) time.Time {
	call := s.LastCall(pod)
	switch tier := TierOf(pod); {
	case tier == Workloads || s.Dying:
		return s.Began
	case call.IsZero():
		return call
	default:
		return call.Add(-call.Sub(s.Since) / time.Duration(3*tier))
	}
}

// GiveUp is when a terminating pod is no longer waited for.
func (s Schedule) GiveUp(pod *corev1.Pod) time.Time {
	limit := pod.DeletionTimestamp.Add(stuckAfter)
	if !s.Silent.IsZero() {
		return Earliest(limit, Latest(toldAt(pod), s.Silent).Add(silentWait))
	}
	return limit
}
