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

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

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

// A pod with no sibling needs no view of the other nodes, and a spot warning leaves its successor 80 s.
func TestOnlyReplicaIsDoubledAtOnceThoughTheWatchOfNodesLags(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings, err := config.Load([]string{"CLUSTER_NAMES=demo"})
		if err != nil {
			t.Fatal(err)
		}
		owner := func(kind, name string) []metav1.OwnerReference {
			return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
		}
		labels := map[string]string{"app": "api", hashLabel: "1"}
		pod := replica("api-a", "a", func(p *corev1.Pod) {
			p.Namespace, p.Labels, p.OwnerReferences = "default", labels, owner("ReplicaSet", "api-1")
		})
		api := memapi.New(&corev1.Node{Name: "a"}, pod,
			&appsv1.ReplicaSet{Namespace: "default", Name: "api-1", UID: "api-1", OwnerReferences: owner("Deployment", "api"), Spec: appsv1.ReplicaSetSpec{
				Replicas: new(int32(1)), Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{Labels: labels},
			}},
			&appsv1.Deployment{Namespace: "default", Name: "api", UID: "api", Spec: appsv1.DeploymentSpec{
				Replicas: new(int32(1)), Strategy: appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(1))}},
			}})
		client := cluster.NewClient("demo", &url.URL{Scheme: "https", Host: "memapi.invalid"}, lagging{api, 25 * time.Second})
		_, stop := cluster.Nodes.Follow(t.Context(), client, cluster.Cordoned()) // An earlier drain's.
		defer stop()
		time.Sleep(30 * time.Second)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		now := time.Now()
		api.Put(&corev1.Node{Name: "a", Spec: corev1.NodeSpec{Unschedulable: true}, Annotations: map[string]string{
			record.Annotation: fmt.Sprintf(`{"version":1,"began":%q}`, now.Format(time.RFC3339)),
		}})
		r := New(client, settings)
		r.Capacity = func(context.Context, []*corev1.Node) (bool, bool) { return false, false }
		var calls sync.WaitGroup
		calls.Go(func() { _ = r.ListNamespaces(ctx) })
		r.Replace(ctx, memapi.Get(api, pod), drain.Courtesy{Began: now, Resumed: now}, func(next drain.Replacement) {
			if took := time.Since(now); ctx.Err() == nil && (took > 3*time.Second || !next.First) {
				t.Errorf("the first decision came after %v: %+v", took, next)
			}
			cancel()
		})
		calls.Wait()
	})
}
