package main

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
)

const slowStartMethod = `Six replicas under a budget of maxUnavailable 1 leave a node under a hook, and another node has room. Pods stop in 1 s.
Time runs from the event to the completed hook, or to kubectl's exit. The pods need five starts and one stop.
kubectl tries again every 5 s, so a start that is a multiple of that is its worst case.`

func (b *bench) slowStart() table {
	starts := []time.Duration{second, 20 * second, 120 * second}
	rows := make([]results, len(starts))
	for i, start := range starts {
		rows[i] = b.against(fmt.Sprintf("slow-start/%.0fs", start.Seconds()), oneAtATime(start), withLastcall, withKubectl)
	}
	b.sideBySide(b.openStage, 0, slices.Concat(rows...))
	t := table{title: "Six replicas under a budget", method: slowStartMethod, header: []string{"A pod starts in", "The pods need", "Lastcall", "kubectl", "Target"}}
	for i, r := range rows {
		if ours, theirs := r.of(withLastcall), r.of(withKubectl); r != nil {
			t.rows = append(t.rows, []string{
				fmt.Sprintf("%.0f s", starts[i].Seconds()), fmt.Sprintf("%.0f s", (5*starts[i] + second).Seconds()),
				ours.cell("time", "%.1f s"), theirs.cell("time", "%.1f s"), verdict("no longer", ours.median("time"), theirs.median("time")),
			})
		}
	}
	return t
}

func oneAtATime(start time.Duration) scenario {
	return scenario{arrange: func(t *trial) func(drainer) sample {
		t.Cloud.UpdateGroup(group, func(g *cloud.Group) { g.Hooks[0].Heartbeat = time.Hour }) // kubectl sends no heartbeats.
		old := t.addNodes(1, lab.NodeSpec{Group: group})
		t.Run(kube.Workload{Name: "web", Replicas: 6, Stop: second, MaxUnavailable: "1"})
		t.addNodes(1, lab.NodeSpec{Group: group})
		t.setStart("web", start)
		return func(d drainer) sample {
			began := time.Now()
			t.Cloud.ScaleIn(old[0].ID)
			d.drain(old[0])
			took := d.released(old[0]).Sub(began)
			t.lastExit(old, 6)
			require(took > 5*start, "the drain took only %s", took)
			return sample{"time": took.Seconds()}
		}
	}}
}

// setStart changes the start of a Deployment's later pods, so that the first ones need not be
// waited for. Changing its ReplicaSet too, in a pause, avoids a rollout.
func (t *trial) setStart(name string, start time.Duration) {
	patch := func(paused string) []byte {
		return fmt.Appendf(nil, `{"spec":{%s"template":{"metadata":{"annotations":{%q:%q}}}}}`, paused, kube.StartAnnotation, start)
	}
	deployments, sets := t.Client.AppsV1().Deployments(t.Namespace), t.Client.AppsV1().ReplicaSets(t.Namespace)
	must(deployments.Patch(t.ctx, name, types.MergePatchType, patch(`"paused":true,`), metav1.PatchOptions{}))
	await := func(what string, updated bool) {
		t.Await(what, func() bool {
			d := must(deployments.Get(t.ctx, name, metav1.GetOptions{}))
			return d.Status.ObservedGeneration == d.Generation && d.Status.UpdatedReplicas > 0 == updated
		})
	}
	await("the pause", false)
	must(sets.Patch(t.ctx, must(sets.List(t.ctx, everything)).Items[0].Name, types.MergePatchType, patch(""), metav1.PatchOptions{}))
	await("the Deployment to know its ReplicaSet again", true)
	must(deployments.Patch(t.ctx, name, types.MergePatchType, patch(`"paused":false,`), metav1.PatchOptions{}))
}
