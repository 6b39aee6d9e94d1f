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
	// is for the call that stops the pod, and half for the kubelet to clean up.
	margin = 10 * time.Second
	// stuckAfter is how long past its grace a pod may take to disappear.
	stuckAfter = 10 * time.Second
	// silencePatience rules out a kubelet's restart or a short partition.
	silencePatience = 90 * time.Second
	// silentGrace is how long into a silence a pod that was already stopping is waited for.
	silentGrace = 5 * time.Minute
	// silentWait is how long a silent kubelet gets to confirm a stop.
	silentWait = 5 * time.Second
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
	// Voluntary means that it could well stay for now.
	Voluntary bool
	// Began is when this node's drain began, and Resumed when a pause last ended.
	Began, Resumed time.Time
	// Hooked means that a lifecycle hook holds the machine until the drain ends.
	Hooked bool
	// Silent is when the node turned Unknown or went missing, if it has.
	Silent time.Time
	// GiveWay is when an inference, such as a teardown, has held for long enough that
	// budgets give way, one pod at a time. It shortens no grace. Zero means never.
	GiveWay time.Time
	// Hold, unless empty, is why no pod is evicted before its last call.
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
	case IsFinished(pod):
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

// Grace is the seconds that a pod gets if it is evicted now. That is final: a
// kubelet ignores a grace that is shortened after it has begun.
func (s Schedule) Grace(pod *corev1.Pod, now time.Time) int64 {
	if !s.Firm || s.Dying {
		return s.wanted(pod)
	}
	return max(1, min(s.wanted(pod), int64(s.Deadline.Add(-margin/2).Sub(now)/time.Second)))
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
	return Latest(s.Deadline.Add(-margin-seconds(s.wanted(pod))), halfway)
}

// Overrides reports whether a pod that is blocked at its last call is deleted.
func (s Schedule) Overrides() bool { return s.Firm && s.OverrideBudgets }

// PatienceEnds is when budgets begin to give way one pod at a time, or zero for never.
func (s Schedule) PatienceEnds() time.Time {
	if !s.OverrideBudgets {
		return time.Time{}
	}
	end := s.GiveWay
	if s.Firm && s.BudgetPatience > 0 {
		end = Earliest(end, s.Began.Add(s.BudgetPatience))
	}
	if s.Firm && !s.Silent.IsZero() {
		end = Earliest(end, s.Silent.Add(silencePatience))
	}
	return end
}

// TierDeadline is when a pod stops waiting for earlier tiers, or zero for never.
// It comes before the last call, so that a later tier's budgets have a chance too.
func (s Schedule) TierDeadline(pod *corev1.Pod) time.Time {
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
	if s.Silent.IsZero() || limit.Before(s.Silent) {
		return limit
	}
	silent := graceBegan(pod).Add(silentWait)
	if !graceBegan(pod).After(s.Silent) {
		silent = s.Silent.Add(silentGrace)
	}
	return Latest(Earliest(limit, silent), s.Silent.Add(silencePatience))
}

// returnsFrom is the earliest creation time of a pod that was made during the
// drain. Those times have whole seconds, so a pod that may return is not evicted
// before this one.
func (s Schedule) returnsFrom() time.Time { return s.Began.Truncate(time.Second).Add(time.Second) }

// evictsReturned reports whether a pod that was put back is evicted at its last
// call. It holds no hook, and the copy that follows it is left alone.
func (s Schedule) evictsReturned(pod *corev1.Pod) bool {
	limit := s.LastCall(pod)
	if s.Dying {
		limit = s.Since
	}
	return s.Firm && !s.Hooked && pod.CreationTimestamp.Time.Before(limit.Truncate(time.Second))
}
