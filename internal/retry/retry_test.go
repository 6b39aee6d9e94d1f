package retry

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhenDoGivesUp(t *testing.T) {
	lost := errors.New("lost")
	for name, c := range map[string]struct {
		err   error
		calls int
		least time.Duration
	}{
		"permanent":   {Permanent(lost), 1, 0},
		"final":       {io.EOF, 1, 0},
		"tries":       {lost, 3, 3 * time.Second},
		"Retry-After": {After(lost, time.Minute), 5, 4 * time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			calls, began := 0, time.Now()
			err := Policy{Min: time.Second, Max: 2 * time.Second, Tries: 3}.Do(t.Context(), func(context.Context) error {
				if calls++; calls == 5 {
					return nil
				}
				return c.err
			}, io.EOF)
			took := time.Since(began)
			if calls != c.calls || errors.Is(err, c.err) != (calls < 5) || took < c.least || took > c.least+time.Duration(calls-1)*4*time.Second {
				t.Errorf("%s: %d calls in %s: %v", name, calls, took, err)
			}
		})
	}
}

func TestDoReportsWhyItEndedAndTheLastRealFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late, calls := errors.New("late"), 0
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Hour, late)
		defer cancel()
		err := Do(ctx, func(ctx context.Context) error {
			if calls++; calls < 100 {
				return io.EOF
			}
			<-ctx.Done()
			return ctx.Err()
		})
		if calls != 100 || !errors.Is(err, late) || !errors.Is(err, io.EOF) {
			t.Errorf("%d calls: %v", calls, err)
		}
	})
}
