package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lastcall/internal/cluster"
)

// How far the function got into a cluster.
const (
	missing     = "not found"
	transient   = "being created or deleted"
	undescribed = "not described by EKS"
	unreachable = "unreachable"
	unmapped    = "not signed in (401)"
	restricted  = "signed in, but lacks rights (403)"
	signedIn    = "signed in, with every right"
)

const (
	replaceRole = "lastcall-replace-first"
	applyRBAC   = "kubectl apply -f functions/drainer/rbac.yaml"
	// reviewCalls in flight to one cluster.
	reviewCalls = 8
)

// right is one verb of a role.
type right struct{ verb, group, resource string }

// The two roles of rbac.yaml, to which a test holds them.
var (
	drainRights = slices.Concat(
		rights("", "nodes", "get", "list", "watch", "patch"),
		rights("", "pods", "list", "watch", "delete"),
		rights("", "pods/eviction", "create"),
		rights("", "events", "create"),
		rights("policy", "poddisruptionbudgets", "list", "watch"),
		rights("storage.k8s.io", "volumeattachments", "list", "watch"),
		rights("", "persistentvolumeclaims", "get"),
		rights("", "namespaces", "list"),
	)
	// laterRights are not in the first release's role, with which a drain still works.
	laterRights   = slices.Concat(rights("batch", "jobs", "get"), rights("", "services", "list"))
	patchPods     = rights("", "pods", "patch")
	replaceRights = slices.Concat(patchPods, rights("apps", "replicasets", "get"), rights("apps", "deployments", "get"))
)

func rights(group, resource string, verbs ...string) (all []right) {
	for _, verb := range verbs {
		all = append(all, right{verb, group, resource})
	}
	return all
}

// denied returns those of the rights that the function lacks in a namespace or,
// given "", across all of them.
func denied(ctx context.Context, client *cluster.Client, namespace string, wanted []right) (lacking []string, err error) {
	for _, w := range wanted {
		resource, subresource, _ := strings.Cut(w.resource, "/")
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: w.verb, Group: w.group, Resource: resource, Subresource: subresource,
		}
		if review, err = cluster.Reviews.Create(ctx, client, review); err != nil {
			return nil, err
		}
		if !review.Status.Allowed {
			lacking = append(lacking, w.verb+" "+w.resource)
		}
	}
	return lacking, nil
}

// connection is the result of an attempt to sign in to a cluster.
type connection struct {
	profile        cluster.Profile
	name, endpoint string
	lacking        []string
	err            error
}

func (r *run) connect(ctx context.Context, name string) (client *cluster.Client, result Cluster) {
	c := connection{name: name}
	callCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// Each try asks the pool again, which reconnects to a cluster that was made anew.
	c.lacking, c.err = retryCall(callCtx, func() (_ []string, err error) {
		if client, err = r.clients.Clusters.Client(callCtx, name); err != nil {
			return nil, err
		}
		c.endpoint = client.Endpoint
		return denied(callCtx, client, "", drainRights)
	})
	if c.err != nil || len(c.lacking) > 0 {
		var err error
		// A cached client can outlive its cluster. After any other error the fix is less specific.
		if c.profile, err = r.clients.Clusters.Profile(ctx, name); errors.Is(err, cluster.ErrNoCluster) {
			c.err = err
		}
	}
	access, findings := r.stack.judgeConnection(c)
	r.add(name, findings...)
	return client, Cluster{Name: name, Access: access, Endpoint: c.endpoint}
}

