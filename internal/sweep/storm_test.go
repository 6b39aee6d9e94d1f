package sweep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/smithy-go"
	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/fleet"
	"lastcall/internal/kubenode"
	"lastcall/internal/lab/memapi"
	"lastcall/internal/notice"
	"lastcall/internal/record"
)

// storm is a region with so many spot warnings, and one cluster. A call for anything else panics.
type storm struct {
	Fleet
	Clusters

	api      *memapi.API
	warnings []notice.Notice
	err      error
}

func newStorm(size int) (*storm, Sweeper) {
	s := &storm{api: memapi.New()}
	for i := range size {
		s.warnings = append(s.warnings, notice.Interruption(fmt.Sprintf("i-%04d", i), "terminate", time.Now()))
	}
	return s, Sweeper{Fleet: s, Clusters: s}
}

func (s *storm) Warnings(context.Context) ([]notice.Notice, error) {
	if s.err != nil {
		return nil, s.err
	}
	return slices.Clone(s.warnings), nil
}

func (s *storm) Listed(ctx context.Context, _ notice.Kind, _ string) ([]notice.Notice, error) {
	return s.Warnings(ctx)
}

func (s *storm) Client(_ context.Context, name string) (*cluster.Client, error) {
	return s.api.Client(name), nil
}

// first returns the first warning whose invocation is a candidate, or is none.
func (s *storm) first(candidate bool) notice.Notice {
	return s.warnings[slices.IndexFunc(s.warnings, func(n notice.Notice) bool { return isCandidate(n.Instance) == candidate })]
}

// lease gives the warning's node to an invocation that leads.
func (s *storm) lease(n notice.Notice, carried bool, term time.Duration) {
	text, _ := json.Marshal(record.Record{Version: 1, Notices: []notice.Notice{n}, Lease: record.Lease{Owner: "other", Until: time.Now().Add(term), Leads: true, Carried: carried}})
	s.api.Put(&corev1.Node{
		Name: n.Instance, Labels: map[string]string{kubenode.MarkLabel: n.Instance}, Annotations: map[string]string{record.Annotation: string(text)},
		Spec: corev1.NodeSpec{ProviderID: "aws:///zone/" + n.Instance},
	})
}

func instanceOf(n notice.Notice) fleet.Instance {
	return fleet.Instance{ID: n.Instance, Cluster: "demo"}
}

func TestJoinHoldsADrainBackOnlyForACarrier(t *testing.T) {
	const s = time.Second
	throttled := &smithy.GenericAPIError{Code: "RequestLimitExceeded"}
	for _, c := range []struct {
		name        string
		size        int
		err         error
		candidate   bool
		age         time.Duration
		carriers    func(*storm)
		least, most time.Duration
	}{
		{name: "few warnings", size: stormSize - 1},
		{name: "EC2 is down", size: 200, err: errors.New("down")},
		{name: "a candidate", size: 200, candidate: true},
		{name: "an event that comes late", size: 200, age: time.Minute},
		{name: "another cluster's storm", size: 200, least: 2 * s, most: 3 * s},
		{name: "EC2 throttles a lone notice", size: 200, err: throttled, least: 2 * s, most: 3 * s},
		{name: "a candidate never adopts", size: 200, least: 10 * s, most: 13 * s, carriers: func(st *storm) { st.lease(st.first(true), false, 30*s) }},
		{name: "the carrier dies", size: 200, least: 17 * s, most: 26 * s, carriers: func(st *storm) { st.lease(st.first(false), true, 10*s) }},
		{name: "the carrier lives", size: 200, least: 40 * s, most: 60 * s, carriers: func(st *storm) { st.lease(st.first(false), true, 120*s) }},
		{name: "it lives, and EC2 throttles", size: 200, err: throttled, least: 40 * s, most: 60 * s, carriers: func(st *storm) { st.lease(st.first(false), true, 120*s) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				st, sweeper := newStorm(c.size)
				if st.err = c.err; c.carriers != nil {
					c.carriers(st)
				}
				n, began := st.first(c.candidate), time.Now()
				n.Time = n.Time.Add(-c.age)

				candidate := sweeper.Join(t.Context(), instanceOf(n), n)

				if took := time.Since(began); candidate != c.candidate || took < c.least || took > c.most {
					t.Errorf("got %t after %v, want %t after %v to %v", candidate, took, c.candidate, c.least, c.most)
				}
			})
		})
	}
}

func TestEachShardGoesToOneOfTheLeastInvocations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, sweeper := newStorm(2*shardSize + 1)
		draining := []int{3, 90, 91, 300, 400}
		for _, i := range draining {
			st.lease(st.warnings[i], false, time.Minute)
		}
		st.lease(st.warnings[1], true, time.Minute) // An adopted drain has no invocation of its own.
		st.lease(st.warnings[2], false, -time.Second)

		var got []int
		for _, i := range append(draining, 50) {
			shard, err := sweeper.elect(t.Context(), instanceOf(st.warnings[i]), notice.Spot)
			if got = append(got, shard); errors.Is(err, errNoRecord) != (i == 50) {
				t.Errorf("instance %d got the error %v", i, err)
			}
		}

		if want := []int{0, 1, 2, noShard, noShard, noShard}; !slices.Equal(got, want) {
			t.Errorf("the shards are %v, want %v", got, want)
		}
	})
}
