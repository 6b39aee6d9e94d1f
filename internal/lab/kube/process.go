package kube

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Never is a time that does not pass.
const Never time.Duration = -1

// Annotations that tell the kubelet how a pod behaves. Each is a Go duration,
// zero by default and negative for never. See Workload for their meaning.
const (
	StartAnnotation  = "lab.lastcall/start"
	StopAnnotation   = "lab.lastcall/stop"
	DetachAnnotation = "lab.lastcall/detach"
)

// RunAnnotation is the Go duration after which a pod's process exits 0 by
// itself, as a Job's does. If SIGTERM ends it sooner, it exits 143. A pod
// without it runs for ever, and exits 0 on SIGTERM.
const RunAnnotation = "lab.lastcall/run"

// Fate is how a pod's process ended. It is empty until then.
type Fate string

// The fates of a pod.
const (
	Clean    Fate = "stopped cleanly"
	Killed   Fate = "killed at the end of its grace"
	CutShort Fate = "died with its machine while stopping"
	Unwarned Fate = "died unwarned"
)

// Pod is what the kubelet saw of one run of a pod. A pod that outlives a reboot
// has two. Times are zero until the thing has happened.
type Pod struct {
	Name, Workload, Node string
	UID                  types.UID

	Started, Ready time.Time
	Told           time.Time     // to stop
	Grace          time.Duration // the first; a kubelet ignores a shorter one later
	Evicted        bool          // told through the eviction API, and not by a plain delete
	Exited         time.Time
	Fate           Fate
	ExitCode       int32 // zero too if it died with its machine
}

// process is a pod on a machine. The kubelet's lock guards it.
type process struct {
	machine *Machine
	pod     *corev1.Pod
	run     *Pod // nil until the kubelet takes the pod up
	leaving bool // its removal has been asked for
	next    alarm
	done    alarm // the end of its work
	calls   queue
}

// sync does what a kubelet would about the pod as it is now.
func (p *process) sync() {
	if !p.machine.up {
		return
	}
	finished := p.finished()
	switch deleting := p.pod.DeletionTimestamp != nil; {
	case deleting && p.running():
		p.terminate(time.Duration(*p.pod.DeletionGracePeriodSeconds) * time.Second)
	case deleting && p.run == nil:
		p.run = &Pod{Fate: Clean} // Nothing ran, so nothing goes on record.
		if !finished {
			p.report(corev1.PodStatus{Phase: corev1.PodFailed, Conditions: readiness(false)})
		}
		p.remove()
	case deleting:
		p.remove()
	case finished && p.running():
		p.exit(Clean)
	case !finished && p.run == nil:
		p.start()
	}
}

func (p *process) running() bool { return p.run != nil && p.run.Fate == "" }

func (p *process) finished() bool {
	return p.pod.Status.Phase == corev1.PodSucceeded || p.pod.Status.Phase == corev1.PodFailed
}

func (p *process) start() {
	t := p.machine.tenant
	p.run = &Pod{Name: p.pod.Name, Workload: p.pod.Labels[workloadLabel], Node: p.pod.Spec.NodeName, UID: p.pod.UID, Started: time.Now()}
	t.runs = append(t.runs, p.run)
	t.announce(p.run)
	p.attachVolumes()
	p.becomeReady()
	p.work()
}

// work lets the process end by itself, if it is one that does.
func (p *process) work() {
	if needs := p.duration(RunAnnotation); p.hasWork() && needs >= 0 {
		p.done.set(p.machine.tenant.kubelet, max(0, time.Until(p.run.Started.Add(needs))), func() { p.end(Clean, 0) })
	}
}

func (p *process) hasWork() bool { return p.pod.Annotations[RunAnnotation] != "" }

func (p *process) becomeReady() {
	t := p.machine.tenant
	wait := p.duration(StartAnnotation)
	if wait < 0 {
		p.reportRunning(false)
	}
	p.next.set(t.kubelet, wait, func() {
		p.run.Ready = time.Now()
		t.announce(p.run)
		p.reportRunning(true)
	})
}

// terminate sends SIGTERM, once.
func (p *process) terminate(grace time.Duration) {
	if !p.run.Told.IsZero() {
		return
	}
	p.run.Told, p.run.Grace = time.Now(), grace
	p.run.Evicted = slices.ContainsFunc(p.pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Reason == "EvictionByEvictionAPI"
	})
	p.machine.tenant.announce(p.run)
	p.awaitExit()
}

func (p *process) awaitExit() {
	takes, fate, code := p.run.Grace, Killed, int32(137)
	if needs := p.duration(StopAnnotation); needs >= 0 && needs <= takes {
		takes, fate, code = needs, Clean, 0
		if p.hasWork() {
			code = 143
		}
	}
	p.next.set(p.machine.tenant.kubelet, max(0, time.Until(p.run.Told.Add(takes))), func() { p.end(fate, code) })
}

// end reports the process's exit, and only then removes a pod that is being deleted.
func (p *process) end(fate Fate, code int32) {
	p.run.ExitCode = code
	p.exit(fate)
	p.reportExit()
	p.sync()
}

// resume carries on when the kubelet is back.
func (p *process) resume() {
	switch {
	case !p.running():
	case p.run.Told.IsZero():
		p.becomeReady()
		p.work()
	default:
		p.awaitExit()
		p.work()
	}
	p.sync()
}

func (p *process) exit(fate Fate) {
	p.next.cancel()
	p.done.cancel()
	p.run.Exited, p.run.Fate = time.Now(), fate
	p.machine.tenant.announce(p.run)
}

// die ends the process with its machine. If the machine comes back, the kubelet
// takes the pod up afresh.
func (p *process) die() {
	switch {
	case !p.running():
	case p.run.Told.IsZero():
		p.exit(Unwarned)
	default:
		p.exit(CutShort)
	}
	p.run = nil
}

// removed follows the pod's removal from the API, which may have been forced.
func (p *process) removed() {
	if p.running() && p.machine.up {
		p.terminate(0)
		p.exit(Killed)
	}
	p.die()
	delete(p.machine.pods, p.pod.UID)
	p.detachVolumes()
}

func (p *process) duration(annotation string) time.Duration {
	d, _ := time.ParseDuration(p.pod.Annotations[annotation])
	return d
}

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

func (p *process) reportRunning(ready bool) {
	k, now := p.machine.tenant.kubelet, metav1.Now()
	status := p.status(corev1.PodRunning, ready, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}})
	if p.pod.Status.PodIP == "" {
		k.lastIP = k.lastIP.Next()
		status.PodIP, status.StartTime = k.lastIP.String(), &now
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
		p.report(corev1.PodStatus{Phase: corev1.PodFailed, Conditions: []corev1.PodCondition{{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "DeletionByPodGC", LastTransitionTime: metav1.Now(),
		}}})
	}
	p.remove()
}

func (p *process) status(phase corev1.PodPhase, ready bool, state corev1.ContainerState) corev1.PodStatus {
	status := corev1.PodStatus{Phase: phase, Conditions: readiness(ready)}
	for _, c := range p.pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{Name: c.Name, Image: c.Image, Ready: ready, State: state})
	}
	return status
}

func readiness(ready bool) []corev1.PodCondition {
	condition := corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if ready {
		condition.Status = corev1.ConditionTrue
	}
	return []corev1.PodCondition{condition}
}

func (p *process) report(status corev1.PodStatus) {
	k, pod := p.machine.tenant.kubelet, p.pod
	p.calls.add(k.alive, func(ctx context.Context) error {
		body := patch{"metadata": patch{"uid": pod.UID}, "status": status}.bytes()
		_, err := k.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "status")
		return err
	})
}