func (s Stack) judgeConnection(c connection) (access string, findings []Finding) {
	f := Finding{Severity: Error, Subject: "cluster " + c.name}
	gone := errors.Is(c.err, cluster.ErrNoCluster)
	switch {
	case c.err == nil && len(c.lacking) == 0:
		return signedIn, nil
	case c.profile.Transient, gone && s.Settings.ServesAll():
		access, f.Severity, f.Rule = transient, Note, "transient"
		f.Problem, f.Fix = "It is being created or deleted, and cannot be entered.", "Run the check again when that is over."
	case gone:
		access, f.Rule = missing, "no-cluster"
		f.Problem = "EKS has no cluster of that name in " + s.Region + "."
		f.Fix, f.Command = "Correct ClusterNames. Case matters, and the command lists the names.", s.aws("eks", "list-clusters")
	case apierrors.IsUnauthorized(c.err):
		access, f.Rule = unmapped, "identity"
		f.Problem = c.endpoint + " answers 401: it does not know the function's role. This is identity mapping, not RBAC."
		f.Fix, f.Command = s.identityFix(c)
	case c.err == nil, apierrors.IsForbidden(c.err):
		access, f.Rule = restricted, "rbac"
		f.Problem = "The role is signed in, but RBAC would answer 403 to: " + strings.Join(c.lacking, ", ") + "."
		f.Fix, f.Command = "Apply the roles of this version in that cluster.", applyRBAC
		if c.err != nil || len(c.lacking) == len(drainRights) {
			f.Problem = "The role is signed in, but RBAC gives it none of its rights (403)."
			f.Fix += " If they are there, the access entry or aws-auth does not put the role in the group lastcall."
		}
	case c.endpoint == "":
		access, f.Rule = undescribed, "unreachable"
		f.Problem = "EKS did not give its endpoint: " + c.err.Error()
		f.Fix = "See that the role may call eks:DescribeCluster, and that the function's subnets have NAT or an eks endpoint."
	default:
		access, f.Rule = unreachable, "unreachable"
		f.Problem = fmt.Sprintf("%s cannot be reached: %v", c.endpoint, c.err)
		f.Fix = "See that the API server is up and, if the function has SubnetIds, that they have a route to it."
		if c.profile.Private {
			f.Fix = "Its endpoint is private or has an allow list. Set SubnetIds and SecurityGroupIds, and admit that group to the cluster on port 443."
		}
	}
	return access, []Finding{f}
}

// identityFix says how to let the role in. The function cannot see its role's ARN
// without an STS endpoint, so the command looks that up.
func (s Stack) identityFix(c connection) (fix, line string) {
	if c.profile.ConfigMap {
		return "Add the stack's RoleArn, without any path, to mapRoles, with the group lastcall.", "kubectl --namespace=kube-system edit configmap aws-auth"
	}
	create := s.aws("eks", "create-access-entry", "--cluster-name="+c.name, "--kubernetes-groups=lastcall")
	role := s.aws("lambda", "get-function-configuration", "--function-name="+s.Function, "--query=Role", "--output=text")
	if create != "" && role != "" {
		line = create + " --principal-arn=$(" + role + ")"
	}
	return "Give the role an access entry. If it has one, that is stale, from an earlier role of the same name: delete it first.", line
}

// inspectBindings checks the second role, in the namespaces that ask for it.
func (r *run) inspectBindings(ctx context.Context, client *cluster.Client, asking map[string]bool) {
	var reviews errgroup.Group
	reviews.SetLimit(reviewCalls)
	for namespace := range asking {
		reviews.Go(func() error {
			lacking, err := retryCall(ctx, func() ([]string, error) { return denied(ctx, client, namespace, replaceRights) })
			if len(lacking) > 0 {
				r.add(client.Name, unbound(namespace, lacking))
			}
			return err
		})
	}
	r.unchecked(ctx, client.Name, "role bindings", reviews.Wait())
}

func unbound(namespace string, lacking []string) Finding {
	return Finding{
		Severity: Warning, Rule: "replace-role-missing", Subject: "namespace " + namespace,
		Problem: "It or its pods ask for replacement first, but get an ordinary drain: there the function may not " + strings.Join(lacking, ", ") + ".",
		Fix:     "Apply the rbac.yaml of this version, or bind the role " + replaceRole + " in that namespace.",
		Command: command("kubectl", "--namespace="+namespace, "create", "rolebinding", replaceRole, "--clusterrole="+replaceRole, "--group=lastcall"),
	}
}
