package record

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/notice"
)

// How long a notice counts after the machine should have gone, and has not.
const (
	interruptionLingers = 5 * time.Minute
	rumourLingers       = time.Minute
	retirementLingers   = 24 * time.Hour
	// openWindow stands in for a maintenance window that has no end.
	openWindow = 2 * time.Hour
	// rumourLasts is the life of a shim's word that its instance is leaving the group.
	rumourLasts = 10 * time.Minute
	// clockSkew is how far a kubelet's clock may be ahead of EC2's.
	clockSkew = 10 * time.Second
)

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
	case n.Returns():
		r.drop(func(old notice.Notice) bool { return endedBy(old, n) })
	case known && n.Unconfirmed && !old.Unconfirmed:
	case n.Kind == notice.Terminate && !n.End.IsZero() && !n.Withdrawn:
		// A resume event of the first release: see decode.
		n.Start, n.End = n.End, time.Time{}
		r.Add(n)
	case n.Withdrawn:
		r.drop(func(old notice.Notice) bool { return isSame(old, n) })
	case !known || supersedes(n, old):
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

func supersedes(n, old notice.Notice) bool {
	switch {
	case old.Unconfirmed && !n.Unconfirmed:
		return true
	case n.Kind == notice.State && old.Down() && n.Dying():
		return n.Time.After(old.Time) // EC2 confirmed both, but their writes can cross.
	case n.Kind == notice.State:
		return n.Detail != old.Detail // EC2 has just confirmed it.
	case n.Kind == notice.Rebalance:
		return n.Time.After(old.Time)
	case n.Kind.Scheduled():
		return !n.Start.Equal(old.Start) && !n.Time.Before(old.Time)
	}
	// The earliest deadline wins. A hook that was completed has none.
	return !n.Start.IsZero() && (old.Start.IsZero() || n.Start.Before(old.Start))
}

// Expiry is when a notice stops counting by itself, or zero for never.
func Expiry(n notice.Notice, a config.Actions) time.Time {
	switch {
	case n.Kind == notice.Rebalance:
		return n.Time.Add(a.RebalanceExpiry)
	case n.Kind.Interrupts() && n.Unconfirmed:
		return n.Start.Add(rumourLingers)
	case n.Kind.Interrupts():
		return n.Start.Add(interruptionLingers)
	case n.Kind == notice.Terminate && n.Unconfirmed:
		return n.Time.Add(rumourLasts)
	case n.Kind == notice.Retirement && !n.Unconfirmed:
		return n.Start.Add(retirementLingers)
	case n.Kind.Scheduled() && n.End.After(n.Start):
		return n.End
	case n.Kind.Scheduled():
		return n.Start.Add(openWindow)
	}
	return time.Time{}
}

// Expired reports whether a notice has stopped counting.
func Expired(n notice.Notice, a config.Actions, now time.Time) bool {
	end := Expiry(n, a)
	return !end.IsZero() && !now.Before(end)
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
		r.Settled = "" // Pods may have come since.
	}
}

func (r *Record) prune(node *corev1.Node, a config.Actions, now time.Time) {
	r.drop(func(n notice.Notice) bool {
		return Expired(n, a, now) || n.Kind == notice.Maintenance && r.rebootedFor(n, node) || n.Down() && reportedSince(n, node)
	})
}

// reportedSince shows a machine that started again while its stop was waiting to
// be written. Taking it out of service would kill its pods.
func reportedSince(n notice.Notice, node *corev1.Node) bool {
	return cluster.IsReady(node) && cluster.Readiness(node).LastHeartbeatTime.After(n.Time.Add(clockSkew))
}

// rebootedFor also knows a reboot by the node having turned Ready inside the
// window. That keeps a late copy of the notice from draining the node again.
func (r Record) rebootedFor(n notice.Notice, node *corev1.Node) bool {
	if !cluster.IsReady(node) {
		return false
	}
	if r.BootID != "" {
		return r.BootID != node.Status.NodeInfo.BootID
	}
	ready := cluster.Readiness(node).LastTransitionTime.Time
	return ready.After(n.Start) && node.CreationTimestamp.Time.Before(n.Start)
}

// Release notes that the hook has been completed, and its deadline with it.
func (r *Record) Release() {
	if n, ok := r.Notice(notice.Terminate); ok {
		n.Start = time.Time{}
		r.drop(func(old notice.Notice) bool { return old.Kind == n.Kind })
		r.Notices = append(r.Notices, n)
	}
}
