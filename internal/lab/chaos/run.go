package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
	"lastcall/internal/retry"
)

// tally counts what really happened, to show that the faults struck.
type tally map[string]int

// outcome is how a scenario went.
type outcome struct {
	scenario
	violations []violation
	tally      tally
	log        []byte
	// slowest is the longest that the API server took over a plain read, with
	// the time that the reader waited for a core.
	slowest time.Duration
}

// overloaded means that the machine added a fault of its own, which no bound covers.
func (o outcome) overloaded() bool { return o.slowest > time.Second }

// void means that the run shows nothing either way, and is to be played again.
func (o outcome) void() bool {
	return o.overloaded() && o.leeway < maxLeeway && len(o.violations) > 0 &&
		!slices.ContainsFunc(o.violations, func(v violation) bool { return !v.timed })
}

func (o outcome) String() string {
	verdict := "ok  "
	switch {
	case o.void():
		verdict = "void"
	case len(o.violations) > 0:
		verdict = "FAIL"
	}
	lines := []string{fmt.Sprintf("%s seed %d: %s", verdict, o.seed, o.describe())}
	for _, v := range o.violations {
		lines = append(lines, v.text)
	}
	if o.overloaded() && len(o.violations) > 0 {
		lines = append(lines, fmt.Sprintf("the machine was overloaded: a plain read took %.1f s", o.slowest.Seconds()))
	}
	if o.leeway > 0 {
		lines = append(lines, fmt.Sprintf("deadlines were %s later, for a slow machine", o.leeway))
	}
	return strings.Join(lines, "\n    ")
}

// Each replay of a void run has this much more leeway, up to the most.
const (
	leewayStep = 30 * time.Second
	maxLeeway  = 2 * leewayStep
)

// runner overlaps scenarios. It staggers them, because their first seconds are the busiest.
type runner struct {
	binary string
	gap    time.Duration
}

// runAll calls report with each outcome as it comes, one at a time. A scenario
// whose run was void comes again, until it has passed or failed.
func (r *runner) runAll(ctx context.Context, scenarios []scenario, report func(outcome)) error {
	shared, err := lab.StartControlPlane(ctx)
	if err != nil {
		return err
	}
	defer shared.Close()
	for len(scenarios) > 0 && ctx.Err() == nil {
		var again []scenario
		r.overlap(ctx, shared, scenarios, func(o outcome) {
			report(o)
			if o.void() {
				o.leeway += leewayStep
				again = append(again, o.scenario)
			}
		})
		scenarios, r.gap = again, 2*r.gap+5*time.Second
	}
	return context.Cause(ctx)
}

func (r *runner) overlap(ctx context.Context, shared *kube.ControlPlane, scenarios []scenario, report func(outcome)) {
	var reporting sync.Mutex
	var playing sync.WaitGroup
	for _, s := range scenarios {
		setUp, begin := context.WithCancel(ctx)
		playing.Go(func() {
			defer begin()
			o := outcome{scenario: s}
			if err := r.run(ctx, shared, &o, begin); err != nil {
				o.violations = append(o.violations, violation{"the lab failed: " + err.Error(), true})
			}
			reporting.Lock()
			defer reporting.Unlock()
			if ctx.Err() == nil {
				report(o)
			}
		})
		<-setUp.Done()
		if retry.Sleep(ctx, r.gap) != nil {
			break
		}
	}
	playing.Wait()
}

// run calls begin when the scenario is set up. One that restarts the API server
// has a control plane to itself.
func (r *runner) run(ctx context.Context, plane *kube.ControlPlane, o *outcome, begin func()) (err error) {
	if o.restart {
		if plane, err = lab.StartControlPlane(ctx); err != nil {
			return err
		}
		defer plane.Close()
	}
	return lab.Play(ctx, plane, o.options(r.binary), func(l *lab.Lab) error {
		playing, stop := context.WithCancel(ctx)
		defer stop()
		w, err := newWorld(playing, l, o.scenario)
		if err != nil {
			return err
		}
		defer func() { o.tally, o.log = w.count(), w.log() }()
		begin()

		var beside errgroup.Group
		defer beside.Wait() //nolint:errcheck // Only matters if the lab has failed already.
		defer stop()
		beside.Go(func() error { o.slowest = probe(playing, plane); return nil })
		if o.restart {
			beside.Go(func() error { return restart(ctx, plane) })
		}
		w.play(playing)
		o.violations = w.check(ctx)
		stop()
		// Every drain lists the budgets of the whole control plane.
		return errors.Join(beside.Wait(), l.Client.PolicyV1().PodDisruptionBudgets(l.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
}

func restart(ctx context.Context, plane *kube.ControlPlane) error {
	if err := retry.Sleep(ctx, 4*time.Second); err != nil {
		return err
	}
	plane.StopAPIServer()
	return plane.StartAPIServer(ctx)
}

// probe times a read that meets no fault, again and again until ctx ends.
func probe(ctx context.Context, plane *kube.ControlPlane) (slowest time.Duration) {
	const pause = time.Second / 2
	for began := time.Now().Add(pause); retry.Sleep(ctx, pause) == nil; began = time.Now().Add(pause) {
		if _, err := plane.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{}); err == nil {
			slowest = max(slowest, time.Since(began))
		}
	}
	return slowest
}
