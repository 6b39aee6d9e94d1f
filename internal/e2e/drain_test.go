package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
	"lastcall/internal/report"
)

func wantGoneBefore(t *testing.T, node *lab.Node, released time.Time) {
	t.Helper()
	for _, pod := range node.Pods() {
		if pod.Fate != kube.Clean || !pod.Evicted || pod.Exited.After(released) {
			t.Errorf("the hook was released at %v, with %+v", released, pod)
		}
	}
}

func TestHookIsCompletedWhenThePodsHaveGone(t *testing.T) {
	l, node := start(t, lab.Options{Emulator: true}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: 8 * time.Second})
	l.Run(kube.Workload{Name: "web", Replicas: 3, On: node.Name, Stop: quick}, kube.Workload{Name: "slow", On: node.Name, Stop: 10 * time.Second})

	l.Cloud.ScaleIn(node.ID)

	awaitMarks(l, node, "asg-lifecycle-termination cordon excluded record")
	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
	r := awaitOutcome(l, node, report.Drained)
	if r.Node != node.Name || r.Hook != "completed" || r.Pods.Evicted != 4 || r.Times.Cordon == 0 || r.Times.Drain < 10 {
		t.Errorf("the result is %+v with %+v", r, r.Pods)
	}
}

func TestSpotNodeOutsideAGroupIsDrainedInFewCalls(t *testing.T) {
	t.Parallel()
	l := labtest.New(t, lab.Options{})
	node := l.AddNode(lab.NodeSpec{Spot: true})
	l.Run(kube.Workload{Name: "job", Kind: kube.BarePods, Replicas: 20, On: node.Name, Stop: quick})

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

	awaitOutcome(l, node, report.Drained)
	wantFates(t, node, fates{kube.Clean: 20})
	requests := slices.DeleteFunc(l.Proxy.Requests(), func(r kube.Request) bool { return r.Resource == "events" || r.Code == http.StatusTooManyRequests })
	// On a slow machine, the drain lasts until its look for hooks to adopt.
	calls := slices.DeleteFunc(l.Cloud.Calls("autoscaling:*"), func(c cloud.Call) bool { return c.Time.Sub(l.Function.Invocations()[0].Started) > 10*time.Second })
	if len(requests) > 20+20 || len(calls) > 0 {
		t.Errorf("it took %v and %v", requests, calls)
	}
}

func TestNodeIsFoundByProviderIDNotByName(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Name: "a-name-of-our-own"})
	namesake := l.AddNode(lab.NodeSpec{Name: l.Cloud.Instance(node.ID).PrivateDNS})
	l.Run(kube.Workload{Name: "web", On: node.Name, Stop: quick}, kube.Workload{Name: "other", On: namesake.Name})

	l.Cloud.ScaleIn(node.ID)

	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
	if wantFates(t, namesake, fates{"": len(namesake.Pods())}); marks(namesake) != "" {
		t.Errorf("the node that has the instance's host name got %q", marks(namesake))
	}
}

func TestHookIsCompletedWhenThereIsNothingToDrain(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*testing.T, *lab.Lab, *lab.Node){
		"no node": func(t *testing.T, l *lab.Lab, node *lab.Node) {
			if err := l.Client.CoreV1().Nodes().Delete(t.Context(), node.Name, metav1.DeleteOptions{}); err != nil {
				t.Fatal(err)
			}
		},
		"no cluster": func(_ *testing.T, l *lab.Lab, _ *lab.Node) {
			l.Cloud.UpdateCluster(l.Name, func(c *cloud.Cluster) { c.Status = "DELETED" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{}, lab.NodeSpec{})
			remove(t, l, node)
			l.Cloud.ScaleIn(node.ID)
			awaitCompleted(t, node)
			awaitOutcome(l, node, report.NoNode)
		})
	}
}

