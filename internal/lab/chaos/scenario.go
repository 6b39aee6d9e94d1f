package main

import (
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"lastcall/internal/lab"
)

const (
	// terminations is how many nodes a scenario takes away.
	terminations = 10
	// lease is how long the sweep takes a dead invocation for alive.
	lease       = 30 * time.Second
	sweepPeriod = 3 * time.Second
	// maxSweeps leaves one to spare when each of the first four has found a long drain.
	maxSweeps = 5
	// faultsEnd is when the last fault is over, and the last first notice has come.
	faultsEnd = 12 * time.Second
	// relentAt, plus the slack, is when webhooks stop refusing and room is made.
	relentAt = 40 * time.Second
)

// scenario is all that a seed decides.
type scenario struct {
	seed   uint64
	parts  []part
	faults []strike
	// lossy drops events. Every scenario doubles, delays and so reorders them.
	lossy bool
	// brief gives invocations 20 s, so that they must hand drains over.
	brief   bool
	restart bool
	// neighbours are those of any part. With none, Lastcall is alone.
	neighbours []*neighbour
	// leeway is extra time for a slow machine, which no seed decides.
	leeway time.Duration
}

// part is one node's role, when its first notice comes, and its pods.
type part struct {
	role      *role
	at        time.Duration
	workloads []string
	// tended means that an operator has cordoned and tainted the node already.
	tended     bool
	neighbours []*neighbour
}

// strike is a fault, and when it holds.
type strike struct {
	fault      *fault
	at, length time.Duration
}

type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.Int64N(int64(limit))) }

// newScenario draws one in which Lastcall is alone.
func newScenario(seed uint64) scenario {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	s := scenario{seed: seed, lossy: !d.oneIn(3), brief: d.oneIn(3), restart: d.oneIn(7)}
	cast := slices.Concat(survivors, bystanders)
	for range terminations {
		cast = append(cast, victims[d.IntN(len(victims))])
	}
	for _, r := range cast {
		p := part{role: r, at: d.upTo(6 * time.Second), workloads: []string{free}, tended: r.end == survives && d.oneIn(3)}
		for _, kind := range []string{rolling, blocked, leisurely, stubborn, replaced} {
			if r.end != standsBy && d.oneIn(4) {
				p.workloads = append(p.workloads, kind)
			}
		}
		s.parts = append(s.parts, p)
	}
	for _, f := range faults {
		if d.oneIn(2) {
			s.faults = append(s.faults, strike{f, d.upTo(8 * time.Second), time.Second + d.upTo(3*time.Second)})
		}
	}
	return s
}

// withNeighbours draws those too. The roles and faults stay as they are.
func (s scenario) withNeighbours() scenario {
	d := dice{rand.New(rand.NewPCG(s.seed, 1))}
	// Two come in turn, so that a few seeds in a row meet them all.
	first := int(2 * s.seed % uint64(len(neighbours)))
	for _, i := range append([]int{first, (first + 1) % len(neighbours)}, d.Perm(len(neighbours))[:3]...) {
		if !slices.Contains(s.neighbours, neighbours[i]) {
			s.neighbours = append(s.neighbours, neighbours[i])
		}
	}
	s.parts = append(slices.Clone(s.parts), part{role: optsOut, at: d.upTo(4 * time.Second), workloads: []string{blocked, cramped}})
	for i := range s.parts {
		p := &s.parts[i]
		if p.role.end == standsBy {
			continue
		}
		// kubectl never gets past a closed budget, which leaves nothing to compare.
		open := d.oneIn(2)
		p.workloads = slices.DeleteFunc(slices.Clone(p.workloads), func(kind string) bool {
			return open && p.role.end == drained && slices.Contains([]string{blocked, leisurely, replaced}, kind)
		})
		for _, kind := range []string{batch, stateful, homeless, cramped, pinned} {
			if d.oneIn(7) && !slices.Contains(p.workloads, kind) {
				p.workloads = append(p.workloads, kind)
			}
		}
		for _, n := range s.neighbours {
			if !n.everywhere && (!d.oneIn(3) || n.act != nil && p.role.end != drained) {
				continue
			}
			p.neighbours = append(p.neighbours, n)
			if n.brings != "" {
				p.workloads = append(p.workloads, n.brings)
			}
		}
	}
	return s
}

// admissionTimeout is the API server's default, unless invocations are too brief for that.
func (s scenario) admissionTimeout() time.Duration {
	if s.brief {
		return 4 * time.Second
	}
	return 10 * time.Second
}

// slack is added to every deadline. Lambda retries a killed invocation at once,
// but without its event a drain waits for the lease to end. After a restart the
// kubelets and controllers back off for about as long.
func (s scenario) slack() time.Duration {
	if s.restart || s.lossy && slices.ContainsFunc(s.faults, func(f strike) bool { return f.fault == kill }) {
		return lease + s.leeway
	}
	return s.leeway
}

func (s scenario) options(binary string) lab.Options {
	o := lab.Options{
		Parameters: map[string]string{"ClusterNames": "demo", "RebalanceAction": "drain", "RebalanceExpiry": "10s", "ParkAfter": "3s"},
		Binary:     binary, Seed: s.seed, RetryDelays: []time.Duration{time.Second, 2 * time.Second},
		Transition: time.Second, Patience: 2*time.Minute + s.leeway,
	}
	if s.brief {
		o.Timeout = 20*time.Second + s.leeway/3
	}
	return o
}

func (s scenario) describe() string {
	names := namesOf(s.neighbours)
	for _, f := range s.faults {
		names = append(names, f.fault.name)
	}
	for name, on := range map[string]bool{"lost events": s.lossy, "timeouts": s.brief, "restart": s.restart} {
		if on {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

func namesOf(neighbours []*neighbour) (names []string) {
	for _, n := range neighbours {
		names = append(names, n.name)
	}
	return names
}
