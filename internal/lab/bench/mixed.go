package main

import (
	"cmp"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
)

const (
	mixedNodes, mixedWorkloads = 20, 100
	nodeMilliCPU               = 16_000
)

const mixedMethod = `Seed %d gives 100 workloads on 20 spot nodes, whose CPU is 90%% requested. Five nodes are reclaimed at once, and the autoscaler answers Pending pods.
A workload is a rolling Deployment (70%%), a Recreate one (15%%) or a StatefulSet (15%%), with one replica (40%%), two (30%%) or three to five, of one of four sizes.
A third have a budget: maxUnavailable 1 or minAvailable 1. Every drainer meets the same pods on the same nodes, spread as the scheduler would.
Times are those of the outage table. Outage is summed over the workloads. Recreate Deployments and StatefulSets cannot run a spare replica, so their part is shown too.`

// A mix is a cluster's workloads and the places of their pods. The first quarter of its nodes go.
type mix []placed

type placed struct {
	kube.Workload
	milliCPU int
	nodes    []int // of each replica
}

func (p placed) surges() bool { return p.Kind == kube.Deployment && p.EditDeployment == nil }

func newMix(seed uint64) mix {
	random := rand.New(rand.NewPCG(seed, 0))
	m, total := make(mix, mixedWorkloads), 0
	for i := range m {
		m[i] = placed{Workload: randomWorkload(random, fmt.Sprint("app-", i)), milliCPU: 1 + random.IntN(4)}
		total += m[i].milliCPU * m[i].Replicas
	}
	for i := range m {
		m[i].milliCPU = m[i].milliCPU * (mixedNodes * nodeMilliCPU * 9 / 10) / total
		m[i].CPU = fmt.Sprint(m[i].milliCPU, "m")
	}
	m.place(random)
	return m
}

func randomWorkload(random *rand.Rand, name string) kube.Workload {
	w := kube.Workload{Name: name, Service: true, Start: podStart, Stop: second, NoWait: true}
	w.Replicas = []int{1, 1, 1, 1, 2, 2, 2, 3, 4, 5}[random.IntN(10)]
	switch kind := random.IntN(100); {
	case kind < 15:
		w.Kind = kube.StatefulSet
	case kind < 30:
		w.EditDeployment = func(d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }
	}
	switch random.IntN(6) {
	case 0:
		w.MaxUnavailable = "1"
	case 1:
		w.MinAvailable = "1"
	}
	return w
}

// place takes the largest workloads first, and gives their replicas the emptiest nodes, one each.
func (m mix) place(random *rand.Rand) {
	slices.SortStableFunc(m, func(a, b placed) int { return cmp.Compare(b.milliCPU, a.milliCPU) })
	var used [mixedNodes]int
	for i, w := range m {
		nodes := random.Perm(mixedNodes)
		slices.SortStableFunc(nodes, func(a, b int) int { return cmp.Compare(used[a], used[b]) })
		m[i].nodes = nodes[:w.Replicas]
		for _, node := range m[i].nodes {
			used[node] += w.milliCPU
		}
	}
}

func (b *bench) mixed() table {
	cases := b.against("fleet", scenario{alone: 5 * second, arrange: newMix(b.seed).arrange}, drainers...)
	b.sideBySide(b.openStage, 0, cases)
	t := table{title: "A mixed fleet", method: fmt.Sprintf(mixedMethod, b.seed), header: []string{
		"Drainer", "Outage", "Of that, with no spare possible", "Workloads that went down", "Pods not stopped cleanly", "Until all have moved", "Outage / best peer's", "Target",
	}}
	for i, c := range cases {
		share, target := c.runs.median("outage")/least("outage", cases.of(withKubectl), cases.of(withNTH)), ""
		if i == 0 {
			target = verdict("0.1", share, 0.1)
		}
		t.rows = append(t.rows, []string{
			c.contender.name, c.runs.cell("outage", "%.1f s"), c.runs.cell("no-spare", "%.1f s"), c.runs.cell("down", "%.0f"),
			c.runs.cell("unclean", "%.0f"), c.runs.cell("time", "%.0f s"), number(share, "%.2f"), target,
		})
	}
	return t
}

