package main

import (
	"testing"
	"time"
)

func TestACellIsTheMedianAndHidesNoFailedRun(t *testing.T) {
	for want, runs := range map[string]series{
		"2.0":    {{"time": 9}, {"time": 1}, {"time": 2}},
		"1.5":    {{"time": 2}, {"time": 1}},
		"failed": {{"time": 1}, nil, {"time": 1}},
		"–":      {},
	} {
		if got := runs.cell("time", "%.1f"); got != want {
			t.Errorf("%v gives %s, want %s", runs, got, want)
		}
	}
}

func TestNoTargetIsMetAgainstAPeerThatFailedOrDidNotRun(t *testing.T) {
	for _, c := range []struct {
		want  string
		peers []series
	}{
		{"half, met", []series{{{"time": 4}}, {}}},
		{"half, missed", []series{{{"time": 4}}, {{"time": 1}}}},
		{"half", []series{{{"time": 4}}, {nil}}},
		{"half", []series{{}, {}}},
	} {
		if got := verdict("half", 1, least("time", c.peers...)/2); got != c.want {
			t.Errorf("%v gives %s, want %s", c.peers, got, c.want)
		}
	}
}

func TestAGaugeCountsOnlyFromTheStart(t *testing.T) {
	start := time.Now().Add(-time.Minute)
	at := func(seconds time.Duration, count int) step { return step{start.Add(seconds * time.Second), count} }
	g := &gauge{steps: map[string][]step{"web": {at(-9, 7), at(-5, 2), at(1, 3), at(5, 0)}}}
	if got := integrate(g.since("web", start), func(n int) int { return n }); got != 2*1+3*4 {
		t.Errorf("got %v count-seconds, want 14", got)
	}
}
