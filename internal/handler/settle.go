package handler

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/feed"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
)

const balancerPoll = time.Second

// allAttachments is trimmed, because the API cannot select them by node.
var allAttachments = cluster.Query[*storagev1.VolumeAttachment]{Shared: "attachments", Keep: func(a *storagev1.VolumeAttachment) bool {
	a.ObjectMeta, a.Status = metav1.ObjectMeta{UID: a.UID}, storagev1.VolumeAttachmentStatus{}
	return a.Spec.Source.PersistentVolumeName != nil
}}

var errWaitedOut = errors.New("the wait reached its limit")

// leftover is what holds a node after its pods have gone.
type leftover struct {
	// emptied is when that was.
	emptied     time.Time
	attachments *feed.Feed[*storagev1.VolumeAttachment]
	// unbalanced is closed when no load balancer is left to wait for.
	unbalanced chan struct{}
}

// settler starts to follow the node's volumes and load balancers, beside the
// drain, and returns the function that waits for them.
func (v *visit) settler(s state) func(context.Context) {
	// Only a hook holds the machine, and only DaemonSet pods come later.
	if !s.Hooked && !v.settings.EvictDaemonSets || s.Terms.Dying {
		return func(context.Context) {}
	}
	if v.leftover.unbalanced == nil {
		v.leftover.unbalanced = make(chan struct{})
		if v.settings.VolumeWait > 0 {
			v.leftover.attachments = follow(v, cluster.Attachments, allAttachments)
		}
		v.beside.Go(func() {
			defer close(v.leftover.unbalanced)
			v.followBalancers(v.work)
		})
	}

	return func(ctx context.Context) {
		emptied := v.emptied(s)
		var waits sync.WaitGroup
		// A silent kubelet unmounts nothing.
		if v.settings.VolumeWait > 0 && s.Terms.Silent.IsZero() {
			waits.Go(func() { _ = v.wait(ctx, "volumes", emptied.Add(v.settings.VolumeWait), v.awaitVolumes) })
		}
		waits.Go(func() { _ = v.wait(ctx, "load balancers", v.balancerLimit(emptied), v.awaitBalancers) })
		_ = v.delay(ctx, s) // The evictor sees the end of ctx for itself.
		waits.Wait()
	}
}

func (v *visit) emptied(s state) time.Time {
	v.leftover.emptied = drain.Earliest(v.leftover.emptied, s.Emptied, time.Now())
	return v.leftover.emptied
}

// wait runs one wait, which may reach its limit without harm. A zero limit is none.
func (v *visit) wait(ctx context.Context, what string, limit time.Time, until func(context.Context) error) error {
	defer v.pulse.expect(what, limit)()
	waiting, end := trace.Step(ctx, "wait for "+what)
	if !limit.IsZero() {
		var cancel context.CancelFunc
		waiting, cancel = context.WithDeadlineCause(waiting, limit, errWaitedOut)
		defer cancel()
	}
	defer time.AfterFunc(time.Second, func() { v.story.Awaits(what) }).Stop()
	err := until(waiting)
	end(err)
	if errors.Is(err, errWaitedOut) {
		v.story.Log().Warn("wait given up", report.KeyReason, what)
		return nil
	}
	return err
}

// delay is NTH's pause before a hook is completed.
func (v *visit) delay(ctx context.Context, s state) error {
	if !s.Hooked || v.completionDelay() == 0 {
		return nil
	}
	end := v.emptied(s).Add(v.completionDelay())
	defer v.pulse.expect("delay", end)()
	return retry.Sleep(ctx, time.Until(end))
}

func (h *Handler) completionDelay() time.Duration {
	return time.Duration(max(h.settings.CompleteLifecycleActionDelaySeconds, 0)) * time.Second
}

func (v *visit) awaitVolumes(ctx context.Context) error {
	node := v.claim.state(time.Now()).node.Name
	staying := sync.OnceValue(func() []string { return v.stayingVolumes(ctx) })
	return v.leftover.attachments.Until(ctx, func(attachments []*storagev1.VolumeAttachment) bool {
		return !slices.ContainsFunc(attachments, func(a *storagev1.VolumeAttachment) bool {
			return a.Spec.NodeName == node && !slices.Contains(staying(), *a.Spec.Source.PersistentVolumeName)
		})
	})
}

// stayingVolumes names the volumes that pods still run on. One that cannot be
// looked up is waited for, which errs on the safe side.
func (v *visit) stayingVolumes(ctx context.Context) (names []string) {
	for _, pod := range v.pods.View().Items {
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		for _, volume := range pod.Spec.Volumes {
			name := pod.Name + "-" + volume.Name
			if volume.PersistentVolumeClaim != nil {
				name = volume.PersistentVolumeClaim.ClaimName
			} else if volume.Ephemeral == nil {
				continue
			}
			if claim, err := cluster.Claims.Get(ctx, v.client, pod.Namespace, name); err == nil {
				names = append(names, claim.Spec.VolumeName)
			}
		}
	}
	return names
}

func (v *visit) awaitBalancers(ctx context.Context) error {
	select {
	case <-v.leftover.unbalanced:
		return nil
	case <-ctx.Done():
	}
	// The limit counts from the label, so it may have passed with nothing to wait for.
	select {
	case <-v.leftover.unbalanced:
		return nil
	default:
		return context.Cause(ctx)
	}
}

// balancerLimit counts from the label, which comes at the latest when the pods have gone.
func (v *visit) balancerLimit(emptied time.Time) time.Time {
	s := v.claim.state(time.Now())
	if s.KeepTraffic {
		s.Excluded = emptied
	}
	return drain.Latest(s.Began, s.Excluded).Add(v.settings.BalancerWait)
}

// followBalancers returns when none holds the instance. Without the label no
// controller would take it out. A look-up that fails is no answer.
func (v *visit) followBalancers(ctx context.Context) {
	if !v.settings.ExcludeFromLoadBalancers || v.settings.BalancerWait == 0 {
		return
	}
	for warned := false; ; {
		holding, err := v.balancers.Holding(ctx, v.instance.Cluster, v.instance.VPC, v.instance.ID)
		if err != nil && ctx.Err() == nil && !warned {
			warned = true
			v.story.Log().Warn("load balancers not looked up", report.KeyError, err)
		}
		if err == nil && len(holding) == 0 || retry.Sleep(ctx, balancerPoll) != nil {
			return
		}
	}
}
