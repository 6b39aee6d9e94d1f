package conformance

import (
	"fmt"
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
)

// drainable starts a Lab with a spot node to drain and another for its pods.
func drainable(t *testing.T) (*lab.Lab, *lab.Node) {
	t.Helper()
	t.Parallel()
	l := labtest.New(t, lab.Options{})
	l.AddGroup("workers")
	return l, l.AddNodes(2, lab.NodeSpec{Group: "workers", Spot: true})[0]
}

func TestASpotNoticeTellsEveryPodBeforeTheMachineEnds(t *testing.T) {
	l, node := drainable(t)
	l.Run(
		kube.Workload{Name: "web", Replicas: 2, On: node.Name, Stop: time.Second},
		kube.Workload{Name: "in-hook", Kind: kube.BarePods, On: node.Name, PreStop: time.Hour, Grace: time.Hour},
		kube.Workload{Name: "blocked", Kind: kube.BarePods, On: node.Name, MinAvailable: "1", Grace: 10 * time.Second},
	)

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 30*time.Second)

	node.AwaitState(cloud.Terminated)
	want(t, "the fates", fmt.Sprint(node.Fates()), fmt.Sprint(map[kube.Fate]int{kube.Clean: 4}))
	want(t, "the blocked pod was evicted", l.Pods("blocked")[0].Evicted, false)
}

func TestAHookIsHeldUntilTheProcessesHaveExited(t *testing.T) {
	l, node := drainable(t)
	l.Run(kube.Workload{Name: "web", Replicas: 3, On: node.Name, PreStop: time.Second, Stop: time.Second, MaxUnavailable: "1"})

	l.Cloud.ScaleIn(node.ID)

	want(t, "the hook", node.AwaitHook("lastcall").Outcome, cloud.Completed)
	want(t, "the fates", fmt.Sprint(node.Fates()), fmt.Sprint(map[kube.Fate]int{kube.Clean: 3}))
}

func TestRequestsThroughAServiceDuringADrain(t *testing.T) {
	if !labtest.Real() {
		t.Skip("only real nodes serve requests: see make test-real") //nolint:forbidigo // A flag decides, and CI runs with it too.
	}
	t.Parallel()
	for replaceFirst, loses := range map[string]bool{"true": false, "false": true} {
		t.Run("replace-first="+replaceFirst, func(t *testing.T) {
			l, node := drainable(t)
			l.AllowReplacing()
			l.Run(kube.Workload{
				Name: "web", On: node.Name, Service: true, Start: 8 * time.Second, PreStop: 5 * time.Second,
				Annotations: map[string]string{"lastcall/replace-first": replaceFirst},
			})
			load := l.StartLoad("web", 50, 0)

			l.Cloud.ScaleIn(node.ID)

			node.AwaitState(cloud.Terminated)
			l.Await("the new pod", func() bool { return len(l.Pods("web")) == 2 && !l.Pods("web")[1].Ready.IsZero() })
			after := load.Sent()
			l.Await("more requests", func() bool { return load.Sent() > after+50 })
			sent, lost := load.Stop()
			t.Logf("lost %d of %d requests", lost, sent)
			want(t, "requests were lost", lost > 0, loses)
			want(t, "the old pod's fate", l.Pods("web")[0].Fate, kube.Clean)
		})
	}
}
