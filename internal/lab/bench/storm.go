package main

import "fmt"

const stormMethod = `Spot nodes are reclaimed at once, each with 10 pods that stop in 1 s. Time runs from the first warning to the last pod's exit.
EC2's published request rates are enforced. The rest is as in the speed table.`

func (b *bench) storm() {
	if !b.chosen("storm") {
		return
	}
	s := b.openWarmStage()
	defer s.close()
	contenders := []contender{withLastcall, withBareClient}
	of := func(nodes int) map[string]series {
		return s.heats("storm", race{name: fmt.Sprint(nodes), nodes: nodes, pods: 10, stop: second, need: second, spot: true, limitEC2: true}, contenders)
	}
	few, many := of(20), of(200)
	t := table{title: "200 spot nodes against 20", method: stormMethod, header: []string{"Drainer", "20 nodes", "200 nodes", "Ratio", "Target"}}
	for i, c := range contenders {
		ratio, target := many[c.name].median("time")/few[c.name].median("time"), ""
		if i == 0 {
			target = verdict("10", ratio, 10)
		}
		t.rows = append(t.rows, []string{c.name, few[c.name].cell("time", "%.2f s"), many[c.name].cell("time", "%.2f s"), number(ratio, "%.1f"), target})
	}
	t.print()
}
