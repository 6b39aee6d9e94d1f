package termination

import "context"

// calls runs what may block, beside the loop. Each has a name, and runs once until it is stopped.
type calls struct {
	started map[string]*call
	// woken tells the loop that another pass is due.
	woken chan struct{}
}

type call struct {
	cancel   context.CancelFunc
	finished chan struct{}
	result   any
}

func newCalls() *calls { return &calls{started: map[string]*call{}, woken: make(chan struct{}, 1)} }

// await starts f unless a call has that name, and gives the call's result once there is one.
func (c *calls) await[T any](ctx context.Context, name string, f func(context.Context) T) (T, bool) {
	if c.started[name] == nil {
		ctx, cancel := context.WithCancel(ctx)
		started := &call{cancel: cancel, finished: make(chan struct{})}
		c.started[name] = started
		go func() {
			started.result = f(ctx)
			close(started.finished)
			c.wake()
		}()
	}
	return c.result[T](name)
}

func (c *calls) result[T any](name string) (result T, finished bool) {
	if started := c.started[name]; started != nil && isClosed(started.finished) {
		result, _ = started.result.(T) // A nil error is no T.
		return result, true
	}
	return result, false
}

// start is await for a call with no result.
func (c *calls) start(ctx context.Context, name string, f func(context.Context)) (finished bool) {
	_, finished = c.await(ctx, name, func(ctx context.Context) any { f(ctx); return nil })
	return finished
}

// wake may be called from any goroutine.
func (c *calls) wake() {
	select {
	case c.woken <- struct{}{}:
	default:
	}
}

// cancel ends a call, which then counts as finished.
func (c *calls) cancel(name string) {
	if started := c.started[name]; started != nil {
		started.cancel()
		<-started.finished
	}
}

// stop ends the calls and frees their names.
func (c *calls) stop(names ...string) {
	for _, name := range names {
		c.cancel(name)
		delete(c.started, name)
	}
}

func (c *calls) stopAll() {
	for _, started := range c.started {
		started.cancel()
	}
	for name := range c.started {
		c.stop(name)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
