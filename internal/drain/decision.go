package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
)

// overrideWait is how long an eviction may be unanswered at the pod's last call.
const overrideWait = 2 * time.Second

// podState is a pod on the node, with what has been tried on it.
type podState struct {
	pod     *corev1.Pod
	budgets Budgets
	// graceBegan is as first seen: the kubelet's own deletion overwrites it.
	graceBegan time.Time
	// returned marks a pod that its controller has put back on the node.
	returned bool
	// done means that the drain does not wait for it, and gone that it has left the API.
	done, gone bool

	eviction, deletion attempt
	// askedAt is the version at the last eviction.
	askedAt string
	// accepted means that the API took a call, which overrode what overridden says.
	// That is counted once the pod is seen to stop.
	accepted, counted bool
	overridden        string

	// peerCheck lists the budgets' pods on other nodes. Until clearUntil none is in the way.
	peerCheck  attempt
	clearUntil time.Time

	// The Replacer runs with courtesy. Once it has answered, replacement is its latest word.
	courtesy                 Courtesy
	replacement              Replacement
	wantsReplacing, answered bool
	stopReplacement          context.CancelFunc

	// reported holds the blocks that the Observer has heard of.
	reported []string
}

func (p *podState) update(pod *corev1.Pod) {
	if p.pod = pod; isTerminating(pod) {
		p.graceBegan = Earliest(p.graceBegan, graceBegan(pod))
	}
}

// version changes with anything that could turn a budget's refusal around.
func (p *podState) version() string {
	return fmt.Sprint(IsReady(p.pod), p.budgets.join(func(b *Budget) string { return b.ResourceVersion }))
}

// reopened reports whether a refused eviction is worth repeating at once.
func (p *podState) reopened() bool {
	return p.eviction.refused && !p.eviction.inFlight && !p.eviction.unconfirmed && !p.budgets.closed(p.pod) && p.askedAt != p.version()
}

// leaving reports whether the pod is stopping, or is just about to.
func (p *podState) leaving(now time.Time) bool {
	return isTerminating(p.pod) || p.deletion.inFlight || p.deletion.unconfirmed || p.peerCheck.inFlight || now.Before(p.clearUntil) ||
		p.eviction.inFlight && p.eviction.problem == "" || p.eviction.believed()
}

// isPeer reports whether the two share a budget or, having none, a controller.
func (p *podState) isPeer(other *podState) bool {
	if len(p.budgets) == 0 {
		return controllerOf(p.pod) != "" && controllerOf(p.pod) == controllerOf(other.pod)
	}
	return slices.ContainsFunc(p.budgets, func(b *Budget) bool { return slices.Contains(other.budgets, b) })
}

type action int

const (
	wait action = iota
	done
	replace
	evict
	// evictNow waits for neither the budget's lock nor the concurrency limit.
	evictNow
	checkPeers
	deletePod
)

// decision is what to do about a pod now.
type decision struct {
	action action
	// why says what the pod waits for, or why it remains.
	why string
	// blocked means that only someone else, or an override, can end the wait.
	blocked bool
	// overrides says what the call goes against, if anything.
	overrides string
	// due is when the schedule next acts on the pod. Wake is only a retry.
	due, wake time.Time
}

// peers is what the node's other pods mean for one.
type peers struct {
	// tierOpen means that the earlier tiers have left.
	tierOpen bool
	// leaving means that another pod of its budget is stopping.
	leaving bool
}

// decide changes nothing.
func (s Schedule) decide(p *podState, others peers, now time.Time) decision {
	why, loss := s.Stays(p.pod)
	switch {
	case loss:
		return decision{action: done, why: why}
	case why != "", p.returned && isDaemon(p.pod):
		return decision{action: done}
	case p.returned && !s.evictsReturned(p.pod):
		return decision{action: done, why: "its controller puts it back on this node despite the cordon"}
	case isTerminating(p.pod):
		return s.forTerminating(p.pod, now)
	}

	lastCall := s.LastCall(p.pod)
	protected, until := protection(p.pod, now)
	held := cmp.Or(protected, p.eviction.blocks(now))
	if held != "" && p.replacement.Failed != "" {
		held += " (" + p.replacement.Failed + ")"
	}
	d := decision{
		why:     cmp.Or(held, p.eviction.problem, "the API server has not answered its eviction"),
		blocked: held != "",
		due:     Earliest(Future(lastCall, now), Future(until, now), Future(s.PatienceEnds(), now), p.eviction.due(now), p.deletion.due(now)),
		wake:    Earliest(p.eviction.wake(now), p.deletion.wake(now), p.peerCheck.wake(now), Future(p.clearUntil, now)),
	}
	switch {
	case p.deletion.unconfirmed || p.eviction.unconfirmed:
		if p.deletion.believed() || p.eviction.believed() {
			d.why, d.blocked = "it has not been seen to stop", false
			return d
		}
	case s.Overrides() && Reached(lastCall, now):
		d = s.atLastCall(p, d, now)
	default:
		d = s.beforeLastCall(p, others, d, now)
	}
	if refusal := p.deletion.blocks(now); refusal != "" {
		d.why, d.blocked = d.why+"; its deletion failed: "+refusal, true
	}
	return d
}

