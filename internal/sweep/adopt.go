package sweep

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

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
	// leasePatience is how long the leases of a storm's first drains get to show.
	leasePatience = 20 * time.Second
)

var errNoLease = errors.New("the drain's own lease does not show yet")

// Adopt runs beside a spot warning's drain, until that is done. In a storm, Lambda holds
// most events back for longer than their pods have. So one invocation takes on every
// marked spot instance that no other has: the one whose own instance's ID is the least.
func (s Sweeper) Adopt(ctx context.Context, id, name string, done <-chan struct{}) []report.Result {
	c, foreign, began := s.carrier(), map[string]bool{id: true}, time.Now()
	for pause, draining := firstLook, true; draining; {
		select {
		case <-time.After(pause):
		case <-done:
			draining = false
		}
		look, cancel := context.WithTimeout(ctx, askTimeout)
		warnings, _ := s.Fleet.Listed(look, notice.Spot, "") // The next look, or the sweep, makes up for it.
		leads, err := s.leads(look, name, id, warnings, draining && time.Since(began) < leasePatience)
		cancel()
		if pause = adoptEvery; leads {
			warnings = slices.DeleteFunc(warnings, func(n notice.Notice) bool { return foreign[n.Instance] || c.has(n.Instance) })
			for _, r := range s.unattended(ctx, warnings, foreign) {
				c.start(ctx, r)
			}
		} else if err == nil {
			pause = record.LeaseTerm / 2
		}
	}
	return c.wait()
}

// leads asks for the nodes of lesser IDs in batches that grow, since the first is mostly enough.
// An error means that it cannot tell. If doubt meant yes, a slow API server would get each
// drain from every invocation. While the own lease does not show, the others' may not either.
func (s Sweeper) leads(ctx context.Context, name, id string, warnings []notice.Notice, needsLease bool) (bool, error) {
	var lesser []string
	for _, n := range warnings {
		if n.Instance < id {
			lesser = append(lesser, n.Instance)
		}
	}
	if len(lesser) == 0 {
		return true, nil
	}
	slices.Sort(lesser)
	client, err := s.Clusters.Client(ctx, name)
	if err != nil {
		return false, err
	}
	anyLeads := func(ids ...string) (bool, error) {
		query := cluster.Marked().Cached()
		query.Labels = kubenode.MarkLabel + " in (" + strings.Join(ids, ",") + ")"
		nodes, err := cluster.Nodes.List(ctx, client, query)
		return slices.ContainsFunc(nodes, func(node *corev1.Node) bool {
			rec, _ := record.Read(node)
			return rec.Lease.Live(time.Now()) && rec.Lease.Leads
		}), err
	}
	if needsLease {
		if shows, err := anyLeads(id); !shows {
			return false, cmp.Or(err, errNoLease)
		}
	}
	for size := 4; len(lesser) > 0; size = min(4*size, 256) {
		batch := lesser[:min(size, len(lesser))]
		lesser = lesser[len(batch):]
		if led, err := anyLeads(batch...); led || err != nil {
			return false, err
		}
	}
	return true, nil
}

// unattended returns a request for each warning that no invocation has seen to. It adds
// to skip the instances that need no second look.
func (s Sweeper) unattended(ctx context.Context, warnings []notice.Notice, skip map[string]bool) (requests []verify.Request) {
	byID := map[string]notice.Notice{}
	for _, n := range warnings {
		byID[n.Instance] = n
	}
	instances, err := s.describe(ctx, slices.Collect(maps.Keys(byID)))
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	records := map[string]map[string]record.Record{}
	for id, instance := range instances {
		r := verify.Request{Instance: instance, Described: err == nil, Notices: []notice.Notice{byID[id]}, Command: notice.Adopt}
		// What EC2 has left in doubt, the instance's own request looks up.
		if judged, doubt := s.Fleet.Judge(ctx, instance); err == nil && doubt == nil {
			if skip[id] = !judged.Ours(); skip[id] {
				continue
			}
			if _, asked := records[judged.Cluster]; !asked {
				records[judged.Cluster] = s.records(ctx, judged.Cluster)
			}
			if records[judged.Cluster] == nil {
				continue // The next look, or the sweep, asks again.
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

// records returns nil if the cluster does not answer.
func (s Sweeper) records(ctx context.Context, name string) map[string]record.Record {
	client, err := s.Clusters.Client(ctx, name)
	if err != nil {
		return nil
	}
	nodes, err := cluster.Nodes.List(ctx, client, cluster.Marked().Cached())
	if err != nil {
		return nil
	}
	all := map[string]record.Record{}
	for _, node := range nodes {
		all[kubenode.InstanceOf(node)], _ = record.Read(node)
	}
	return all
}
