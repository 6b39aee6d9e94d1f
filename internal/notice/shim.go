package notice

import (
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"lastcall/internal/shim/wire"
)

// ShimSource is the source of every report from a shim.
const ShimSource = wire.Source

// longestUnconfirmed bounds a window that only a shim vouches for.
const longestUnconfirmed = 15 * time.Minute

// shim takes the instance from the detail type alone: IAM pins that field to
// the sender's own ARN, and cannot look into the detail.
func shim(env *envelope, d wire.Report[stamp]) ([]Notice, error) {
	sender, err := arn.Parse(env.Type)
	if err != nil {
		return nil, errors.New("a shim's detail-type must be its instance's ARN")
	}
	if d.Version != wire.Version {
		return nil, fmt.Errorf("a shim report of version %d is not known", d.Version)
	}
	env.Region, env.Account = sender.Region, sender.AccountID

	n := Notice{Time: env.Time.Time}
	switch d.Kind {
	case "spot":
		// IMDS gives the deadline, where EventBridge gives the time of the notice.
		if given := d.Time.Add(-Warning); !d.Time.IsZero() && d.Action != Hibernate && given.Before(n.Time) {
			n.Time = given
		}
		n = Interruption("", d.Action, n.Time)
	case "rebalance":
		n.Kind = Rebalance
		if !d.Time.IsZero() && d.Time.Before(n.Time) {
			n.Time = d.Time.Time
		}
	case "lifecycle":
		n.Kind = Terminate
	case "maintenance":
		if d.NotBefore.IsZero() {
			return nil, errors.New("malformed detail: it has no notBefore")
		}
		n.Kind, n.ID, n.Detail, n.Withdrawn = ScheduledKind(d.Code), d.ID, d.Code, d.State != "active"
		n.Start, n.End = d.NotBefore.Time, d.NotBefore.Add(longestUnconfirmed)
	default:
		return nil, fmt.Errorf("a shim report of kind %.64q is not known", d.Kind)
	}
	n.Instance, n.Source, n.Unconfirmed = InstanceIn(sender.Resource), Shim, true
	return []Notice{n}, nil
}
