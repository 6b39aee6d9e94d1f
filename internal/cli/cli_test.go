package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"lastcall/internal/operate/wire"
)

func TestWrongCommandLinesExitWith2BeforeAnyCall(t *testing.T) {
	for _, line := range []string{"stats", "status now", "drain", "drain a b", "status -o yaml", "history --since soon", "history --since 1h --until 2h", "history --by colour", "migrate"} {
		var stdout, stderr strings.Builder
		if code := Run(t.Context(), strings.Fields(line), nil, &stdout, &stderr); code != exitUsage || stdout.Len() > 0 || !strings.Contains(stderr.String(), "--help") {
			t.Errorf("%s: exit %d, %q, %q", line, code, &stdout, &stderr)
		}
	}
}

func TestMomentsAreAgesDatesOrTimes(t *testing.T) {
	now := time.Date(2027, 1, 31, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Duration{"90m": 90 * time.Minute, "7d": 168 * time.Hour, "2027-01-31": 12 * time.Hour, "2027-01-31T12:00:00+01:00": time.Hour} {
		if got, err := parseMoment(text, now); err != nil || now.Sub(got) != want {
			t.Errorf("%s is %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "7", "d", "-1h", "-1d", "99999999d"} {
		if got, err := parseMoment(text, now); err == nil {
			t.Errorf("%q is %s", text, got)
		}
	}
}

func TestTotalsPutTheWorstFirstAndKeepClustersApart(t *testing.T) {
	var drains []finished
	for _, line := range []string{
		`{"cluster":"a","notice":"spot","zone":"z1","evicted":2,"overridden":1,"workloads":[{"workload":"n/Deployment/web","pods":3,"overridden":1,"down-seconds":4}]}`,
		`{"cluster":"a","notice":"spot","zone":"z2","evicted":1,"workloads":[{"workload":"n/Deployment/web","pods":1,"down-seconds":2,"still-down":true}]}`,
		`{"cluster":"b","notice":"manual","zone":"z1","evicted":9,"workloads":[{"workload":"n/Deployment/web","pods":9}]}`,
		`{"cluster":"b","kind":"ASG_LIFECYCLE","evicted":0,"left-behind":1}`,
	} {
		var f wire.Finished
		if err := json.Unmarshal([]byte(line), &f); err != nil {
			t.Fatal(err)
		}
		drains = append(drains, finished{Finished: f, place: f.Cluster})
	}
	for dimension, want := range map[string][]total{
		"cause":    {{"spot", 2, 4, 1, 0, 6, true}, {"ASG_LIFECYCLE", 1, 0, 0, 1, 0, false}, {"manual", 1, 9, 0, 0, 0, false}},
		"zone":     {{"z1", 2, 12, 1, 0, 4, false}, {"z2", 1, 1, 0, 0, 2, true}, {"unknown", 1, 0, 0, 1, 0, false}},
		"workload": {{"a/n/Deployment/web", 2, 4, 1, 0, 6, true}, {"b/n/Deployment/web", 1, 9, 0, 0, 0, false}},
	} {
		if got := totals(drains, dimension); !slices.Equal(got, want) {
			t.Errorf("by %s: got %v, want %v", dimension, got, want)
		}
	}
}

func TestDrainIsOverOnlyOnceItsOwnNoticeHasBeenSeen(t *testing.T) {
	reached := drained()
	for i, step := range []struct {
		status       wire.Drain
		over, failed bool
	}{
		{status: wire.Drain{}},
		{status: wire.Drain{State: wire.Drained, Notice: "rebalance"}},
		{status: wire.Drain{State: wire.Paused, Manual: true}},
		{status: wire.Drain{State: wire.Unreadable}},
		{wire.Drain{State: wire.Drained, Manual: true}, true, false},
		{wire.Drain{State: wire.Cordoned, Manual: true}, true, true},
		{wire.Drain{State: wire.Incomplete, Manual: true, PodsLeft: 1}, true, true},
		{wire.Drain{}, true, true},
	} {
		if _, over, err := reached(step.status); over != step.over || (err != nil) != step.failed {
			t.Errorf("step %d: over %t, %v", i, over, err)
		}
	}
}

func TestTablesPassNoControlCharacters(t *testing.T) {
	var out strings.Builder
	err := (&app{stdout: &out}).print(nil, func(p *page) { p.row("a\x1b[2J\nb\tc", "") })
	if want := "a [2J b c   -\n"; err != nil || out.String() != want {
		t.Errorf("got %q, %v", &out, err)
	}
}
