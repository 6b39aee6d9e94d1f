// Package sweep finds the work that no invocation is doing, from what AWS and the nodes'
// records say, and so makes up for lost events, parked drains and dead invocations.
package sweep

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/fleet"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
	"lastcall/internal/verify"
)

const askTimeout = 5 * time.Second

// Fleet is what EC2 and Auto Scaling know.
type Fleet interface {
	GroupsWithWarmPools(context.Context) ([]fleet.Group, error)
	Instances(ctx context.Context, ids []string) (map[string]fleet.Instance, error)
	Tagged(ctx context.Context, ids []string) (map[string]fleet.Instance, error)
	Judge(context.Context, fleet.Instance) (fleet.Instance, error)
	Sources() map[notice.Kind]fleet.Source
	Listed(ctx context.Context, kind notice.Kind, id string) ([]notice.Notice, error)
	RecentGroup(ctx context.Context, name string, withMembers bool, maxAge time.Duration) (fleet.Group, error)
	RecentGroups(context.Context) ([]fleet.Group, error)
	Warnings(context.Context) ([]notice.Notice, error)
	Orphans(ctx context.Context, due time.Time) ([]fleet.Instance, error)
}

// Clusters are those that the stack serves.
type Clusters interface {
	Tags(ctx context.Context, name string, maxAge time.Duration) (map[string]string, error)
	Names(context.Context) ([]string, error)
	Client(ctx context.Context, name string) (*cluster.Client, error)
}

// Sweeper is safe for concurrent use.
type Sweeper struct {
	Settings config.Settings
	Function string
	DryRun   bool
	Fleet    Fleet
	Clusters Clusters
	Report   *report.Reporter
	// Serve sees to the instances inside this invocation: fifty parked drains take one place of concurrency.
	Serve func(context.Context, []verify.Request) ([]report.Result, error)
	// Resume starts another invocation.
	Resume func(context.Context, notice.Event) error
	// AddHooks returns those of the cluster's groups that it gave a hook.
	AddHooks func(ctx context.Context, cluster string, groups map[string]fleet.Group) ([]string, error)
}

// Result is the answer to the sweep.
type Result struct {
	Outcome    string          `json:"outcome"`
	DryRun     bool            `json:"dryRun,omitempty"`
	Clusters   int             `json:"clusters"`
	Instances  []report.Result `json:"instances,omitempty"`
	HooksAdded []string        `json:"hooksAdded,omitempty"`
	Errors     []string        `json:"errors,omitempty"`
}

// Run never fails, because the next sweep is a better retry than Lambda's.
func (s Sweeper) Run(ctx context.Context) Result {
	ctx, end := trace.Step(ctx, "sweep")
	defer end(nil)
	s.Report.Count(report.Sweeps, 1)

	var mu sync.Mutex
	result := Result{Outcome: "swept", DryRun: s.DryRun}
	add := func(instances []report.Result, hooks []string, err error) {
		mu.Lock()
		defer mu.Unlock()
		result.Instances, result.HooksAdded = append(result.Instances, instances...), append(result.HooksAdded, hooks...)
		if err != nil {
			s.Report.Log(ctx).Error("sweep incomplete", report.KeyError, err)
			result.Errors = append(result.Errors, err.Error())
		}
	}

	var all sync.WaitGroup
	inv := sync.OnceValue(func() inventory { return s.inventory(ctx) })
	started := map[string]bool{}
	start := func(names []string, err error) {
		add(nil, nil, err)
		for _, name := range names {
			if !started[name] {
				started[name] = true
				all.Go(func() { add(s.sweepCluster(ctx, name, inv)) })
			}
		}
	}
	all.Go(func() { inv() })
	all.Go(func() { add(nil, nil, s.reportOrphans(ctx, inv)) })
	ask, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	start(s.Clusters.Names(ask))
	// A hook must not lapse because EKS has not listed its cluster.
	start(inv().clusters(), inv().err)
	all.Wait()
	result.Clusters = len(started)
	return result
}

func (s Sweeper) sweepCluster(ctx context.Context, name string, inventoried func() inventory) (results []report.Result, added []string, err error) {
	client, marked, unreachable := s.marked(ctx, name)
	if unreachable != nil && !errors.Is(unreachable, cluster.ErrNoCluster) && !errors.Is(unreachable, cluster.ErrNoEndpoint) {
		s.Report.Unreachable(s.Report.Log(ctx).With(report.KeyCluster, name), unreachable)
	}
	inv := inventoried()
	requests, err := s.requests(ctx, name, client, marked, inv)

	var adding sync.WaitGroup
	var addErr error
	if unreachable != nil {
		// Only a hook or a spot warning gains from a request that cannot get in yet.
		requests = slices.DeleteFunc(requests, func(r verify.Request) bool { return !inv.atHook(r.Instance.ID) && r.First().Kind != notice.Spot })
	} else {
		adding.Go(func() { added, addErr = s.AddHooks(ctx, name, inv.groups) })
	}
	results, _ = s.Serve(ctx, requests) // Each result has its error.
	adding.Wait()
	return results, added, errors.Join(unreachable, err, addErr)
}

// marked returns the cluster's nodes that Lastcall has marked, by instance.
func (s Sweeper) marked(ctx context.Context, name string) (client *cluster.Client, byInstance map[string]*corev1.Node, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	byInstance = map[string]*corev1.Node{}
	err = retry.Do(ctx, func(ctx context.Context) (err error) {
		if client, err = s.Clusters.Client(ctx, name); err != nil {
			return err
		}
		for _, query := range []cluster.Query[*corev1.Node]{cluster.BareCordoned(), cluster.Unlabelled(), cluster.Marked()} {
			nodes, err := cluster.Nodes.List(ctx, client, query.Cached())
			if err != nil {
				return err
			}
			for _, node := range nodes {
				byInstance[kubenode.InstanceOf(node)] = node
			}
		}
		return nil
	}, cluster.ErrNoCluster, cluster.ErrNoEndpoint)
	return client, byInstance, err
}
