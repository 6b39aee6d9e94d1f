package operate

import (
	"context"

	"k8s.io/apimachinery/pkg/util/validation"

	"lastcall/internal/cluster"
	"lastcall/internal/fleet"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/operate/wire"
	"lastcall/internal/verify"
)

// find takes ref.Node for a node's name or an instance ID, and returns every match.
func (o Operator) find(ctx context.Context, ref wire.Ref) (found wire.Found) {
	switch {
	case len(validation.IsDNS1123Subdomain(ref.Node)) > 0:
	case notice.InstanceIn(ref.Node) == ref.Node:
		r := verify.Request{Instance: fleet.Instance{ID: ref.Node}, Command: notice.Plan, Settings: o.Settings}
		if _, _, err := o.Verifier.Verify(ctx, &r, nil); err != nil {
			found.Problems = []wire.Problem{{Error: clip(err.Error())}}
		} else if name := r.Instance.Cluster; name != "" && (ref.Cluster == "" || ref.Cluster == name) {
			found.Matches = []wire.Ref{{Cluster: name, Instance: ref.Node}}
		}
	default:
		found.Matches, _, found.Problems = gather(ctx, o.Clusters, ref.Cluster, func(ctx context.Context, client *cluster.Client) ([]wire.Ref, error) {
			nodes, err := cluster.Nodes.List(ctx, client, cluster.NodeNamed(ref.Node))
			if err != nil || len(nodes) == 0 || kubenode.InstanceOf(nodes[0]) == "" {
				return nil, err
			}
			return []wire.Ref{refTo(client.Name, nodes[0])}, nil
		})
	}
	return found
}
