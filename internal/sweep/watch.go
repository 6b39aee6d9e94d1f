package sweep

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/feed"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/verify"
)

const (
	// lookEvery bounds how often a watcher reads the records, however often they change.
	lookEvery = 200 * time.Millisecond
	// watcherIdle is how long a watcher with no drains stays for more.
	watcherIdle = time.Second
)

// Watch is the watcher. It takes every drain that has been offered, parked or abandoned,
// and all that an older watcher has, and ends when it has none left.
func (s Sweeper) Watch(ctx context.Context, invocation string) Result {
	ask, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	names, err := s.Clusters.Names(ask)
	result := Result{Outcome: "watched", DryRun: s.DryRun, Clusters: len(names)}
	if err != nil {
		s.Report.Log(ctx).Error("sweep incomplete", report.KeyError, err)
		result.Errors = []string{err.Error()}
	}

	c := s.carrier()
	looking, stop := context.WithCancel(ctx)
	var all, first sync.WaitGroup
	for _, name := range names {
		first.Add(1)
		all.Go(func() {
			s.watchCluster(looking, name, invocation, func(r verify.Request) { c.start(ctx, r) }, c.has, sync.OnceFunc(first.Done))
		})
	}
	first.Wait()
	s.awaitEnd(ctx, c)
	stop()
	all.Wait()
	result.Instances = c.wait()
	return result
}

// awaitEnd returns when the watcher has had no drain for a moment, or has started the next watcher.
func (s Sweeper) awaitEnd(ctx context.Context, c *carrier) {
	for idle, relieve := time.After(watcherIdle), time.After(time.Until(reliefTime(ctx))); ctx.Err() == nil; {
		select {
		case <-c.emptied:
			idle = time.After(watcherIdle)
		case <-idle:
			if !c.busy() {
				return
			}
		case <-relieve:
			if relieve = time.After(time.Second); c.busy() && s.Resume(ctx, notice.Event{Command: notice.Watch}) == nil {
				return
			}
		case <-ctx.Done():
		}
	}
}

// watchCluster calls looked once it has had a first look, or has given up waiting for one.
func (s Sweeper) watchCluster(ctx context.Context, name, invocation string, start func(verify.Request), has func(string) bool, looked func()) {
	defer looked()
	defer time.AfterFunc(askTimeout, looked).Stop()
	var client *cluster.Client
	if retry.Do(ctx, func(ctx context.Context) (err error) {
		client, err = s.Clusters.Client(ctx, name)
		return err
	}, cluster.ErrNoCluster, cluster.ErrNoEndpoint) != nil {
		return
	}
	marked, stop := cluster.Nodes.Follow(ctx, client, cluster.Marked())
	defer stop()
	for ctx.Err() == nil {
		view, wanted := marked.View(), map[string]*corev1.Node{}
		for _, node := range view.Items {
			if id := kubenode.InstanceOf(node); !has(id) && s.wantsWatching(node, invocation, time.Now()) {
				wanted[id] = node
			}
		}
		instances, err := s.describe(ctx, slices.Collect(maps.Keys(wanted)))
		for id, node := range wanted {
			start(verify.Request{Instance: instances[id], Described: err == nil, Command: notice.Watch, Cluster: name, Marked: node})
		}
		if view.State == feed.Live {
			looked()
		}
		select {
		case <-view.Changed:
			_ = retry.Sleep(ctx, lookEvery) // The loop sees the end of ctx.
		case <-time.After(retryAfter): // A lease lapses without a write.
		case <-ctx.Done():
		}
	}
}

// wantsWatching leaves out a node that could stay and waits for its slot: the one ahead resumes it.
func (s Sweeper) wantsWatching(node *corev1.Node, invocation string, now time.Time) bool {
	rec, _ := record.Read(node)
	v := rec.Decide(node, s.Settings, now)
	left := rec.Lease.Owner != "" && !rec.Lease.KeptFrom(invocation, now)
	return left && (!v.Voluntary() || !rec.Began.IsZero() || rec.Paused) && s.wrote(node)
}
