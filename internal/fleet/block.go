package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"lastcall/internal/notice"
)

// EC2 begins to terminate a Capacity Block's instances this long before its end.
const blockMargin, ultraServerMargin = 30 * time.Minute, time.Hour

// blockEnds returns a notice for each running instance of a Capacity Block, by the block's
// current end date. EC2's own warning comes too late for an UltraServer.
func (f *Fleet) blockEnds(ctx context.Context, now time.Time) ([]notice.Notice, error) {
	blocks := map[string]notice.Notice{}
	pages := ec2.NewDescribeCapacityReservationsPaginator(f.ec2, &ec2.DescribeCapacityReservationsInput{Filters: filter("state", "active")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("describing capacity reservations: %w", err)
		}
		for _, r := range page.CapacityReservations {
			if id := aws.ToString(r.CapacityReservationId); r.ReservationType == types.CapacityReservationTypeCapacityBlock && r.EndDate != nil {
				blocks[id] = notice.Notice{Kind: notice.CapacityBlock, Source: notice.Sweep, ID: id, Time: now, Start: r.EndDate.Add(-margin(r)), End: *r.EndDate}
			}
		}
	}
	var notices []notice.Notice
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(blocks)), maxFilterValues) {
		instances := map[string]Instance{}
		in := &ec2.DescribeInstancesInput{Filters: filter("capacity-reservation-id", ids...)}
		if err := f.describeInto(ctx, instances, in); err != nil {
			return notices, err
		}
		for id, instance := range instances {
			if n := blocks[instance.reservation]; instance.State == notice.Running {
				n.Instance = id
				notices = append(notices, n)
			}
		}
	}
	return notices, nil
}

// margin knows an UltraServer by its launch status, which only those have, or by its instance type.
func margin(r types.CapacityReservation) time.Duration {
	family, _, _ := strings.Cut(aws.ToString(r.InstanceType), ".")
	if r.LaunchStatus != "" || strings.Contains(family, "-gb") || family == "trn2u" {
		return ultraServerMargin
	}
	return blockMargin
}
