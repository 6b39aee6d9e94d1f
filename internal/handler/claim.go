package handler

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/feed"
	"lastcall/internal/notice"
	"lastcall/internal/record"
)

// errTaken means that the drain is in other hands, or has been called off.
var errTaken = errors.New("another invocation has the drain")

// claim is one invocation's hold on a node's record. It answers from memory, so
// that a deadline still counts while the cluster cannot be reached.
type claim struct {
	settings config.Settings
	// owner is this job's name in the record.
	owner, group, function string
	// watched is the node as others change it.
	watched *feed.Feed[*corev1.Node]
	// writing lets one change through at a time.
	writing chan struct{}

	mu     sync.Mutex
	client *cluster.Client
	node   *corev1.Node
	// record is the node's, which is asked for far more often than it changes.
	record record.Record
	// news are the notices that are not yet on the node.
	news []notice.Notice
	held bool
	// cordoned means that we cordoned the node without a record of it.
	cordoned bool
	// unrecorded means that the node lacks the record, so that the copy here counts.
	// denied means that admission allows no record.
	unrecorded, denied bool
	// missing is since when the cluster has had no such node.
	missing time.Time
	// disowned means that the instance is no longer ours, so that no notice counts.
	disowned bool
	// refused hears of a write that admission has denied.
	refused func(error)
}

// state is the claim at one moment.
type state struct {
	// node is empty until it has been found.
	node *corev1.Node
	record.Record
	record.Verdict
	// held means that the lease has been ours, and taken that it no longer is.
	held, taken bool
	// gone means that another machine has taken the node's name.
	gone bool
	// news counts the notices that only this invocation knows.
	news int
}

func (c *claim) found(client *cluster.Client, node *corev1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.client = client
	c.see(node)
}

// see keeps the newer of two copies, since the watch trails our own writes.
func (c *claim) see(node *corev1.Node) {
	if order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, c.node.ResourceVersion); err == nil && order <= 0 {
		return
	}
	r, _ := record.Read(node) // A broken one was reported when the node was found.
	anew := c.node.Name != "" && node.UID != c.node.UID
	// An invocation that calls a drain off takes the marks along with the record.
	if c.unrecorded = r.Version == 0 && (c.unrecorded || c.held && (anew || !r.Marks.IsZero())); !c.unrecorded {
		c.record = r
	} else if anew {
		c.record.Marks, c.record.BootID = record.Marks{}, ""
	}
	if c.node, c.missing = node, (time.Time{}); node.UID == "" {
		c.missing = time.Now()
	}
}

func (c *claim) disown() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.disowned = true
}

func (c *claim) hear(news ...notice.Notice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.news = append(c.news, news...)
}

func (c *claim) state(now time.Time) state {
	c.mu.Lock()
	defer c.mu.Unlock()
	view := c.watched.View()
	gone := false
	switch {
	case len(view.Items) == 0 && view.State == feed.Live:
		c.missing = drain.Earliest(c.missing, now)
	case len(view.Items) == 0:
	case cmp.Or(cluster.InstanceOf(view.Items[0]), cluster.InstanceOf(c.node)) == cluster.InstanceOf(c.node):
		if view.Items[0].Spec.ProviderID != "" {
			c.see(view.Items[0])
		}
	default:
		gone = true
	}

	r := c.record.Clone()
	if r.Merge(c.news, c.node, c.settings.Actions, now); c.disowned {
		r.Notices = nil
	}
	r.Group, r.By, r.Marks.Cordon = c.group, c.function, r.Marks.Cordon || c.cordoned
	v := r.Decide(c.node, c.settings, now)
	v.Terms.Silent = drain.Earliest(v.Terms.Silent, c.missing)
	return state{node: c.node, Record: r, Verdict: v, news: len(c.news), held: c.held, taken: c.held && r.Lease.Owner != c.owner, gone: gone}
}

// update edits the record and brings the node into line with it, in one write.
// If edit fails, nothing is written. It runs again after a conflict.
func (c *claim) update(ctx context.Context, edit func(*state) error) error {
	select {
	case c.writing <- struct{}{}:
		defer func() { <-c.writing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	err := c.write(ctx, edit)
	for tries := 0; apierrors.IsConflict(err) && tries < 3; tries++ {
		if err = c.refresh(ctx); err == nil {
			err = c.write(ctx, edit)
		}
	}
	if apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) {
		c.mu.Lock()
		c.missing = drain.Earliest(c.missing, time.Now())
		c.mu.Unlock()
		return c.write(ctx, edit)
	}
	return err
}

func (c *claim) write(ctx context.Context, edit func(*state) error) (err error) {
	now := time.Now()
	s := c.state(now)
	if err := edit(&s); err != nil {
		return err
	}
	c.mu.Lock()
	local := !c.missing.IsZero() || c.denied
	c.mu.Unlock()
	node := s.node
	if !local {
		node, err = c.patch(ctx, &s, now)
		// Without a record, marks would stay on a machine that survives.
		if local = cluster.IsDenied(err) && s.Terms.Firm; err != nil && !local {
			return err
		}
	}
	if local {
		s.Apply(s.node, c.settings, c.owner, now)
		if err := c.cordon(ctx); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unrecorded, c.denied = local, c.denied || err != nil; local {
		c.record = s.Record
	} else {
		c.held = false
		c.see(node)
	}
	c.news, c.held, c.cordoned = c.news[s.news:], s.taken || s.Lease.Owner == c.owner, false
	return nil
}

// patch does without the marks that admission denies.
func (c *claim) patch(ctx context.Context, s *state, now time.Time) (node *corev1.Node, err error) {
	for i, refused := range append([][]record.Mark{s.Refused}, record.Fallbacks...) {
		r := s.Clone()
		r.Refused = refused
		if node = r.Apply(s.node, c.settings, c.owner, now); !equality.Semantic.DeepEqual(node, s.node) {
			node, err = c.client.UpdateNode(ctx, s.node, node)
		}
		if !cluster.IsDenied(err) {
			s.Record = r
			break
		}
		if i == 0 {
			c.refused(err)
		}
	}
	return node, err
}

func (c *claim) refresh(ctx context.Context) error {
	was := c.state(time.Now()).node
	node, err := cluster.Nodes.Get(ctx, c.client, "", was.Name)
	if err != nil {
		return err
	}
	if cluster.InstanceOf(node) != cluster.InstanceOf(was) {
		return cluster.ErrNoNode // Another machine has taken the name.
	}
	c.found(c.client, node)
	return nil
}

// cordon is the last resort when the record cannot be written.
func (c *claim) cordon(ctx context.Context) error {
	node := c.state(time.Now()).node
	if node.Spec.Unschedulable || node.UID == "" {
		return nil
	}
	node, err := c.client.Cordon(ctx, node)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.see(node)
	c.cordoned = true
	return nil
}

// await returns at the next change of the node, or soon anyway, for the changes
// that time and news bring.
func (c *claim) await(ctx context.Context) error {
	select {
	case <-c.watched.View().Changed:
	case <-time.After(200 * time.Millisecond):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
