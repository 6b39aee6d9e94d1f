package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

func TestLoweredActionHoldsABegunDrainUntilItsLastCall(t *testing.T) {
	t.Parallel()
	for _, change := range []string{"CordonOnly=true", "TerminateAction=announce", "TerminateAction=ignore"} {
		t.Run(change, func(t *testing.T) {
			l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "3s"}}, lab.NodeSpec{})
			l.LoseWatcher()
			l.Run(blocked("db", node))
			l.Cloud.ScaleIn(node.ID)
			wantParked(t, l, node)
			setting, value, _ := strings.Cut(change, "=")

			l.Redeploy(parameters{setting: value})

			unblock(t, l, "db")
			before := l.Cloud.Actions(node.ID)[0]
			sweepOnce(t, l)
			wantWaiting(t, l, node)
			wantFates(t, node, fates{"": 1})
			if t.Failed() || len(l.Cloud.Actions(node.ID)[0].Heartbeats) == len(before.Heartbeats) {
				t.Fatal("the sweep did not keep the hook alive")
			}

			age(t, l, node, time.Until(before.Started.Add(before.Hook.Global))-20*time.Second)
			l.StartSweep(2 * time.Second)

			wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
		})
	}
}

func TestHookCompletedUnderCordonOnlyCountsThePodsLeftBehind(t *testing.T) {
	rc := receive(t, func(int, http.ResponseWriter, *http.Request) {})
	l, node := start(t, lab.Options{Parameters: parameters{"CordonOnly": "true", "WebhookURL": rc.url}, Transition: lingering}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "web", Replicas: 3, On: node.Name}, kube.Workload{Name: "agent", Kind: kube.DaemonSet})
	dropEvents(l)
	l.Cloud.ScaleIn(node.ID)

	l.Invoke(string(eventsAbout(l, node)[0].JSON))

	wantFates(t, node, fates{"": 4})
	if r := results(l, node)[0]; r.Hook != report.HookCompleted || r.Pods == nil || r.Pods.LeftBehind != 3 {
		t.Errorf("the result is %+v, with %+v", r, r.Pods)
	}
	if posts := strings.Join(rc.posts(), "\n"); !strings.Contains(posts, "3 left behind") {
		t.Errorf("the messages are %s", posts)
	}
	if n := emitted(t, l)["PodsLeftBehind Function="+l.Stack.Function.Name]; n != 3 {
		t.Errorf("PodsLeftBehind is %v", n)
	}
}
