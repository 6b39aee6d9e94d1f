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

const (
	ranOut   = "budget shop/db allows no disruption, and the wait for it ran out"
	putsBack = "its controller puts it back on this node despite the cordon"
)

func denial(code int32) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: `admission webhook "operator" denied the request: not yet`}}
}

func on(node string) trait { return func(p *corev1.Pod) { p.Spec.NodeName = node } }
func owned(p *corev1.Pod) {
	p.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", UID: "set", Controller: new(true)}}
}
func tolerant(p *corev1.Pod) {
	p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}
func pinned(p *corev1.Pod) {
	owned(p)
	p.ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:nodeName":{}}}`)}}
}

// born counts from the time at which a synctest bubble starts.
func born(after time.Duration) trait {
	return func(p *corev1.Pod) { p.CreationTimestamp.Time = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(after) }
}

func putBack(r *rig) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		r.Pods.Put(newPod(p.Name+"+", pinned, born(time.Since(r.start).Truncate(time.Second))))
	}
}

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
		calls: `"evict db at 10s with 30"`, ends: 11,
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
		calls: `"delete a at 1m20s with 30"`, ends: 81, notes: "shop/a: overridden, the API server has not answered its eviction",
	}, {
		name:    "a pod that outlasts its grace, or never goes, is named",
		pods:    pods{newPod("deaf", grace(5)), newPod("stuck", grace(5))},
		arrange: func(r *rig, _ *Schedule) { r.stops["deaf"], r.stops["stuck"] = time.Hour, -1 },
		calls:   `"evict deaf at 0s with 5" "evict stuck at 0s with 5"`, ends: 15,
		notes: "shop/deaf: killed, it did not stop within its grace period; shop/stuck: stopping, it is still there after its grace period",
	}, {
		name: "a kubelet that has long been silent is waited for briefly, and budgets give way one pod at a time",
		pods: pods{newPod("web", grace(100)), newPod("a", app("db")), newPod("b", app("db"))}, budgets: []*Budget{closed},
		arrange: func(r *rig, s *Schedule) {
			s.Silent, r.stops["web"], r.stops["a"], r.stops["b"] = r.start.Add(-time.Hour), -1, -1, -1
		},
		calls: `"delete a at 0s with 30" "evict web at 0s with 100" "delete b at 5s with 30"`, ends: 10,
		notes: "shop/a: overridden, " + ranOut + "; shop/a: stopping, the kubelet is not reporting; shop/b: overridden, " + ranOut +
			"; shop/b: stopping, the kubelet is not reporting; shop/web: stopping, the kubelet is not reporting",
	}, {
		name: "a fresh silence overrides nothing and gives nothing up for 90 s",
		pods: pods{newPod("web", grace(5)), newPod("db", app("db"))}, budgets: []*Budget{closed},
		arrange: func(r *rig, s *Schedule) {
			s.Deadline, s.Silent, r.stops["web"] = r.start.Add(8*time.Hour), r.start.Add(-time.Second), -1
		},
		calls: `"evict web at 0s with 5" "delete db at 1m29s with 30"`, ends: 90,
		notes: "shop/db: overridden, " + ranOut + "; shop/web: stopping, the kubelet is not reporting",
	}, {
		name: "a teardown waits for a pod of the budget that is stopping on another node",
		pods: pods{newPod("db", app("db"), grace(3600))}, budgets: []*Budget{closed},
		arrange: func(r *rig, s *Schedule) {
			s.Deadline, s.GiveWay = r.start.Add(8*time.Hour), r.start.Add(10*time.Second)
			peer := newPod("peer", on("other"))
			peer.DeletionTimestamp = &metav1.Time{Time: r.start.Add(time.Hour)}
			r.elsewhere = func() pods { return map[bool]pods{true: {peer}}[time.Since(r.start) < 39*time.Second] }
		},
		calls: `"delete db at 40s with 3600"`, ends: 41, notes: "shop/db: overridden, " + ranOut,
	}, {
		name:    "a hold lasts until the last call",
		pods:    pods{newPod("web")},
		arrange: func(_ *rig, s *Schedule) { s.Hold, s.OverrideBudgets = "held", false },
		calls:   `"evict web at 1m20s with 30"`, ends: 81,
	}, {
		name: "a webhook that takes 30 s is waited for, and holds up no pod of the same budget",
		pods: pods{newPod("a", app("db")), newPod("b", app("db"))}, budgets: []*Budget{newBudget("db", "db", 2)},
		arrange: func(r *rig, _ *Schedule) {
			r.answer = func(context.Context, *corev1.Pod) error { time.Sleep(30 * time.Second); return nil }
		},
		calls: `"evict a at 30s with 30" "evict b at 30s with 30"`, ends: 31,
	}, {
		name: "an operator moves a pod whose eviction it has denied, under a closed budget",
		pods: pods{newPod("db", app("db"))}, budgets: []*Budget{closed},
		arrange: func(r *rig, _ *Schedule) {
			r.answer = func(_ context.Context, pod *corev1.Pod) error {
				time.AfterFunc(7*time.Second, func() { r.Pods.Remove(pod) })
				return denial(500)
			}
		},
		ends: 7,
	}, {
		name:    "an eviction that is accepted and does nothing does not cost the pod its last call",
		pods:    pods{newPod("a")},
		arrange: func(r *rig, _ *Schedule) { r.answer = failing("a", -1, errPretend) },
		calls:   `"delete a at 1m23s with 30"`, ends: 84, notes: "shop/a: overridden, " + stillRuns,
	}, {
		name: "a refused deletion is reported",
		pods: pods{newPod("db", app("db"))}, budgets: []*Budget{closed},
		arrange: func(r *rig, _ *Schedule) { r.deny = failing("db", -1, denial(403)) },
		ends:    120, notes: "shop/db: not evicted, budget shop/db allows no disruption; its deletion failed: " + denial(403).Error(),
	}, {
		name: "and an eviction may still pass after it",
		pods: pods{newPod("db", app("db"))}, budgets: []*Budget{closed},
		arrange: func(r *rig, _ *Schedule) {
			r.deny = failing("db", -1, denial(403))
			time.AfterFunc(92*time.Second, func() { r.Budgets.Put(newBudget("db", "db", 1)) })
		},
		calls: `"evict db at 1m32s with 23"`, ends: 93,
	}, {
		name:    "a pod that is put back is evicted once more, with a grace that reaches the deadline",
		pods:    pods{newPod("p", pinned)},
		arrange: func(r *rig, _ *Schedule) { r.onStop = putBack(r) },
		calls:   `"evict p at 1s with 30" "evict p+ at 1m20s with 40"`, ends: 81, notes: "shop/p++: not evicted, " + putsBack,
	}, {
		name:    "and holds no hook",
		pods:    pods{newPod("p", pinned)},
		arrange: func(r *rig, s *Schedule) { r.onStop, s.Hooked = putBack(r), true },
		calls:   `"evict p at 1s with 30"`, ends: 2, notes: "shop/p+: not evicted, " + putsBack,
	}, {
		name:    "a later invocation knows such a pod, and evicts an ordinary newcomer",
		pods:    pods{newPod("pinned", pinned, born(0)), newPod("tolerant", owned, tolerant, born(0)), newPod("plain", owned, born(0))},
		arrange: func(r *rig, s *Schedule) { s.Began, s.Hooked = r.start.Add(-time.Minute), true },
		calls:   `"evict plain at 0s with 30"`, ends: 1, notes: "shop/pinned: not evicted, " + putsBack + "; shop/tolerant: not evicted, " + putsBack,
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
			waiting := Replacement{Waiting: "its replacement is not Ready", Until: r.start.Add(time.Hour)}
			r.replaced = map[string]func(context.Context, func(Replacement)){
				"quick": func(_ context.Context, report func(Replacement)) {
					report(waiting)
					time.Sleep(9 * time.Second)
					report(Replacement{})
				},
				"unsafe": func(_ context.Context, report func(Replacement)) { report(Replacement{Failed: "declined"}) },
				"never":  func(_ context.Context, report func(Replacement)) { report(waiting) },
			}
		},
		calls: `"evict unsafe at 0s with 30" "evict quick at 9s with 30" "evict never at 1m20s with 30"`, ends: 81,
		notes: "shop/never: unreplaced, it could wait no longer, and its replacement is not Ready; shop/unsafe: unreplaced, declined",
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

