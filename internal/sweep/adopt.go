package sweep

import (
	"context"
	"maps"
	"slices"
	"time"

	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/verify"
)

const (
	// adoptEvery is for a carrier. Other invocations look twice in a lease's term.
	adoptEvery = 2 * time.Second
	// groupAge spares Auto Scaling's rate, which the heartbeats need. No hook's timeout is under 30 s.
	groupAge = 10 * time.Second
	// rivalPatience is how long a carrier that came first gets to take a node. It may be dead.
	rivalPatience = 4 * time.Second
)

// adoption is what one invocation has taken on beside its own drain.
type adoption struct {
	sweeper Sweeper
	carrier *carrier
	own     fleet.Instance
	kind    notice.Kind
	// shard is the one that it carries, or noShard.
	shard int

	// instances are those that have been judged.
	instances map[string]fleet.Instance
	// groupsDue is when all groups are next read, and rivalSeen when another carrier was first met.
	groupsDue, rivalSeen time.Time
}

// Adopt runs beside the drain of a spot warning or a terminate hook. In a storm, Lambda
// holds most events back for longer than their pods or hooks have. So a few invocations take
// on the instances that are reclaimed or wait at a hook, and that no other has.
func (s Sweeper) Adopt(ctx context.Context, own fleet.Instance, kind notice.Kind, candidate bool, done <-chan struct{}) []report.Result {
	a := &adoption{
		sweeper: s, carrier: s.carrier(), own: own, kind: kind, shard: noShard,
		instances: map[string]fleet.Instance{own.ID: own}, groupsDue: time.Now().Add(groupAge),
	}
	pause, ending := adoptEvery, time.After(time.Until(reliefTime(ctx)))
	if candidate { // Others wait for it.
		pause /= 4
	}
	for done != nil || a.carrier.busy() {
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
		pause = a.look(ctx, pause)
	}
	return a.carrier.wait()
}

// look adopts what there is to adopt, and returns the pause before the next look.
func (a *adoption) look(ctx context.Context, pause time.Duration) time.Duration {
	var doubt error
	if !a.carrier.busy() {
		a.shard, doubt = a.sweeper.elect(ctx, a.own, a.kind)
	}
	switch {
	case doubt != nil:
		return min(pause*3/2, record.LeaseTerm/2)
	case a.shard == noShard:
		return record.LeaseTerm / 2
	}

	// The first shard's carrier sees to both kinds of notice, and to every group.
	if a.shard == 0 || a.kind == notice.Spot {
		a.adopt(ctx, notice.Spot, "")
	}
	if now := time.Now(); a.shard == 0 && now.After(a.groupsDue) {
		a.groupsDue = now.Add(groupAge)
		a.adopt(ctx, notice.Terminate, "")
	} else if a.kind == notice.Terminate {
		a.adopt(ctx, notice.Terminate, a.own.Group)
	}
	return adoptEvery
}

// adopt asks each cluster apart, so that one that does not answer holds up no other.
func (a *adoption) adopt(ctx context.Context, kind notice.Kind, group string) {
	notices, _ := a.sweeper.listed(ctx, kind, group) // The next look, or the sweep, makes up for any failure here.
	a.judge(ctx, notices)
	byCluster := map[string][]notice.Notice{}
	for _, n := range a.inShard(notices) {
		if n.Instance != a.own.ID && !a.carrier.isSettled(n) && !a.carrier.has(n.Instance) {
			name := a.instances[n.Instance].Cluster
			byCluster[name] = append(byCluster[name], n)
		}
	}
	answers := make(chan func())
	for name, notices := range byCluster {
		go func() {
			records, err := a.sweeper.records(ctx, name)
			answers <- func() {
				if err == nil {
					a.start(ctx, notices, records)
				}
			}
		}()
	}
	for range byCluster {
		(<-answers)()
	}
}

// judge finds out whose the instances are. It never falls back on a call for each, which would feed EC2's throttling.
func (a *adoption) judge(ctx context.Context, notices []notice.Notice) {
	var ids []string
	for _, n := range notices {
		if _, known := a.instances[n.Instance]; !known {
			ids = append(ids, n.Instance)
		}
	}
	found, err := a.sweeper.describe(ctx, ids)
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if err != nil {
		tagged, _ := a.sweeper.Fleet.Tagged(ctx, slices.DeleteFunc(ids, func(id string) bool { return !found[id].TagsUnread }))
		maps.Copy(found, tagged)
	}
	for id, instance := range found {
		if judged, err := a.sweeper.Fleet.Judge(ctx, instance); err == nil && !instance.TagsUnread {
			a.instances[id] = judged
		}
	}
}

// inShard counts only instances of ours, and first those among which the carrier was elected.
func (a *adoption) inShard(notices []notice.Notice) []notice.Notice {
	var near, far []notice.Notice
	for _, n := range notices {
		switch i := a.instances[n.Instance]; {
		case !i.Ours():
		case i.Cluster == a.own.Cluster && (n.Kind == notice.Spot || i.Group == a.own.Group):
			near = append(near, n)
		default:
			far = append(far, n)
		}
	}
	all := slices.Concat(near, far)
	return all[min(a.shard*shardSize, len(all)):min((a.shard+1)*shardSize, len(all))]
}

// start begins the drains that no invocation has seen to.
func (a *adoption) start(ctx context.Context, notices []notice.Notice, records map[string]record.Record) {
	now := time.Now()
	if !a.carrier.busy() && slices.ContainsFunc(notices, func(n notice.Notice) bool { return records[n.Instance].Lease.Adopted(now) }) {
		if a.rivalSeen = drain.Earliest(a.rivalSeen, now); now.Sub(a.rivalSeen) < rivalPatience {
			return
		}
	}
	notices = slices.DeleteFunc(notices, func(n notice.Notice) bool {
		rec := records[n.Instance]
		if rec.Attends(n.Kind, now) && rec.Lease.Owner == "" {
			a.carrier.settle(n)
		}
		return rec.Attends(n.Kind, now)
	})
	for _, n := range notices {
		if n.Kind == notice.Terminate { // The watcher or the sweep takes a hook that is parked again.
			a.carrier.settle(n)
		}
		a.carrier.start(ctx, verify.Request{
			Instance: a.instances[n.Instance], Described: true, Notices: []notice.Notice{n}, Command: notice.Adopt, Storm: len(notices) >= stormSize/4,
		})
	}
}
