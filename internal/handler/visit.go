package handler

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/feed"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
)

const (
	// markPatience is how long marking a node may hold up a drain that is short of time.
	markPatience = 2 * time.Second
	shortOfTime  = 10 * time.Minute
)

var errChanged = errors.New("the notices have changed")

// visit is the part of a job that has to do with the node.
type visit struct {
	*job
	claim *claim
	pulse *pulse
	pods  *feed.Feed[*corev1.Pod]

	// work ends with the visit's waits. What runs beside them is counted in beside.
	work   context.Context
	beside sync.WaitGroup

	// The rest belongs to the goroutine that runs attend.
	client *cluster.Client
	// before is the record as it was found.
	before   record.Record
	cordoned time.Time
	told     map[string]bool
	evictor  *drain.Evictor
	leftover leftover
}

// attend does what the node's notices call for, for as long as that is this
// invocation's to do.
func (j *job) attend(ctx context.Context) (report.Result, error) {
	work, end := context.WithCancelCause(ctx)
	v := &visit{
		job: j, work: work, pulse: newPulse(j.settings.ParkAfter), pods: feed.New[*corev1.Pod](), told: map[string]bool{},
		claim: &claim{
			settings: j.settings, owner: rand.Text()[:12], group: j.instance.Group, news: slices.Clone(j.notices),
			function: j.function, disowned: !j.instance.Ours(), refused: j.story.MarkRefused,
			node: &corev1.Node{}, watched: feed.New[*corev1.Node](), writing: make(chan struct{}, 1),
		},
	}
	beating, stopBeating := context.WithCancel(j.last)
	var heart sync.WaitGroup
	defer heart.Wait()
	defer stopBeating()
	heart.Go(func() { v.holdHook(beating) })
	v.beside.Go(func() { end(v.supervise(work)) })
	v.beside.Go(func() { end(v.scout(work)) })

	done, err := v.carryOut(work)
	end(err)
	v.beside.Wait()
	if err != nil {
		done = v.claim.state(time.Now())
	}
	return v.conclude(done, err)
}

// carryOut returns the state whose goal it reached, or why it stopped short.
func (v *visit) carryOut(ctx context.Context) (state, error) {
	client, node, err := v.insist(ctx)
	if err != nil {
		return state{}, err
	}
	if v.before, err = record.Read(node); err != nil {
		v.story.Log().Warn("record discarded", report.KeyError, err)
	}
	v.client = client
	v.claim.found(client, node)

	watch := sync.OnceFunc(func() {
		v.beside.Go(func() { cluster.Nodes.Watch(ctx, client, cluster.NodeNamed(node.Name), v.claim.watched) })
		v.beside.Go(func() { v.renew(ctx) })
		v.beside.Go(func() { v.publish(ctx) })
	})
	for {
		s, err := v.mark(ctx)
		if err != nil || !s.Unfinished(s.Verdict) {
			return s, err
		}
		watch()
		if err = v.pursue(ctx, s); !errors.Is(err, errChanged) {
			return s, err
		}
	}
}

// mark puts the notices on the node, with the cordon and taints that they call
// for, and takes the lease if there is work.
func (v *visit) mark(ctx context.Context) (s state, err error) {
	ctx, end := trace.Step(ctx, "cordon")
	defer func() { end(err) }()
	open := !v.claim.state(time.Now()).node.Spec.Unschedulable
	taken := make(chan error, 1)
	v.beside.Go(func() { taken <- retry.Do(ctx, v.take, errTaken, cluster.ErrNoNode) })

	s, err = v.awaitMarks(ctx, taken)
	if open && s.node.Spec.Unschedulable {
		v.cordoned = time.Now()
	}
	if s.Cause.Kind != "" {
		v.story.Learn(func(k *report.Subject) { k.Notice = s.Cause })
	}
	return s, err
}

// awaitMarks lets a drain that is short of time go ahead while the write is
// still being tried.
func (v *visit) awaitMarks(ctx context.Context, taken <-chan error) (state, error) {
	for {
		select {
		case err := <-taken:
			return v.claim.state(time.Now()), err
		case <-time.After(markPatience):
		}
		if s := v.claim.state(time.Now()); s.Action == config.Evict && s.Terms.Firm && time.Until(s.Terms.Deadline) < shortOfTime {
			brief, cancel := context.WithTimeout(ctx, markPatience)
			v.story.Unmarked(cmp.Or(v.claim.cordon(brief), errors.New("the node's record could not be written in time")))
			cancel()
			s = v.claim.state(time.Now())
			s.Begin(v.began)
			return s, nil
		}
	}
}

func (v *visit) take(ctx context.Context) error {
	if err := v.undoReplacements(ctx); err != nil {
		return err
	}
	busy, keep := false, v.keepsTraffic(ctx)
	err := v.claim.update(ctx, func(s *state) error {
		now := time.Now()
		if s.KeepTraffic = s.KeepTraffic || keep; v.reopen {
			s.Settled = ""
		}
		busy = v.command == notice.SweepCommand && s.Lease.Live(now) && s.Lease.Owner != v.claim.owner && s.Goal() != ""
		switch {
		case s.taken:
			return errTaken
		case !busy && s.Unfinished(s.Verdict):
			s.Lease = s.Lease.Renewed(v.claim.owner, now)
			if s.Action == config.Evict && s.Limit(s.Verdict, v.settings.Pace) == 0 && v.replacementLimit(*s).IsZero() {
				s.Begin(now)
			}
		}
		return nil
	})
	v.reopen = v.reopen && err != nil
	if err == nil && busy {
		return errTaken
	}
	v.complain(ctx, err)
	return err
}

// pursue works towards one goal. When the goal or its terms change it stops, to
// be run again: that is how an earlier deadline takes effect.
func (v *visit) pursue(ctx context.Context, s state) (err error) {
	changed := func() bool {
		now := v.claim.state(time.Now())
		return now.Goal() != s.Goal() || now.Urgent != s.Urgent || !now.Terms.Silent.Equal(s.Terms.Silent) ||
			!now.Terms.GiveWay.Equal(s.Terms.GiveWay) || now.Terms.Firm != s.Terms.Firm || now.node.UID != s.node.UID
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	v.beside.Go(func() {
		for v.claim.await(ctx) == nil {
			if changed() {
				stop(errChanged)
			}
		}
	})

	if s.Action == config.Evict {
		err = v.drain(ctx, s)
	} else {
		err = v.delay(ctx, s)
	}
	if err == nil && changed() {
		return errChanged
	}
	return err
}
