// Package fleet asks EC2 and Auto Scaling about instances and groups, and
// decides which are ours. It only reads, apart from Detach.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"lastcall/internal/config"
	"lastcall/internal/retry"
)

// patience is how long one source of tags is waited for before the next is tried.
const patience = time.Second

// Fleet is the instances and groups of one account and region.
type Fleet struct {
	ec2   ec2Calls
	asg   *autoscaling.Client
	scope config.Scope

	shared shared
}

func New(cfg aws.Config, scope config.Scope) *Fleet {
	return &Fleet{ec2: newEC2(cfg), asg: autoscaling.NewFromConfig(cfg), scope: scope}
}

// Lookup describes an instance and says whose it is. The group is the one that
// an event named, if any. An error means that ownership is not known.
func (f *Fleet) Lookup(ctx context.Context, id, group string) (Instance, error) {
	instance, err := f.describe(ctx, id)
	instance.Group, instance.TagsUnread = cmp.Or(instance.Group, group), err != nil
	if err != nil && instance.Group == "" {
		member, other := f.Membership(ctx, id)
		if instance.Group = member.Group; instance.Group == "" {
			return instance, errors.Join(err, other)
		}
	}
	instance, other := f.Judge(ctx, instance)
	if err != nil && !instance.Ours() {
		// The tags that could not be read may have been the proof.
		return instance, errors.Join(err, other)
	}
	return instance, other
}

// Judge sets an instance's owner, and reads its group's tags only if its own
// do not settle that.
func (f *Fleet) Judge(ctx context.Context, instance Instance) (Instance, error) {
	instance.Owner = OwnerOf(f.scope, instance.Tags, nil)
	if !instance.Untagged || instance.Group == "" {
		return instance, nil
	}
	// Most events are about others' instances, and Auto Scaling's rate is for the heartbeats.
	group, err := f.RecentGroup(ctx, instance.Group, false, time.Minute)
	if instance.Owner = OwnerOf(f.scope, instance.Tags, group.Tags); instance.Cluster != "" {
		group, err = f.RecentGroup(ctx, instance.Group, false, fresh)
		instance.Owner = OwnerOf(f.scope, instance.Tags, group.Tags)
	}
	return instance, err
}

// describe also asks DescribeTags if DescribeInstances is slow to answer: that
// is throttled apart, and outlives the loss of a zone.
func (f *Fleet) describe(ctx context.Context, id string) (Instance, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	tagged, tagsErr := Instance{ID: id}, error(nil)
	var second sync.WaitGroup
	second.Go(func() {
		if tagsErr = retry.Sleep(ctx, patience); tagsErr == nil {
			var found map[string]Instance
			if found, tagsErr = f.Tagged(ctx, []string{id}); tagsErr == nil {
				tagged = found[id]
				cancel()
			}
		}
	})

	found, err := f.Instances(ctx, []string{id})
	if err == nil {
		cancel()
	}
	second.Wait()
	switch instance := found[id]; {
	case err == nil:
		instance.ID = id
		return instance, nil
	case tagsErr != nil:
		return tagged, errors.Join(err, tagsErr)
	}
	return tagged, nil
}

// Tagged is Instances, but knows only their tags and groups.
func (f *Fleet) Tagged(ctx context.Context, ids []string) (map[string]Instance, error) {
	found := map[string]Instance{}
	for chunk := range slices.Chunk(ids, maxFilterValues) {
		tags := map[string]Tags{}
		for _, id := range chunk {
			tags[id] = Tags{}
		}
		for pages := ec2.NewDescribeTagsPaginator(f.ec2, &ec2.DescribeTagsInput{Filters: filter("resource-id", chunk...)}); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return found, fmt.Errorf("reading tags: %w", err)
			}
			for _, tag := range page.Tags {
				if own := tags[aws.ToString(tag.ResourceId)]; own != nil {
					own[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
				}
			}
		}
		for id, own := range tags {
			found[id] = Instance{ID: id, Tags: own, Group: own.group()}
		}
	}
	return found, nil
}
