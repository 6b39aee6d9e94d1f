package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"lastcall/internal/operate/wire"
)

// node is one that a stack serves.
type node struct {
	stack stack
	ref   wire.Ref
}

// onNode completes a command whose one argument is a node's name or an instance ID.
func (a *app) onNode(cmd *cobra.Command, run func(context.Context, node) error) *cobra.Command {
	cmd.Use, cmd.Args = cmd.Use+" NODE|INSTANCE", cobra.ExactArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		n, err := a.find(cmd.Context(), strings.ToLower(strings.TrimPrefix(strings.TrimSpace(args[0]), "node/")))
		if err != nil {
			return err
		}
		return run(cmd.Context(), n)
	}
	return cmd
}

// find never guesses: a name counts only if every cluster has answered, and one has it.
func (a *app) find(ctx context.Context, name string) (node, error) {
	replies, err := askAll[wire.Found](ctx, a.stacks(ctx), wire.Request{Command: wire.FindCommand, Cluster: a.cluster, Node: name})
	var nodes []node
	var places []string
	for _, r := range replies {
		err = errors.Join(err, unread(r.stack, r.answer.Problems))
		for _, ref := range r.answer.Matches {
			// Two profiles may lead to one account.
			if !slices.ContainsFunc(nodes, func(n node) bool { return n.ref == ref }) {
				nodes, places = append(nodes, node{r.stack, ref}), append(places, ref.Instance+" in "+a.place(r.stack, ref.Cluster))
			}
		}
	}
	const remedy = "give the instance ID or --cluster"
	switch {
	case len(nodes) > 1:
		return node{}, nof("%s is ambiguous (%s): %s", name, strings.Join(places, ", "), remedy)
	case len(nodes) == 1 && (err == nil || nodes[0].ref.Instance == name):
		return nodes[0], nil
	case len(nodes) == 1:
		return node{}, errors.Join(err, fmt.Errorf("%s is %s, but a cluster that did not answer may have that name too: %s", name, places[0], remedy))
	case err != nil:
		return node{}, err
	}
	return node{}, nof("%s is not an EC2 node of any cluster that was asked", name)
}
