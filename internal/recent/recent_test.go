package recent_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"lastcall/internal/recent"
)

func TestCallersShareOnlyAReadThatIsFreshEnough(t *testing.T) {
	// A read takes 10 s. Callers come at 0, 1, 2 and 25 s, and learn which read served them.
	for maxAge, want := range map[time.Duration][]int{0: {1, 2, 2, 3}, 8 * time.Second: {1, 1, 1, 2}, time.Minute: {1, 1, 1, 1}} {
		synctest.Test(t, func(t *testing.T) {
			var v recent.Value[int]
			var callers sync.WaitGroup
			reads, got := 0, make([]int, 4)
			for i, at := range []time.Duration{0, 1, 2, 25} {
				callers.Go(func() {
					time.Sleep(at * time.Second)
					got[i], _ = v.Get(t.Context(), maxAge, func(context.Context) (int, error) {
						time.Sleep(10 * time.Second)
						reads++
						return reads, nil
					})
				})
			}
			if callers.Wait(); !slices.Equal(got, want) {
				t.Errorf("with an age of %v, the answers are %v, want %v", maxAge, got, want)
			}
		})
	}
}
