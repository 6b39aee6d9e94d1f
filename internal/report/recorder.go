package report

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/nth"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
	"lastcall/internal/webhook"
)

// flushLimit is how long Events and messages may keep an invocation from ending.
const flushLimit = 15 * time.Second

// Recorder reports on one instance through one invocation. It is safe for
// concurrent use, and its methods return at once, except Retry, Flush and End.
type Recorder struct {
	Began time.Time

	reporter *Reporter
	log      *slog.Logger
	// send posts a message after those before it. sending counts them, and abandon ends them.
	send    func(webhook.Message)
	sending sync.WaitGroup
	abandon context.CancelFunc
	// finished means that Finish has told the drain's outcome.
	finished atomic.Bool

	mu        sync.Mutex
	subject   Subject
	pods      []string
	events    []*corev1.Event
	counts    map[Metric]float64
	overrides []config.Override
	// once holds what is reported only the first time.
	once map[string]bool
}

// Subject is what is known so far.
type Subject struct {
	Notice   notice.Notice
	Instance fleet.Instance
	Client   *cluster.Client
	Node     *corev1.Node
	// Storm means that many drains have begun together, so that Events wait.
	Storm bool
}

// Recorder begins one, which must be ended. The context is that of its step in the trace.
func (r *Reporter) Recorder(ctx context.Context, subject Subject) *Recorder {
	s := &Recorder{Began: time.Now(), reporter: r, log: r.Log(ctx), subject: subject, counts: map[Metric]float64{}, once: map[string]bool{}}
	ctx, s.abandon = context.WithCancel(ctx)
	s.send = s.inOrder(ctx)
	return s
}

func (s *Recorder) first(what string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := !s.once[what]
	s.once[what] = true
	return first
}

// With adds to what the recorder knows.
func (s *Recorder) With(change func(*Subject)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.subject)
}

func (s *Recorder) known() Subject {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subject
}

// Log returns a logger with all that is known.
func (s *Recorder) Log() *slog.Logger {
	k := s.known()
	log := s.log.With(s.reporter.noticeFields(k.Notice)...).
		With(KeyInstance, k.Instance.ID, KeyCluster, k.Instance.Cluster, KeyGroup, k.Instance.Group)
	if k.Node != nil {
		log = log.With(KeyNode, k.Node.Name, "provider-id", k.Node.Spec.ProviderID)
	}
	return log
}

// Unreachable reports the first failure to reach the cluster.
func (s *Recorder) Unreachable(err error) {
	if !apierrors.IsTooManyRequests(err) && s.first("unreachable") {
		s.reporter.Unreachable(s.Log(), err)
	}
}

// Retry repeats a call to the cluster until it succeeds, finds no node or ctx ends. It
// reports the second failure: a connection can die unheard while the sandbox is frozen.
func (s *Recorder) Retry(ctx context.Context, call func(context.Context) error) error {
	failures := 0
	return retry.Do(ctx, func(ctx context.Context) error {
		err := call(ctx)
		if failures++; failures > 1 && err != nil && !cluster.IsAbsent(err) && ctx.Err() == nil {
			s.Unreachable(err)
		}
		return err
	}, cluster.ErrNoNode, cluster.ErrNoCluster)
}

// Overrides puts the bad ones in the result and the log, and with all, the good ones in the result too.
func (s *Recorder) Overrides(overrides []config.Override, all bool) {
	for _, o := range overrides {
		if o.Problem == "" && !all || !s.first(o.From+o.Key) {
			continue
		}
		if o.Problem != "" {
			s.Log().Warn("override ignored", "subject", o.From, "key", o.Key, KeyReason, o.Problem)
		}
		s.mu.Lock()
		s.overrides = append(s.overrides, o)
		s.mu.Unlock()
	}
}

// StillBlocked tells, once for a drain, that it has been blocked for long.
func (s *Recorder) StillBlocked(reason string) {
	n := s.known().Notice
	s.Log().Warn("drain blocked", KeyReason, reason)
	s.message(n, "blocked", n.Describe(), Result{Reason: "the drain waits for " + reason})
}

// LongBlocked raises the alarm for a drain.
func (s *Recorder) LongBlocked() { s.reporter.Count(BlockedDrains, 1) }

