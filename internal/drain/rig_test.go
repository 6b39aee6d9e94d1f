package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/feed"
)

// rig plays a node in a synctest bubble. It is for what takes minutes or hours;
// the API server's own answers are tested end to end.
type rig struct {
	*Evictor
	start time.Time
	// answer may take over an eviction: nil lets it through.
	answer func(ctx context.Context, pod *corev1.Pod) error
	// stops is how long each pod takes, one second unless named. Negative is for ever.
	stops    map[string]time.Duration
	replaced map[string]func(context.Context, func(Replacement))
	// deny may take over a deletion, and elsewhere gives the pods of other nodes.
	deny      func(ctx context.Context, pod *corev1.Pod) error
	elsewhere func() []*corev1.Pod
	// onStop hears of each pod that begins to stop.
	onStop func(*corev1.Pod)

	blocks   []string
	progress Progress

	mu    sync.Mutex
	calls []call
	// asked counts the evictions of running pods, and marked names those that followed a deletion.
	asked  int
	marked []string
}

type call struct {
	pod     string
	at      time.Duration
	grace   int64
	deleted bool
}

func (c call) String() string {
	return fmt.Sprintf("%s %s at %v with %d", map[bool]string{false: "evict", true: "delete"}[c.deleted], c.pod, c.at.Truncate(time.Second), c.grace)
}

func newRig(pods []*corev1.Pod, budgets ...*Budget) *rig {
	r := &rig{start: time.Now(), stops: map[string]time.Duration{}}
	r.Evictor = &Evictor{API: r, Replacer: r, Observer: r, Pods: feed.New[*corev1.Pod](), Budgets: feed.New[*Budget]()}
	r.Pods.Replace(pods, feed.Live)
	r.Budgets.Replace(budgets, feed.Live)
	r.Open(context.Background(), time.Second)
	return r
}

// run drains until the node is clear or the limit has passed.
func (r *rig) run(s Schedule, limit time.Duration) {
	ctx, cancel := context.WithDeadline(context.Background(), r.start.Add(limit))
	defer cancel()
	_ = r.Run(ctx, s, func(context.Context) {})
}

func (r *rig) history() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	slices.SortStableFunc(r.calls, func(a, b call) int {
		if a.at.Truncate(time.Second) == b.at.Truncate(time.Second) {
			return strings.Compare(a.pod, b.pod)
		}
		return int(a.at - b.at)
	})
	return strings.Trim(fmt.Sprintf("%q", r.calls), "[]")
}

func budgetRefusal() error {
	err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 10)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "needs 2 healthy pods"}}
	return err
}

// errPretend makes the rig accept an eviction and do nothing.
var errPretend = errors.New("pretend")

func (r *rig) Evict(ctx context.Context, pod *corev1.Pod, grace int64) error {
	r.mu.Lock()
	stopping := r.stopping(pod)
	if stopping {
		r.marked = append(r.marked, pod.Name)
	} else {
		r.asked++
	}
	r.mu.Unlock()
	if stopping {
		return nil
	}
	if r.answer != nil {
		if err := r.answer(ctx, pod); errors.Is(err, errPretend) {
			return nil
		} else if err != nil {
			return err
		}
	}
	if indexBudgets(r.Budgets.View().Items, []*corev1.Pod{pod}).guarding(pod).closed(pod) {
		return budgetRefusal()
	}
	r.stop(pod, grace, false)
	return nil
}

func (r *rig) Delete(ctx context.Context, pod *corev1.Pod, grace int64) error {
	if r.deny != nil {
		if err := r.deny(ctx, pod); err != nil {
			return err
		}
	}
	r.stop(pod, grace, true)
	return nil
}

func (r *rig) PodsUnder(context.Context, []*Budget) ([]*corev1.Pod, error) {
	if r.elsewhere == nil {
		return nil, nil
	}
	return r.elsewhere(), nil
}

func (r *rig) stopping(pod *corev1.Pod) bool {
	return slices.ContainsFunc(r.calls, func(c call) bool { return c.pod == pod.Name })
}

func (r *rig) stop(pod *corev1.Pod, grace int64, deleted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopping(pod) {
		return
	}
	r.calls = append(r.calls, call{pod.Name, time.Since(r.start), grace, deleted})
	pod = pod.DeepCopy()
	pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = &metav1.Time{Time: time.Now().Add(seconds(grace))}, &grace
	r.Pods.Put(pod)
	if r.onStop != nil {
		r.onStop(pod)
	}

	takes, ok := r.stops[pod.Name]
	if !ok {
		takes = time.Second
	}
	if takes > seconds(grace) {
		pod, takes = pod.DeepCopy(), seconds(grace)
		// The kubelet's own deletion comes a little after the kill, and takes the grace away.
		killed := &corev1.ContainerStateTerminated{ExitCode: 137, FinishedAt: metav1.NewTime(time.Now().Add(takes - time.Millisecond))}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: killed}}}
		pod.DeletionGracePeriodSeconds = new(int64)
	}
	if takes >= 0 {
		time.AfterFunc(takes, func() { r.Pods.Remove(pod) })
	}
}

func (r *rig) Wanted(pod *corev1.Pod) bool { return r.replaced[pod.Name] != nil }
func (r *rig) Replace(ctx context.Context, pod *corev1.Pod, _ Courtesy, report func(Replacement)) {
	r.replaced[pod.Name](ctx, report)
}
func (*rig) Stopping(*corev1.Pod, string)           {}
func (r *rig) Blocked(_ *corev1.Pod, _, why string) { r.blocks = append(r.blocks, why) }
func (r *rig) Progress(p Progress)                  { r.progress = p }

func (r *rig) Waiting(*corev1.Pod, string) {}