func TestFailedLookUpIsNeverTakenForNoNode(t *testing.T) {
	t.Parallel()
	for _, code := range []int{http.StatusForbidden, http.StatusNotFound, http.StatusInternalServerError} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			l, node := start(t, lab.Options{}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: time.Minute})
			l.Run(kube.Workload{Name: "web", On: node.Name, Stop: quick})
			lift := l.Proxy.Inject(kube.Fault{Resource: "nodes", Code: code})

			l.Cloud.ScaleIn(node.ID)
			l.Await("an alarm", func() bool { return len(l.Logged("cluster unreachable")) > 0 })
			time.Sleep(3 * time.Second) // Longer than a missing node is given to turn up.
			lift()

			wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
		})
	}
}

func TestAnothersHookIsNeverTouched(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall"}, cloud.Hook{Name: "backup"}, cloud.Hook{Name: "old-node-termination-handler"})

	l.Cloud.ScaleIn(node.ID)

	awaitCompleted(t, node)
	l.AwaitIdle(3)
	for _, a := range l.Cloud.Actions(node.ID) {
		if touched := len(a.Heartbeats) > 0 || a.Outcome != cloud.Waiting; touched != (a.Hook.Name != "backup") {
			t.Errorf("%s is %s after %d heartbeats", a.Hook.Name, a.Outcome, len(a.Heartbeats))
		}
	}
}

func TestDrainOutlivesExpiredTokensAndWatches(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: time.Minute})
	l.Run(blocked("db", node))
	l.Cloud.ScaleIn(node.ID)
	awaitBlocked(l)

	l.Cloud.ExpireTokens()
	l.Proxy.ExpireWatches()
	unblock(t, l, "db")

	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
	if !slices.ContainsFunc(l.Proxy.Requests(), func(r kube.Request) bool { return r.Code == http.StatusUnauthorized }) {
		t.Error("the old token was never refused")
	}
}

func TestWarmInvocationReusesTheConnection(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	for range 3 {
		l.Invoke(`{"lastcall":"plan","instance":"` + node.ID + `"}`)
	}
	// Only the cluster's tags are read again, and those at most every two seconds.
	if calls := l.Cloud.Calls("eks:*"); len(calls) > 2+int(time.Since(calls[0].Time)/(2*time.Second)) {
		t.Errorf("EKS got %v", calls)
	}
}

func TestTaintsOfOthersSurviveConflicts(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	lift := l.Proxy.Inject(kube.Fault{Verb: "patch", Resource: "nodes", Hang: true, Times: 1})
	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	l.Await("the patch", func() bool { return slices.ContainsFunc(l.Proxy.Requests(), kube.Request.Writes) })

	patch := []byte(`{"spec":{"taints":[{"key":"theirs","effect":"NoSchedule"}]}}`)
	if _, err := l.Client.CoreV1().Nodes().Patch(t.Context(), node.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		t.Fatal(err)
	}
	lift()

	awaitMarks(l, node, "cordon excluded record spot-itn")
	if taints := node.Object().Spec.Taints; !slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == "theirs" }) {
		t.Errorf("the taints are %v", taints)
	}
}

func TestSpotDrainGoesOnWhenTheNodeCannotBeMarked(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Run(kube.Workload{Name: "job", Kind: kube.BarePods, On: node.Name, Stop: quick})
	l.Proxy.Inject(kube.Fault{Verb: "patch", Resource: "nodes", Code: http.StatusConflict})

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

	awaitOutcome(l, node, report.Drained)
	if wantFates(t, node, fates{kube.Clean: 1}); len(l.Logged("draining without marks")) != 1 || len(l.Logged("drain finished")) != 1 {
		t.Error("the failure or the outcome was not reported once")
	}
}

