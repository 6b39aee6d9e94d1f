package sweep

import (
	"context"
	"time"

	"lastcall/internal/report"
)

// orphanAfter is how late EC2 may be in ending an instance.
const orphanAfter = 5 * time.Minute

// reportOrphans raises the alarm for instances that were detached at a spot warning
// and have outlived it. No group will end them, and Lastcall ends no instance.
func (s Sweeper) reportOrphans(ctx context.Context, inventoried func() inventory) error {
	if !s.Settings.LaunchReplacement {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, inventoryTime)
	defer cancel()
	orphans, err := s.Fleet.Orphans(ctx, time.Now().Add(-orphanAfter))
	for _, instance := range orphans {
		// One whose group has been deleted may have no cluster left.
		if instance = inventoried().judge(instance); instance.Cluster != "" || instance.Untagged {
			s.Report.Log(ctx).Error("instance outlived its warning", report.KeyInstance, instance.ID, report.KeyGroup, instance.Group)
			s.Report.Count(report.OrphanedInstances, 1)
		}
	}
	return err
}
