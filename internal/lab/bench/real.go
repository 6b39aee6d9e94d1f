package main

import (
	"fmt"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/realnode"
)

const noRealNodes = "The rows on real nodes are left out: they need root, cgroup v1 and `make real-nodes`."

// enterRealNetwork reports whether real nodes can run. If so, the whole command has moved to their network.
func enterRealNetwork() bool {
	programs := lab.Path(".build", "real")
	missing := func(path string) bool { _, err := os.Stat(path); return err != nil }
	if os.Geteuid() != 0 || slices.ContainsFunc([]string{"/sys/fs/cgroup/freezer", programs + "/pod"}, missing) {
		return false
	}
	realnode.Isolate()
	must(realnode.Open(programs)) // It brings loopback up, which the simulated labs need too.
	return true
}

func (b *bench) openRealStage() *stage { return b.stageOn(must(lab.StartRealControlPlane(b.ctx, 0))) }

const realMethod = `The first row of the speed table, on a real kubelet and containerd, whose work on the 30 pods shares this machine's cores.
The last three columns count from the last process's exit: until a watch has seen every pod in a final phase, until it has seen every pod
removed, and until the hook is completed or kubectl exits. The pods have no volume, not even a service account's.`

func (b *bench) realSpeed() {
	if !b.real {
		fmt.Printf("\n%s\n", noRealNodes)
		return
	}
	if !b.chosen("real-speed") {
		return
	}
	s := b.openRealStage()
	defer s.close()
	contenders := b.wanted(drainers...)
	results := s.heats("real-speed", races[0], contenders)
	t := table{title: "Speed on a real kubelet", method: realMethod, header: []string{
		"Drainer", "Overhead", "Overhead / NTH's", "Target", "Last exit", "Then all final", "Then all removed", "Then released",
	}}
	for i, c := range contenders {
		runs, target := results[c.name], ""
		share := runs.median("overhead") / results[withNTH.name].median("overhead")
		if i == 0 {
			target = verdict("0.5", share, 0.5)
		}
		t.rows = append(t.rows, []string{
			c.name, runs.cell("overhead", "%.2f s"), number(share, "%.2f"), target,
			runs.cell("exit", "%.2f s"), runs.cell("final", "%.2f s"), runs.cell("removed", "%.2f s"), runs.cell("released", "%.2f s"),
		})
	}
	t.print()
}

// watchEnds returns a function that waits until no pod is left. It says when the last reached a final phase, and when the last was removed.
func (t *trial) watchEnds() func() (final, removed time.Time) {
	running := follow(t.watchPods(), func(pod *corev1.Pod) (string, int) { return "", oneIf(pod.Status.Phase == corev1.PodRunning) })
	present := follow(t.watchPods(), func(*corev1.Pod) (string, int) { return "", 1 })
	return func() (time.Time, time.Time) {
		return t.awaitCount("final phases", running, 0), t.awaitCount("removals", present, 0)
	}
}
