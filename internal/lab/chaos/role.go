package main

import (
	"context"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
)

// end is what should become of a node.
type end int

const (
	// drained and crashes are terminations, with a notice and without.
	drained end = iota
	crashes
	// survives gets a notice that passes.
	survives
	// standsBy must never be touched.
	standsBy
)

// The groups. The hook of the first soon times out, and that of the second lets
// a drain park. The third is not ours, although its hook has our name.
const (
	hasty   = "hasty"
	patient = "patient"
	foreign = "foreign"
)

// role is a kind of node, and what AWS does to it.
type role struct {
	name string
	end  end
	spec lab.NodeSpec
	// steps follow each other at these times after the part's start.
	steps []step
	// hookedFirst means that a drain is under way when the spot warning is due.
	hookedFirst bool
}

type step struct {
	after time.Duration
	do    func(context.Context, *actor)
}

var victims = []*role{
	{name: "scaled in", spec: lab.NodeSpec{Group: hasty}, steps: []step{{0, scaleIn}}},
	{name: "scaled in and parked", spec: lab.NodeSpec{Group: patient}, steps: []step{{0, scaleIn}, {16 * time.Second, liftBudgets}}},
	{name: "reclaimed", spec: lab.NodeSpec{Spot: true}, steps: []step{{0, reclaim}}},
	{name: "reclaimed, then scaled in", spec: lab.NodeSpec{Group: hasty, Spot: true}, steps: []step{{0, reclaim}, {2 * time.Second, scaleIn}}},
	{name: "scaled in, then reclaimed", spec: lab.NodeSpec{Group: patient, Spot: true}, steps: []step{{0, scaleIn}, {2 * time.Second, reclaim}}, hookedFirst: true},
	{name: "reservation reclaimed", steps: []step{{0, func(_ context.Context, a *actor) { a.warned(a.Cloud.InterruptReservation(a.ID, a.notice())) }}}},
	{name: "terminated outright", end: crashes, spec: lab.NodeSpec{Group: hasty, Linger: 5 * time.Second}, steps: []step{
		{0, func(_ context.Context, a *actor) { a.goesDown(); a.Cloud.TerminateInstance(a.ID) }}, {3 * time.Second, scaleIn},
	}},
}

var survivors = []*role{
	{name: "maintenance cancelled", end: survives, steps: []step{
		{0, scheduleMaintenance},
		{4 * time.Second, func(_ context.Context, a *actor) { a.Cloud.CancelMaintenance(a.maintenance) }},
	}},
	{name: "rebalance recommended", end: survives, spec: lab.NodeSpec{Spot: true}, steps: []step{{0, func(_ context.Context, a *actor) { a.Cloud.RecommendRebalance(a.ID) }}}},
	{name: "stopped and started", end: survives, steps: []step{
		{0, func(_ context.Context, a *actor) { a.goesDown(); a.Cloud.StopInstance(a.ID) }},
		{8 * time.Second, func(_ context.Context, a *actor) { a.Cloud.StartInstance(a.ID) }},
	}},
}

// optsOut comes only with neighbours. Its maintenance is never cancelled.
var optsOut = &role{name: "opted out in mid-drain", end: survives, steps: []step{{0, scheduleMaintenance}, {8 * time.Second, optOut}}}

var bystanders = []*role{
	{name: "unmanaged", end: standsBy, spec: lab.NodeSpec{Group: foreign, Unmanaged: true}, steps: []step{{0, scaleIn}}},
	{name: "opted out", end: standsBy, spec: lab.NodeSpec{Group: patient, Tags: map[string]string{lab.ManagedTag: "false"}}, steps: []step{{0, scaleIn}}},
	{name: "Karpenter's", end: standsBy, spec: lab.NodeSpec{Spot: true, Tags: map[string]string{"karpenter.sh/nodepool": "default"}}, steps: []step{{0, reclaim}}},
	{name: "another cluster's", end: standsBy, spec: lab.NodeSpec{Spot: true, Tags: map[string]string{"eks:cluster-name": "other"}}, steps: []step{{0, reclaim}}},
	{name: "given no notice", end: standsBy, spec: lab.NodeSpec{Group: hasty}},
}

func scaleIn(_ context.Context, a *actor) { a.Cloud.ScaleIn(a.ID) }

func reclaim(_ context.Context, a *actor) {
	a.warned(a.Cloud.InterruptSpot(a.ID, cloud.SpotTerminate, a.notice()))
}

func scheduleMaintenance(_ context.Context, a *actor) {
	start := time.Now().Add(30 * time.Minute).Truncate(time.Minute)
	a.maintenance = a.Cloud.ScheduleMaintenance(cloud.Maintenance{Instances: []string{a.ID}, NotBefore: start})
}
