package termination

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/feed"
	"lastcall/internal/replace"
	"lastcall/internal/report"
)

const unlisted = "the node's pods to be listed"

// eviction is the evictor, which has a loop of its own, as the phases see it.
type eviction struct {
	evictor     *drain.Evictor
	pods        *feed.Feed[*corev1.Pod]
	attachments *feed.Feed[*storagev1.VolumeAttachment]
	observer    *observer
	replacer    *replace.Replacer
	// drained is closed when the drain is over.
	drained chan struct{}

	// The evictor runs on terms. It closes emptied when only DaemonSet pods are left,
	// and then waits for detached to be closed.
	terms             drain.Terms
	emptied, detached chan struct{}
	// tally is set once the evictor has been closed.
	tally *drain.Tally
}

// observer passes on what the evictor sees.
type observer struct {
	recorder *report.Recorder
	wake     func()
	latest   atomic.Pointer[Progress]
	// exposed holds a stopping pod of each workload that may now be down.
	covered func(*corev1.Pod) bool
	exposed sync.Map
}

func (o *observer) Stopping(pod *corev1.Pod, overridden string) {
	o.recorder.Stopping(pod, overridden)
	if !o.covered(pod) || overridden != "" && metav1.GetControllerOfNoCopy(pod) != nil && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		if _, known := o.exposed.LoadOrStore(drain.WorkloadName(pod), pod); !known {
			o.wake()
		}
	}
}

func (o *observer) Waiting(pod *corev1.Pod, why string) { o.recorder.PodWaiting(pod, why) }

func (o *observer) Blocked(pod *corev1.Pod, budget, why string) {
	o.recorder.Blocked(pod, budget, why)
	o.wake()
}

func (o *observer) Progress(p drain.Progress) {
	p.Reason = cmp.Or(p.Reason, unlisted)
	if old := o.latest.Swap(&p); old.Blocked != p.Blocked {
		o.wake()
	}
}

// podList comes from the server's cache, which is quick. The watch then lists the pods
// again, consistently, before the node can count as clear.
type podList struct {
	pods    []*corev1.Pod
	latency time.Duration
	err     error
}

func (r *run) listCached(ctx context.Context, node string) podList {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	asked := time.Now()
	pods, err := cluster.Pods.List(ctx, r.client, cluster.PodsOn(node).Cached())
	return podList{pods, time.Since(asked), err}
}

func (r *run) openEviction(ctx context.Context, s Snapshot, first podList) *eviction {
	e := &eviction{pods: feed.New[*corev1.Pod](), observer: &observer{recorder: r.recorder, wake: r.calls.wake}}
	e.observer.latest.Store(&Progress{Reason: unlisted})
	e.pods.Replace(first.pods, feed.Stale)
	r.calls.start(ctx, "watch pods", func(ctx context.Context) { cluster.Pods.Watch(ctx, r.client, cluster.PodsOn(s.Node.Name), e.pods) })
	replacer := replace.New(r.client, r.settings)
	replacer.Capacity = replace.CapacityOf(r.deps.Fleet.RecentGroups, r.instance.Cluster)
	replacer.Unmarked = !s.Node.Spec.Unschedulable || r.store.unrecorded || r.store.record.Began.IsZero()
	replacer.Overrides = func(overrides []config.Override) { r.recorder.Overrides(overrides, false) }
	e.replacer, e.observer.covered, e.drained = replacer, replacer.Covered, make(chan struct{})
	r.calls.start(ctx, "list namespaces", func(ctx context.Context) {
		if err := replacer.ListNamespaces(ctx); err != nil && ctx.Err() == nil {
			r.recorder.Log().Warn("annotations of namespaces not read", report.KeyError, err)
		}
	})
	e.evictor = &drain.Evictor{API: r.client, Replacer: replacer, Observer: e.observer, Pods: e.pods, Budgets: r.followBudgets(ctx, first)}
	r.announce(s, func() []*corev1.Pod { return first.pods })
	e.evictor.Open(ctx, first.latency)
	return e
}

// followBudgets reads one namespace if that has all the pods, and otherwise all in one
// call. A pod that turns up in another asks the API for itself.
func (r *run) followBudgets(ctx context.Context, first podList) *feed.Feed[*drain.Budget] {
	namespaces := map[string]bool{}
	for _, pod := range first.pods {
		if r.mustLeave(pod) {
			namespaces[pod.Namespace] = true
		}
	}
	name := metav1.NamespaceAll
	if names := slices.Collect(maps.Keys(namespaces)); len(names) == 1 {
		name = names[0]
	} else if len(names) == 0 && first.err == nil {
		name = metav1.NamespaceDefault
	}
	return r.follow(ctx, cluster.Budgets, cluster.Query[*drain.Budget]{Shared: "budgets in " + name, Namespace: name, Quick: true})
}

// follow shares a watch until the run ends.
func (r *run) follow[T cluster.Object](ctx context.Context, resource cluster.Resource[T], q cluster.Query[T]) *feed.Feed[T] {
	f, stop := resource.Follow(ctx, r.client, q)
	r.calls.start(ctx, "watch "+q.Shared, func(ctx context.Context) { <-ctx.Done(); stop() })
	return f
}

// run starts the evictor again whenever the terms change: that is how an earlier
// deadline takes effect. Evictions under way go on.
func (e *eviction) run(ctx context.Context, c *calls, schedule drain.Schedule) Progress {
	if e.emptied == nil || e.terms != schedule.Terms {
		c.stop("evict")
		e.terms, e.emptied, e.detached = schedule.Terms, make(chan struct{}), make(chan struct{})
	}
	emptied, detached := e.emptied, e.detached
	c.start(ctx, "evict", func(ctx context.Context) {
		_ = e.evictor.Run(ctx, schedule, func(ctx context.Context) { // It fails only when ctx ends.
			close(emptied)
			c.wake()
			select {
			case <-detached:
			case <-ctx.Done():
			}
		})
	})
	if isClosed(emptied) {
		return done
	}
	return *e.observer.latest.Load()
}

func (e *eviction) finish(c *calls) Progress {
	if !isClosed(e.detached) {
		close(e.detached)
	}
	if _, clear := c.result[any]("evict"); clear {
		return done
	}
	return *e.observer.latest.Load()
}

// closeEviction gives the evictions under way some patience, and returns what became of the pods.
func (r *run) closeEviction(patience time.Duration) drain.Tally {
	e := r.eviction
	if e == nil {
		return drain.Tally{}
	}
	if e.tally == nil {
		r.calls.stop("evict")
		e.tally = new(e.evictor.Close(patience))
	}
	return *e.tally
}
