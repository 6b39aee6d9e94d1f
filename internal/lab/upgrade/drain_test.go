//go:build extra

package upgrade

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
)

const sweepPeriod = 3 * time.Second

// handingOver never parks, and has invocations so short that each hands its drain on.
var handingOver = lab.Options{Timeout: 12 * time.Second, Parameters: map[string]string{"ParkAfter": "1h", "TeardownDeadline": "80s"}}

// worker returns a node with a hook. Another node has room for its pods.
func (r *rig) worker(spec lab.NodeSpec) *lab.Node {
	r.AddGroup("workers")
	r.AddNode(lab.NodeSpec{})
	spec.Group = "workers"
	return r.AddNode(spec)
}

func TestParkedDrainIsFinished(t *testing.T) {
	eachRBAC(t, lab.Options{}, func(t *testing.T, r *rig) {
		node := r.worker(lab.NodeSpec{})
		r.runBlocked(node)
		r.Cloud.ScaleIn(node.ID)
		r.awaitBlocked(node)
		r.AwaitIdle(1)
		before, blocks := r.record(node), len(r.Proxy.Requests())

		r.upgrade()
		r.StartSweep(sweepPeriod)

		r.Await("a look at the pods", func() bool {
			return slices.ContainsFunc(r.Proxy.Requests()[blocks:], func(q kube.Request) bool { return q.Resource == "pods" })
		})
		if after := r.record(node); after != before || before.Tally.Evicted != 1 {
			t.Errorf("the record had %+v, and has %+v", before, after)
		}
		r.unblock()
		r.wantDrained(node, 2)
		r.wantCompleted(node)
	})
}

// No sweep runs, so only the released function's resume event can finish the drain.
func TestHandedOverDrainIsFinished(t *testing.T) {
	eachRBAC(t, handingOver, func(_ *testing.T, r *rig) {
		node := r.worker(lab.NodeSpec{})
		r.runBlocked(node)
		r.Cloud.ScaleIn(node.ID)
		r.awaitBlocked(node)

		r.upgrade()

		r.awaitInvoked(`"resume"`)
		r.unblock()
		r.wantDrained(node, 2)
		r.wantCompleted(node)
	})
}

var webPool = map[string]string{"pool": "web"}

// detach has the released function detach a pod whose successor has no node yet.
func (r *rig) detach(notify func(*lab.Node)) *lab.Node {
	node := r.worker(lab.NodeSpec{Labels: webPool})
	r.AllowReplacing()
	r.Run(kube.Workload{
		Name: "web", On: node.Name, Start: time.Second, Annotations: map[string]string{"lastcall/replace-first": "true"},
		EditPod: func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector["pool"] = "web" },
	})
	notify(node)
	r.Await("a detached pod and its successor", func() bool { all, detached := r.countPods(); return all == 2 && detached == 1 })
	return node
}

func (r *rig) countPods() (all, detached int) {
	pods := must(r.Client.CoreV1().Pods(r.Namespace).List(r.t.Context(), metav1.ListOptions{}))(r.t).Items
	for _, pod := range pods {
		if owner := metav1.GetControllerOf(&pod); owner == nil || owner.Kind != "ReplicaSet" || pod.Annotations["lastcall/replica-set"] != "" {
			detached++
		}
	}
	return len(pods), detached
}

func (r *rig) awaitOnePod() {
	r.Await("one pod, in its ReplicaSet", func() bool { all, detached := r.countPods(); return all == 1 && detached == 0 })
}

func TestDetachedPodLeavesAfterItsSuccessorIsReady(t *testing.T) {
	eachRBAC(t, handingOver, func(t *testing.T, r *rig) {
		node := r.detach(func(n *lab.Node) { r.Cloud.ScaleIn(n.ID) })

		r.upgrade()

		r.awaitInvoked(`"resume"`)
		room := r.AddNode(lab.NodeSpec{Labels: webPool})
		r.wantDrained(node, 1)
		r.wantCompleted(node)
		r.awaitOnePod()
		if old, next := node.Pods()[0], room.Pods(); len(next) != 1 || next[0].Ready.IsZero() || next[0].Ready.After(old.Told) {
			t.Errorf("%+v was told before its successor was Ready: %+v", old, next)
		}
	})
}

func TestDetachedPodIsGivenBackWhenTheNoticeIsCancelled(t *testing.T) {
	eachRBAC(t, lab.Options{Timeout: handingOver.Timeout}, func(t *testing.T, r *rig) {
		var event string
		node := r.detach(func(n *lab.Node) { event = r.schedule(n, 30*time.Minute) })

		r.upgrade()
		r.Cloud.CancelMaintenance(event)
		r.StartSweep(sweepPeriod)

		r.Await("a node with no marks", func() bool { return !marked(node) })
		r.awaitOnePod()
		if old := node.Pods()[0]; !old.Told.IsZero() {
			t.Errorf("the pod that served was stopped: %+v", old)
		}
	})
}

