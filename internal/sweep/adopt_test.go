package sweep

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/smithy-go"

	"lastcall/internal/cluster"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/report"
	"lastcall/internal/verify"
)

func (*storm) Instances(_ context.Context, ids []string) (map[string]fleet.Instance, error) {
	all := map[string]fleet.Instance{}
	for _, id := range ids {
		all[id] = fleet.Instance{ID: id, Cluster: "demo"}
	}
	return all, nil
}

func (*storm) RecentGroups(context.Context) ([]fleet.Group, error) { return nil, nil }

func (*storm) Judge(_ context.Context, i fleet.Instance) (fleet.Instance, error) { return i, nil }

// The carrier's poll for warnings is the very call that EC2 throttles.
func TestWarningDoesNotStandBackForACarrierThatKnowsOnlyTheHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, sweeper := newStorm(2)
		st.err = &smithy.GenericAPIError{Code: "RequestLimitExceeded"}
		n, began := st.first(false), time.Now()
		st.lease(notice.Notice{Kind: notice.Terminate, Instance: n.Instance, Time: began, Start: began.Add(time.Hour)}, true, 120*time.Second)

		sweeper.Join(t.Context(), instanceOf(n), n)

		if took := time.Since(began); took > 3*time.Second {
			t.Errorf("the only invocation that knows of the warning stood back for %v", took)
		}
	})
}

// adoptedAfter runs Adopt beside a drain of own that lasts so long. It returns when other was first served, or an hour for never.
func adoptedAfter(t *testing.T, sweeper Sweeper, own, other notice.Notice, lasts time.Duration) time.Duration {
	began, took := time.Now(), time.Hour
	var mu sync.Mutex
	sweeper.Serve = func(_ context.Context, requests []verify.Request) ([]report.Result, error) {
		mu.Lock()
		defer mu.Unlock()
		if slices.ContainsFunc(requests, func(r verify.Request) bool { return r.Instance.ID == other.Instance }) {
			took = min(took, time.Since(began))
		}
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	defer cancel()
	done := make(chan struct{})
	time.AfterFunc(lasts, func() { close(done) })
	sweeper.Adopt(ctx, instanceOf(own), notice.Spot, false, done)
	return took
}

// A carrier that has been killed, or is near its end, keeps its leases but adopts no more.
func TestWarningIsAdoptedThoughAnotherNodeHasADeadCarriersLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, sweeper := newStorm(3)
		st.lease(st.warnings[0], false, 2*time.Minute)
		st.lease(st.warnings[1], true, 30*time.Second)

		took := adoptedAfter(t, sweeper, st.warnings[0], st.warnings[2], time.Minute)

		if took > 10*time.Second {
			t.Errorf("the node that nobody has was adopted after %v", took)
		}
	})
}

// twoClusters has the last warning in "demo" with the first, and the rest in a cluster that does not answer.
type twoClusters struct{ *storm }

func (s twoClusters) Judge(_ context.Context, i fleet.Instance) (fleet.Instance, error) {
	if i.ID != s.warnings[len(s.warnings)-1].Instance {
		i.Cluster = "unreachable"
	}
	return i, nil
}

func (s twoClusters) Client(ctx context.Context, name string) (*cluster.Client, error) {
	if name != "demo" {
		<-ctx.Done()
	}
	return s.api.Client(name), ctx.Err()
}

func TestUnreachableClusterDelaysNoAdoptionInAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, _ := newStorm(30)
		st.lease(st.warnings[0], false, 2*time.Minute)
		sweeper := Sweeper{Fleet: twoClusters{st}, Clusters: twoClusters{st}}

		took := adoptedAfter(t, sweeper, st.warnings[0], st.warnings[29], notice.Warning)

		if took > 2*adoptEvery {
			t.Errorf("the healthy cluster's node was adopted after %v, where an hour means never", took)
		}
	})
}

// hookedLater puts the last warning's instance at a hook, as its group does once it hears of the warning.
type hookedLater struct{ *storm }

func (s hookedLater) RecentGroups(context.Context) ([]fleet.Group, error) {
	return []fleet.Group{{Members: map[string]fleet.Member{s.warnings[len(s.warnings)-1].Instance: {State: fleet.Terminating}}}}, nil
}

func TestEachNoticeOfAnInstanceIsAdoptedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, _ := newStorm(2)
		st.lease(st.warnings[0], false, 2*time.Minute)
		served := make(chan notice.Kind, 100)
		sweeper := Sweeper{Fleet: hookedLater{st}, Clusters: st, Serve: func(_ context.Context, requests []verify.Request) ([]report.Result, error) {
			served <- requests[0].First().Kind
			return []report.Result{{Outcome: report.Drained}}, nil
		}}
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()

		sweeper.Adopt(ctx, instanceOf(st.warnings[0]), notice.Spot, false, make(chan struct{}))

		if n := len(served); n != 2 || <-served != notice.Spot || <-served != notice.Terminate {
			t.Errorf("%d notices were served, want the warning and then the hook", n)
		}
	})
}
