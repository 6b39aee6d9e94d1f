package termination_test

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lastcall/internal/lab/memapi"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
)

func ownedBy(kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
}

// member is a StatefulSet's pod that wants one processor.
func member(set, name string) *corev1.Pod {
	p := pod(name)
	p.Labels, p.OwnerReferences = map[string]string{"app": set}, ownedBy("StatefulSet", set)
	p.Spec.RestartPolicy = corev1.RestartPolicyAlways
	p.Spec.Containers = []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("1")}}}}
	return p
}

// apiReplica is a pod of the Deployment that addAPI makes.
func apiReplica(name string) *corev1.Pod {
	p := member("api", name)
	p.Labels["pod-template-hash"], p.OwnerReferences = "1", ownedBy("ReplicaSet", "api-1")
	return p
}

func (f *fixture) addAPI(names ...string) *appsv1.ReplicaSet {
	replicas, labels := new(int32(len(names))), apiReplica("").Labels
	set := &appsv1.ReplicaSet{Namespace: "default", Name: "api-1", UID: "api-1", OwnerReferences: ownedBy("Deployment", "api"), Spec: appsv1.ReplicaSetSpec{
		Replicas: replicas, Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{Labels: labels},
	}}
	f.api.Put(set, &appsv1.Deployment{Namespace: "default", Name: "api", UID: "api", Spec: appsv1.DeploymentSpec{
		Replicas: replicas, Strategy: appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromString("25%"))}},
	}})
	for _, name := range names {
		f.api.Put(apiReplica(name))
	}
	return set
}

// put creates the pod now, on a node or Pending.
func (f *fixture) put(p *corev1.Pod, node string) {
	p.CreationTimestamp, p.Spec.NodeName = metav1.Now(), node
	if p.Status.Conditions[0].LastTransitionTime = metav1.Now(); node == "" {
		p.Status = corev1.PodStatus{Phase: corev1.PodPending}
	}
	f.api.Put(p)
}

func otherNode(name, cpu string, ready corev1.ConditionStatus) *corev1.Node {
	return &corev1.Node{Name: name, Status: corev1.NodeStatus{
		Allocatable: corev1.ResourceList{"cpu": resource.MustParse(cpu), "pods": resource.MustParse("100")},
		Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}},
	}}
}

func (f *fixture) wantKeptUntil(name string, until time.Duration) {
	f.t.Helper()
	if got := f.podCalls("evict", name); len(got) > 0 && got[0] < until {
		f.t.Errorf("%s was evicted at %v, want it to serve until %v", name, got[0], until)
	}
}

func TestLastReplicaOutwaitsAControllerThatIsBehindInTheWatcherToo(t *testing.T) {
	for name, lag := range map[string]time.Duration{"10 s behind": 10 * time.Second, "25 s behind": 25 * time.Second} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, nil, func(t *testing.T, f *fixture) {
				f.api.Remove(f.db, pod("web"))
				f.api.Put(member("kv", "kv-0"), member("kv", "kv-1"), otherNode("other", "4", corev1.ConditionTrue))
				f.invoke(lambdaTimeout, "", f.scaleIn(time.Hour))
				for watching := false; time.Since(f.start) < lag; time.Sleep(time.Second) {
					if !watching && len(f.aws.calls("Invoke watch")) > 0 {
						watching = true
						f.invoke(lambdaTimeout, notice.Watch)
					}
				}

				f.put(member("kv", "kv-1"), "other")

				f.wantKeptUntil("kv-0", lag)
			})
		})
	}
}

// The quota is full with two replicas, and a pod holds its share until it has gone.
func TestLastReplicaIsKeptWhenItsSiblingHasJustFreedTheQuota(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, f *fixture) {
		f.api.Remove(f.db, pod("web"))
		f.api.StopTime = func(*corev1.Pod) time.Duration { return 10 * time.Second }
		set := f.addAPI("api-a", "api-b")
		f.invoke(lambdaTimeout, "", f.scaleIn(time.Hour))
		f.advanceTo(500 * time.Millisecond)
		memapi.Edit(f.api, set, func(s *appsv1.ReplicaSet) {
			s.Status.Conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Message: `pods "api-x" is forbidden: exceeded quota: pods`}}
		})

		// api-b goes at 10 s, and the ReplicaSet's next try passes.
		f.advanceTo(13 * time.Second)
		f.put(apiReplica("api-c"), "other")

		f.wantKeptUntil("api-a", 13*time.Second)
	})
}

// The cluster is full. The successor of api calls for a node, which is Ready at 60 s.
func TestLonePodWaitsForTheNodeThatLateSuccessorsCallFor(t *testing.T) {
	for name, lag := range map[string]time.Duration{"1 s behind": time.Second, "5 s behind": 5 * time.Second} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, nil, func(t *testing.T, f *fixture) {
				f.api.Remove(f.db, pod("web"))
				full := otherNode("full", "0", corev1.ConditionTrue)
				full.Labels = map[string]string{"karpenter.sh/nodepool": "default"}
				f.api.Put(member("kv", "kv-0"), full)
				f.addAPI("api-a")
				f.invoke(lambdaTimeout, "", notice.Interruption(instanceID, "terminate", f.start))

				f.advanceTo(lag)
				f.put(apiReplica("api-b"), "")
				f.advanceTo(25 * time.Second)
				f.api.Put(otherNode("new", "4", corev1.ConditionFalse))
				f.advanceTo(time.Minute)
				f.wantKeptUntil("kv-0", time.Minute)
				f.api.Put(otherNode("new", "4", corev1.ConditionTrue))
				f.put(apiReplica("api-b"), "new")
			})
		})
	}
}

