package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
	"lastcall/internal/retry"
)

const ourHook = "lastcall"

// world is a scenario in its lab.
type world struct {
	*lab.Lab
	scenario
	actors []*actor
	began  time.Time

	refuge     *lab.Node
	kubeconfig string // for kubectl
	relented   atomic.Bool

	mu           sync.Mutex // for the events and the tally
	seen, tally  tally
	lastDelivery time.Time
}

func newWorld(ctx context.Context, l *lab.Lab, s scenario) (*world, error) {
	w := &world{Lab: l, scenario: s, seen: tally{}, tally: tally{}}
	// A blocked drain outlasts the heartbeat timeout.
	short := cloud.Hook{Name: ourHook, Heartbeat: 20*time.Second + s.slack(), Global: 42*time.Second + s.slack()}
	long := cloud.Hook{Name: ourHook, Heartbeat: 5 * time.Minute}
	others := cloud.Hook{Name: "ship-logs", Heartbeat: 20 * time.Second, DefaultResult: cloud.Continue}
	l.AddGroup(hasty, short, others)
	l.AddGroup(patient, long, others)
	l.Cloud.AddGroup(cloud.Group{Name: foreign, Hooks: []cloud.Hook{long}})
	l.AllowReplacing()

	w.refuge, w.kubeconfig = l.AddNode(lab.NodeSpec{}), l.Kubeconfig("operator")
	workloads := []kube.Workload{{Name: filler, Kind: kube.BarePods, On: w.refuge.Name, CPU: "16"}}
	add := func(p part, spec lab.NodeSpec) *actor {
		a := &actor{world: w, Node: l.AddNode(spec), part: p, graces: map[string]time.Duration{}}
		for _, kind := range p.workloads {
			workloads = append(workloads, a.workload(kind))
		}
		return a
	}
	for _, p := range s.parts {
		a := add(p, p.role.spec)
		if s.neighbours != nil && p.role.end == drained {
			a.twin = add(p, lab.NodeSpec{Unmanaged: true})
		}
		w.actors = append(w.actors, a)
	}
	l.Run(workloads...)
	for _, a := range w.actors {
		if a.tended {
			a.tend(ctx)
		}
		for _, a := range a.withTwin() {
			a.before = a.Object()
		}
	}
	for _, n := range s.neighbours {
		if err := n.install(ctx, w); err != nil {
			return nil, err
		}
	}
	return w, nil
}

type cue struct {
	at time.Duration
	do func()
}

// cues are the notices, the faults and what the neighbours do, in order.
func (w *world) cues(ctx context.Context) (cues []cue) {
	for _, a := range w.actors {
		for _, s := range a.role.steps {
			cues = append(cues, cue{a.at + s.after, func() { s.do(ctx, a) }})
		}
		if a.twin != nil {
			cues = append(cues, cue{a.at, func() { drainByHand(ctx, a.twin) }})
		}
		for _, n := range a.neighbours {
			for _, a := range a.withTwin() {
				if n.act != nil {
					cues = append(cues, cue{a.at + 4*time.Second, func() { w.note("deeds of people"); n.act(ctx, a) }})
				}
			}
		}
	}
	if w.neighbours != nil {
		cues = append(cues, cue{relentAt + w.slack(), func() {
			w.relented.Store(true)
			remove(ctx, w.Client.CoreV1().Pods(w.Namespace), filler+"-0")
		}})
	}
	for _, s := range w.faults {
		var lift func()
		cues = append(cues, cue{s.at, func() { lift = s.fault.inject(w) }}, cue{s.at + s.length, func() {
			if lift != nil {
				lift()
			}
		}})
	}
	slices.SortStableFunc(cues, func(a, b cue) int { return cmp.Compare(a.at, b.at) })
	return cues
}

// play returns when all is over, or should long have been.
func (w *world) play(ctx context.Context) {
	w.Cloud.Intercept(w.mishandle)
	w.began = time.Now()
	sweeping, stopSweep := context.WithCancel(ctx)
	defer stopSweep()
	go w.sweep(sweeping)
	for _, c := range w.cues(ctx) {
		if retry.Sleep(ctx, time.Until(w.began.Add(c.at))) != nil {
			return
		}
		c.do()
	}
	limit := time.Now().Add(time.Minute + w.slack())
	for !w.over(ctx) && time.Now().Before(limit) && retry.Sleep(ctx, time.Second/4) == nil {
	}
	stopSweep()
	w.AwaitIdle(1)
}

