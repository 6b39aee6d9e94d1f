package drain

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"lastcall/internal/config"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line still overrides it.
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

var epoch = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func defaults() config.Drain {
	s, err := config.Load([]string{"CLUSTER_NAMES=demo"})
	if err != nil {
		panic(err)
	}
	return s.Drain
}

// within is the schedule of a notice, given at since, that leaves this much time.
func within(since time.Time, window time.Duration) Schedule {
	return Schedule{Terms{Since: since, Deadline: since.Add(window), Firm: true, Began: since}, defaults()}
}

type trait func(*corev1.Pod)

func newPod(name string, traits ...trait) *corev1.Pod {
	pod := &corev1.Pod{
		Namespace: "shop", Name: name, UID: types.UID(name), Labels: map[string]string{}, Annotations: map[string]string{},
		Status: corev1.PodStatus{
			Phase:      corev1.PodRunning,
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
	for _, t := range traits {
		t(pod)
	}
	return pod
}

func grace(seconds int64) trait {
	return func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = &seconds }
}
func app(name string) trait             { return func(p *corev1.Pod) { p.Labels["app"] = name } }
func annotated(key, value string) trait { return func(p *corev1.Pod) { p.Annotations[key] = value } }
func critical(p *corev1.Pod)            { p.Spec.PriorityClassName = "system-cluster-critical" }
func scratch(p *corev1.Pod) {
	p.Spec.Volumes = []corev1.Volume{{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
}

func daemon(p *corev1.Pod) {
	p.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", UID: "set", Controller: new(true)}}
}

func newBudget(name, app string, allowed int32) *Budget {
	return &Budget{
		Namespace: "shop", Name: name, UID: types.UID(name), ResourceVersion: fmt.Sprint(allowed),
		Spec:   policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
		Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
	}
}

func anyPod(t *rapid.T, name string) *corev1.Pod {
	tier := rapid.SampledFrom([]trait{func(*corev1.Pod) {}, critical, daemon}).Draw(t, "tier")
	return newPod(name, tier, grace(rapid.OneOf(rapid.Int64Range(0, 200), rapid.Int64Min(0)).Draw(t, "grace")))
}

func anySchedule(t *rapid.T, since time.Time, longest int64) Schedule {
	s := within(since, time.Duration(rapid.Int64Range(20, longest).Draw(t, "window"))*time.Second)
	s.PodTerminationGracePeriod, s.EvictDaemonSets = rapid.SampledFrom([]int{-1, -1, 0, 45}).Draw(t, "override"), true
	return s
}

func TestScheduleRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, pod := anySchedule(t, epoch, 48*3600), anyPod(t, "p")
		window, call := s.Deadline.Sub(s.Since), s.LastCall(pod)
		now := epoch.Add(time.Duration(rapid.Int64Range(0, int64(2*window)).Draw(t, "now")))

		if call.Before(s.Since.Add(window/2)) || !call.Before(s.Deadline) {
			t.Errorf("the last call at %v is outside the second half of %v", call.Sub(epoch), window)
		}
		if turn := s.TierDeadline(pod); !turn.Before(call) {
			t.Errorf("the turn at %v leaves the pod's budget no time before %v", turn, call)
		}
		if end := call.Add(seconds(s.Grace(pod, call))); end.After(s.Deadline) {
			t.Errorf("told at its last call, the pod stops %v late", end.Sub(s.Deadline))
		}
		got, wanted := s.Grace(pod, now), s.wanted(pod)
		if got < 1 || got > wanted || got < wanted && now.Add(seconds(wanted)+margin/2).Before(s.Deadline) {
			t.Errorf("grace %d of %d, with %v left", got, wanted, s.Deadline.Sub(now))
		}

		blocked := &podState{pod: pod, budgets: Budgets{newBudget("b", "", 0)}}
		blocked.eviction.record(budgetRefusal(), blocked.budgets, now)
		if deleted := s.decide(blocked, peers{tierOpen: rapid.Bool().Draw(t, "open")}, now).action == deletePod; deleted == now.Before(call) {
			t.Errorf("deleted is %t, %v after the last call", deleted, now.Sub(call))
		}
		s.Firm = false
		if s.decide(blocked, peers{tierOpen: true}, now).action != wait || s.Grace(pod, now) != wanted {
			t.Error("a notice that is not firm overrode a budget or cut a grace")
		}
	})
}

func TestSpotSchedule(t *testing.T) {
	s := within(epoch, 2*time.Minute)
	for _, c := range []struct {
		pod            *corev1.Pod
		turn, lastCall float64
		graceThen      int64
	}{
		{newPod("default"), 0, 80, 30},
		{newPod("zero", grace(0)), 0, 109, 1},
		{newPod("slow", grace(600)), 0, 60, 55},
		{newPod("dns", critical, grace(20)), 60, 90, 20},
		{newPod("agent", daemon, grace(20)), 75, 90, 20},
	} {
		turn, call := s.TierDeadline(c.pod), s.LastCall(c.pod)
		got := []any{turn.Sub(epoch).Seconds(), call.Sub(epoch).Seconds(), s.Grace(c.pod, call)}
		if want := []any{c.turn, c.lastCall, c.graceThen}; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: turn, last call and grace are %v, want %v", c.pod.Name, got, want)
		}
	}
}

func TestPlanGivesTurnGraceAndBudget(t *testing.T) {
	pods := []*corev1.Pod{
		newPod("agent", daemon), newPod("dns", critical), newPod("web-1", app("web")), newPod("web-2", app("web")),
		newPod("db", app("db"), grace(600)), newPod("job", annotated(doNotDisrupt, " True")),
	}
	got := within(epoch, 2*time.Minute).Plan(pods, []*Budget{newBudget("web", "web", 1), newBudget("db", "db", 0)}, func(p *corev1.Pod, _ Courtesy) Replacement { return Replacement{First: isCritical(p)} }, epoch)
	at := func(s time.Duration) time.Time { return epoch.Add(s * time.Second) }
	want := []Step{
		{Pod: "shop/db", Tier: 1, GraceSeconds: 115, Budget: "shop/db", Blocked: "budget shop/db allows no disruption", LastCall: at(60)},
		{Pod: "shop/job", Tier: 1, GraceSeconds: 30, Blocked: "it is annotated karpenter.sh/do-not-disrupt", LastCall: at(80)},
		{Pod: "shop/web-1", Tier: 1, GraceSeconds: 30, Budget: "shop/web"},
		{Pod: "shop/web-2", Tier: 1, GraceSeconds: 30, Budget: "shop/web", Blocked: "it waits for others of budget shop/web to be replaced", LastCall: at(80)},
		{Pod: "shop/dns", Tier: 2, GraceSeconds: 30, ReplaceFirst: true},
		{Pod: "shop/agent", Stays: "it belongs to a DaemonSet"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
