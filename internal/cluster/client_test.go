package cluster

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
)

var errReached = errors.New("the call reached the server")

// hangingEvictions never answers an eviction, and fails any other call at once.
type hangingEvictions struct{}

func (hangingEvictions) RoundTrip(r *http.Request) (*http.Response, error) {
	if !strings.HasSuffix(r.URL.Path, "/eviction") {
		return nil, errReached
	}
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestEvictionsThatHangOutlastAdmissionAndHoldUpNoOtherWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := NewClient("prod", &url.URL{Scheme: "https", Host: "api.invalid"}, hangingEvictions{}), time.Now()
		pod := &corev1.Pod{Namespace: "shop", Name: "web"}
		var evictions sync.WaitGroup
		for range 2 * maxInFlight {
			evictions.Go(func() {
				err := c.Evict(t.Context(), pod, 30)
				if took := time.Since(start); !errors.Is(err, context.DeadlineExceeded) || took <= 34*time.Second || took > Hanging+WriteTimeout {
					t.Errorf("an eviction ended after %v with %v", took, err)
				}
			})
		}
		synctest.Wait()

		_, patched := Nodes.Patch(t.Context(), c, &corev1.Node{Name: "a"}, []byte("{}"))
		if deleted := c.Delete(t.Context(), pod, 30); !errors.Is(patched, errReached) || !errors.Is(deleted, errReached) || time.Since(start) > 0 {
			t.Errorf("after %v: %v, %v", time.Since(start), patched, deleted)
		}
		evictions.Wait()
	})
}