// drainAgain does what lastcall drain does.
func (f *fixture) drainAgain() *invocation {
	if r := f.record(); r.HasEnded() {
		f.api.Put(r.Restarted(memapi.Get(f.api, f.node), time.Now()))
	}
	return f.invoke(lambdaTimeout, notice.Resume, notice.OnDemand(instanceID, time.Now()))
}

func TestDrainByHandTriesAPodThatCameBackOnceMore(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, f *fixture) {
		tolerant := func(name string) *corev1.Pod {
			p := member("agent", name)
			p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			return p
		}
		f.api.Remove(f.db)
		f.api.Put(tolerant("agent-a"))
		f.api.StopTime = func(*corev1.Pod) time.Duration { return 10 * time.Second }
		first := f.drainAgain()
		f.advanceTo(6 * time.Second)
		f.put(tolerant("agent-b"), "node") // No other node has room.
		if <-first.done; first.result.Outcome != report.Incomplete {
			t.Fatalf("the first drain ended with %+v", first.result)
		}

		f.advanceTo(time.Hour)
		f.api.Put(otherNode("other", "4", corev1.ConditionTrue))
		second := f.drainAgain()

		if <-second.done; len(f.podCalls("evict", "agent-b")) == 0 {
			t.Errorf("the second drain sent no eviction, and ended with %s: %v", second.result.Outcome, second.result.Pods.Notes)
		}
	})
}

// Someone uncordons a drained node, and a pod lands before the sweep has mended that.
func TestLonePodOnAReopenedNodeWaitsForTheNodeThatIsOnItsWay(t *testing.T) {
	for name, later := range map[string]time.Duration{"a minute later": time.Minute, "an hour later": time.Hour} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, nil, func(t *testing.T, f *fixture) {
				f.api.Remove(f.db)
				<-f.drainAgain().done
				f.advanceTo(later)
				memapi.Edit(f.api, f.node, func(n *corev1.Node) { n.Spec.Unschedulable = false })
				f.put(member("kv", "kv-0"), "node")
				f.api.Put(otherNode("new", "4", corev1.ConditionFalse))

				f.invoke(lambdaTimeout, notice.SweepCommand)
				f.advanceTo(later + 14*time.Second)

				f.wantKeptUntil("kv-0", later+14*time.Second)
				f.api.Put(otherNode("new", "4", corev1.ConditionTrue))
			})
		})
	}
}

func starting(p *corev1.Pod) *corev1.Pod {
	p.Status.Phase, p.Status.Conditions[0].Status = corev1.PodPending, corev1.ConditionFalse
	return p
}

// kv-1 has left, and its successor is starting on another node. That one is lost, and the next is Ready at 15 s.
func TestLastReplicaIsKeptWhenASuccessorIsLost(t *testing.T) {
	for name, lose := range map[string]func(*fixture){
		"it is deleted": func(*fixture) {},
		"its kubelet refuses it": func(f *fixture) {
			memapi.Edit(f.api, member("kv", "kv-1"), func(p *corev1.Pod) { p.Status.Phase, p.Status.Reason = corev1.PodFailed, "OutOfcpu" })
		},
		"its node is drained too": func(f *fixture) {
			memapi.Edit(f.api, &corev1.Node{Name: "other"}, func(n *corev1.Node) {
				n.Spec.Unschedulable = true
				n.Annotations = map[string]string{record.Annotation: `{"version":1,"began":"` + time.Now().Format(time.RFC3339) + `"}`}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, nil, func(t *testing.T, f *fixture) {
				f.api.Remove(f.db, pod("web"))
				f.api.Put(member("kv", "kv-0"), member("kv", "kv-1"), otherNode("other", "4", corev1.ConditionTrue), otherNode("third", "4", corev1.ConditionTrue))
				f.invoke(lambdaTimeout, "", notice.Interruption(instanceID, "terminate", f.start))
				f.advanceTo(5 * time.Second)
				f.put(starting(member("kv", "kv-1")), "other")

				f.advanceTo(10 * time.Second)
				lose(f)
				f.advanceTo(10200 * time.Millisecond)
				f.api.Remove(member("kv", "kv-1"))
				f.advanceTo(10400 * time.Millisecond)
				f.put(starting(member("kv", "kv-1")), "third")
				f.advanceTo(15 * time.Second)
				f.put(member("kv", "kv-1"), "third")

				f.wantKeptUntil("kv-0", 15*time.Second)
			})
		})
	}
}

// The successor of api is Ready at 2 s, so only the eviction of kv-0 can call for a node.
func TestLonePodGoesOnceEverySuccessorHasBeenPlaced(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, f *fixture) {
		f.api.Remove(f.db, pod("web"))
		small := otherNode("small", "1", corev1.ConditionTrue)
		small.Labels = map[string]string{"karpenter.sh/nodepool": "default"}
		f.api.Put(member("kv", "kv-0"), small)
		f.addAPI("api-a")
		i := f.invoke(lambdaTimeout, "", notice.Interruption(instanceID, "terminate", f.start))
		f.advanceTo(2 * time.Second)
		f.put(apiReplica("api-b"), "small")
		<-i.done

		if got := f.podCalls("evict", "kv-0"); len(got) == 0 || got[0] > 10*time.Second {
			t.Errorf("kv-0 was evicted at %v, though api-a went at %v", got, f.podCalls("evict", "api-a"))
		}
	})
}
