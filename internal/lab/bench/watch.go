package main

import (
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	toolswatch "k8s.io/client-go/tools/watch"

	"lastcall/internal/lab"
)

// A step is a count from its time on.
type step struct {
	time  time.Time
	count int
}

// A gauge is the history of sums over a watch's objects, by key, as seen from outside the drainer.
type gauge struct {
	mu     sync.Mutex
	steps  map[string][]step
	broken error
}

// follow runs until the context of the watch ends. An object's key must not change.
func follow[T metav1.Object](w watch.Interface, count func(T) (key string, n int)) *gauge {
	g := &gauge{steps: map[string][]step{}}
	go func() {
		counts, totals := map[string]int{}, map[string]int{}
		for event := range w.ResultChan() {
			object, ok := event.Object.(T)
			if !ok {
				break
			}
			key, n := count(object)
			if event.Type == watch.Deleted {
				n = 0
			}
			change := n - counts[object.GetName()]
			if change == 0 {
				continue
			}
			totals[key] += change
			counts[object.GetName()] = n
			g.mu.Lock()
			g.steps[key] = append(g.steps[key], step{time.Now(), totals[key]})
			g.mu.Unlock()
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		g.broken = errors.New("the benchmark's own watch ended early")
	}()
	return g
}

// since returns the steps from start until now, with one at each end.
func (g *gauge) since(key string, start time.Time) []step {
	g.mu.Lock()
	defer g.mu.Unlock()
	check(g.broken)
	steps := []step{{time: start}}
	for _, s := range g.steps[key] {
		if s.time.After(start) {
			steps = append(steps, s)
		} else {
			steps[0].count = s.count
		}
	}
	return append(steps, step{time.Now(), steps[len(steps)-1].count})
}

func (g *gauge) now(key string) int { return g.since(key, time.Now())[0].count }

// integrate sums a weight of the count over time, in seconds.
func integrate(steps []step, weight func(count int) int) (total float64) {
	for i, s := range steps[:len(steps)-1] {
		total += float64(weight(s.count)) * steps[i+1].time.Sub(s.time).Seconds()
	}
	return total
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func count[T any](all []T, matches func(T) bool) (n int) {
	for _, v := range all {
		n += oneIf(matches(v))
	}
	return n
}

// watchPods lasts as long as the trial.
func (t *trial) watchPods() watch.Interface {
	return must(t.Client.CoreV1().Pods(t.Namespace).Watch(t.alive, everything))
}

// awaitCount waits until a gauge with no keys has changed to n, and says when it first did.
func (t *trial) awaitCount(what string, g *gauge, n int) (at time.Time) {
	t.Await(what, func() bool {
		steps := g.since("", time.Time{})
		changes := steps[1 : len(steps)-1]
		i := slices.IndexFunc(changes, func(s step) bool { return s.count == n })
		if i >= 0 {
			at = changes[i].time
		}
		return i >= 0
	})
	return at
}

// watchCordons returns a function that waits until all the nodes have been cordoned, and says when that was.
func (t *trial) watchCordons(nodes []*lab.Node) func() time.Time {
	api := t.Client.CoreV1().Nodes()
	// In a storm the server drops a watcher that falls behind, so this one resumes.
	from := must(api.List(t.ctx, metav1.ListOptions{Limit: 1})).ResourceVersion
	changes := must(toolswatch.NewRetryWatcherWithContext(t.alive, from, &cache.ListWatch{WatchFuncWithContext: api.Watch}))
	ours := map[string]bool{}
	for _, node := range nodes {
		ours[node.Name] = true
	}
	cordoned := follow(changes, func(n *corev1.Node) (string, int) { return "", oneIf(ours[n.Name] && n.Spec.Unschedulable) })
	return func() time.Time { return t.awaitCount("the cordon", cordoned, len(nodes)) }
}
