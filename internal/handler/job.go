package handler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/hook"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
)

const (
	// askTimeout bounds a question that the work can go on without.
	askTimeout = 5 * time.Second
	// insistFor bounds a call that it cannot, before Lambda's retry takes over.
	insistFor = time.Minute
	// tagPatience is how long a hook waits for EC2. No hook's timeout is under 30 s.
	tagPatience = 15 * time.Second
	// handOverMargin is kept back at the end of an invocation.
	handOverMargin = 10 * time.Second
)

var errOutOfTime = errors.New("the invocation is ending")

// order is the request to see to one instance.
type order struct {
	instance fleet.Instance
	// described and judged say how much of the instance is known already.
	described, judged bool
	notices           []notice.Notice
	// command is empty for an event from AWS or a shim.
	command notice.Command
	// node is where the sweep has seen marks, and reopen means that pods have come since the drain.
	node   *corev1.Node
	reopen bool
}

// job is one order, through one invocation.
type job struct {
	*Handler
	order
	story *report.Story
	began time.Time
	// last outlasts the work, for handing it over and telling of it.
	last context.Context
	// hostName is kept between attempts at the node, since EC2 may be slow to give it.
	hostName string

	mu sync.Mutex
	// action is the hook, once AWS has said whether there is one.
	action *hook.Action
}

func (h *Handler) serve(ctx context.Context, o order) (result report.Result, err error) {
	ctx, end := trace.Step(ctx, "instance")
	j := &job{Handler: h, order: o, began: time.Now(), last: ctx}
	j.story = h.report.Story(ctx, report.Subject{Notice: j.first(), Instance: o.instance})

	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, deadline.Add(-min(handOverMargin, time.Until(deadline)/4)), errOutOfTime)
		defer cancel()
	}
	if result, err = j.run(ctx); err != nil {
		result.Outcome, result.Reason = report.Failed, err.Error()
		err = fmt.Errorf("%s: %w", o.instance.ID, err)
	}
	result = j.story.Complete(result)
	result.Times.Total = report.Seconds(time.Since(j.began))
	j.story.End(result)
	end(err)
	return result, err
}

func (j *job) run(ctx context.Context) (report.Result, error) {
	if why := j.dropUnwanted(); why != "" {
		return ignored(why)
	}
	if err := j.lookUp(ctx); err != nil {
		return report.Result{}, fmt.Errorf("cannot tell whether the instance is ours: %w", err)
	}
	if j.command == notice.Plan && j.instance.Cluster != "" {
		return j.plan(ctx, "a plan was asked for")
	}
	if !j.instance.Ours() {
		if j.dryRun == "" && (j.node != nil || j.instance.OptedOut && (j.command == notice.Resume || j.first().Returns())) {
			j.notices = nil
			return j.attend(ctx)
		}
		return ignored("not ours: " + j.instance.WhyNot)
	}
	if why := j.dropUnwanted(); why != "" {
		return ignored(why)
	}
	if j.dryRun != "" {
		return j.plan(ctx, "dry run, because "+j.dryRun)
	}

	err := j.confirmAll(ctx)
	switch stale, isStale := errors.AsType[*staleError](err); {
	case isStale && stale.replay:
		return j.plan(ctx, "a replay or a sample, because "+stale.why)
	case isStale:
		return ignored(stale.why)
	case err != nil:
		return report.Result{}, err
	case j.first().Kind == notice.Launch:
		return j.launch(ctx)
	}
	return j.attend(ctx)
}

func ignored(why string) (report.Result, error) {
	return report.Result{Outcome: report.Ignored, Reason: why}, nil
}

func (o order) first() notice.Notice {
	if len(o.notices) == 0 {
		return notice.Notice{}
	}
	return o.notices[0]
}

// dropUnwanted drops the notices that are not ours to act on, by what is known
// so far. If that leaves an event with none, it says why.
func (j *job) dropUnwanted() (why string) {
	j.notices = slices.DeleteFunc(j.notices, func(n notice.Notice) bool {
		why = j.unwanted(n, j.instance.Owner)
		return why != ""
	})
	if j.command != "" {
		return ""
	}
	return why
}

