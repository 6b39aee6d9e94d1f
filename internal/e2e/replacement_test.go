package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/labtest"
	"lastcall/internal/report"
)

const detachCall = "autoscaling:DetachInstances"

// startLaunching gives a spot node in a group that launches by itself, with LaunchReplacement on.
func startLaunching(t *testing.T) (*lab.Lab, *lab.Node, *lab.ScalingGroup) {
	t.Helper()
	l, node := start(t, lab.Options{Parameters: parameters{"LaunchReplacement": "true"}}, lab.NodeSpec{Spot: true})
	return l, node, l.AutoLaunch("workers", lab.NodeSpec{}, lab.Scaling{})
}

func awaitDetached(l *lab.Lab, node *lab.Node) {
	l.Await("the instance to leave its group", func() bool { return l.Cloud.Instance(node.ID).Group == "" })
}

func wantNoDetach(t *testing.T, l *lab.Lab) {
	t.Helper()
	if calls := append(l.Cloud.Calls(detachCall), l.Cloud.Calls("ec2:CreateTags")...); len(calls) > 0 {
		t.Errorf("the function called %+v", calls)
	}
}

func TestLaunchReplacementLaunchesOnceWhateverIsRepeated(t *testing.T) {
	l, node, group := startLaunching(t)
	l.Cloud.UpdateGroup("workers", func(g *cloud.Group) { g.MaxSize = 1 })
	l.Cloud.Inject(cloud.Fault{Action: detachCall, Kind: cloud.Deny, Times: 1})
	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	for range 3 {
		l.Function.Send([]byte(spotWarning(node, time.Now())), "")
	}
	awaitDetached(l, node)
	l.Await("a launch", func() bool { return len(group.Launched()) > 0 })
	l.Function.Send([]byte(spotWarning(node, time.Now())), "")
	sweepOnce(t, l)
	awaitHandled(l)

	accepted := slices.DeleteFunc(l.Cloud.Calls(detachCall), func(c cloud.Call) bool { return c.Error != "" })
	if len(accepted) != 1 || len(group.Launched()) != 1 || l.Cloud.Group("workers").Desired != 1 || len(l.Logged("replacement not launched")) > 0 {
		t.Errorf("%d launches after %+v, and the group is %+v", len(group.Launched()), l.Cloud.Calls(detachCall), l.Cloud.Group("workers"))
	}
}

func TestLaunchReplacementNeverDelaysTheDrain(t *testing.T) {
	l, node, _ := startLaunching(t)
	occupy(l.Cluster, quick, node)
	lift := l.Cloud.Inject(cloud.Fault{Action: detachCall, Kind: cloud.Deny})
	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	l.Await("the pod to end, and a refusal", func() bool { return node.Fates()[""] == 0 && len(l.Cloud.Calls(detachCall)) > 0 })
	lift()
	awaitDetached(l, node)
	awaitOutcome(l, node, report.Drained)
}

func TestLaunchReplacementLeavesSomeGroupsAlone(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*cloud.Group){
		"Capacity Rebalancing": func(g *cloud.Group) { g.CapacityRebalance = true },
		"a managed node group": func(g *cloud.Group) { g.Tags["eks:nodegroup-name"] = "workers" },
		"Launch suspended":     func(g *cloud.Group) { g.Suspended = []string{"Launch"} },
		"no tag":               func(g *cloud.Group) { delete(g.Tags, lab.ManagedTag) },
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{Parameters: parameters{"LaunchReplacement": "true"}}, lab.NodeSpec{Spot: true})
			l.Cloud.UpdateGroup("workers", change)
			l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
			awaitOutcome(l, node, report.Drained)
			if wantNoDetach(t, l); len(l.Logged("replacement left to the group")) != 1 {
				t.Error("the log does not say why")
			}
		})
	}
	t.Run("not in service", func(t *testing.T) {
		l, node, _ := startLaunching(t)
		l.Cloud.UpdateInstance(node.ID, func(i *cloud.Instance) { i.Lifecycle = "Standby" })
		l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
		awaitOutcome(l, node, report.Drained)
		wantNoDetach(t, l)
	})
	t.Run("by default", func(t *testing.T) {
		l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
		l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
		awaitOutcome(l, node, report.Drained)
		wantNoDetach(t, l)
	})
}

func TestLaunchReplacementWaitsForEC2ToConfirmTheWarning(t *testing.T) {
	l, node, _ := startLaunching(t)
	l.Function.Send([]byte(spotWarning(node, time.Now())), "")
	l.Await("EC2 to be asked again", func() bool { return len(l.Cloud.Calls("ec2:DescribeSpotInstanceRequests")) > 1 })
	wantNoDetach(t, l)
	l.Cloud.UpdateInstance(node.ID, func(i *cloud.Instance) { i.SpotStatus, i.SpotUpdated = "marked-for-termination", time.Now() })
	awaitDetached(l, node)
}