// Announce tells of a notice that calls for nothing yet.
func (s *Recorder) Announce(n notice.Notice, pods []*corev1.Pod) {
	text := n.Describe()
	if local := withLocalData(pods); n.Kind == notice.Retirement && len(local) > 0 {
		text += "; these pods will lose local data: " + strings.Join(local, ", ")
	}
	s.remember(pods)
	s.Log().Info("notice announced", KeyReason, text)
	s.nodeEvent(corev1.EventTypeNormal, nth.Reason(n), text)
	s.message(n, "announced", text, Result{})
}

// Start tells that the drain has begun.
func (s *Recorder) Start(n notice.Notice, pods []*corev1.Pod) {
	s.remember(pods)
	s.Log().Info("drain started", KeyReason, n.Describe(), "pods", len(pods))
	s.nodeEvent(corev1.EventTypeNormal, nth.Reason(n), n.Describe())
	s.action("pre-drain", "PreDrain", true, "The node is marked for draining")
	s.message(n, "started", n.Describe(), Result{})
}

// Unmarked tells that a drain goes ahead on a node that could not be marked.
func (s *Recorder) Unmarked(err error) {
	s.Log().Error("draining without marks", KeyError, err)
	s.action("pre-drain", "PreDrain", false, err.Error())
}

// NotReplaced tells that LaunchReplacement could not make the group launch.
func (s *Recorder) NotReplaced(err error) {
	s.Log().Error("replacement not launched", KeyError, err)
	s.reporter.countError(s.known().Notice)
}

// MarkRefused tells that admission has refused a mark, which the drain does without.
func (s *Recorder) MarkRefused(err error) {
	if s.first(err.Error()) {
		s.Log().Warn("mark refused", KeyError, err)
		s.nodeEvent(corev1.EventTypeWarning, "MarkRefused", err.Error())
	}
}

// Awaits tells what a drain that lasts waits for.
func (s *Recorder) Awaits(reason string) {
	s.Log().Info("drain waiting", KeyReason, reason)
	s.nodeEvent(corev1.EventTypeNormal, waitingReason, "The drain waits for "+reason)
}

// Stopping tells that a pod is stopping, and what was overridden for that.
func (s *Recorder) Stopping(pod *corev1.Pod, overridden string) {
	metric, text := podsEvicted, "The pod was evicted"
	if overridden == "" {
		s.Log().Debug("pod evicted", KeyPod, drain.Name(pod))
	} else {
		metric, text = podsOverridden, "The pod was deleted at its last call, although "+overridden
		s.Log().Warn("pod overridden", KeyPod, drain.Name(pod), KeyReason, overridden)
	}
	s.podEvent(pod, corev1.EventTypeNormal, "PodEviction", text)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[metric]++
}

// PodWaiting tells why a pod is kept running for now.
func (s *Recorder) PodWaiting(pod *corev1.Pod, why string) {
	s.Log().Info("pod waiting", KeyPod, drain.Name(pod), KeyReason, why)
	s.podEvent(pod, corev1.EventTypeNormal, waitingReason, "The pod keeps running: "+why)
}

// Blocked tells what a pod waits for.
func (s *Recorder) Blocked(pod *corev1.Pod, budget, why string) {
	s.Log().Warn("pod blocked", KeyPod, drain.Name(pod), "budget", budget, KeyReason, why)
	s.podEvent(pod, corev1.EventTypeWarning, blockedReason, "The pod cannot leave yet: "+why)
}

// Hook tells how the completion of a hook went.
func (s *Recorder) Hook(err error) {
	text := "The lifecycle hook was completed"
	if err != nil {
		text = err.Error()
	}
	s.action("post-drain", "PostDrain", err == nil, text)
}

