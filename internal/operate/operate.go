// Package operate answers the lastcall command: it shows drains, finds nodes, and
// starts, undoes and pauses drains. No answer waits for a drain.
package operate

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/notice"
	"lastcall/internal/operate/wire"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
	"lastcall/internal/verify"
	"lastcall/internal/version"
)

const (
	// timeLimit gets the answer out before the AWS CLI stops waiting, at 60 s.
	timeLimit = 50 * time.Second
	// clusterLimit is how long a broken cluster keeps the others' answer back.
	clusterLimit = 15 * time.Second
)

// briefly rides out a connection that died while the sandbox was frozen.
var briefly = retry.Policy{Min: 100 * time.Millisecond, Max: 400 * time.Millisecond, Tries: 3}

// Clusters are those that the stack serves.
type Clusters interface {
	Names(context.Context) ([]string, error)
	Client(ctx context.Context, name string) (*cluster.Client, error)
}

// Operator is safe for concurrent use.
type Operator struct {
	Settings config.Settings
	// DryRun says why the stack writes nothing, or is empty.
	DryRun   string
	Verifier verify.Verifier
	Clusters Clusters
	Report   *report.Reporter
	// Resume starts an invocation, and does not wait for it.
	Resume func(context.Context, notice.Event) error
}

// Run answers an event whose command is an operator's.
func (o Operator) Run(ctx context.Context, event notice.Event) (answer any, err error) {
	ctx, end := trace.Step(ctx, string(event.Command))
	defer func() { end(err) }()
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()

	ref := wire.Ref{Cluster: event.Cluster, Node: event.Node, Instance: event.Instance}
	switch event.Command {
	case wire.VersionCommand:
		return wire.Version{Version: version.Version, DryRun: o.DryRun}, nil
	case wire.StatusCommand:
		return o.status(ctx, ref), nil
	case wire.FindCommand:
		return o.find(ctx, ref), nil
	}
	return o.change(ctx, event.Command, ref)
}

// gather reads the clusters at once: all that the stack serves, or only the one named.
// A cluster that does not exist has nothing, and is no problem.
func gather[T any](ctx context.Context, clusters Clusters, only string, read func(context.Context, *cluster.Client) ([]T, error)) (all []T, asked int, problems []wire.Problem) {
	names, err := clusters.Names(ctx)
	if err != nil {
		problems = append(problems, wire.Problem{Error: clip(err.Error())})
	}
	names = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return only != "" && name != only })

	ctx, cancel := context.WithTimeout(ctx, clusterLimit)
	defer cancel()
	found, errs := make([][]T, len(names)), make([]error, len(names))
	var reading sync.WaitGroup
	for i, name := range names {
		reading.Go(func() {
			errs[i] = briefly.Do(ctx, func(ctx context.Context) error {
				client, err := clusters.Client(ctx, name)
				if err == nil {
					found[i], err = read(ctx, client)
				}
				return err
			}, cluster.ErrNoCluster, cluster.ErrNoEndpoint)
		})
	}
	reading.Wait()
	for i, err := range errs {
		if err != nil && !errors.Is(err, cluster.ErrNoCluster) && !errors.Is(err, cluster.ErrNoEndpoint) {
			problems = append(problems, wire.Problem{Cluster: names[i], Error: clip(err.Error())})
		}
	}
	return slices.Concat(found...), len(names), problems
}
