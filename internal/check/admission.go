package check

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lastcall/internal/cluster"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/retry"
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
		fix := "Exempt the group lastcall from that policy, or turn the mark off with TaintNode or ExcludeFromLoadBalancers."
		if deniedByOurPolicy(err) {
			fix = "Apply the rbac.yaml of this version. If a mutating webhook changes nodes, exempt the group lastcall from it, or list its keys in that file's webhookKeys."
		}
		r.add(client.Name, Finding{
			Severity: Warning, Rule: "admission", Subject: "cluster " + client.Name,
			Problem: "A drain does without the marks that admission refuses: " + err.Error(),
			Fix:     fix,
		})
	} else if !apierrors.IsNotFound(err) {
		r.unchecked(ctx, client.Name, "admission policies", err)
	}
}

// policyDelay covers the second or so in which an API server has yet to load a new policy.
var policyDelay = retry.Policy{Min: time.Second, Max: time.Second, Tries: 4}

var errAccepted = errors.New("the patch was accepted")

func deniedByOurPolicy(err error) bool {
	return cluster.IsDenied(err) && strings.Contains(err.Error(), "ValidatingAdmissionPolicy 'lastcall'")
}

// inspectConfinement looks for the right to patch every pod without rbac.yaml's
// policy. It tries a patch that the policy refuses, as a dry run. Unlike reading
// the policy, that needs no further right and shows that it is in force.
func (r *run) inspectConfinement(ctx context.Context, client *cluster.Client) {
	lacking, err := retryCall(ctx, func() ([]string, error) { return denied(ctx, client, "", patchPods) })
	if err == nil && len(lacking) == 0 {
		err = policyDelay.Do(ctx, func(ctx context.Context) error { return tryForeignLabel(ctx, client) })
	}
	f := Finding{
		Severity: Error, Rule: "unconfined", Subject: "cluster " + client.Name,
		Problem: "The function may patch pods in every namespace, and no admission policy keeps it from changing their images.",
		Fix: "Apply the rbac.yaml of this version, and see that the function's role is in the group lastcall. " +
			"Before Kubernetes 1.30, delete the ClusterRoleBinding " + replaceRole + " instead.",
		Command: applyRBAC,
	}
	switch {
	case errors.Is(err, errAccepted):
		r.add(client.Name, f)
	case cluster.IsRefusal(err):
		f.Severity, f.Problem = Warning, "The function may patch pods in every namespace, and something else refused the test of its admission policy: "+err.Error()
		f.Fix, f.Command = "See that the policy and its binding are there.", "kubectl get validatingadmissionpolicy,validatingadmissionpolicybinding lastcall"
		r.add(client.Name, f)
	default:
		r.unchecked(ctx, client.Name, "admission policies", err)
	}
}

// tryForeignLabel returns nil if the policy refuses, or if there is no pod to try.
func tryForeignLabel(ctx context.Context, client *cluster.Client) (err error) {
	var pod *corev1.Pod
	if _, err = cluster.Pods.Page(ctx, client, 1, "", func(p *corev1.Pod) { pod = p }); err != nil || pod == nil {
		return err
	}
	err = cluster.Pods.TryPatch(ctx, client, pod, []byte(`{"metadata":{"labels":{"lastcall-check":"dry-run"}}}`))
	if deniedByOurPolicy(err) {
		return nil
	}
	return cmp.Or(err, errAccepted)
}

// inspectLaterRights finds an rbac.yaml of an earlier release.
func (r *run) inspectLaterRights(ctx context.Context, client *cluster.Client) {
	lacking, err := denied(ctx, client, "", slices.Concat(laterRights, replaceRights))
	if r.unchecked(ctx, client.Name, "rights", err); len(lacking) > 0 {
		cost := ""
		if slices.Contains(lacking, "patch pods") {
			cost = " So a Deployment is replaced first only where its namespace binds " + replaceRole + "."
		}
		r.add(client.Name, Finding{
			Severity: Warning, Rule: "old-rbac", Subject: "cluster " + client.Name,
			Problem: "Its roles are those of an earlier release. Drains work as they did, but the function may not, in every namespace: " + strings.Join(lacking, ", ") + "." + cost,
			Fix:     "Apply the roles of this version in that cluster.", Command: applyRBAC,
		})
	}
}
