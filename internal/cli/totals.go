package cli

import (
	"cmp"
	"slices"

	"lastcall/internal/operate/wire"
)

// dimensions are what history groups by.
var dimensions = []string{"cause", "instance-type", "zone", "workload"}

// total sums up the drains that have one value of a dimension.
type total struct {
	Name       string `json:"name"`
	Drains     int    `json:"drains"`
	Pods       int    `json:"pods"`
	Overridden int    `json:"overridden"`
	LeftBehind int    `json:"leftBehind"`
	// DownSeconds adds up each workload's in each drain, so two drains that overlap can count one outage twice.
	DownSeconds float64 `json:"downSeconds"`
	StillDown   bool    `json:"stillDown"`
}

// totals has the worst first.
func totals(drains []finished, dimension string) []total {
	all, index := []total{}, map[string]int{}
	add := func(name string, pods, overridden, leftBehind int, workloads ...wire.Workload) {
		name = cmp.Or(name, "unknown")
		if _, known := index[name]; !known {
			index[name], all = len(all), append(all, total{Name: name})
		}
		t := &all[index[name]]
		t.Drains, t.Pods, t.Overridden, t.LeftBehind = t.Drains+1, t.Pods+pods, t.Overridden+overridden, t.LeftBehind+leftBehind
		for _, w := range workloads {
			t.DownSeconds, t.StillDown = t.DownSeconds+w.DownSeconds, t.StillDown || w.StillDown
		}
	}
	for _, d := range drains {
		if dimension == "workload" {
			for _, w := range d.Workloads {
				add(d.place+"/"+w.Workload, w.Pods, w.Overridden, w.LeftBehind, w)
			}
			continue
		}
		name := map[string]string{"cause": cmp.Or(d.Notice, d.Kind), "instance-type": d.InstanceType, "zone": d.Zone}[dimension]
		add(name, *d.Evicted+d.Overridden, d.Overridden, d.LeftBehind, d.Workloads...)
	}
	slices.SortFunc(all, func(a, b total) int {
		return cmp.Or(cmp.Compare(b.DownSeconds, a.DownSeconds), cmp.Compare(b.LeftBehind, a.LeftBehind),
			cmp.Compare(b.Overridden, a.Overridden), cmp.Compare(b.Pods, a.Pods), cmp.Compare(a.Name, b.Name))
	})
	return all
}
