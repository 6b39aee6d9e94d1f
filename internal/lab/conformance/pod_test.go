package conformance

import (
	"cmp"
	"testing"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab/kube"
)

const (
	serving   = "Running ContainersReady Initialized PodReadyToStartContainers PodScheduled Ready"
	starting  = "Running !ContainersReady:ContainersNotReady !Ready:ContainersNotReady Initialized PodReadyToStartContainers PodScheduled"
	succeeded = "Succeeded exit 0 Completed !ContainersReady:PodCompleted !PodReadyToStartContainers !Ready:PodCompleted "
	failed    = " Error !ContainersReady:PodFailed !PodReadyToStartContainers !Ready:PodFailed "
	killed    = "Failed exit 137" + failed + "Initialized PodScheduled"
	completed = "Initialized:PodCompleted PodScheduled"
	evicted   = "DisruptionTarget:EvictionByEvictionAPI "
)

// about allows a busy machine to make a span much longer, and a little shorter
// by seeing its start late. The wrong answers lie outside that.
func about(t *testing.T, what string, got, want time.Duration) {
	t.Helper()
	t.Logf("%s: %v", what, got)
	if got < want*2/3 || got > want+15*time.Second {
		t.Errorf("%s took %v, want about %v", what, got, want)
	}
}

func TestHowAPodStops(t *testing.T) {
	const s, own = time.Second, -1
	cases := []struct {
		kube.Workload
		evict  bool
		graces []int64 // of each call; the later ones come once the pod is told

		grace, hook, exit time.Duration // on record; until SIGTERM; from then until the exit
		fate              kube.Fate
		code              int32
		last              string
	}{
		{
			Name: "evicted", Stop: 2 * s, evict: true, graces: []int64{own},
			grace: 60 * s, exit: 2 * s, fate: kube.Clean, last: succeeded + evicted + completed,
		},
		{
			Name: "deleted", graces: []int64{own},
			grace: 60 * s, fate: kube.Clean, last: succeeded + completed,
		},
		{
			Name: "at-work", Run: time.Hour, evict: true, graces: []int64{own},
			grace: 60 * s, fate: kube.Clean, code: 143, last: "Failed exit 143" + failed + evicted + "Initialized PodScheduled",
		},
		{
			Name: "deaf", Stop: kube.Never, Grace: 4 * s, graces: []int64{own},
			grace: 4 * s, exit: 4 * s, fate: kube.Killed, code: 137, last: killed,
		},
		{
			Name: "cut-at-first", Stop: kube.Never, graces: []int64{4},
			grace: 4 * s, exit: 4 * s, fate: kube.Killed, code: 137, last: killed,
		},
		{
			Name: "cut-below-the-minimum", Stop: kube.Never, graces: []int64{1},
			grace: s, exit: 2 * s, fate: kube.Killed, code: 137, last: killed,
		},
		{
			Name: "cut-later", Stop: 10 * s, graces: []int64{own, 1},
			grace: 60 * s, exit: 10 * s, fate: kube.Clean, last: succeeded + completed,
		},
		{
			Name: "hook", PreStop: 3 * s, Stop: s, graces: []int64{own},
			grace: 60 * s, hook: 3 * s, exit: s, fate: kube.Clean, last: succeeded + completed,
		},
		{
			Name: "hook-uses-grace", PreStop: 16 * s, Stop: 12 * s, Grace: 20 * s, graces: []int64{own},
			grace: 20 * s, hook: 16 * s, exit: 4 * s, fate: kube.Killed, code: 137, last: killed,
		},
		{
			Name: "hook-cut-at-first", PreStop: 50 * s, Stop: kube.Never, graces: []int64{8},
			grace: 8 * s, hook: 8 * s, exit: 2 * s, fate: kube.Killed, code: 137, last: killed,
		},
		{
			Name: "hook-cut-later", PreStop: 10 * s, graces: []int64{own, 1},
			grace: 60 * s, hook: 10 * s, fate: kube.Clean, last: succeeded + completed,
		},
		{
			Name: "forced", Stop: kube.Never, graces: []int64{0},
			exit: 2 * s, fate: kube.Killed, code: 137, last: serving,
		},
	}
	l, node := quiet(t)
	var workloads []kube.Workload
	for _, c := range cases {
		c.Kind, c.On, c.Grace = kube.BarePods, node.Name, cmp.Or(c.Grace, time.Minute)
		workloads = append(workloads, c.Workload)
	}
	removal := watchRemovals(t, l)
	l.Run(workloads...)

	pods := l.Client.CoreV1().Pods(l.Namespace)
	for _, c := range cases {
		for _, grace := range c.graces {
			var options metav1.DeleteOptions
			if grace != own {
				options.GracePeriodSeconds = &grace
			}
			if c.evict {
				check(t, pods.EvictV1(t.Context(), &policyv1.Eviction{Name: c.Name + "-0", DeleteOptions: &options}))
			} else {
				check(t, pods.Delete(t.Context(), c.Name+"-0", options))
			}
			l.Await(c.Name+" to be told", func() bool { return !l.Pods(c.Name)[0].Told.IsZero() })
		}
	}

	l.Await("the pods to end", func() bool { return node.Fates()[""] == 0 })
	for _, c := range cases {
		want(t, c.Name+"'s last status", status(removal(c.Name+"-0")), c.last)
		pod := l.Pods(c.Name)[0]
		want(t, c.Name+"'s fate", pod.Fate, c.fate)
		want(t, c.Name+"'s exit code", pod.ExitCode, c.code)
		want(t, c.Name+"'s grace", pod.Grace, c.grace)
		want(t, c.Name+"'s eviction", pod.Evicted, c.evict)
		about(t, c.Name+"'s hook", pod.Signalled.Sub(pod.Told), c.hook)
		about(t, c.Name+"'s exit", pod.Exited.Sub(pod.Signalled), c.exit)
	}
}

func TestHowAPodStartsAndFinishes(t *testing.T) {
	l, _ := quiet(t)
	l.Run(
		kube.Workload{Name: "slow", Kind: kube.BarePods, Start: 2 * time.Second},
		kube.Workload{Name: "stuck", Kind: kube.BarePods, Start: kube.Never},
		kube.Workload{Name: "task", Kind: kube.BarePods, Run: time.Second},
	)

	awaitStatus(t, l, "slow-0", serving)
	awaitStatus(t, l, "stuck-0", starting)
	awaitStatus(t, l, "task-0", succeeded+completed)
	slow, task := l.Pods("slow")[0], l.Pods("task")[0]
	about(t, "the start", slow.Ready.Sub(slow.Started), 2*time.Second)
	about(t, "the task", task.Exited.Sub(task.Started), time.Second)
	want(t, "the task's fate", task.Fate, kube.Clean)
	want(t, "the task was never told", task.Told.IsZero(), true)
}
