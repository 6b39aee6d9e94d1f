package replace

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/lab/memapi"
)

func TestTheDrainsOfAClusterShareOneListingOfPendingPods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := memapi.New()
		client := api.Client("demo")
		expect := func(client *cluster.Client, want bool) {
			var drains sync.WaitGroup
			for range 100 {
				drains.Go(func() {
					if got := New(client, config.Settings{}).othersCallForNode(t.Context(), time.Now()); got != want {
						t.Errorf("got %t, want %t", got, want)
					}
				})
			}
			drains.Wait()
		}

		expect(client, false)
		api.Put(&corev1.Pod{Namespace: "shop", Name: "web", CreationTimestamp: metav1.Now()})
		time.Sleep(pendingEvery)
		expect(client, true)
		expect(memapi.New().Client("other"), false)
		time.Sleep(autoscalerLag)
		expect(client, false)
		if n := len(api.Calls("list", "pods")); n != 3 {
			t.Errorf("the pods were listed %d times, want 3", n)
		}
	})
}
