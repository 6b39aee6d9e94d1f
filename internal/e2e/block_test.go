package e2e

import (
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

func TestCapacityBlockIsDrainedBeforeEC2BeginsToTerminate(t *testing.T) {
	l := deploy(t, lab.Options{})
	in := func(left time.Duration, ultra bool) (*lab.Node, string, time.Time) {
		end := time.Now().Add(left).Truncate(time.Second)
		id := l.Cloud.AddCapacityBlock(cloud.CapacityBlock{End: end, UltraServer: ultra})
		node := l.AddNode(lab.NodeSpec{CapacityBlock: id})
		occupy(l.Cluster, quick, node)
		return node, id, end
	}
	due, block, end := in(39*time.Minute, false)
	ultra, _, ultraEnd := in(69*time.Minute, true)
	early, _, _ := in(69*time.Minute, false)

	sweepOnce(t, l)

	for node, deadline := range map[*lab.Node]time.Time{due: end.Add(-30 * time.Minute), ultra: ultraEnd.Add(-time.Hour)} {
		if r := awaitOutcome(l, node, report.Drained); r.Kind != "capacity-block" || !r.Times.Deadline.Equal(deadline) {
			t.Errorf("the result is %+v, want the deadline %v", r, deadline)
		}
		wantFates(t, node, fates{kube.Clean: 1})
	}
	wantMarks(t, early, "record")
	wantFates(t, early, fates{"": 1})

	l.Cloud.ExtendCapacityBlock(block, end.Add(day))
	sweepUntil(t, l, due, "record")
}
