package sweep

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"lastcall/internal/cluster"
	"lastcall/internal/fleet"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/verify"
)

const (
	// adoptEvery is for a carrier. Other invocations look twice in a lease's term.
	adoptEvery = 2 * time.Second
	// groupAge spares Auto Scaling's rate, which the heartbeats need.
	groupAge = 10 * time.Second
)

// adoption is what one invocation has taken on beside its own drain.
type adoption struct {
	sweeper Sweeper
	carrier *carrier
	own     fleet.Instance
	kind    notice.Kind
	// shard is the one that it carries, or noShard.
	shard int
	// skip holds the instances that need no second look.
	skip map[string]bool
}

// Adopt runs beside the drain of a spot warning or a terminate hook. In a storm, Lambda
// holds most events back for longer than their pods or hooks have. So a few invocations take
// on the reclaimed instances, and those at their group's hook, that no other has.
func (s Sweeper) Adopt(ctx context.Context, own fleet.Instance, kind notice.Kind, candidate bool, done <-chan struct{}) []report.Result {
	a := &adoption{sweeper: s, carrier: s.carrier(), own: own, kind: kind, shard: noShard, skip: map[string]bool{own.ID: true}}
	every := adoptEvery
	if candidate { // Others wait for it.
		every /= 4
	}
	ending := time.After(time.Until(reliefTime(ctx)))
	for pause, began := every, time.Now(); done != nil || a.carrier.busy(); {
		select {
		case <-ending: // A drain that began now would only be handed over.
			return a.carrier.wait()
		case <-time.After(pause):
		case <-a.carrier.emptied:
		case <-done:
			// A hook's quick drain makes room for the next event. Spot warnings cannot wait for that.
			if done = nil; kind != notice.Spot {
				continue
			}
		}
		var err error
		if !a.carrier.busy() {
			a.shard, err = s.elect(ctx, own, kind, done != nil && time.Since(began) < leasePatience)
		}
		switch a.adopt(ctx); {
		case a.shard != noShard:
			pause = adoptEvery
		case err != nil:
			pause = every
		default:
			pause = record.LeaseTerm / 2
		}
	}
	return a.carrier.wait()
}

// adopt starts the shard's drains. The first shard's carrier sees to both kinds of notice.
func (a *adoption) adopt(ctx context.Context) {
	for _, kind := range []notice.Kind{notice.Spot, notice.Terminate} {
		if a.shard == noShard || a.shard > 0 && kind != a.kind {
			continue
		}
		notices, _ := a.sweeper.listed(ctx, kind, a.own.Group) // The next look, or the sweep, makes up for it.
		notices = notices[min(a.shard*shardSize, len(notices)):min((a.shard+1)*shardSize, len(notices))]
		requests := a.unattended(ctx, slices.DeleteFunc(notices, func(n notice.Notice) bool { return a.skip[n.Instance] || a.carrier.has(n.Instance) }))
		for _, r := range requests {
			// The watcher or the sweep takes a hook that is parked.
			a.skip[r.Instance.ID], r.Storm = kind != notice.Spot, len(requests) >= stormSize/4
			a.carrier.start(ctx, r)
		}
	}
}

// unattended returns a request for each notice that no invocation has seen to. It
// returns none if another carrier has come first.
func (a *adoption) unattended(ctx context.Context, notices []notice.Notice) (requests []verify.Request) {
	s, byID := a.sweeper, map[string]notice.Notice{}
	for _, n := range notices {
		byID[n.Instance] = n
	}
	instances, err := s.describe(ctx, slices.Collect(maps.Keys(byID)))
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	records := map[string]map[string]record.Record{}
	for id, instance := range instances {
		// What EC2 has left in doubt, the instance's own request looks up.
		if judged, doubt := s.Fleet.Judge(ctx, instance); err == nil && doubt == nil {
			if a.skip[id] = !judged.Ours(); a.skip[id] {
				continue
			}
			if _, asked := records[judged.Cluster]; !asked {
				records[judged.Cluster], _ = s.records(ctx, judged.Cluster)
			}
			switch rec, now := records[judged.Cluster][id], time.Now(); {
			case records[judged.Cluster] == nil:
				continue // The next look, or the sweep, asks again.
			case rec.Lease.Adopted(now) && !a.carrier.busy():
				return nil
			case rec.Attends(byID[id].Kind, now):
				a.skip[id] = rec.Lease.Owner == ""
				continue
			}
		}
		requests = append(requests, verify.Request{Instance: instance, Described: err == nil, Notices: []notice.Notice{byID[id]}, Command: notice.Adopt})
	}
	return requests
}

// listed returns the region's spot warnings, or the group's terminate hooks, by instance.
func (s Sweeper) listed(ctx context.Context, kind notice.Kind, group string) (notices []notice.Notice, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var g fleet.Group
	if kind == notice.Spot {
		notices, err = s.Fleet.Listed(ctx, kind, "")
	} else if group != "" {
		g, err = s.Fleet.RecentGroup(ctx, group, true, groupAge)
	}
	for id, m := range g.Members {
		if m.State == fleet.Terminating {
			notices = append(notices, notice.Notice{Kind: kind, Instance: id, Source: notice.Sweep})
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
