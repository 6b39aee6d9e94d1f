package termination

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/replace"
	"lastcall/internal/report"
	"lastcall/internal/verify"
)

const (
	// firstPoll spares most quick drains the asking.
	firstPoll = time.Second
	// pollEvery is on the clock, so that the drains of an invocation share each call.
	pollEvery = 5 * time.Second
	// bootPatience is how long another group's missing nodes count as on their way.
	bootPatience = 15 * time.Minute
)

// pollOffset spreads the polls of different sandboxes.
var pollOffset = rand.N(pollEvery)

// polled is what AWS has said that no event may bring.
type polled struct {
	notices  []notice.Notice
	optedOut bool
	// paused and shifted are nil if they were not answered.
	paused, shifted *bool
	// teardown is nil if it was not answered.
	askedTeardown bool
	teardown      *bool
	err           error
}

// pollAWS looks for a lost spot warning or state change, the proof of a shim's word, a
// hook that is over, an opt-out and a teardown.
func (r *run) pollAWS(ctx context.Context, s Snapshot) {
	if time.Now().Before(r.nextPoll) {
		return
	}
	r.nextPoll = time.Now().Add(-pollOffset).Truncate(pollEvery).Add(pollOffset + pollEvery)
	if s.Verdict.Action < config.Evict && !s.Verdict.Hooked {
		return
	}
	round, client := r.polls, r.client
	r.polls++
	r.calls.await(ctx, "poll", func(ctx context.Context) (p polled) {
		var asking sync.WaitGroup
		var mu sync.Mutex
		ask := func(due bool, question func(context.Context) ([]notice.Notice, error)) {
			if !due {
				return
			}
			asking.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, askTimeout)
				defer cancel()
				notices, err := question(ctx)
				mu.Lock()
				defer mu.Unlock()
				p.notices, p.err = append(p.notices, notices...), errors.Join(p.err, err)
			})
		}
		listed := func(kind notice.Kind) func(context.Context) ([]notice.Notice, error) {
			return func(ctx context.Context) ([]notice.Notice, error) {
				return r.deps.Fleet.Listed(ctx, kind, r.instance.ID)
			}
		}
		v := s.Verdict
		spot, warned := s.Record.Notice(notice.Spot)
		ask(r.instance.MayBeSpot() && (!warned || spot.Unconfirmed), listed(notice.Spot))
		// A date can move, and no budget should give way to the old one.
		ask(v.Cause.Kind.Scheduled() && v.Terms.Firm && time.Until(v.Terms.Deadline) < time.Hour, listed(v.Cause.Kind))
		ask(round > 0, func(ctx context.Context) ([]notice.Notice, error) { return r.pollInstance(ctx, &p) })
		ask(v.Voluntary(), func(ctx context.Context) ([]notice.Notice, error) {
			shifted, err := r.deps.ZonalShift(ctx, r.instance.Cluster)
			if err == nil {
				p.shifted = &shifted
			}
			return nil, err
		})
		ask(v.Hooked && r.hooks.Lost(), r.pollReleased)
		p.askedTeardown = v.Hooked && !v.Urgent && (round%3 == 0 || !s.Record.Teardown.IsZero())
		ask(p.askedTeardown, func(ctx context.Context) ([]notice.Notice, error) {
			teardown, err := r.isTeardown(ctx, client, s)
			if err == nil {
				p.teardown = &teardown
			}
			return nil, err
		})
		asking.Wait()
		return p
	})
}

func (r *run) pollReleased(ctx context.Context) ([]notice.Notice, error) {
	m, err := r.deps.Fleet.Membership(ctx, r.instance.ID)
	if !m.Released() {
		return nil, err
	}
	return []notice.Notice{notice.Shutdown(r.instance.ID, notice.Sweep, time.Now())}, nil
}

