package replace

import (
	"context"
	"sync"
	"time"

	"lastcall/internal/config"
	"lastcall/internal/drain"
)

// decide says what the pod waits for, and detaches it if that is called for.
func (r *Replacer) decide(ctx context.Context, s *snapshot) (drain.Replacement, error) {
	last := !s.Budgeted && !s.Over && s.lastOnNode()
	if !s.assessed && (s.every || isDetached(s.pod) || last && !s.readyElsewhere()) {
		if err := r.assessFor(ctx, s); err != nil {
			return drain.Replacement{}, err
		}
	}
	doubles := s.assessed && s.declined == nil
	switch {
	case doubles && s.every, doubles && isDetached(s.pod) && !s.Over && !s.servedElsewhere(), doubles && last && !s.readyElsewhere():
		return r.replaceFirst(ctx, s)
	case last && !s.servedElsewhere() && !s.keptElsewhere() && s.successorComing():
		return s.awaitSuccessor(s.keptSince()), nil
	case !s.Over && !doubles && (s.Voluntary || last && !s.servedElsewhere() && !s.keptElsewhere()):
		nodes, err := s.watchNodes(ctx, r.client)
		if err != nil {
			return drain.Replacement{}, err
		}
		return r.awaitRoom(ctx, s, nodes), nil
	}
	// Where room is short, the workloads that would go down need it more.
	r.moving.Add(1)
	s.decided()
	r.awaitDecided(ctx, s)
	return drain.Replacement{}, nil
}

func (r *Replacer) assessFor(ctx context.Context, s *snapshot) error {
	settings, _ := r.Settings(ctx, s.pod, longListing)
	s.configure(settings)
	s.assessed, s.refreshAt, s.pause = true, time.Now().Add(firstRefresh), firstRefresh
	if settings.ReplaceFirst == config.Never && !isDetached(s.pod) {
		s.declined = declined("ReplaceFirst is false")
		return nil
	}
	err := step(ctx, s.pod, func(ctx context.Context) (err error) { s.owners, err = r.assess(ctx, s.pod); return err })
	if err == nil || isDetached(s.pod) || ctx.Err() != nil {
		return err
	}
	s.owners, s.declined = owners{}, err
	return nil
}

func (r *Replacer) replaceFirst(ctx context.Context, s *snapshot) (drain.Replacement, error) {
	progress := s.progress()
	if isDetached(s.pod) || progress.Failed != "" || !r.DryRun && !r.takeSurge(s) {
		return progress, nil
	}
	if err := r.detach(ctx, s); err != nil {
		s.declined = err
		return r.decide(ctx, s)
	}
	r.moving.Add(1)
	s.refreshAt, s.pause = time.Now().Add(firstRefresh), firstRefresh
	return s.progress(), nil
}

// deciding counts a pod as undecided until the function that it returns is first called.
func (r *Replacer) deciding() func() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.undecided++; r.undecided == 1 {
		r.decided = make(chan struct{})
	}
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.undecided--; r.undecided == 0 {
			close(r.decided)
		}
	})
}

func (r *Replacer) awaitDecided(ctx context.Context, s *snapshot) {
	r.mu.Lock()
	decided := r.decided
	r.mu.Unlock()
	select {
	case <-decided:
	case <-time.After(time.Until(s.Began.Add(headStart))):
	case <-ctx.Done():
	}
}

// takeSurge reserves a place for the pod within its Deployment's maxSurge, which
// each node applies for itself.
func (r *Replacer) takeSurge(s *snapshot) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := 0
	for _, p := range s.siblings {
		if p.Spec.NodeName == s.pod.Spec.NodeName && p.DeletionTimestamp == nil && (isDetached(p) || r.surging[p.UID]) {
			taken++
		}
	}
	r.surging[s.pod.UID] = taken < s.surge()
	return r.surging[s.pod.UID]
}

func (r *Replacer) detach(ctx context.Context, s *snapshot) error {
	if r.DryRun {
		return nil
	}
	err := step(ctx, s.pod, func(ctx context.Context) error {
		pod, err := detach(ctx, r.client, s.pod, s.owners, s.readyNow())
		if err == nil && !isDetached(pod) {
			err = declined("admission undid the change to the pod")
		}
		if err == nil {
			s.pod = pod
		}
		return err
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.surging[s.pod.UID] = err == nil
	return err
}
