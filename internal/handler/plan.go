package handler

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/replace"
	"lastcall/internal/report"
)

// plan answers with what a drain would do if the notice came now.
func (j *job) plan(ctx context.Context, why string) (report.Result, error) {
	result := report.Result{Outcome: report.Planned, Reason: why, DryRun: true}
	if !j.instance.Ours() {
		result.Reason += "; a real notice would be ignored, because " + j.instance.WhyNot
	}
	if n := j.first(); n.Returns() || n.Withdrawn {
		result.Reason += "; this notice drains nothing"
		return result, nil
	}
	client, node, err := j.find(ctx, false)
	if isAbsence(err) {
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
	r := record.Record{Began: now, Notices: []notice.Notice{j.asIfNow(ctx, now)}}
	v := r.Decide(node, j.settings, now)
	if v.Action != config.Evict {
		result.Reason += fmt.Sprintf("; the action for now is %s, which evicts nothing", v.Action)
	}
	result.Plan = drain.Schedule{Terms: v.Terms, Drain: j.settings.Drain}.Plan(pods, budgets, j.replacesFirst(ctx, client), now)
	result.Times.Deadline = v.Terms.Deadline.UTC().Truncate(time.Second)
	return result, nil
}

// replacesFirst answers for the plan. It lists the namespaces only if a pod needs them.
func (j *job) replacesFirst(ctx context.Context, client *cluster.Client) func(*corev1.Pod) (bool, string) {
	replacer := replace.New(client)
	list := sync.OnceFunc(func() {
		ask, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		j.listNamespaces(ask, replacer)
	})
	return func(pod *corev1.Pod) (bool, string) {
		if replacer.Wanted(pod) && !replace.Wants(pod, false) {
			list()
		}
		if !replacer.Wanted(pod) {
			return false, ""
		}
		if err := replacer.Assess(ctx, pod); err != nil {
			return false, err.Error()
		}
		return true, ""
	}
}

// asIfNow is the order's notice, or else the likeliest for the instance, given now.
func (j *job) asIfNow(ctx context.Context, now time.Time) notice.Notice {
	n := j.first()
	if n.Kind == notice.Terminate || n.Kind == "" && !j.instance.MayBeSpot() && j.instance.Group != "" {
		hooks, _ := j.hooks.List(ctx, j.instance.Group) // A plan without a deadline is still of use.
		n = notice.Notice{Kind: notice.Terminate, Time: now}
		for _, h := range hooks {
			if h.Guards() {
				n.Start = drain.Earliest(n.Start, now.Add(h.Limit))
			}
		}
	}
	switch {
	case n.Kind == "":
		n = notice.Interruption(j.instance.ID, "terminate", now)
	case !n.Start.IsZero() && n.Start.Before(now):
		n.Time, n.Start = now, now.Add(n.Start.Sub(n.Time))
	}
	j.story.Learn(func(s *report.Subject) { s.Notice.Kind = n.Kind })
	return n
}
