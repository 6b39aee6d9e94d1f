package replace

import (
	"cmp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"lastcall/internal/drain"
	"lastcall/internal/feed"
)

// blockedPatience is for a successor that the old pod itself keeps from running.
const blockedPatience = 45 * time.Second

// snapshot is all that decides whether a pod still waits. It is read from the cluster,
// so every invocation and every node comes to the same.
type snapshot struct {
	drain.Courtesy
	owners
	pod *corev1.Pod
	// siblings are the workload's other pods. Unless live, they may be out of date.
	siblings  []*corev1.Pod
	live      bool
	seenReady map[types.UID]time.Time
	leaving   map[string]leavingNode
	// now is the time of the snapshot, and wake when time alone would change the decision.
	now, wake time.Time
	// started is when this invocation was first free to move the pod.
	started time.Time

	// every means that the Deployment keeps its count of replicas, and not just one. asked means that the user said so.
	every, asked bool
	patience     time.Duration
	// assessed means that it is known whether the pod can be doubled, and declined why it cannot.
	assessed bool
	declined error
	// owedUntil is until when the controller may yet make a successor for a sibling that has gone.
	owedUntil time.Time
	// expected means that a successor was coming at the last look.
	expected bool
	// watchLag is how long the node's own marks took to show.
	watchLag time.Duration

	decided                       func()
	refreshAt                     time.Time
	pause                         time.Duration
	nodes                         *feed.Feed[*corev1.Node]
	stopNodes                     func()
	nodesChanged, cordonedChanged <-chan struct{}
}

// progress is that of a pod that is replaced first.
func (s *snapshot) progress() drain.Replacement {
	if s.live && isDetached(s.pod) && s.every && s.serving() >= min(readyWhenDetached(s.pod), int(*s.deployment.Spec.Replicas)) {
		return drain.Replacement{First: true}
	}
	r := s.awaitSuccessor(s.waitingSince())
	r.First = true
	return r
}

func (s *snapshot) awaitSuccessor(since time.Time) drain.Replacement {
	why, stuck, limit := s.obstacle()
	return s.bounded(drain.Replacement{Waiting: why, Stuck: stuck, Pinned: s.owedUntil}, since, limit)
}

// bounded ends a wait at its limit. Before maintenance, only the date ends one that may yet succeed.
func (s *snapshot) bounded(r drain.Replacement, since time.Time, limit time.Duration) drain.Replacement {
	if !since.IsZero() && (!s.Voluntary || limit < s.patience) {
		r.Until = since.Add(limit)
	}
	if drain.Reached(r.Until, s.now) {
		return drain.Replacement{Failed: "the wait was given up, because " + r.Waiting}
	}
	return r
}

// serving counts the replicas that the Deployment keeps if the pod goes. Detached
// pods go in order, so that two never count on the same successor.
func (s *snapshot) serving() (n int) {
	for _, p := range s.siblings {
		ready := drain.Condition(p, corev1.PodReady)
		switch at := detachedAt(s.pod); {
		case p.DeletionTimestamp != nil, s.cameBack(p):
		case isDetached(p):
			if drain.IsReady(p) && cmp.Or(detachedAt(p).Compare(at), cmp.Compare(p.Name, s.pod.Name)) > 0 {
				n++
			}
		case drain.IsReady(p):
			if s.takesTraffic(p) {
				n++
			}
		case p.Status.Phase == corev1.PodRunning && p.CreationTimestamp.Time.Before(at.Truncate(time.Second)) &&
			ready.LastTransitionTime.After(at) && p.Status.StartTime != nil && p.Status.StartTime.Time.Before(at):
			n++ // It has failed since, which no successor makes up for.
		}
	}
	return n
}

// readyNow is how many replicas a pod that is detached now must leave Ready.
func (s *snapshot) readyNow() int {
	ready, limit := 1, int(*s.deployment.Spec.Replicas)
	for _, p := range s.siblings {
		if drain.IsReady(p) {
			ready, limit = ready+1, min(limit, readyWhenDetached(p))
		}
	}
	return min(ready, limit)
}

