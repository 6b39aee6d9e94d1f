package replace

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	requests "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/kubenode"
)

const (
	// roomEvery is how long what is known of room holds, unless a node changes.
	roomEvery = 3 * time.Second
	// pendingEvery is how long a listing of Pending pods holds. It is well under
	// successorLag, so that a pod that has waited for others' successors sees them.
	pendingEvery = time.Second
	// maxCandidates bounds the nodes whose pods are read. The newest come first.
	maxCandidates = 100
	// autoscalerLag is how long after a pod turns Pending an autoscaler may still answer it.
	autoscalerLag = 30 * time.Second
	// bootTime is how long a new Node that takes no pods counts as on its way.
	bootTime = 5 * time.Minute
)

// Capacity asks AWS whether the cluster's groups have a node on its way, and whether
// an autoscaler could add one. The nodes are those that the cluster has.
type Capacity func(ctx context.Context, nodes []*corev1.Node) (coming, scalable bool)

// CapacityOf reads that from the cluster's Auto Scaling groups. If they cannot be read, nothing is coming.
func CapacityOf(list func(context.Context) ([]fleet.Group, error), cluster string) Capacity {
	return func(ctx context.Context, nodes []*corev1.Node) (coming, scalable bool) {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		groups, _ := list(ctx)
		joined := map[string]bool{}
		for _, n := range nodes {
			joined[kubenode.InstanceOf(n)] = true
		}
		for _, g := range groups {
			if g.Supplies(cluster) {
				coming, scalable = coming || g.Launching(joined), scalable || g.Scalable()
			}
		}
		return coming, scalable
	}
}

// room is an estimate of where successors could run. It only ever decides a wait.
type room struct {
	mu   sync.Mutex
	read time.Time
	// used is what each node's pods request, and promised what this drain's successors will.
	used     map[string]corev1.ResourceList
	promised map[types.UID]promise
	// newest is when the last pod that was seen on a node was made.
	newest time.Time
}

type promise struct {
	node  string
	needs corev1.ResourceList
	made  time.Time
}

// Fits reports whether the node's taints and labels let the pod on.
func Fits(pod *corev1.Pod, node *corev1.Node) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // The API server has validated it.
	return matches && kubenode.TakesPods(node) && drain.Tolerates(pod, node.Spec.Taints...)
}

// awaitRoom decides for a pod that must stop before its successor can start.
func (r *Replacer) awaitRoom(ctx context.Context, s *snapshot, nodes []*corev1.Node) drain.Replacement {
	if settled := s.Resumed.Add(successorLag); s.now.Before(settled) && !r.DryRun && r.othersMove() {
		// Their successors come first, and may take the room that this pod would count on.
		s.wake = settled
		return s.bounded(drain.Replacement{Waiting: "it cannot run twice, and other pods' successors are being placed"}, s.Resumed, s.patience)
	}
	if r.hasRoom(ctx, s.pod, nodes) {
		return drain.Replacement{}
	}
	s.wake = drain.Earliest(s.wake, s.now.Add(roomEvery+s.now.Sub(s.Resumed)/30))
	coming, scalable := r.Capacity(ctx, nodes)
	for _, n := range nodes {
		coming = coming || !kubenode.TakesPods(n) && !n.Spec.Unschedulable && s.now.Sub(n.CreationTimestamp.Time) < bootTime
		scalable = scalable || n.Labels["karpenter.sh/nodepool"] != ""
	}
	switch backlogEnds := s.Resumed.Add(controllerBacklog); {
	case coming:
		return s.bounded(drain.Replacement{Waiting: "it cannot run twice, and the node that has room for it is not Ready yet"}, s.Resumed, s.patience)
	case scalable && r.othersCallForNode(ctx, s.now):
		return s.bounded(drain.Replacement{Waiting: "it cannot run twice, and an autoscaler has yet to answer other pods"}, s.Resumed, s.patience)
	case scalable && s.now.Before(backlogEnds) && !r.DryRun && r.othersMove() && !r.othersPlaced(s):
		return s.bounded(drain.Replacement{Waiting: "it cannot run twice, and other pods' successors may yet call for a node", Pinned: backlogEnds}, s.Resumed, s.patience)
	case s.Voluntary && !scalable:
		return drain.Replacement{Waiting: "no other node has room for it, and no autoscaler would add one", Stuck: true}
	}
	return drain.Replacement{} // Only its successor can call for a node.
}

