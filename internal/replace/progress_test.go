package replace

import (
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

var began = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

func at(seconds int) metav1.Time {
	return metav1.NewTime(began.Add(time.Duration(seconds) * time.Second))
}

type (
	trait = func(*corev1.Pod)
	pods  = []*corev1.Pod
)

// replica has run on the node, Ready, since long before the drain.
func replica(name, node string, traits ...trait) *corev1.Pod {
	pod := &corev1.Pod{
		Name: name, UID: types.UID(name), CreationTimestamp: at(-9000),
		Spec:   corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, StartTime: new(at(-9000))},
	}
	for _, t := range append([]trait{ready(corev1.ConditionTrue, -9000)}, traits...) {
		t(pod)
	}
	return pod
}

func ready(status corev1.ConditionStatus, since int) trait {
	return func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: status, LastTransitionTime: at(since)}}
	}
}

func created(second int) trait {
	return func(p *corev1.Pod) { p.CreationTimestamp, p.Status.StartTime = at(second), new(at(second)) }
}

func detached(second, ready int) trait {
	return func(p *corev1.Pod) {
		p.Annotations = map[string]string{setAnnotation: "web-1", timeAnnotation: at(second).Format(time.RFC3339), readyAnnotation: strconv.Itoa(ready)}
	}
}

func pending(message string) *corev1.Pod {
	return replica("pending", "", created(1), func(p *corev1.Pod) {
		p.Status = corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Message: "0/3 nodes are available: " + message}}}
	})
}

func repels(topology string) trait {
	return func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: topology}},
		}}
	}
}

func TestWhenTheWaitForASuccessorEnds(t *testing.T) {
	const full, repelled = "2 Insufficient cpu.", "2 node(s) didn't match pod anti-affinity rules."
	old := func(ready int, traits ...trait) *corev1.Pod {
		return replica("old", "a", append(traits, detached(1, ready))...)
	}
	successor := replica("new", "c", created(1), ready(corev1.ConditionTrue, 2))
	legacy := replica("old", "a", func(p *corev1.Pod) { p.Annotations = map[string]string{setAnnotation: "web-1"} })
	for name, c := range map[string]struct {
		pod                *corev1.Pod
		siblings           pods
		replicas, minReady int32
		setFailure         string
		// The wait ends this many seconds into the drain, for this reason if it fails.
		ends   int
		failed string
	}{
		"the successor is Ready":         {pod: old(1), siblings: pods{successor}, replicas: 1, ends: 5},
		"and has been for long enough":   {pod: old(1), siblings: pods{successor}, replicas: 1, minReady: 30, ends: 32},
		"another replica was not Ready":  {pod: old(1), siblings: pods{successor, replica("sick", "b", ready(corev1.ConditionFalse, -60))}, replicas: 2, ends: 5},
		"or has failed since":            {pod: old(2), siblings: pods{successor, replica("sick", "b", ready(corev1.ConditionFalse, 3))}, replicas: 2, ends: 5},
		"the Deployment was scaled down": {pod: old(3), siblings: pods{replica("other", "b")}, replicas: 1, ends: 5},
		"an earlier version detached it": {pod: legacy, siblings: pods{successor}, replicas: 1, ends: 5},
		"and no successor comes":         {pod: legacy, replicas: 1, ends: 600, failed: "not Ready"},

		"the first of two nodes takes the only successor": {pod: old(2), siblings: pods{successor, pending(full), replica("peer", "b", detached(2, 2))}, replicas: 2, ends: 5},
		"the second does not":                             {pod: old(2), siblings: pods{successor, pending(full), replica("peer", "b", detached(0, 2))}, replicas: 2, ends: 601, failed: full},
		"nor once the first has gone":                     {pod: old(2), siblings: pods{successor, pending(full)}, replicas: 2, ends: 601, failed: full},
		"a pod behind a stuck one gives up with it":       {pod: replica("next", "a"), siblings: pods{old(2)}, replicas: 2, ends: 601, failed: "not Ready"},
		"and so does one that comes after it":             {pod: replica("next", "a", detached(590, 1)), siblings: pods{pending(full)}, replicas: 2, ends: 601, failed: full},

		"it bars its zone":      {pod: old(1, repels(corev1.LabelTopologyZone)), siblings: pods{pending(repelled)}, replicas: 1, ends: 46, failed: repelled},
		"it bars only its host": {pod: old(1, repels(corev1.LabelHostname)), siblings: pods{pending(repelled)}, replicas: 1, ends: 601, failed: repelled},
		"a host port":           {pod: old(1), siblings: pods{pending("didn't have free ports")}, replicas: 1, ends: 601, failed: "free ports"},
		"a spread, and no room": {pod: old(1), siblings: pods{pending("1 Insufficient cpu, 1 didn't match pod topology spread constraints")}, replicas: 1, ends: 601, failed: "spread"},
		"a spread":              {pod: old(1), siblings: pods{pending("didn't match pod topology spread constraints")}, replicas: 1, ends: 46, failed: "spread"},
		"a quota":               {pod: old(1), replicas: 1, setFailure: `pods "web-x" is forbidden: exceeded quota: pods`, ends: 5, failed: "created: exceeded quota"},
		"the same node":         {pod: old(1), siblings: pods{replica("new", "a", created(1))}, replicas: 1, ends: 46, failed: "same node"},
	} {
		s := snapshot{pod: c.pod, siblings: c.siblings, live: true, Began: began, every: true, patience: 10 * time.Minute, owners: owners{
			&appsv1.ReplicaSet{}, &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: &c.replicas, MinReadySeconds: c.minReady}},
		}}
		if c.setFailure != "" {
			s.set.Status.Conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Message: c.setFailure}}
		}
		second := 5
		for s.now = at(second).Time; s.progress().Waiting != "" && second < 3600; s.now = at(second).Time {
			second++
		}
		if failed := s.progress().Failed; second != c.ends || (failed == "") != (c.failed == "") || !strings.Contains(failed, c.failed) {
			t.Errorf("%s: the wait ended at %d s with %q, want %d s and %q", name, second, failed, c.ends, c.failed)
		}
	}
}

func TestLastReplicaOutwaitsAControllerThatIsBehind(t *testing.T) {
	stopping := replica("first", "b", ready(corev1.ConditionFalse, 1), func(p *corev1.Pod) { p.DeletionTimestamp = new(at(31)) })
	s := snapshot{pod: replica("last", "a"), Began: began, patience: 10 * time.Minute}
	for _, step := range []struct {
		second   int
		siblings pods
		coming   bool
	}{
		{0, nil, false},
		{1, pods{stopping}, true},
		{2, nil, true},
		{40, nil, true},
		{47, nil, false},
		{48, pods{pending("no room")}, true},
	} {
		s.now = at(step.second).Time
		if s.setSiblings(step.siblings); s.successorComing() != step.coming {
			t.Errorf("at %d s, a successor is coming: %t", step.second, !step.coming)
		}
	}
}
