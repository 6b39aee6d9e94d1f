// Package locate finds an instance's node: the one whose provider ID names it.
package locate

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
)

const (
	// namePatience is how long EC2 is waited for, for each node that its answer saves reading.
	namePatience = 4 * time.Millisecond
	largeCluster = 500
)

// ErrUnmarked means that no node has a record, and that the rest were not searched.
var ErrUnmarked = fmt.Errorf("%w that has a record", cluster.ErrNoNode)

// Finder makes one attempt with each call.
type Finder struct {
	Clusters interface {
		Client(ctx context.Context, name string) (*cluster.Client, error)
	}
	Fleet interface {
		Instances(ctx context.Context, ids []string) (map[string]fleet.Instance, error)
	}
}

// Find returns the node, or an error that cluster.IsAbsent accepts if there is none.
// It fills in the instance's host name, if it has had to ask EC2 for that.
func (f Finder) Find(ctx context.Context, instance *fleet.Instance, onlyMarked bool) (*cluster.Client, *corev1.Node, error) {
	client, err := f.Clusters.Client(ctx, instance.Cluster)
	if err != nil {
		return nil, nil, err
	}
	var node *corev1.Node
	if onlyMarked {
		if node, err = client.FindMarked(ctx, instance.ID); errors.Is(err, cluster.ErrNoNode) {
			err = ErrUnmarked
		}
	} else if node, err = client.GuessNode(ctx, instance.ID, instance.PrivateDNS); errors.Is(err, cluster.ErrNoNode) {
		node, err = f.search(ctx, client, instance)
	}
	if err != nil && !cluster.IsAbsent(err) {
		err = fmt.Errorf("cluster %s at %s: %w", client.Name, client.Endpoint, err)
	}
	return client, node, err
}

// search reads every node, unless a host name may yet save that. In a storm EC2
// throttles, and a hundred invocations that each read a large cluster sink it.
func (f Finder) search(ctx context.Context, client *cluster.Client, instance *fleet.Instance) (*corev1.Node, error) {
	if instance.PrivateDNS != "" {
		return client.SearchNode(ctx, instance.ID)
	}
	size, err := client.CountNodes(ctx)
	switch {
	case err != nil:
		return nil, err
	case instance.State == notice.Terminated && size > largeCluster:
		return nil, ErrUnmarked // Its going down would have marked it, and it has no pods to save.
	case instance.State == "":
		ask, cancel := context.WithTimeout(ctx, time.Duration(size)*namePatience)
		defer cancel()
		found, _ := f.Fleet.Instances(ask, []string{instance.ID})
		if instance.PrivateDNS = found[instance.ID].PrivateDNS; instance.PrivateDNS != "" {
			if node, err := client.GuessNode(ctx, instance.ID, instance.PrivateDNS); !errors.Is(err, cluster.ErrNoNode) {
				return node, err
			}
		}
	}
	return client.SearchNode(ctx, instance.ID)
}
