package report

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/nth"
	"lastcall/internal/trace"
)

// lastWords is how long Events and messages may keep an invocation from ending.
const lastWords = 15 * time.Second

// Story reports on one instance through one invocation. It is safe for
// concurrent use, and its methods return at once, except Flush and End.
type Story struct {
	*Reporter
	ctx  context.Context
	stop context.CancelFunc
	// sending counts the Events and messages on their way.
	sending sync.WaitGroup

	mu       sync.Mutex
	subject  Subject
	pods     []string
	events   []*corev1.Event
	previous chan struct{}
	counts   map[Metric]float64
	finished bool
	warned   bool
}

// Subject is what is known so far.
type Subject struct {
	Notice   notice.Notice
	Instance fleet.Instance
	Client   *cluster.Client
	Node     *corev1.Node
}

// Story begins one. The context is that of its step in the trace.
func (r *Reporter) Story(ctx context.Context, subject Subject) *Story {
	ctx, stop := context.WithCancel(ctx)
	return &Story{Reporter: r, ctx: ctx, stop: stop, subject: subject, counts: map[Metric]float64{}}
}

// Learn adds to what the story knows.
func (s *Story) Learn(change func(*Subject)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.subject)
}

func (s *Story) known() Subject {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subject
}

// Log returns a logger with all that is known.
func (s *Story) Log() *slog.Logger {
	k := s.known()
	log := s.Reporter.Log(s.ctx).With(s.noticeFields(k.Notice)...).
		With(KeyInstance, k.Instance.ID, KeyCluster, k.Instance.Cluster, KeyGroup, k.Instance.Group)
	if k.Node != nil {
		log = log.With(KeyNode, k.Node.Name, "provider-id", k.Node.Spec.ProviderID)
	}
	return log
}

// Unreachable reports the first failure to reach the cluster.
func (s *Story) Unreachable(err error) {
	s.mu.Lock()
	first := !s.warned
	s.warned = true
	s.mu.Unlock()
	if first {
		s.Reporter.Unreachable(s.Log(), err)
	}
}

// Announce tells of a notice that calls for nothing yet.
func (s *Story) Announce(n notice.Notice, pods []*corev1.Pod) {
	text := Describe(n)
	if local := names(pods, drain.HasLocalData); n.Kind == notice.Retirement && len(local) > 0 {
		text += "; these pods will lose local data: " + strings.Join(local, ", ")
	}
	s.remember(pods)
	s.Log().Info("notice announced", KeyReason, text)
	s.nodeEvent(corev1.EventTypeNormal, nth.Reason(n), text)
	s.message(n, "announced", text, Result{})
}

// Start tells that the drain has begun.
func (s *Story) Start(n notice.Notice, pods []*corev1.Pod) {
	s.remember(pods)
	s.Log().Info("drain started", KeyReason, Describe(n), "pods", len(pods))
	s.nodeEvent(corev1.EventTypeNormal, nth.Reason(n), Describe(n))
	s.action("pre-drain", "PreDrain", true, "The node is marked for draining")
	s.message(n, "started", Describe(n), Result{})
}

// Unmarked tells that a drain goes ahead on a node that could not be marked.
func (s *Story) Unmarked(err error) {
	s.Log().Error("draining without marks", KeyError, err)
	s.action("pre-drain", "PreDrain", false, err.Error())
}

// MarkRefused tells that admission has refused a mark, which the drain does without.
func (s *Story) MarkRefused(err error) {
	s.Log().Warn("mark refused", KeyError, err)
	s.nodeEvent(corev1.EventTypeWarning, "MarkRefused", err.Error())
}

// Awaits tells why a node is held although no pod is blocked.
func (s *Story) Awaits(reason string) {
	s.Log().Info("drain waiting", KeyReason, reason)
	s.nodeEvent(corev1.EventTypeNormal, waitingReason, "The drain waits for "+reason)
}

