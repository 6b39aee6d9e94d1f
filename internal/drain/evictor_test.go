package drain

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"lastcall/internal/feed"
)

type pods = []*corev1.Pod

func failing(name string, times int, err error) func(context.Context, *corev1.Pod) error {
	return func(_ context.Context, pod *corev1.Pod) error {
		if pod.Name != name || times == 0 {
			return nil
		}
		times--
		return err
	}
}

func hang(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }

func TestEvictorOnASpotNotice(t *testing.T) {
	closed := newBudget("db", "db", 0)
	for _, c := range []struct {
		name    string
		pods    pods
		budgets []*Budget
		arrange func(*rig, *Schedule)
		calls   string
		ends    time.Duration
		notes   string
	}{{
		name:  "critical pods follow workloads, and DaemonSet, mirror and finished pods stay",
		pods:  pods{newPod("web"), newPod("dns", critical), newPod("agent", daemon), newPod("static", annotated(corev1.MirrorPodAnnotationKey, "x")), newPod("done", func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded })},
		calls: `"evict web at 0s with 30" "evict dns at 1s with 30"`, ends: 2,
	}, {
		name:    "DaemonSet pods go last on request",
		pods:    pods{newPod("dns", critical), newPod("agent", daemon)},
		arrange: func(_ *rig, s *Schedule) { s.EvictDaemonSets = true },
		calls:   `"evict dns at 0s with 30" "evict agent at 1s with 30"`, ends: 2,
	}, {
		name: "a blocked pod is deleted at its last call, and starves no tier",
		pods: pods{newPod("db", app("db")), newPod("web"), newPod("dns", critical)}, budgets: []*Budget{closed},
		calls: `"evict web at 0s with 30" "evict dns at 53s with 30" "delete db at 1m20s with 30"`, ends: 81,
		notes: "shop/db: overridden, budget shop/db allows no disruption",
	}, {
		name: "a setting forbids overriding",
		pods: pods{newPod("db", app("db"))}, budgets: []*Budget{closed},
		arrange: func(_ *rig, s *Schedule) { s.OverrideBudgets = false },
		ends:    120, notes: "shop/db: not evicted, budget shop/db allows no disruption",
	}, {
		name: "a pod is evicted the moment its budget opens",
		pods: pods{newPod("db", app("db"))}, budgets: []*Budget{closed},
		arrange: func(r *rig, _ *Schedule) {
			time.AfterFunc(7*time.Second, func() { r.Budgets.Put(newBudget("db", "db", 1)) })
		},
		calls: `"evict db at 7s with 30"`, ends: 8,
	}, {
		name: "a pod asks for itself when budgets cannot be watched",
		pods: pods{newPod("db", app("db"))},
		arrange: func(r *rig, _ *Schedule) {
			r.Budgets.Fail(errors.New("forbidden"))
			r.answer = failing("db", 2, budgetRefusal())
		},
		calls: `"evict db at 4s with 30"`, ends: 5,
	}, {
		name: "patience gives way one pod of a budget at a time",
		pods: pods{newPod("a", app("db")), newPod("b", app("db"))}, budgets: []*Budget{closed},
		arrange: func(r *rig, s *Schedule) { s.BudgetPatience, r.stops["a"] = 10*time.Second, 5*time.Second },
		calls:   `"delete a at 10s with 30" "delete b at 15s with 30"`, ends: 16,
		notes: "shop/a: overridden, budget shop/db allows no disruption, and the wait for it ran out; shop/b: overridden, budget shop/db allows no disruption, and the wait for it ran out",
	}, {
		name: "do-not-disrupt holds a pod until its time or its last call",
		pods: pods{newPod("always", annotated(doNotDisrupt, "true")), newPod("young", annotated(doNotDisrupt, "20s"), func(p *corev1.Pod) {
			p.Status.StartTime = &metav1.Time{Time: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}
		})},
		calls: `"evict young at 20s with 30" "evict always at 1m20s with 30"`, ends: 81,
		notes: "shop/always: overridden, it is annotated karpenter.sh/do-not-disrupt",
	}, {
		name:    "an excluded pod is reported and holds up nobody",
		pods:    pods{newPod("cache", scratch), newPod("web")},
		arrange: func(_ *rig, s *Schedule) { s.DeleteLocalData = false },
		calls:   `"evict web at 0s with 30"`, ends: 1, notes: "shop/cache: not evicted, it has local data, and DeleteLocalData is false",
	}, {
		name:    "an overloaded server's Retry-After is honoured",
		pods:    pods{newPod("a"), newPod("b")},
		arrange: func(r *rig, _ *Schedule) { r.answer = failing("a", 1, apierrors.NewTooManyRequests("busy", 3)) },
		calls:   `"evict b at 0s with 30" "evict a at 3s with 30"`, ends: 4,
	}, {
		name:    "a server timeout is retried at once, whatever it suggests",
		pods:    pods{newPod("a")},
		arrange: func(r *rig, _ *Schedule) { r.answer = failing("a", 2, apierrors.NewTimeoutError("conflicts", 10)) },
		calls:   `"evict a at 0s with 30"`, ends: 1,
	}, {
		name: "an eviction that hangs does not carry its pod past the deadline",
		pods: pods{newPod("a")},
		arrange: func(r *rig, _ *Schedule) {
			r.answer = func(ctx context.Context, _ *corev1.Pod) error { return hang(ctx) }
		},
		calls: `"delete a at 1m23s with 30"`, ends: 84, notes: "shop/a: overridden, the API server did not accept the call: context deadline exceeded",
	}, {
		name:    "a pod that outlasts its grace, or never goes, is named",
		pods:    pods{newPod("deaf", grace(5)), newPod("stuck", grace(5))},
		arrange: func(r *rig, _ *Schedule) { r.stops["deaf"], r.stops["stuck"] = time.Hour, -1 },
		calls:   `"evict deaf at 0s with 5" "evict stuck at 0s with 5"`, ends: 15,
		notes: "shop/deaf: killed, it did not stop within its grace period; shop/stuck: stopping, it is still there after its grace period",
	}, {
		name: "a silent kubelet is waited for briefly",
		pods: pods{newPod("web", grace(100)), newPod("db", app("db"))}, budgets: []*Budget{closed},
		arrange: func(r *rig, s *Schedule) { s.Silent, r.stops["web"], r.stops["db"] = r.start, -1, -1 },
		calls:   `"evict web at 0s with 100" "delete db at 20s with 30"`, ends: 25,
		notes: "shop/db: overridden, budget shop/db allows no disruption; shop/db: stopping, the kubelet is not reporting; shop/web: stopping, the kubelet is not reporting",
	}, {
		name: "on a dying machine nothing waits and no grace is cut",
		pods: pods{newPod("db", app("db"), grace(600)), newPod("dns", critical)}, budgets: []*Budget{closed},
		arrange: func(_ *rig, s *Schedule) { s.Dying = true },
		calls:   `"delete db at 0s with 600" "evict dns at 0s with 30"`, ends: 1,
		notes: "shop/db: overridden, budget shop/db allows no disruption",
	}, {
		name: "the node is not clear before the pods are known for sure",
		arrange: func(r *rig, _ *Schedule) {
			r.Pods.Replace(nil, feed.Stale)
			time.AfterFunc(3*time.Second, func() { r.Pods.Replace(pods{newPod("late")}, feed.Live) })
		},
		calls: `"evict late at 3s with 30"`, ends: 4,
	}, {
		name: "a pod waits for its replacement, but not past its last call",
		pods: pods{newPod("quick"), newPod("never"), newPod("unsafe")},
		arrange: func(r *rig, _ *Schedule) {
			r.replaced = map[string]func(context.Context) error{
				"quick":  func(context.Context) error { time.Sleep(9 * time.Second); return nil },
				"unsafe": func(context.Context) error { return errors.New("declined") },
				"never":  hang,
			}
		},
		calls: `"evict unsafe at 0s with 30" "evict quick at 9s with 30" "evict never at 1m20s with 30"`, ends: 81,
		notes: "shop/never: unreplaced, its replacement was not Ready by its last call; shop/unsafe: unreplaced, declined",
	}} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(c.pods, c.budgets...)
				s := within(r.start, 2*time.Minute)
				if c.arrange != nil {
					c.arrange(r, &s)
				}
				r.run(s, 2*time.Minute)
				ended := time.Since(r.start) / time.Second
				var notes []string
				for _, n := range (Tally{}).Plus(r.Close(time.Second)).Notes {
					notes = append(notes, n.String())
				}
				if got := strings.Join(notes, "; "); r.history() != c.calls || ended != c.ends || got != c.notes {
					t.Errorf("got  %s, end at %d s, notes: %s\nwant %s, end at %d s, notes: %s", r.history(), ended, got, c.calls, c.ends, c.notes)
				}
			})
		})
	}
}