// Finish tells the outcome of a drain. One invocation does so for all.
func (s *Recorder) Finish(r Result) {
	n := s.known().Notice
	if r.Times.Drain == 0 {
		s.nodeEvent(corev1.EventTypeNormal, nth.Reason(n), n.Describe())
		s.action("cordon", "Cordon", true, r.Reason)
	} else {
		s.action("cordon-and-drain", "CordonAndDrain", r.Pods.LeftBehind == 0, r.Reason)
		times := map[Metric]float64{drainTime: r.Times.Drain}
		if !r.Times.Deadline.IsZero() {
			times[deadlineSlack] = r.Times.Slack
		}
		s.reporter.emit("Seconds", times, nil)
	}
	if r.Pods != nil {
		s.reporter.Count(podsLeftBehind, r.Pods.LeftBehind)
		for _, note := range r.Pods.Notes {
			if note.Remains() {
				s.Log().Error("pod left behind", KeyPod, note.Pod, KeyReason, note.Reason)
			}
		}
	}
	s.message(n, "finished", n.Describe(), r)
	s.finished.Store(true)
}

// Undone tells that the node is as it was.
func (s *Recorder) Undone(r Result) {
	s.action("uncordon", "Uncordon", true, r.Reason)
	s.message(s.known().Notice, "undone", r.Reason, r)
}

// action is one of NTH's steps, which is both a count and an Event.
func (s *Recorder) action(action, reason string, ok bool, text string) {
	s.reporter.countAction(action, ok)
	if ok {
		s.nodeEvent(corev1.EventTypeNormal, reason, text)
	} else {
		s.nodeEvent(corev1.EventTypeWarning, reason+"Error", text)
	}
}

// End completes the result and writes the invocation's one line about the instance. It
// returns when all has been sent or time is up.
func (s *Recorder) End(ctx context.Context, r Result) Result {
	k := s.known()
	r.Instance, r.Cluster, r.Kind, r.Times.Total = k.Instance.ID, k.Instance.Cluster, k.Notice.Kind, Seconds(time.Since(s.Began))
	r.Overrides = s.overrides[:min(len(s.overrides), 100)]
	if k.Node != nil {
		r.Node = k.Node.Name
	}
	for key, value := range map[string]string{"instance": r.Instance, "node": r.Node, "cluster": r.Cluster, "kind": string(r.Kind), "outcome": string(r.Outcome)} {
		trace.Annotate(ctx, key, value)
	}
	s.summarize(ctx, r)
	s.reporter.emit("Count", s.counts, nil)
	if r.Times.Cordon > 0 {
		s.reporter.emit("Seconds", map[Metric]float64{timeToCordon: r.Times.Cordon}, nil)
	}

	s.giveWay(ctx)
	ctx, cancel := context.WithTimeout(ctx, flushLimit)
	defer cancel()
	context.AfterFunc(ctx, s.abandon)
	s.postSome(ctx, math.MaxInt)
	s.sending.Wait()
	return r
}

func (s *Recorder) summarize(ctx context.Context, r Result) {
	level, message := slog.LevelInfo, "event handled"
	switch {
	case s.finished.Load():
		message = "drain finished"
	case r.Outcome == Ignored:
		message = "event ignored"
	case r.Outcome == Failed:
		level = slog.LevelError
		s.reporter.countError(s.known().Notice)
	}
	fields := []any{"outcome", string(r.Outcome), KeyReason, r.Reason, "hook", r.Hook}
	if r.Pods != nil {
		fields = append(fields, "evicted", r.Pods.Evicted, "overridden", r.Pods.Overridden, "left-behind", r.Pods.LeftBehind,
			"cordon-seconds", r.Times.Cordon, "drain-seconds", r.Times.Drain)
	}
	if s.finished.Load() {
		m := s.metadata(s.known())
		fields = append(fields, "instance-type", m.InstanceType, "zone", m.AvailabilityZone, "lifecycle", m.InstanceLifeCycle)
		if r.Pods != nil {
			fields = append(fields, "workloads", r.Pods.Workloads)
		}
	}
	if r.Pods != nil && !r.Times.Deadline.IsZero() {
		fields = append(fields, "slack-seconds", r.Times.Slack)
	}
	if r.Plan != nil {
		fields = append(fields, "plan", r.Plan)
	}
	s.Log().Log(ctx, level, message, fields...)
}

func (s *Recorder) remember(pods []*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pods = nil
	for _, pod := range pods {
		s.pods = append(s.pods, pod.Name)
	}
}

func withLocalData(pods []*corev1.Pod) (names []string) {
	for _, pod := range pods {
		if drain.HasLocalData(pod) {
			names = append(names, drain.Name(pod))
		}
	}
	slices.Sort(names)
	return names
}
