package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/aws/smithy-go"

	"lastcall/internal/notice"
)

// maxFilterValues is EC2's limit for one call.
const maxFilterValues = 200

// Instance is what AWS says of one. All but the ID may be empty: EC2 forgets
// terminated instances, learns of new ones late, and is sometimes down.
type Instance struct {
	ID, Group string
	Tags      Tags
	Owner
	// TagsUnread means that EC2 gave no answer, so the owner is only its group's.
	TagsUnread bool

	State    string
	Launched time.Time
	// Lifecycle is "spot", "on-demand" or another of EC2's markets.
	Lifecycle string

	Account, Zone, VPC, Type                   string
	PrivateDNS, PrivateIP, PublicDNS, PublicIP string

	hibernated  bool
	reservation string
}

// MayBeSpot is true unless EC2 says otherwise.
func (i Instance) MayBeSpot() bool { return i.Lifecycle == "spot" || i.Lifecycle == "" }

// StateNotice is the instance's present state.
func (i Instance) StateNotice(given time.Time) notice.Notice {
	n := notice.Notice{Kind: notice.State, Instance: i.ID, Source: notice.Sweep, Detail: i.State, Time: given}
	if i.State == notice.Stopped && i.hibernated {
		n.Detail = notice.Hibernated
	}
	return n
}

// Instances describes those of the instances that EC2 knows, without judging them.
func (f *Fleet) Instances(ctx context.Context, ids []string) (map[string]Instance, error) {
	found := map[string]Instance{}
	for chunk := range slices.Chunk(ids, maxFilterValues) {
		// Without IDs, EC2 asks every zone, and fails if one is down. With them, it
		// fails if one instance is unknown.
		err := f.describeInto(ctx, found, &ec2.DescribeInstancesInput{InstanceIds: chunk})
		if api, ok := errors.AsType[smithy.APIError](err); ok && strings.HasPrefix(api.ErrorCode(), "InvalidInstanceID.") {
			unknown := strings.FieldsFunc(api.ErrorMessage(), func(r rune) bool { return strings.ContainsRune(` ,'"`, r) })
			rest := slices.DeleteFunc(slices.Clone(chunk), func(id string) bool { return slices.Contains(unknown, id) })
			if err = nil; len(rest) > 0 {
				if err = f.describeInto(ctx, found, &ec2.DescribeInstancesInput{InstanceIds: rest}); err != nil {
					err = f.describeInto(ctx, found, &ec2.DescribeInstancesInput{Filters: filter("instance-id", rest...)})
				}
			}
		}
		if err != nil {
			return found, err
		}
	}
	return found, nil
}

func (f *Fleet) describeInto(ctx context.Context, found map[string]Instance, in *ec2.DescribeInstancesInput) error {
	for pages := ec2.NewDescribeInstancesPaginator(f.ec2, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return fmt.Errorf("describing instances: %w", err)
		}
		for _, reservation := range page.Reservations {
			for _, i := range reservation.Instances {
				found[aws.ToString(i.InstanceId)] = instanceFrom(i, aws.ToString(reservation.OwnerId))
			}
		}
	}
	return nil
}

func instanceFrom(i types.Instance, account string) Instance {
	out := Instance{
		ID: aws.ToString(i.InstanceId), Tags: Tags{}, Launched: aws.ToTime(i.LaunchTime), Lifecycle: "on-demand",
		Account: account, VPC: aws.ToString(i.VpcId), Type: string(i.InstanceType),
		PrivateDNS: aws.ToString(i.PrivateDnsName), PrivateIP: aws.ToString(i.PrivateIpAddress),
		PublicDNS: aws.ToString(i.PublicDnsName), PublicIP: aws.ToString(i.PublicIpAddress),
		hibernated: hibernated(i), reservation: aws.ToString(i.CapacityReservationId),
	}
	for _, tag := range i.Tags {
		out.Tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	out.Group = out.Tags.group()
	if i.InstanceLifecycle != "" {
		out.Lifecycle = string(i.InstanceLifecycle)
	}
	if i.State != nil {
		out.State = string(i.State.Name)
	}
	if i.Placement != nil {
		out.Zone = aws.ToString(i.Placement.AvailabilityZone)
	}
	return out
}

// hibernated errs towards yes: taking the volumes of pods that will wake up
// again corrupts them.
func hibernated(i types.Instance) bool {
	var reason string
	if i.StateReason != nil {
		reason = aws.ToString(i.StateReason.Code)
	}
	able := i.HibernationOptions != nil && aws.ToBool(i.HibernationOptions.Configured)
	return strings.Contains(reason, "Hibernate") || able && !strings.HasSuffix(reason, "InitiatedShutdown")
}
