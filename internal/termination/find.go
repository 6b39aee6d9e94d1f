package termination

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/locate"
	"lastcall/internal/notice"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
)

// registration is how long a node that is not there gets to turn up.
const registration = 2 * time.Second

type found struct {
	client       *cluster.Client
	node         *corev1.Node
	localTraffic bool
	err          error
}

// find never takes an error for the node's absence.
func (r *run) find(ctx context.Context) (f found) {
	ctx, end := trace.Step(ctx, "find node")
	defer func() { end(f.err) }()
	instance, marked := r.instance, r.request.Marked
	if marked != nil {
		instance.PrivateDNS = marked.Name
	}
	// Notices that only undo have no business with a node that has no record.
	undoing := !slices.ContainsFunc(r.request.Notices, func(n notice.Notice) bool { return !n.Returns() && !n.Withdrawn })
	// The sweep comes back for a notice that can wait, and one event can bring thousands.
	thorough := !undoing && !r.request.CanWait()
	find := func() {
		f.err = r.recorder.Retry(ctx, func(ctx context.Context) (err error) {
			f.client, f.node, err = r.deps.Nodes.Find(ctx, &instance, undoing && marked == nil)
			if errors.Is(err, cluster.ErrNoNode) && thorough && instance.State != notice.Terminated {
				f.node, err = f.client.MissingNode(ctx, instance.ID, instance.PrivateDNS)
			}
			return err
		})
	}
	switch find(); {
	case !errors.Is(f.err, cluster.ErrNoNode):
	case undoing:
		f.err = locate.ErrUnmarked
	case thorough && r.request.First().Kind != notice.State && retry.Sleep(ctx, registration) == nil:
		find()
	}

	if f.err == nil && r.settings.ExcludeFromLoadBalancers && r.request.First().Kind != notice.State && !r.request.First().Returns() {
		ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
		services, err := f.client.LocalServices(ctx)
		f.localTraffic = err != nil || len(services) > 0
	}
	return f
}
