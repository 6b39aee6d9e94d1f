// Command chaos takes nodes away amid faults, and checks Lastcall's promises from
// outside: by the records of the kubelets, the API server's proxy and AWS.
//
// A seed fixes a scenario's nodes, pods, notices and faults, their times, and the
// fate of each event. It does not fix how real processes interleave.
//
// The faults stay within what a drainer could survive:
//   - Each lasts at most 4 s. All end 12 s into the scenario, and every deadline
//     is at least 18 s after that.
//   - An interruption warning is lost only where a hook also holds the machine.
//   - Invocations are killed at most twice, as often as Lambda retries an event.
//   - The pods of a machine that goes down with no notice need not be warned.
//   - The machine keeps up. If a plain read took over a second, and only promises
//     that depend on time were broken, the run is void. The scenario is played
//     again with deadlines 30 s later, and then 60 s. That last run stands.
//
// Each scenario also draws three to five neighbours: webhooks, policies, an
// operator and people. Those that refuse evictions relent 40 s in, when room is
// also made for pods that had none. Every node that is drained has a twin with
// the same pods and neighbours, which kubectl drains with no faults in its way.
//
// Time is compressed around the function, whose clock is real. Warnings are
// backdated, hooks are short, the sweep runs every 3 s, Lambda retries after 1 s
// and 2 s, ParkAfter is 3 s and RebalanceExpiry is 10 s. A dead invocation's lease
// still lasts 30 s. Where only the sweep may be left to carry on, or the API
// server restarts, every deadline is that much later.
package main

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"lastcall/internal/lab"
)

func main() {
	seed := flag.Uint64("seed", 1, "the first scenario's seed")
	count := flag.Int("terminations", 100, fmt.Sprint("how many nodes to take away, rounded up to scenarios of ", terminations))
	gap := flag.Duration("gap", 15*time.Second, "the pause before the next scenario is set up")
	binary := flag.String("function", "", "the function's `binary`, if not the one that make builds")
	alone := flag.Bool("alone", false, "leave the neighbours out")
	flag.Parse()
	if flag.NArg() > 0 || *count < 1 {
		flag.Usage()
		os.Exit(2)
	}
	var scenarios []scenario
	for i := range uint64((*count + terminations - 1) / terminations) {
		s := newScenario(*seed + i)
		if !*alone {
			s = s.withNeighbours()
		}
		scenarios = append(scenarios, s)
	}
	if err := run(runner{*binary, *gap}, scenarios); err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func run(r runner, scenarios []scenario) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	began, total, failed := time.Now(), tally{}, 0
	fmt.Printf("Running %d scenarios, each of a minute or two, from seed %d on...\n", len(scenarios), scenarios[0].seed)
	err := r.runAll(ctx, scenarios, func(o outcome) {
		if fmt.Println(o); o.void() {
			explain(o)
			return
		}
		for what, n := range o.tally {
			total[what] += n
		}
		if len(o.violations) > 0 {
			failed++
			explain(o)
		}
	})
	if err != nil {
		return err
	}
	fmt.Println()
	for _, what := range slices.Sorted(maps.Keys(total)) {
		fmt.Printf("%7d  %s\n", total[what], what)
	}
	fmt.Printf("\n%d of %d scenarios kept every promise, in %s.\n", len(scenarios)-failed, len(scenarios), time.Since(began).Round(time.Second))
	if failed > 0 {
		return fmt.Errorf("%d did not", failed)
	}
	return nil
}

func explain(o outcome) {
	path := lab.Path(".build", fmt.Sprintf("chaos-%d.log", o.seed))
	if err := os.WriteFile(path, o.log, 0o644); err != nil {
		path = err.Error()
	}
	replay := fmt.Sprintf("make chaos SEED=%d TERMINATIONS=%d", o.seed, terminations)
	if o.neighbours == nil {
		replay += " ALONE=true"
	}
	fmt.Printf("    log: %s\n    replay: %s\n", path, replay)
}
