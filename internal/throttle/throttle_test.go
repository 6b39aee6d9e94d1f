package throttle_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"lastcall/internal/throttle"
)

// fakeAWS answers in memory, and notes when each call reached it.
type fakeAWS struct {
	start     time.Time
	throttles bool
	calls     []time.Duration
}

func (a *fakeAWS) Do(r *http.Request) (*http.Response, error) {
	a.calls = append(a.calls, time.Since(a.start))
	w := httptest.NewRecorder()
	if a.throttles {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, "<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>")
	} else {
		fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult/></%[1]sResponse>", r.FormValue("Action"))
	}
	return w.Result(), nil
}

func clients() (*fakeAWS, *elb.Client, *autoscaling.Client) {
	a := &fakeAWS{start: time.Now()}
	cfg := aws.Config{Region: "us-east-1", HTTPClient: a, Retryer: func() aws.Retryer { return aws.NopRetryer{} }}
	throttle.AWS(&cfg)
	return a, elb.NewFromConfig(cfg), autoscaling.NewFromConfig(cfg)
}

func describeTargetGroups(ctx context.Context, t *testing.T, client *elb.Client, times int) {
	t.Helper()
	for range times {
		if _, err := client.DescribeTargetGroups(ctx, nil); err != nil {
			t.Fatal(err)
		}
	}
}

func TestLoadBalancingGetsABurstAndThenASteadyRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, balancing, _ := clients()
		describeTargetGroups(t.Context(), t, balancing, 6)
		if want := []time.Duration{0, 0, 0, 0, 550 * time.Millisecond, 1100 * time.Millisecond}; !slices.Equal(a.calls, want) {
			t.Errorf("got calls at %v, want %v", a.calls, want)
		}

		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err := balancing.DescribeTargetGroups(ctx, nil); !errors.Is(err, context.DeadlineExceeded) || len(a.calls) != 6 {
			t.Errorf("a call that could not wait got %v, after calls at %v", err, a.calls)
		}
	})
}

func TestInvocationsThatShareLoadBalancingGetNoBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const gap = 10 * 550 * time.Millisecond
		a, balancing, _ := clients()
		describeTargetGroups(throttle.Shared(t.Context(), func() int { return 10 }), t, balancing, 3)
		first := a.calls[0]
		if want := []time.Duration{first, first + gap, first + 2*gap}; first >= gap || !slices.Equal(a.calls, want) {
			t.Errorf("got calls at %v, want one in each %v", a.calls, gap)
		}
	})
}

func TestThrottlingPausesLookUpsButNoHeartbeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, balancing, scaling := clients()
		ctx, group := t.Context(), new("workers")
		lookUp := func() time.Duration {
			asked := time.Now()
			if _, err := scaling.DescribeAutoScalingGroups(ctx, nil); (err != nil) != a.throttles {
				t.Fatalf("with throttling %t, got %v", a.throttles, err)
			}
			return time.Since(asked)
		}
		heartbeat := func() {
			asked, before := time.Now(), len(a.calls)
			// Only the time that they take matters.
			_, _ = scaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: group})
			_, _ = scaling.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{AutoScalingGroupName: group, LifecycleHookName: new("lastcall")})
			if took := time.Since(asked); took != 0 || len(a.calls) != before+2 {
				t.Errorf("a heartbeat took %v and %d calls", took, len(a.calls)-before)
			}
		}
		if waited := lookUp() + lookUp(); waited != 0 {
			t.Errorf("look-ups waited %v with no throttling", waited)
		}

		// The pause doubles up to 8s, with jitter of half either way.
		for _, pause := range []time.Duration{500, 1000, 2000, 4000, 8000, 8000} {
			pause *= time.Millisecond
			time.Sleep(time.Millisecond)
			a.throttles = true
			heartbeat()
			heartbeat()
			if waited := lookUp(); waited < pause/2 || waited >= pause*3/2 {
				t.Errorf("a look-up waited %v, want about %v", waited, pause)
			}
		}

		time.Sleep(time.Millisecond)
		heartbeat()
		a.throttles = false
		asked := time.Now()
		if describeTargetGroups(ctx, t, balancing, 1); time.Since(asked) != 0 {
			t.Errorf("Load Balancing waited %v for Auto Scaling's pause", time.Since(asked))
		}
		if lookUp(); lookUp() != 0 {
			t.Error("look-ups still wait after the throttling has ended")
		}
	})
}
