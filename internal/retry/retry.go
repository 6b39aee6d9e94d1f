// Package retry holds the one retry loop and back-off that Lastcall uses. The
// shim links it, so it imports only the standard library.
package retry

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// Policy is an exponential back-off. Jitter makes each pause up to twice as long.
type Policy struct {
	Min, Max time.Duration
	// Tries, unless zero, limits the calls. An error from After is retried beyond it.
	Tries int
}

// standard starts short and stays short, because a spot notice lasts only two minutes.
var standard = Policy{Min: 50 * time.Millisecond, Max: 1600 * time.Millisecond}

// Delay is the standard pause after the given number of failures in a row.
func Delay(failures int) time.Duration { return standard.delay(failures) }

func (p Policy) delay(failures int) time.Duration {
	pause := min(p.Min<<min(max(failures-1, 0), 16), p.Max)
	return pause + rand.N(pause)
}

// Sleep pauses for d, or returns the reason why ctx ended first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Do is Policy.Do with the standard back-off and no limit. If ctx ends first,
// the error also wraps the reason for that.
func Do(ctx context.Context, op func(context.Context) error, final ...error) error {
	err := standard.Do(ctx, op, final...)
	if isFinal(err, final) {
		return err
	}
	return fmt.Errorf("%w: %w", context.Cause(ctx), err)
}

// Do calls op until it succeeds, its error is Permanent or one of final, the
// tries are used up, or ctx ends. A call that ctx cut short does not hide the
// error of the call before it.
func (p Policy) Do(ctx context.Context, op func(context.Context) error, final ...error) error {
	var last error
	for failures := 1; ; failures++ {
		err := op(ctx)
		if isFinal(err, final) {
			return err
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		busy, asked := errors.AsType[after](err)
		if p.Tries > 0 && failures >= p.Tries && !asked || Sleep(ctx, busy.pause+p.delay(failures)) != nil {
			return last
		}
	}
}

func isFinal(err error, final []error) bool {
	return err == nil || IsPermanent(err) || slices.ContainsFunc(final, func(f error) bool { return errors.Is(err, f) })
}

// Permanent marks an error that another try would only repeat.
func Permanent(err error) error { return permanent{err} }

// IsPermanent reports whether Permanent has marked the error.
func IsPermanent(err error) bool {
	_, is := errors.AsType[permanent](err)
	return is
}

// After marks an error with the server's Retry-After, which Do adds to its pause.
func After(err error, pause time.Duration) error { return after{err, pause} }

type permanent struct{ error }

type after struct {
	error
	pause time.Duration
}

func (e permanent) Unwrap() error { return e.error }
func (e after) Unwrap() error     { return e.error }
