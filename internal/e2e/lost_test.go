package e2e

import (
	"encoding/json"
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/notice"
	"lastcall/internal/report"
)

// runOn keeps the machines of "workers" running once their hooks are over.
func runOn(l *lab.Lab) {
	l.Cloud.UpdateGroup("workers", func(g *cloud.Group) { g.Proceed = lingering })
}

// awaitToldAtOnce waits for the end of a quorum whose pods did not wait for each other.
func awaitToldAtOnce(t *testing.T, l *lab.Lab, node *lab.Node) {
	t.Helper()
	l.Await("the pods to stop", func() bool { return node.Fates()[kube.Clean] == 3 })
	for _, pod := range node.Pods() {
		for _, other := range node.Pods() {
			if pod.Told.After(other.Exited) {
				t.Errorf("%s was told only after %s had gone", pod.Name, other.Name)
			}
		}
	}
}

func slowQuorum(on *lab.Node) kube.Workload {
	w := quorum(on)
	w.Stop = 4 * time.Second
	return w
}

func TestPodsAreToldAtOnceWhenTheHookHasLapsed(t *testing.T) {
	t.Parallel()
	for name, deliver := range map[string]func(*lab.Lab, *lab.Node){
		"its event is late": func(l *lab.Lab, node *lab.Node) { l.Function.Send(eventsAbout(l, node)[0].JSON, "") },
		"its event is lost": func(l *lab.Lab, _ *lab.Node) { l.Function.Send([]byte(sweepEvent), "") },
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: time.Second})
			l.Run(slowQuorum(node))
			runOn(l)
			dropEvents(l)
			l.Cloud.ScaleIn(node.ID)
			node.AwaitHook("lastcall")

			deliver(l, node)

			awaitToldAtOnce(t, l, node)
		})
	}
}

func TestPodsAreToldAtOnceWhenTheHookEndsInMidDrain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		heartbeat time.Duration
		end       func(*testing.T, *lab.Lab, *lab.Node)
	}{
		"it lapses": {12 * time.Second, func(_ *testing.T, l *lab.Lab, node *lab.Node) {
			lift := l.Cloud.Inject(cloud.Fault{Action: "autoscaling:Record*", Kind: cloud.ServerError})
			node.AwaitHook("lastcall")
			lift()
		}},
		"another completes it": {12 * time.Second, func(_ *testing.T, l *lab.Lab, node *lab.Node) { l.Cloud.CompleteActions(node.ID) }},
		"another completes it while the drain is parked": {5 * time.Minute, func(t *testing.T, l *lab.Lab, node *lab.Node) {
			wantParked(t, l, node)
			l.Cloud.CompleteActions(node.ID)
			sweepOnce(t, l)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "3s"}}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: c.heartbeat, Global: day})
			l.LoseWatcher()
			l.Run(slowQuorum(node))
			runOn(l)
			l.Cloud.ScaleIn(node.ID)
			awaitBlocked(l)

			c.end(t, l, node)

			awaitToldAtOnce(t, l, node)
		})
	}
}

func TestMachineThatRunsOnAfterItsDrainIsNotDrainedAgain(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	occupy(l.Cluster, quick, node)
	runOn(l)
	l.Cloud.ScaleIn(node.ID)
	awaitOutcome(l, node, report.Drained)

	sweepOnce(t, l)
	l.Invoke(string(eventsAbout(l, node)[0].JSON))

	wantOneDrain(t, l, node)
	wantMarks(t, node, drainedForHook)
}

func TestNextSweepTellsAParkedDrainsPodsThatTheMachineIsGoingDown(t *testing.T) {
	t.Parallel()
	for cause, give := range map[string]func(*lab.Lab, *lab.Node){
		"hook": func(l *lab.Lab, node *lab.Node) { l.Cloud.ScaleIn(node.ID) },
		"maintenance": func(l *lab.Lab, node *lab.Node) {
			scheduleFor(l, "system-reboot", time.Now().Add(50*time.Minute), node)
		},
		"retirement": func(l *lab.Lab, node *lab.Node) {
			scheduleFor(l, "instance-retirement", time.Now().Add(20*time.Hour), node)
		},
	} {
		t.Run(cause, func(t *testing.T) {
			l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "3s"}, Transition: lingering}, lab.NodeSpec{})
			l.LoseWatcher()
			l.Run(blocked("db", node))
			give(l, node)
			wantParked(t, l, node)
			dropEvents(l)

			l.Cloud.StopInstance(node.ID)

			if swept := sweepOnce(t, l).Instances; len(swept) != 1 || swept[0].Outcome != report.Interrupted {
				t.Errorf("the sweep did %+v", swept)
			}
			wantFates(t, node, fates{kube.Clean: 1})
		})
	}
}

func TestRunningDrainFindsOutThatTheMachineIsGoingDown(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "1h"}, Transition: lingering}, lab.NodeSpec{})
	l.Run(blocked("db", node))
	l.Cloud.ScaleIn(node.ID)
	awaitBlocked(l)
	dropEvents(l)

	l.Cloud.StopInstance(node.ID)

	awaitOutcome(l, node, report.Interrupted)
	wantFates(t, node, fates{kube.Clean: 1})
}

func TestSweepFindsTheHookOfARootVolumeReplacement(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	occupy(l.Cluster, quick, node)
	dropEvents(l)
	l.Cloud.ReplaceRootVolume(node.ID)

	sweepOnce(t, l)

	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
	sweepUntil(t, l, node, "")
}

func TestFreshRecommendationCountsAfterAnExpiredOne(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"RebalanceAction": "cordon", "RebalanceExpiry": "10m"}}, lab.NodeSpec{Spot: true})
	l.LoseWatcher()
	l.Cloud.RecommendRebalance(node.ID)
	awaitHandled(l)
	age(t, l, node, 11*time.Minute)

	l.Cloud.RecommendRebalance(node.ID)

	awaitHandled(l)
	wantMarks(t, node, "cordon rebalance-recommendation record")
}

func TestDisruptedZoneHoldsUpNoDrainInAnother(t *testing.T) {
	l, node := start(t, lab.Options{Transition: lingering}, lab.NodeSpec{})
	occupy(l.Cluster, quick, node)
	l.Cloud.DisruptZone("us-east-1b")

	l.Cloud.StopInstance(node.ID)

	awaitOutcome(l, node, report.Interrupted)
	wantFates(t, node, fates{kube.Clean: 1})
}

func TestInstanceThatEC2HasForgottenHoldsUpNoOther(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	occupy(l.Cluster, quick, node)

	in := l.Function.Invoke(t.Context(), []byte(healthEvent(l, "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", "i-0000000000000dead", node.ID)))

	if in.Err != nil {
		t.Error(in.Err)
	}
	wantFates(t, node, fates{kube.Clean: 1})
}

func TestResumedLaunchWithNoOpenHookIsIgnored(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	launch := notice.Notice{Kind: notice.Launch, Instance: node.ID, Time: time.Now(), Unconfirmed: true}
	resume, _ := json.Marshal(notice.Handover(node.ID, []notice.Notice{launch}))

	if r := l.Invoke(string(resume)); r["outcome"] != "ignored" || r["instance"] != node.ID {
		t.Errorf("the result is %v", r)
	}
	wantMarks(t, node, "")
}
