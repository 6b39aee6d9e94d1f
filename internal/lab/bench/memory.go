package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"lastcall/internal/lab"
	"lastcall/internal/lab/lambda"
)

const (
	wholeCPU  = 1769 // MB
	cpuPeriod = 20 * time.Millisecond
	cpuRoot   = "/sys/fs/cgroup/cpu"
)

// confine puts the function into the cgroup, and says when its own time begins.
const confine = `#!/bin/sh
echo $$ >"$BENCH_CGROUP/cgroup.procs" && echo "confined $$" && exec "$BENCH_FUNCTION"
`

const memoryMethod = `The function runs in a cgroup whose CPU quota is its memory size over 1,769 MB, in periods of 20 ms, from its first instruction on. Memory itself is not limited.
The fleet has the usual size but 10 target groups, and each AWS and Kubernetes call is delayed by 20 ms. Cold start runs from exec to the answer to an empty event.
The drain is of 110 pods that stop in 1 s, under a terminate hook and from a cold process. Overhead runs to the completed hook, less that second.`

const costMethod = `In the same setting. A termination is that cold drain and the two state changes that follow it. The others are on a warm process.
Each cell is the duration that Lambda would bill, with the CPU time used in brackets. Log bytes include the metrics, but not Lambda's own lines.`

var termination = job{
	title: "A termination, 110 pods", node: inGroup, pods: 110, cause: scaleIn, invocations: 3, outcome: "drained", drains: true,
}

// A share is the part of a CPU that the function's processes get.
type share struct {
	cgroup string

	mu        sync.Mutex
	sandboxes []sandbox // since the last recycle
}

type sandbox struct {
	pid     int
	started time.Time
}

func (s *share) set(megabytes int) {
	write := func(name string, d time.Duration) {
		check(os.WriteFile(filepath.Join(s.cgroup, name), strconv.AppendInt(nil, d.Microseconds(), 10), 0))
	}
	write("cpu.cfs_period_us", cpuPeriod)
	write("cpu.cfs_quota_us", cpuPeriod*time.Duration(megabytes)/wholeCPU)
}

func (s *share) hear(line lambda.Line) {
	box := sandbox{started: time.Now()}
	if _, err := fmt.Sscanf(line.Text, "confined %d", &box.pid); err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sandboxes = append(s.sandboxes, box)
	}
}

func (s *share) recycle(function *lambda.Service) {
	function.Recycle()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxes = nil
}

// started is when the first process began.
func (s *share) started() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sandboxes[0].started
}

// used is the processes' CPU time in milliseconds.
func (s *share) used() (total float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, box := range s.sandboxes {
		var clock unix.Timespec
		check(unix.ClockGettime(int32(^box.pid<<3|2), &clock)) // The ID that clock_getcpuclockid would give.
		total += milliseconds(time.Duration(clock.Nano()))
	}
	return total
}

func (b *bench) memory() {
	sizes := slices.DeleteFunc([]int{128, 256, 512, 1024, wholeCPU}, func(mb int) bool { return !b.chosen("memory", strconv.Itoa(mb)) })
	if len(sizes) == 0 {
		return
	}
	cgroup, err := os.MkdirTemp(cpuRoot, "lastcall-bench-")
	require(err == nil, "the memory sizes need the right to make a cgroup (v1) under %s: %w", cpuRoot, err)
	defer os.Remove(cgroup)
	s, cpu := b.openStage(), &share{cgroup: cgroup}
	defer s.close()
	options := lab.Options{
		Binary: filepath.Join(s.dir, "confine"), OnLog: cpu.hear,
		Env: []string{"BENCH_CGROUP=" + cgroup, "BENCH_FUNCTION=" + lab.Program("drainer")},
	}
	check(os.WriteFile(options.Binary, []byte(confine), 0o700))

	billed := []job{termination, notOurs, idleSweep, hourly}
	starts, results := make([]series, len(sizes)), make([][4]series, len(sizes))
	z := usual
	z.balancers = 10 // With more, the paced look-up of them would hide the CPU's part.
	s.withFleet(z, options, func(f *fleet) {
		f.cold(termination, 0) // A new API server is slow at the first request of each kind.
		defer f.slow(callDelay)()
		for range b.runs {
			for i, mb := range sizes {
				cpu.set(mb)
				name := fmt.Sprintf("memory/%d ", mb)
				b.measure(&starts[i], name+"cold start", func() sample { return f.coldStart(cpu) })
				b.measure(&results[i][0], name+"termination", func() sample { return f.coldDrain(cpu) })
				for k, j := range billed[1:] {
					b.measure(&results[i][k+1], name+j.name, func() sample { return f.warm(j, cpu) })
				}
			}
		}
	})

	var speeds, costs [][]string
	header, logs := []string{"Memory"}, []string{"Log bytes"}
	for k, j := range billed {
		header, logs = append(header, j.title), append(logs, results[len(sizes)-1][k].cell("logs", "%.0f"))
	}
	for i, mb := range sizes {
		name, drain := fmt.Sprintf("%d MB", mb), results[i][0]
		speeds = append(speeds, []string{
			name, starts[i].cell("time", "%.0f ms"), drain.cell("cordon", "%.0f ms"), drain.cell("overhead", "%.2f s"), drain.cell("cpu", "%.0f ms"), drain.cell("memory", "%.0f MiB"),
		})
		cost := []string{name}
		for _, runs := range results[i] {
			cost = append(cost, runs.cell("billed", "%.0f ms")+" ("+runs.cell("cpu", "%.0f")+")")
		}
		costs = append(costs, cost)
	}
	printTable("Memory size", memoryMethod, []string{"Memory", "Cold start", "Cordon", "Drain overhead", "CPU time", "Peak memory"}, speeds)
	printTable("Billed durations", costMethod, header, append(costs, logs))
}

func (f *fleet) coldStart(cpu *share) sample {
	cpu.recycle(f.Function)
	f.quiet()
	in := f.Function.Invoke(f.ctx, []byte("{}"))
	check(in.Err)
	return sample{"time": milliseconds(in.Ended.Sub(cpu.started()))}
}

func (f *fleet) coldDrain(cpu *share) sample {
	defer f.reset()
	cpu.recycle(f.Function)
	nodes := f.prepare(termination)
	cordoned := f.watchCordons(nodes)
	used, invocations := f.perform(termination, nodes)
	start := cpu.started()
	invocations[0].Started = start
	used["cordon"] = milliseconds(cordoned().Sub(start))
	used["overhead"] = (f.hookCompleted(nodes[0]).Sub(start) - second).Seconds()
	used["billed"], used["cpu"] = bill(invocations), cpu.used()
	return used
}

// warm measures the second of two runs, when the process has what it keeps between invocations.
func (f *fleet) warm(j job, cpu *share) (used sample) {
	defer f.reset()
	for range 2 {
		f.reset()
		nodes, before := f.prepare(j), cpu.used()
		var invocations []lambda.Invocation
		used, invocations = f.perform(j, nodes)
		used["billed"], used["cpu"] = bill(invocations), cpu.used()-before
	}
	return used
}

func bill(invocations []lambda.Invocation) (total float64) {
	for _, in := range invocations {
		total += math.Ceil(milliseconds(in.Ended.Sub(in.Started)))
	}
	return total
}
