package lab_test

import (
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
)

func TestTheAutoscalerAddsTheNodesThatPendingPodsNeed(t *testing.T) {
	t.Parallel()
	l := labtest.New(t, lab.Options{})
	l.AddGroup("workers")
	l.AddNode(lab.NodeSpec{Group: "workers"})
	group := l.AutoLaunch("workers", lab.NodeSpec{Boot: time.Second}, lab.Scaling{})
	group.Autoscale(500 * time.Millisecond)
	l.Run(kube.Workload{Name: "web", Replicas: 5, CPU: "7"})
	if launched, desired := len(group.Launched()), l.Cloud.Group("workers").Desired; launched != 2 || desired != 3 {
		t.Errorf("%d were launched and %d are desired, want 2 and 3", launched, desired)
	}
}

func TestAGroupReplacesASpotInstance(t *testing.T) {
	t.Parallel()
	for name, rebalancing := range map[string]bool{"once it has ended": false, "before it ends, with Capacity Rebalancing": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := labtest.New(t, lab.Options{})
			l.AddGroup("workers")
			l.Cloud.UpdateGroup("workers", func(g *cloud.Group) { g.CapacityRebalance = rebalancing })
			old := l.AddNode(lab.NodeSpec{Group: "workers", Spot: true})
			group := l.AutoLaunch("workers", lab.NodeSpec{}, lab.Scaling{HealthCheck: 200 * time.Millisecond})
			deadline := l.Cloud.InterruptSpot(old.ID, cloud.SpotTerminate, 2*time.Second)
			l.Await("a launch", func() bool { return len(group.Launched()) > 0 })
			if early := l.Cloud.Instance(group.Launched()[0].ID).LaunchTime.Before(deadline); early != rebalancing {
				t.Errorf("launched before the deadline: %v", early)
			}
			old.AwaitState(cloud.Terminated)
			if launched, desired := len(group.Launched()), l.Cloud.Group("workers").Desired; launched != 1 || desired != 1 {
				t.Errorf("%d were launched and %d are desired, want one of each", launched, desired)
			}
		})
	}
}
