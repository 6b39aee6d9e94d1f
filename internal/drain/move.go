package drain

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// guest is a pod on the node, with what has been tried on it.
type guest struct {
	pod   *corev1.Pod
	cover cover
	// toldAt is when its grace began, as first seen.
	toldAt time.Time

	// returned marks the successor of an evicted pod, which would come back again.
	returned bool
	// calling, told and absent follow the calls that the watch has yet to show.
	calling, told, absent bool
	calledAt              time.Time
	// cut is the grace last asked for, so that it is not asked for twice.
	cut int64
	// shortened means that its grace was cut after it had begun.
	shortened bool

	// A failed call is repeated at retryAt, or when what refused it has changed.
	failures int
	retryAt  time.Time
	// forced means that the call that failed was a deletion.
	forced    bool
	refusedAt string
	trouble   string

	replacement replacement
	abandon     context.CancelFunc
	// blocked is the last obstacle that was reported.
	blocked string
}

type replacement int

const (
	unasked replacement = iota
	awaited
	// needless is a replacement that is not wanted, has come, or was given up.
	needless
)

func (g *guest) update(pod *corev1.Pod) {
	if g.pod = pod; isTerminating(pod) {
		g.toldAt = Earliest(g.toldAt, toldAt(pod))
	}
}

// version changes with anything that could turn a refusal around.
func (g *guest) version() string { return g.pod.ResourceVersion + " " + g.cover.version() }

func (g *guest) leaving() bool { return g.calling || g.told || isTerminating(g.pod) }

type action int

const (
	wait action = iota
	// done: the drain does not wait for this pod.
	done
	replace
	evict
	// force evicts, and deletes if that is refused.
	force
	shorten
)

// move is what to do about a pod now.
type move struct {
	action action
	// why says what the pod waits for, or why it is forced or remains.
	why string
	// blocked means that the wait is for the pod's owner to end.
	blocked bool
	// due is when the schedule next acts on the pod, and retry when a call is repeated.
	due, retry time.Time
	// grace is what a shortening cuts it to.
	grace int64
}

// scene is what the other pods mean for one.
type scene struct {
	// tierOpen: the earlier tiers have left.
	tierOpen bool
	// peerLeaving: another pod of its budget is on its way.
	peerLeaving bool
}

// next decides about one pod. It changes nothing.
func (s Schedule) next(g *guest, in scene, now time.Time) move {
	why, loss := s.Stays(g.pod)
	switch {
	case g.absent || why != "" && !loss:
		return move{action: done}
	case loss:
		return move{action: done, why: why}
	case isTerminating(g.pod):
		return s.nextForTerminating(g, now)
	case g.returned && isDaemon(g.pod):
		return move{action: done}
	case g.returned:
		return move{action: done, why: "its controller puts it back on this node despite the cordon"}
	case g.told:
		return move{why: "it has not been seen to stop", due: s.Deadline}
	}
	m := s.nextForRunning(g, in, now)
	if g.calling {
		return move{why: "the API server has not answered", due: m.due}
	}
	return m
}

func (s Schedule) nextForTerminating(g *guest, now time.Time) move {
	giveUp := s.GiveUp(g.pod)
	grace, tooLong := s.Shorter(g.pod)
	// A kubelet counts a shortened grace from when it hears of it, so that runs over.
	var recut time.Time
	if g.shortened {
		recut = s.graceEnds()
	}
	if reached(recut, now) {
		grace, tooLong = 1, true
	}
	switch {
	case isFinished(g.pod) && (len(g.pod.Finalizers) > 0 || reached(giveUp, now)):
		return move{action: done} // Its containers have stopped, and the rest is bookkeeping.
	case reached(giveUp, now) && !s.Silent.IsZero():
		return move{action: done, why: "the kubelet is not reporting"}
	case reached(giveUp, now):
		return move{action: done, why: "it is still there after its grace period"}
	case tooLong && grace != g.cut && !g.calling && !now.Before(g.retryAt):
		return move{action: shorten, grace: grace, due: giveUp}
	}
	return move{why: "it was still within its grace period", due: Earliest(giveUp, future(recut, now)), retry: g.retryAt}
}

func (s Schedule) nextForRunning(g *guest, in scene, now time.Time) move {
	lastCall, turn := s.LastCall(g.pod), s.Turn(g.pod)
	held, until := obstacle(g.pod, g.cover, now)
	if held == "" && g.refusedAt != "" {
		held = g.trouble
	}
	held = cmp.Or(s.Hold, held)
	m := move{due: Earliest(future(lastCall, now), future(until, now), future(s.PatienceEnds(), now)), retry: g.retryAt}
	protected, _ := protection(g.pod, now)
	mayCall := !now.Before(g.retryAt) || g.refusedAt != "" && g.refusedAt != g.version()

	// The pause after a failed eviction never holds up a deletion.
	mayForce := !g.forced || !now.Before(g.retryAt)

	switch {
	case s.Overrides() && reached(lastCall, now) && mayForce:
		m.action, m.why = force, held
	case !mayForce:
		m.why = g.trouble
	case s.Hold != "":
		m.why, m.blocked = s.Hold, true
	case !in.tierOpen && !reached(turn, now):
		m.why, m.due = "its turn had not come", Earliest(m.due, turn)
	case g.replacement == unasked && !protected:
		m.action = replace
	case g.replacement == awaited && !reached(lastCall, now) && IsReady(g.pod):
		m.why, m.blocked = "its replacement is not Ready", true
	case held != "" && reached(s.PatienceEnds(), now) && !in.peerLeaving:
		m.action, m.why = force, held+", and the wait for it ran out"
	case protected || g.cover.blocks(g.pod) != "" || !mayCall && held != "":
		m.why, m.blocked = held, true
	case !mayCall:
		m.why = g.trouble
	default:
		m.action = evict
	}
	return m
}

// future drops a time that has passed.
func future(t, now time.Time) time.Time {
	if t.After(now) {
		return t
	}
	return time.Time{}
}
