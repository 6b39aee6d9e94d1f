package record

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
)

// clockSkew is how far a kubelet's clock may be ahead of EC2's.
const clockSkew = 10 * time.Second

// Notice returns the notice of a kind.
func (r Record) Notice(kind notice.Kind) (notice.Notice, bool) {
	for _, n := range r.Notices {
		if n.Kind == kind {
			return n, true
		}
	}
	return notice.Notice{}, false
}

// Add merges a notice into the record. Repeating it changes nothing.
func (r *Record) Add(n notice.Notice) {
	old, known := r.Notice(n.Kind)
	switch {
	case n.Describe() == "": // A resume event of a later release may have any kind.
	case n.Returns():
		r.drop(func(old notice.Notice) bool { return endedBy(old, n) })
	case known && n.Unconfirmed && !old.Unconfirmed:
	case n.Kind == notice.Terminate && !n.End.IsZero() && !n.Withdrawn:
		// A resume event of the first release: see decode.
		n.Start, n.End = n.End, time.Time{}
		r.Add(n)
	case n.Withdrawn:
		r.drop(func(old notice.Notice) bool { return isSame(old, n) })
	case !known || old.Unconfirmed && !n.Unconfirmed || notice.Kinds[n.Kind].Supersedes(n, old):
		r.drop(func(old notice.Notice) bool { return old.Kind == n.Kind })
		r.Notices = append(r.Notices, n)
	}
}

func (r *Record) drop(over func(notice.Notice) bool) {
	r.Notices = slices.DeleteFunc(r.Notices, over)
}

// endedBy reports whether the machine's return ends a notice. A running
// machine may still be in the warm pool, so only a launch ends a hook's.
func endedBy(n, back notice.Notice) bool {
	if n.Kind == notice.Terminate {
		return back.Kind == notice.Launch && !n.Time.After(back.Time)
	}
	return n.Kind == notice.State || back.Kind == notice.State && n.Time.Before(back.Time)
}

func isSame(a, b notice.Notice) bool {
	return a.Kind == b.Kind && (!a.Kind.Scheduled() || a.ID == b.ID || a.Start.Equal(b.Start))
}

// Merge adds notices, and drops those that time, a reboot or a start has ended:
// first too, so that one that is over cannot displace a new one.
func (r *Record) Merge(notices []notice.Notice, node *corev1.Node, a config.Actions, now time.Time) {
	r.prune(node, a, now)
	for _, n := range notices {
		r.Add(n)
	}
	r.prune(node, a, now)
	if r.Marks.Cordon && !node.Spec.Unschedulable {
		r.Reopen(now) // Pods may have come since.
	}
}

// Reopen makes a drain that has ended go on, with its waits for room and successors begun anew.
func (r *Record) Reopen(now time.Time) {
	if r.Settled != "" {
		r.Settled, r.Resumed = "", now.UTC().Truncate(time.Second)
	}
}

func (r *Record) prune(node *corev1.Node, a config.Actions, now time.Time) {
	r.drop(func(n notice.Notice) bool {
		return n.Expired(a, now) || n.Kind == notice.Maintenance && r.rebootedFor(n, node) || n.Down() && reportedSince(n, node)
	})
}

// reportedSince shows a machine that started again while its stop was waiting to
// be written. Taking it out of service would kill its pods.
func reportedSince(n notice.Notice, node *corev1.Node) bool {
	return kubenode.IsReady(node) && kubenode.Readiness(node).LastHeartbeatTime.After(n.Time.Add(clockSkew))
}

// rebootedFor also knows a reboot by the node having turned Ready inside the
// window. That keeps a late copy of the notice from draining the node again.
func (r Record) rebootedFor(n notice.Notice, node *corev1.Node) bool {
	if !kubenode.IsReady(node) {
		return false
	}
	if r.BootID != "" {
		return r.BootID != node.Status.NodeInfo.BootID
	}
	ready := kubenode.Readiness(node).LastTransitionTime.Time
	return ready.After(n.Start) && node.CreationTimestamp.Time.Before(n.Start)
}

// Finish records that the verdict's goal has been reached, unless the goal has changed since.
func (r *Record) Finish(reached Verdict, node *corev1.Node, s config.Settings, owner string, now time.Time) {
	r.Lease, r.Emptied, r.KeepTraffic = Lease{}, time.Time{}, false
	r.Paused, r.Waiting, r.PodsLeft, r.Tally.Workloads = false, "", 0, nil
	r.Assign(Finished, owner) // A notice that has just come must not make the end news twice.
	if r.Decide(node, s, now).Goal() != reached.Goal() {
		return
	}
	for i, n := range r.Notices {
		if n.Kind == notice.Terminate && reached.Hooked {
			r.Notices[i].Start = time.Time{} // The hook's deadline ends with the hook.
		}
	}
	r.Settled, r.Ended = r.Decide(node, s, now).Goal().String(), now.UTC().Truncate(time.Second)
}

// HasEnded reports whether a drain has run, and is over.
func (r Record) HasEnded() bool { return r.Lease.Owner == "" && r.Settled != "" && !r.Began.IsZero() }

// Restarted returns the node with its drain to be done and reported once more, for every pod that is there now.
func (r Record) Restarted(node *corev1.Node, now time.Time) *corev1.Node {
	r, node = r.Clone(), node.DeepCopy()
	r.Settled, r.Began, r.PodsLeft, r.Tally = "", now.UTC().Truncate(time.Millisecond), 0, drain.Tally{}
	delete(r.Messages, Finished)
	r.store(node)
	return node
}
