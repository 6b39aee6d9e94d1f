package check

import (
	"slices"

	"lastcall/internal/fleet"
)

// judgeSpotGroup finds a group that launches nothing until a reclaimed instance has gone.
func (s Stack) judgeSpotGroup(g fleet.Group, nodes []node) []Finding {
	why := g.WhyNoDetach(s.Settings.ManagedTag)
	hasSpot := slices.ContainsFunc(nodes, func(n node) bool { return n.group == g.Name && n.spot && n.Ours() && !n.NodeGroup })
	if !hasSpot || g.ReplacesSpot() != "" || s.Settings.LaunchReplacement && why == "" {
		return nil
	}
	f := Finding{
		Severity: Warning, Rule: "late-replacement", Subject: "group " + g.Name,
		Problem: "It replaces a spot instance only after that has gone, so pods may have nowhere to go.",
		Fix:     "Turn Capacity Rebalancing on with the command, or set LaunchReplacement to true.",
		Command: s.aws("autoscaling", "update-auto-scaling-group", "--auto-scaling-group-name="+g.Name, "--capacity-rebalance"),
	}
	if s.Settings.LaunchReplacement {
		f.Problem += " LaunchReplacement does not act, because " + why + "."
		f.Fix = "Change that, or turn Capacity Rebalancing on with the command."
	}
	return []Finding{f}
}
