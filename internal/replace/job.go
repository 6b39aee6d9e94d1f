package replace

import (
	"context"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
)

const safeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"

func runsToCompletion(pod *corev1.Pod) bool {
	return pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
}

func isProtected(pod *corev1.Pod) bool {
	value := strings.ToLower(strings.TrimSpace(pod.Annotations[safeToEvict]))
	return value == "false" || value == "on-completion"
}

// awaitCompletion lets work finish that an eviction would destroy.
func (r *Replacer) awaitCompletion(ctx context.Context, pod *corev1.Pod, c drain.Courtesy, s config.Settings) drain.Replacement {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case c.Over:
		return drain.Replacement{}
	case isProtected(pod):
		return drain.Replacement{Waiting: "it runs to completion, and is annotated " + safeToEvict, Stuck: true}
	}
	var job *batchv1.Job
	err := step(ctx, pod, func(ctx context.Context) (err error) {
		job, err = cluster.Jobs.Get(ctx, r.client, pod.Namespace, owner.Name)
		return err
	})
	switch {
	case err == nil && job.UID == owner.UID && !retries(job, pod, r.countJobPod(job, pod)):
		return drain.Replacement{Waiting: "its Job has no retry left, so it may finish", Stuck: true}
	case s.JobWait > 0:
		return drain.Replacement{Waiting: "JobWait lets its Job finish", Until: c.Began.Add(s.JobWait)}
	}
	return drain.Replacement{}
}

// countJobPod numbers the Job's pods on this node, from 1.
func (r *Replacer) countJobPod(job *batchv1.Job, pod *corev1.Pod) int32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.jobPods[job.UID], pod.UID) {
		r.jobPods[job.UID] = append(r.jobPods[job.UID], pod.UID)
	}
	return int32(slices.Index(r.jobPods[job.UID], pod.UID) + 1)
}

// retries reports whether the Job would make another pod if this one were evicted,
// as the last of so many. Each counts as a failure.
func retries(job *batchv1.Job, pod *corev1.Pod, evicted int32) bool {
	for _, rule := range ptr.Deref(job.Spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		if slices.ContainsFunc(rule.OnPodConditions, func(c batchv1.PodFailurePolicyOnPodConditionsPattern) bool { return c.Type == corev1.DisruptionTarget }) {
			if rule.Action != batchv1.PodFailurePolicyActionCount {
				return rule.Action == batchv1.PodFailurePolicyActionIgnore
			}
			break
		}
	}
	if limit := job.Spec.BackoffLimitPerIndex; limit != nil {
		failed, _ := strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation]) // The first pod may have none.
		return failed < int(*limit)
	}
	return job.Status.Failed+evicted <= ptr.Deref(job.Spec.BackoffLimit, 6)
}
