package fleet

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"lastcall/internal/notice"
	"lastcall/internal/recent"
	"lastcall/internal/retry"
)

// The look-ups here are for callers that poll. All drains of an invocation share
// their answers, which must not be changed.
const (
	fresh = 2 * time.Second
	// gather is how long a look-up of one instance waits for others to join it.
	gather = 200 * time.Millisecond
)

type shared struct {
	groups     recent.Value[[]Group]
	group      recent.Map[Group]
	notices    recent.Map[[]notice.Notice]
	activities recent.Map[*autoscaling.DescribeScalingActivitiesOutput]

	mu    sync.Mutex
	batch *batch
}

type batch struct {
	ids   []string
	found recent.Value[map[string]Instance]
}

// RecentGroups is Groups.
func (f *Fleet) RecentGroups(ctx context.Context) ([]Group, error) {
	return f.shared.groups.Get(ctx, fresh, f.Groups)
}

// RecentGroup is Group, at most maxAge old. With an error, it has only the last tags that were read.
func (f *Fleet) RecentGroup(ctx context.Context, name string, withMembers bool, maxAge time.Duration) (Group, error) {
	key := fmt.Sprint(withMembers, name)
	group, err := f.shared.group.Get(ctx, key, maxAge, func(ctx context.Context) (Group, error) { return f.Group(ctx, name, withMembers) })
	if err != nil {
		group = Group{Tags: f.shared.group.Last(key).Tags}
	}
	return group, err
}

// Listed returns what the Source of a kind lists for an instance or, given "", for all.
func (f *Fleet) Listed(ctx context.Context, kind notice.Kind, id string) ([]notice.Notice, error) {
	if kind == notice.Maintenance {
		kind = notice.Retirement // One Source has both.
	}
	source := f.Sources()[kind]
	if source == nil {
		return nil, nil
	}
	all, err := f.shared.notices.Get(ctx, string(kind), fresh, func(ctx context.Context) ([]notice.Notice, error) { return source(ctx, time.Now()) })
	var notices []notice.Notice
	for _, n := range all {
		if id == "" || n.Instance == id {
			notices = append(notices, n)
		}
	}
	return notices, err
}

// Forget drops the shared notices, which must not be older than an event that they confirm.
func (f *Fleet) Forget() { f.shared.notices.Clear() }

// Batched describes one instance together with those that others ask for at the same time.
func (f *Fleet) Batched(ctx context.Context, id string) (Instance, bool, error) {
	s := &f.shared
	s.mu.Lock()
	if s.batch == nil {
		s.batch = &batch{}
	}
	b := s.batch
	b.ids = append(b.ids, id)
	s.mu.Unlock()

	found, err := b.found.Get(ctx, time.Hour, func(ctx context.Context) (map[string]Instance, error) {
		_ = retry.Sleep(ctx, gather) // The call sees the end of ctx for itself.
		s.mu.Lock()
		if s.batch == b {
			s.batch = nil
		}
		ids := slices.Clone(b.ids)
		s.mu.Unlock()
		return f.Instances(ctx, ids)
	})
	instance, known := found[id]
	return instance, known, err
}
