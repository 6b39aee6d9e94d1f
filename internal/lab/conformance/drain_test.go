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
