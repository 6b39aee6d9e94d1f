package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
)

const (
	// The node lifecycle controller changes only one of a pod's conditions.
	silent      = "Running !Ready ContainersReady Initialized PodReadyToStartContainers PodScheduled"
	ready       = "[True KubeletReady]"
	unreachable = "[Unknown NodeStatusUnknown node.kubernetes.io/unreachable:NoExecute node.kubernetes.io/unreachable:NoSchedule]"
)

// awaitNode waits until the Node's Ready condition and taints read as given.
func awaitNode(t *testing.T, l *lab.Lab, node *lab.Node, want string) {
	t.Helper()
	check(t, node.Machine().Settle(t.Context()))
	l.Await("the node to be "+want, func() bool {
		object := node.Object()
		var words []string
		for _, taint := range object.Spec.Taints {
			words = append(words, taint.ToString())
		}
		slices.Sort(words)
		for _, c := range object.Status.Conditions {
			if c.Type == corev1.NodeReady {
				words = slices.Insert(words, 0, string(c.Status), c.Reason)
			}
		}
		return fmt.Sprint(words) == want
	})
}

func TestTheMachinesEnd(t *testing.T) {
	l, node := quiet(t)
	removal := watchRemovals(t, l)
	l.Run(
		kube.Workload{Name: "idle", Kind: kube.BarePods},
		kube.Workload{Name: "stopping", Kind: kube.BarePods, Stop: time.Hour, Grace: time.Hour},
		kube.Workload{Name: "in-hook", Kind: kube.BarePods, PreStop: time.Hour, Grace: time.Hour},
	)
	for _, name := range []string{"stopping", "in-hook"} {
		check(t, l.Client.CoreV1().Pods(l.Namespace).Delete(t.Context(), name+"-0", metav1.DeleteOptions{}))
		l.Await(name+" to be told", func() bool { return !l.Pods(name)[0].Told.IsZero() })
	}

	l.Cloud.TerminateInstance(node.ID)

	l.Await("the pods to end", func() bool { return node.Fates()[""] == 0 })
	for name, fate := range map[string]kube.Fate{"idle": kube.Unwarned, "stopping": kube.CutShort, "in-hook": kube.CutShort} {
		pod, last := l.Pods(name)[0], removal(name+"-0")
		want(t, name+"'s fate", pod.Fate, fate)
		want(t, name+" had SIGTERM", !pod.Signalled.IsZero(), name == "stopping")
		want(t, name+"'s last phase", last.Status.Phase, corev1.PodFailed)
		want(t, name+" was collected", slices.ContainsFunc(last.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.DisruptionTarget && c.Reason == "DeletionByPodGC"
		}), true)
	}
}

func TestAFrozenMachineTellsNoPodUntilItThaws(t *testing.T) {
	l, node := quiet(t)
	l.Run(kube.Workload{Name: "stays", Kind: kube.BarePods}, kube.Workload{Name: "leaves", Kind: kube.BarePods})
	boot := node.Object().Status.NodeInfo.BootID

	node.Machine().Freeze()
	check(t, l.Client.CoreV1().Pods(l.Namespace).Delete(t.Context(), "leaves-0", metav1.DeleteOptions{}))

	awaitNode(t, l, node, unreachable)
	awaitStatus(t, l, "stays-0", silent)
	want(t, "the pod is not told yet", l.Pods("leaves")[0].Told.IsZero(), true)

	node.Machine().Start()

	awaitNode(t, l, node, ready)
	awaitStatus(t, l, "stays-0", serving)
	l.Await("the pod to stop", func() bool { return l.Pods("leaves")[0].Fate == kube.Clean })
	want(t, "the other's runs", len(l.Pods("stays")), 1)
	want(t, "the boot ID", node.Object().Status.NodeInfo.BootID, boot)
}

func TestAStoppedMachineRunsItsPodsAgain(t *testing.T) {
	l, node := quiet(t)
	l.Run(kube.Workload{Name: "web", Kind: kube.BarePods})
	boot := node.Object().Status.NodeInfo.BootID

	node.Machine().Stop()

	awaitNode(t, l, node, unreachable)
	awaitStatus(t, l, "web-0", silent)

	node.Machine().Start()

	awaitNode(t, l, node, ready)
	awaitStatus(t, l, "web-0", serving)
	l.Await("a second run", func() bool { return len(l.Pods("web")) == 2 })
	want(t, "the fates", fmt.Sprint(node.Fates()), fmt.Sprint(map[kube.Fate]int{kube.Unwarned: 1, "": 1}))
	want(t, "the boot ID is new", node.Object().Status.NodeInfo.BootID != boot, true)
}

func TestAPodWaitsForANewNodeWhenTheOthersAreFull(t *testing.T) {
	t.Parallel()
	l := labtest.New(t, lab.Options{})
	full := l.AddNode(lab.NodeSpec{MaxPods: 1})
	l.Run(kube.Workload{Name: "first"})
	l.Run(kube.Workload{Name: "second", NoWait: true})

	fresh := l.Launch(lab.NodeSpec{Boot: time.Second})

	l.Await("the second pod", func() bool { return len(l.Pods("second")) == 1 })
	want(t, "the first pod's node", l.Pods("first")[0].Node, full.Name)
	want(t, "the second pod's node", l.Pods("second")[0].Node, fresh.Name)
}
