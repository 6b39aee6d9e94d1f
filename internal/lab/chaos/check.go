package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
	"lastcall/internal/retry"
)

// The documented margins. They are written out again so that a change to the
// product's cannot move the check with it.
const (
	lastCallMargin = 10 * time.Second
	hookMargin     = 2 * time.Second
	// rounding is allowed because AWS gives times in whole seconds.
	rounding = time.Second
)

// A promise returns the ways in which it was broken for one node.
type promise func(context.Context, *actor) []string

// violation is a broken promise.
type violation struct {
	text string
	// timed means that a machine that is too slow could have been the cause.
	timed bool
}

func (w *world) check(ctx context.Context) (violations []violation) {
	for _, c := range []struct {
		name  string
		timed bool
		found []string
	}{
		{"foreign node", false, w.each(ctx, untouched)},
		{"foreign hook", false, w.each(ctx, othersHooksLeft)},
		{"early override", false, w.each(ctx, budgetsHonoured)},
		{"early release", true, w.each(ctx, heldUntilClear)},
		{"lapsed hook", true, w.each(ctx, completed)},
		{"unwarned pod", true, w.each(ctx, podsWarned)},
		{"survivor", true, w.each(ctx, restored)},
		{"worse than kubectl", true, w.each(ctx, asGoodAsKubectl)},
		{"no reason", true, w.each(ctx, reasonGiven)},
		{"crash", true, w.crashes()},
		{"goroutine", false, w.leaks(ctx)},
	} {
		slices.Sort(c.found)
		for _, how := range slices.Compact(c.found) {
			violations = append(violations, violation{c.name + ": " + how, c.timed})
		}
	}
	return violations
}

func (w *world) each(ctx context.Context, p promise) (found []string) {
	for _, a := range w.actors {
		for _, how := range p(ctx, a) {
			found = append(found, fmt.Sprint(a, ": ", how))
		}
	}
	return found
}

func (w *world) clock(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return fmt.Sprintf("%.1f s", t.Sub(w.began).Seconds())
}

func (a *actor) ours(action cloud.Action) bool {
	return action.Hook.Name == ourHook && a.role.end != standsBy
}

func (a *actor) hooks() []cloud.Action {
	return slices.DeleteFunc(a.Cloud.Actions(a.ID), func(action cloud.Action) bool { return !a.ours(action) })
}

func (a *actor) allWindows() []window {
	all := slices.Clone(a.windows)
	for _, action := range a.hooks() {
		all = append(all, window{action.Started, action.Started.Add(action.Hook.Global)})
	}
	return all
}

// untouched counts a write that was only tried, too.
func untouched(_ context.Context, a *actor) (found []string) {
	if a.role.end != standsBy {
		return nil
	}
	for _, r := range a.Proxy.Requests() {
		if r.Writes() && (r.Name == a.Name || strings.Contains(r.Name, a.ID)) {
			found = append(found, "the function asked to "+r.String())
		}
	}
	return found
}

func heldUntilClear(_ context.Context, a *actor) (found []string) {
	for _, action := range a.hooks() {
		timeUp := slices.ContainsFunc(a.allWindows(), func(w window) bool { return action.Ended.After(w.deadline.Add(-hookMargin - rounding)) })
		for _, pod := range a.residents() {
			if action.Outcome == cloud.Completed && !timeUp && (pod.Exited.IsZero() || pod.Exited.After(action.Ended)) {
				found = append(found, fmt.Sprintf("completed at %s, while %s ran", a.clock(action.Ended), pod.Name))
			}
		}
	}
	return found
}

func completed(_ context.Context, a *actor) (found []string) {
	for _, action := range a.hooks() {
		if action.Outcome != cloud.Completed || action.Result != cloud.Continue {
			found = append(found, fmt.Sprintf("%s %s after %d heartbeats", action.Outcome, action.Result, len(action.Heartbeats)))
		}
	}
	return found
}

func othersHooksLeft(_ context.Context, a *actor) (found []string) {
	for _, action := range a.Cloud.Actions(a.ID) {
		if !a.ours(action) && (len(action.Heartbeats) > 0 || action.Outcome == cloud.Completed) {
			found = append(found, fmt.Sprintf("%s: %s after %d heartbeats", action.Hook.Name, action.Outcome, len(action.Heartbeats)))
		}
	}
	return found
}

