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
	"lastcall/internal/fleet"
	"lastcall/internal/kubenode"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/verify"
)

const (
	// adoptEvery is how soon the invocation that leads looks again. The others look twice in a lease's term.
	adoptEvery = 2 * time.Second
	// groupAge spares Auto Scaling's rate, which the heartbeats need.
	groupAge = 10 * time.Second
	// leasePatience is how long the leases of a storm's first drains get to show.
	leasePatience = 20 * time.Second
)

var errNoLease = errors.New("the drain's own lease does not show yet")

// Adopt runs beside the drain of a spot warning or a terminate hook, until that is done.
// In a storm, Lambda holds most events back for longer than their pods or hooks have. So
// one invocation takes on the reclaimed instances, and those at its group's hook, that no
// other has. It is the one whose own instance's ID is the least.
func (s Sweeper) Adopt(ctx context.Context, own fleet.Instance, kind notice.Kind, done <-chan struct{}) []report.Result {
	c, skip, began := s.carrier(), map[string]bool{own.ID: true}, time.Now()
	for pause, draining := adoptEvery, true; draining; {
		select {
		case <-time.After(pause):
		case <-done:
			// A hook's quick drain makes room for the next event. Spot warnings cannot wait for that.
			if draining = false; kind != notice.Spot {
				continue
			}
		}
		notices, leads, err := s.look(ctx, own, kind, draining && time.Since(began) < leasePatience)
		if pause = adoptEvery; !leads && err == nil {
			pause = record.LeaseTerm / 2
		}
		notices = slices.DeleteFunc(notices, func(n notice.Notice) bool { return skip[n.Instance] || c.has(n.Instance) })
		for _, r := range s.unattended(ctx, notices, skip) {
			// The watcher or the sweep takes a hook that is parked.
			skip[r.Instance.ID] = r.First().Kind != notice.Spot
			c.start(ctx, r)
		}
	}
	return c.wait()
}

// look returns the notices to adopt, if the invocation leads those of its kind.
func (s Sweeper) look(ctx context.Context, own fleet.Instance, kind notice.Kind, needsLease bool) (_ []notice.Notice, leads bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	rivals, err := s.listed(ctx, kind, own.Group)
	if err == nil {
		leads, err = s.leads(ctx, own.Cluster, own.ID, rivals, needsLease)
	}
	if !leads {
		return nil, false, err
	}
	warnings, _ := s.listed(ctx, notice.Spot, own.Group) // The next look, or the sweep, makes up for it.
	hooks, _ := s.listed(ctx, notice.Terminate, own.Group)
	return slices.Concat(warnings, hooks), true, nil
}

// listed returns the region's spot warnings, or the group's terminate hooks.
func (s Sweeper) listed(ctx context.Context, kind notice.Kind, group string) (notices []notice.Notice, err error) {
	if kind == notice.Spot {
		return s.Fleet.Listed(ctx, kind, "")
	}
	if group == "" {
		return nil, nil
	}
	g, err := s.Fleet.RecentGroup(ctx, group, true, groupAge)
	for id, m := range g.Members {
		if m.State == fleet.Terminating {
			notices = append(notices, notice.Notice{Kind: kind, Instance: id, Source: notice.Sweep})
		}
	}
	return notices, err
}

// leads asks for the nodes of lesser IDs in batches that grow, since the first is mostly enough.
// An error means that it cannot tell. If doubt meant yes, a slow API server would get each
// drain from every invocation. While the own lease does not show, the others' may not either.
func (s Sweeper) leads(ctx context.Context, name, id string, rivals []notice.Notice, needsLease bool) (bool, error) {
	var lesser []string
	for _, n := range rivals {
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

// unattended returns a request for each instance whose first notice no invocation has
// seen to. It adds to skip the instances that need no second look.
func (s Sweeper) unattended(ctx context.Context, notices []notice.Notice, skip map[string]bool) (requests []verify.Request) {
	byID := map[string][]notice.Notice{}
	for _, n := range notices {
		byID[n.Instance] = append(byID[n.Instance], n)
	}
	instances, err := s.describe(ctx, slices.Collect(maps.Keys(byID)))
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	records := map[string]map[string]record.Record{}
	for id, instance := range instances {
		r := verify.Request{Instance: instance, Described: err == nil, Notices: byID[id], Command: notice.Adopt}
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
			if n, known := rec.Notice(r.First().Kind); known && !n.Unconfirmed && (rec.Lease.Live(time.Now()) || rec.Lease.Owner == "") {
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
