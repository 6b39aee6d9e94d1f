package hook

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"lastcall/internal/notice"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
)

// Keeper keeps one instance's hooks alive, from Acquire until Stop. Only Lost may
// be called concurrently.
type Keeper struct {
	client  *Client
	failed  func(error)
	actions map[notice.Kind]Action
	stops   []context.CancelFunc
	beating sync.WaitGroup
	lost    atomic.Bool
}

// Keeper returns one that reports each failed heartbeat to failed.
func (c *Client) Keeper(failed func(error)) *Keeper {
	return &Keeper{client: c, failed: failed, actions: map[notice.Kind]Action{}}
}

// Acquire returns the action of the notice's kind that holds its instance, and starts
// its heartbeats. It retries until ctx ends, and asks no more once it has found one.
func (k *Keeper) Acquire(ctx context.Context, n notice.Notice) (action Action, err error) {
	if action = k.actions[n.Kind]; action.Active() || n.Group == "" {
		return action, nil
	}
	err = retry.Do(ctx, func(ctx context.Context) (err error) {
		action, err = k.client.pending(ctx, n)
		return err
	})
	k.lost.Store(err == nil && !action.Active())
	if err == nil && action.Active() {
		ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
		k.actions[n.Kind], k.stops = action, append(k.stops, stop)
		k.beating.Go(func() {
			// Two heartbeats in a row may fail without harm.
			for !k.Lost() && retry.Sleep(ctx, wait.Jitter(min(action.Timeout/4, time.Minute), 0.2)) == nil {
				k.beat(ctx, action)
			}
		})
	}
	return action, err
}

func (k *Keeper) beat(ctx context.Context, action Action) {
	switch active, err := action.beatAll(ctx); {
	case err == nil:
		k.lost.Store(!active)
	case !errors.Is(err, context.Canceled):
		k.failed(err)
	}
}

// Lost reports whether the hook has lapsed, or someone else has completed it.
func (k *Keeper) Lost() bool { return k.lost.Load() }

// Complete lets the instance go on, and reports whether a hook was holding it.
func (k *Keeper) Complete(ctx context.Context, n notice.Notice) (completed bool, err error) {
	ctx, end := trace.Step(ctx, "complete hook")
	defer func() { end(err) }()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	action, err := k.Acquire(ctx, n)
	if err == nil {
		err = retry.Do(ctx, action.complete)
	}
	return err == nil && action.Active(), err
}

// Extend gives the hooks their full timeout, and reports whether there are any.
func (k *Keeper) Extend(ctx context.Context) bool {
	for _, action := range k.actions {
		k.beat(ctx, action)
	}
	return len(k.actions) > 0
}

// Stop ends the heartbeats.
func (k *Keeper) Stop() {
	for _, stop := range k.stops {
		stop()
	}
	k.beating.Wait()
}
