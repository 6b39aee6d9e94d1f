package cloud_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"lastcall/internal/lab/cloud"
)

func TestACapacityBlockShowsInItsInstancesAndItsReservation(t *testing.T) {
	f, ctx := start(t), t.Context()
	end := time.Date(2099, 1, 2, 11, 30, 0, 0, time.UTC)
	plain, ultra := f.AddCapacityBlock(cloud.CapacityBlock{End: end}), f.AddCapacityBlock(cloud.CapacityBlock{End: end, UltraServer: true})
	f.AddCapacityBlock(cloud.CapacityBlock{End: time.Now().Add(-time.Hour)})
	for _, spec := range []cloud.Instance{{}, {Spot: true}, {CapacityBlock: plain}, {CapacityBlock: ultra}} {
		f.AddInstance(spec)
	}
	f.ExtendCapacityBlock(ultra, end.Add(24*time.Hour))

	found := must(f.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{Filters: filter("capacity-reservation-id", ultra)})).Reservations
	i := found[0].Instances[0]
	f.expect("1 capacity-block p6e-gb200.36xlarge "+ultra, len(found), i.InstanceLifecycle, i.InstanceType, *i.CapacityReservationId)

	active := must(f.ec2.DescribeCapacityReservations(ctx, &ec2.DescribeCapacityReservationsInput{Filters: filter("state", "active")})).CapacityReservations
	f.expect("2 capacity-block 0s", len(active), active[0].ReservationType, active[0].EndDate.Sub(end), active[0].LaunchStatus)
	f.expect("24h0m0s launchable "+*i.CapacityBlockId, active[1].EndDate.Sub(end), active[1].LaunchStatus, *active[1].CapacityBlockId)
	f.expectError("InvalidParameterValue: The stand-in does not serve",
		failure(f.ec2.DescribeCapacityReservations(ctx, &ec2.DescribeCapacityReservationsInput{CapacityReservationIds: []string{plain, "cr-0"}})))
}

func TestEC2EmptiesACapacityBlockBeforeItsCurrentEnd(t *testing.T) {
	for lead, ultra := range map[time.Duration]bool{30 * time.Minute: false, time.Hour: true} {
		t.Run(lead.String(), func(t *testing.T) {
			f := start(t)
			block := f.AddCapacityBlock(cloud.CapacityBlock{End: time.Now().Add(lead + 2*time.Second), UltraServer: ultra})
			outside, inside := f.AddInstance(cloud.Instance{}), f.AddInstance(cloud.Instance{CapacityBlock: block})
			extended := time.Now().Add(2500 * time.Millisecond)
			f.ExtendCapacityBlock(block, extended.Add(lead))

			change := receive(t, f.changes)
			f.expect(inside.ID+" shutting-down false running", change.ID, change.State, time.Now().Before(extended), f.Instance(outside.ID).State)
		})
	}
}
