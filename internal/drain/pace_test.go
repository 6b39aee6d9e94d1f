package drain

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/feed"
)

// A busy server turns the watch away, and takes 300 ms for each eviction. Two at a time, sixty need 9 s.
func TestEvictionsKeepTheirPaceWhileTheWatchIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all pods
		for i := range 60 {
			all = append(all, newPod(fmt.Sprint("web-", i)))
		}
		r := newRig(all)
		r.Pods.Replace(all, feed.Stale)
		var mu sync.Mutex
		var last time.Duration
		r.answer = func(context.Context, *corev1.Pod) error {
			time.Sleep(300 * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			last = time.Since(r.start)
			return errPretend // It is accepted, but no watch shows that.
		}

		r.run(within(r.start, 2*time.Minute), 2*time.Minute)
		r.Close(time.Second)

		if r.asked != len(all) || last > 15*time.Second {
			t.Errorf("the last of %d evictions was answered after %v", r.asked, last)
		}
	})
}
