// Package record is Lastcall's only state: one annotation on a Node, from which
// any invocation can carry on any drain. Everything here is pure.
//
// A kubelet can edit its own record, so a record names no node and no hook, and
// what is read from one is bounded.
package record

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/drain"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
)

const (
	// Annotation holds the record as JSON.
	Annotation = "lastcall/record"
	// MaxSize is twice what a record can grow to.
	MaxSize = 64 << 10

	version  = 1
	maxNotes = 50
)

// Record is what Lastcall knows of a node and has done to it. Fields may be
// added, but a change to one needs a new version and a migration.
type Record struct {
	Version int    `json:"version"`
	Group   string `json:"group,omitempty"`
	// By is the function that wrote the record. Only that one may undo it for an
	// instance that is not its own, since two stacks can share a cluster.
	By string `json:"by,omitempty"`
	// Notices has at most one of each kind.
	Notices []notice.Notice `json:"notices"`

	Marks Marks `json:"marks,omitzero"`
	// Refused are the marks that admission does not allow.
	Refused []Mark `json:"refused,omitempty"`
	// KeepTraffic keeps the node in its load balancers, and Excluded is when it left them.
	KeepTraffic bool      `json:"keepTraffic,omitempty"`
	Excluded    time.Time `json:"excluded,omitzero"`
	// Teardown is since when the node's pods have had nowhere to go.
	Teardown time.Time `json:"teardown,omitzero"`
	// Paused, Waiting and PodsLeft say where the drain stood when the record was written, or how it ended.
	Paused   bool   `json:"paused,omitempty"`
	Waiting  string `json:"waiting,omitempty"`
	PodsLeft int    `json:"podsLeft,omitempty"`
	// BootID is the boot that was marked, by which a reboot shows.
	BootID string `json:"bootID,omitempty"`
	Lease  Lease  `json:"lease,omitzero"`
	// Began is when the node got its slot.
	Began time.Time `json:"began,omitzero"`
	// Resumed is when the drain last went on after a pause or its end. The waits that keep a workload serving begin again then.
	Resumed time.Time `json:"resumed,omitzero"`
	// Emptied is when its pods had gone, for the waits that count from then.
	Emptied time.Time `json:"emptied,omitzero"`
	// Settled is the last Goal that was carried out.
	Settled string `json:"settled,omitempty"`
	// Ended is when that was. A pod that comes later opens the drain again.
	Ended time.Time `json:"ended,omitzero"`
	// Messages gives each message to the one invocation that is to send it.
	Messages map[string]string `json:"told,omitempty"`
	Tally    drain.Tally       `json:"tally,omitzero"`
}

// Read returns a node's record. If that is missing or broken, which must not stop
// a drain, it returns one of only the marks that are plainly Lastcall's.
func Read(node *corev1.Node) (Record, error) {
	r, err := decode(node)
	if r.Version == 0 {
		r.Marks = evidentMarks(node)
	}
	// A bare cordon comes with no change to the record.
	ours, _ := kubenode.CordonedByUs(node)
	r.Marks.Cordon = r.Marks.Cordon || ours
	return r, err
}

func decode(node *corev1.Node) (Record, error) {
	text, found := node.Annotations[Annotation]
	var r Record
	switch {
	case !found:
		return r, nil
	case len(text) > MaxSize:
		return r, fmt.Errorf("the record has %d bytes, and the limit is %d", len(text), MaxSize)
	}
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return Record{}, fmt.Errorf("malformed record: %w", err)
	}
	if r.Version != version {
		return Record{}, fmt.Errorf("a record of version %d is not known", r.Version)
	}

	seen := map[notice.Kind]bool{}
	r.Notices = slices.DeleteFunc(r.Notices, func(n notice.Notice) bool {
		drop := seen[n.Kind] || n.Describe() == "" || n.Instance != kubenode.InstanceOf(node)
		seen[n.Kind] = true
		return drop
	})
	for i, n := range r.Notices {
		// The first release moved a hook's deadline in a teardown, and kept the true one in End.
		if n.Kind == notice.Terminate && !n.End.IsZero() && !n.Start.IsZero() {
			r.Teardown, r.Notices[i].Start, r.Notices[i].End = n.Time, n.End, time.Time{}
		}
	}
	return r, nil
}

// Clone returns a copy that may be edited.
func (r Record) Clone() Record {
	r.Notices, r.Messages, r.Marks.Taints = slices.Clone(r.Notices), maps.Clone(r.Messages), slices.Clone(r.Marks.Taints)
	return r
}

// store puts the record on the node, or takes it off if it says nothing.
func (r Record) store(node *corev1.Node) {
	if len(r.Notices) == 0 {
		delete(node.Annotations, Annotation)
		delete(node.Labels, kubenode.MarkLabel)
		return
	}
	r.Version = version
	r.Tally.Notes = slices.Clone(r.Tally.Notes[:min(len(r.Tally.Notes), maxNotes)])
	for i := range r.Tally.Notes {
		r.Tally.Notes[i].Reason = fmt.Sprintf("%.200s", r.Tally.Notes[i].Reason)
	}
	r.Tally.Workloads, r.Waiting = r.Tally.Workloads[:min(len(r.Tally.Workloads), maxNotes)], fmt.Sprintf("%.500s", r.Waiting)
	text, _ := json.Marshal(r) // Plain values always marshal.
	node.Annotations[Annotation] = string(text)
	node.Labels[kubenode.MarkLabel] = kubenode.InstanceOf(node)
}