func TestWhateverKeepsAPodIsABlockThatPatienceEnds(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want string
	}{
		"a denial with 500":      {denial(500), "not yet"},
		"with 429":               {denial(429), "not yet"},
		"with 404":               {denial(404), "not yet"},
		"with 409":               {denial(409), "not yet"},
		"a webhook that is down": {apierrors.NewInternalError(errors.New(`failed calling webhook "operator"`)), "failed calling webhook"},
		"a failure that lasts":   {errors.New("connection reset"), "connection reset"},
		"a 404 that is untrue":   {apierrors.NewNotFound(corev1.Resource("pods"), "a"), stillRuns},
		"a 200 that is untrue":   {errPretend, stillRuns},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(pods{newPod("a")})
				r.answer, r.limit = failing("a", -1, c.err), 8
				s := within(r.start, 8*time.Hour)
				s.BudgetPatience = 2 * time.Minute

				r.run(s, time.Minute)
				if p := r.progress; !p.Blocked || !strings.Contains(p.Reason, "shop/a: ") || !strings.Contains(p.Reason, c.want) || len(r.blocks) != 1 || r.limit < 8 {
					t.Errorf("after a minute: %+v, blocks %q, limit %d", p, r.blocks, r.limit)
				}
				r.run(s, time.Hour)
				tally := r.Close(time.Second)
				if len(r.calls) != 1 || r.calls[0].at < 2*time.Minute || r.calls[0].at > 125*time.Second || tally.Overridden != 1 || tally.Evicted != 0 {
					t.Errorf("%s, %+v", r.history(), tally)
				}
				if r.asked < 10 || r.asked > 80 || len(r.marked) != 1 {
					t.Errorf("%d evictions before the deletion, and %d after it", r.asked, len(r.marked))
				}
			})
		})
	}
}