func TestTiersLeaveInOrder(t *testing.T) {
	t.Parallel()
	for _, daemonSets := range []bool{false, true} {
		t.Run(fmt.Sprint("EvictDaemonSets=", daemonSets), func(t *testing.T) {
			l, node := start(t, lab.Options{Parameters: parameters{"EvictDaemonSets": fmt.Sprint(daemonSets)}}, lab.NodeSpec{})
			critical := func(p *corev1.PodTemplateSpec) { p.Spec.PriorityClassName = "system-cluster-critical" }
			l.Run(
				kube.Workload{Name: "web", On: node.Name, Stop: time.Second},
				kube.Workload{Name: "dns", On: node.Name, Stop: time.Second, EditPod: critical},
				kube.Workload{Name: "agent", Kind: kube.DaemonSet, Stop: quick},
			)

			l.Cloud.ScaleIn(node.ID)

			awaitCompleted(t, node)
			first := func(name string) kube.Pod {
				pods := node.Pods()
				return pods[slices.IndexFunc(pods, func(p kube.Pod) bool { return p.Workload == name })]
			}
			web, dns, agent := first("web"), first("dns"), first("agent")
			if dns.Told.Before(web.Exited) || agent.Evicted != daemonSets || daemonSets && agent.Told.Before(dns.Exited) {
				t.Errorf("web %+v\ndns %+v\nagent %+v", web, dns, agent)
			}
		})
	}
}

func TestDrainEndsWhateverThePodsDo(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"DeleteLocalData": "false"}}, lab.NodeSpec{})
	bare := func(name string, edit func(*corev1.PodTemplateSpec)) kube.Workload {
		return kube.Workload{Name: name, Kind: kube.BarePods, On: node.Name, Stop: quick, Grace: 2 * time.Second, EditPod: edit}
	}
	deaf := bare("deaf", nil)
	deaf.Stop = kube.Never
	l.Run(bare("plain", nil), deaf,
		bare("cache", func(p *corev1.PodTemplateSpec) {
			p.Spec.Volumes = []corev1.Volume{{Name: "data", EmptyDir: &corev1.EmptyDirVolumeSource{}}}
		}),
		bare("finalized", func(p *corev1.PodTemplateSpec) { p.Finalizers = []string{"example.com/never"} }),
		kube.Workload{Name: "pinned", Stop: quick, EditPod: func(p *corev1.PodTemplateSpec) { p.Spec.NodeName = node.Name }},
	)

	l.Cloud.ScaleIn(node.ID)

	awaitCompleted(t, node)
	notes := fmt.Sprint(awaitOutcome(l, node, report.Incomplete).Pods.Notes)
	for _, want := range []string{"cache-0: not evicted, it has local data", "deaf-0: killed", "not evicted, its controller puts it back"} {
		if !strings.Contains(notes, want) || strings.Contains(notes, "plain") {
			t.Errorf("want %q, and nothing of plain, in %s", want, notes)
		}
	}
}

func TestKubeletThatHasLongBeenSilentIsNotWaitedFor(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "db", Kind: kube.StatefulSet, On: node.Name, Grace: time.Hour, Volume: true})
	node.Machine().Freeze()
	if err := node.Machine().Settle(t.Context()); err != nil {
		t.Fatal(err)
	}
	since := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","lastTransitionTime":%q}]}}`, time.Now().Add(-time.Hour).UTC().Format(time.RFC3339))
	if _, err := l.Client.CoreV1().Nodes().PatchStatus(t.Context(), node.Name, since); err != nil {
		t.Fatal(err)
	}

	l.Cloud.ScaleIn(node.ID)

	awaitCompleted(t, node)
	if pods := awaitOutcome(l, node, report.Incomplete).Pods; pods.Evicted != 1 || pods.Notes[0].Reason != "the kubelet is not reporting" {
		t.Errorf("got %+v", pods)
	}
}

func TestCordonOnlyCompletesTheHookAfterItsDelay(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"CordonOnly": "true", "CompleteLifecycleActionDelaySeconds": "4", "TaintEffect": "PreferNoSchedule"}}, lab.NodeSpec{Linger: kube.Never})
	l.Run(kube.Workload{Name: "web", On: node.Name})

	l.Cloud.ScaleIn(node.ID)

	action := awaitCompleted(t, node)
	taints, _ := json.Marshal(node.Object().Spec.Taints)
	if awaitOutcome(l, node, report.Cordoned); action.Ended.Sub(action.Started) < 4*time.Second || !node.Pods()[0].Told.IsZero() ||
		!strings.Contains(string(taints), `"value":"asg-lifecycle-term-`) || !strings.Contains(string(taints), "PreferNoSchedule") {
		t.Errorf("%+v\n%+v\n%s", action, node.Pods(), taints)
	}
}
