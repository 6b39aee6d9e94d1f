package termination_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"lastcall/internal/lab/memapi"
	"lastcall/internal/notice"
	"lastcall/internal/report"
)

// neverParks keeps a drain in the invocation that began it.
var neverParks = []string{"PARK_AFTER=48h"}

// handOverAfter is ten seconds short of lambdaTimeout.
const handOverAfter = lambdaTimeout - 10*time.Second

func wantPods(t *testing.T, r report.Result, evicted, overridden, leftBehind int) {
	t.Helper()
	if p := r.Pods; p == nil || p.Evicted != evicted || p.Overridden != overridden || p.LeftBehind != leftBehind {
		t.Fatalf("got %+v, want %d evicted, %d overridden and %d left behind", p, evicted, overridden, leftBehind)
	}
}

func TestHookIsKeptAliveForHoursUntilTheBudgetOpens(t *testing.T) {
	inBubble(t, neverParks, func(t *testing.T, f *fixture) {
		const handOvers, opens = 12, 3 * time.Hour
		run := f.invoke(lambdaTimeout, "", f.scaleIn(8*time.Hour))
		for n := range time.Duration(handOvers) {
			resume := run.want(report.HandedOver, (n+1)*handOverAfter).Resume
			f.wantHeld()
			run = f.invoke(lambdaTimeout, resume.Command, resume.Notices...)
		}
		f.advanceTo(opens)
		f.wantHeld()
		if r := f.record(); r.PodsLeft != 1 || !strings.Contains(r.Waiting, "default/db") || !r.Began.Equal(f.start) {
			t.Errorf("the record is %+v", r)
		}

		f.openBudget()

		result := run.want(report.Drained, opens+time.Second)
		f.wantCompleted(opens + time.Second)
		wantPods(t, result, 2, 0, 0)
		if result.Hook != report.HookCompleted || !result.Times.Deadline.Equal(f.start.Add(8*time.Hour)) || result.Times.Drain != 10801 {
			t.Errorf("the result is %+v", result)
		}
		// A heartbeat is due each minute, with up to a fifth of jitter.
		var last time.Duration
		for _, beat := range append(f.aws.calls("RecordLifecycleActionHeartbeat"), opens) {
			if beat-last > 72*time.Second {
				t.Errorf("no heartbeat between %v and %v", last, beat)
			}
			last = beat
		}
		if beats := len(f.aws.calls("RecordLifecycleActionHeartbeat")); beats > 180+handOvers+1 {
			t.Errorf("%d heartbeats are more than one for each minute and each invocation", beats)
		}
	})
}

func TestHookIsCompletedOverABlockedPodJustBeforeItsDeadline(t *testing.T) {
	inBubble(t, append([]string{"OVERRIDE_BUDGETS=false"}, neverParks...), func(t *testing.T, f *fixture) {
		const timeUp = 10*time.Minute - 2*time.Second

		result := f.invoke(lambdaTimeout, "", f.scaleIn(10*time.Minute)).want(report.Incomplete, timeUp)

		f.wantCompleted(timeUp)
		wantPods(t, result, 1, 0, 1)
		if notes := result.Pods.Notes; len(notes) != 1 || notes[0].Pod != "default/db" || !strings.Contains(notes[0].Reason, "default/db allows no disruption") {
			t.Errorf("the notes are %+v", notes)
		}
		if db := memapi.Get(f.api, f.db); db == nil || db.DeletionTimestamp != nil {
			t.Error("db was told to stop against its budget")
		}
	})
}

