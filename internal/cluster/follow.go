package cluster

import (
	"context"
	"sync"

	"lastcall/internal/feed"
)

// following is a watch, which ends when its last follower stops.
type following struct {
	feed      any
	followers int
	end       func()
}

// Follow is Watch in a goroutine of its own, until stop is called. Followers of a
// shared query get one feed: a sweep's 200 drains cannot each hold every budget.
func (r Resource[T]) Follow(ctx context.Context, c *Client, q Query[T]) (f *feed.Feed[T], stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.shared[q.Shared]
	if w == nil {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		f := feed.New[T]()
		var watching sync.WaitGroup
		watching.Go(func() { r.Watch(ctx, c, q, f) })
		w = &following{feed: f, end: func() { cancel(); watching.Wait() }}
		if q.Shared != "" {
			c.shared[q.Shared] = w
		}
	}
	w.followers++

	return w.feed.(*feed.Feed[T]), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if w.followers--; w.followers == 0 {
			delete(c.shared, q.Shared)
			w.end()
		}
	}
}
