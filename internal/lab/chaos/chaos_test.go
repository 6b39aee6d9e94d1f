package main

import (
	"reflect"
	"runtime/debug"
	"slices"
	"testing"
	"time"
)

// quick seeds wait for no lease, and between them have every fault but a restart.
var quick = []scenario{newScenario(12), newScenario(13), newScenario(18)}

func TestPromisesHoldAmidFaults(t *testing.T) {
	scenarios, judged := slices.Clone(quick), 0
	// The race detector slows the function, which no read of the API server shows.
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		for i := range scenarios {
			scenarios[i].leeway = leewayStep
		}
	}
	err := (&runner{gap: 3 * time.Second}).runAll(t.Context(), scenarios, func(o outcome) {
		if o.void() {
			t.Log(o)
			return
		}
		judged++
		if len(o.violations) > 0 || o.tally["nodes terminated"] != terminations {
			t.Errorf("%s\n%v\n%s", o, o.tally, o.log)
		}
	})
	if err != nil || judged != len(scenarios) {
		t.Errorf("%d of %d scenarios were judged: %v", judged, len(scenarios), err)
	}
}

func TestOnlyASlowMachineVoidsARunAndNotForEver(t *testing.T) {
	late, wrong := violation{timed: true}, violation{}
	for name, c := range map[string]struct {
		outcome
		void bool
	}{
		"late on a slow machine":  {outcome{violations: []violation{late}, slowest: 2 * time.Second}, true},
		"late on a quick machine": {outcome{violations: []violation{late}}, false},
		"late and wrong":          {outcome{violations: []violation{late, wrong}, slowest: 2 * time.Second}, false},
		"late with all leeway":    {outcome{leeway: maxLeeway, violations: []violation{late}, slowest: 2 * time.Second}, false},
		"right on a slow machine": {outcome{slowest: 2 * time.Second}, false},
	} {
		if c.outcome.void() != c.void {
			t.Errorf("%s: void is %t", name, !c.void)
		}
	}
}

func TestTheDefaultSeedsDrawEveryNeighbour(t *testing.T) {
	missing := slices.Clone(neighbours)
	for seed := range uint64(10) {
		for _, p := range newScenario(1 + seed).withNeighbours().parts {
			missing = slices.DeleteFunc(missing, func(n *neighbour) bool { return slices.Contains(p.neighbours, n) })
		}
	}
	if len(missing) > 0 {
		t.Errorf("no node meets %q", namesOf(missing))
	}
}

func TestQuickSeedsAreQuickAndHaveEveryFault(t *testing.T) {
	missing := slices.Clone(faults)
	for _, s := range quick {
		if s.slack() > 0 {
			t.Errorf("seed %d is slow: %s", s.seed, s.describe())
		}
		for _, strike := range s.faults {
			missing = slices.DeleteFunc(missing, func(f *fault) bool { return f == strike.fault })
		}
	}
	for _, f := range missing {
		t.Errorf("no quick seed has %q", f.name)
	}
}

func TestASeedGivesOneScenario(t *testing.T) {
	if !reflect.DeepEqual(newScenario(12).withNeighbours(), quick[0].withNeighbours()) || reflect.DeepEqual(quick[0].parts, quick[1].parts) {
		t.Error("a scenario does not follow from its seed alone")
	}
}
