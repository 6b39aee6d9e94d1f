package drain

import (
	"time"

	"lastcall/internal/cluster"
)

const (
	// The lowest limit lets 150 nodes at once fit the API server's default queue for one user.
	minLimit, maxLimit = 2, 128
	// Queued is an answer so slow that the call must have stood in that queue.
	Queued = 250 * time.Millisecond
)

// concurrencyLimit is how many evictions a node may have in flight. Alone, a node
// does best to send all at once. When many do, that overflows the server's queue,
// and those that are turned away must wait for seconds while the server idles.
type concurrencyLimit int

// limitFor guesses the server's load from the time that a cheap call took.
func limitFor(latency time.Duration) concurrencyLimit {
	return concurrencyLimit(time.Second / max(latency, time.Millisecond)).bounded()
}

// after doubles the limit with each round of quick answers. A call that hangs in
// a webhook says nothing of the server's load.
func (l concurrencyLimit) after(latency time.Duration, overloaded bool) concurrencyLimit {
	switch {
	case overloaded:
		return (l / 2).bounded()
	case latency >= cluster.Hanging:
		return l
	case latency > Queued:
		return (l - 1).bounded()
	}
	return (l + 1).bounded()
}

func (l concurrencyLimit) bounded() concurrencyLimit { return min(max(l, minLimit), maxLimit) }
