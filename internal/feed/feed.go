// Package feed holds the latest state of a set of Kubernetes objects. One
// goroutine writes it, from a watch, and any number read it and wait on it.
package feed

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// Object is anything with a UID. Objects in a feed are never modified.
type Object interface{ GetUID() types.UID }

// Feed is a live set of objects.
type Feed[T Object] struct {
	mu      sync.Mutex
	items   map[types.UID]T
	gone    map[types.UID]T
	state   State
	err     error
	changed chan struct{}
}

// State says how far a view can be trusted.
type State int

const (
	// Starting means that the first list has not ended.
	Starting State = iota
	// Stale items are real, but some may be missing or out of date.
	Stale
	// Live items are all that there are.
	Live
)

// View is a feed at one moment.
type View[T Object] struct {
	Items []T
	State State
	// Err is why the feed is stale, if a call failed.
	Err error
	// Changed is closed when there is a newer view.
	Changed <-chan struct{}
}

func New[T Object]() *Feed[T] {
	return &Feed[T]{items: map[types.UID]T{}, gone: map[types.UID]T{}, changed: make(chan struct{})}
}

func (f *Feed[T]) View() View[T] {
	f.mu.Lock()
	defer f.mu.Unlock()
	return View[T]{Items: slices.Collect(maps.Values(f.items)), State: f.state, Err: f.err, Changed: f.changed}
}

// Last returns an object as it was when it was removed.
func (f *Feed[T]) Last(uid types.UID) (T, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	item, ok := f.gone[uid]
	return item, ok
}

// Until returns when a live view satisfies done, or with the reason why ctx ended.
func (f *Feed[T]) Until(ctx context.Context, done func([]T) bool) error {
	for {
		view := f.View()
		if view.State == Live && done(view.Items) {
			return nil
		}
		select {
		case <-view.Changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Replace sets the whole content.
func (f *Feed[T]) Replace(items []T, state State) {
	f.change(func() {
		clear(f.items)
		for _, item := range items {
			f.items[item.GetUID()] = item
		}
		f.state, f.err = state, nil
	})
}

func (f *Feed[T]) Put(item T) { f.change(func() { f.items[item.GetUID()] = item }) }

func (f *Feed[T]) Remove(item T) {
	f.change(func() {
		delete(f.items, item.GetUID())
		f.gone[item.GetUID()] = item
	})
}

// Fail marks the content as stale.
func (f *Feed[T]) Fail(err error) { f.change(func() { f.state, f.err = Stale, err }) }

func (f *Feed[T]) change(apply func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	apply()
	close(f.changed)
	f.changed = make(chan struct{})
}