func TestSpotDrainTellsABlockedPodAtItsLastCall(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, f *fixture) {
		// Two minutes, less the pod's 30 seconds of grace and a margin of 10.
		const lastCall = 80 * time.Second
		run := f.invoke(lambdaTimeout, "", notice.Interruption(instanceID, "terminate", f.start))

		f.advanceTo(lastCall - time.Millisecond)
		f.wantHeld()
		if got := f.podCalls("evict", "web"); !slices.Equal(got, []time.Duration{0}) || !memapi.Get(f.api, f.node).Spec.Unschedulable {
			t.Errorf("want a cordon and web evicted at once, got evictions at %v", got)
		}
		f.advanceTo(lastCall)
		if db := memapi.Get(f.api, f.db); db == nil || db.DeletionGracePeriodSeconds == nil || *db.DeletionGracePeriodSeconds != 30 {
			t.Errorf("want db stopping with its whole grace, got %+v", db)
		}

		result := run.want(report.Forced, lastCall+time.Second)
		wantPods(t, result, 1, 1, 0)
		if got := f.podCalls("delete", "db"); !slices.Equal(got, []time.Duration{lastCall}) || result.Times.Slack != 39 {
			t.Errorf("db was deleted at %v, with the times %+v", got, result.Times)
		}
		if got := f.aws.calls("Invoke watch"); len(got) > 0 {
			t.Errorf("an urgent drain called the watcher at %v", got)
		}
	})
}

func TestLiveLeaseKeepsTheSweepOut(t *testing.T) {
	inBubble(t, neverParks, func(t *testing.T, f *fixture) {
		scaleIn := f.scaleIn(time.Hour)
		first := f.invoke(lambdaTimeout, "", scaleIn)

		// Each comes long after the lease would have lapsed without a renewal.
		for at := time.Minute; at <= 5*time.Minute; at += time.Minute {
			f.advanceTo(at)
			owner := f.record().Lease.Owner
			result := f.invoke(lambdaTimeout, notice.SweepCommand, scaleIn).want(report.HandedOver, at)
			if lease := f.record().Lease; lease.Owner != owner || lease.Invocation != first.id || result.Pods != nil || result.Resume != nil {
				t.Fatalf("at %v the sweep answered %+v and left the lease %+v", at, result, lease)
			}
		}
		f.wantHeld()
		f.openBudget()

		wantPods(t, first.want(report.Drained, 5*time.Minute+time.Second), 2, 0, 0)
		f.wantCompleted(5*time.Minute + time.Second)
	})
}

func TestLapsedLeaseIsTakenOverWithItsDeadline(t *testing.T) {
	inBubble(t, neverParks, func(t *testing.T, f *fixture) {
		first := f.invoke(20*time.Second, "", f.scaleIn(time.Hour))
		f.advanceTo(14 * time.Second)
		// An invocation that is killed leaves the node as it last wrote it.
		asKilled := memapi.Get(f.api, f.node)
		first.want(report.HandedOver, 15*time.Second)
		f.api.Put(asKilled)
		lapses := f.record().Lease.Until.Sub(f.start)
		if lapses <= 30*time.Second || lapses > 44*time.Second {
			t.Fatalf("a lease that was renewed by 14s lapses at %v", lapses)
		}

		f.advanceTo(lapses - time.Second)
		f.invoke(lambdaTimeout, notice.SweepCommand).want(report.HandedOver, lapses-time.Second)
		f.advanceTo(lapses)
		second := f.invoke(lambdaTimeout, notice.SweepCommand)
		f.advanceTo(time.Minute)
		if lease := f.record().Lease; lease.Invocation != second.id || !lease.Live(time.Now()) {
			t.Errorf("the lease is %+v", lease)
		}
		f.wantHeld()
		f.openBudget()

		result := second.want(report.Drained, 61*time.Second)
		f.wantCompleted(61 * time.Second)
		if !result.Times.Deadline.Equal(f.start.Add(time.Hour)) || result.Times.Drain != 61 {
			t.Errorf("the times are %+v", result.Times)
		}
	})
}

func TestLateEventLeavesTheDrainToACarrierThatAnswers(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, f *fixture) {
		warning := notice.Interruption(instanceID, "terminate", f.start)
		carrier := f.invoke(lambdaTimeout, notice.Adopt, warning)
		f.advanceTo(time.Second)

		f.invoke(lambdaTimeout, "", warning).want(report.HandedOver, time.Second)

		if lease := f.record().Lease; lease.Invocation != carrier.id || lease.Challenged || !lease.Until.Equal(f.start.Add(31*time.Second)) {
			t.Errorf("the lease is %+v", lease)
		}
		wantPods(t, carrier.want(report.Forced, 81*time.Second), 1, 1, 0)
	})
}

