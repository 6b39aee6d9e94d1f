package sweep

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"lastcall/internal/config"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
)

// inventoryTime leaves a sweep most of its minute when AWS is slow.
const inventoryTime = 10 * time.Second

// inventory is what AWS says is happening in the whole region.
type inventory struct {
	scope   config.Scope
	time    time.Time
	groups  map[string]fleet.Group
	members map[string]fleet.Member
	// instances are those that have notices.
	notices   map[string][]notice.Notice
	instances map[string]fleet.Instance
	err       error
}

// inventory makes a few calls, however many instances there are. What one of them
// fails to bring does not spoil the rest.
func (s Sweeper) inventory(ctx context.Context) inventory {
	inv := inventory{
		scope: s.Settings.Scope, time: time.Now(), groups: map[string]fleet.Group{}, members: map[string]fleet.Member{}, notices: map[string][]notice.Notice{},
	}
	ask, cancel := context.WithTimeout(ctx, inventoryTime)
	defer cancel()
	sources := slices.Collect(maps.Values(s.Fleet.Sources()))
	listed, errs := make([][]notice.Notice, len(sources)), make([]error, len(sources))
	var asking sync.WaitGroup
	for i, source := range sources {
		asking.Go(func() { listed[i], errs[i] = source(ask, inv.time) })
	}
	groups, err := s.Fleet.GroupsWithWarmPools(ask)
	asking.Wait()

	for _, g := range groups {
		inv.groups[g.Name] = g
		maps.Copy(inv.members, g.Members)
	}
	for id, m := range inv.members {
		for _, kind := range m.Hooks() {
			n := notice.Notice{Kind: kind, Instance: id, Source: notice.Sweep}
			if m.State == fleet.EnteringWarmPool {
				n.Detail = notice.WarmPool
			}
			inv.notices[id] = append(inv.notices[id], n)
		}
		if strings.HasSuffix(m.State, "Terminating:Proceed") {
			inv.notices[id] = append(inv.notices[id], notice.Shutdown(id, notice.Sweep, inv.time))
		}
	}
	for _, n := range slices.Concat(listed...) {
		inv.notices[n.Instance] = append(inv.notices[n.Instance], n)
	}
	inv.instances, inv.err = s.describe(ctx, slices.Collect(maps.Keys(inv.notices)))
	inv.err = errors.Join(append(errs, err, inv.err)...)
	return inv
}

// describe includes the instances that EC2 has forgotten, or was not able to describe.
func (s Sweeper) describe(ctx context.Context, ids []string) (map[string]fleet.Instance, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	instances, err := s.Fleet.Instances(ctx, ids)
	for _, id := range ids {
		if _, known := instances[id]; !known {
			instances[id] = fleet.Instance{ID: id, TagsUnread: err != nil}
		}
	}
	return instances, err
}

func (inv inventory) atHook(id string) bool { return len(inv.members[id].Hooks()) > 0 }

// clusters names those that have an instance of ours waiting at a hook.
func (inv inventory) clusters() (names []string) {
	for id, instance := range inv.instances {
		if instance = inv.judge(instance); inv.atHook(id) && instance.Ours() {
			names = append(names, instance.Cluster)
		}
	}
	return names
}

func (inv inventory) judge(instance fleet.Instance) fleet.Instance {
	instance.Group = cmp.Or(instance.Group, inv.members[instance.ID].Group)
	instance.Owner = fleet.OwnerOf(inv.scope, instance.Tags, inv.groups[instance.Group].Tags)
	return instance
}
