package check

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"lastcall/internal/config"
	"lastcall/internal/record"
)

// inspectTags looks at the overrides on the cluster, its groups and its instances.
func (r *run) inspectTags(ctx context.Context, cluster string, nodes []node) {
	ask, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	tags, err := r.clients.Clusters.Tags(ask, cluster, callTimeout)
	r.unchecked(ctx, cluster, "tags", err)
	_, overrides := r.stack.Settings.With(config.NodeReach, "cluster "+cluster, tags)
	groups, _ := r.groups() // It has reported its own failure.
	for _, g := range groups {
		if g.Cluster == cluster {
			_, more := r.stack.Settings.With(config.NodeReach, "group "+g.Name, g.Tags)
			overrides = append(overrides, more...)
		}
	}
	for _, n := range nodes {
		overrides = append(overrides, n.overrides...)
	}
	r.add(cluster, judgeOverrides(overrides)...)
	r.add(cluster, judgePauses(cluster, nodes)...)
}

// judgePauses finds the nodes whose annotation would hold up their next drain.
func judgePauses(cluster string, nodes []node) []Finding {
	var names []string
	for _, n := range nodes {
		if n.paused && n.oursIn(cluster) {
			names = append(names, n.name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []Finding{{
		Severity: Warning, Rule: "paused", Subject: count(len(names), "node") + ": " + some(names),
		Problem: "The annotation " + record.PauseAnnotation + " pauses the drains of each.",
		Fix:     "Run lastcall resume for each, when that is no longer wanted.",
	}}
}

// judgeOverrides tells of each fault once, with the first thing that has it.
func judgeOverrides(overrides []config.Override) (findings []Finding) {
	seen := map[[2]string]bool{}
	for _, o := range overrides {
		f := Finding{Severity: Warning, Subject: o.From}
		switch {
		case seen[[2]string{o.Key, o.Value}]:
			continue
		case o.Problem != "":
			f.Rule, f.Problem = "bad-override", fmt.Sprintf("Its %s has no effect: %s.", o.Key, o.Problem)
			f.Fix = "Correct or remove it. The wider setting applies meanwhile."
		case o.Setting == "DryRun" && isTrue(o):
			f.Severity, f.Rule, f.Problem = Note, "dry-run", "It is a dry run, so none of its nodes is drained and no hook completed."
			f.Fix = "Set the tag " + o.Key + " to false when you are ready."
		case o.Setting == "Pause" && isTrue(o):
			f.Rule, f.Problem, f.Fix = "paused", "Its drains are paused.", "Remove the tag "+o.Key+" when that is no longer wanted."
		default:
			continue
		}
		findings, seen[[2]string{o.Key, o.Value}] = append(findings, f), true
	}
	return findings
}

func isTrue(o config.Override) bool {
	on, _ := strconv.ParseBool(strings.ToLower(strings.TrimSpace(o.Value))) // A bad value has a Problem.
	return on
}