func TestABlockSaysThatReplacementWasDeclined(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(pods{newPod("db", app("db"))}, newBudget("db", "db", 0))
		r.replaced = map[string]func(context.Context, func(Replacement)){
			"db": func(_ context.Context, report func(Replacement)) { report(Replacement{Failed: "declined"}) },
		}
		r.run(within(r.start, 8*time.Hour), time.Minute)
		r.Close(time.Second)
		if got, want := strings.Join(r.blocks, "; "), "budget shop/db allows no disruption (declined)"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestGraceThatHasBegunIsNeverShortened(t *testing.T) {
	for name, c := range map[string]struct {
		change func(s *Schedule, now time.Time)
		ends   time.Duration
		reason string
	}{
		"a spot notice": {func(s *Schedule, now time.Time) { *s = within(now, 2*time.Minute) }, 10 * time.Minute, "a kubelet does not shorten"},
		"a silence":     {func(s *Schedule, now time.Time) { s.Silent = now }, 100*time.Second + 5*time.Minute, "the kubelet is not reporting"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(pods{newPod("batch", grace(3600))})
				r.stops["batch"] = -1
				s := within(r.start, 8*time.Hour)
				r.run(s, 100*time.Second)
				c.change(&s, time.Now())
				r.run(s, 10*time.Minute)
				notes := fmt.Sprint(r.Close(time.Second).Notes)
				if ended := time.Since(r.start); r.asked+len(r.marked) != 1 || ended != c.ends || !strings.Contains(notes, c.reason) {
					t.Errorf("%s, the end at %v, notes %s", r.history(), ended, notes)
				}
			})
		})
	}
}

func TestTwoNodesNeverOverrideABudgetTogether(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all pods
		for i := range rapid.IntRange(2, maxSlots).Draw(t, "nodes") {
			all = append(all, newPod(fmt.Sprint(i), on(fmt.Sprint(i))))
		}
		var times []time.Time
		for _, pod := range all {
			at := epoch.Add(time.Duration(rapid.IntRange(0, 20_000).Draw(t, "ms")) * time.Millisecond)
			if free, again := otherNodesAllow(pod, all, at); !free {
				if free, _ = otherNodesAllow(pod, all, again); !free || again.Sub(at) > maxSlots*slotLength {
					t.Fatalf("node %s is not free %v later", pod.Name, again.Sub(at))
				}
				at = again
			}
			for _, other := range times {
				if at.Sub(other).Abs() < slotLength-slotOpen {
					t.Errorf("two nodes are free %v apart", at.Sub(other))
				}
			}
			times = append(times, at)
		}
	})
}

func TestAPodIsMatchedAgainstFewOfManyBudgets(t *testing.T) {
	index := BudgetIndex{}
	for i := range 2000 {
		b := newBudget(fmt.Sprint(i), "web", 1)
		b.Spec.Selector.MatchLabels["shard"] = fmt.Sprint(i)
		index.Add(b)
	}
	found := index.Of(newPod("p", app("web"), func(p *corev1.Pod) { p.Labels["shard"] = "7" }))
	if shared := len(index[labelKey{"shop", "app", "web"}]); shared > 1 || found.String() != "shop/7" {
		t.Errorf("found %s, and %d budgets are filed under the label that all share", found, shared)
	}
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
			s := anySchedule(t, r.start, 3600)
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