func TestLateHookEventLeavesAnAdoptedDrainWhereItIs(t *testing.T) {
	inBubble(t, neverParks, func(t *testing.T, f *fixture) {
		listed, event := f.scaleIn(time.Hour+300*time.Millisecond), f.scaleIn(time.Hour)
		event.Detail = "EC2"
		carrier := f.invoke(lambdaTimeout, notice.Adopt, listed)
		f.advanceTo(time.Second)

		f.invoke(lambdaTimeout, "", event).want(report.HandedOver, time.Second)

		f.openBudget()
		carrier.want(report.Drained, 2*time.Second)
		f.wantCompleted(2 * time.Second)
	})
}

func TestSlotOfALapsedLeaseIsTakenOnceWhileWritesHang(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, f *fixture) {
		warning := notice.Interruption(instanceID, "terminate", f.start)
		first := f.invoke(8*time.Second, "", warning)
		f.advanceTo(5 * time.Second)
		asKilled := memapi.Get(f.api, f.node)
		first.want(report.HandedOver, 6*time.Second)
		f.api.Put(asKilled)
		f.advanceTo(40 * time.Second)
		f.api.SetFault(func(ctx context.Context, c memapi.Call) error {
			if c.Verb == "patch" {
				return memapi.Hang(ctx, c)
			}
			return nil
		})

		<-f.invoke(lambdaTimeout, notice.SweepCommand, warning).done // A run that spun would keep the clock from moving.

		if got := f.podCalls("delete", "db"); !slices.Equal(got, []time.Duration{80 * time.Second}) {
			t.Errorf("db was deleted at %v", got)
		}
	})
}

func TestLateEventTakesTheDrainFromACarrierThatIsDead(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, f *fixture) {
		warning := notice.Interruption(instanceID, "terminate", f.start)
		carrier := f.invoke(8*time.Second, notice.Adopt, warning)
		f.advanceTo(5 * time.Second)
		asKilled := memapi.Get(f.api, f.node)
		carrier.want(report.HandedOver, 6*time.Second)
		f.api.Put(asKilled)

		event := f.invoke(lambdaTimeout, "", warning)

		f.advanceTo(10*time.Second - time.Millisecond)
		if lease := f.record().Lease; lease.Invocation != carrier.id {
			t.Errorf("before the challenge has run out, the lease is %+v", lease)
		}
		f.advanceTo(10 * time.Second)
		if lease := f.record().Lease; lease.Invocation != event.id || lease.Carried {
			t.Errorf("the lease is %+v", lease)
		}
		if result := event.want(report.Forced, 81*time.Second); result.Pods.Overridden != 1 {
			t.Errorf("the result is %+v", result)
		}
	})
}

func TestEarlierDeadlineTakesTheDrainFromALiveLease(t *testing.T) {
	inBubble(t, neverParks, func(t *testing.T, f *fixture) {
		first := f.invoke(lambdaTimeout, "", f.scaleIn(time.Hour))
		f.advanceTo(time.Minute)

		second := f.invoke(lambdaTimeout, "", notice.Interruption(instanceID, "terminate", time.Now()))

		first.want(report.HandedOver, time.Minute)
		wantPods(t, second.want(report.Forced, 141*time.Second), 1, 1, 0)
		f.wantCompleted(141 * time.Second)
	})
}

