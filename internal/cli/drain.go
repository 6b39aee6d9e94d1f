package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"lastcall/internal/operate/wire"
)

// pollInterval is the time between two invocations that follow a drain.
const pollInterval = time.Second

func (a *app) pause() *cobra.Command {
	return a.onNode(&cobra.Command{
		Use: "pause", Short: "Hold the node's drains, present and future",
		Long: "Hold the node's drains, present and future. A paused drain tells no more pods, and keeps its hook alive.\nA pod is still told at its last call before a deadline that AWS has set.",
	}, func(ctx context.Context, n node) error { return a.change(ctx, n, wire.PauseCommand, 0, nil) })
}

func (a *app) resume() *cobra.Command {
	return a.onNode(&cobra.Command{Use: "resume", Short: "Lift the node's pause"},
		func(ctx context.Context, n node) error { return a.change(ctx, n, wire.UnpauseCommand, 0, nil) })
}

func (a *app) drain() *cobra.Command {
	cmd := &cobra.Command{
		Use: "drain", Short: "Drain a node now, overriding no budget",
		Long: "Drain a node now, overriding no budget. The function does the work, and carries on if this command ends.\nThe node stays cordoned until undo, and the instance keeps running.",
	}
	wait := cmd.Flags().Duration("wait", time.Hour, "how long to follow the drain; 0 only starts it")
	return a.onNode(cmd, func(ctx context.Context, n node) error { return a.change(ctx, n, wire.DrainCommand, *wait, drained()) })
}

func (a *app) undo() *cobra.Command {
	cmd := &cobra.Command{Use: "undo", Short: "Call off a drain by hand, and open the node again"}
	wait := cmd.Flags().Duration("wait", 2*time.Minute, "how long to wait for the node to open; 0 only asks")
	return a.onNode(cmd, func(ctx context.Context, n node) error { return a.change(ctx, n, wire.UndoCommand, *wait, undone) })
}

// A goal says of a node's status how things stand, and whether that is the end. The
// status is zero while the node has no marks.
type goal func(wire.Drain) (text string, over bool, err error)

func drained() goal {
	seen := false
	return func(d wire.Drain) (string, bool, error) {
		seen = seen || d.Manual
		switch {
		case !seen:
			return "waiting for the function to start", false, nil
		case d.State == wire.Unreadable:
		case !d.Manual:
			return "", true, nof("the drain was undone, or the node has gone")
		case d.State == wire.Drained:
			return "drained; lastcall undo opens it again", true, nil
		case d.State == wire.Incomplete:
			return "", true, nof("the drain left %s on the node; the log's lines \"pod left behind\" say why", count(d.PodsLeft, "pod"))
		case d.State == wire.Cordoned:
			return "", true, nof("the node is only cordoned, because its settings allow no more")
		}
		return progress(d), false, nil
	}
}

func undone(d wire.Drain) (string, bool, error) {
	switch {
	case d.Manual || d.State == wire.Unreadable:
		return "waiting for the function to open the node", false, nil
	case d.Notice != "":
		return fmt.Sprintf("undone, but it is %s for a %s notice", d.State, d.Notice), true, nil
	}
	return "undone, and Lastcall's marks are off the node", true, nil
}

func progress(d wire.Drain) string {
	text := string(d.State)
	if d.PodsLeft > 0 {
		text += ", " + count(d.PodsLeft, "pod") + " left"
	}
	if d.Waiting != "" {
		text += "; waits for " + d.Waiting
	}
	return text
}

// result is the answer of a command that changes a node.
type result struct {
	stack
	wire.Receipt
	// Status is the last that was seen, if the node was followed and has marks.
	Status wire.Drain `json:"status,omitzero"`
}

// change sends a command, and follows the node for at most wait.
func (a *app) change(ctx context.Context, n node, command string, wait time.Duration, reached goal) (err error) {
	r := ask[wire.Receipt](ctx, n.stack, wire.Request{Command: command, Ref: n.ref})
	if r.err != nil {
		return r.err
	}
	res := result{stack: n.stack, Receipt: r.answer}
	switch {
	case res.Outcome != wire.Accepted:
		err = nof("%s: %s", cmp.Or(res.Node, res.Instance), res.Reason)
	case wait > 0:
		res.Outcome = "done"
		if err = a.follow(ctx, &res, wait, reached); err != nil {
			res.Outcome, res.Reason = "unfinished", err.Error()
		}
	}
	return errors.Join(err, a.print(res, func(p *page) {
		if err == nil {
			p.linef("%s (%s) in %s: %s", res.Node, res.Instance, a.place(n.stack, res.Cluster), res.Reason)
		}
	}))
}

// follow polls the node's status, since a drain moves between invocations. It outlasts failed polls.
func (a *app) follow(ctx context.Context, res *result, wait time.Duration, reached goal) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	began, shown := time.Now(), res.Reason
	for ticks := time.Tick(pollInterval); ctx.Err() == nil; {
		var text string
		r := ask[wire.Status](ctx, res.stack, wire.Request{Command: wire.StatusCommand, Ref: res.Ref})
		if err := errors.Join(r.err, unread(r.stack, r.answer.Problems)); err != nil {
			text = err.Error()
		} else {
			res.Status = wire.Drain{}
			for _, d := range r.answer.Drains {
				if d.Ref == res.Ref {
					res.Status = d
				}
			}
			var over bool
			if text, over, err = reached(res.Status); over {
				res.Reason = text
				return err
			}
		}
		if text != shown && ctx.Err() == nil {
			shown = text
			fmt.Fprintf(a.stderr, "%6s  %s\n", time.Since(began).Round(time.Second), printable(text))
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
	return nof("%s is no longer followed, and the function carries on: %s", res.Node, shown)
}
