package sweep

import (
	"context"
	"slices"
	"strings"

	"lastcall/internal/cluster"
	"lastcall/internal/fleet"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/record"
)

// listed returns, by instance, the region's spot warnings, or the terminate hooks of a group or, given "", of all.
func (s Sweeper) listed(ctx context.Context, kind notice.Kind, group string) (notices []notice.Notice, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	groups := make([]fleet.Group, 1)
	switch {
	case kind == notice.Spot:
		notices, err = s.Fleet.Listed(ctx, kind, "")
	case group == "":
		groups, err = s.Fleet.RecentGroups(ctx)
	default:
		groups[0], err = s.Fleet.RecentGroup(ctx, group, true, groupAge)
	}
	for _, g := range groups {
		for id, m := range g.Members {
			if m.State == fleet.Terminating {
				notices = append(notices, notice.Notice{Kind: kind, Instance: id, Source: notice.Sweep})
			}
		}
	}
	slices.SortFunc(notices, func(a, b notice.Notice) int { return strings.Compare(a.Instance, b.Instance) })
	return notices, err
}

// records returns those of the instances or, given none, all.
func (s Sweeper) records(ctx context.Context, name string, ids ...string) (map[string]record.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	client, err := s.Clusters.Client(ctx, name)
	if err != nil {
		return nil, err
	}
	query := cluster.Marked().Cached()
	if len(ids) > 0 {
		query.Labels += " in (" + strings.Join(ids, ",") + ")"
	}
	nodes, err := cluster.Nodes.List(ctx, client, query)
	if err != nil {
		return nil, err
	}
	all := map[string]record.Record{}
	for _, node := range nodes {
		all[kubenode.InstanceOf(node)], _ = record.Read(node)
	}
	return all, nil
}