// budgetsHonoured relies on the API server, which lets no eviction past a budget.
// Pods that a neighbour deletes are not the function's doing.
func budgetsHonoured(_ context.Context, a *actor) (found []string) {
	deletions := slices.DeleteFunc(a.Proxy.Requests(), func(r kube.Request) bool { return !r.Writes() || r.String() != "delete pods" })
	for _, pod := range a.residents() {
		pastLastCall := slices.ContainsFunc(a.allWindows(), func(w window) bool {
			told := pod.Told.Add(rounding)
			return told.After(w.deadline.Add(-lastCallMargin-a.graces[pod.Workload])) && told.After(w.since.Add(w.deadline.Sub(w.since)/2))
		})
		deleted := slices.ContainsFunc(deletions, func(r kube.Request) bool { return r.Name == pod.Name && r.Time.Before(pod.Told) })
		if deleted && !pod.Evicted && !pastLastCall {
			found = append(found, fmt.Sprintf("%s was deleted at %s", pod.Name, a.clock(pod.Told)))
		}
	}
	return found
}

// podsWarned also asks that each had the time to stop.
func podsWarned(_ context.Context, a *actor) (found []string) {
	for _, pod := range a.residents() {
		outstayed := pod.Fate == kube.Killed && pod.Grace == a.graces[pod.Workload]
		if a.role.end == drained && pod.Fate != kube.Clean && !outstayed {
			found = append(found, fmt.Sprintf("%s did not stop cleanly: %q", pod.Name, pod.Fate))
		}
	}
	return found
}

// restored also looks for a pod that was left outside its ReplicaSet.
func restored(ctx context.Context, a *actor) (found []string) {
	if a.role.end != survives {
		return nil
	}
	node, nodeErr := a.Client.CoreV1().Nodes().Get(ctx, a.Name, metav1.GetOptions{})
	pods, podsErr := a.Client.CoreV1().Pods(a.Namespace).List(ctx, metav1.ListOptions{LabelSelector: fmt.Sprintf("app in (%s-%s, %s-%[2]s)", replaced, a.ID, cramped)})
	if err := errors.Join(nodeErr, podsErr); err != nil {
		return []string{err.Error()}
	}
	for _, pod := range pods.Items {
		if owner := metav1.GetControllerOf(&pod); owner == nil || owner.Kind != "ReplicaSet" {
			found = append(found, pod.Name+" has no ReplicaSet")
		}
	}
	if node.Spec.Unschedulable != a.before.Spec.Unschedulable || !slices.EqualFunc(node.Spec.Taints, a.before.Spec.Taints, sameTaint) ||
		!maps.Equal(node.Labels, a.before.Labels) || !maps.Equal(node.Annotations, a.before.Annotations) {
		found = append(found, fmt.Sprintf("it ends with cordon %t, taints %v and annotations %v", node.Spec.Unschedulable, node.Spec.Taints, node.Annotations))
	}
	return found
}

func sameTaint(a, b corev1.Taint) bool { return a.ToString() == b.ToString() }

// crashes are the sandboxes that ended without having been killed.
func (w *world) crashes() (found []string) {
	for _, in := range w.Function.Invocations() {
		if in.Err != nil && !errors.Is(in.Err, lambda.ErrFunction) && !strings.Contains(in.Err.Error(), "killed on request") {
			found = append(found, fmt.Sprintf("%.200s", in.Err))
		}
	}
	return found
}

// leaks reads the stacks of the idle sandboxes. Only the runtime's loop and the
// pools of connections may be left, and none of those runs Lastcall or client-go.
func (w *world) leaks(ctx context.Context) (found []string) {
	_ = retry.Sleep(ctx, time.Second) // A goroutine may be on its last instructions.
	w.AwaitIdle(1)
	stacks := w.Function.Stacks()
	if len(stacks) == 0 {
		return []string{"no sandbox showed its stacks"}
	}
	for _, stack := range stacks {
		if frames := ourFrame.FindAllStringSubmatch(stack, -1); frames != nil {
			found = append(found, "an idle sandbox is still in "+frames[len(frames)-1][1])
		}
	}
	return found
}

// ourFrame matches a function of Lastcall or client-go in a stack, without its arguments.
var ourFrame = regexp.MustCompile(`(?m)^(?:created by )?((?:lastcall|k8s\.io)/(?:\(\*|[^(\s])+)`)
