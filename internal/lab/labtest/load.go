package labtest

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// minLabs may run however busy the machine is, since the load may be another program's.
const minLabs = 8

var (
	starting sync.Mutex
	labs     atomic.Int32
)

// awaitProcessor holds a test back while the processors are oversubscribed. The tests have
// real deadlines of a few seconds, so a slow machine must run fewer at once, and not each more slowly.
func awaitProcessor(t testing.TB) {
	starting.Lock()
	defer starting.Unlock()
	for labs.Load() >= minLabs && runnable() > 2*runtime.NumCPU() {
	}
	labs.Add(1)
	t.Cleanup(func() { labs.Add(-1) })
}

// runnable is the mean number of threads that want a processor, over a tenth of a second. Only Linux tells.
func runnable() int {
	const samples = 5
	total := 0
	for range samples {
		time.Sleep(100 * time.Millisecond / samples)
		var average float64
		var now int
		text, _ := os.ReadFile("/proc/loadavg")
		_, _ = fmt.Sscanf(string(text), "%f %f %f %d/", &average, &average, &average, &now)
		total += now
	}
	return total / samples
}
