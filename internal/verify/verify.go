// Package verify asks AWS whether an instance is ours and its notices still hold,
// and so decides what a request leads to. It changes nothing, but asking whether a
// hook is open is itself a heartbeat.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/dryrun"
	"lastcall/internal/fleet"
	"lastcall/internal/hook"
	"lastcall/internal/notice"
	"lastcall/internal/record"
)

// Request asks for one instance to be seen to.
type Request struct {
	Instance fleet.Instance
	// Described and Judged say how much of the instance is known already.
	Described, Judged bool
	Notices           []notice.Notice
	// Command is empty for an event from AWS or a shim.
	Command notice.Command
	// Marked is the node on which the sweep has seen marks.
	Marked *corev1.Node
	// Cluster is where that is.
	Cluster string
	// Invocation identifies this one, and sorts by when it began.
	Invocation string
	// Storm means that many drains have begun together.
	Storm bool
	// Reopen means that pods have come to the node since its drain.
	Reopen bool
	// Settings are those in force for the instance, and Overrides the tags that name one.
	Settings  config.Settings
	Overrides []config.Override
	// Provisional means that the settings lack the cluster's tags, which EKS has yet to give.
	Provisional bool
}

// First returns the first notice, or a zero one.
func (r Request) First() notice.Notice {
	if len(r.Notices) == 0 {
		return notice.Notice{}
	}
	return r.Notices[0]
}

// Leads reports whether the request is an event of a kind that comes in storms, and so may adopt others.
func (r Request) Leads() bool {
	return r.Command == "" && (r.First().Kind == notice.Spot || r.First().Kind == notice.Terminate)
}

// CanWait reports whether the request is about nothing but scheduled events, which come days ahead.
func (r Request) CanWait() bool {
	return len(r.Notices) > 0 && !slices.ContainsFunc(r.Notices, func(n notice.Notice) bool {
		return !notice.Kinds[n.Kind].Voluntary && !n.Early(r.Settings.Actions, time.Now()) && (n.Kind != notice.State || n.Detail != notice.Running)
	})
}

// Route is what a request leads to.
type Route int

const (
	Ignore Route = iota
	Plan
	Launch
	Reconcile
)

// Fleet is what EC2 and Auto Scaling know.
type Fleet interface {
	Lookup(ctx context.Context, id, group string) (fleet.Instance, error)
	Instances(ctx context.Context, ids []string) (map[string]fleet.Instance, error)
	Judge(context.Context, fleet.Instance) (fleet.Instance, error)
	Membership(ctx context.Context, id string) (fleet.Member, error)
	ActivitySince(ctx context.Context, group, id string) (time.Time, error)
	Listed(ctx context.Context, kind notice.Kind, id string) ([]notice.Notice, error)
	Scheduled(ctx context.Context, id string, now time.Time) ([]notice.Notice, error)
	Interruption(ctx context.Context, id string) (notice.Notice, bool, error)
}

// Hooks finds the hook that holds an instance.
type Hooks interface {
	Acquire(context.Context, notice.Notice) (hook.Action, error)
}

// Nodes finds an instance's node.
type Nodes interface {
	Find(ctx context.Context, instance *fleet.Instance, onlyMarked bool) (*cluster.Client, *corev1.Node, error)
}

// Verifier is safe for concurrent use.
type Verifier struct {
	Fleet    Fleet
	Nodes    Nodes
	OwnsHook func(name string) bool
	Resolver Resolver
	// DryRun says why nothing may be written, whatever the settings, or is empty.
	DryRun string
}

// Verify completes the request's instance and leaves it only the notices that hold.
// The reason explains Ignore and Plan. An error means that AWS has not said enough.
func (v Verifier) Verify(ctx context.Context, r *Request, hooks Hooks) (route Route, reason string, err error) {
	if n := r.First(); n.Hook != "" && !v.OwnsHook(n.Hook) {
		return Ignore, fmt.Sprintf("the hook %.255q is not ours: it does not match HookNames", n.Hook), nil
	}
	if err := v.lookUp(ctx, r); err != nil {
		return Ignore, "", fmt.Errorf("cannot tell whether the instance is ours: %w", err)
	}
	if r.Cluster != "" && r.Instance.Cluster != r.Cluster {
		r.Instance.Cluster, r.Instance.WhyNot = r.Cluster, cmp.Or(r.Instance.WhyNot, "its tags name another cluster")
	}
	if r.Instance.Ours() || r.Instance.Cluster != "" && (r.Command == notice.Plan || r.mayHaveMarks()) {
		v.resolve(ctx, r)
	}
	dryRun := v.DryRun
	switch {
	// A tag that comes in mid-drain must not let the hook lapse under the pods.
	case r.Settings.DryRun && !v.Resolver.Stack.DryRun && r.Marked != nil && hasBegun(r.Marked):
		r.Settings.Pause = true
	case r.Settings.DryRun:
		dryRun = "DryRun is true"
	}
	switch why := dropUnwanted(r); {
	case r.Command == notice.Plan && r.Instance.Cluster != "":
		return Plan, "a plan was asked for", nil
	case !r.Instance.Ours() && dryRun == "" && r.mayHaveMarks():
		r.Notices = nil
		return Reconcile, "", nil
	case !r.Instance.Ours():
		return Ignore, "not ours: " + r.Instance.WhyNot, nil
	case why != "":
		return Ignore, why, nil
	case dryRun != "":
		return Plan, "dry run, because " + dryRun, nil
	}

	err = v.confirmAll(dryrun.Set(ctx, false), r, hooks)
	switch why, isStale := errors.AsType[stale](err); {
	case isStale && r.Instance.State == notice.Running && r.First().Kind != notice.State:
		return Plan, "a replay or a sample, because " + string(why), nil
	case isStale:
		return Ignore, string(why), nil
	case r.First().Kind == notice.Launch:
		return Launch, "", err
	}
	return Reconcile, "", err
}

// mayHaveMarks reports whether an instance that is not ours may have been so in mid-drain.
func (r Request) mayHaveMarks() bool {
	return r.Marked != nil && r.Instance.State != "" || r.Instance.OptedOut && (r.Command == notice.Resume || r.First().Returns())
}

func hasBegun(node *corev1.Node) bool {
	rec, _ := record.Read(node)
	return !rec.Began.IsZero()
}

// dropUnwanted says why, if it leaves an event no notice.
func dropUnwanted(r *Request) (why string) {
	r.Notices = slices.DeleteFunc(r.Notices, func(n notice.Notice) bool {
		why = Unwanted(n, r.Instance.Owner, r.Settings.Actions)
		return why != ""
	})
	if r.Command != "" {
		return ""
	}
	return why
}

// Unwanted says why a notice about an instance of ours is left alone, or returns "".
func Unwanted(n notice.Notice, owner fleet.Owner, a config.Actions) string {
	switch {
	case n.Kind == notice.Launch && a.LaunchWait == 0:
		return "LaunchWait is 0, so launch hooks are left alone"
	case n.Returns() && n.Kind == notice.State, n.Withdrawn && n.Kind == notice.Manual:
		return ""
	case n.Kind != notice.Launch && n.Kind.Action(a) == config.Ignore:
		return fmt.Sprintf("the action for %s notices is ignore", n.Kind)
	case owner.NodeGroup && !notice.Kinds[n.Kind].OnNodeGroups:
		return "EKS sees to this itself on a managed node group"
	}
	return ""
}
