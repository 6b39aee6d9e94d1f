package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"lastcall/internal/operate/wire"
)

func (a *app) status() *cobra.Command {
	return &cobra.Command{
		Use: "status", Args: cobra.NoArgs,
		Short: "Show every drain, its deadline and what it waits for",
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.runStatus(cmd.Context()) },
	}
}

func (a *app) runStatus(ctx context.Context) error {
	replies, err := askAll[wire.Status](ctx, a.stacks(ctx), wire.Request{Command: wire.StatusCommand, Cluster: a.cluster})
	clusters, drains, leftOff := 0, 0, 0
	for _, r := range replies {
		err = errors.Join(err, unread(r.stack, r.answer.Problems))
		clusters, drains, leftOff = clusters+r.answer.Clusters, drains+len(r.answer.Drains), leftOff+r.answer.LeftOff
	}
	if err == nil && clusters == 0 && a.cluster != "" {
		return nof("no stack serves a cluster named %s", a.cluster)
	}
	if leftOff > 0 {
		err = errors.Join(err, fmt.Errorf("%s did not fit the answer: narrow it with --cluster", count(leftOff, "node")))
	}
	return errors.Join(err, a.print(replies, func(p *page) {
		switch {
		case drains > 0:
			p.row("CLUSTER", "NODE", "INSTANCE", "NOTICE", "STATE", "DEADLINE", "PODS LEFT", "WAITS FOR")
		case err == nil:
			p.linef("No drains in %s.", count(clusters, "cluster"))
		}
		now := time.Now()
		for _, r := range replies {
			for _, d := range r.answer.Drains {
				p.row(a.place(r.stack, d.Cluster), d.Node, d.Instance, d.Notice, d.State, relative(d.Deadline, now), podsLeft(d), d.Waiting)
			}
		}
	}))
}

// podsLeft is blank until a drain has counted them.
func podsLeft(d wire.Drain) any {
	if d.PodsLeft > 0 {
		return d.PodsLeft
	}
	return ""
}
