// Package throttle keeps Lastcall's look-ups from using up request rates that the account
// shares with heartbeats, and with the controllers that a drain waits for.
package throttle

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go/middleware"

	"lastcall/internal/retry"
)

const (
	// Load Balancing allows an account 40 calls at once and 10 a second. This is a fifth, less a little.
	balancingGap, balancingBurst = 550 * time.Millisecond, 4
	// A throttled call stops a service's look-ups for between minPause and maxPause.
	minPause, maxPause = 500 * time.Millisecond, 8 * time.Second
	// A spot drain may be waiting for EC2's answer.
	maxEC2Pause = 2 * time.Second
)

type shareKey struct{}

// Shared says how many invocations share Load Balancing's rate. It is asked before each such call.
func Shared(ctx context.Context, invocations func() int) context.Context {
	return context.WithValue(ctx, shareKey{}, invocations)
}

// gate spaces the calls to one service.
type gate struct {
	mu sync.Mutex
	// next is when the latest call was due, and closed when a pause ends.
	next, closed time.Time
	pause        time.Duration
}

// reserve returns how long a call must wait. With others sharing the rate, no burst is
// allowed, and the first call comes at random within its gap.
func (g *gate) reserve(gap time.Duration, share int, now time.Time) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	gap *= time.Duration(share)
	earliest := now.Add(-gap * (balancingBurst - 1))
	if share > 1 {
		earliest = now.Add(rand.N(gap))
	}
	if g.next = g.next.Add(gap); g.next.Before(earliest) {
		g.next = earliest
	}
	return max(g.next.Sub(now), g.closed.Sub(now))
}

func (g *gate) answered(throttled bool, longest time.Duration, now time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !throttled {
		g.pause /= 2
	} else if now.After(g.closed) {
		g.pause = min(max(2*g.pause, minPause), longest)
		g.closed = now.Add(g.pause/2 + rand.N(g.pause))
	}
}

// Is reports whether AWS refused a call for its rate.
func Is(err error) bool {
	return awsretry.IsErrorThrottles(awsretry.DefaultThrottles).IsErrorThrottle(err).Bool()
}

// AWS applies to each attempt of the clients later built from cfg.
func AWS(cfg *aws.Config) {
	var balancing, scaling gate
	var ec2 sync.Map // Each of its operations has a rate of its own.
	wait := func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
		var g *gate
		pause, longest := time.Duration(0), maxPause
		switch service, operation := awsmiddleware.GetServiceID(ctx), awsmiddleware.GetOperationName(ctx); {
		case strings.HasPrefix(service, "Elastic Load Balancing"):
			share := 1
			if invocations, ok := ctx.Value(shareKey{}).(func() int); ok {
				share = max(invocations(), 1)
			}
			g, pause = &balancing, balancing.reserve(balancingGap, share, time.Now())
		case service == "EC2":
			known, _ := ec2.LoadOrStore(operation, &gate{})
			g, longest = known.(*gate), maxEC2Pause
			pause = g.reserve(0, 1, time.Now())
		case service != "Auto Scaling":
			return next.HandleFinalize(ctx, in)
		// All of Auto Scaling's calls draw on one rate. A heartbeat needs the list of hooks.
		case strings.HasPrefix(operation, "Describe") && operation != "DescribeLifecycleHooks":
			g, pause = &scaling, scaling.reserve(0, 1, time.Now())
		default:
			g = &scaling
		}
		if pause > 0 {
			if err := retry.Sleep(ctx, pause); err != nil {
				return middleware.FinalizeOutput{}, middleware.Metadata{}, err
			}
		}
		out, metadata, err := next.HandleFinalize(ctx, in)
		g.answered(Is(err), longest, time.Now())
		return out, metadata, err
	}
	cfg.APIOptions = append(cfg.APIOptions, func(stack *middleware.Stack) error {
		return stack.Finalize.Insert(middleware.FinalizeMiddlewareFunc("Throttle", wait), "Retry", middleware.After)
	})
}