// sweep skips a turn while too many sweeps run. Real ones never overlap, and
// twenty at once would only swamp an API server that is already slow.
func (w *world) sweep(ctx context.Context) {
	const event = `{"lastcall":"sweep"}`
	for retry.Sleep(ctx, sweepPeriod) == nil {
		running := slices.DeleteFunc(w.Function.Invocations(), func(in lambda.Invocation) bool {
			return !in.Ended.IsZero() || string(in.Payload) != event
		})
		if len(running) < maxSweeps {
			w.Function.Send([]byte(event), "")
		}
	}
}

func (w *world) over(ctx context.Context) bool {
	w.mu.Lock()
	delivered := time.Now().After(w.lastDelivery)
	w.mu.Unlock()
	return delivered && w.Function.Idle() && !slices.ContainsFunc(w.actors, func(a *actor) bool {
		return a.role.end <= crashes && (w.Cloud.Instance(a.ID).State != cloud.Terminated || slices.ContainsFunc(a.hooks(), waits))
	}) && len(w.each(ctx, restored)) == 0
}

func waits(action cloud.Action) bool { return action.Outcome == cloud.Waiting }

func (w *world) note(what string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tally[what]++
}

func (w *world) count() tally {
	w.mu.Lock()
	t := maps.Clone(w.tally)
	w.mu.Unlock()
	add := func(what string, happened bool) {
		if happened {
			t[what]++
		}
	}
	for _, a := range w.actors {
		add("nodes terminated", a.role.end <= crashes && w.Cloud.Instance(a.ID).State == cloud.Terminated)
		add("nodes terminated with no notice", a.role.end == crashes)
		add("nodes that survived a notice", a.role.end == survives)
		add("nodes that stood by", a.role.end == standsBy)
		add("twins given to kubectl", a.twin != nil)
		add("twins that kubectl drained in time", a.kubectlFinished())
		add("hooks held long enough to need a reason", slices.ContainsFunc(a.holds(), func(h hold) bool { return len(h.waiting) > 0 }))
		for _, action := range a.hooks() {
			add("hooks completed", action.Outcome == cloud.Completed)
		}
		for _, pod := range a.residents() {
			add("pods evicted", pod.Evicted)
			add("pods deleted", !pod.Told.IsZero() && !pod.Evicted)
		}
	}
	for _, in := range w.Function.Invocations() {
		add("invocations", true)
		add("invocations killed", errors.Is(in.Err, lambda.ErrExited))
	}
	for _, r := range w.Proxy.Requests() {
		add("API calls unanswered", r.Code == 0)
		add("API calls with an expired token", r.Code == http.StatusUnauthorized)
		add("API calls told that their watch had expired", r.Code == http.StatusGone)
	}
	for _, call := range w.Cloud.Calls("*") {
		add("AWS calls throttled", strings.Contains(call.Error, "Throttl") || strings.Contains(call.Error, "LimitExceeded"))
	}
	return t
}

// log gives the scenario, and then what the function wrote.
func (w *world) log() (text []byte) {
	text = fmt.Appendf(text, "seed %d began at %s: %s\n", w.seed, w.began.UTC().Format(time.RFC3339Nano), w.describe())
	for _, s := range w.faults {
		text = fmt.Appendf(text, "at %.1f s for %.1f s: %s\n", s.at.Seconds(), s.length.Seconds(), s.fault.name)
	}
	for _, a := range w.actors {
		text = fmt.Appendf(text, "at %.1f s: %s with %s and %q\n", a.at.Seconds(), a, a.workloads, namesOf(a.neighbours))
		for _, a := range a.withTwin() {
			for _, pod := range a.Pods() {
				text = fmt.Appendf(text, "    %s: started %s, told %s, exited %s, %s\n", pod.Name, w.clock(pod.Started), w.clock(pod.Told), w.clock(pod.Exited), pod.Fate)
			}
		}
	}
	for _, line := range w.Function.Logs() {
		if line.Fields["_aws"] == nil { // Metrics would bury the rest.
			text = fmt.Appendln(text, line.Text)
		}
	}
	return text
}
