package handler

import (
	"context"
	"errors"
	"sync"
	"time"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/replace"
	"lastcall/internal/report"
)

const onlyPodsAsk = "only pods can ask for replacement first"

// optedIn asks which namespaces have opted in, until ctx ends.
func (j *job) optedIn(ctx context.Context, client *cluster.Client) map[string]bool {
	names, err := replace.OptedIn(ctx, client)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		j.story.Log().Warn(onlyPodsAsk, report.KeyError, err)
	}
	return names
}

// replacer asks beside the drain. The first pod that needs the answer waits for
// it, within a limit.
func (v *visit) replacer() *replace.Replacer {
	listed := make(chan map[string]bool, 1)
	v.beside.Go(func() { listed <- v.optedIn(v.work, v.client) })
	return replace.New(v.client, sync.OnceValue(func() map[string]bool {
		select {
		case names := <-listed:
			return names
		case <-time.After(askTimeout):
			v.story.Log().Warn(onlyPodsAsk, report.KeyError, "the namespaces were not listed in time")
			return nil
		}
	}))
}

// undoReplacements comes before a drain is forgotten, so that a crash between
// the two leaves the record by which the sweep finds the node.
func (v *visit) undoReplacements(ctx context.Context) error {
	if s := v.claim.state(time.Now()); !s.taken && (!s.Began.IsZero() || s.Version == 0 && !s.Marks.IsZero()) && s.Action < config.Evict && !s.Off {
		return replace.Undo(ctx, v.client, s.node.Name)
	}
	return nil
}
