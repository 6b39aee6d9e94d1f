package main

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
)

// actor is a node that plays a part.
type actor struct {
	*world
	*lab.Node
	part

	// before is the Node at the start, and graces holds each workload's by name.
	before *corev1.Node
	graces map[string]time.Duration
	// windows are those of its notices, but for hooks.
	windows     []window
	maintenance string

	// twin has the same pods and neighbours, and kubectl drains it. byHand is the
	// twin's own, and nil unless kubectl has finished or could not be run.
	twin   *actor
	byHand atomic.Pointer[exit]
}

// window runs from a notice to the end of the machine.
type window struct{ since, deadline time.Time }

func (a *actor) String() string { return fmt.Sprintf("%s (%s)", a.ID, a.role.name) }

// notice is what is left of an interruption's two minutes when it is sent.
func (a *actor) notice() time.Duration { return 30*time.Second + a.slack() }

func (a *actor) warned(deadline time.Time) {
	a.windows = append(a.windows, window{deadline.Add(-2 * time.Minute), deadline})
}

func (a *actor) goesDown() { a.windows = append(a.windows, window{time.Now(), time.Now()}) }

// withTwin gives the nodes that people and neighbours must treat alike.
func (a *actor) withTwin() []*actor {
	if a.twin == nil {
		return []*actor{a}
	}
	return []*actor{a, a.twin}
}

// residents are the pods that ran on the node when the scenario began. One that a
// lagging scheduler sends there later may come too late for any drainer.
func (a *actor) residents() []kube.Pod {
	return slices.DeleteFunc(a.Pods(), func(p kube.Pod) bool { return p.Started.After(a.began) })
}
