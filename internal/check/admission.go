package check

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lastcall/internal/cluster"
	"lastcall/internal/notice"
	"lastcall/internal/record"
)

// inspectMarks asks admission, by a dry run, whether a node of ours could be marked for a drain.
func (r *run) inspectMarks(ctx context.Context, client *cluster.Client, nodes []node) {
	i := slices.IndexFunc(nodes, func(n node) bool { return n.oursIn(client.Name) })
	if i < 0 {
		return
	}
	_, err := retryCall(ctx, func() (*corev1.Node, error) {
		node, err := cluster.Nodes.Get(ctx, client, "", nodes[i].name)
		if err != nil {
			return nil, err
		}
		now := time.Now()
		drain := record.Record{Began: now, Notices: []notice.Notice{notice.Interruption(nodes[i].instance, "terminate", now)}}
		return node, client.TryUpdateNode(ctx, node, drain.Apply(node, r.stack.Settings, "", now))
	})
	if cluster.IsDenied(err) {
		r.add(client.Name, Finding{
			Severity: Warning, Rule: "admission", Subject: "cluster " + client.Name,
			Problem: "A drain does without the marks that admission refuses: " + err.Error(),
			Fix:     "Exempt the group lastcall from that policy, or turn the mark off with TaintNode or ExcludeFromLoadBalancers.",
		})
	} else if !apierrors.IsNotFound(err) {
		r.unchecked(ctx, client.Name, "admission policies", err)
	}
}

// inspectLaterRights finds an rbac.yaml of an earlier release.
func (r *run) inspectLaterRights(ctx context.Context, client *cluster.Client) {
	lacking, err := denied(ctx, client, "", laterRights)
	if r.unchecked(ctx, client.Name, "rights", err); len(lacking) > 0 {
		r.add(client.Name, Finding{
			Severity: Warning, Rule: "old-rbac", Subject: "cluster " + client.Name,
			Problem: "Its roles are those of an earlier release. Drains work as they did, but the function may not: " + strings.Join(lacking, ", ") + ".",
			Fix:     "Apply the roles of this version in that cluster.", Command: "kubectl apply -f functions/drainer/rbac.yaml",
		})
	}
}
