package sweep

import (
	"context"
	"slices"
	"sync"
	"time"

	"lastcall/internal/notice"
	"lastcall/internal/report"
	"lastcall/internal/verify"
)

const (
	// relief leaves an invocation the time to pass its drains on.
	relief = 45 * time.Second
	// retryAfter spaces the attempts at a drain that ends at once.
	retryAfter = 5 * time.Second
)

var unfinished = []report.Outcome{report.Parked, report.HandedOver, report.Failed, report.Ignored}

// carrier serves requests as they turn up, each instance's one at a time.
type carrier struct {
	serve func(context.Context, []verify.Request) ([]report.Result, error)
	all   sync.WaitGroup
	// emptied gets a value when the last drain ends.
	emptied chan struct{}

	mu sync.Mutex
	// free is when an instance may be served again, or zero while it is.
	free map[string]time.Time
	// settled are the notices that need no second look.
	settled map[noticeKey]bool
	running int
	results []report.Result
}

type noticeKey struct {
	instance string
	kind     notice.Kind
}

func (s Sweeper) carrier() *carrier {
	return &carrier{serve: s.Serve, emptied: make(chan struct{}, 1), free: map[string]time.Time{}, settled: map[noticeKey]bool{}}
}

func (c *carrier) has(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	free, known := c.free[id]
	return known && (free.IsZero() || time.Now().Before(free))
}

func (c *carrier) settle(n notice.Notice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settled[noticeKey{n.Instance, n.Kind}] = true
}

func (c *carrier) isSettled(n notice.Notice) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.settled[noticeKey{n.Instance, n.Kind}]
}

func (c *carrier) busy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running > 0
}

func (c *carrier) start(ctx context.Context, r verify.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.free[r.Instance.ID], c.running = time.Time{}, c.running+1
	first := r.First() // Serving may change the request's notices.
	c.all.Go(func() {
		results, _ := c.serve(ctx, []verify.Request{r}) // Each result has its error.
		// A dry run leaves no record to show that its warning has been seen to, and admission may deny one.
		if len(results) == 1 && !slices.Contains(unfinished, results[0].Outcome) {
			c.settle(first)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.free[r.Instance.ID], c.running, c.results = time.Now().Add(retryAfter), c.running-1, append(c.results, results...)
		if c.running == 0 && len(c.emptied) == 0 {
			c.emptied <- struct{}{}
		}
	})
}

func (c *carrier) wait() []report.Result {
	c.all.Wait()
	return c.results
}

// reliefTime is when an invocation stops taking on drains.
func reliefTime(ctx context.Context) time.Time {
	deadline, _ := ctx.Deadline()
	return deadline.Add(-min(relief, time.Until(deadline)/2))
}
