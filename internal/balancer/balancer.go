// Package balancer finds which of a cluster's load balancers have yet to deregister
// an instance: the instance target groups of its ALBs and NLBs, and its Classic
// balancers. They are known by the tags that Kubernetes' controllers put on them.
//
// It only reads. Its calls do not grow with the number of callers, and a
// balancer that it has not been able to check counts as holding the instance.
package balancer

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/sync/errgroup"
)

const (
	// A round checks at most roundSize balancers, and the next waits for roundGap.
	// The cluster's own controllers draw on the same request rate, and they are
	// the ones that deregister the instance.
	roundSize     = 20
	roundGap      = time.Second
	roundTimeout  = 5 * time.Minute
	callsInFlight = 5
	// rechecks is how many of them may be ones that nobody waits for. They find a late
	// registration, but each delays the round's answer.
	rechecks = 2

	// cacheTTL is how long the list of a cluster's balancers is kept, and what is
	// known of an instance that nobody asks about.
	cacheTTL = time.Minute
)

// Finder looks balancers up. It is safe for concurrent use, is meant to be kept
// across invocations, and leaves nothing running between calls.
type Finder struct {
	api api
	now func() time.Time

	caches sync.Map // by scope
}

type scope struct{ cluster, vpc string }

// cache is shared by the callers in one scope.
type cache struct {
	lock chan struct{} // held by one caller at a time, and guards the rest

	balancers []balancer
	listed    time.Time
	checked   map[balancer]time.Time
	targets   map[string]*target // by instance

	// The last round: when it ended, whom its balancers held, and what went wrong.
	ended time.Time
	held  map[balancer][]string
	err   error
}

// target is what the rounds have shown of one instance since it was first asked
// about. An older answer might date from before it was registered.
type target struct {
	asked        time.Time
	deregistered map[balancer]bool
}

// New returns a Finder. It makes no call.
func New(cfg aws.Config) *Finder {
	return &Finder{api: newAPI(cfg), now: time.Now}
}

// Holding names the cluster's balancers that send traffic to the instance, are
// draining it, or have not been checked yet. An empty vpc means any. Only an
// empty list with no error means that all have deregistered it.
//
// Poll it: each call checks up to 20 balancers, those that matter first, and
// calls within a second of that share its answer.
func (f *Finder) Holding(ctx context.Context, cluster, vpc, instance string) ([]string, error) {
	s := scope{cluster, vpc}
	cached, _ := f.caches.LoadOrStore(s, &cache{lock: make(chan struct{}, 1), checked: map[balancer]time.Time{}, targets: map[string]*target{}})
	c := cached.(*cache)
	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	t := c.target(instance, f.now())
	if f.now().Sub(c.ended) >= roundGap {
		c.held, c.err = f.round(ctx, s, c)
		if ctx.Err() == nil { // A round that this caller canceled is not reused.
			c.ended = f.now()
		}
		for id, other := range c.targets {
			other.update(id, c.held)
		}
	}
	t.update(instance, c.held)

	var names []string
	for _, b := range c.balancers {
		if !t.deregistered[b] {
			names = append(names, b.name)
		}
	}
	slices.Sort(names)
	return names, c.err
}

func (c *cache) target(instance string, now time.Time) *target {
	maps.DeleteFunc(c.targets, func(_ string, t *target) bool { return now.Sub(t.asked) > cacheTTL })
	t := cmp.Or(c.targets[instance], &target{deregistered: map[balancer]bool{}})
	t.asked, c.targets[instance] = now, t
	return t
}

func (t *target) update(instance string, held map[balancer][]string) {
	for b, instances := range held {
		t.deregistered[b] = !slices.Contains(instances, instance)
	}
}

// round returns the instances of each balancer that it could check.
func (f *Finder) round(ctx context.Context, s scope, c *cache) (map[balancer][]string, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	if f.now().Sub(c.listed) > cacheTTL {
		found, err := f.api.list(ctx, s)
		if err != nil {
			return nil, err
		}
		c.balancers, c.listed = found, f.now()
	}

	var (
		calls errgroup.Group
		mu    sync.Mutex
		held  = map[balancer][]string{}
	)
	calls.SetLimit(callsInFlight)
	for _, b := range c.due() {
		c.checked[b] = f.now() // even if it fails, so that it cannot crowd the others out
		calls.Go(func() error {
			instances, err := f.api.instances(ctx, b)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				held[b] = instances
			}
			return err
		})
	}
	err := calls.Wait()
	return held, err
}

// due picks a round's balancers: first those that someone waits for, and among
// equals those checked longest ago.
func (c *cache) due() []balancer {
	slices.SortFunc(c.balancers, func(a, b balancer) int { return c.checked[a].Compare(c.checked[b]) })
	var awaited, others []balancer
	for _, b := range c.balancers {
		if c.awaited(b) {
			awaited = append(awaited, b)
		} else {
			others = append(others, b)
		}
	}
	due := slices.Concat(awaited, others[:min(rechecks, len(others))])
	return due[:min(roundSize, len(due))]
}

func (c *cache) awaited(b balancer) bool {
	for _, t := range c.targets {
		if !t.deregistered[b] {
			return true
		}
	}
	return false
}
