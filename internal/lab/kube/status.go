package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func (p *process) reportRunning(ready bool) {
	k, started := p.machine.tenant.kubelet, metav1.NewTime(p.run.Started)
	status := p.status(corev1.PodRunning, ready, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}})
	if !p.hasIP {
		p.hasIP, k.lastIP = true, k.lastIP.Next()
		status.PodIP, status.StartTime = k.lastIP.String(), &started
	}
	p.report(status)
}

func (p *process) reportExit() {
	phase, reason := corev1.PodSucceeded, "Completed"
	if p.run.ExitCode != 0 {
		phase, reason = corev1.PodFailed, "Error"
	}
	p.report(p.status(phase, false, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: p.run.ExitCode, Reason: reason, StartedAt: metav1.NewTime(p.run.Started), FinishedAt: metav1.Now(),
	}}))
}

// collect does what the pod collector does about a pod whose Node is gone.
func (p *process) collect() {
	if !p.finished() {
		p.report(corev1.PodStatus{Phase: corev1.PodFailed, Conditions: []corev1.PodCondition{condition(corev1.DisruptionTarget, true, "DeletionByPodGC")}})
	}
	p.remove()
}

func (p *process) status(phase corev1.PodPhase, ready bool, state corev1.ContainerState) corev1.PodStatus {
	status := corev1.PodStatus{Phase: phase, Conditions: conditions(ready, phase)}
	for _, c := range p.pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{Name: c.Name, Image: c.Image, Ready: ready, State: state})
	}
	return status
}

// conditions are those that a kubelet keeps.
func conditions(ready bool, phase corev1.PodPhase) []corev1.PodCondition {
	var reason, initialized string
	if !ready {
		reason = map[corev1.PodPhase]string{
			corev1.PodRunning: "ContainersNotReady", corev1.PodSucceeded: "PodCompleted", corev1.PodFailed: "PodFailed",
		}[phase]
	}
	if phase == corev1.PodSucceeded {
		initialized = reason
	}
	return []corev1.PodCondition{
		condition(corev1.PodReady, ready, reason), condition(corev1.ContainersReady, ready, reason),
		condition(corev1.PodScheduled, true, ""), condition(corev1.PodInitialized, true, initialized),
		condition(corev1.PodReadyToStartContainers, phase == corev1.PodRunning, ""),
	}
}

func condition(kind corev1.PodConditionType, holds bool, reason string) corev1.PodCondition {
	c := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, Reason: reason, LastTransitionTime: metav1.Now()}
	if holds {
		c.Status = corev1.ConditionTrue
	}
	return c
}

// report patches the pod's status. A patch keeps what it leaves out, so an old
// reason is cleared by name.
func (p *process) report(status corev1.PodStatus) {
	k, pod := p.machine.tenant.kubelet, p.pod
	var explicit struct {
		corev1.PodStatus
		Conditions []patch `json:"conditions"`
	}
	explicit.PodStatus = status
	for _, c := range status.Conditions {
		explicit.Conditions = append(explicit.Conditions, patch{"type": c.Type, "status": c.Status, "reason": c.Reason, "lastTransitionTime": c.LastTransitionTime})
	}
	p.calls.add(k.alive, func(ctx context.Context) error {
		body := patch{"metadata": patch{"uid": pod.UID}, "status": explicit}.bytes()
		_, err := k.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "status")
		return err
	})
}

// remove takes the pod out of the API, once.
func (p *process) remove() {
	if p.leaving {
		return
	}
	p.leaving = true
	k, pod := p.machine.tenant.kubelet, p.pod
	p.calls.add(k.alive, func(ctx context.Context) error {
		return k.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &pod.UID},
		})
	})
}
