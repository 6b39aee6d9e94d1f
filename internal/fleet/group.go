package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"golang.org/x/sync/errgroup"

	"lastcall/internal/notice"
)

// Lifecycle states. A group counts only on the instances that are InService.
const (
	InService        = "InService"
	Terminating      = "Terminating:Wait"
	EnteringWarmPool = "Warmed:Pending:Wait"
)

// Group is an Auto Scaling group.
type Group struct {
	Name string
	Tags Tags
	Owner

	Desired, Max int
	Deleting     bool
	WarmPool     bool
	// Balanced means that target groups or balancers are attached to the group itself.
	Balanced bool
	// Rebalances means Capacity Rebalancing, and Operated that only another AWS service may change the group.
	Rebalances, Operated, LaunchSuspended bool
	// Members are keyed by instance ID.
	Members map[string]Member
}

// Supplies reports whether the group can give the cluster nodes.
func (g Group) Supplies(cluster string) bool {
	return g.FoundIn(cluster).Cluster == cluster && !g.Deleting
}

// Launching reports whether the group has, or is about to launch, an instance that has not joined its cluster.
func (g Group) Launching(joined map[string]bool) bool {
	weight := 0
	for id, m := range g.Members {
		if m.State == InService || strings.HasPrefix(m.State, "Pending") {
			if weight += m.Weight; !joined[id] {
				return true
			}
		}
	}
	return weight < g.Desired && !g.LaunchSuspended
}

// Scalable reports whether Cluster Autoscaler could add a node to the group.
func (g Group) Scalable() bool {
	return g.Tags.has("k8s.io/cluster-autoscaler/enabled") && (g.Desired < g.Max || g.Max == 0)
}

// Member is an instance as its group sees it.
type Member struct {
	Group string
	// State is the lifecycle state, such as InService or Terminating:Wait.
	State string
	// Weight is its share of the desired capacity.
	Weight int
}

// Hooks gives the kinds of hook that the instance may be waiting at. Where there
// are two, a heartbeat tells which.
func (m Member) Hooks() []notice.Kind {
	switch m.State {
	case Terminating, "Warmed:Terminating:Wait", "ReplacingRootVolume:Wait":
		return []notice.Kind{notice.Terminate}
	case "Pending:Wait":
		return []notice.Kind{notice.Launch}
	case EnteringWarmPool:
		return []notice.Kind{notice.Terminate, notice.Launch}
	}
	return nil
}

// Released reports whether no hook holds the instance back from termination any more.
func (m Member) Released() bool {
	return strings.HasSuffix(m.State, "Terminating:Proceed") || strings.HasSuffix(m.State, "Terminated")
}

// Group describes one group. One that does not exist comes back without a name.
func (f *Fleet) Group(ctx context.Context, name string, withMembers bool) (Group, error) {
	groups, err := f.groups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}, IncludeInstances: &withMembers})
	if len(groups) == 0 {
		return Group{}, err
	}
	return groups[0], err
}

// Groups describes every group, with its members.
func (f *Fleet) Groups(ctx context.Context) ([]Group, error) {
	return f.groups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{MaxRecords: aws.Int32(100)})
}

func (f *Fleet) groups(ctx context.Context, in *autoscaling.DescribeAutoScalingGroupsInput) ([]Group, error) {
	var groups []Group
	for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(f.asg, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return groups, fmt.Errorf("describing groups: %w", err)
		}
		for _, g := range page.AutoScalingGroups {
			group := Group{
				Name: aws.ToString(g.AutoScalingGroupName), Tags: Tags{}, Members: map[string]Member{},
				Desired: int(aws.ToInt32(g.DesiredCapacity)), Max: int(aws.ToInt32(g.MaxSize)), Deleting: g.Status != nil, WarmPool: g.WarmPoolConfiguration != nil,
				Balanced:   len(g.TargetGroupARNs)+len(g.LoadBalancerNames) > 0,
				Rebalances: aws.ToBool(g.CapacityRebalance), Operated: g.Operator != nil,
				LaunchSuspended: slices.ContainsFunc(g.SuspendedProcesses, func(p types.SuspendedProcess) bool { return aws.ToString(p.ProcessName) == "Launch" }),
			}
			for _, tag := range g.Tags {
				group.Tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
			}
			group.Owner = OwnerOf(f.scope, nil, group.Tags)
			group.add(g.Instances)
			groups = append(groups, group)
		}
	}
	return groups, nil
}

// GroupsWithWarmPools is Groups, with the warm pools of those that could be ours among their members.
func (f *Fleet) GroupsWithWarmPools(ctx context.Context) ([]Group, error) {
	groups, err := f.Groups(ctx)
	var pools errgroup.Group
	pools.SetLimit(8)
	for _, g := range groups {
		if g.WarmPool && g.Cluster != "" && !g.NodeGroup {
			pools.Go(func() error { return f.addWarmPool(ctx, g) })
		}
	}
	return groups, errors.Join(err, pools.Wait())
}

func (f *Fleet) addWarmPool(ctx context.Context, g Group) error {
	pages := autoscaling.NewDescribeWarmPoolPaginator(f.asg, &autoscaling.DescribeWarmPoolInput{AutoScalingGroupName: &g.Name})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return fmt.Errorf("describing the warm pool of %s: %w", g.Name, err)
		}
		g.add(page.Instances)
	}
	return nil
}

func (g Group) add(instances []types.Instance) {
	for _, i := range instances {
		m := Member{Group: g.Name, State: string(i.LifecycleState), Weight: 1}
		_, _ = fmt.Sscan(aws.ToString(i.WeightedCapacity), &m.Weight) // Most groups have no weights.
		g.Members[aws.ToString(i.InstanceId)] = m
	}
}

// Membership says where an instance stands in its group. It is empty for one in none.
func (f *Fleet) Membership(ctx context.Context, id string) (Member, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	out, err := f.asg.DescribeAutoScalingInstances(ctx, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{id}})
	if err != nil {
		return Member{}, fmt.Errorf("finding the instance's group: %w", err)
	}
	if len(out.AutoScalingInstances) == 0 {
		return Member{}, nil
	}
	found := out.AutoScalingInstances[0]
	return Member{Group: aws.ToString(found.AutoScalingGroupName), State: aws.ToString(found.LifecycleState)}, nil
}

// ActivitySince returns when the group began what it is now doing to the
// instance, or the zero time.
func (f *Fleet) ActivitySince(ctx context.Context, group, id string) (time.Time, error) {
	out, err := f.shared.activities.Get(ctx, group, 0, func(ctx context.Context) (*autoscaling.DescribeScalingActivitiesOutput, error) {
		return f.asg.DescribeScalingActivities(ctx, &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: &group})
	})
	if err != nil {
		return time.Time{}, fmt.Errorf("describing scaling activities: %w", err)
	}
	for _, a := range out.Activities {
		if a.EndTime == nil && strings.Contains(aws.ToString(a.Description), id) {
			return aws.ToTime(a.StartTime), nil
		}
	}
	return time.Time{}, nil
}
