package termination

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/feed"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/record"
)

// store is the node's record, with the changes that are not yet on the node. It answers
// from memory, so that a deadline still counts while the cluster cannot be reached.
type store struct {
	settings config.Settings
	// owner is this run's name in the record.
	owner, function, group string
	// polite leaves a live lease alone.
	polite bool

	node    *corev1.Node
	record  record.Record
	changed <-chan struct{}
	pending []notice.Notice
	edits   []func(*record.Record)

	// leased means that the lease has been ours, and closing that it is renewed no more.
	leased, closing bool
	// disowned means that the instance is no longer ours, so that no notice counts.
	disowned bool
	// unrecorded means that the node lacks the record, so that the copy here counts.
	// That is so while it is missing, and if admission has denied every form of it.
	unrecorded, denied bool
	missing            time.Time

	writing  bool
	failures int
	err      error
}

func (st *store) edit(change func(*record.Record)) { st.edits = append(st.edits, change) }

// observe takes in the watch. It reports false if another machine has taken the node's name.
func (st *store) observe(view feed.View[*corev1.Node], now time.Time) bool {
	st.changed = view.Changed
	switch {
	case view.State != feed.Live:
	case len(view.Items) == 0 || view.Items[0].Spec.ProviderID == "":
		st.missing = drain.Earliest(st.missing, now)
	case kubenode.InstanceOf(view.Items[0]) != kubenode.InstanceOf(st.node):
		return false
	default:
		st.missing = time.Time{}
		st.see(view.Items[0])
	}
	return true
}

// see keeps the newer of two copies, since the watch trails our own writes.
func (st *store) see(node *corev1.Node) {
	if order, err := resourceversion.CompareResourceVersion(node.ResourceVersion, st.node.ResourceVersion); err == nil && order <= 0 {
		return
	}
	r, _ := record.Read(node) // A broken one was reported when the node was found.
	registeredAgain := st.node.Name != "" && node.UID != st.node.UID
	// An invocation that calls a drain off takes the marks along with the record.
	lost := st.leased && (registeredAgain || !r.Marks.IsZero())
	if st.unrecorded = r.Version == 0 && (st.unrecorded || lost); !st.unrecorded {
		st.record = r
	} else if registeredAgain {
		st.record.Marks, st.record.BootID = record.Marks{}, ""
	}
	st.leased = st.leased || st.record.Lease.Owner == st.owner
	if st.node = node; node.UID == "" {
		st.missing = time.Now()
	}
}

// snapshot is the record as it should be now: with the pending changes, and with our
// lease if there is work.
func (st *store) snapshot(now time.Time) Snapshot {
	r := st.record.Clone()
	if r.Merge(st.pending, st.node, st.settings.Actions, now); st.disowned {
		r.Notices = nil
	}
	r.Group, r.By = st.group, st.function
	another := r.Lease.Owner != st.owner && (r.Lease.Owner != "" || !st.writing)
	s := Snapshot{Node: st.node, Taken: another && (st.leased || st.polite && r.Lease.Live(now) && r.Decide(st.node, st.settings, now).Goal().IsWork())}
	for _, change := range st.edits {
		change(&r)
	}

	v := r.Decide(st.node, st.settings, now)
	v.Terms.Silent = drain.Earliest(v.Terms.Silent, st.missing)
	s.Verdict, s.Unfinished = v, r.Unfinished(v)
	s.CalledOff = !s.Taken && v.Action < config.Evict && !v.Off && (!r.Began.IsZero() || r.Version == 0 && !r.Marks.IsZero())
	if s.Unfinished && !s.Taken && !st.closing && st.node.Name != "" {
		slot := r.Lease.Slot && !st.record.Lease.Slot // One that an edit has just taken has not lapsed.
		r.Lease, s.Renew = r.Lease.Renewed(st.owner, now)
		r.Lease.Slot = r.Lease.Slot || slot
	}
	s.Record = r

	switch wanted := r.Applied(st.node, st.settings, st.owner, now); {
	case st.node.Name == "":
	case !st.missing.IsZero():
		s.Saved = true
	case st.denied:
		s.Saved = st.node.Spec.Unschedulable || !wanted.Spec.Unschedulable
	default:
		s.Saved = equality.Semantic.DeepEqual(wanted, st.node)
	}
	return s
}

// acknowledge drops the changes of a snapshot that needs no write.
func (st *store) acknowledge(s Snapshot, now time.Time) {
	if st.denied || !st.missing.IsZero() {
		st.record, st.unrecorded = s.Record.Clone(), true
		st.record.Apply(st.node, st.settings, st.owner, now)
		st.leased = st.record.Lease.Owner == st.owner
	}
	st.pending, st.edits, st.err = nil, nil, nil
}
