package cli

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"lastcall/internal/operate/wire"
)

func (a *app) check() *cobra.Command {
	cmd := &cobra.Command{Use: "check", Args: cobra.NoArgs, Short: "Verify each stack with its own role and network path, changing nothing"}
	strict := cmd.Flags().Bool("strict", false, "fail on warnings too")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		replies, err := askAll[wire.Check](cmd.Context(), a.stacks(cmd.Context()), wire.Request{Command: wire.CheckCommand})
		for _, r := range replies {
			if c := r.answer; c.Errors > 0 || *strict && c.Warnings > 0 {
				err = errors.Join(err, nof("%s: the check %s", r.stack, c.Outcome))
			}
		}
		return errors.Join(err, a.print(replies, func(p *page) {
			for _, r := range replies {
				if r.err == nil {
					printCheck(p, r.stack, r.answer)
				}
			}
		}))
	}
	return cmd
}

func printCheck(p *page, s stack, c wire.Check) {
	p.linef("%s %s in %s %s: %s, %s, %s.", s.Name, c.Version, s, c.Outcome, count(c.Errors, "error"), count(c.Warnings, "warning"), count(c.Notes, "note"))
	p.linef("")
	p.row("CLUSTER", "ACCESS")
	for _, k := range c.Clusters {
		p.row(k.Name, k.Access)
	}
	if c.ClustersLeftOff > 0 {
		p.linef("and %d more", c.ClustersLeftOff)
	}
	for _, f := range c.Findings {
		p.linef("")
		p.linef("%s %s: %s", strings.ToUpper(f.Severity), f.Rule, strings.TrimPrefix(f.Cluster+", "+f.Subject, ", "))
		for _, text := range []string{f.Problem, f.Fix, f.Command} {
			if text != "" {
				p.linef("  %s", text)
			}
		}
	}
	p.linef("")
	for _, rule := range slices.Sorted(maps.Keys(c.FindingsLeftOff)) {
		p.linef("The function's log has %d more of %s.", c.FindingsLeftOff[rule], rule)
	}
}