// othersMove reports whether another pod of the node is leaving, or may be about to.
func (r *Replacer) othersMove() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.moving.Load() > 0 || r.undecided > 1
}

// othersPlaced reports whether successors have come to other nodes, and have stopped coming.
func (r *Replacer) othersPlaced(s *snapshot) bool {
	r.room.mu.Lock()
	defer r.room.mu.Unlock()
	return !r.room.newest.Before(s.Resumed.Truncate(time.Second)) && r.room.read.Sub(r.room.newest) > successorLag
}

// othersCallForNode reports whether other pods have just turned Pending.
func (r *Replacer) othersCallForNode(ctx context.Context, now time.Time) bool {
	created, err := r.client.NewestPending.Get(ctx, pendingEvery, func(ctx context.Context) (newest time.Time, err error) {
		pending, err := cluster.Pods.List(ctx, r.client, cluster.PodsOn("").Cached())
		for _, p := range pending {
			newest = drain.Latest(newest, p.CreationTimestamp.Time)
		}
		return newest, err
	})
	return err == nil && now.Sub(created) < autoscalerLag // Without an answer, the pod goes.
}

func (r *Replacer) hasRoom(ctx context.Context, pod *corev1.Pod, nodes []*corev1.Node) bool {
	m := &r.room
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.read) >= roomEvery {
		m.read, m.used = time.Now(), map[string]corev1.ResourceList{}
	}
	maps.DeleteFunc(m.promised, func(uid types.UID, p promise) bool { return uid == pod.UID || time.Since(p.made) > autoscalerLag })

	candidates := slices.DeleteFunc(slices.Clone(nodes), func(n *corev1.Node) bool { return n.Name == pod.Spec.NodeName || !Fits(pod, n) })
	if own := slices.IndexFunc(nodes, func(n *corev1.Node) bool { return n.Name == pod.Spec.NodeName }); own >= 0 && hasClaim(pod) {
		// Most volumes cannot leave their zone.
		zone := nodes[own].Labels[corev1.LabelTopologyZone]
		candidates = slices.DeleteFunc(candidates, func(n *corev1.Node) bool { return n.Labels[corev1.LabelTopologyZone] != zone })
	}
	slices.SortFunc(candidates, func(a, b *corev1.Node) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	needs := needsOf(pod)
	for _, node := range candidates[:min(len(candidates), maxCandidates)] {
		if m.used[node.Name] == nil {
			pods, err := cluster.Pods.List(ctx, r.client, cluster.PodsOn(node.Name).Cached())
			if err != nil {
				return false
			}
			m.used[node.Name] = corev1.ResourceList{}
			for _, p := range pods {
				if m.newest = drain.Latest(m.newest, p.CreationTimestamp.Time); !drain.IsFinished(p) {
					add(m.used[node.Name], needsOf(p))
				}
			}
		}
		total := m.used[node.Name].DeepCopy()
		for _, p := range m.promised {
			if p.node == node.Name {
				add(total, p.needs)
			}
		}
		add(total, needs)
		if !slices.ContainsFunc(slices.Collect(maps.Keys(needs)), func(name corev1.ResourceName) bool {
			return total.Name(name, resource.DecimalSI).Cmp(node.Status.Allocatable[name]) > 0
		}) {
			m.promised[pod.UID] = promise{node.Name, needs, time.Now()}
			return true
		}
	}
	return false
}

func needsOf(pod *corev1.Pod) corev1.ResourceList {
	needs := requests.PodRequests(pod, requests.PodResourcesOptions{})
	needs[corev1.ResourcePods] = resource.MustParse("1")
	return needs
}

func add(total, more corev1.ResourceList) {
	for name, quantity := range more {
		sum := total[name]
		sum.Add(quantity)
		total[name] = sum
	}
}

func hasClaim(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil })
}
