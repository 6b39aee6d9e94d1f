package operate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/operate/wire"
	"lastcall/internal/record"
)

// maxDrainBytes leaves room in Lambda's answer of 6 MB for the problems.
const maxDrainBytes = 5 << 20

// status makes one listing of each cluster, from the API server's cache. One node is read
// consistently, since the command that follows it must not see an earlier drain's end.
func (o Operator) status(ctx context.Context, only wire.Ref) wire.Status {
	query := cluster.Marked().Cached()
	if only.Instance != "" {
		query.Labels = kubenode.MarkLabel + "=" + only.Instance
	}
	if only.Node != "" {
		query.Fields, query.Quick = cluster.NodeNamed(only.Node).Fields, false
	}
	drains, asked, problems := gather(ctx, o.Clusters, only.Cluster, func(ctx context.Context, client *cluster.Client) (drains []wire.Drain, err error) {
		nodes, err := cluster.Nodes.List(ctx, client, query)
		for _, node := range nodes {
			// A kubelet can give its own node any instance's label.
			if d := describe(client.Name, node, o.Settings, time.Now()); only.Instance == "" || d.Instance == only.Instance {
				drains = append(drains, d)
			}
		}
		return drains, err
	})
	kept := fit(drains, maxDrainBytes)
	return wire.Status{Clusters: asked, Drains: kept, LeftOff: len(drains) - len(kept), Problems: problems}
}

// describe takes the state from what invocations wrote, and so holds whatever settings they had.
func describe(clusterName string, node *corev1.Node, s config.Settings, now time.Time) wire.Drain {
	d := wire.Drain{Ref: refTo(clusterName, node), State: wire.Unreadable, Waiting: "the sweep, since the node has no record"}
	r, err := record.Read(node)
	if err != nil {
		d.Waiting = clip("the sweep: " + err.Error())
	}
	if len(r.Notices) == 0 {
		return d
	}

	v := r.Decide(node, s, now)
	cause := v.Cause
	if cause.Kind == "" {
		cause = r.Notices[0]
	}
	_, d.Manual = r.Notice(notice.Manual)
	d.Group, d.Notice, d.Since, d.Waiting = clip(r.Group), string(cause.Kind), cause.Time, ""
	d.Paused = r.Paused || v.Paused != "" // Only the record knows of a tag, and only the node of a new annotation.
	d.Deadline, d.Firm = cmp.Or(v.Terms.Deadline, cause.Start), v.Terms.Firm
	switch held := r.Lease.Owner != ""; {
	case !held && r.Settled == "":
		d.State = wire.Announced
	case !held && r.Began.IsZero():
		d.State = wire.Cordoned
	case !held && r.PodsLeft > 0:
		d.State, d.PodsLeft = wire.Incomplete, r.PodsLeft
	case !held:
		d.State = wire.Drained
	case d.Paused:
		d.State = wire.Paused
	case r.Began.IsZero():
		d.State = wire.Queued
	default:
		d.State = wire.Draining
	}
	if d.State.Unfinished() {
		d.PodsLeft, d.Waiting = r.PodsLeft, clip(r.Waiting)
		switch {
		case !r.Lease.Valid(now):
			d.Waiting = "the sweep, since no invocation has the drain"
		case d.Waiting == "" && v.Paused != "":
			d.Waiting = "the operator: " + v.Paused
		}
	}
	return d
}

// fit sorts the drains, the most pressing first, and returns as many as take size bytes in the answer.
func fit(drains []wire.Drain, size int) []wire.Drain {
	rank := func(d wire.Drain) int {
		switch {
		case !d.State.Unfinished():
			return 2
		case d.Deadline.IsZero():
			return 1
		}
		return 0
	}
	slices.SortFunc(drains, func(a, b wire.Drain) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.Deadline.Compare(b.Deadline), cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Node, b.Node))
	})
	const margin = "    " // The handler indents the answer.
	kept := []wire.Drain{}
	for _, d := range drains {
		text, err := json.MarshalIndent(d, margin, "  ")
		if size -= len(margin) + len(text) + len(",\n"); size < 0 {
			break
		}
		if err == nil { // A kubelet can write a time that JSON cannot.
			kept = append(kept, d)
		}
	}
	return kept
}

func refTo(clusterName string, node *corev1.Node) wire.Ref {
	return wire.Ref{Cluster: clusterName, Node: node.Name, Instance: kubenode.InstanceOf(node)}
}

func clip(text string) string { return fmt.Sprintf("%.400s", text) }