func (s Schedule) forTerminating(pod *corev1.Pod, now time.Time) decision {
	giveUp := s.GiveUp(pod)
	switch {
	case IsFinished(pod) && (len(pod.Finalizers) > 0 || Reached(giveUp, now) || !needsRemoval(pod)):
		return decision{action: done} // Its containers have stopped.
	case Reached(giveUp, now) && !s.Silent.IsZero():
		return decision{action: done, why: "the kubelet is not reporting"}
	case Reached(giveUp, now):
		return decision{action: done, why: "it is still there after its grace period"}
	case s.Firm && !s.Dying && pod.DeletionTimestamp.After(s.Deadline.Add(time.Second)):
		return decision{why: "its grace period ends after the deadline, and a kubelet does not shorten one that has begun", due: giveUp}
	}
	return decision{why: "it is within its grace period", due: giveUp}
}

// atLastCall tries an eviction before each deletion, since that may pass after all.
func (s Schedule) atLastCall(p *podState, d decision, now time.Time) decision {
	asked := !p.eviction.answered.Before(s.LastCall(p.pod)) && p.eviction.answered.After(p.deletion.answered)
	switch answerBy := p.eviction.sent.Add(overrideWait); {
	case p.reopened(), p.deletion.ready(now) && !p.eviction.inFlight && !asked:
		d.action = evictNow
		d.overrides, _ = protection(p.pod, now)
	case p.eviction.inFlight && now.Before(answerBy):
		d.wake = Earliest(d.wake, answerBy)
	case p.deletion.ready(now):
		d.action, d.overrides = deletePod, d.why
	}
	return d
}

func (s Schedule) beforeLastCall(p *podState, others peers, d decision, now time.Time) decision {
	protected, _ := protection(p.pod, now)
	inTime, patient := !Reached(s.LastCall(p.pod), now), !Reached(s.PatienceEnds(), now)
	courteous := p.wantsReplacing && protected == "" && inTime && patient
	d.due = Earliest(d.due, Future(s.courtesyEnds(p.pod), now))
	switch tierDeadline := s.TierDeadline(p.pod); {
	case p.returned && inTime:
		d.why, d.blocked = "its controller puts it back on this node, so it stays until its last call", false
	case s.Hold != "" && (inTime || !s.Firm):
		d.why, d.blocked = s.Hold, true
	case courteous && (p.stopReplacement == nil || p.courtesy != s.courtesy(p, now)):
		d.action, d.why = replace, "its workload is being looked at"
	case !others.tierOpen && !Reached(tierDeadline, now) && !s.startsEarly(p):
		d.why, d.blocked, d.due = "pods of an earlier tier have not left", false, Earliest(d.due, tierDeadline)
	case mayReturn(p.pod) && inTime && now.Before(s.returnsFrom()):
		d.why, d.wake = "its eviction is about to be sent", s.returnsFrom()
	case courteous && !p.answered:
		// The Replacer's calls are in flight.
		d.why, d.blocked, d.due = "its workload is being looked at", false, Earliest(d.due, now.Add(cluster.WriteTimeout))
	case courteous && p.replacement.Waiting != "" && !Reached(p.replacement.Until, now) && (IsReady(p.pod) || p.pod.Spec.RestartPolicy != corev1.RestartPolicyAlways):
		d.why, d.blocked, d.due = p.replacement.Waiting, p.replacement.Stuck, Earliest(d.due, p.replacement.Until)
	case protected == "" && (p.reopened() || p.eviction.ready(now)):
		d.action = evict
	case d.blocked && !patient && !others.leaving && p.deletion.ready(now):
		return giveWay(p, d, now)
	}
	return d
}

// giveWay overrides what blocks the pod, once no other node is doing the same.
func giveWay(p *podState, d decision, now time.Time) decision {
	d.overrides = d.why + ", and the wait for it ran out"
	switch {
	case len(p.budgets) > 0 && !now.Before(p.clearUntil):
		if p.peerCheck.ready(now) {
			d.action = checkPeers
		}
	case p.eviction.problem != "":
		d.action = deletePod
	case p.eviction.ready(now):
		d.action = evictNow
	}
	return d
}
