package kube

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Never is a time that does not pass.
const Never time.Duration = -1

// Annotations that say how a pod behaves. Each is a Go duration, zero by
// default and negative for never. See Workload for their meaning.
const (
	StartAnnotation  = "lab.lastcall/start"
	StopAnnotation   = "lab.lastcall/stop"
	DetachAnnotation = "lab.lastcall/detach"
)

// RunAnnotation is the Go duration after which a pod's process exits 0 by
// itself, as a Job's does. If SIGTERM ends it sooner, it exits 143. A pod
// without it runs for ever, and exits 0 on SIGTERM.
const RunAnnotation = "lab.lastcall/run"

// The exit codes of a process that a signal ended.
const (
	killedCode     = 137
	terminatedCode = 143
)

// Fate is how a pod's process ended. It is empty until then.
type Fate string

// The fates of a pod.
const (
	Clean    Fate = "stopped cleanly"
	Killed   Fate = "killed at the end of its grace"
	CutShort Fate = "died with its machine while stopping"
	Unwarned Fate = "died unwarned"
)

// Pod is the record of one run of a pod's process. A pod that outlives a reboot
// has two. Times are zero until the thing has happened.
type Pod struct {
	Name, Workload, Node string
	UID                  types.UID

	Started, Ready time.Time
	Told           time.Time     // to stop: by the start of its preStop hook, or else by SIGTERM
	Signalled      time.Time     // SIGTERM
	Grace          time.Duration // the first; a kubelet ignores a shorter one later
	Evicted        bool          // told through the eviction API, and not by a plain delete
	Exited         time.Time
	Fate           Fate
	ExitCode       int32 // zero too if it died with its machine
}

// process is a pod on a machine, real or simulated. The kubelet's lock guards it.
type process struct {
	machine *Machine
	pod     *corev1.Pod
	run     *Pod // nil until the kubelet takes the pod up
	asked   bool // run has the grace of the pod's deletion
	gone    bool // from the API

	// The rest is the simulation's.
	hasIP   bool
	leaving bool // its removal has been asked for
	next    alarm
	done    alarm // the end of its work
	calls   queue
}

func (p *process) running() bool { return p.run != nil && p.run.Fate == "" }

// started reports whether the API shows the pod Ready, or Running if it never will be.
func (p *process) started() bool {
	return p.pod.Status.Phase == corev1.PodRunning && (p.duration(StartAnnotation) < 0 ||
		slices.ContainsFunc(p.pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}))
}

// changed follows a change of the pod in the API.
func (p *process) changed() {
	if p.machine.real == nil {
		p.sync()
	} else if p.run != nil && p.noteDeletion() {
		p.machine.tenant.announce(p.run)
	}
}

// removed follows the pod's removal from the API. If that was forced, the
// process outlives it.
func (p *process) removed() {
	p.gone, p.leaving = true, true
	p.changed()
	if !p.running() {
		p.forget()
	}
}

func (p *process) forget() {
	delete(p.machine.pods, p.pod.UID)
	p.detachVolumes()
}

func (p *process) deleting() bool { return p.gone || p.pod.DeletionTimestamp != nil }

// noteDeletion records how the pod was first deleted, and reports whether that is news.
func (p *process) noteDeletion() bool {
	if p.asked || !p.deleting() {
		return false
	}
	p.asked = true
	if seconds := p.pod.DeletionGracePeriodSeconds; seconds != nil {
		p.run.Grace = time.Duration(*seconds) * time.Second
	}
	p.run.Evicted = slices.ContainsFunc(p.pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Reason == "EvictionByEvictionAPI"
	})
	return true
}

// begin opens the record of a new run.
func (p *process) begin(at time.Time) *Pod {
	t := p.machine.tenant
	p.run = &Pod{Name: p.pod.Name, Workload: p.pod.Labels[workloadLabel], Node: p.pod.Spec.NodeName, UID: p.pod.UID, Started: at}
	p.asked = false
	p.noteDeletion()
	t.runs = append(t.runs, p.run)
	t.announce(p.run)
	return p.run
}

func (p *process) exit(at time.Time, fate Fate, code int32) {
	p.next.cancel()
	p.done.cancel()
	p.run.Exited, p.run.Fate, p.run.ExitCode = at, fate, code
	p.machine.tenant.announce(p.run)
	if p.gone {
		p.forget()
	}
}

// die ends the process with its machine. If the machine comes back, the kubelet
// takes the pod up afresh.
func (p *process) die() {
	switch {
	case !p.running():
	case p.run.Told.IsZero():
		p.exit(time.Now(), Unwarned, 0)
	default:
		p.exit(time.Now(), CutShort, 0)
	}
	p.run = nil
}

func (p *process) duration(annotation string) time.Duration {
	return duration(p.pod.Annotations, annotation)
}

func duration(annotations map[string]string, name string) time.Duration {
	d, _ := time.ParseDuration(annotations[name])
	return d
}

// preStop is how long the first container's hook sleeps.
func preStop(pod corev1.PodSpec) time.Duration {
	if l := pod.Containers[0].Lifecycle; l != nil && l.PreStop != nil && l.PreStop.Sleep != nil {
		return time.Duration(l.PreStop.Sleep.Seconds) * time.Second
	}
	return 0
}
