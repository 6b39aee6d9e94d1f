// Package replace keeps a workload serving while its pods leave: it says which pods
// should wait, and for what. Start with decide.
//
// To bring up a successor first, it detaches the pod from its ReplicaSet by removing the
// pod-template-hash label. The pod keeps serving, and keeps counting towards its budget,
// while the ReplicaSet makes a new one. The Deployment is never written to, so no
// autoscaler or GitOps tool has anything to correct.
package replace

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/retry"
)

const (
	// The role may not watch a pod's owners, so they are read again, soon at first.
	firstRefresh, lastRefresh = time.Second, 5 * time.Second
	// stepLimit is how long one step may keep failing.
	stepLimit = cluster.WriteTimeout + 4*time.Second
	// headStart is the longest that a spare pod lets the others' successors take the room first.
	headStart = time.Second
)

var errTooSlow = errors.New("the cluster did not answer in time")

// Replacer serves one drain, plan or check. It is safe for concurrent use.
type Replacer struct {
	// Capacity must be set for Replace. DryRun makes that report what it would detach.
	Capacity Capacity
	DryRun   bool
	// Unmarked means that the drain has gone ahead of its node's marks.
	Unmarked bool
	// Overrides, if set, hears of those that concern a pod.
	Overrides func([]config.Override)

	client   *cluster.Client
	settings config.Settings
	// namespaces may be read once listed is closed.
	namespaces map[string]map[string]string
	listed     chan struct{}
	selectors  sync.Map
	covered    sync.Map
	room       room
	// moving counts the pods that have been detached or let go.
	moving atomic.Int32

	mu sync.Mutex
	// surging holds the pods that are being detached, ahead of what a watch shows.
	surging map[types.UID]bool
	jobPods map[types.UID][]types.UID
	// undecided counts the pods that may yet need a successor at once. decided is closed at zero.
	undecided int
	decided   chan struct{}
}

// New takes the settings in force for the node.
func New(client *cluster.Client, s config.Settings) *Replacer {
	return &Replacer{
		client: client, settings: s, listed: make(chan struct{}),
		surging: map[types.UID]bool{}, jobPods: map[types.UID][]types.UID{}, room: room{promised: map[types.UID]promise{}},
	}
}

// Wanted reports whether the pod could have something to wait for.
func (r *Replacer) Wanted(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if runsToCompletion(pod) {
		return pod.Status.Phase == corev1.PodRunning && (isProtected(pod) || owner != nil && owner.Kind == "Job")
	}
	return isDetached(pod) || owner != nil && drain.TierOf(pod) != drain.Daemons && drain.IsReady(pod)
}

// Replace implements drain.Replacer. It stays with a detached pod, to give it back if its
// ReplicaSet is scaled to zero or removed.
func (r *Replacer) Replace(ctx context.Context, pod *corev1.Pod, c drain.Courtesy, report func(drain.Replacement)) {
	decided := r.deciding()
	defer decided()
	s := &snapshot{Courtesy: c, pod: pod, started: time.Now(), seenReady: map[types.UID]time.Time{}, decided: decided}
	listing := briefListing
	if runsToCompletion(pod) && !c.Over {
		decided()
		listing = longListing
	}
	settings, overrides := r.Settings(ctx, pod, listing)
	if r.Overrides != nil {
		r.Overrides(overrides)
	}
	if c.Budgeted {
		r.covered.Store(pod.UID, true)
	}
	var last drain.Replacement
	if s.configure(settings); runsToCompletion(pod) {
		last = r.awaitCompletion(ctx, pod, c, settings)
	} else if s.every || !c.Over && (!c.Budgeted || c.Voluntary) || isDetached(pod) {
		err := r.follow(ctx, s, report)
		if isDetached(s.pod) && !r.DryRun && (err == nil || apierrors.IsNotFound(err) || errors.Is(err, errNoDeployment)) {
			err = step(ctx, pod, func(ctx context.Context) error { return giveBack(ctx, r.client, s.pod) })
		}
		if err != nil {
			last.Failed = err.Error()
		}
	}
	if ctx.Err() == nil {
		r.moving.Add(1)
		report(last)
	}
}

// step retries a call until it passes, is declined or reaches stepLimit.
func step(ctx context.Context, pod *corev1.Pod, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, stepLimit, errTooSlow)
	defer cancel()
	return retry.Do(ctx, func(ctx context.Context) error { return declineIfFinal(call(ctx), pod.Namespace) }, ErrDeclined)
}
