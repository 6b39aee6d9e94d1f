// Package launch completes a launch hook when its node is Ready. A node that never
// is gets what the hook's owner chose as its default result.
package launch

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/termination"
	"lastcall/internal/trace"
	"lastcall/internal/verify"
)

// lateLook lets a node that is Ready by now count, however late we come.
const lateLook = 5 * time.Second

// Launcher is safe for concurrent use.
type Launcher struct {
	Nodes verify.Nodes
	// Restore takes off the marks that a node had when it went into the warm pool.
	Restore func(context.Context, verify.Request, termination.Hooks, *report.Recorder) (report.Result, error)
}

// Run waits for as long as that is this invocation's to do.
func (l Launcher) Run(ctx context.Context, r verify.Request, hooks termination.Hooks, recorder *report.Recorder) (report.Result, error) {
	n, now := r.First(), time.Now()
	action, err := hooks.Acquire(ctx, n)
	giveUp, handOver, park := drain.Latest(n.Time.Add(r.Settings.LaunchWait), now.Add(lateLook)), termination.HandOverTime(ctx), time.Time{}
	if r.Command == notice.SweepCommand {
		handOver = drain.Earliest(handOver, now.Add(50*time.Second)) // The next sweep comes for it too.
	}
	if action.OutlastsSweep() {
		park = now.Add(r.Settings.ParkAfter)
	}
	limit, reason := drain.Earliest(giveUp, handOver, park), "the instance is going into the warm pool"

	if err == nil && n.Detail != notice.WarmPool {
		reason = "the node is Ready"
		if err = l.awaitReady(ctx, r, recorder, limit); err == nil {
			limit = handOver
			_, err = l.Restore(ctx, r, hooks, recorder)
		}
	}
	if delay := r.Settings.CompletionDelay(); err == nil && delay > 0 {
		limit = handOver
		wait, cancel := context.WithDeadline(ctx, handOver)
		defer cancel()
		err = retry.Sleep(wait, delay)
	}

	switch {
	case err == nil:
		_, err = hooks.Complete(ctx, n)
		return report.Result{Outcome: report.Launched, Reason: reason, Hook: report.HookCompleted}, err
	case errors.Is(err, termination.ErrOutdated):
		return report.Result{}, err
	case limit.Equal(giveUp):
		return report.Result{Outcome: report.Failed, Reason: "the node was not Ready within LaunchWait, so the hook's default result decides"}, nil
	case limit.Equal(park) || r.Command == notice.SweepCommand:
		return report.Result{Outcome: report.Parked, Reason: "the node is not Ready"}, nil
	}
	return report.Result{Outcome: report.HandedOver, Reason: "the node is not Ready", Resume: new(notice.Handover(n.Instance, r.Notices))}, nil
}

func (l Launcher) awaitReady(ctx context.Context, r verify.Request, recorder *report.Recorder, limit time.Time) (err error) {
	ctx, end := trace.Step(ctx, "wait for the node")
	defer func() { end(err) }()
	ctx, cancel := context.WithDeadline(ctx, limit)
	defer cancel()

	var client *cluster.Client
	var node *corev1.Node
	err = retry.Do(ctx, func(ctx context.Context) error {
		return recorder.Retry(ctx, func(ctx context.Context) (err error) {
			client, node, err = l.Nodes.Find(ctx, &r.Instance, false)
			return err
		})
	}, cluster.ErrNoNode)
	if err != nil && !errors.Is(err, cluster.ErrNoNode) || node != nil && kubenode.IsReady(node) {
		return err
	}

	query := cluster.NodesOf(r.Instance.ID)
	if node != nil {
		query.Fields = cluster.NodeNamed(node.Name).Fields
	}
	nodes, stop := cluster.Nodes.Follow(ctx, client, query)
	defer stop()
	return nodes.Until(ctx, func(nodes []*corev1.Node) bool { return slices.ContainsFunc(nodes, kubenode.IsReady) })
}
