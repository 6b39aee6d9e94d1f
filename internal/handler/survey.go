package handler

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"lastcall/internal/config"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
)

// surveyTime leaves a sweep most of its minute when AWS is slow.
const surveyTime = 10 * time.Second

// hookStates gives the hooks that an instance in a state may be waiting at. On
// the way into a warm pool it can be either kind, and a heartbeat tells which.
var hookStates = map[string][]notice.Notice{
	"Terminating:Wait":         {{Kind: notice.Terminate}},
	"Warmed:Terminating:Wait":  {{Kind: notice.Terminate}},
	"ReplacingRootVolume:Wait": {{Kind: notice.Terminate}, {Kind: notice.Launch}},
	"Pending:Wait":             {{Kind: notice.Launch}},
	"Warmed:Pending:Wait":      {{Kind: notice.Terminate, Detail: notice.WarmPool}, {Kind: notice.Launch, Detail: notice.WarmPool}},
}

// survey is what AWS says is happening in the whole region.
type survey struct {
	scope   config.Scope
	time    time.Time
	groups  map[string]fleet.Group
	members map[string]fleet.Member
	// notices and instances are of those that wait at a hook or have maintenance.
	notices   map[string][]notice.Notice
	instances map[string]fleet.Instance
	waiting   map[string]bool
	err       error
}

// survey makes a few calls, however many instances there are. What one of them
// fails to bring does not spoil the rest.
func (h *Handler) survey(ctx context.Context) survey {
	s := survey{
		scope: h.settings.Scope, time: time.Now(), groups: map[string]fleet.Group{}, members: map[string]fleet.Member{},
		notices: map[string][]notice.Notice{}, waiting: map[string]bool{},
	}
	ask, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	var scheduled []notice.Notice
	var scheduledErr error
	var asking sync.WaitGroup
	asking.Go(func() { scheduled, scheduledErr = h.fleet.Scheduled(ask, "", s.time) })
	groups, groupsErr := h.groups(ask)
	asking.Wait()

	for _, g := range groups {
		s.groups[g.Name] = g
		for id, m := range g.Members {
			s.members[id] = m
			if strings.HasSuffix(m.State, "Terminating:Proceed") {
				s.notices[id] = append(s.notices[id], notice.Shutdown(id, notice.Sweep, s.time))
			}
			for _, n := range hookStates[m.State] {
				n.Instance, n.Source = id, notice.Sweep
				s.notices[id], s.waiting[id] = append(s.notices[id], n), true
			}
		}
	}
	for _, n := range current(scheduled) {
		s.notices[n.Instance] = append(s.notices[n.Instance], n)
	}

	ask, cancel = context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var instancesErr error
	s.instances, instancesErr = h.fleet.Instances(ask, slices.Collect(maps.Keys(s.notices)))
	addUnknown(s.instances, maps.Keys(s.waiting), instancesErr)
	s.err = errors.Join(scheduledErr, groupsErr, instancesErr)
	return s
}

// addUnknown adds the instances that EC2 has forgotten, or was not able to describe.
func addUnknown(instances map[string]fleet.Instance, ids iter.Seq[string], err error) {
	for id := range ids {
		if _, known := instances[id]; !known {
			instances[id] = fleet.Instance{ID: id, TagsUnread: err != nil}
		}
	}
}

// groups includes the warm pools of the groups that could be ours.
func (h *Handler) groups(ctx context.Context) ([]fleet.Group, error) {
	groups, err := h.fleet.Groups(ctx)
	var pools errgroup.Group
	pools.SetLimit(8)
	for _, g := range groups {
		if g.WarmPool && g.Cluster != "" && !g.NodeGroup {
			pools.Go(func() error { return h.fleet.AddWarmPool(ctx, g) })
		}
	}
	return groups, errors.Join(err, pools.Wait())
}

// clusters names those that have an instance of ours waiting at a hook.
func (s survey) clusters() (names []string) {
	for id := range s.waiting {
		if instance := s.judge(s.instances[id]); instance.Ours() {
			names = append(names, instance.Cluster)
		}
	}
	return names
}

func (s survey) judge(instance fleet.Instance) fleet.Instance {
	if instance.Group == "" {
		instance.Group = s.members[instance.ID].Group
	}
	instance.Owner = fleet.OwnerOf(s.scope, instance.Tags, s.groups[instance.Group].Tags)
	return instance
}
