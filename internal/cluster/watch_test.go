package cluster_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lastcall/internal/cluster"
	"lastcall/internal/feed"
	"lastcall/internal/lab/memapi"
	"lastcall/internal/retry"
)

func podOn(node, name string) *corev1.Pod {
	return &corev1.Pod{Namespace: "default", Name: name, Spec: corev1.PodSpec{NodeName: node}}
}

func followPods(t *testing.T, api *memapi.API, q cluster.Query[*corev1.Pod]) *feed.Feed[*corev1.Pod] {
	pods, stop := cluster.Pods.Follow(t.Context(), api.Client("demo"), q)
	t.Cleanup(stop)
	return pods
}

func expectPods(t *testing.T, pods *feed.Feed[*corev1.Pod], state feed.State, want string) {
	t.Helper()
	synctest.Wait()
	view := pods.View()
	var names []string
	for _, pod := range view.Items {
		names = append(names, pod.Name)
	}
	slices.Sort(names)
	if got := strings.Join(names, " "); got != want || view.State != state {
		t.Fatalf("got %q in state %d (%v), want %q in state %d", got, view.State, view.Err, want, state)
	}
}

func TestAWatchFollowsWhatItSelects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := memapi.New(podOn("n", "a"), podOn("other", "b"), podOn("n", "unwanted"))
		q := cluster.PodsOn("n")
		q.Labels, q.Keep = "!hidden", func(p *corev1.Pod) bool { return p.Name != "unwanted" }
		pods := followPods(t, api, q)
		expectPods(t, pods, feed.Live, "a")
		api.Put(podOn("n", "c"), podOn("n", "d"), podOn("other", "e"), podOn("n", "unwanted"))
		expectPods(t, pods, feed.Live, "a c d")
		api.Remove(podOn("n", "a"))
		memapi.Edit(api, podOn("n", "c"), func(p *corev1.Pod) { p.Labels = map[string]string{"hidden": ""} })
		expectPods(t, pods, feed.Live, "d")
		time.Sleep(48 * time.Hour)
		if calls := api.Calls("", ""); len(calls) != 2 {
			t.Errorf("want one list and one watch, got %v", calls)
		}
	})
}

func TestABrokenWatchIsStaleUntilItListsAgain(t *testing.T) {
	for name, end := range map[string]func(*memapi.API){"closed": (*memapi.API).EndWatches, "expired": (*memapi.API).ExpireWatches} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := memapi.New(podOn("n", "a"))
				pods := followPods(t, api, cluster.PodsOn("n"))
				expectPods(t, pods, feed.Live, "a")
				api.SetFault(memapi.Hang)
				end(api)
				api.Remove(podOn("n", "a"))
				api.Put(podOn("n", "b"))
				expectPods(t, pods, feed.Stale, "a")
				if err := pods.View().Err; err == nil || apierrors.IsResourceExpired(err) != (name == "expired") {
					t.Errorf("stale because of %v", err)
				}
				time.Sleep(time.Minute)
				expectPods(t, pods, feed.Stale, "a")
				api.SetFault(nil)
				time.Sleep(15 * time.Second)
				expectPods(t, pods, feed.Live, "b")
			})
		})
	}
}

func TestAListInPagesLosesNoChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := memapi.New()
		for i := range 1001 {
			api.Put(podOn("n", strconv.Itoa(i)))
		}
		api.SetFault(func(_ context.Context, c memapi.Call) error {
			if c.Query.Has("continue") {
				api.Remove(podOn("n", "0"))
			}
			return nil
		})
		pods := followPods(t, api, cluster.PodsOn("n"))
		synctest.Wait()
		if got, lists := len(pods.View().Items), len(api.Calls("list", "pods")); got != 1000 || lists != 3 {
			t.Errorf("got %d pods in %d pages, want 1000 in 3", got, lists)
		}
	})
}

func TestAWatchBacksOffAndForgetsOldFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := memapi.New(podOn("n", "a"))
		api.SetFault(memapi.Fail(errors.New("connection refused")))
		pods := followPods(t, api, cluster.PodsOn("n"))
		time.Sleep(time.Minute)
		expectPods(t, pods, feed.Stale, "")
		lists := api.Calls("list", "pods")
		first, last := lists[1].At.Sub(lists[0].At), lists[len(lists)-1].At.Sub(lists[len(lists)-2].At)
		if first > 100*time.Millisecond || last < time.Second || last > 4*time.Second {
			t.Errorf("the first pause is %s and the last %s", first, last)
		}
		api.SetFault(nil)
		time.Sleep(time.Minute)
		api.EndWatches()
		time.Sleep(100 * time.Millisecond)
		expectPods(t, pods, feed.Live, "a")
	})
}

func TestASharedWatchLastsUntilItsLastFollowerStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := memapi.New()
		c, q := api.Client("demo"), cluster.Query[*corev1.Pod]{Shared: "all pods"}
		ctx, cancel := context.WithCancel(t.Context())
		_, stopFirst := cluster.Pods.Follow(ctx, c, q)
		pods, stopSecond := cluster.Pods.Follow(t.Context(), c, q)
		expectPods(t, pods, feed.Live, "")
		cancel()
		stopFirst()
		api.Put(podOn("n", "a"))
		expectPods(t, pods, feed.Live, "a")
		stopSecond()
		synctest.Wait()
		if opened := len(api.Calls("watch", "pods")); opened != 1 || api.Watches() != 0 {
			t.Errorf("%d watches were opened, and %d are open", opened, api.Watches())
		}
		api.Put(podOn("n", "b"))
		pods, stop := cluster.Pods.Follow(t.Context(), c, q)
		defer stop()
		expectPods(t, pods, feed.Live, "a b")
	})
}

func TestARetriedCallWaitsOutRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := memapi.New(podOn("n", "a"))
		c, began := api.Client("demo"), time.Now()
		api.SetFault(memapi.Fail(apierrors.NewTooManyRequests("busy", 7)))
		time.AfterFunc(time.Second, func() { api.SetFault(nil) })
		err := retry.Do(t.Context(), func(ctx context.Context) error {
			_, err := cluster.Pods.List(ctx, c, cluster.PodsOn("n"))
			return err
		})
		if took := time.Since(began); err != nil || took.Truncate(time.Second) != 7*time.Second {
			t.Errorf("after %s: %v", took, err)
		}
	})
}
