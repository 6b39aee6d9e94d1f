package fleet

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// A detached instance loses groupTag, and with it whatever its group's tags said.
// So it gets these first. Unlike the Node's record, a kubelet cannot write them.
const (
	detachedTag = "lastcall:detached-from"
	deadlineTag = "lastcall:interruption-time"
)

// ReplacesSpot says what launches for the group at a spot warning without our help, or returns "".
func (g Group) ReplacesSpot() string {
	switch {
	case g.NodeGroup:
		return "it is an EKS managed node group"
	case g.Operated:
		return "another AWS service operates it"
	case g.Rebalances:
		return "it has Capacity Rebalancing"
	}
	return ""
}

// WhyNoDetach says why no instance is detached from the group, or returns "".
func (g Group) WhyNoDetach(managedTag string) string {
	switch {
	case g.ReplacesSpot() != "":
		return g.ReplacesSpot()
	case g.Deleting:
		return "it is being deleted"
	case g.LaunchSuspended:
		return "its Launch process is suspended"
	case !g.Tags.has(managedTag) || isFalse(g.Tags[managedTag]): // The role's condition.
		return "it lacks the tag " + managedTag
	}
	return ""
}

// Detach takes an instance that EC2 will end at the deadline out of its group,
// which then launches another. Auto Scaling accepts that only once.
func (f *Fleet) Detach(ctx context.Context, id, group string, deadline time.Time) error {
	if _, err := f.ec2.createTags(ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: []types.Tag{
		{Key: new(detachedTag), Value: &group}, {Key: new(deadlineTag), Value: new(deadline.UTC().Format(time.RFC3339))},
	}}); err != nil {
		return fmt.Errorf("tagging the instance: %w", err)
	}
	if _, err := f.asg.DetachInstances(ctx, &autoscaling.DetachInstancesInput{
		AutoScalingGroupName: &group, InstanceIds: []string{id}, ShouldDecrementDesiredCapacity: new(false),
	}); err != nil {
		return fmt.Errorf("detaching the instance: %w", err)
	}
	return nil
}

// Orphans returns the detached instances that were due to end before the given
// time, but still exist and are in no group.
func (f *Fleet) Orphans(ctx context.Context, due time.Time) (orphans []Instance, err error) {
	found := map[string]Instance{}
	err = f.describeInto(ctx, found, &ec2.DescribeInstancesInput{
		Filters: append(filter("tag-key", detachedTag), filter("instance-state-name", "pending", "running", "stopping", "stopped")...),
	})
	for _, i := range found {
		deadline, _ := time.Parse(time.RFC3339, i.Tags[deadlineTag]) // Without one, it is overdue.
		if !i.Tags.has(groupTag) && deadline.Before(due) {
			orphans = append(orphans, i)
		}
	}
	return orphans, err
}
