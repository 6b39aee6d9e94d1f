package main

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
)

// A drainer is Lastcall or a peer, ready to act in one trial.
type drainer interface {
	// drain follows AWS's notice, for a drainer that cannot hear that itself.
	drain(*lab.Node)
	// released waits until the drainer lets a node under a hook go, and says when it did.
	released(*lab.Node) time.Time
	// idle waits until the drainer has finished with the nodes.
	idle([]*lab.Node)
	// stop returns the peak memory of its largest process.
	stop() int64
	requests() []kube.Request
}

// A contender makes a drainer.
type contender struct {
	name  string
	ready func(*trial) drainer
}

var (
	withLastcall   = contender{"Lastcall", func(t *trial) drainer { return lastcall{t} }}
	withKubectl    = contender{"kubectl", readyKubectl}
	withNTH        = contender{"NTH", readyNTH}
	withBareClient = contender{"Bare client", readyBare}

	drainers = []contender{withLastcall, withKubectl, withNTH}
)

func (b *bench) wants(c contender) bool {
	switch c.name {
	case withKubectl.name:
		return strings.Contains(b.peers, "kubectl")
	case withNTH.name:
		return strings.Contains(b.peers, "nth") && b.nth != ""
	}
	return true
}

func (b *bench) wanted(contenders ...contender) []contender {
	return slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return !b.wants(c) })
}

func isStateChange(e cloud.Event) bool { return strings.Contains(e.DetailType, "State-change") }

// pass lets only some events through to the function.
func (t *trial) pass(wanted func(cloud.Event) bool) {
	t.Cloud.Intercept(func(e cloud.Event, deliver func()) {
		if wanted(e) {
			deliver()
		}
	})
}

func (t *trial) passNothing() { t.pass(func(cloud.Event) bool { return false }) }

func (t *trial) hookCompleted(node *lab.Node) time.Time {
	action := node.AwaitHook(hook)
	require(action.Outcome == cloud.Completed, "the hook of %s was %s", node.ID, action.Outcome)
	return action.Ended
}

type lastcall struct{ *trial }

func (lastcall) drain(*lab.Node)                     {}
func (l lastcall) released(node *lab.Node) time.Time { return l.hookCompleted(node) }
func (l lastcall) requests() []kube.Request          { return l.Requests() }

// idle asks the nodes first, because the function may rest while a drain waits.
func (l lastcall) idle(nodes []*lab.Node) {
	l.awaitEmpty(nodes)
	l.AwaitIdle(1)
}

func (l lastcall) stop() (peak int64) {
	for _, in := range l.Function.Invocations() {
		peak = max(peak, in.RSS)
	}
	return peak
}

// kubectl runs `kubectl drain`, one process for each node.
type kubectl struct {
	*trial
	flags     []string
	processes map[*lab.Node]*process
}

func readyKubectl(t *trial) drainer {
	t.passNothing()
	cache := "--cache-dir=" + filepath.Join(t.dir, "kubectl")
	k := kubectl{trial: t, processes: map[*lab.Node]*process{}}
	// Someone who drains nodes has run kubectl before, and has its discovery cache.
	k.await(start(nil, lab.Program("kubectl"), cache, "--kubeconfig="+t.Kubeconfig("warm-up"), "get", "services"))
	k.flags = []string{cache, "--kubeconfig=" + t.Kubeconfig(k.user()), "--ignore-daemonsets", "--delete-emptydir-data", "--force"}
	return k
}

func (k kubectl) user() string             { return "kubectl@" + k.Namespace }
func (k kubectl) requests() []kube.Request { return must(k.plane.Requests(k.user())) }

func (k kubectl) drain(node *lab.Node) {
	k.processes[node] = start(nil, lab.Program("kubectl"), append([]string{"drain", node.Name}, k.flags...)...)
}

// released takes kubectl's exit for the completed hook, and charges nothing for that call.
func (k kubectl) released(node *lab.Node) time.Time { return k.await(k.processes[node]) }

func (k kubectl) idle(nodes []*lab.Node) {
	for _, node := range nodes {
		k.released(node)
	}
}

func (k kubectl) await(p *process) time.Time {
	k.Await("kubectl to exit", p.over)
	require(p.Status() == "exit status 0", "kubectl: %w", p.lastWords())
	return p.ended
}

func (k kubectl) stop() (peak int64) {
	for _, p := range k.processes {
		peak = max(peak, p.stop())
	}
	return peak
}
