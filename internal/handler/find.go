package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lastcall/internal/cluster"
	"lastcall/internal/notice"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
)

const (
	// registration is how long a node that is not there gets to turn up.
	registration = 2 * time.Second
	// namePatience is how long EC2 is waited for, for each node that its answer saves reading.
	namePatience = 4 * time.Millisecond
	largeCluster = 500
)

var errUnmarked = fmt.Errorf("%w that has a record", cluster.ErrNoNode)

// find makes one attempt at the instance's node.
func (j *job) find(ctx context.Context, onlyMarked bool) (*cluster.Client, *corev1.Node, error) {
	client, err := j.clusters.Client(ctx, j.instance.Cluster)
	if err != nil {
		return nil, nil, err
	}
	var node *corev1.Node
	j.hostName = cmp.Or(j.hostName, j.instance.PrivateDNS)
	if j.node != nil {
		j.hostName = j.node.Name
	}
	if onlyMarked {
		node, err = client.FindMarked(ctx, j.instance.ID)
	} else if node, err = client.GuessNode(ctx, j.instance.ID, j.hostName); errors.Is(err, cluster.ErrNoNode) {
		node, err = j.search(ctx, client)
	}
	if err != nil && !errors.Is(err, cluster.ErrNoNode) {
		err = fmt.Errorf("cluster %s at %s: %w", client.Name, client.Endpoint, err)
	}
	if node != nil {
		j.story.Learn(func(s *report.Subject) { s.Client, s.Node = client, node })
	}
	return client, node, err
}

// search reads every node, unless a host name may yet save that. In a storm EC2
// throttles, and a hundred invocations that each read a large cluster sink it.
func (j *job) search(ctx context.Context, client *cluster.Client) (*corev1.Node, error) {
	if j.hostName != "" {
		return client.SearchNode(ctx, j.instance.ID)
	}
	size, err := client.CountNodes(ctx)
	switch {
	case err != nil:
		return nil, err
	case j.instance.State == notice.Terminated && size > largeCluster:
		return nil, errUnmarked // Its going down would have marked it, and it has no pods to save.
	case j.instance.State == "":
		ask, cancel := context.WithTimeout(ctx, time.Duration(size)*namePatience)
		defer cancel()
		found, _ := j.fleet.Instances(ask, []string{j.instance.ID})
		if j.hostName = found[j.instance.ID].PrivateDNS; j.hostName != "" {
			if node, err := client.GuessNode(ctx, j.instance.ID, j.hostName); !errors.Is(err, cluster.ErrNoNode) {
				return node, err
			}
		}
	}
	return client.SearchNode(ctx, j.instance.ID)
}

// insist tries until the node is found or is known not to exist. An error is
// never taken for that.
func (j *job) insist(ctx context.Context) (client *cluster.Client, node *corev1.Node, err error) {
	ctx, end := trace.Step(ctx, "find node")
	defer func() { end(err) }()

	// Notices that only undo have no business with a node that has no record.
	undoing := !slices.ContainsFunc(j.notices, func(n notice.Notice) bool { return !n.Returns() && !n.Withdrawn })
	failed := false
	attempt := func(ctx context.Context) (err error) {
		client, node, err = j.find(ctx, undoing && j.node == nil)
		// A connection can die while the sandbox is frozen, so the first failure says little.
		if failed {
			j.complain(ctx, err)
		}
		failed = true
		return err
	}
	err = retry.Do(ctx, attempt, cluster.ErrNoNode, cluster.ErrNoCluster)
	switch {
	case !errors.Is(err, cluster.ErrNoNode):
	case undoing:
		err = errUnmarked
	case j.first().Kind != notice.State:
		if err = retry.Sleep(ctx, registration); err == nil {
			err = retry.Do(ctx, attempt, cluster.ErrNoNode, cluster.ErrNoCluster)
		}
	}
	if errors.Is(err, cluster.ErrNoNode) && !undoing && j.instance.State != notice.Terminated {
		err = retry.Do(ctx, func(ctx context.Context) (err error) {
			node, err = client.MissingNode(ctx, j.instance.ID, j.hostName)
			return err
		}, cluster.ErrNoNode)
		if node != nil {
			j.story.Learn(func(s *report.Subject) { s.Client, s.Node = client, node })
		}
	}
	return client, node, err
}

// locate settles by the provider ID which of several clusters an instance is in.
func (j *job) locate(ctx context.Context) error {
	owner := j.instance.Owner
	var failed error
	for _, name := range owner.Candidates {
		j.instance.Owner = owner.FoundIn(name)
		switch _, _, err := j.find(ctx, false); {
		case err == nil:
			return nil
		case !isAbsence(err):
			failed = err
		}
	}
	if j.instance.Owner = owner; failed == nil && owner.Elsewhere {
		j.instance.WhyNot = "its tags name several clusters, and it is a node of none that this stack serves"
	}
	return failed
}

// complain raises the alarm over an error, unless it is an answer or our own doing.
func (j *job) complain(ctx context.Context, err error) {
	answer := isAbsence(err) || errors.Is(err, errTaken) || apierrors.IsConflict(err) || apierrors.IsTooManyRequests(err)
	if err != nil && !answer && ctx.Err() == nil {
		j.story.Unreachable(err)
	}
}

func isAbsence(err error) bool {
	return errors.Is(err, cluster.ErrNoNode) || errors.Is(err, cluster.ErrNoCluster)
}
