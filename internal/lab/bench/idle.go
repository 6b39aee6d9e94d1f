package main

import (
	"cmp"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"lastcall/internal/lab"
)

// An idleCase is one drainer in a scenario that mostly waits, and so can share the machine.
type idleCase struct {
	name string
	contender
	scenario
	runs series
}

type scenario struct {
	options lab.Options
	// alone is how long, from the disruption on, no other trial is set up or disrupted.
	alone time.Duration
	// arrange sets a trial up, and returns what disrupts and measures it.
	arrange func(*trial) func(drainer) sample
}

// results holds a scenario's case for each drainer, Lastcall first.
type results []*idleCase

// against returns nil if the flags leave the scenario out.
func (b *bench) against(name string, s scenario, contenders ...contender) (cases results) {
	for _, c := range contenders {
		if b.chosen(name) && b.wants(c) {
			cases = append(cases, &idleCase{name: name, contender: c, scenario: s})
		}
	}
	return cases
}

// of is empty for a drainer that was left out.
func (r results) of(c contender) series {
	for _, one := range r {
		if one.contender.name == c.name {
			return one.runs
		}
	}
	return nil
}

// sideBySide makes every run of the cases, each in a Lab of its own, on one
// control plane. A positive limit bounds how many exist at once.
func (b *bench) sideBySide(open func() *stage, limit int, cases results) {
	if len(cases) == 0 {
		return
	}
	s := open()
	defer s.close()
	var all errgroup.Group
	all.SetLimit(cmp.Or(limit, -1))
	for range b.runs {
		for _, c := range cases {
			all.Go(func() error {
				return attempt(func() { b.measure(&c.runs, c.name+" "+c.contender.name, func() sample { return s.play(c) }) })
			})
		}
	}
	check(all.Wait())
}

func (s *stage) play(c *idleCase) sample {
	s.turn.RLock()
	s.setups <- struct{}{}
	arranged := sync.OnceFunc(func() {
		<-s.setups
		s.turn.RUnlock()
	})
	defer arranged()
	options := c.options
	options.Patience = 15 * time.Minute
	t := s.begin(options)
	defer t.Close() // Clearing up would cost the other trials more than the leftovers do.
	disrupt := c.arrange(t)
	d := c.ready(t)
	defer d.stop()
	arranged()

	if c.alone > 0 {
		s.turn.Lock()
		time.AfterFunc(c.alone, s.turn.Unlock)
	}
	if _, ours := d.(lastcall); ours {
		t.StartSweep(time.Minute)
	}
	return disrupt(d)
}

// together runs the functions at once, and fails if one does.
func together(functions ...func()) {
	var all errgroup.Group
	for _, f := range functions {
		all.Go(func() error { return attempt(f) })
	}
	check(all.Wait())
}
