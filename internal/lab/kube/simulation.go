package kube

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// minimumGrace is what a kubelet leaves between SIGTERM and SIGKILL, however
// short the grace or long the preStop hook.
const minimumGrace = 2 * time.Second

// sync does what a kubelet would about the pod as it is now.
func (p *process) sync() {
	if !p.machine.up {
		return
	}
	switch {
	case p.deleting() && p.running():
		p.terminate()
	case p.deleting():
		if p.run == nil && !p.finished() && !p.leaving {
			p.report(corev1.PodStatus{Phase: corev1.PodFailed, Conditions: conditions(false, corev1.PodFailed)})
		}
		p.remove()
	case p.finished() && p.running():
		p.exit(time.Now(), Clean, 0)
	case !p.finished() && p.run == nil:
		p.begin(time.Now())
		p.attachVolumes()
		p.becomeReady()
		p.work()
	}
}

func (p *process) finished() bool {
	return p.pod.Status.Phase == corev1.PodSucceeded || p.pod.Status.Phase == corev1.PodFailed
}

func (p *process) becomeReady() {
	t := p.machine.tenant
	wait := p.duration(StartAnnotation)
	if wait != 0 {
		p.reportRunning(false)
	}
	p.next.set(t.kubelet, wait, func() {
		p.run.Ready = time.Now()
		t.announce(p.run)
		p.reportRunning(true)
	})
}

// work lets the process end by itself, if it is one that does.
func (p *process) work() {
	if needs := p.duration(RunAnnotation); p.hasWork() && needs >= 0 {
		p.done.set(p.machine.tenant.kubelet, until(p.run.Started.Add(needs)), func() { p.end(Clean, 0) })
	}
}

func (p *process) hasWork() bool { return p.pod.Annotations[RunAnnotation] != "" }

// terminate starts the preStop hook, once.
func (p *process) terminate() {
	if p.noteDeletion() {
		p.run.Told = time.Now()
		p.awaitExit()
		p.machine.tenant.announce(p.run)
	}
}

// awaitExit sends SIGTERM when the hook or the grace ends, and then SIGKILL.
func (p *process) awaitExit() {
	t := p.machine.tenant
	hook := min(preStop(p.pod.Spec), max(p.run.Grace, time.Second))
	if p.run.Signalled.IsZero() {
		if wait := until(p.run.Told.Add(hook)); wait > 0 {
			p.next.set(t.kubelet, wait, func() {
				p.awaitExit()
				t.announce(p.run)
			})
			return
		}
		p.run.Signalled = time.Now()
	}
	takes, fate, code := max(p.run.Grace-hook, minimumGrace), Killed, int32(killedCode)
	if needs := p.duration(StopAnnotation); needs >= 0 && needs <= takes {
		takes, fate, code = needs, Clean, 0
		if p.hasWork() {
			code = terminatedCode
		}
	}
	p.next.set(t.kubelet, until(p.run.Signalled.Add(takes)), func() { p.end(fate, code) })
}

// end reports the process's exit, and only then removes a pod that is being deleted.
func (p *process) end(fate Fate, code int32) {
	p.exit(time.Now(), fate, code)
	p.reportExit()
	p.sync()
}

// resume carries on when the kubelet is back.
func (p *process) resume() {
	if p.running() {
		if p.run.Told.IsZero() {
			p.becomeReady()
		} else {
			p.awaitExit()
		}
		p.work()
	}
	p.sync()
}

func until(t time.Time) time.Duration { return max(0, time.Until(t)) }
