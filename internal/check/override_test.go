package check

import (
	"testing"

	"lastcall/internal/config"
)

func TestOnlyATagThatPausesIsReportedAsPaused(t *testing.T) {
	stack, err := config.Load([]string{"CLUSTER_NAMES=demo"})
	if err != nil {
		t.Fatal(err)
	}
	const padded = " TRUE "
	for value, want := range map[string]bool{"true": true, "TRUE": true, padded: true, "1": true, "false": false, "False": false, "0": false, "f": false} {
		s, overrides := stack.With(config.NodeReach, "group workers", map[string]string{"lastcall:pause": value})
		if findings := judgeOverrides(overrides); s.Pause != want || (len(findings) > 0) != want {
			t.Errorf("%q pauses: %t, with the findings %+v", value, s.Pause, findings)
		}
	}
}
