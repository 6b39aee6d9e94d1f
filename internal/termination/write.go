package termination

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/kubenode"
	"lastcall/internal/record"
	"lastcall/internal/replace"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
)

// write is how one attempt to save a snapshot went.
type write struct {
	from Snapshot
	// The store had this many notices and edits pending.
	notices, edits int
	// node is the latest that the server has given, also after a conflict.
	node    *corev1.Node
	latency time.Duration
	err     error
}

// edit changes the record from the next pass on.
func (r *run) edit(change func(*record.Record)) {
	r.store.edit(change)
	r.calls.wake()
}

// save starts a write if the node differs from what is wanted, and reports whether it is
// up to date. One write is under way at a time, and a failed one is made afresh.
func (r *run) save(ctx context.Context) bool {
	st, now := r.store, time.Now()
	if r.client == nil || st.writing {
		return false
	}
	s := st.snapshot(now)
	if s.Saved {
		st.acknowledge(s, now)
	}
	if r.node == nil && s.Unfinished && !st.closing && (s.Marked || r.unmarked) {
		r.watchNode(ctx, s.Node.Name)
	}
	if s.Saved || s.Marked && (st.closing || now.Before(st.rewriteAt()) && !st.isPressing(s)) {
		return true
	}
	if s.Marked && s.uncordoned() {
		st.recordons++
	}
	if s.CalledOff {
		r.closeEviction(markPatience) // Or it could detach a pod that has just been given back.
	}
	st.writing = true
	w, pause, onlyCordon := write{from: s, notices: len(st.pending), edits: len(st.edits)}, time.Duration(0), st.denied && !s.Node.Spec.Unschedulable
	if st.failures > 2 || st.failures > 0 && !apierrors.IsConflict(st.err) {
		pause = retry.Delay(st.failures)
	}
	r.calls.await(ctx, "write", func(ctx context.Context) write {
		if w.err = retry.Sleep(ctx, pause); w.err == nil {
			sent := time.Now()
			w.node, w.err = r.write(ctx, s, onlyCordon)
			w.latency = time.Since(sent)
		}
		return w
	})
	return false
}

func (r *run) write(ctx context.Context, s Snapshot, onlyCordon bool) (node *corev1.Node, err error) {
	if !s.Node.Spec.Unschedulable {
		var end func(error)
		ctx, end = trace.Step(ctx, "cordon")
		defer func() { end(err) }()
	}
	if onlyCordon {
		return r.client.Cordon(ctx, s.Node)
	}
	// Pods go back first, so that a crash leaves the record by which the sweep finds the node.
	if s.CalledOff {
		if err := replace.Undo(ctx, r.client, s.Node.Name); err != nil {
			return nil, err
		}
	}
	for _, refused := range append([][]record.Mark{s.Record.Refused}, record.Fallbacks...) {
		wanted := s.Record
		wanted.Refused = refused
		if node, err = r.client.UpdateNode(ctx, s.Node, wanted.Applied(s.Node, r.settings, r.store.owner, time.Now())); !cluster.IsDenied(err) {
			break
		}
		r.recorder.MarkRefused(err)
	}
	if apierrors.IsConflict(err) {
		node, _ = cluster.Nodes.Get(ctx, r.client, "", s.Node.Name) // Without it, the next write conflicts too.
	}
	return node, err
}

func (r *run) collectWrite() {
	w, finished := r.calls.result[write]("write")
	if !finished {
		return
	}
	r.calls.stop("write")
	st := r.store
	st.writing, st.err, st.failures = false, w.err, st.failures+1
	switch {
	case w.err == nil && st.denied:
	case w.err == nil:
		st.pending, st.edits, st.failures = st.pending[w.notices:], st.edits[w.edits:], 0
		st.written, st.writtenGoal, st.latency = time.Now(), w.from.Verdict.Goal(), w.latency
		st.unrecorded, st.leased = false, w.from.Taken && st.leased
		defer func() {
			st.leased = st.leased || w.from.Record.Lease.Owner == st.owner && w.from.Verdict.Goal().IsWork()
		}()
	case cluster.IsDenied(w.err):
		st.denied = true
	case cluster.IsAdmission(w.err):
		r.recorder.MarkRefused(w.err)
	case apierrors.IsNotFound(w.err) && !apierrors.IsUnexpectedServerError(w.err):
		st.missing = drain.Earliest(st.missing, time.Now())
	case st.failures > 1 && !apierrors.IsConflict(w.err):
		r.recorder.Unreachable(w.err)
	}
	switch {
	case w.node == nil:
	case w.node.Spec.ProviderID != "" && kubenode.InstanceOf(w.node) != r.instance.ID:
		r.absent = cluster.ErrNoNode // Another machine has taken the name.
	case w.node.Spec.ProviderID != "":
		if w.err == nil && w.node.Spec.Unschedulable && !w.from.Node.Spec.Unschedulable {
			r.cordoned = drain.Earliest(r.cordoned, time.Now())
		}
		st.see(w.node)
	}
}

// commit makes a last change to the record. All that it saves is a repetition, so a
// failure is only logged.
func (r *run) commit(ctx context.Context, limit time.Duration, change func(*record.Record)) {
	if r.client == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	r.store.closing, r.store.changed = true, nil
	r.store.edit(change)
	for r.collectWrite(); r.absent == nil && !r.save(ctx); r.collectWrite() {
		if r.sleep(ctx, time.Now().Add(limit)); ctx.Err() != nil {
			r.recorder.Log().Warn("record not updated", report.KeyError, r.store.err)
			return
		}
	}
}
