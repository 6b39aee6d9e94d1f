package drain

import (
	"cmp"
	"fmt"
	"slices"
)

// Fate is how a pod's leaving went wrong.
type Fate string

const (
	// Overridden pods were deleted, gracefully, past whatever held them.
	Overridden Fate = "overridden"
	// Killed pods did not stop within their grace.
	Killed Fate = "killed"
	// Unreplaced pods left before their successor was there, or their work done.
	Unreplaced Fate = "unreplaced"
	// Stopping pods are terminating, but have not been seen to go.
	Stopping Fate = "stopping"
	// NotEvicted pods are still running.
	NotEvicted Fate = "not evicted"
)

// Note names a pod that did not leave cleanly.
type Note struct {
	Pod    string `json:"pod"`
	Fate   Fate   `json:"fate"`
	Reason string `json:"reason"`
}

func (n Note) String() string { return fmt.Sprintf("%s: %s, %s", n.Pod, n.Fate, n.Reason) }

// Remains reports whether the pod is still on the node.
func (n Note) Remains() bool { return n.Fate == Stopping || n.Fate == NotEvicted }

// Tally counts what has become of a node's pods.
type Tally struct {
	Evicted    int    `json:"evicted"`
	Overridden int    `json:"overridden"`
	LeftBehind int    `json:"leftBehind"`
	Notes      []Note `json:"notes,omitempty"`
}

// Plus adds what a later invocation did.
func (t Tally) Plus(later Tally) Tally {
	notes := slices.Concat(t.Notes, later.Notes)
	slices.SortStableFunc(notes, func(a, b Note) int { return cmp.Or(cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Fate, b.Fate)) })
	return Tally{
		Evicted: t.Evicted + later.Evicted, Overridden: t.Overridden + later.Overridden, LeftBehind: later.LeftBehind,
		Notes: slices.CompactFunc(notes, func(a, b Note) bool { return a.Pod == b.Pod && a.Fate == b.Fate }),
	}
}

// Past drops the pods that remain, which the next invocation sees for itself.
func (t Tally) Past() Tally {
	t.LeftBehind, t.Notes = 0, slices.DeleteFunc(slices.Clone(t.Notes), Note.Remains)
	return t
}
