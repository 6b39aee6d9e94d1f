package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"lastcall/internal/operate/wire"
	"lastcall/internal/version"
)

func (a *app) version() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Args: cobra.NoArgs, Short: "Show the version of this command and of each stack"}
	client := cmd.Flags().Bool("client", false, "ask no stack")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var stacks []stack
		if !*client {
			stacks = a.stacks(cmd.Context())
		}
		replies, err := askAll[wire.Version](cmd.Context(), stacks, wire.Request{Command: wire.VersionCommand})
		return errors.Join(err, a.print(map[string]any{"command": version.Version, "stacks": replies}, func(p *page) {
			p.row("command", version.Version)
			for _, r := range replies {
				text := r.answer.Version
				if r.answer.DryRun != "" {
					text += " (a dry run, because " + r.answer.DryRun + ")"
				}
				p.row(r.stack, text)
			}
		}))
	}
	return cmd
}