func (r *run) pollInstance(ctx context.Context, p *polled) (notices []notice.Notice, err error) {
	instance, known, err := r.deps.Fleet.Batched(ctx, r.instance.ID)
	if !known {
		return nil, err
	}
	if n := instance.StateNotice(time.Now()); n.Dying() || n.Down() {
		notices = append(notices, n)
	}
	instance, err = r.deps.Fleet.Judge(ctx, instance)
	if p.optedOut = err == nil && instance.OptedOut; err != nil || p.optedOut {
		return notices, err
	}
	instance.Cluster = r.instance.Cluster
	settings, _, err := r.deps.Resolve(ctx, instance)
	// A drain that has begun cannot turn into a dry run, but it can stand still.
	if paused := settings.Pause || settings.DryRun; err == nil || paused {
		p.paused = &paused
	}
	return notices, err
}

func (r *run) collectPoll() {
	p, finished := r.calls.result[polled]("poll")
	if !finished {
		return
	}
	r.calls.stop("poll")
	for _, n := range p.notices {
		if verify.Unwanted(n, r.instance.Owner, r.settings.Actions) == "" {
			r.store.pending = append(r.store.pending, n)
		}
	}
	r.store.disowned = r.store.disowned || p.optedOut
	st := &r.store.settings
	st.Pause, st.ZonalShift = ptr.Deref(p.paused, st.Pause), ptr.Deref(p.shifted, st.ZonalShift)
	if p.askedTeardown {
		r.store.teardown = p.teardown != nil && *p.teardown
	}
	if p.err != nil {
		r.recorder.Log().Warn("AWS not polled", report.KeyError, p.err)
	}
	switch now := time.Now().UTC(); {
	case errors.Is(p.err, cluster.ErrNoCluster):
		r.absent = cluster.ErrNoCluster
	case p.teardown == nil || *p.teardown == !r.store.record.Teardown.IsZero() || r.client == nil:
	case *p.teardown:
		r.recorder.Log().Info("teardown seen")
		r.store.edit(func(rec *record.Record) { rec.Teardown = drain.Earliest(rec.Teardown, now) })
	default:
		r.recorder.Log().Info("teardown called off")
		r.store.edit(func(rec *record.Record) { rec.Teardown = time.Time{} })
	}
}

// isTeardown reports whether waiting for a budget cannot help: the cluster is being deleted,
// or the group is going to zero with no node for the pods, now or on its way.
func (r *run) isTeardown(ctx context.Context, client *cluster.Client, s Snapshot) (bool, error) {
	if deleting, err := r.deps.ClusterDeleting(ctx, r.instance.Cluster); deleting || client == nil || errors.Is(err, cluster.ErrNoCluster) {
		return deleting, err
	}
	group, err := r.deps.Fleet.RecentGroup(ctx, r.instance.Group, false, groupPoll)
	if err != nil || group.Desired > 0 && !group.Deleting {
		return false, err
	}
	nodes, err := cluster.Nodes.ListShared(ctx, client, cluster.Outlines())
	if err != nil {
		return false, err
	}
	pods, err := cluster.Pods.List(ctx, client, cluster.PodsOn(s.Node.Name))
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !r.mustLeave(pod) || drain.TierOf(pod) == drain.Daemons })
	if len(pods) == 0 || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return hasNode(pod, nodes) }) {
		return false, err
	}
	if time.Since(s.Verdict.Terms.Since) > bootPatience {
		return true, nil
	}
	groups, err := r.deps.Fleet.RecentGroups(ctx)
	return !slices.ContainsFunc(groups, func(g fleet.Group) bool {
		return g.Supplies(r.instance.Cluster) && capacity(g, nodes) < g.Desired
	}), err
}

// hasNode reports whether one of the nodes could take the successor of a pod that is still running.
func hasNode(pod *corev1.Pod, nodes []*corev1.Node) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(nodes, func(n *corev1.Node) bool { return replace.Fits(pod, n) })
}

func (r *run) mustLeave(pod *corev1.Pod) bool {
	stays, loss := drain.Schedule{Drain: r.settings.Drain}.Stays(pod)
	return stays == "" || loss
}
