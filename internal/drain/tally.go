package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	Evicted    int        `json:"evicted"`
	Overridden int        `json:"overridden"`
	LeftBehind int        `json:"leftBehind"`
	Notes      []Note     `json:"notes,omitempty"`
	Workloads  []Workload `json:"workloads,omitempty"`
}

// Workload counts the same for the pods of one controller.
type Workload struct {
	// Name is namespace/Kind/name.
	Name       string `json:"workload"`
	Pods       int    `json:"pods"`
	Overridden int    `json:"overridden,omitempty"`
	LeftBehind int    `json:"left-behind,omitempty"`
	// Down is the seconds for which it had no Ready replica. With StillDown, that is a lower bound.
	Down      float64 `json:"down-seconds,omitempty"`
	StillDown bool    `json:"still-down,omitempty"`
}

// WorkloadName sees through a ReplicaSet to its Deployment. A namespace's bare pods share one name.
func WorkloadName(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; {
	case owner == nil:
		return pod.Namespace + "/Pod/*"
	case owner.Kind == "ReplicaSet" && hash != "":
		return pod.Namespace + "/Deployment/" + strings.TrimSuffix(owner.Name, "-"+hash)
	}
	return pod.Namespace + "/" + owner.Kind + "/" + owner.Name
}

// LeaveBehind counts and notes a pod that is still on the node.
func (t *Tally) LeaveBehind(pod *corev1.Pod, fate Fate, reason string) {
	t.LeftBehind++
	t.Add(Workload{Name: WorkloadName(pod), LeftBehind: 1})
	t.Notes = append(t.Notes, Note{Pod: Name(pod), Fate: fate, Reason: reason})
}

// Add counts in a workload's share.
func (t *Tally) Add(w Workload) {
	i, found := slices.BinarySearchFunc(t.Workloads, w.Name, func(known Workload, name string) int { return cmp.Compare(known.Name, name) })
	if !found {
		t.Workloads = slices.Insert(t.Workloads, i, Workload{Name: w.Name})
	}
	sum := &t.Workloads[i]
	sum.Pods, sum.Overridden, sum.LeftBehind, sum.Down = sum.Pods+w.Pods, sum.Overridden+w.Overridden, sum.LeftBehind+w.LeftBehind, sum.Down+w.Down
}

// Plus adds what a later invocation did.
func (t Tally) Plus(later Tally) Tally {
	notes := slices.Concat(t.Notes, later.Notes)
	slices.SortStableFunc(notes, func(a, b Note) int { return cmp.Or(cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Fate, b.Fate)) })
	sum := Tally{
		Evicted: t.Evicted + later.Evicted, Overridden: t.Overridden + later.Overridden, LeftBehind: later.LeftBehind,
		Notes: slices.CompactFunc(notes, func(a, b Note) bool { return a.Pod == b.Pod && a.Fate == b.Fate }),
	}
	for _, w := range slices.Concat(t.Workloads, later.Workloads) {
		sum.Add(w)
	}
	return sum
}

// Past drops the pods that remain, which the next invocation sees for itself.
func (t Tally) Past() Tally {
	t.LeftBehind, t.Notes = 0, slices.DeleteFunc(slices.Clone(t.Notes), Note.Remains)
	t.Workloads = slices.DeleteFunc(slices.Clone(t.Workloads), func(w Workload) bool { return w.Pods == 0 })
	for i := range t.Workloads {
		t.Workloads[i].LeftBehind = 0
	}
	return t
}
