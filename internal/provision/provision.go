// Package provision adds our terminate hook to tagged groups, and removes it again.
package provision

import (
	"context"
	"errors"
	"sync"
	"time"

	"lastcall/internal/dryrun"
	"lastcall/internal/fleet"
	"lastcall/internal/report"
)

const (
	// hookMemory is how long a sandbox trusts that a group still has our hook.
	hookMemory = 15 * time.Minute
	// hooksPerSweep leaves Auto Scaling's request rate to the drains.
	hooksPerSweep = 50
)

// Hooks changes a group's hooks, and reports whether it had to.
type Hooks interface {
	Add(ctx context.Context, group string) (bool, error)
	Remove(ctx context.Context, group string) (bool, error)
}

// Provisioner is safe for concurrent use.
type Provisioner struct {
	// Enabled is the setting AddHooks. DryRun says why the stack writes nothing by default, or is empty.
	Enabled bool
	DryRun  string
	// IsLive reports whether a group is no dry run, once its cluster's tags and its own are applied.
	IsLive func(context.Context, fleet.Group) (bool, error)
	Hooks  Hooks
	Groups func(context.Context) ([]fleet.Group, error)
	Report *report.Reporter

	// hooked holds when a group was last seen to have our hook.
	hooked sync.Map
}

// Add gives our terminate hook to the cluster's tagged groups that lack one.
func (p *Provisioner) Add(ctx context.Context, cluster string, groups map[string]fleet.Group) (added []string, err error) {
	if !p.Enabled {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	asked := 0
	for name, g := range groups {
		seen, ok := p.hooked.Load(name)
		if !g.Ours() || g.Cluster != cluster || g.NodeGroup || g.Deleting || ok && time.Since(seen.(time.Time)) < hookMemory {
			continue
		}
		if live, failure := p.IsLive(ctx, g); failure != nil {
			return added, errors.Join(err, failure)
		} else if !live {
			continue
		}
		if asked++; asked > hooksPerSweep || ctx.Err() != nil {
			break
		}
		did, failure := p.Hooks.Add(dryrun.Set(ctx, false), name)
		if err = errors.Join(err, failure); failure == nil {
			p.hooked.Store(name, time.Now())
		}
		if did {
			p.Report.Log(ctx).Info("hook added", report.KeyCluster, cluster, report.KeyGroup, name)
			added = append(added, name)
		}
	}
	return added, err
}

// Removal is the answer to remove-hooks.
type Removal struct {
	Outcome string   `json:"outcome"`
	Reason  string   `json:"reason,omitempty"`
	Groups  []string `json:"groups"`
	// Busy groups keep their hook: deleting it would release the instances that wait there.
	Busy []string `json:"busy,omitempty"`
}

// Remove takes the hooks that Add made off the groups of this stack's clusters.
func (p *Provisioner) Remove(ctx context.Context) (Removal, error) {
	result := Removal{Outcome: "removed", Groups: []string{}}
	switch {
	case p.DryRun != "":
		return Removal{Outcome: string(report.Ignored), Reason: "dry run, because " + p.DryRun}, nil
	case p.Enabled:
		result.Reason = "AddHooks is true, so the sweep will add them again"
	}
	groups, err := p.Groups(ctx)
	for _, g := range groups {
		if g.Cluster == "" {
			continue
		}
		if isBusy(g) {
			result.Busy = append(result.Busy, g.Name)
			continue
		}
		did, failure := p.Hooks.Remove(ctx, g.Name)
		if err = errors.Join(err, failure); did {
			p.hooked.Delete(g.Name)
			p.Report.Log(ctx).Info("hook removed", report.KeyCluster, g.Cluster, report.KeyGroup, g.Name)
			result.Groups = append(result.Groups, g.Name)
		}
	}
	return result, err
}

func isBusy(g fleet.Group) bool {
	for _, m := range g.Members {
		if len(m.Hooks()) > 0 {
			return true
		}
	}
	return false
}