// Told tells that a pod is stopping, and what was overridden for that.
func (s *Story) Told(pod *corev1.Pod, overridden string) {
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

// Blocked tells what a pod waits for.
func (s *Story) Blocked(pod *corev1.Pod, budget, why string) {
	s.Log().Warn("pod blocked", KeyPod, drain.Name(pod), "budget", budget, KeyReason, why)
	s.podEvent(pod, corev1.EventTypeWarning, blockedReason, "The pod cannot leave yet: "+why)
}

// Hook tells how the completion of a hook went.
func (s *Story) Hook(err error) {
	text := "The lifecycle hook was completed"
	if err != nil {
		text = err.Error()
	}
	s.action("post-drain", "PostDrain", err == nil, text)
}

// Finish tells the outcome of a drain. One invocation does so for all.
func (s *Story) Finish(r Result) {
	n := s.known().Notice
	if r.Times.Drain == 0 {
		s.nodeEvent(corev1.EventTypeNormal, nth.Reason(n), Describe(n))
		s.action("cordon", "Cordon", true, r.Reason)
	} else {
		s.action("cordon-and-drain", "CordonAndDrain", r.Pods.LeftBehind == 0, r.Reason)
		times := map[Metric]float64{drainTime: r.Times.Drain}
		if !r.Times.Deadline.IsZero() {
			times[deadlineSlack] = r.Times.Slack
		}
		s.emit("Seconds", times, nil)
	}
	if r.Pods != nil {
		s.Count(podsLeftBehind, r.Pods.LeftBehind)
		for _, note := range r.Pods.Notes {
			if note.Remains() {
				s.Log().Error("pod left behind", KeyPod, note.Pod, KeyReason, note.Reason)
			}
		}
	}
	s.message(n, "finished", Describe(n), r)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
}

// Undone tells that the node is as it was.
func (s *Story) Undone(r Result) {
	s.action("uncordon", "Uncordon", true, r.Reason)
	s.message(s.known().Notice, "undone", r.Reason, r)
}

// action is one of NTH's steps, which is both a count and an Event.
func (s *Story) action(action, reason string, ok bool, text string) {
	s.countAction(action, ok)
	if ok {
		s.nodeEvent(corev1.EventTypeNormal, reason, text)
	} else {
		s.nodeEvent(corev1.EventTypeWarning, reason+"Error", text)
	}
}

// Complete fills in whom a result is about.
func (s *Story) Complete(r Result) Result {
	k := s.known()
	r.Instance, r.Cluster, r.Kind = k.Instance.ID, k.Instance.Cluster, k.Notice.Kind
	if k.Node != nil {
		r.Node = k.Node.Name
	}
	return r
}

// End writes the invocation's one line about the instance, and returns when all
// has been sent or time is up.
func (s *Story) End(r Result) {
	for key, value := range map[string]string{"instance": r.Instance, "node": r.Node, "cluster": r.Cluster, "kind": string(r.Kind), "outcome": string(r.Outcome)} {
		trace.Annotate(s.ctx, key, value)
	}
	s.summarize(r)
	s.emit("Count", s.counts, nil)
	if r.Times.Cordon > 0 {
		s.emit("Seconds", map[Metric]float64{timeToCordon: r.Times.Cordon}, nil)
	}

	defer s.stop()
	s.giveWay(s.ctx)
	defer time.AfterFunc(lastWords, s.stop).Stop()
	s.postSome(s.ctx, math.MaxInt)
	s.sending.Wait()
}

func (s *Story) summarize(r Result) {
	level, message := slog.LevelInfo, "event handled"
	switch {
	case s.finished:
		message = "drain finished"
	case r.Outcome == Ignored:
		message = "event ignored"
	case r.Outcome == Failed:
		level = slog.LevelError
		s.countError(s.known().Notice)
	}
	fields := []any{"outcome", string(r.Outcome), KeyReason, r.Reason, "hook", r.Hook}
	if r.Pods != nil {
		fields = append(fields, "evicted", r.Pods.Evicted, "overridden", r.Pods.Overridden, "left-behind", r.Pods.LeftBehind,
			"cordon-seconds", r.Times.Cordon, "drain-seconds", r.Times.Drain)
	}
	if r.Pods != nil && !r.Times.Deadline.IsZero() {
		fields = append(fields, "slack-seconds", r.Times.Slack)
	}
	if r.Plan != nil {
		fields = append(fields, "plan", r.Plan)
	}
	s.Log().Log(s.ctx, level, message, fields...)
}

func (s *Story) remember(pods []*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pods = nil
	for _, pod := range pods {
		s.pods = append(s.pods, pod.Name)
	}
}

func names(pods []*corev1.Pod, keep func(*corev1.Pod) bool) (names []string) {
	for _, pod := range pods {
		if keep(pod) {
			names = append(names, drain.Name(pod))
		}
	}
	slices.Sort(names)
	return names
}