// waitingSince is when the pod was detached or, while it waits for room in the
// surge, when those ahead of it were. A successor that has had no node for longer
// moves it back, so that a Deployment's pods do not each take the whole patience.
func (s *snapshot) waitingSince() (since time.Time) {
	for _, p := range append([]*corev1.Pod{s.pod}, s.siblings...) {
		switch {
		case p.DeletionTimestamp != nil:
		case isDetached(p) && (p == s.pod || !isDetached(s.pod) && p.Spec.NodeName == s.pod.Spec.NodeName):
			since = drain.Earliest(since, cmp.Or(detachedAt(p), s.Began))
		case s.unplaced(p):
			since = drain.Earliest(since, p.CreationTimestamp.Time)
		}
	}
	return since
}

// keptSince is when a last replica began to wait. A pause does not count, so that is
// when the oldest successor that is not Ready was made, if it was before this invocation.
func (s *snapshot) keptSince() time.Time {
	since := s.started
	for _, p := range s.siblings {
		if s.stays(p) && !drain.IsReady(p) && p.CreationTimestamp.After(s.Began.Add(-s.patience)) {
			since = drain.Earliest(since, p.CreationTimestamp.Time)
		}
	}
	return drain.Latest(since, s.Began)
}

// obstacle says what the successor waits for, and how long that is worth.
func (s *snapshot) obstacle() (why string, stuck bool, limit time.Duration) {
	patience := s.patience
	for _, c := range ptr.Deref(s.set, appsv1.ReplicaSet{}).Status.Conditions {
		if c.Type != appsv1.ReplicaSetReplicaFailure || c.Status != corev1.ConditionTrue {
			continue
		}
		// The old pod holds the quota, and the ReplicaSet's back-off grows while it does.
		if limit = patience; strings.Contains(c.Message, "exceeded quota") && !s.siblingMakesWay() {
			limit = 0
		}
		// The message begins with the name of the pod, which is new each time.
		_, reason, _ := strings.Cut(c.Message, " is forbidden: ")
		return "its replacement cannot be created: " + cmp.Or(reason, c.Message), true, limit
	}
	if slices.ContainsFunc(s.siblings, s.cameBack) {
		return "its replacement was put on this same node", true, blockedPatience
	}
	for _, p := range s.siblings {
		if message := drain.Condition(p, corev1.PodScheduled).Message; s.unplaced(p) && message != "" {
			message, _, _ = strings.Cut(message, " preemption:")
			if limit = patience; blocksSuccessor(s.pod, message) {
				limit = blockedPatience
			}
			return "its replacement cannot be scheduled: " + strings.TrimSuffix(message, " no new claims to deallocate,"), true, limit
		}
	}
	return "its replacement is not Ready", false, patience + s.minReady()
}

// siblingMakesWay reports whether another replica is stopping, or its successor has yet to take traffic.
func (s *snapshot) siblingMakesWay() bool {
	return s.successorOwed() || slices.ContainsFunc(s.siblings, func(p *corev1.Pod) bool {
		isNew := !p.CreationTimestamp.Time.Before(s.Began.Truncate(time.Second))
		return p.DeletionTimestamp != nil || isNew && s.stays(p) && !drain.IsFinished(p) && !s.takesTraffic(p)
	})
}

// blocksSuccessor reads the scheduler's message for a rule that counts the old
// pod. A host port, or anti-affinity by host, bars only the node that is cordoned anyway.
func blocksSuccessor(pod *corev1.Pod, message string) bool {
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil && strings.Contains(message, "anti-affinity") {
		for _, term := range a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			if term.TopologyKey != corev1.LabelHostname || drain.ToleratesCordon(pod) {
				return true
			}
		}
	}
	// Where some nodes are only full, a new one may yet satisfy the spread.
	spread := strings.Contains(message, "topology spread") && !strings.Contains(message, "Insufficient")
	return spread || strings.Contains(message, "free ports") && drain.ToleratesCordon(pod)
}

func (s *snapshot) unplaced(p *corev1.Pod) bool {
	return p.Spec.NodeName == "" && p.DeletionTimestamp == nil && !p.CreationTimestamp.Time.Before(s.Began.Truncate(time.Second))
}

func (s *snapshot) cameBack(p *corev1.Pod) bool {
	return p.Spec.NodeName == s.pod.Spec.NodeName && p.DeletionTimestamp == nil && p.CreationTimestamp.After(s.Began)
}

func (s *snapshot) minReady() time.Duration {
	if s.deployment == nil {
		return 0
	}
	return time.Duration(s.deployment.Spec.MinReadySeconds) * time.Second
}
