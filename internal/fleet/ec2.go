package fleet

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// ec2Calls holds functions, not the client. Once the client's type can be
// reached by reflection, the linker keeps all of EC2: half of the binary.
type ec2Calls struct {
	instances    call[ec2.DescribeInstancesInput, ec2.DescribeInstancesOutput]
	statuses     call[ec2.DescribeInstanceStatusInput, ec2.DescribeInstanceStatusOutput]
	requests     call[ec2.DescribeSpotInstanceRequestsInput, ec2.DescribeSpotInstanceRequestsOutput]
	tags         call[ec2.DescribeTagsInput, ec2.DescribeTagsOutput]
	reservations call[ec2.DescribeCapacityReservationsInput, ec2.DescribeCapacityReservationsOutput]
	createTags   call[ec2.CreateTagsInput, ec2.CreateTagsOutput]
}

type call[In, Out any] func(context.Context, *In, ...func(*ec2.Options)) (*Out, error)

func newEC2(cfg aws.Config) ec2Calls {
	c := ec2.NewFromConfig(cfg)
	return ec2Calls{c.DescribeInstances, c.DescribeInstanceStatus, c.DescribeSpotInstanceRequests, c.DescribeTags, c.DescribeCapacityReservations, c.CreateTags}
}

func (c ec2Calls) DescribeInstances(ctx context.Context, in *ec2.DescribeInstancesInput, o ...func(*ec2.Options)) (*ec2.DescribeInstancesOutput, error) {
	return c.instances(ctx, in, o...)
}

func (c ec2Calls) DescribeInstanceStatus(ctx context.Context, in *ec2.DescribeInstanceStatusInput, o ...func(*ec2.Options)) (*ec2.DescribeInstanceStatusOutput, error) {
	return c.statuses(ctx, in, o...)
}

func (c ec2Calls) DescribeCapacityReservations(ctx context.Context, in *ec2.DescribeCapacityReservationsInput, o ...func(*ec2.Options)) (*ec2.DescribeCapacityReservationsOutput, error) {
	return c.reservations(ctx, in, o...)
}

func (c ec2Calls) DescribeTags(ctx context.Context, in *ec2.DescribeTagsInput, o ...func(*ec2.Options)) (*ec2.DescribeTagsOutput, error) {
	return c.tags(ctx, in, o...)
}

func filter(name string, values ...string) []types.Filter {
	return []types.Filter{{Name: &name, Values: values}}
}
