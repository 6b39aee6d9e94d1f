package termination

import (
	"context"
	"errors"
	"time"

	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/report"
	"lastcall/internal/retry"
)

const (
	launchCall = "launch replacement"
	// launchPatience is how long a run that has nothing else to do waits for that call.
	launchPatience = 20 * time.Second
)

// launchRetries keep 100 warnings within EC2's 20 calls a second, once they have failed a few times.
var launchRetries = retry.Policy{Min: 500 * time.Millisecond, Max: 4 * time.Second}

var errUnconfirmed = errors.New("EC2 has not marked the spot request for termination")

// launchReplacement has the group launch at a spot warning, if LaunchReplacement asks. It waits for nothing.
func (r *run) launchReplacement(ctx context.Context, s Snapshot) Progress {
	n, warned := s.Record.Notice(notice.Spot)
	if warned && r.settings.LaunchReplacement && !r.request.Provisional && r.instance.Group != "" && r.instance.MayBeSpot() && !s.Verdict.Hooked && time.Now().Before(n.Start) {
		r.calls.start(ctx, launchCall, func(ctx context.Context) {
			if err := launchRetries.Do(ctx, r.detachInstance); err != nil {
				r.recorder.NotReplaced(err)
			}
		})
	}
	return done
}

// detachInstance goes only by what AWS says now, since an event can be a sample and
// a record a kubelet's. The group's member list is what makes it happen once.
func (r *run) detachInstance(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*askTimeout)
	defer cancel()
	id := r.instance.ID
	group, err := r.deps.Fleet.Group(ctx, r.instance.Group, true)
	if err != nil {
		return err
	}
	why := group.WhyNoDetach(r.settings.ManagedTag)
	if group.Members[id].State != fleet.InService {
		why = "it does not have the instance in service"
	}
	if why != "" {
		r.recorder.Log().Info("replacement left to the group", report.KeyReason, why)
		return nil
	}
	n, marked, err := r.deps.Fleet.Interruption(ctx, id)
	switch {
	case err != nil:
		return err
	case !marked || n.Detail != "terminate": // An instance that is only stopped would stay behind.
		return errUnconfirmed
	}
	if err = r.deps.Fleet.Detach(ctx, id, group.Name, n.Start); err == nil {
		r.recorder.Log().Info("instance detached")
	}
	return err
}

// awaitLaunch keeps a drain that is over at once from cutting the detach off.
func (r *run) awaitLaunch(ctx context.Context) {
	if call := r.calls.started[launchCall]; call != nil {
		select {
		case <-call.finished:
		case <-time.After(share(ctx, launchPatience)):
		}
	}
}
