// Package replace brings up a pod's successor before the pod is evicted.
//
// It detaches the pod from its ReplicaSet by removing the pod-template-hash
// label. The pod keeps serving, and keeps counting towards its budget, while
// the ReplicaSet makes a new one. The Deployment is never written to, so no
// autoscaler or GitOps tool has anything to correct.
package replace

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/feed"
	"lastcall/internal/retry"
)

const (
	// The role may not watch a pod's owners, so they are read again, soon at first.
	firstRefresh, lastRefresh = time.Second, 5 * time.Second
	// stepLimit is how long one step may keep failing.
	stepLimit = cluster.WriteTimeout + 4*time.Second
)

var errTooSlow = errors.New("replacement first could not be arranged in time")

// Replacer serves one drain, plan or check. It is safe for concurrent use.
type Replacer struct {
	client *cluster.Client
	// optedIn may be read once listed is closed.
	optedIn   map[string]bool
	listed    chan struct{}
	probes    singleflight.Group
	selectors sync.Map

	mu sync.Mutex
	// surging holds the pods that are being detached, ahead of what a watch shows.
	surging map[types.UID]bool
}

func New(client *cluster.Client) *Replacer {
	return &Replacer{client: client, optedIn: map[string]bool{}, listed: make(chan struct{}), surging: map[types.UID]bool{}}
}

// Replace implements drain.Replacer. After the wait it stays with a detached pod,
// to give it back if its ReplicaSet is scaled to zero or removed.
func (r *Replacer) Replace(ctx context.Context, pod *corev1.Pod, drainBegan time.Time, report func(drain.Replacement)) {
	var last drain.Replacement
	if r.confirmWanted(ctx, pod) {
		s := &snapshot{pod: pod, began: drainBegan}
		err := r.follow(ctx, s, report)
		if isDetached(s.pod) && (err == nil || apierrors.IsNotFound(err) || errors.Is(err, errNoDeployment)) {
			err = step(ctx, pod, func(ctx context.Context) error { return giveBack(ctx, r.client, s.pod) })
		}
		if err != nil {
			last.Failed = err.Error()
		}
	}
	if ctx.Err() == nil {
		report(last)
	}
}

// follow returns nil if the pod's ReplicaSet wants no pods any more.
func (r *Replacer) follow(ctx context.Context, s *snapshot, report func(drain.Replacement)) error {
	if err := step(ctx, s.pod, func(ctx context.Context) (err error) { s.owners, err = r.assess(ctx, s.pod); return err }); err != nil {
		return err
	}
	selector, err := metav1.LabelSelectorAsSelector(s.deployment.Spec.Selector)
	if err != nil {
		return err
	}
	query := cluster.Query[*corev1.Pod]{Namespace: s.pod.Namespace, Labels: selector.String()}
	query.Shared = "pods in " + query.Namespace + " with " + query.Labels
	pods, stop := cluster.Pods.Follow(ctx, r.client, query)
	defer stop()
	if err := step(ctx, s.pod, func(ctx context.Context) error { return pods.Until(ctx, func([]*corev1.Pod) bool { return true }) }); err != nil {
		return err
	}

	pause := firstRefresh
	refresh := time.NewTimer(pause)
	defer refresh.Stop()
	for *s.set.Spec.Replicas > 0 {
		view := pods.View()
		s.update(view)
		progress := s.progress()
		if !isDetached(s.pod) && progress.Failed != "" {
			return errors.New(progress.Failed)
		}
		if !isDetached(s.pod) && r.takeSurge(s) {
			if err := r.detach(ctx, s); err != nil {
				return err
			}
			pause = firstRefresh
			refresh.Reset(pause)
			continue
		}
		report(progress)

		select {
		case <-view.Changed:
		case <-refresh.C:
			if err := r.refresh(ctx, s); err != nil {
				return err
			}
			pause = min(2*pause, lastRefresh)
			refresh.Reset(pause)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (s *snapshot) update(view feed.View[*corev1.Pod]) {
	s.live, s.now = view.State == feed.Live, time.Now()
	s.siblings = slices.DeleteFunc(view.Items, func(p *corev1.Pod) bool { return p.UID == s.pod.UID })
	slices.SortFunc(s.siblings, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
}

// refresh keeps the owners as they were after an error that may pass.
func (r *Replacer) refresh(ctx context.Context, s *snapshot) error {
	o, err := r.ownersOf(ctx, s.pod)
	if err == nil {
		s.owners = o
	}
	if err = declineIfFinal(err, s.pod.Namespace); errors.Is(err, ErrDeclined) {
		return err
	}
	return nil
}

// takeSurge reserves a place for the pod within its Deployment's maxSurge, which
// each node applies for itself.
func (r *Replacer) takeSurge(s *snapshot) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := 0
	for _, p := range s.siblings {
		if p.Spec.NodeName == s.pod.Spec.NodeName && p.DeletionTimestamp == nil && (isDetached(p) || r.surging[p.UID]) {
			taken++
		}
	}
	r.surging[s.pod.UID] = taken < s.surge()
	return r.surging[s.pod.UID]
}

func (r *Replacer) detach(ctx context.Context, s *snapshot) error {
	err := step(ctx, s.pod, func(ctx context.Context) error {
		pod, err := detach(ctx, r.client, s.pod, s.owners, s.readyNow())
		if err == nil && !isDetached(pod) {
			err = declined("admission undid the change to the pod")
		}
		if err == nil {
			s.pod = pod
		}
		return err
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.surging[s.pod.UID] = err == nil
	return err
}

// step retries a call until it passes, is declined or reaches stepLimit.
func step(ctx context.Context, pod *corev1.Pod, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, stepLimit, errTooSlow)
	defer cancel()
	return retry.Do(ctx, func(ctx context.Context) error { return declineIfFinal(call(ctx), pod.Namespace) }, ErrDeclined)
}
