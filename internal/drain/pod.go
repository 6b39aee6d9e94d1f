package drain

import (
	"bytes"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
)

const doNotDisrupt = "karpenter.sh/do-not-disrupt"

// Name is how a pod is known to people.
func Name(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// IsReady reports whether the pod serves, and so counts towards its budget.
func IsReady(pod *corev1.Pod) bool {
	return !isTerminating(pod) && Condition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// Condition is zero if the pod has none of that type.
func Condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

// HasLocalData reports whether the pod has data that ends with it.
func HasLocalData(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
}

// Tolerates reports whether the taints let the pod be scheduled.
func Tolerates(pod *corev1.Pod, taints ...corev1.Taint) bool {
	for _, taint := range taints {
		covers := func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, &taint, true) }
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(pod.Spec.Tolerations, covers) {
			return false
		}
	}
	return true
}

// mayReturn reports whether the pod's controller could put its successor on a cordoned node.
func mayReturn(pod *corev1.Pod) bool {
	return controllerOf(pod) != "" && (ToleratesCordon(pod) || isPinned(pod))
}

// isPinned reports whether the pod's creator named its node. The scheduler's
// binding leaves no entry in the managed fields.
func isPinned(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.ManagedFields, func(m metav1.ManagedFieldsEntry) bool {
		return m.FieldsV1 != nil && bytes.Contains(m.FieldsV1.GetRawBytes(), []byte(`"f:nodeName"`))
	})
}

func controllerOf(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.UID
	}
	return ""
}

// ToleratesCordon reports whether the pod can be scheduled on a cordoned node.
func ToleratesCordon(pod *corev1.Pod) bool {
	return Tolerates(pod, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
}

func isTerminating(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }

// IsFinished reports whether the pod is in a final phase.
func IsFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// needsRemoval reports whether a finished pod still needs its kubelet: to unmount a
// volume, or to free the name that its controller gives the successor.
func needsRemoval(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && !slices.Contains([]string{"ReplicaSet", "Job", "DaemonSet"}, owner.Kind) ||
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.EmptyDir == nil && v.Projected == nil && v.Secret == nil && v.ConfigMap == nil && v.DownwardAPI == nil && v.HostPath == nil
		})
}

func isMirror(pod *corev1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey)
}

func isDaemon(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet"
}

func isCritical(pod *corev1.Pod) bool {
	return pod.Spec.PriorityClassName == "system-cluster-critical" || pod.Spec.PriorityClassName == "system-node-critical"
}

// wasKilled reports whether a container got SIGKILL after the pod's grace
// began. The kubelet's own deletion hides when that was, so give it if it is known.
func wasKilled(pod *corev1.Pod, began time.Time) bool {
	return isTerminating(pod) && slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		ended := c.State.Terminated
		return ended != nil && ended.ExitCode == 137 && (ended.FinishedAt.IsZero() || !ended.FinishedAt.Time.Before(Earliest(began, graceBegan(pod))))
	})
}

// graceBegan is when a terminating pod's grace began.
func graceBegan(pod *corev1.Pod) time.Time {
	if pod.DeletionGracePeriodSeconds == nil {
		return pod.DeletionTimestamp.Time
	}
	return pod.DeletionTimestamp.Add(-seconds(*pod.DeletionGracePeriodSeconds))
}

// protection reads do-not-disrupt, which is "true" or a time from the pod's
// start. It returns why the pod is protected, or "". No end is a zero until.
func protection(pod *corev1.Pod, now time.Time) (why string, until time.Time) {
	value := strings.ToLower(strings.TrimSpace(pod.Annotations[doNotDisrupt]))
	span, _ := time.ParseDuration(value) // Anything else is no span.
	if span > 0 && pod.Status.StartTime != nil {
		until = pod.Status.StartTime.Add(span)
	}
	if value != "true" && span <= 0 || Reached(until, now) {
		return "", time.Time{}
	}
	return "it is annotated " + doNotDisrupt, until
}

// seconds saturates at a year, so that no grace period overflows a time.
func seconds(n int64) time.Duration { return time.Duration(min(n, 365*24*60*60)) * time.Second }

// Earliest ignores zero times, which stand for never.
func Earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Future drops a time that has passed.
func Future(t, now time.Time) time.Time {
	if t.After(now) {
		return t
	}
	return time.Time{}
}

// Reached is false for a zero time.
func Reached(t, now time.Time) bool { return !t.IsZero() && !now.Before(t) }
