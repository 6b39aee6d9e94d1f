package cloud

import (
	"time"
)

// CapacityBlock is the reservation of a Capacity Block for ML. An instance runs
// in one by naming it in [Instance.CapacityBlock]. No event announces its end.
type CapacityBlock struct {
	End         time.Time
	UltraServer bool

	id, instanceType string
}

// AddCapacityBlock adds a block that has begun, and returns its reservation's ID.
func (c *Cloud) AddCapacityBlock(b CapacityBlock) string {
	defer c.lock()()
	b.id, b.instanceType = "cr-0"+randomHex(16), "p5.48xlarge"
	if b.UltraServer {
		b.instanceType = "p6e-gb200.36xlarge"
	}
	c.blocks.add(b.id, &b)
	c.reclaimAtEnd(&b)
	return b.id
}

// ExtendCapacityBlock gives a block another end date.
func (c *Cloud) ExtendCapacityBlock(id string, end time.Time) {
	defer c.lock()()
	b := c.blocks.must(id)
	b.End = end
	c.reclaimAtEnd(b)
}

// reclaimAtEnd terminates the block's instances 30 minutes before its end, or
// 60 for an UltraServer, unless the end has moved by then.
func (c *Cloud) reclaimAtEnd(b *CapacityBlock) {
	end, lead := b.End, 30*time.Minute
	if b.UltraServer {
		lead = time.Hour
	}
	c.after(time.Until(end.Add(-lead)), func() {
		for _, i := range c.instances.all {
			if i.CapacityBlock == b.id && b.End.Equal(end) {
				c.terminate(i, "Server.CapacityReservationInterruption")
			}
		}
	})
}

func (b *CapacityBlock) state() string {
	if time.Now().Before(b.End) {
		return "active"
	}
	return "expired"
}

func blockID(reservation string) string { return "cb" + reservation[2:] }

func describeReservations(c *Cloud, r *request) (object, error) {
	found, err := applyFilters(r, c.blocks.all, fields[*CapacityBlock]{"state": func(b *CapacityBlock) []string { return []string{b.state()} }})
	if err != nil {
		return nil, err
	}
	p := ec2Paging
	p.fewest = 1
	return page(r, p, "capacityReservationSet", found, func(b *CapacityBlock) object {
		o := object{
			"capacityReservationId": b.id, "capacityBlockId": blockID(b.id), "reservationType": "capacity-block", "ownerId": account,
			"instanceType": b.instanceType, "instanceMatchCriteria": "targeted", "state": b.state(), "endDate": b.End, "endDateType": "limited",
		}
		if b.UltraServer { // Only an UltraServer's reservation has a launch status.
			o["launchStatus"] = map[string]string{"active": "launchable", "expired": "unlaunchable"}[b.state()]
		}
		return o
	})
}
