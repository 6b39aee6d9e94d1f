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
	// relief is how long before its end a watcher starts the next.
	relief = 45 * time.Second
	// retryAfter spaces the attempts at a drain that ends at once.
	retryAfter = 5 * time.Second
)

// carrier serves requests as they turn up, each instance's one at a time.
type carrier struct {
	serve func(context.Context, []verify.Request) ([]report.Result, error)
	all   sync.WaitGroup

	mu sync.Mutex
	// free is when an instance may be served again, or zero while it is.
	free    map[string]time.Time
	running int
	results []report.Result
}

func (s Sweeper) carrier() *carrier { return &carrier{serve: s.Serve, free: map[string]time.Time{}} }

func (c *carrier) has(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	free, known := c.free[id]
	return known && (free.IsZero() || time.Now().Before(free))
}

func (c *carrier) busy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.running > 0
}

func (c *carrier) start(ctx context.Context, r verify.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.free[r.Instance.ID], c.running = time.Time{}, c.running+1
	c.all.Go(func() {
		results, _ := c.serve(ctx, []verify.Request{r}) // Each result has its error.
		c.mu.Lock()
		defer c.mu.Unlock()
		c.free[r.Instance.ID], c.running, c.results = time.Now().Add(retryAfter), c.running-1, append(c.results, results...)
		// A dry run leaves no record to show that its warning has been seen to.
		if r.Command == notice.Adopt && len(results) == 1 && results[0].Outcome == report.Planned {
			c.free[r.Instance.ID] = time.Time{}
		}
	})
}

func (c *carrier) wait() []report.Result {
	c.all.Wait()
	return c.results
}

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
	relieveAt := reliefTime(ctx)
	for retry.Sleep(ctx, watcherIdle) == nil && c.busy() {
		if time.Now().After(relieveAt) && s.Resume(ctx, notice.Event{Command: notice.Watch}) == nil {
			break
		}
	}
	stop()
	all.Wait()
	result.Instances = c.wait()
	return result
}

// reliefTime is when an invocation stops taking on drains.
func reliefTime(ctx context.Context) time.Time {
	deadline, _ := ctx.Deadline()
	return deadline.Add(-min(relief, time.Until(deadline)/2))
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
