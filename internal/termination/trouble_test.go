package termination_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/lab/memapi"
	"lastcall/internal/notice"
	"lastcall/internal/report"
	"lastcall/internal/retry"
)

func TestCallsThatHangDoNotKeepAnEmptyNodePastItsHook(t *testing.T) {
	inBubble(t, neverParks, func(t *testing.T, f *fixture) {
		f.api.SetFault(func(ctx context.Context, c memapi.Call) error {
			if c.Verb == "evict" {
				return memapi.Hang(ctx, c)
			}
			return nil
		})

		// The last call comes halfway, and the pods are deleted then.
		<-f.invoke(lambdaTimeout, "", f.scaleIn(16*time.Second)).done

		f.wantCompleted(11 * time.Second)
	})
}

func TestALiftedCordonIsMendedAtOnceButNotForEver(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, f *fixture) {
		run := f.invoke(lambdaTimeout, "", notice.Interruption(instanceID, "terminate", f.start))
		var mended []bool
		for i := range time.Duration(4) {
			f.advanceTo(time.Second + i*100*time.Millisecond)
			memapi.Edit(f.api, f.node, func(n *corev1.Node) { n.Spec.Unschedulable = false })
			synctest.Wait()
			mended = append(mended, memapi.Get(f.api, f.node).Spec.Unschedulable)
		}
		f.advanceTo(5 * time.Second)

		if mended = append(mended, memapi.Get(f.api, f.node).Spec.Unschedulable); !slices.Equal(mended, []bool{true, true, true, false, true}) {
			t.Errorf("after each of four uncordons, and 3 s later, the cordon is %v", mended)
		}
		<-run.done
	})
}

func TestChallengeLosesNoDrain(t *testing.T) {
	slow := func(by time.Duration) func(*fixture) {
		return func(f *fixture) {
			f.api.SetFault(func(ctx context.Context, c memapi.Call) error {
				if c.Verb == "patch" {
					return retry.Sleep(ctx, by)
				}
				return nil
			})
		}
	}
	for name, trouble := range map[string]func(*fixture){
		"slow writes":    slow(5 * time.Second),
		"hanging writes": slow(time.Hour),
		"uncordoned": func(f *fixture) {
			memapi.Edit(f.api, f.node, func(n *corev1.Node) { n.Spec.Unschedulable = false })
		},
	} {
		for state, timeout := range map[string]time.Duration{"dead": 8 * time.Second, "alive": lambdaTimeout} {
			t.Run(name+", "+state, func(t *testing.T) {
				inBubble(t, nil, func(t *testing.T, f *fixture) {
					warning := notice.Interruption(instanceID, "terminate", f.start)
					carrier := f.invoke(timeout, notice.Adopt, warning)
					f.advanceTo(5 * time.Second)
					if asKilled := memapi.Get(f.api, f.node); state == "dead" {
						<-carrier.done
						f.api.Put(asKilled)
					}
					trouble(f)

					<-f.invoke(lambdaTimeout, "", warning).done
					<-carrier.done

					if got := f.podCalls("delete", "db"); len(got) == 0 || got[0] != 80*time.Second {
						t.Errorf("db was deleted at %v, want its last call", got)
					}
				})
			})
		}
	}
}

func TestDrainIsNotParkedWhileItsOwnCallsAreSlow(t *testing.T) {
	for _, kind := range []notice.Kind{notice.Terminate, notice.Retirement} {
		inBubble(t, []string{"PARK_AFTER=1s"}, func(t *testing.T, f *fixture) {
			f.api.SetFault(func(ctx context.Context, _ memapi.Call) error { return retry.Sleep(ctx, 4*time.Second) })
			n := f.scaleIn(time.Hour)
			n.Kind = kind

			i := f.invoke(lambdaTimeout, "", n)
			<-i.done

			if i.result.Outcome != report.Parked || !strings.Contains(i.result.Reason, "default/db") || memapi.Get(f.api, pod("web")) != nil {
				t.Errorf("%s: it ended at %v with %+v and error %v", kind, i.ended, i.result, i.err)
			}
		})
	}
}

func TestDrainStaysInItsInvocationWhileBalancersLetGo(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, f *fixture) {
		f.openBudget()
		f.balancers = func() []string { return make([]string, max(0, 6-int(time.Since(f.start)/(10*time.Second)))) }

		f.invoke(lambdaTimeout, "", f.scaleIn(time.Hour)).want(report.Drained, time.Minute)

		if got := f.aws.calls("Invoke watch"); len(got) > 0 {
			t.Errorf("the watcher was called at %v", got)
		}
	})
}
