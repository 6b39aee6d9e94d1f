package replace

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/lab/memapi"
	"lastcall/internal/record"
)

// lagging delivers each watch's events late.
type lagging struct {
	*memapi.API
	by time.Duration
}

func (l lagging) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := l.API.RoundTrip(r)
	if err != nil || !r.URL.Query().Has("watch") {
		return response, err
	}
	type chunk struct {
		due  time.Time
		data []byte
	}
	body, chunks := response.Body, make(chan chunk, 1000)
	reader, writer := io.Pipe()
	go func() {
		defer close(chunks)
		defer body.Close()
		for {
			data := make([]byte, 1<<16)
			n, err := body.Read(data)
			if err != nil {
				return
			}
			chunks <- chunk{time.Now().Add(l.by), data[:n]}
		}
	}()
	go func() {
		defer writer.Close()
		for c := range chunks {
			select {
			case <-time.After(time.Until(c.due)):
				_, _ = writer.Write(c.data)
			case <-r.Context().Done():
			}
		}
	}()
	response.Body = reader
	return response, nil
}

// A carrier's drains share one watch of the cordoned nodes.
func TestOneOfTwoNodesKeepsItsReplicaThoughTheWatchLags(t *testing.T) {
	for _, lag := range []time.Duration{time.Second, 5 * time.Second} {
		t.Run(lag.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				settings, err := config.Load([]string{"CLUSTER_NAMES=demo"})
				if err != nil {
					t.Fatal(err)
				}
				var replicas pods
				api := memapi.New()
				for _, node := range []string{"a", "b"} {
					pod := replica("kv-"+node, node, func(p *corev1.Pod) {
						p.Namespace, p.CreationTimestamp = "default", metav1.NewTime(time.Now().Add(-time.Hour))
						p.Status.Conditions[0].LastTransitionTime = p.CreationTimestamp
						p.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Name: "kv", UID: "kv", Controller: new(true)}}
					})
					api.Put(&corev1.Node{Name: node}, pod)
					replicas = append(replicas, memapi.Get(api, pod))
				}
				client := cluster.NewClient("demo", &url.URL{Scheme: "https", Host: "memapi.invalid"}, lagging{api, lag})
				_, stop := cluster.Nodes.Follow(t.Context(), client, cluster.Cordoned()) // An earlier drain's.
				defer stop()
				time.Sleep(10 * time.Second)

				ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
				defer cancel()
				var drains sync.WaitGroup
				var gone atomic.Int32
				for _, pod := range replicas {
					now := time.Now()
					api.Put(&corev1.Node{Name: pod.Spec.NodeName, Spec: corev1.NodeSpec{Unschedulable: true}, Annotations: map[string]string{
						record.Annotation: fmt.Sprintf(`{"version":1,"began":%q}`, now.Format(time.RFC3339)),
					}})
					r := New(client, settings)
					r.Capacity = func(context.Context, []*corev1.Node) (bool, bool) { return false, false }
					drains.Go(func() { _ = r.ListNamespaces(ctx) })
					evict := sync.OnceFunc(func() {
						gone.Add(1)
						_ = client.Evict(ctx, pod, 30)
						t.Logf("%s may go after %v", pod.Name, time.Since(now))
					})
					drains.Go(func() {
						r.Replace(ctx, pod, drain.Courtesy{Began: now, Resumed: now}, func(next drain.Replacement) {
							if next.Waiting == "" {
								evict()
							}
						})
					})
				}
				drains.Wait()

				if gone.Load() != 1 {
					t.Errorf("%d of 2 replicas were let go, want 1", gone.Load())
				}
			})
		})
	}
}
