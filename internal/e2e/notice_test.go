package e2e

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
	"lastcall/internal/report"
)

// lingering keeps an instance stopping or shutting down for the whole of a test.
const lingering = time.Hour

// deploy runs the test in parallel, in a lab with no group and no node.
func deploy(t *testing.T, options lab.Options) *lab.Lab {
	t.Helper()
	t.Parallel()
	return labtest.New(t, options)
}

// occupy puts a pod on each node. It takes stop to exit, and nothing replaces it.
func occupy(c *lab.Cluster, stop time.Duration, nodes ...*lab.Node) {
	var workloads []kube.Workload
	for _, node := range nodes {
		workloads = append(workloads, kube.Workload{Name: "job-" + node.ID, Kind: kube.BarePods, On: node.Name, Stop: stop, Grace: time.Minute})
	}
	c.Run(workloads...)
}

// dropEvents makes EventBridge lose every event from now on.
func dropEvents(l *lab.Lab) { l.Cloud.Intercept(func(cloud.Event, func()) {}) }

// eventsAbout returns what has been put on the bus about a node, delivered or not.
func eventsAbout(l *lab.Lab, node *lab.Node) []cloud.Event {
	return slices.DeleteFunc(l.Cloud.Events(), func(e cloud.Event) bool { return !strings.Contains(string(e.JSON), node.ID) })
}

// awaitHandled waits until the function is done with every event so far.
func awaitHandled(l *lab.Lab) {
	l.Await("every event to be handled", func() bool {
		delivered := map[string]bool{}
		for _, in := range l.Function.Invocations() {
			delivered[string(in.Payload)] = true
		}
		due := func(e cloud.Event) bool { return len(e.Rules) > 0 && !delivered[string(e.JSON)] }
		return !slices.ContainsFunc(l.Cloud.Events(), due) && l.Function.Idle()
	})
}

func wantMarks(t *testing.T, node *lab.Node, want string) {
	t.Helper()
	if got := marks(node); got != want {
		t.Errorf("%s has the marks [%s], want [%s]", node.ID, got, want)
	}
}

func patchNode(t *testing.T, l *lab.Lab, node *lab.Node, patch string) {
	t.Helper()
	if _, err := l.Client.CoreV1().Nodes().Patch(t.Context(), node.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
		t.Fatal(err)
	}
}

var timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT[^"]+`)

// age stands in for a long wait, by moving each time in an idle node's record back.
func age(t *testing.T, l *lab.Lab, node *lab.Node, by time.Duration) {
	t.Helper()
	older, _ := json.Marshal(timestamp.ReplaceAllStringFunc(node.Object().Annotations["lastcall/record"], func(text string) string {
		when, err := time.Parse(time.RFC3339, text)
		if err != nil {
			t.Fatal(err)
		}
		return when.Add(-by).Format(time.RFC3339)
	}))
	patchNode(t, l, node, `{"metadata":{"annotations":{"lastcall/record":`+string(older)+`}}}`)
}

func TestEachNoticeLeadsToItsChosenAction(t *testing.T) {
	t.Parallel()
	schedule := func(code string) func(*cloud.Cloud, string) {
		return func(c *cloud.Cloud, id string) {
			c.ScheduleMaintenance(cloud.Maintenance{Instances: []string{id}, Code: code, NotBefore: time.Now().Add(30 * time.Minute)})
		}
	}
	notices := []struct {
		setting, taint string
		give           func(c *cloud.Cloud, id string)
	}{
		{"SpotAction", "spot-itn", func(c *cloud.Cloud, id string) { c.InterruptSpot(id, cloud.SpotTerminate, 0) }},
		{"ReservationAction", "spot-itn", func(c *cloud.Cloud, id string) { c.InterruptReservation(id, 0) }},
		{"RebalanceAction", "rebalance-recommendation", (*cloud.Cloud).RecommendRebalance},
		{"TerminateAction", "asg-lifecycle-termination", (*cloud.Cloud).ScaleIn},
		{"StateChangeAction", "", (*cloud.Cloud).StopInstance},
		{"RetirementAction", "scheduled-maintenance", schedule("instance-retirement")},
		{"MaintenanceAction", "scheduled-maintenance", schedule("system-reboot")},
	}
	for action, want := range map[string]struct {
		outcomes []report.Outcome
		marks    []string
		fate     kube.Fate
	}{
		"ignore":   {[]report.Outcome{report.Ignored}, nil, ""},
		"announce": {[]report.Outcome{report.Announced}, []string{"record"}, ""},
		"cordon":   {[]report.Outcome{report.Cordoned}, []string{"cordon", "record"}, ""},
		"drain":    {[]report.Outcome{report.Drained, report.Interrupted}, []string{"cordon", "excluded", "record"}, kube.Clean},
	} {
		t.Run(action, func(t *testing.T) {
			chosen := parameters{}
			for _, n := range notices {
				chosen[n.setting] = action
			}
			l := deploy(t, lab.Options{Parameters: chosen, Transition: lingering})
			l.AddGroup("workers")
			nodes := l.AddNodes(len(notices), lab.NodeSpec{Group: "workers", Spot: true})
			occupy(l.Cluster, quick, nodes...)
			dropEvents(l) // Delivered by hand, because ignore also turns some rules off.

			for i, n := range notices {
				n.give(l.Cloud, nodes[i].ID)
				outcome, _ := l.Invoke(string(eventsAbout(l, nodes[i])[0].JSON))["outcome"].(string)

				if !slices.Contains(want.outcomes, report.Outcome(outcome)) {
					t.Errorf("%s: the outcome is %s", n.setting, outcome)
				}
				marked := slices.Clone(want.marks)
				if slices.Contains(marked, "cordon") && n.taint != "" {
					marked = append(marked, n.taint)
				}
				slices.Sort(marked)
				wantMarks(t, nodes[i], strings.Join(marked, " "))
				wantFates(t, nodes[i], fates{want.fate: 1})
				if n.setting == "TerminateAction" && action != "ignore" {
					awaitCompleted(t, nodes[i])
				}
			}
			if action == "ignore" {
				wantNoWrites(t, l)
			}
		})
	}
}

func TestRecommendationIsOnlyAnnouncedByDefault(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	occupy(l.Cluster, quick, node)

	l.Cloud.RecommendRebalance(node.ID)

	awaitOutcome(l, node, report.Announced)
	wantMarks(t, node, "record")
	wantFates(t, node, fates{"": 1})
}

func TestRecommendationOverridesNoBudgetAndExpires(t *testing.T) {
	options := lab.Options{Parameters: parameters{"RebalanceAction": "drain", "RebalanceExpiry": "10m", "BudgetPatience": "1s", "ParkAfter": "5s"}}
	l, node := start(t, options, lab.NodeSpec{Spot: true})
	l.LoseWatcher()
	l.Run(blocked("db", node))
	l.Cloud.RecommendRebalance(node.ID)
	awaitOutcome(l, node, report.Parked)

	age(t, l, node, 7*time.Minute)
	sweepOnce(t, l)
	wantMarks(t, node, "cordon excluded rebalance-recommendation record")

	age(t, l, node, 3*time.Minute)
	sweepUntil(t, l, node, "")
	awaitOutcome(l, node, report.Restored)
	wantFates(t, node, fates{"": 1})
}

func TestReservationIsDrainedAgainstItsOwnDeadline(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	occupy(l.Cluster, quick, node)

	deadline := l.Cloud.InterruptReservation(node.ID, 100*time.Second)

	if r := awaitOutcome(l, node, report.Drained); r.Kind != "reservation" || !r.Times.Deadline.Equal(deadline) {
		t.Errorf("the result is %+v, want the deadline %v", r, deadline)
	}
	wantFates(t, node, fates{kube.Clean: 1})
}

func TestDyingMachineWaitsForNoBudgetAndShortensNoGrace(t *testing.T) {
	l := deploy(t, lab.Options{Transition: lingering})
	for name, halt := range map[string]func(id string){
		"stopping":      l.Cloud.StopInstance,
		"shutting-down": l.Cloud.TerminateInstance,
		"hibernating":   func(id string) { l.Cloud.InterruptSpot(id, cloud.SpotHibernate, 0) },
	} {
		node := l.AddNode(lab.NodeSpec{Spot: true})
		l.Run(kube.Workload{Name: name, Kind: kube.BarePods, On: node.Name, Stop: quick, Grace: 10 * time.Minute, MinAvailable: "1"})

		halt(node.ID)

		awaitOutcome(l, node, report.Interrupted)
		if pod := node.Pods()[0]; pod.Fate != kube.Clean || pod.Grace != 10*time.Minute {
			t.Errorf("%s: the pod is %+v", name, pod)
		}
		if strings.Contains(marks(node), "out-of-service") {
			t.Errorf("%s: the node is out of service while its pods may still write", name)
		}
	}
}

func TestMachineThatIsOffIsOutOfServiceUntilItReturns(t *testing.T) {
	l := deploy(t, lab.Options{})
	nodes := l.AddNodes(3, lab.NodeSpec{Linger: kube.Never})
	stopped, hibernated, terminated := nodes[0], nodes[1], nodes[2]

	l.Cloud.StopInstance(stopped.ID)
	l.Cloud.HibernateInstance(hibernated.ID)
	l.Cloud.TerminateInstance(terminated.ID)

	awaitOutcome(l, stopped, report.OutOfService)
	awaitOutcome(l, terminated, report.OutOfService)
	awaitOutcome(l, hibernated, report.Cordoned)
	awaitHandled(l)
	for _, node := range nodes {
		if got := marks(node); strings.Contains(got, "out-of-service") == (node == hibernated) {
			t.Errorf("%+v has the marks [%s]", l.Cloud.Instance(node.ID), got)
		}
	}

	for _, node := range []*lab.Node{stopped, hibernated} {
		l.Cloud.StartInstance(node.ID)
		awaitOutcome(l, node, report.Restored)
		wantMarks(t, node, "")
	}
}

func TestLateStateChangeThatEC2DeniesChangesNothing(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	dropEvents(l)
	l.Cloud.StopInstance(node.ID)
	node.AwaitState(cloud.Stopped)
	late := eventsAbout(l, node)
	l.Cloud.StartInstance(node.ID)
	node.AwaitState(cloud.Running)

	for _, e := range late {
		if r := l.Invoke(string(e.JSON)); r["outcome"] != "ignored" {
			t.Errorf("the answer to %s is %v", e.JSON, r)
		}
	}
	wantNoWrites(t, l)
}

func TestStoppedSpotInstanceIsDrainedAndComesBackClean(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	occupy(l.Cluster, quick, node)

	l.Cloud.InterruptSpot(node.ID, cloud.SpotStop, 110*time.Second)
	awaitOutcome(l, node, report.Drained)
	wantFates(t, node, fates{kube.Clean: 1})

	l.Cloud.StopInstance(node.ID)
	awaitMarks(l, node, "cordon excluded out-of-service record spot-itn")
	l.Cloud.StartInstance(node.ID)
	awaitMarks(l, node, "")
}

func TestManagedNodeGroupIsDrainedOnlyForInterruptions(t *testing.T) {
	spec := lab.NodeSpec{Spot: true, Tags: map[string]string{"eks:nodegroup-name": "workers"}}
	l, node := start(t, lab.Options{Parameters: parameters{"RebalanceAction": "drain"}}, spec)
	occupy(l.Cluster, quick, node)

	l.Cloud.RecommendRebalance(node.ID)
	awaitOutcome(l, node, report.Ignored)
	wantNoWrites(t, l)

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	awaitOutcome(l, node, report.Drained)
}
