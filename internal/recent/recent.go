// Package recent shares one look-up among callers that can do with an answer a few seconds old.
package recent

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/ptr"
)

// Value is ready to use.
type Value[T any] struct {
	once         sync.Once
	lock         chan struct{}
	began, ended time.Time
	value        T
	err          error
	last         atomic.Pointer[T]
}

// Get calls read if the last answer is older than maxAge, or the last error than a second.
// One caller reads at a time. Those that wait meanwhile share the next read, whatever their maxAge.
func (v *Value[T]) Get(ctx context.Context, maxAge time.Duration, read func(context.Context) (T, error)) (value T, err error) {
	asked := now()
	v.once.Do(func() { v.lock = make(chan struct{}, 1) })
	select {
	case v.lock <- struct{}{}:
		defer func() { <-v.lock }()
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
	began := now()
	if age := began.Sub(v.ended); v.began.After(asked) || age < maxAge && (v.err == nil || age < time.Second) {
		return v.value, v.err
	}
	if value, err = read(ctx); err == nil {
		v.last.Store(&value)
	}
	if ctx.Err() == nil { // One caller's leaving is no answer for the others.
		v.value, v.err, v.began, v.ended = value, err, began, now()
	}
	return value, err
}

// now is by the wall clock: the monotonic one may stand still in a frozen sandbox.
func now() time.Time { return time.Now().Round(0) }

// Map is a Value for each key.
type Map[T any] struct{ values sync.Map }

// Clear forgets every answer.
func (m *Map[T]) Clear() { m.values.Clear() }

func (m *Map[T]) Get(ctx context.Context, key string, maxAge time.Duration, read func(context.Context) (T, error)) (T, error) {
	v, _ := m.values.LoadOrStore(key, &Value[T]{})
	return v.(*Value[T]).Get(ctx, maxAge, read)
}

// Last returns the latest answer that was no error, however old, or the zero value.
func (m *Map[T]) Last(key string) (value T) {
	if v, known := m.values.Load(key); known {
		return ptr.Deref(v.(*Value[T]).last.Load(), value)
	}
	return value
}
