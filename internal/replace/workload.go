package replace

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/record"
)

const (
	// trafficLag is how long after Ready a pod may get no traffic: kube-proxy syncs at most once a second.
	trafficLag = 1500 * time.Millisecond
	// electionLag is how long an eviction that another node has decided on may take to show.
	electionLag = 2 * time.Second
	// maxWatchLag is how long a mark that has been written is waited for in the watch.
	maxWatchLag = 20 * time.Second
	// successorLag is how long a controller usually takes to make a pod in the place of one that has gone.
	successorLag = 3 * time.Second
	// controllerBacklog is how long that can take in a storm, at the controller manager's 20 calls a second.
	controllerBacklog = 45 * time.Second
)

// workloadOf identifies the pods that stand in for each other. A Deployment's do across
// its ReplicaSets. A Rollout's may not, since only one of its ReplicaSets may get traffic.
func workloadOf(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch hash := pod.Labels[hashLabel]; {
	case isDetached(pod):
		set := pod.Annotations[setAnnotation]
		return "Deployment " + set[:max(strings.LastIndexByte(set, '-'), 0)]
	case owner == nil:
		return ""
	case owner.Kind == "ReplicaSet" && hash != "":
		return "Deployment " + strings.TrimSuffix(owner.Name, "-"+hash)
	}
	return string(owner.UID)
}

// replicasOf selects at least the pod's workload. The API cannot select by owner, so this
// narrows the namespace by a label that names the application, if there is one.
func replicasOf(pod *corev1.Pod) cluster.Query[*corev1.Pod] {
	q := cluster.Query[*corev1.Pod]{Namespace: pod.Namespace, Keep: func(p *corev1.Pod) bool {
		p.Spec, p.Status.ContainerStatuses = corev1.PodSpec{NodeName: p.Spec.NodeName}, nil
		return true
	}}
	for _, key := range []string{"app.kubernetes.io/name", "app", "k8s-app"} {
		if value := pod.Labels[key]; value != "" && !q.Quick {
			q.Labels, q.Quick = labels.Set{key: value}.String(), true
		}
	}
	q.Shared = "pods in " + q.Namespace + " with " + q.Labels
	return q
}

// leavingNode is one whose pods cannot be counted on.
type leavingNode struct {
	// ours means that Lastcall drains it, and so keeps a last replica there too.
	ours     bool
	deadline time.Time
	seen     time.Time
}

// leavingNodes takes the cordoned ones. A node that waits for its slot does not count
// yet: it looks after its own replicas when it begins.
func leavingNodes(cordoned []*corev1.Node, before map[string]leavingNode, now time.Time) map[string]leavingNode {
	leaving := map[string]leavingNode{}
	for _, node := range cordoned {
		r, _ := record.Read(node)
		n := leavingNode{ours: !r.Began.IsZero(), seen: cmp.Or(before[node.Name].seen, now)}
		for _, notice := range r.Notices {
			n.deadline = drain.Earliest(n.deadline, notice.Start)
		}
		if n.ours || r.Lease.Owner == "" {
			leaving[node.Name] = n
		}
	}
	return leaving
}

func (s *snapshot) stays(p *corev1.Pod) bool {
	_, leaving := s.leaving[p.Spec.NodeName]
	return !leaving && p.Spec.NodeName != s.pod.Spec.NodeName && p.DeletionTimestamp == nil
}

// takesTraffic is later than Ready.
func (s *snapshot) takesTraffic(p *corev1.Pod) bool {
	since := drain.Condition(p, corev1.PodReady).LastTransitionTime.Time
	// The condition's time has whole seconds, so the watch's is preferred.
	from := drain.Latest(drain.Earliest(s.seenReady[p.UID], since.Add(time.Second)).Add(trafficLag), since.Add(s.minReady()))
	if drain.IsReady(p) {
		s.wake = drain.Earliest(s.wake, drain.Future(from, s.now))
	}
	return drain.IsReady(p) && !s.now.Before(from)
}

func (s *snapshot) servedElsewhere() bool {
	return slices.ContainsFunc(s.siblings, func(p *corev1.Pod) bool { return s.stays(p) && s.takesTraffic(p) })
}

func (s *snapshot) readyElsewhere() bool {
	return slices.ContainsFunc(s.siblings, func(p *corev1.Pod) bool { return s.stays(p) && drain.IsReady(p) })
}

// lastOnNode reports whether the pod is the one of its workload that this node keeps.
func (s *snapshot) lastOnNode() bool {
	return isDetached(s.pod) || !slices.ContainsFunc(s.siblings, func(p *corev1.Pod) bool {
		return p.Spec.NodeName == s.pod.Spec.NodeName && drain.IsReady(p) && (isDetached(p) || p.Name < s.pod.Name)
	})
}

// keptElsewhere is for a pod that cannot be doubled: of the leaving nodes, the one with
// the most time keeps its replica. That one may have evicted it before it knew of this
// node, which shows within electionLag.
func (s *snapshot) keptElsewhere() bool {
	own := s.leaving[s.pod.Spec.NodeName]
	return slices.ContainsFunc(s.siblings, func(p *corev1.Pod) bool {
		other := s.leaving[p.Spec.NodeName]
		if !other.ours || p.Spec.NodeName == s.pod.Spec.NodeName || !drain.IsReady(p) ||
			cmp.Or(other.deadline.Compare(own.deadline), strings.Compare(s.pod.Spec.NodeName, p.Spec.NodeName)) < 0 {
			return false
		}
		certain := drain.Latest(other.seen, own.seen).Add(electionLag + s.watchLag)
		s.wake = drain.Earliest(s.wake, drain.Future(certain, s.now))
		return !s.now.Before(certain)
	})
}

// successorComing reports whether another replica is starting, or is making way for one.
func (s *snapshot) successorComing() bool {
	coming := slices.ContainsFunc(s.siblings, func(p *corev1.Pod) bool {
		switch {
		case p.DeletionTimestamp != nil:
			return s.now.Before(p.DeletionTimestamp.Add(successorLag))
		case s.stays(p):
			return drain.IsReady(p) || !drain.IsFinished(p) && p.CreationTimestamp.After(s.Began.Add(-s.patience))
		}
		return drain.IsReady(p) && (p.Spec.NodeName == s.pod.Spec.NodeName || s.leaving[p.Spec.NodeName].ours)
	})
	if s.expected && !coming {
		s.owedUntil = s.now.Add(controllerBacklog)
	}
	s.expected = coming
	return coming || s.successorOwed()
}

func (s *snapshot) successorOwed() bool {
	s.wake = drain.Earliest(s.wake, drain.Future(s.owedUntil, s.now))
	return s.now.Before(s.owedUntil)
}

// setSiblings expects a successor when one has gone, until a new pod comes.
func (s *snapshot) setSiblings(siblings []*corev1.Pod) {
	gone := map[types.UID]bool{}
	for _, p := range s.siblings {
		gone[p.UID] = true
	}
	came := false
	for _, p := range siblings {
		came = came || !gone[p.UID]
		delete(gone, p.UID)
	}
	if s.siblings = siblings; came {
		s.expected, s.owedUntil = s.expected || s.successorOwed(), time.Time{}
	} else if len(gone) > 0 {
		s.owedUntil = s.now.Add(controllerBacklog)
	}
}
