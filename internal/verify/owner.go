package verify

import (
	"context"
	"errors"
	"slices"
	"time"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/notice"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
)

const (
	// lookUpLimit bounds the retries, before Lambda's own take over.
	lookUpLimit = time.Minute
	// tagPatience is how long a hook waits for EC2. No hook's timeout is under 30 s.
	tagPatience = 15 * time.Second
)

// lookUp finds out whose the instance is.
func (v Verifier) lookUp(ctx context.Context, r *Request) (err error) {
	if r.Judged {
		return nil
	}
	ctx, end := trace.Step(ctx, "look up")
	defer func() { end(err) }()
	began := time.Now()
	limit := began.Add(lookUpLimit)
	if n := r.First(); n.Kind.Interrupts() {
		limit = drain.Latest(limit, n.Start)
	}
	ctx, cancel := context.WithDeadline(ctx, limit)
	defer cancel()

	return retry.Do(ctx, func(ctx context.Context) (err error) {
		if r.Described {
			r.Instance, err = v.Fleet.Judge(ctx, r.Instance)
		} else {
			r.Instance, err = v.Fleet.Lookup(ctx, r.Instance.ID, r.First().Group)
		}
		if r.Cluster != "" {
			r.Instance.Owner = r.Instance.FoundIn(r.Cluster)
		}
		switch {
		case err != nil:
			return err
		case r.Instance.TagsUnread && !mayTrustGroup(r.Notices, time.Since(began)):
			return errors.New("EC2 does not give its tags, which could opt it out")
		case r.Instance.Ours() && len(r.Instance.Candidates) > 0:
			return v.chooseCluster(ctx, r)
		}
		return nil
	})
}

// mayTrustGroup reports whether a group's tags are proof enough. They are when
// the machine is going anyway, and waiting for EC2 would cost its pods their warning.
func mayTrustGroup(notices []notice.Notice, waited time.Duration) bool {
	return slices.ContainsFunc(notices, func(n notice.Notice) bool {
		return !n.Unconfirmed && (n.Kind.Interrupts() || n.Kind == notice.Terminate && waited > tagPatience)
	})
}

// chooseCluster settles by the provider ID which of several clusters the instance is in.
func (v Verifier) chooseCluster(ctx context.Context, r *Request) (failed error) {
	owner := r.Instance.Owner
	for _, name := range owner.Candidates {
		r.Instance.Owner = owner.FoundIn(name)
		switch _, _, err := v.Nodes.Find(ctx, &r.Instance, false); {
		case err == nil:
			return nil
		case !cluster.IsAbsent(err):
			failed = err
		}
	}
	if r.Instance.Owner = owner; failed == nil && owner.Elsewhere {
		r.Instance.WhyNot = "its tags name several clusters, and it is a node of none that this stack serves"
	}
	return failed
}

// Describe turns many notices into requests in few calls. It never falls back on a call
// for each instance, which would only feed the throttling that made it fail.
func (v Verifier) Describe(ctx context.Context, notices []notice.Notice) (requests []Request, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpLimit)
	defer cancel()
	for batch := range slices.Chunk(notices, 200) {
		var ids []string
		for _, n := range batch {
			ids = append(ids, n.Instance)
		}
		var found map[string]fleet.Instance
		if err := retry.Do(ctx, func(ctx context.Context) (err error) {
			found, err = v.Fleet.Instances(ctx, ids)
			return err
		}); err != nil {
			return requests, err
		}
		for _, n := range batch {
			instance := found[n.Instance]
			instance.ID = n.Instance
			requests = append(requests, Request{Instance: instance, Described: true, Notices: []notice.Notice{n}})
		}
	}
	return requests, nil
}