func TestEarlierDeadlineCutsTheGraceOfATerminatingPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(pods{newPod("batch", grace(3600))})
		r.stops["batch"] = time.Hour
		r.run(within(r.start, 8*time.Hour), 100*time.Second)
		r.run(within(time.Now(), 2*time.Minute), time.Hour)
		r.Close(time.Second)
		// The server counts from the first deletion: 100 s, and 115 s more. The kubelet does not.
		want := `"evict batch at 0s with 3600" "evict batch at 1m40s with 215" "evict batch at 3m35s with 1"`
		if ended := time.Since(r.start); r.history() != want || ended != 216*time.Second {
			t.Errorf("got %s and the end at %v, want %s", r.history(), ended, want)
		}
	})
}

func TestEveryPodIsToldInTimeAndNoBudgetIsOverriddenEarly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			byName := map[string]*corev1.Pod{}
			r := newRig(nil, newBudget("db", "db", 0))
			for i := range rapid.IntRange(1, 12).Draw(t, "pods") {
				pod := anyPod(t, fmt.Sprint("p", i))
				app(rapid.SampledFrom([]string{"db", "web"}).Draw(t, "app"))(pod)
				byName[pod.Name], r.stops[pod.Name] = pod, time.Duration(rapid.IntRange(-1, 100_000).Draw(t, "stops"))*time.Second
				r.Pods.Put(pod)
			}
			s := anySchedule(t, r.start)
			r.run(s, s.Deadline.Sub(r.start))
			r.Close(time.Second)

			for _, c := range r.calls {
				pod, at := byName[c.pod], r.start.Add(c.at)
				if pod == nil {
					t.Fatalf("told twice: %v", c)
				}
				if c.deleted && at.Before(s.LastCall(pod)) || c.grace < 1 || at.Add(seconds(c.grace)).After(s.Deadline) {
					t.Errorf("%v, with the last call at %v", c, s.LastCall(pod).Sub(r.start))
				}
				delete(byName, c.pod)
			}
			for name := range byName {
				t.Errorf("%s was never told", name)
			}
		})
	})
}
