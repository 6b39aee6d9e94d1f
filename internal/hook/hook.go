// Package hook keeps alive and completes Auto Scaling lifecycle hooks. An
// Action can only come from a Keeper, so no caller can touch another's hook.
package hook

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"lastcall/internal/notice"
	"lastcall/internal/recent"
)

// The hook that Add makes.
const (
	addedName    = "lastcall"
	addedMark    = "added by lastcall"
	addedTimeout = 300
)

var transitions = map[notice.Kind]string{
	notice.Terminate: "autoscaling:EC2_INSTANCE_TERMINATING",
	notice.Launch:    "autoscaling:EC2_INSTANCE_LAUNCHING",
}

// Hook is one of a group's lifecycle hooks.
type Hook struct {
	Name string
	// Kind is notice.Terminate or notice.Launch.
	Kind notice.Kind
	Ours bool
	// Timeout is the longest gap between heartbeats, and Limit the longest wait.
	Timeout, Limit time.Duration
	DefaultResult  string
	// Notifies means that it also sends to a queue or a topic.
	Notifies bool

	added bool
}

// Client reaches the hooks of one account and region.
type Client struct {
	asg   *autoscaling.Client
	names *regexp.Regexp
	// recent is shared by the drains of one group.
	recent recent.Map[[]Hook]
}

// New takes the patterns of our hooks' names, in which "*" stands for any text.
func New(cfg aws.Config, patterns []string) *Client {
	var quoted []string
	for _, p := range patterns {
		quoted = append(quoted, strings.ReplaceAll(regexp.QuoteMeta(p), `\*`, ".*"))
	}
	return &Client{asg: autoscaling.NewFromConfig(cfg), names: regexp.MustCompile("^(" + strings.Join(quoted, "|") + ")$")}
}

// OfEKS reports whether a hook belongs to an EKS managed node group.
func OfEKS(name string) bool { return name == "Terminate-LC-Hook" || name == "Launch-LC-Hook" }

// Ours reports whether a hook of this name is ours to keep alive and complete.
func (c *Client) Ours(name string) bool { return c.names.MatchString(name) && !OfEKS(name) }

// List returns all of a group's hooks.
func (c *Client) List(ctx context.Context, group string) ([]Hook, error) {
	out, err := c.asg.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group})
	if err != nil {
		return nil, fmt.Errorf("describing the hooks of %s: %w", group, err)
	}
	var hooks []Hook
	for _, h := range out.LifecycleHooks {
		hook := Hook{
			Name: aws.ToString(h.LifecycleHookName), Kind: notice.Launch, Ours: c.Ours(aws.ToString(h.LifecycleHookName)),
			Timeout:       time.Duration(aws.ToInt32(h.HeartbeatTimeout)) * time.Second,
			Limit:         time.Duration(aws.ToInt32(h.GlobalTimeout)) * time.Second,
			DefaultResult: aws.ToString(h.DefaultResult), Notifies: aws.ToString(h.NotificationTargetARN) != "",
			added: aws.ToString(h.NotificationMetadata) == addedMark,
		}
		if aws.ToString(h.LifecycleTransition) == transitions[notice.Terminate] {
			hook.Kind = notice.Terminate
		}
		if hook.Limit == 0 {
			hook.Limit = min(100*hook.Timeout, 48*time.Hour)
		}
		hooks = append(hooks, hook)
	}
	return hooks, nil
}

// Guards reports whether this is a terminate hook of ours.
func (h Hook) Guards() bool { return h.Ours && h.Kind == notice.Terminate }

// Add gives a group a terminate hook unless it has one of ours, and reports
// whether it did.
func (c *Client) Add(ctx context.Context, group string) (bool, error) {
	hooks, err := c.List(ctx, group)
	switch {
	case err != nil || slices.ContainsFunc(hooks, Hook.Guards):
		return false, err
	case !c.Ours(addedName):
		return false, errors.New("HookNames does not match " + addedName + ", so nobody would complete that hook")
	case slices.ContainsFunc(hooks, func(h Hook) bool { return h.Name == addedName }):
		return false, fmt.Errorf("the launch hook of %s has taken the name %s", group, addedName)
	}
	_, err = c.asg.PutLifecycleHook(ctx, &autoscaling.PutLifecycleHookInput{
		AutoScalingGroupName: &group, LifecycleHookName: new(addedName), LifecycleTransition: new(transitions[notice.Terminate]),
		HeartbeatTimeout: aws.Int32(addedTimeout), DefaultResult: new("CONTINUE"), NotificationMetadata: new(addedMark),
	})
	if err != nil {
		return false, fmt.Errorf("adding a hook to %s: %w", group, err)
	}
	return true, nil
}

// Remove deletes the hook that Add made, and no other, and reports whether it did.
func (c *Client) Remove(ctx context.Context, group string) (bool, error) {
	hooks, err := c.List(ctx, group)
	if !slices.ContainsFunc(hooks, func(h Hook) bool { return h.Name == addedName && h.added }) {
		return false, err
	}
	_, err = c.asg.DeleteLifecycleHook(ctx, &autoscaling.DeleteLifecycleHookInput{AutoScalingGroupName: &group, LifecycleHookName: new(addedName)})
	if err != nil {
		return false, fmt.Errorf("removing the hook of %s: %w", group, err)
	}
	return true, nil
}
