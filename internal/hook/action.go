package hook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/smithy-go"

	"lastcall/internal/notice"
)

// Action is an instance waiting at our hooks. Its zero value holds nothing.
type Action struct {
	// Timeout and Limit are the shortest among the hooks.
	Timeout, Limit time.Duration

	asg             *autoscaling.Client
	group, instance string
	waits           []waiting
}

// waiting is one hook. Where the event gave a token it is used, because a
// token cannot be mistaken for a later action on the same instance.
type waiting struct {
	name  string
	token *string
}

// pending finds which of our hooks of the notice's kind hold its instance, by
// sending each a heartbeat. None do if the notice's own hook no longer does.
func (c *Client) pending(ctx context.Context, n notice.Notice) (Action, error) {
	list := func(ctx context.Context) ([]Hook, error) { return c.List(ctx, n.Group) }
	hooks, err := c.recent.Get(ctx, n.Group, 2*time.Second, list)
	if n.Hook != "" && err == nil && !slices.ContainsFunc(hooks, func(h Hook) bool { return h.Name == n.Hook }) {
		hooks, err = list(ctx)
	}
	if isValidation(err, "not found") {
		return Action{}, nil
	}
	a := Action{asg: c.asg, group: n.Group, instance: n.Instance}
	for _, h := range hooks {
		if !h.Ours || h.Kind != n.Kind {
			continue
		}
		w := waiting{name: h.Name}
		if h.Name == n.Hook && n.Token != "" {
			w.token = &n.Token
		}
		switch active, err := a.beat(ctx, w); {
		case err != nil:
			return Action{}, err
		case active && a.Active():
			a.Timeout, a.Limit, a.waits = min(a.Timeout, h.Timeout), min(a.Limit, h.Limit), append(a.waits, w)
		case active:
			a.Timeout, a.Limit, a.waits = h.Timeout, h.Limit, []waiting{w}
		case w.token != nil:
			return Action{}, nil
		}
	}
	return a, err
}

// Active reports whether any hook was holding the instance.
func (a Action) Active() bool { return a.Timeout > 0 }

// OutlastsSweep reports whether the hooks, if there are any, would survive the loss of one sweep.
func (a Action) OutlastsSweep() bool { return !a.Active() || a.Timeout >= 3*time.Minute }

// beatAll restarts the timer of each hook, and reports whether any still holds the instance.
func (a Action) beatAll(ctx context.Context) (held bool, err error) {
	for _, w := range a.waits {
		active, failure := a.beat(ctx, w)
		held, err = held || active, errors.Join(err, failure)
	}
	return held, err
}

func (a Action) beat(ctx context.Context, w waiting) (active bool, err error) {
	_, err = a.asg.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &a.group, InstanceId: &a.instance, LifecycleHookName: &w.name, LifecycleActionToken: w.token,
	})
	if err != nil && !isOver(err) {
		return false, fmt.Errorf("sending a heartbeat to %s: %w", w.name, err)
	}
	return err == nil, nil
}

// complete lets the instance go on. A hook that has already done so is no error.
func (a Action) complete(ctx context.Context) error {
	for _, w := range a.waits {
		_, err := a.asg.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: &a.group, InstanceId: &a.instance, LifecycleHookName: &w.name, LifecycleActionToken: w.token,
			LifecycleActionResult: new("CONTINUE"),
		})
		if err != nil && !isOver(err) {
			return fmt.Errorf("completing %s: %w", w.name, err)
		}
	}
	return nil
}

// isOver matches by text, because the SDK has no type for this error.
func isOver(err error) bool { return isValidation(err, "No active Lifecycle Action found") }

func isValidation(err error, text string) bool {
	api, ok := errors.AsType[smithy.APIError](err)
	return ok && api.ErrorCode() == "ValidationError" && strings.Contains(api.ErrorMessage(), text)
}
