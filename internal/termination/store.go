package termination

import (
	"slices"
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
	invocation             string
	command                notice.Command
	leads                  bool
	progress               Progress
	offered                time.Time
	// teardown means that this run has seen for itself that the record's still holds.
	teardown bool

	node    *corev1.Node
	record  record.Record
	changed <-chan struct{}
	pending []notice.Notice
	edits   []func(*record.Record)

	// leased means that the lease has been ours, and closing that it is renewed no more.
	leased, closing bool
	// challenged means that this run has challenged another's lease.
	challenged bool
	// disowned means that the instance is no longer ours, so that no notice counts.
	disowned bool
	// unrecorded means that the node lacks the record, so that the copy here counts.
	// That is so while it is missing, and if admission has denied every form of it.
	unrecorded, denied bool
	missing            time.Time

	// written is when a write last passed, writtenGoal what it was for, and latency how long it took.
	written     time.Time
	writtenGoal record.Goal
	latency     time.Duration
	writing     bool
	failures    int
	recordons   int
	err         error
}

func (st *store) edit(change func(*record.Record)) { st.edits = append(st.edits, change) }

// polite is a run that no event of its own has started.
func (st *store) polite() bool { return st.command != "" && st.command != notice.Resume }

func (st *store) hasLease() bool { return st.leased && !st.unrecorded }

// defersTo says whether another's lease stands, or may, given the goal with our notices in it.
func (st *store) defersTo(lease record.Lease, goal record.Goal, now time.Time) (stands, inDoubt bool) {
	switch {
	case st.leased:
		return true, false
	case !goal.IsWork() || !lease.Live(now):
		return false, false
	case st.command == notice.Watch:
		return lease.KeptFrom(st.invocation, now), false
	case st.polite():
		return true, false
	case !lease.Carried || st.command != "" || goal.IsNews(st.record.Decide(st.node, st.settings, now).Goal()):
		return false, false
	}
	// Lambda will not bring this event again, so the holder must show that it lives.
	answered := st.challenged && !lease.Challenged
	return answered, !answered
}

// rewriteAt spaces the writes that bring no change of ours, so that a controller that
// reverts a mark is not fought at full speed. A slow server gets fewer still.
func (st *store) rewriteAt() time.Time {
	return st.written.Add(min(max(3*time.Second, 20*st.latency), record.LeaseTerm/3))
}

// isPressing reports whether such a write cannot wait: another invocation waits for it, or
// pods may be landing on a node that someone has uncordoned. One who keeps doing so is not raced.
func (st *store) isPressing(s Snapshot) bool {
	stored := st.record.Lease
	return !stored.Offered.Equal(s.Record.Lease.Offered) || stored.Challenged && stored.Owner == st.owner || s.uncordoned() && st.recordons < 3
}

// nextWrite is when such a write may be due.
func (st *store) nextWrite(s Snapshot, now time.Time) time.Time {
	if s.Marked && !s.Saved {
		return drain.Future(st.rewriteAt(), now)
	}
	return drain.Future(s.Renew, now)
}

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
	// Nothing calls off an interruption.
	interrupted := slices.ContainsFunc(st.record.Notices, func(n notice.Notice) bool { return n.Kind.Interrupts() && n.Firm() })
	lost := st.leased && (registeredAgain || interrupted || !r.Marks.IsZero())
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
	if r.Lease.Owner != st.owner && !r.Lease.Valid(now) {
		r.Lease.Slot = false // It must be queued for again.
	}
	for _, change := range st.edits {
		change(&r)
	}
	s := Snapshot{Node: st.node}
	if owner := st.record.Lease.Owner; owner != st.owner && (owner != "" || !st.writing) {
		lease := st.record.Lease
		lease.Challenged = r.Lease.Challenged
		s.Taken, s.Standby = st.defersTo(lease, r.Decide(st.node, st.settings, now).Goal(), now)
	}

	believed := r
	if !st.teardown {
		believed.Teardown = time.Time{}
	}
	v := believed.Decide(st.node, st.settings, now)
	v.Terms.Silent = drain.Earliest(v.Terms.Silent, st.missing)
	s.Verdict, s.Unfinished = v, r.Unfinished(v)
	s.CalledOff = !s.Taken && !s.Standby && v.Action < config.Evict && !v.Off && (!r.Began.IsZero() || r.Version == 0 && !r.Marks.IsZero())
	if s.Unfinished && !s.Taken && !s.Standby && !st.closing && st.node.Name != "" {
		r.Lease, s.Renew = r.Lease.Renewed(st.owner, now)
		r.Lease.Invocation, r.Lease.Offered, r.Lease.Leads = st.invocation, st.offered, st.leads
		r.Paused, r.Resumed, r.Waiting, r.PodsLeft = v.Paused != "", v.Terms.Resumed, st.progress.Reason, st.progress.Pods
		r.Lease.Carried, r.Lease.Watcher = st.polite(), st.command == notice.Watch
	}
	s.Record = r

	switch wanted := r.Applied(st.node, st.settings, st.owner, now); {
	case st.node.Name == "":
	case !st.missing.IsZero():
		s.Saved = true
	case st.denied:
		s.Saved = st.node.Spec.Unschedulable == wanted.Spec.Unschedulable
	default:
		s.Saved = equality.Semantic.DeepEqual(wanted, st.node)
	}
	s.Marked = s.Saved || !st.written.IsZero() && !st.unrecorded && st.writtenGoal == v.Goal() && len(st.pending)+len(st.edits) == 0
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