func (h *Handler) unwanted(n notice.Notice, owner fleet.Owner) string {
	switch {
	case n.Hook != "" && !h.hooks.Ours(n.Hook):
		return fmt.Sprintf("the hook %.255q is not ours: it does not match HookNames", n.Hook)
	case n.Kind == notice.Launch && h.settings.LaunchWait == 0:
		return "LaunchWait is 0, so launch hooks are left alone"
	case n.Returns() && n.Kind == notice.State:
		return ""
	case n.Kind != notice.Launch && record.Configured(n.Kind, h.settings.Actions) == config.Ignore:
		return fmt.Sprintf("the action for %s notices is ignore", n.Kind)
	case owner.NodeGroup && !n.Kind.Interrupts() && !n.Kind.Scheduled():
		return "EKS sees to this itself on a managed node group"
	}
	return ""
}

// lookUp finds out whose the instance is.
func (j *job) lookUp(ctx context.Context) (err error) {
	if j.judged {
		return nil
	}
	ctx, end := trace.Step(ctx, "look up")
	defer func() { end(err) }()
	limit := j.began.Add(insistFor)
	if n := j.first(); n.Kind.Interrupts() {
		limit = drain.Latest(limit, n.Start)
	}
	ctx, cancel := context.WithDeadline(ctx, limit)
	defer cancel()

	err = retry.Do(ctx, func(ctx context.Context) (err error) {
		if j.described {
			j.instance, err = j.fleet.Judge(ctx, j.instance)
		} else {
			j.instance, err = j.fleet.Lookup(ctx, j.instance.ID, j.first().Group)
		}
		if err == nil && j.instance.TagsUnread && !j.mayTrustGroup() {
			return errors.New("EC2 does not give its tags, which could opt it out")
		}
		if err == nil && j.instance.Ours() && len(j.instance.Candidates) > 0 {
			err = j.locate(ctx)
		}
		return err
	})
	j.story.Learn(func(s *report.Subject) { s.Instance = j.instance })
	return err
}

// mayTrustGroup reports whether a group's tags are proof enough. They are when
// the machine is going anyway, and waiting for EC2 would cost its pods their warning.
func (j *job) mayTrustGroup() bool {
	return slices.ContainsFunc(j.notices, func(n notice.Notice) bool {
		return !n.Unconfirmed && (n.Kind.Interrupts() || n.Kind == notice.Terminate && time.Since(j.began) > tagPatience)
	})
}

// hook returns the hook that holds the instance. It asks AWS the first time,
// which also sends the first heartbeat.
func (j *job) hook(ctx context.Context, n notice.Notice) (hook.Action, error) {
	if action := j.knownHook(); action != nil {
		return *action, nil
	}
	var action hook.Action
	if n.Group == "" {
		n.Group = j.instance.Group
	}
	if n.Group != "" {
		if err := retry.Do(ctx, func(ctx context.Context) (err error) {
			action, err = j.hooks.Pending(ctx, n)
			return err
		}); err != nil {
			return action, err
		}
	}
	j.setHook(&action)
	return action, nil
}

func (j *job) knownHook() *hook.Action {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.action
}

func (j *job) setHook(action *hook.Action) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.action = action
}

func (j *job) keepAlive(ctx context.Context, action hook.Action) error {
	return action.Keep(ctx, func(err error) { j.story.Log().Error("heartbeat failed", report.KeyError, err) })
}

// complete lets the instance go, and returns what to say of the hook.
func (j *job) complete(action hook.Action) (string, error) {
	if !action.Active() {
		return "", nil
	}
	ctx, end := trace.Step(j.last, "complete hook")
	ctx, cancel := context.WithTimeout(ctx, insistFor)
	defer cancel()
	err := retry.Do(ctx, action.Complete)
	end(err)
	if err != nil {
		return "", err
	}
	return report.HookCompleted, nil
}