func (r *rig) schedule(node *lab.Node, in time.Duration) string {
	return r.Cloud.ScheduleMaintenance(cloud.Maintenance{Instances: []string{node.ID}, NotBefore: time.Now().Add(in)})
}

func TestMaintenanceWindowsAreFollowedAndUndone(t *testing.T) {
	eachRBAC(t, lab.Options{}, func(t *testing.T, r *rig) {
		drained, announced := r.worker(lab.NodeSpec{}), r.AddNode(lab.NodeSpec{})
		r.Run(kube.Workload{Name: "a", Kind: kube.BarePods, On: drained.Name}, kube.Workload{Name: "b", Kind: kube.BarePods, On: announced.Name})
		near, far := r.schedule(drained, 30*time.Minute), r.schedule(announced, 7*24*time.Hour)
		r.wantDrained(drained, 1)
		r.awaitLogged(announced, "notice announced")

		r.upgrade()

		r.Invoke(`{"lastcall":"sweep"}`)
		if !drained.Object().Spec.Unschedulable || announced.Object().Spec.Unschedulable || len(r.logged(announced, "notice announced")) != 1 {
			t.Error("a sweep changed or repeated what the released function did")
		}
		r.StartSweep(sweepPeriod)
		r.Cloud.RebootInstance(drained.ID)
		r.Cloud.CompleteMaintenance(near)
		r.Await("the rebooted node to lose its marks", func() bool { return !marked(drained) })
		r.Cloud.MoveMaintenance(far, time.Now().Add(30*time.Minute), time.Time{})
		r.wantDrained(announced, 1)
		r.Cloud.CancelMaintenance(far)
		r.Await("the other node to lose its marks", func() bool { return !marked(announced) })
	})
}

// report interrupts a spot instance, of which only a released shim tells.
func (r *rig) report(node *lab.Node) {
	r.Cloud.Intercept(func(cloud.Event, func()) {})
	deadline := r.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	r.Cloud.Intercept(nil)
	sample := must(os.ReadFile(released("events/shim-spot.json")))(r.t)
	var event struct {
		Time   string
		Detail struct{ Time string }
	}
	if err := json.Unmarshal(sample, &event); err != nil {
		r.t.Fatal(err)
	}
	text := strings.NewReplacer("i-0123456789abcdef1", node.ID,
		event.Time, time.Now().UTC().Format(time.RFC3339), event.Detail.Time, deadline.UTC().Format(time.RFC3339)).Replace(string(sample))
	if err := r.Cloud.Publish([]byte(text)); err != nil {
		r.t.Fatal(err)
	}
}

func TestShimsReportsAreServedBeforeAndAfter(t *testing.T) {
	eachRBAC(t, handingOver, func(_ *testing.T, r *rig) {
		before, after := r.worker(lab.NodeSpec{Spot: true}), r.AddNode(lab.NodeSpec{Spot: true})
		r.runBlocked(before)
		r.Run(kube.Workload{Name: "later", Kind: kube.BarePods, On: after.Name})
		r.report(before)
		r.awaitBlocked(before)

		r.upgrade()

		r.awaitInvoked(`"resume"`)
		r.unblock()
		r.report(after)
		r.wantDrained(before, 2)
		r.wantDrained(after, 1)
	})
}

// The released function stored a teardown as a nearer deadline, which cut grace periods.
func TestTeardownEndsWithWholeGracePeriods(t *testing.T) {
	eachRBAC(t, handingOver, func(t *testing.T, r *rig) {
		r.AddGroup("workers")
		node := r.AddNode(lab.NodeSpec{Group: "workers"})
		r.Run(kube.Workload{Name: "quorum", Kind: kube.BarePods, Replicas: 3, On: node.Name, Stop: time.Second, Grace: time.Hour, MinAvailable: "3"})
		r.Cloud.DeleteGroup("workers")
		r.awaitLogged(node, "teardown seen")

		r.upgrade()
		r.StartSweep(sweepPeriod)

		r.wantDrained(node, 3)
		r.wantCompleted(node)
		turn := r.upgraded
		for _, pod := range slices.SortedFunc(slices.Values(node.Pods()), func(a, b kube.Pod) int { return a.Told.Compare(b.Told) }) {
			if pod.Told.Before(turn) || pod.Grace != time.Hour {
				t.Errorf("with its turn at %v: %+v", turn, pod)
			}
			turn = pod.Exited
		}
	})
}
