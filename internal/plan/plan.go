// Package plan says what a drain would do if its notice came now. It only reads.
package plan

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/fleet"
	"lastcall/internal/hook"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/replace"
	"lastcall/internal/report"
	"lastcall/internal/verify"
)

// Planner is safe for concurrent use.
type Planner struct {
	Nodes  verify.Nodes
	Groups func(context.Context) ([]fleet.Group, error)
	Hooks  func(ctx context.Context, group string) ([]hook.Hook, error)
}

// Run answers with the plan. Why is the reason that nothing is drained.
func (p Planner) Run(ctx context.Context, r verify.Request, why string, recorder *report.Recorder) (report.Result, error) {
	result := report.Result{Outcome: report.Planned, Reason: why, DryRun: true, Settings: r.Settings.InForce(r.Overrides)}
	if !r.Instance.Ours() {
		result.Reason += "; a real notice would be ignored, because " + r.Instance.WhyNot
	}
	if n := r.First(); n.Returns() || n.Withdrawn {
		result.Reason += "; this notice drains nothing"
		return result, nil
	}
	client, node, err := p.Nodes.Find(ctx, &r.Instance, false)
	if cluster.IsAbsent(err) {
		result.Outcome, result.Reason = report.NoNode, fmt.Sprintf("%s; %v", why, err)
		return result, nil
	}
	if err != nil {
		return result, err
	}
	pods, err := cluster.Pods.List(ctx, client, cluster.PodsOn(node.Name))
	if err != nil {
		return result, err
	}
	budgets, err := cluster.Budgets.List(ctx, client, cluster.Query[*drain.Budget]{Quick: true})
	if err != nil {
		return result, err
	}

	now := time.Now()
	n := p.asIfNow(ctx, r, now)
	recorder.With(func(s *report.Subject) { s.Node, s.Notice.Kind = node, n.Kind })
	v := record.Record{Began: now, Notices: []notice.Notice{n}}.Decide(node, r.Settings, now)
	if v.Action != config.Evict {
		result.Reason += fmt.Sprintf("; the action for now is %s, which evicts nothing", v.Action)
	}
	if v.Terms.Hold != "" {
		result.Reason += "; " + v.Terms.Hold
	}
	replacer := replace.New(client, r.Settings)
	replacer.DryRun, replacer.Capacity = true, replace.CapacityOf(p.Groups, r.Instance.Cluster)
	replacer.Overrides = func(overrides []config.Override) { recorder.Overrides(overrides, true) }
	result.Plan = drain.Schedule{Terms: v.Terms, Drain: r.Settings.Drain}.Plan(pods, budgets, waits(ctx, replacer), now)
	result.Times.Deadline = v.Terms.Deadline.UTC().Truncate(time.Second)
	return result, nil
}

// waits asks as a drain would, but detaches nothing and takes only the first answer.
func waits(ctx context.Context, replacer *replace.Replacer) func(*corev1.Pod, drain.Courtesy) drain.Replacement {
	list := sync.OnceFunc(func() {
		ask, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		_ = replacer.ListNamespaces(ask) // Then only a pod's own annotations count.
	})
	return func(pod *corev1.Pod, c drain.Courtesy) (first drain.Replacement) {
		if replacer.Wanted(pod) {
			list()
			ctx, answered := context.WithCancel(ctx)
			defer answered()
			replacer.Replace(ctx, pod, c, func(r drain.Replacement) { first = r; answered() })
		}
		return first
	}
}

// asIfNow is the request's notice, or else the likeliest for the instance, given now.
func (p Planner) asIfNow(ctx context.Context, r verify.Request, now time.Time) notice.Notice {
	n := r.First()
	if n.Kind == notice.Terminate || n.Kind == "" && !r.Instance.MayBeSpot() && r.Instance.Group != "" {
		hooks, _ := p.Hooks(ctx, r.Instance.Group) // A plan without a deadline is still of use.
		n = notice.Notice{Kind: notice.Terminate, Time: now}
		for _, h := range hooks {
			if h.Guards() {
				n.Start = drain.Earliest(n.Start, now.Add(h.Limit))
			}
		}
	}
	switch {
	case n.Kind == "":
		n = notice.Interruption(r.Instance.ID, "terminate", now)
	case !n.Start.IsZero() && n.Start.Before(now):
		n.Time, n.Start = now, now.Add(n.Start.Sub(n.Time))
	}
	return n
}
