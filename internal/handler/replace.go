package handler

import (
	"context"
	"errors"
	"time"

	"lastcall/internal/config"
	"lastcall/internal/replace"
	"lastcall/internal/report"
)

// listNamespaces learns which have opted in, until ctx ends.
func (j *job) listNamespaces(ctx context.Context, replacer *replace.Replacer) {
	if err := replacer.ListNamespaces(ctx); err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		j.story.Log().Warn("only pods can ask for replacement first", report.KeyError, err)
	}
}

// replacer lists the namespaces beside the drain.
func (v *visit) replacer() *replace.Replacer {
	replacer := replace.New(v.client)
	v.beside.Go(func() { v.listNamespaces(v.work, replacer) })
	return replacer
}

// undoReplacements comes before a drain is forgotten, so that a crash between
// the two leaves the record by which the sweep finds the node.
func (v *visit) undoReplacements(ctx context.Context) error {
	if s := v.claim.state(time.Now()); !s.taken && (!s.Began.IsZero() || s.Version == 0 && !s.Marks.IsZero()) && s.Action < config.Evict && !s.Off {
		return replace.Undo(ctx, v.client, s.node.Name)
	}
	return nil
}
