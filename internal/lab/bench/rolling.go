package main

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
)

const rollingMethod = `Ten full nodes have two replicas each and no budget. They go in two waves of five, and a new node turns Ready 5 s after its wave begins.
Replicas start in 1 s and stop in 1 s. kubectl is one process for each node, started with the wave.
A new pod waits until it is Ready, so 20 pod-seconds is the least there can be. Paced means MaxDrainsPerGroup=1 and ReplacementWait=5m.`

func (b *bench) rolling() table {
	usual := scenario{alone: 2 * second, arrange: roll}
	paced := usual
	paced.options.Parameters = map[string]string{"MaxDrainsPerGroup": "1", "ReplacementWait": "5m"}
	cases := slices.Concat(b.against("rolling/paced", paced, contender{"Lastcall, paced", withLastcall.ready}), b.against("rolling/default", usual, withLastcall, withKubectl))
	b.sideBySide(b.openStage, 0, cases)
	t := table{title: "A rolling replacement", method: rollingMethod, header: []string{"Drainer", "Fewest Ready, of 20", "Pod-seconds of waiting", "Until all have moved"}}
	for _, c := range cases {
		t.rows = append(t.rows, []string{c.contender.name, c.runs.cell("fewest", "%.0f"), c.runs.cell("pending", "%.1f"), c.runs.cell("time", "%.1f s")})
	}
	return t
}

func roll(t *trial) func(drainer) sample {
	old := t.addNodes(10, lab.NodeSpec{Group: group})
	web := kube.Workload{Name: "web", Service: true, Replicas: 20, Start: second, Stop: second, CPU: "8"}
	t.Run(web)
	ready := t.watchReady(web)
	pending := follow(t.watchPods(), func(pod *corev1.Pod) (string, int) { return "", oneIf(pod.DeletionTimestamp == nil && !isReady(pod)) })
	return func(d drainer) sample {
		start := time.Now()
		for wave := range slices.Chunk(old, 5) {
			t.replace(d, wave)
			t.awaitMoved(wave, ready)
		}
		t.requireClean(old)
		return sample{
			"time":    time.Since(start).Seconds(),
			"fewest":  float64(slices.MinFunc(ready.since(web.Name, start), func(a, b step) int { return a.count - b.count }).count),
			"pending": integrate(pending.since("", start), func(n int) int { return n }),
		}
	}
}

// replace launches a node for each of the wave's, and then scales those in.
func (t *trial) replace(d drainer, wave []*lab.Node) {
	var launched []*lab.Node
	for range wave {
		launched = append(launched, t.Launch(lab.NodeSpec{Group: group, Boot: 5 * second}))
	}
	for _, node := range launched {
		node.AwaitState(cloud.Running)
	}
	for _, node := range wave {
		t.Cloud.ScaleIn(node.ID)
		d.drain(node)
	}
	for _, node := range wave {
		d.released(node)
	}
}
