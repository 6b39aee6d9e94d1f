package sweep

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"lastcall/internal/cluster"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/verify"
)

const (
	// firstLook lets the invocation's own drain, and those of other events, start first.
	firstLook = 500 * time.Millisecond
	// adoptEvery is for the invocation that leads. The others look once for each lease term.
	adoptEvery = 2 * time.Second
)

// Adopt runs beside a spot warning's drain, until that is done. In a storm, Lambda holds
// most events back for longer than their pods have. So one invocation takes on every
// marked spot instance that no other has: the one whose own instance's ID is the least.
func (s Sweeper) Adopt(ctx context.Context, id, name string, done <-chan struct{}) []report.Result {
	c, foreign := s.carrier(), map[string]bool{id: true}
	for pause, draining := firstLook, true; draining; {
		select {
		case <-time.After(pause):
		case <-done:
			draining = false
		}
		look, cancel := context.WithTimeout(ctx, askTimeout)
		warnings, _ := s.Fleet.Listed(look, notice.Spot, "") // The next look, or the sweep, makes up for it.
		if pause = record.LeaseTerm / 2; len(warnings) < 2 || s.leads(look, name, id, warnings) {
			warnings = slices.DeleteFunc(warnings, func(n notice.Notice) bool { return foreign[n.Instance] || c.has(n.Instance) })
			for _, r := range s.unattended(look, warnings, foreign) {
				c.start(ctx, r)
			}
			pause = adoptEvery
		}
		cancel()
	}
	return c.wait()
}

// leads asks for the nodes of lesser IDs in batches that grow, since the first is mostly enough.
func (s Sweeper) leads(ctx context.Context, name, id string, warnings []notice.Notice) bool {
	var lesser []string
	for _, n := range warnings {
		if n.Instance < id {
			lesser = append(lesser, n.Instance)
		}
	}
	slices.Sort(lesser)
	client, err := s.Clusters.Client(ctx, name)
	for size := 4; len(lesser) > 0 && err == nil; size = min(4*size, 256) {
		batch := lesser[:min(size, len(lesser))]
		lesser = lesser[len(batch):]
		query := cluster.Marked().Cached()
		query.Labels = kubenode.MarkLabel + " in (" + strings.Join(batch, ",") + ")"
		nodes, _ := cluster.Nodes.List(ctx, client, query) // Two that lead do no harm.
		for _, node := range nodes {
			if rec, _ := record.Read(node); rec.Lease.Live(time.Now()) && rec.Lease.Leads {
				return false
			}
		}
	}
	return true
}

// unattended returns a request for each warning that no invocation has seen to. It adds
// to skip the instances that need no second look.
func (s Sweeper) unattended(ctx context.Context, warnings []notice.Notice, skip map[string]bool) (requests []verify.Request) {
	byID := map[string]notice.Notice{}
	for _, n := range warnings {
		byID[n.Instance] = n
	}
	instances, err := s.describe(ctx, slices.Collect(maps.Keys(byID)))
	records := map[string]map[string]record.Record{}
	for id, instance := range instances {
		r := verify.Request{Instance: instance, Described: err == nil, Notices: []notice.Notice{byID[id]}, Command: notice.Adopt}
		// What EC2 has left in doubt, the instance's own request looks up.
		if judged, doubt := s.Fleet.Judge(ctx, instance); err == nil && doubt == nil {
			if skip[id] = !judged.Ours(); skip[id] {
				continue
			}
			if records[judged.Cluster] == nil {
				records[judged.Cluster] = s.records(ctx, judged.Cluster)
			}
			rec := records[judged.Cluster][id]
			if n, known := rec.Notice(notice.Spot); known && !n.Unconfirmed && (rec.Lease.Live(time.Now()) || rec.Lease.Owner == "") {
				skip[id] = rec.Lease.Owner == ""
				continue
			}
		}
		requests = append(requests, r)
	}
	return requests
}

func (s Sweeper) records(ctx context.Context, name string) map[string]record.Record {
	all := map[string]record.Record{}
	if client, err := s.Clusters.Client(ctx, name); err == nil {
		nodes, _ := cluster.Nodes.List(ctx, client, cluster.Marked().Cached()) // Each drain then finds out for itself.
		for _, node := range nodes {
			all[kubenode.InstanceOf(node)], _ = record.Read(node)
		}
	}
	return all
}
