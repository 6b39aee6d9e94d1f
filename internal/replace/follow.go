package replace

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/feed"
)

// follow decides again at each change. It returns nil if the pod's ReplicaSet wants no pods any more.
func (r *Replacer) follow(ctx context.Context, s *snapshot, report func(drain.Replacement)) error {
	pods, stopPods := cluster.Pods.Follow(ctx, r.client, replicasOf(s.pod))
	defer stopPods()
	cordoned, stopCordoned := cluster.Nodes.Follow(ctx, r.client, cluster.Cordoned())
	defer stopCordoned()
	defer s.stopWatchingNodes()
	asked := time.Now()
	if err := step(ctx, s.pod, func(ctx context.Context) error { return r.awaitViews(ctx, s.pod, pods, cordoned) }); err != nil {
		return err
	}
	s.watchLag = time.Since(asked)

	var reported *drain.Replacement
	for s.set == nil || *s.set.Spec.Replicas > 0 || !isDetached(s.pod) {
		podView, nodeView := pods.View(), cordoned.View()
		s.update(podView, nodeView)
		next, err := r.decide(ctx, s)
		if err != nil {
			return err
		}
		if next.Waiting == "" && next.Failed == "" && s.asked && s.declined != nil {
			next.Failed = s.declined.Error()
		}
		if s.readyElsewhere() {
			r.covered.Store(s.pod.UID, true)
		}
		if reported == nil || *reported != next {
			reported = &next
			report(next)
		}
		s.decided()

		select {
		case <-podView.Changed:
		case <-nodeView.Changed:
		case <-s.nodesChanged:
		case <-time.After(time.Until(drain.Earliest(s.wake, s.refreshAt, drain.Future(next.Until, s.now), s.now.Add(lastRefresh)))):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if err := r.refresh(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// awaitViews waits until the cordoned nodes include the pod's own. Each node is marked
// before it looks, so of two that go at once, at least one then sees the other.
func (r *Replacer) awaitViews(ctx context.Context, pod *corev1.Pod, pods *feed.Feed[*corev1.Pod], cordoned *feed.Feed[*corev1.Node]) error {
	if err := pods.Until(ctx, func([]*corev1.Pod) bool { return true }); err != nil {
		return err
	}
	limit := electionLag
	if !r.Unmarked && slices.ContainsFunc(pods.View().Items, func(p *corev1.Pod) bool {
		return p.Spec.NodeName != pod.Spec.NodeName && drain.IsReady(p) && workloadOf(p) == workloadOf(pod)
	}) {
		limit = maxWatchLag // The pod may count on that replica.
	}
	brief, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = cordoned.Until(brief, func(nodes []*corev1.Node) bool { // At the limit, an old view is better than none.
		own := slices.DeleteFunc(nodes, func(n *corev1.Node) bool { return n.Name != pod.Spec.NodeName })
		return r.DryRun || leavingNodes(own, nil, time.Time{})[pod.Spec.NodeName].ours
	})
	return context.Cause(ctx)
}

func (s *snapshot) configure(settings config.Settings) {
	s.asked, s.patience = settings.ReplaceFirst == config.Always, settings.SuccessorWait
	s.every = s.asked || settings.ReplaceFirst != config.Never && (s.Shut || s.Voluntary && !s.Over)
}

func (s *snapshot) update(pods feed.View[*corev1.Pod], cordoned feed.View[*corev1.Node]) {
	s.live, s.now, s.wake = pods.State == feed.Live, time.Now(), time.Time{}
	if cordoned.Changed != s.cordonedChanged {
		s.leaving, s.cordonedChanged = leavingNodes(cordoned.Items, s.leaving, s.now), cordoned.Changed
	}
	workload := workloadOf(s.pod)
	s.setSiblings(slices.DeleteFunc(pods.Items, func(p *corev1.Pod) bool { return p.UID == s.pod.UID || workloadOf(p) != workload }))
	slices.SortFunc(s.siblings, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	for _, p := range s.siblings {
		if !drain.IsReady(p) {
			delete(s.seenReady, p.UID)
		} else if s.seenReady[p.UID].IsZero() {
			s.seenReady[p.UID] = s.now
		}
	}
}

// watchNodes gives every node, and wakes the pod from then on when one changes.
func (s *snapshot) watchNodes(ctx context.Context, client *cluster.Client) ([]*corev1.Node, error) {
	if s.nodes == nil {
		s.nodes, s.stopNodes = cluster.Nodes.Follow(ctx, client, cluster.Outlines())
	}
	err := step(ctx, s.pod, func(ctx context.Context) error { return s.nodes.Until(ctx, func([]*corev1.Node) bool { return true }) })
	view := s.nodes.View()
	s.nodesChanged = view.Changed
	return view.Items, err
}

func (s *snapshot) stopWatchingNodes() {
	if s.stopNodes != nil {
		s.stopNodes()
	}
}

// refresh reads the owners again when that is due. It keeps them as they were after an error that may pass.
func (r *Replacer) refresh(ctx context.Context, s *snapshot) error {
	if s.nodesChanged = nil; s.set == nil {
		s.refreshAt = time.Time{}
	}
	if !drain.Reached(s.refreshAt, time.Now()) {
		return nil
	}
	s.pause = min(2*s.pause, lastRefresh)
	s.refreshAt = time.Now().Add(s.pause)
	o, err := r.ownersOf(ctx, s.pod)
	if err == nil {
		s.owners = o
	}
	if err = declineIfFinal(err, s.pod.Namespace); errors.Is(err, ErrDeclined) {
		return err
	}
	return nil
}
