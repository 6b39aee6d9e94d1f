package handler

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/retry"
)

const (
	// scoutPoll, with its jitter, keeps 150 waiting drains within EC2's 20 calls a second.
	scoutPoll = 5 * time.Second
	// teardownEvery is the number of polls between looks at the cluster and the group.
	teardownEvery = 3
	// bootPatience is how long another group's missing nodes count as on their way.
	bootPatience = 15 * time.Minute
)

// scout asks AWS for what no event may bring: a lost spot warning, the proof of
// a shim's word, a teardown. It returns when ctx ends or the cluster has gone.
func (v *visit) scout(ctx context.Context) error {
	pause := time.Second // Most drains that are quick need not ask at all.
	if v.first().Unconfirmed {
		pause = 0
	}
	for poll := 0; retry.Sleep(ctx, pause) == nil; poll++ {
		pause = wait.Jitter(scoutPoll, 1)
		s := v.claim.state(time.Now())
		if s.Action < config.Evict {
			continue
		}
		ask, cancel := context.WithTimeout(ctx, askTimeout)
		err := v.scoutSpot(ask, s)
		if poll%2 == 1 {
			err = errors.Join(err, v.scoutInstance(ask))
		}
		if s.Hooked && !s.Urgent && (poll%teardownEvery == 0 || !s.Teardown.IsZero()) {
			err = errors.Join(err, v.scoutTeardown(ask, s))
		}
		cancel()
		switch {
		case errors.Is(err, cluster.ErrNoCluster):
			return cluster.ErrNoCluster
		case err != nil && ctx.Err() == nil:
			v.story.Log().Warn("AWS not asked for news", report.KeyError, err)
		}
	}
	return context.Cause(ctx)
}

func (v *visit) scoutSpot(ctx context.Context, s state) error {
	known, ok := s.Notice(notice.Spot)
	if ok && !known.Unconfirmed || !v.instance.MayBeSpot() || record.Configured(notice.Spot, v.settings.Actions) == config.Ignore {
		return nil
	}
	n, marked, err := v.fleet.Interruption(ctx, v.instance.ID)
	if marked {
		v.claim.hear(n)
	}
	return err
}

// scoutInstance makes up for a lost state change, and sees an opt-out.
func (v *visit) scoutInstance(ctx context.Context) error {
	found, err := v.fleet.Instances(ctx, []string{v.instance.ID})
	instance, known := found[v.instance.ID]
	if !known {
		return err
	}
	if n := instance.StateNotice(time.Now()); (n.Dying() || n.Down()) && v.unwanted(n, v.instance.Owner) == "" {
		v.claim.hear(n)
	}
	if instance, err = v.fleet.Judge(ctx, instance); err == nil && instance.OptedOut {
		v.claim.disown()
	}
	return err
}

// scoutTeardown records since when waiting for a budget has not been able to help.
func (v *visit) scoutTeardown(ctx context.Context, s state) error {
	teardown, err := v.clusters.Deleting(ctx, v.instance.Cluster)
	if !teardown && s.node.Name != "" && !errors.Is(err, cluster.ErrNoCluster) {
		var other error
		teardown, other = v.nowhereToGo(ctx, s)
		err = errors.Join(err, other)
	}
	switch {
	case s.node.Name == "":
	case teardown && s.Teardown.IsZero():
		v.story.Log().Info("teardown seen")
		return v.edit(ctx, func(s *state) { s.Teardown = time.Now().UTC() })
	case !teardown && err == nil && !s.Teardown.IsZero():
		v.story.Log().Info("teardown called off")
		return v.edit(ctx, func(s *state) { s.Teardown = time.Time{} })
	}
	return err
}

// nowhereToGo reports whether the group is going to zero, no other node could take
// one of the pods that still have to leave, and no new node is on its way.
func (v *visit) nowhereToGo(ctx context.Context, s state) (bool, error) {
	group, err := v.fleet.Group(ctx, v.instance.Group, false)
	if err != nil || group.Desired > 0 && !group.Deleting {
		return false, err
	}
	client, err := v.clusters.Client(ctx, v.instance.Cluster)
	if err != nil {
		return false, err
	}
	nodes, err := cluster.Nodes.List(ctx, client, cluster.Outlines())
	if err != nil {
		return false, err
	}
	pods, err := cluster.Pods.List(ctx, client, cluster.PodsOn(s.node.Name))
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		stays, _ := drain.Schedule{Drain: v.settings.Drain}.Stays(pod)
		return stays != "" || drain.TierOf(pod) == drain.Daemons
	})
	fits := func(pod *corev1.Pod) bool {
		affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
		return pod.DeletionTimestamp == nil && slices.ContainsFunc(nodes, func(n *corev1.Node) bool {
			matches, _ := affinity.Match(n)
			return matches && takesPods(n) && drain.Tolerates(pod, n.Spec.Taints...)
		})
	}
	if len(pods) == 0 || slices.ContainsFunc(pods, fits) {
		return false, err
	}
	if time.Since(s.Terms.Since) > bootPatience {
		return true, nil
	}
	groups, err := v.fleet.Groups(ctx)
	return err == nil && !slices.ContainsFunc(groups, func(g fleet.Group) bool {
		return g.FoundIn(v.instance.Cluster).Cluster == v.instance.Cluster && !g.Deleting && capacity(g, nodes) < g.Desired
	}), err
}
