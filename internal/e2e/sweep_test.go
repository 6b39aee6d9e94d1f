package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

const sweepEvent = `{"lastcall":"sweep"}`

type swept struct {
	Clusters           int
	Instances          []report.Result
	HooksAdded, Errors []string
}

func sweepOnce(t *testing.T, l *lab.Lab) (result swept) {
	t.Helper()
	in := l.Function.Invoke(t.Context(), []byte(sweepEvent))
	if err := json.Unmarshal(in.Result, &result); err != nil || in.Err != nil {
		t.Fatalf("the sweep answered %s, %v", in.Result, in.Err)
	}
	return result
}

// sweepUntil repeats the sweep, which reads a cache that may trail the test's writes.
func sweepUntil(t *testing.T, l *lab.Lab, node *lab.Node, want string) {
	t.Helper()
	l.Await("the sweep to leave the marks ["+want+"]", func() bool {
		sweepOnce(t, l)
		return marks(node) == want
	})
}

func wantWaiting(t *testing.T, l *lab.Lab, nodes ...*lab.Node) {
	t.Helper()
	for _, node := range nodes {
		if action := l.Cloud.Actions(node.ID)[0]; action.Outcome != cloud.Waiting {
			t.Errorf("the hook of %s has %s", node.ID, action.Outcome)
		}
	}
}

func TestIdleSweepMakesFewCallsHoweverManyNodes(t *testing.T) {
	l, _ := start(t, lab.Options{}, lab.NodeSpec{})
	l.AddNodes(10, lab.NodeSpec{Group: "workers"})
	for i := range 20 {
		group := fmt.Sprint("group-", i)
		l.AddGroup(group)
		for range 25 {
			l.Cloud.AddInstance(cloud.Instance{Group: group, Tags: l.Tags()})
		}
	}

	result := sweepOnce(t, l)

	if result.Clusters != 1 || len(result.Instances)+len(result.Errors) > 0 {
		t.Errorf("the result is %+v", result)
	}
	if calls, requests := l.Cloud.Calls("*"), l.Proxy.Requests(); len(calls) > 6 || len(requests) > 3 {
		t.Errorf("it took %v and %v", calls, requests)
	}
	wantNoWrites(t, l)
}

func TestSweepFindsAHookWhoseEventWasDropped(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	occupy(l.Cluster, quick, node)
	dropEvents(l)
	l.Cloud.ScaleIn(node.ID)

	l.StartSweep(2 * time.Second)

	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
}

func TestSweepLeavesALiveDrainAlone(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "5m"}}, lab.NodeSpec{})
	l.Run(blocked("db", node))
	l.Cloud.ScaleIn(node.ID)
	awaitBlocked(l)

	if result := sweepOnce(t, l); len(result.Instances) > 0 {
		t.Errorf("the sweep did %+v", result.Instances)
	}

	unblock(t, l, "db")
	awaitOutcome(l, node, report.Drained)
	if first := l.Function.Invocations()[0]; !slices.ContainsFunc(l.Logged("drain finished"), fromInvocation(first.ID)) {
		t.Errorf("the drain's own invocation answered %s", first.Result)
	}
}

func TestSweepsDoNotPileUpWhileAClusterIsUnreachable(t *testing.T) {
	t.Parallel()
	for name, heartbeat := range map[string]time.Duration{"long hook": 5 * time.Minute, "hook too short to park": 2 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			options := lab.Options{Parameters: parameters{"ParkAfter": "1s"}, Timeout: 12 * time.Second}
			l, node := start(t, options, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: heartbeat})
			l.Proxy.Inject(kube.Fault{Code: http.StatusServiceUnavailable})
			dropEvents(l)
			l.Cloud.ScaleIn(node.ID)

			for range 2 {
				beats := len(l.Cloud.Actions(node.ID)[0].Heartbeats)
				if result := sweepOnce(t, l); len(result.Errors) == 0 || len(l.Cloud.Actions(node.ID)[0].Heartbeats) == beats {
					t.Errorf("the sweep hid the outage or sent no heartbeat: %+v", result)
				}
			}

			if calls := l.Cloud.Calls("lambda:Invoke*"); len(calls) > 0 || !l.Function.Idle() {
				t.Errorf("the sweeps left %+v behind, through %v", l.Function.Usage(), calls)
			}
			wantWaiting(t, l, node)
		})
	}
}

