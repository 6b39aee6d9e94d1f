package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/arczonalshift"
	"github.com/aws/aws-sdk-go-v2/service/arczonalshift/types"
)

// shiftAge is how long an answer about zonal shifts holds.
const shiftAge = 10 * time.Second

// ErrNoTags means that EKS has yet to describe the cluster, so that there is no way into it either.
var ErrNoTags = errors.New("the cluster's tags are not known")

// Tags returns the cluster's. One that does not exist has none. With an error, it returns the last that were read.
func (p *Pool) Tags(ctx context.Context, name string, maxAge time.Duration) (map[string]string, error) {
	described, err := p.Recent(ctx, name, maxAge)
	switch {
	case errors.Is(err, ErrNoCluster):
		return nil, nil
	case err == nil:
		return described.Tags, nil
	}
	if last := p.recent.Last(name); last != nil {
		return last.Tags, err
	}
	return nil, fmt.Errorf("%w: %w", ErrNoTags, err)
}

// Shifted reports whether traffic is being kept from one of the cluster's zones.
func (p *Pool) Shifted(ctx context.Context, name string) (bool, error) {
	return p.shifted.Get(ctx, name, shiftAge, func(ctx context.Context) (bool, error) {
		described, err := p.Recent(ctx, name, shiftAge)
		if err != nil || described.ZonalShiftConfig == nil || !aws.ToBool(described.ZonalShiftConfig.Enabled) {
			return false, err
		}
		out, err := p.managedResource(ctx, &arczonalshift.GetManagedResourceInput{ResourceIdentifier: described.Arn})
		if err != nil {
			return false, fmt.Errorf("asking for zonal shifts of %s: %w", name, err)
		}
		return slices.ContainsFunc(out.ZonalShifts, func(s types.ZonalShiftInResource) bool { return s.AppliedStatus == types.AppliedStatusApplied }) ||
			slices.ContainsFunc(out.Autoshifts, func(s types.AutoshiftInResource) bool { return s.AppliedStatus == types.AutoshiftAppliedStatusApplied }), nil
	})
}