func TestADetachedInstanceStaysOursByItsGroupsTags(t *testing.T) {
	l, node, _ := startLaunching(t)
	stranger := l.AddNode(lab.NodeSpec{Spot: true, Unmanaged: true})
	l.Cloud.UpdateInstance(node.ID, func(i *cloud.Instance) {
		for key := range l.Tags() {
			delete(i.Tags, key)
		}
	})
	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	awaitDetached(l, node)
	awaitHandled(l)
	drained := marks(node)

	// A kubelet writes that its own instance was in our group too.
	forged := stranger.Object()
	forged.Labels["lastcall/instance"] = stranger.ID
	forged.Annotations = map[string]string{"lastcall/record": strings.ReplaceAll(node.Object().Annotations["lastcall/record"], node.ID, stranger.ID)}
	if _, err := l.Client.CoreV1().Nodes().Update(t.Context(), forged, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	sweepUntil(t, l, stranger, "")
	if got := marks(node); got != drained || !node.Object().Spec.Unschedulable {
		t.Errorf("the sweep changed the marks from [%s] to [%s]", drained, got)
	}

	l.Cloud.StopInstance(node.ID)
	l.Await("the out-of-service taint", func() bool { return strings.Contains(fmt.Sprint(node.Object().Spec.Taints), "out-of-service") })
}

func TestADetachedInstanceThatOutlivesItsWarningRaisesTheAlarm(t *testing.T) {
	l, node, _ := startLaunching(t)
	orphans := func() float64 {
		before := emitted(t, l)["OrphanedInstances Function="+l.Stack.Function.Name]
		sweepOnce(t, l)
		return emitted(t, l)["OrphanedInstances Function="+l.Stack.Function.Name] - before
	}
	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, time.Hour)
	awaitDetached(l, node)
	if n := orphans(); n != 0 {
		t.Errorf("%v orphans before the deadline", n)
	}
	l.Cloud.UpdateInstance(node.ID, func(i *cloud.Instance) {
		i.Tags["lastcall:interruption-time"] = time.Now().Add(-6 * time.Minute).UTC().Format(time.RFC3339)
	})
	l.Await("the alarm", func() bool { return orphans() > 0 })
	if _, alarmed := l.Stack.Resources["OrphanedInstanceAlarm"]; !alarmed {
		t.Error("the stack has no alarm")
	}
	l.Cloud.TerminateInstance(node.ID)
	l.Await("the alarm to end", func() bool { return orphans() == 0 })
}

func TestTheRoleMayDetachOnlyFromTaggedGroups(t *testing.T) {
	t.Parallel()
	for _, on := range []bool{true, false} {
		l := labtest.New(t, lab.Options{Parameters: parameters{"LaunchReplacement": fmt.Sprint(on), "ManagedTag": "example.com/drain"}})
		cfg := l.Cloud.Config(l.Role)
		for group, tags := range map[string]map[string]string{
			"tagged": {"example.com/drain": ""}, "opted-out": {"example.com/drain": "False"}, "foreign": {lab.ManagedTag: "true"},
		} {
			l.Cloud.AddGroup(cloud.Group{Name: group, Tags: tags})
			id := l.Cloud.AddInstance(cloud.Instance{Group: group}).ID
			for tag, want := range map[[2]string]bool{
				{"lastcall:detached-from", group}: on, {"lastcall:detached-from", "other"}: false, {"example.com/drain", "true"}: false,
			} {
				_, err := ec2.NewFromConfig(cfg).CreateTags(t.Context(), &ec2.CreateTagsInput{Resources: []string{id}, Tags: []ec2types.Tag{{Key: &tag[0], Value: &tag[1]}}})
				if (err == nil) != want {
					t.Errorf("LaunchReplacement=%v, tag %v: %v", on, tag, err)
				}
			}
			_, err := autoscaling.NewFromConfig(cfg).DetachInstances(t.Context(), &autoscaling.DetachInstancesInput{
				AutoScalingGroupName: &group, InstanceIds: []string{id}, ShouldDecrementDesiredCapacity: new(false),
			})
			if (err == nil) != (on && group == "tagged") {
				t.Errorf("LaunchReplacement=%v, group %s: %v", on, group, err)
			}
		}
	}
}

func TestTheCheckFlagsASpotGroupThatLaunchesLate(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		launches string
		change   func(*cloud.Group)
		flagged  bool
	}{
		"neither":              {"false", func(*cloud.Group) {}, true},
		"Capacity Rebalancing": {"false", func(g *cloud.Group) { g.CapacityRebalance = true }, false},
		"LaunchReplacement":    {"true", func(*cloud.Group) {}, false},
		"without the tag":      {"true", func(g *cloud.Group) { delete(g.Tags, lab.ManagedTag) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			l, _ := start(t, lab.Options{Parameters: parameters{"LaunchReplacement": c.launches}}, lab.NodeSpec{Spot: true})
			l.Cloud.UpdateGroup("workers", c.change)
			_, findings := runCheck(t, l, fullCheck)
			if _, flagged := findings["late-replacement: group workers"]; flagged != c.flagged {
				t.Errorf("flagged: %v", flagged)
			}
		})
	}
}
