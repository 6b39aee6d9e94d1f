package handler

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/notice"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
)

const neverReady = "the node was not Ready within LaunchWait, so the hook's default result decides"

// launch completes a launch hook when the node is Ready. One that never is gets
// what the hook's owner chose as its default result.
func (j *job) launch(ctx context.Context) (result report.Result, err error) {
	n, action := j.first(), *j.knownHook()
	beating, stopBeating := context.WithCancel(j.last)
	var heart sync.WaitGroup
	defer heart.Wait()
	defer stopBeating()
	heart.Go(func() { _ = j.keepAlive(beating, action) }) // Completing a hook that is over does no harm.

	result = report.Result{Outcome: report.Launched, Reason: "the instance is going into the warm pool"}
	if n.Detail != notice.WarmPool {
		if err = j.awaitReady(ctx, n.Time.Add(j.settings.LaunchWait), outlastsSweep(&action)); err == nil {
			// A node from the warm pool still has the marks that it left with.
			result.Reason = "the node is Ready"
			j.setHook(nil)
			_, err = j.attend(ctx)
		}
	}
	if err == nil {
		err = retry.Sleep(ctx, j.completionDelay())
	}

	switch {
	case err == nil:
		result.Hook, err = j.complete(action)
		return result, err
	case errors.Is(err, errWaitedOut):
		return report.Result{Outcome: report.Failed, Reason: neverReady}, nil
	}
	heart.Go(func() { j.beat(action) })
	if errors.Is(err, errIdle) || j.command == notice.SweepCommand {
		return report.Result{Outcome: report.Parked, Reason: "the node is not Ready; the sweep will look again", Hook: report.HookKeptAlive}, nil
	}
	result = report.Result{Outcome: report.HandedOver, Reason: "the node is not Ready; a new invocation carries on", Hook: report.HookKeptAlive}
	return result, j.handOver(j.last, n.Instance, j.notices)
}

func (j *job) awaitReady(ctx context.Context, limit time.Time, mayPark bool) (err error) {
	ctx, end := trace.Step(ctx, "wait for the node")
	defer func() { end(err) }()
	// A node that is Ready by now counts, however late we come.
	wait, cause := max(time.Until(limit), askTimeout), errWaitedOut
	if mayPark && j.settings.ParkAfter < wait {
		wait, cause = j.settings.ParkAfter, errIdle
	}
	ctx, cancel := context.WithTimeoutCause(ctx, wait, cause)
	defer cancel()

	var client *cluster.Client
	var node *corev1.Node
	err = retry.Do(ctx, func(ctx context.Context) (err error) {
		if client, node, err = j.find(ctx, false); errors.Is(err, cluster.ErrNoNode) {
			return nil
		}
		j.complain(ctx, err)
		return err
	})
	if err != nil || node != nil && cluster.IsReady(node) {
		return err
	}

	query := cluster.NodesOf(j.instance.ID)
	if node != nil {
		query.Fields = cluster.NodeNamed(node.Name).Fields
	}
	nodes, stop := cluster.Nodes.Follow(ctx, client, query)
	defer stop()
	return nodes.Until(ctx, func(nodes []*corev1.Node) bool { return slices.ContainsFunc(nodes, cluster.IsReady) })
}