func TestSweepFollowsMaintenanceThatWasNeverAnnounced(t *testing.T) {
	l := deploy(t, lab.Options{})
	distant, due, unmanaged := l.AddNode(lab.NodeSpec{}), l.AddNode(lab.NodeSpec{}), l.AddNode(lab.NodeSpec{Unmanaged: true})
	occupy(l.Cluster, quick, distant, due, unmanaged)
	dropEvents(l)
	scheduleFor(l, "instance-retirement", time.Now().Add(14*day), distant)
	event := scheduleFor(l, "system-maintenance", time.Now().Add(30*time.Minute), due, unmanaged)

	sweepOnce(t, l)
	wantMarks(t, distant, "record")
	wantMarks(t, due, drainedForMaintenance)
	wantFates(t, due, fates{kube.Clean: 1})
	wantMarks(t, unmanaged, "")
	l.Await("a sweep with nothing to do", func() bool { return len(sweepOnce(t, l).Instances) == 0 })

	l.Cloud.CancelMaintenance(event)
	sweepUntil(t, l, due, "")
	wantFates(t, distant, fates{"": 1})
	if announced := l.Logged("notice announced"); len(announced) != 1 || announced[0].Field("monitor") != "SWEEP_MONITOR" {
		t.Errorf("the announcements are %v", announced)
	}
}

func TestSweepUndoesMarksWhenTheStartEventWasDropped(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.LoseWatcher()
	l.Cloud.StopInstance(node.ID)
	awaitOutcome(l, node, report.OutOfService)
	awaitHandled(l)
	age(t, l, node, time.Hour)
	dropEvents(l)

	l.Cloud.StartInstance(node.ID)

	sweepUntil(t, l, node, "")
}

func hookNames(l *lab.Lab, group string) (names []string) {
	for _, hook := range l.Cloud.Group(group).Hooks {
		names = append(names, hook.Name)
	}
	return names
}

func TestAddHooksMakesTaggingAGroupEnough(t *testing.T) {
	l := deploy(t, lab.Options{Parameters: parameters{"AddHooks": "true"}})
	locked := l.AddCluster("locked")
	l.Cloud.UpdateCluster("locked", func(c *cloud.Cluster) { c.Access = nil })
	nodeGroup, untagged := l.Tags(), l.Tags()
	nodeGroup["eks:nodegroup-name"] = "managed"
	delete(untagged, lab.ManagedTag)
	for name, tags := range map[string]map[string]string{"bare": l.Tags(), "managed": nodeGroup, "untagged": untagged, "locked": locked.Tags()} {
		l.Cloud.AddGroup(cloud.Group{Name: name, Tags: tags})
	}
	l.AddGroup("foreign", cloud.Hook{Name: "backup"})
	l.AddGroup("migrated", cloud.Hook{Name: "aws-node-termination-handler"})

	added := sweepOnce(t, l).HooksAdded

	if slices.Sort(added); !slices.Equal(added, []string{"bare", "foreign"}) || len(l.Cloud.Calls("autoscaling:PutLifecycleHook")) != 2 {
		t.Fatalf("hooks were added to %v", added)
	}
	if hook := l.Cloud.Group("bare").Hooks[0]; hook.Name != "lastcall" || hook.Heartbeat != 300*time.Second || hook.DefaultResult != cloud.Continue {
		t.Errorf("the hook is %+v", hook)
	}
	if again := sweepOnce(t, l).HooksAdded; len(again) > 0 {
		t.Errorf("the next sweep added hooks to %v", again)
	}
	node := l.AddNode(lab.NodeSpec{Group: "bare", Unmanaged: true})
	occupy(l.Cluster, quick, node)
	l.Cloud.ScaleIn(node.ID)
	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
}

func TestNoHookIsAddedUnaskedOrInADryRun(t *testing.T) {
	t.Parallel()
	for name, chosen := range map[string]parameters{"by default": nil, "dry run": {"AddHooks": "true", "DryRun": "true"}} {
		t.Run(name, func(t *testing.T) {
			l := deploy(t, lab.Options{Parameters: chosen})
			l.Cloud.AddGroup(cloud.Group{Name: "bare", Tags: l.Tags()})

			if result := sweepOnce(t, l); result.Clusters != 1 || len(result.HooksAdded)+len(result.Errors) > 0 {
				t.Errorf("the result is %+v", result)
			}
			wantNoWrites(t, l)
		})
	}
}

func TestRemoveHooksTakesOnlyTheAddedOnesThatHoldNobody(t *testing.T) {
	l := deploy(t, lab.Options{Parameters: parameters{"AddHooks": "true"}})
	l.AddGroup("idle", cloud.Hook{Name: "backup"})
	l.Cloud.AddGroup(cloud.Group{Name: "busy", Tags: l.Tags()})
	l.AddGroup("by-hand")
	node := l.AddNode(lab.NodeSpec{Group: "busy"})
	sweepOnce(t, l)
	dropEvents(l)
	l.Cloud.ScaleIn(node.ID)

	result := l.Invoke(`{"lastcall":"remove-hooks"}`)

	if got := fmt.Sprint(result["groups"], result["busy"]); got != "[idle] [busy]" {
		t.Errorf("the result is %v", result)
	}
	for group, want := range map[string]string{"idle": "backup", "busy": "lastcall", "by-hand": "lastcall"} {
		if got := hookNames(l, group); !slices.Equal(got, []string{want}) {
			t.Errorf("%s has the hooks %v", group, got)
		}
	}
	wantWaiting(t, l, node)
}
