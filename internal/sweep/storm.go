package sweep

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/retry"
	"lastcall/internal/throttle"
)

// A storm's instances are split into shards in the order of their IDs. Of the invocations
// that are draining, the one with the least instance carries the first shard, and so on.
const (
	// shardSize keeps a carrier within half of the default memory.
	shardSize = 200
	noShard   = -1

	// stormSize is how many spot drains, each in an invocation of its own, overflow an API server's queue.
	stormSize = 64
	// In such a storm, one invocation in candidateShare begins its drain. The rest give those
	// carrierPatience to adopt their nodes, and then stand back for half of the warning at most.
	candidateShare  = 16
	carrierPatience = 10 * time.Second
)

var errNoRecord = errors.New("the drain's own record does not show")

// Join comes before a notice's drain, and returns at once unless there is a spot storm.
// Then it holds most invocations back while a carrier has their node, and reports true to the others.
func (s Sweeper) Join(ctx context.Context, own fleet.Instance, n notice.Notice) (candidate bool) {
	if n.Kind != notice.Spot || n.Dying() {
		return false
	}
	// Only Lastcall's own drains ask for the warnings, so throttling is a sign of a storm too.
	warnings, err := s.Fleet.Warnings(ctx)
	if len(warnings) < stormSize && !throttle.Is(err) {
		return false
	}
	if !isCandidate(own.ID) {
		ctx, cancel := context.WithDeadline(ctx, n.Time.Add(wait.Jitter(notice.Warning/3, 0.5)))
		defer cancel()
		s.standBack(ctx, own, warnings)
	}
	return isCandidate(own.ID)
}

// isCandidate needs no list, which EC2 gives to only some of a storm's invocations.
func isCandidate(id string) bool { return crc32.ChecksumIEEE([]byte(id))%candidateShare == 0 }

// standBack returns when no carrier has the node, or is about to. The storm may be
// another cluster's, or Lambda may be holding the candidates' events back.
func (s Sweeper) standBack(ctx context.Context, own fleet.Instance, warnings []notice.Notice) {
	var ids []string // Without the warnings, the first look is at every record.
	for _, n := range warnings {
		if isCandidate(n.Instance) && len(ids) < candidateShare || n.Instance == own.ID {
			ids = append(ids, n.Instance)
		}
	}
	for pause, patience, coming := adoptEvery, time.Now().Add(carrierPatience), false; retry.Sleep(ctx, wait.Jitter(pause, 0.5)) == nil; {
		records, err := s.records(ctx, own.Cluster, ids...)
		for _, rec := range records {
			n, _ := rec.Notice(notice.Spot)
			coming = coming || n.Start.After(time.Now())
		}
		switch rec, now := records[own.ID], time.Now(); {
		case rec.Lease.Adopted(now) && rec.Attends(notice.Spot, now):
			pause = record.LeaseTerm / 2
		case now.After(patience), err == nil && !coming, rec.Attends(notice.Spot, now):
			return
		}
		if err == nil {
			ids = []string{own.ID}
		}
	}
}

// elect returns the shard that the invocation is to carry. It asks for the nodes of lesser
// instances in batches that grow, since the first is mostly enough. An error means that it
// cannot tell. If doubt meant yes, a slow API server would get each drain from every invocation.
// While its own record does not show, the others' may not either.
func (s Sweeper) elect(ctx context.Context, own fleet.Instance, kind notice.Kind) (shard int, err error) {
	rivals, err := s.listed(ctx, kind, own.Group)
	if err != nil {
		return noShard, err
	}
	var lesser []string
	for _, n := range rivals {
		if n.Instance < own.ID {
			lesser = append(lesser, n.Instance)
		}
	}
	for size := 4; len(lesser) > 0; size = min(4*size, 256) {
		batch := lesser[:min(size, len(lesser))]
		lesser = lesser[len(batch):]
		records, err := s.records(ctx, own.Cluster, append([]string{own.ID}, batch...)...)
		if err != nil || !records[own.ID].Attends(kind, time.Now()) {
			return noShard, cmp.Or(err, errNoRecord)
		}
		for _, id := range batch {
			if leads(records[id], time.Now()) {
				shard++
			}
		}
		if shard*shardSize >= len(rivals) {
			return noShard, nil
		}
	}
	return shard, nil
}

// leads reports whether the node's own event has its drain. One that has just finished takes a last look.
func leads(rec record.Record, now time.Time) bool {
	return rec.Lease.Live(now) && rec.Lease.Leads && !rec.Lease.Carried || now.Sub(rec.Ended) < adoptEvery
}
