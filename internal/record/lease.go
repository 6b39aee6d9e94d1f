package record

import (
	"cmp"
	"slices"
	"time"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/notice"
)

const (
	// LeaseTerm is how long an invocation counts as alive after its last write.
	LeaseTerm = 30 * time.Second
	// ParkTerm covers the next two sweeps, since one may be lost.
	ParkTerm = 150 * time.Second
	// challengeTerm is how long a holder gets to show that it is alive.
	challengeTerm = 4 * time.Second
)

// Lease says which run has the drain. An event that brings news takes it at once, since
// its holder may be dead. The one that had it then stops. An event with no news
// challenges a carried lease instead, so that a storm's drains stay together.
type Lease struct {
	Owner string    `json:"owner"`
	Until time.Time `json:"until"`
	// Invocation sorts by when that began.
	Invocation string `json:"invocation,omitempty"`
	// Carried means that the invocation has many drains, and Watcher that it is a watcher.
	// Leads means that it would adopt the other drains of a storm.
	Carried bool `json:"carried,omitempty"`
	Watcher bool `json:"watcher,omitempty"`
	Leads   bool `json:"leads,omitempty"`
	// Challenged means that another waits to take the drain unless the lease is renewed.
	Challenged bool `json:"challenged,omitempty"`
	// Offered is since when the holder has been ready to give the drain to a watcher.
	Offered time.Time `json:"offered,omitzero"`
	// Parked means that nobody has the drain, and the sweep will come for it.
	Parked bool `json:"parked,omitempty"`
	// Slot is a place among the drains that a group may have at once.
	Slot bool `json:"turn,omitempty"`
}

// Valid is false for a dead invocation's lease, and for one that is too long to be ours.
func (l Lease) Valid(now time.Time) bool {
	return l.Until.After(now) && l.Until.Before(now.Add(ParkTerm+LeaseTerm))
}

// Live reports whether an invocation is at work.
func (l Lease) Live(now time.Time) bool { return l.Valid(now) && !l.Parked }

// Adopted reports whether a storm's carrier is at work on the drain.
func (l Lease) Adopted(now time.Time) bool { return l.Live(now) && l.Leads && l.Carried }

// Attends reports whether an invocation is seeing to AWS's notice of a kind, or has done so.
func (r Record) Attends(kind notice.Kind, now time.Time) bool {
	n, known := r.Notice(kind)
	return known && !n.Unconfirmed && (r.Lease.Live(now) || r.Lease.Owner == "")
}

// KeptFrom reports whether a watcher leaves the drain where it is. The newest watcher takes the others'.
func (l Lease) KeptFrom(watcher string, now time.Time) bool {
	return l.Live(now) && l.Offered.IsZero() && (!l.Watcher || l.Invocation >= watcher)
}

// Challenge makes the lease end soon, unless its holder renews it.
func (l *Lease) Challenge(now time.Time) {
	l.Challenged, l.Until = true, drain.Earliest(l.Until, now.Add(challengeTerm).UTC().Truncate(time.Millisecond))
}

// Renewed is the lease in owner's hands, and when to renew it next.
func (l Lease) Renewed(owner string, now time.Time) (Lease, time.Time) {
	const renewAt = LeaseTerm * 2 / 3
	if l.Owner != owner || l.Parked || !l.Valid(now) || l.Until.Sub(now) <= renewAt {
		l = Lease{Owner: owner, Until: now.Add(LeaseTerm).UTC().Truncate(time.Second), Slot: l.Slot}
	}
	return l, l.Until.Add(-renewAt)
}

// Begin gives the node its slot.
func (r *Record) Begin(now time.Time) {
	r.Lease.Slot, r.Began = true, drain.Earliest(r.Began, now.UTC().Truncate(time.Millisecond))
}

// HasSlot reports whether the node may be drained now.
func (r Record) HasSlot() bool { return r.Lease.Slot && !r.Began.IsZero() }

// Slots is how many nodes of the group may drain at once, or 0 for any number.
func (r Record) Slots(v Verdict, p config.Pace) int {
	switch {
	case v.Urgent || v.Action < config.Evict || r.Group == "":
		return 0
	case v.Voluntary():
		return 1
	}
	return p.MaxDrainsPerGroup
}

// WaitsUntil is when a drain goes ahead with or without a slot, or zero for never.
func (v Verdict) WaitsUntil() time.Time {
	t := v.Terms
	switch {
	case t.Firm:
		return t.Since.Add(t.Deadline.Sub(t.Since) / 2)
	case t.Deadline.IsZero():
		return time.Time{}
	}
	return drain.Latest(t.Deadline.Add(-5*time.Minute), t.Since.Add(10*time.Minute))
}

// CapacityLimit is when to stop waiting for the group's new node, or zero if there is no such wait.
func (r Record) CapacityLimit(v Verdict, p config.Pace) time.Time {
	// A shim's word can come before the hook, and must not jump the wait.
	n, leaving := r.Notice(notice.Terminate)
	if !leaving || v.Urgent || !r.Began.IsZero() || p.ReplacementWait == 0 {
		return time.Time{}
	}
	return drain.Earliest(n.Time.Add(p.ReplacementWait), v.WaitsUntil())
}

// Peer is another node of the group.
type Peer struct {
	Instance string
	Lease    Lease
	// Waits means that its drain has not begun.
	Waits bool
}

// Ahead counts the peers that are draining and, of those that wait in a live
// invocation, the ones that go before this instance. That can change without a write at lapse.
func Ahead(instance string, peers []Peer, now time.Time) (draining, waiting int, lapse time.Time) {
	lapse = now.Add(LeaseTerm)
	for _, p := range peers {
		if p.Lease.Valid(now) {
			lapse = drain.Earliest(lapse, p.Lease.Until)
		}
		switch {
		case p.Lease.Slot && p.Lease.Valid(now):
			draining++
		case p.Lease.Live(now) && p.Instance < instance:
			waiting++
		}
	}
	return draining, waiting, lapse
}

// CallsWatcher reports whether no watcher is at work, and the instance's offer is the first of the last few seconds.
func CallsWatcher(instance string, peers []Peer, now time.Time) bool {
	own := Peer{Instance: instance, Lease: Lease{Offered: now}}
	if i := slices.IndexFunc(peers, func(p Peer) bool { return p.Instance == instance && !p.Lease.Offered.IsZero() }); i >= 0 {
		own = peers[i]
	}
	return !slices.ContainsFunc(peers, func(p Peer) bool {
		l := p.Lease
		earlier := !l.Offered.IsZero() && now.Sub(l.Offered) < 5*time.Second && (own.Waits || !p.Waits) &&
			cmp.Or(l.Offered.Compare(own.Lease.Offered), cmp.Compare(p.Instance, instance)) < 0
		return l.Live(now) && (l.Watcher || earlier)
	})
}
