package main

import (
	"slices"
	"testing"
)

func TestAMixFillsNineTenthsOfItsNodesAndFollowsItsSeed(t *testing.T) {
	same := func(a, b placed) bool { return a.Name == b.Name && a.CPU == b.CPU && slices.Equal(a.nodes, b.nodes) }
	for seed := range uint64(200) {
		m, used, total := newMix(seed), make([]int, mixedNodes), 0
		for _, w := range m {
			for _, node := range w.nodes {
				used[node] += w.milliCPU
				total += w.milliCPU
			}
		}
		if share := float64(total) / (mixedNodes * nodeMilliCPU); share < 0.895 || share > 0.9 || slices.Max(used) > nodeMilliCPU {
			t.Errorf("seed %d fills %.3f of the cluster, and its nodes with %v", seed, share, used)
		}
		if !slices.EqualFunc(m, newMix(seed), same) || slices.EqualFunc(m, newMix(seed+1), same) {
			t.Errorf("seed %d does not decide its mix", seed)
		}
	}
}
