package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"lastcall/internal/operate/wire"
)

func (a *app) plan() *cobra.Command {
	cmd := &cobra.Command{Use: "plan", Short: "Show what the node's likeliest notice would do to each pod, changing nothing"}
	settings := cmd.Flags().Bool("settings", false, "also list each setting in force, and where it came from")
	return a.onNode(cmd, func(ctx context.Context, n node) error {
		r := ask[wire.Plan](ctx, n.stack, wire.Request{Command: wire.PlanCommand, Ref: n.ref})
		switch {
		case r.err != nil:
			return r.err
		case r.answer.Node == "":
			return nof("%s: %s", n.ref.Instance, r.answer.Reason)
		}
		return a.print(r, func(p *page) { printPlan(p, r.answer, *settings, time.Now()) })
	})
}

func printPlan(p *page, plan wire.Plan, settings bool, now time.Time) {
	p.row("Node:", fmt.Sprintf("%s (%s) in %s", plan.Node, plan.Instance, plan.Cluster))
	p.row("Notice:", plan.Kind)
	p.row("Deadline:", relative(plan.Times.Deadline, now))
	p.row("Reason:", plan.Reason)
	for _, o := range plan.Overrides {
		text := fmt.Sprintf("%s=%s on %s", o.Key, o.Value, o.From)
		if o.Problem == "" {
			p.row("Override:", text)
		} else {
			p.row("Ignored:", text+": "+o.Problem)
		}
	}
	if settings {
		p.linef("")
		p.row("SETTING", "VALUE", "FROM")
		for _, name := range slices.Sorted(maps.Keys(plan.Settings)) {
			p.row(name, plan.Settings[name].Value, plan.Settings[name].From)
		}
	}
	p.linef("")
	p.row("POD", "TIER", "GRACE", "BUDGET", "LAST CALL", "WHAT HAPPENS")
	for _, s := range plan.Plan {
		if s.Stays != "" {
			p.row(s.Pod, "", "", "", "", "stays: "+s.Stays)
			continue
		}
		var steps []string
		if s.ReplaceFirst {
			steps = append(steps, "replaced first")
		}
		for _, step := range [][2]string{{"not replaced: ", s.NotReplaced}, {"waits: ", s.Waits}, {"blocked: ", s.Blocked}} {
			if step[1] != "" {
				steps = append(steps, step[0]+step[1])
			}
		}
		if s.Blocked == "" {
			steps = append(steps, "evicted")
		}
		p.row(s.Pod, s.Tier, time.Duration(s.GraceSeconds)*time.Second, s.Budget, relative(s.LastCall, now), strings.Join(steps, "; "))
	}
}
