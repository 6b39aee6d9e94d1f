package drain

import (
	"testing"
	"time"
)

func TestLimitFollowsTheServersLoad(t *testing.T) {
	for name, c := range map[string]struct{ got, want concurrencyLimit }{
		"an idle server":     {limitFor(5 * time.Millisecond), maxLimit},
		"a distant one":      {limitFor(25 * time.Millisecond), 40},
		"a swamped one":      {limitFor(2 * time.Second), minLimit},
		"a quick answer":     {concurrencyLimit(8).after(100*time.Millisecond, false), 9},
		"a slow answer":      {concurrencyLimit(8).after(time.Second, false), 7},
		"a call that hangs":  {concurrencyLimit(8).after(10*time.Second, false), 8},
		"a call turned away": {concurrencyLimit(8).after(time.Millisecond, true), 4},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %d, want %d", name, c.got, c.want)
		}
	}
}
