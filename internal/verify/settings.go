package verify

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/retry"
)

// tagAge lets a tag take effect within seconds.
const tagAge = 2 * time.Second

// Resolver finds the settings in force for an instance.
type Resolver struct {
	Stack       config.Settings
	ClusterTags func(ctx context.Context, name string, maxAge time.Duration) (map[string]string, error)
	Group       func(ctx context.Context, name string, withMembers bool, maxAge time.Duration) (fleet.Group, error)
}

// Resolve applies the tags of the cluster, the group and the instance, in that order. With
// an error, it has applied the last that could be read.
func (r Resolver) Resolve(ctx context.Context, instance fleet.Instance) (config.Settings, []config.Override, error) {
	var group fleet.Group
	var groupErr error
	var asking sync.WaitGroup
	if instance.Group != "" {
		asking.Go(func() { group, groupErr = r.Group(ctx, instance.Group, false, tagAge) })
	}
	tags, err := r.ClusterTags(ctx, instance.Cluster, tagAge)
	asking.Wait()
	s, overrides := Apply(r.Stack, tags, group.Tags, instance)
	return s, overrides, errors.Join(err, groupErr)
}

// Apply is Resolve for tags that are known.
func Apply(s config.Settings, cluster, group map[string]string, instance fleet.Instance) (config.Settings, []config.Override) {
	s, wide := s.With(config.NodeReach, "cluster "+instance.Cluster, cluster)
	s, middle := s.With(config.NodeReach, "group "+instance.Group, group)
	s, own := s.With(config.NodeReach, "instance "+instance.ID, instance.Tags)
	return s, slices.Concat(wide, middle, own)
}

// IsLive reports whether Lastcall would act on a group's instances.
func (v Verifier) IsLive(ctx context.Context, g fleet.Group) (bool, error) {
	tags, err := v.Resolver.ClusterTags(ctx, g.Cluster, tagAge)
	s, _ := Apply(v.Resolver.Stack, tags, g.Tags, fleet.Instance{})
	return err == nil && v.DryRun == "" && !s.DryRun, err
}

// resolve waits longer for the tags if there is time, since one may ask for a dry run or a pause.
// If AWS is still too busy to give them, a drain that has time stands still until it does.
// An urgent one goes by the last that it knew.
func (v Verifier) resolve(ctx context.Context, r *Request) {
	limit := tagPatience
	urgent := slices.ContainsFunc(r.Notices, func(n notice.Notice) bool { return n.Kind.Interrupts() || n.Dying() })
	if urgent {
		limit = 2 * time.Second
	}
	trying, cancel := context.WithTimeout(ctx, lookUpLimit)
	defer cancel()
	var busy bool
	_ = retry.Policy{Min: 50 * time.Millisecond, Max: 50 * time.Millisecond}.Do(trying, func(context.Context) (err error) {
		busy, err = v.resolveWithin(ctx, r, limit)
		if r.Provisional = errors.Is(err, cluster.ErrNoTags); r.Provisional && urgent && busy {
			return err // It could not reach the cluster anyway.
		}
		return nil
	})
	if busy && !urgent && r.Command != notice.Plan {
		r.Settings.Pause = true
	}
}

// resolveWithin reports whether AWS was too busy to answer.
func (v Verifier) resolveWithin(ctx context.Context, r *Request, limit time.Duration) (busy bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err = retry.Policy{Min: 100 * time.Millisecond, Max: time.Second, Tries: 3}.Do(ctx, func(ctx context.Context) (err error) { // The drain polls them again.
		r.Settings, r.Overrides, err = v.Resolver.Resolve(ctx, r.Instance)
		return err
	})
	return err != nil && (ctx.Err() != nil || awsretry.IsErrorRetryables(awsretry.DefaultRetryables).IsErrorRetryable(err).Bool()), err
}