func (m mix) arrange(t *trial) func(drainer) sample {
	spec := lab.NodeSpec{Group: group, Spot: true}
	nodes := t.addNodes(mixedNodes, spec)
	var workloads []kube.Workload
	for _, w := range m {
		workloads = append(workloads, w.Workload)
	}
	t.cordon(nodes, true)                          // The scheduler would break its ties another way in each trial.
	for some := range slices.Chunk(workloads, 4) { // Many Services at once contend for addresses.
		t.Run(some...)
	}
	m.bind(t, nodes)
	t.cordon(nodes, false)
	scaling, ready := t.autoLaunch(spec), t.watchReady(workloads...)
	return func(d drainer) sample {
		scaling.Autoscale(0)
		start, old := time.Now(), nodes[:mixedNodes/4]
		t.reclaim(d, old)
		t.awaitMoved(old, ready)
		s := sample{"time": time.Since(start).Seconds(), "unclean": float64(t.unclean(old))}
		for _, w := range m {
			outage := ready.outage(w.Name, start)
			s["outage"] += outage
			s["no-spare"] += outage * float64(oneIf(!w.surges()))
			s["down"] += float64(oneIf(outage > 0))
			if t.timeline && outage > 0 {
				log.Printf("%T: %s (StatefulSet %t, surges %t, on nodes %v, budget %q%q) was down for %.1f s",
					d, w.Name, w.Kind == kube.StatefulSet, w.surges(), w.nodes, w.MinAvailable, w.MaxUnavailable, outage)
				t.logPodsOf(w.Name, start)
			}
		}
		return s
	}
}

// logPodsOf shows when a workload's pods came and went, and what the function said of them.
func (t *trial) logPodsOf(workload string, start time.Time) {
	for _, pod := range t.Pods(workload) {
		if pod.Started.After(start) {
			log.Printf("  %5.1f s  %s started on %s", pod.Started.Sub(start).Seconds(), pod.Name, pod.Node)
		}
		if pod.Told.After(start) {
			log.Printf("  %5.1f s  %s was told on %s", pod.Told.Sub(start).Seconds(), pod.Name, pod.Node)
		}
	}
	for _, line := range t.Function.Logs() {
		if strings.HasPrefix(line.Field("pod"), t.Namespace+"/"+workload+"-") {
			at := must(time.Parse(time.RFC3339, line.Field("time")))
			log.Printf("  %5.1f s  %s %s: %s", at.Sub(start).Seconds(), line.Field("message"), line.Field("pod"), line.Field("reason"))
		}
	}
}

func (m mix) bind(t *trial, nodes []*lab.Node) {
	api, places, total := t.Client.CoreV1().Pods(t.Namespace), map[string][]int{}, 0
	for _, w := range m {
		places[w.Name], total = w.nodes, total+w.Replicas
	}
	made := follow(t.watchPods(), func(*corev1.Pod) (string, int) { return "", 1 })
	t.Await("the pods to be made", func() bool { return made.now("") == total })
	for _, pod := range must(api.List(t.ctx, everything)).Items {
		app := pod.Labels["app"]
		target := corev1.ObjectReference{Kind: "Node", Name: nodes[places[app][0]].Name}
		check(api.Bind(t.ctx, &corev1.Binding{Name: pod.Name, Target: target}, metav1.CreateOptions{}))
		places[app] = places[app][1:]
	}
}

func (t *trial) cordon(nodes []*lab.Node, on bool) {
	for _, node := range nodes {
		must(t.Client.CoreV1().Nodes().Patch(t.ctx, node.Name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, on), metav1.PatchOptions{}))
	}
}