func TestDrainIsHandedOverBeforeItsInvocationEnds(t *testing.T) {
	for timeout, at := range map[time.Duration]time.Duration{time.Minute: 50 * time.Second, 8 * time.Second: 6 * time.Second} {
		t.Run(timeout.String(), func(t *testing.T) {
			inBubble(t, nil, func(t *testing.T, f *fixture) {
				warning := notice.Interruption(instanceID, "terminate", f.start)

				result := f.invoke(timeout, "", warning).want(report.HandedOver, at)

				wantPods(t, result, 1, 0, 0)
				f.wantHeld()
				resume := result.Resume
				if resume == nil || resume.Command != notice.Resume || resume.Instance != instanceID || len(resume.Notices) != 1 || !resume.Notices[0].Start.Equal(warning.Start) {
					t.Fatalf("the next invocation would get %+v", resume)
				}
				if lease := f.record().Lease; !lease.Parked || !lease.Slot {
					t.Errorf("want the lease given up and the slot kept, got %+v", lease)
				}
				// The last call has not moved, and both invocations' pods are counted.
				wantPods(t, f.invoke(lambdaTimeout, resume.Command, resume.Notices...).want(report.Forced, 81*time.Second), 1, 1, 0)
			})
		})
	}
}

// offeredAt is ParkAfter from when web has gone. The watcher is called a quarter of a second later.
const (
	offeredAt = 16 * time.Second
	calledAt  = offeredAt + 250*time.Millisecond
)

func TestWaitingDrainPassesToTheWatcher(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, f *fixture) {
		first := f.invoke(lambdaTimeout, "", f.scaleIn(time.Hour))
		f.advanceTo(offeredAt + time.Second)
		if got, lease := f.aws.calls("Invoke watch"), f.record().Lease; !slices.Equal(got, []time.Duration{calledAt}) || !lease.Offered.Equal(f.start.Add(offeredAt)) {
			t.Fatalf("the watcher was called at %v, with the lease %+v", got, lease)
		}

		watcher := f.invoke(lambdaTimeout, notice.Watch)

		if result := first.want(report.Parked, offeredAt+time.Second); !result.Watched || result.Resume != nil {
			t.Errorf("the result is %+v", result)
		}
		f.advanceTo(10 * time.Minute)
		if lease := f.record().Lease; lease.Invocation != watcher.id || !lease.Watcher || !lease.Live(time.Now()) || !lease.Offered.IsZero() {
			t.Errorf("the lease is %+v", lease)
		}
		f.wantHeld()
		f.openBudget()
		wantPods(t, watcher.want(report.Drained, 10*time.Minute+time.Second), 2, 0, 0)
		f.wantCompleted(10*time.Minute + time.Second)
	})
}

func TestWaitingDrainParksForTheSweepIfNoWatcherComes(t *testing.T) {
	for name, resumeErr := range map[string]error{"the watcher is late": nil, "Lambda refuses": errors.New("throttled")} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, nil, func(t *testing.T, f *fixture) {
				f.aws.resumeErr = resumeErr

				result := f.invoke(lambdaTimeout, "", f.scaleIn(time.Hour)).want(report.Parked, calledAt+3*time.Second)

				if result.Watched || result.Resume != nil || !strings.Contains(result.Reason, "default/db") {
					t.Errorf("the result is %+v", result)
				}
				if lease := f.record().Lease; !lease.Parked || !lease.Slot || !lease.Offered.IsZero() || !lease.Until.Equal(f.start.Add(169*time.Second)) {
					t.Errorf("want a parked lease that keeps its slot for two sweeps, got %+v", lease)
				}
				f.advanceTo(time.Minute)
				f.wantHeld()
				f.openBudget()
				wantPods(t, f.invoke(lambdaTimeout, notice.SweepCommand).want(report.Drained, 61*time.Second), 2, 0, 0)
				f.wantCompleted(61 * time.Second)
			})
		})
	}
}

func TestDrainUnderAHookTooShortForTheSweepDoesNotPark(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, f *fixture) {
		f.aws.hookTimeout = time.Minute

		result := f.invoke(lambdaTimeout, "", f.scaleIn(time.Hour)).want(report.HandedOver, handOverAfter)

		f.wantHeld()
		if got := f.aws.calls("Invoke watch"); result.Resume == nil || !slices.Equal(got, []time.Duration{calledAt}) {
			t.Errorf("the watcher was called at %v, and the result is %+v", got, result)
		}
	})
}
