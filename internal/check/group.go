package check

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"lastcall/internal/fleet"
	"lastcall/internal/hook"
	"lastcall/internal/notice"
	"lastcall/internal/verify"
)

var hookName = regexp.MustCompile(`^[\w/-]+$`)

const maxHookName = 255

// group is one of a cluster's Auto Scaling groups. If it has nodes, its Owner is
// theirs, because instances may have tags that the group lacks.
type group struct {
	name string
	fleet.Owner
	// untagged is the group, or a node of it, that lacks a tag.
	untagged *fleet.Owner
	// tagged means that the group's own tags make it ours.
	tagged, balanced bool
	hooks            []hook.Hook
	hooksKnown       bool
}

func (r *run) listGroups(ctx context.Context) (map[string]fleet.Group, error) {
	callCtx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	groups, err := r.clients.Fleet.Groups(callCtx)
	r.unchecked(ctx, "", "groups", err)
	byName := map[string]fleet.Group{}
	for _, g := range groups {
		byName[g.Name] = g
	}
	return byName, err
}

// groupsOf picks the groups that name the cluster or have nodes in it.
func groupsOf(cluster string, all map[string]fleet.Group, nodes []node) (groups []*group) {
	members := map[string][]node{}
	for _, n := range nodes {
		members[n.group] = append(members[n.group], n)
	}
	for name, g := range all {
		own := members[name]
		if g.Deleting || g.Cluster != cluster && len(own) == 0 {
			continue
		}
		picked := &group{name: name, Owner: g.Owner, tagged: g.Ours(), balanced: g.Balanced}
		if len(own) > 0 {
			picked.Owner = own[max(0, slices.IndexFunc(own, node.Ours))].Owner
		}
		if i := slices.IndexFunc(own, func(n node) bool { return n.Untagged }); i >= 0 {
			picked.untagged = &own[i].Owner
		} else if len(own)+len(g.Members) == 0 && g.Untagged {
			picked.untagged = &g.Owner
		}
		// Instances that could not be seen as nodes may have the tag.
		if len(own) > 0 || len(g.Members) == 0 || !g.Untagged {
			groups = append(groups, picked)
		}
	}
	return groups
}

func (r *run) inspectGroups(ctx context.Context, cluster string, nodes []node) []Verdict {
	all, _ := r.groups() // It has reported its own failure.
	groups := groupsOf(cluster, all, nodes)
	calls, callCtx := errgroup.WithContext(ctx)
	calls.SetLimit(awsCalls)
	for _, g := range groups {
		calls.Go(func() (err error) {
			r.hookSlots <- struct{}{}
			defer func() { <-r.hookSlots }()
			callCtx, cancel := context.WithTimeout(callCtx, callTimeout)
			defer cancel()
			g.hooks, err = r.clients.Hooks.List(callCtx, g.name)
			g.hooksKnown = err == nil
			return err
		})
	}
	r.unchecked(ctx, cluster, "hooks", calls.Wait())

	names := map[string][]string{}
	for _, g := range groups {
		r.add(cluster, r.stack.judgeGroup(cluster, *g, r.clients.Hooks.Ours)...)
		r.add(cluster, r.stack.judgeSpotGroup(all[g.name], nodes)...)
		names[g.verdict()] = append(names[g.verdict()], g.name)
	}
	return verdicts(names)
}

func (g group) verdict() string {
	switch {
	case !g.Ours():
		return "not ours: " + g.WhyNot
	case g.NodeGroup:
		return "tagged; a managed node group needs no hook"
	case !g.hooksKnown:
		return "tagged; its hooks were not read"
	case slices.ContainsFunc(g.hooks, hook.Hook.Guards):
		return "tagged and hooked"
	}
	return "tagged, but not hooked"
}

func (s Stack) judgeGroup(cluster string, g group, oursByName func(string) bool) (findings []Finding) {
	if g.untagged != nil {
		key, value := s.lackingTag(cluster, *g.untagged)
		findings = append(findings, Finding{
			Severity: Warning, Rule: "untagged", Subject: "group " + g.name,
			Problem: "It is not drained, because " + g.untagged.WhyNot + ".",
			Fix:     fmt.Sprintf("Give it the tag %s. To leave it out on purpose, set %s to false.", key, s.Settings.ManagedTag),
			Command: s.aws("autoscaling", "create-or-update-tags", "--tags="+tag(key, value, g.name)),
		})
	}
	for _, h := range g.hooks {
		findings = append(findings, s.judgeHook(g, h)...)
	}
	if s.whyUnserved(g, hook.Hook{Kind: notice.Terminate}) != "" {
		return findings
	}
	if g.hooksKnown && !slices.ContainsFunc(g.hooks, hook.Hook.Guards) {
		findings = append(findings, s.unhooked(g, oursByName))
	}
	if g.balanced {
		findings = append(findings, Finding{
			Severity: Warning, Rule: "attached-balancer", Subject: "group " + g.name,
			Problem: "It has a target group or load balancer attached, so its hook event may come only after the deregistration delay.",
			Fix:     "Shorten that delay, or detach it and let a controller in the cluster register the targets.",
		})
	}
	return findings
}

func (s Stack) unhooked(g group, oursByName func(string) bool) Finding {
	f := Finding{
		Severity: Error, Rule: "no-hook", Subject: "group " + g.name,
		Problem: "It has no terminate hook of ours, so a scale-in would not wait for the drain.",
		Fix:     "Add one whose name matches HookNames.",
	}
	if s.Settings.AddHooks && g.tagged && s.DryRun == "" {
		f.Severity, f.Fix = Warning, "The sweep should add one within a minute; if not, its log line 'sweep incomplete' says why. Or add it yourself."
	}
	names := []string{"lastcall", "lastcall-terminate"}
	for _, pattern := range s.Settings.HookNames {
		names = append(names, strings.ReplaceAll(pattern, "*", ""))
	}
	for _, name := range names {
		// Putting a hook replaces any of that name.
		taken := slices.ContainsFunc(g.hooks, func(h hook.Hook) bool { return h.Name == name })
		if oursByName(name) && hookName.MatchString(name) && len(name) <= maxHookName && !taken {
			f.Command = s.putHook(g.name, name, 300)
			break
		}
	}
	return f
}

func (s Stack) judgeHook(g group, h hook.Hook) []Finding {
	f := Finding{Severity: Warning, Subject: fmt.Sprintf("hook %s of group %s", h.Name, g.name)}
	holds := fmt.Sprintf("Unless something else completes it, it holds each %s for %s and ends in %s.", map[notice.Kind]string{
		notice.Terminate: "scale-in", notice.Launch: "launch",
	}[h.Kind], h.Timeout, h.DefaultResult)
	remove := s.aws("autoscaling", "delete-lifecycle-hook", "--auto-scaling-group-name="+g.name, "--lifecycle-hook-name="+h.Name)
	switch {
	case hook.OfEKS(h.Name), !h.Ours && !g.Ours():
		return nil
	case !h.Ours:
		f.Rule, f.Problem = "foreign-hook", "It does not match HookNames. "+holds
		f.Fix, f.Command = "If nothing does, add its name to HookNames, or delete it with the command.", remove
		// Instances often complete their own launch hooks, and a target suggests a listener.
		if h.Kind == notice.Launch || h.Notifies {
			f.Severity = Note
		}
	case s.whyUnserved(g, h) != "":
		f.Rule, f.Problem = "unserved-hook", "It matches HookNames, but "+s.whyUnserved(g, h)+". "+holds
		f.Fix, f.Command = "If nothing does, change that, or delete the hook with the command.", remove
	case h.DefaultResult != "ABANDON":
		return nil
	case h.Kind == notice.Launch:
		f.Severity, f.Rule = Note, "abandon"
		f.Problem = "Its default result is ABANDON, so while Lastcall is down each new instance is terminated."
		f.Fix = "Keep that if a node must never serve unchecked. Otherwise make it CONTINUE."
	default:
		f.Rule = "abandon"
		f.Problem = "Its default result is ABANDON. A timeout would cut other hooks short and, under a retention policy, keep the instance running."
		f.Fix, f.Command = "Make it CONTINUE.", s.putHook(g.name, h.Name, int(h.Timeout.Seconds()))
	}
	return []Finding{f}
}

// whyUnserved says why a hook with one of our names is left alone, if it is.
func (s Stack) whyUnserved(g group, h hook.Hook) string {
	if !g.Ours() {
		return "the group is not ours"
	}
	return verify.Unwanted(notice.Notice{Kind: h.Kind}, g.Owner, s.Settings.Actions)
}

func (s Stack) putHook(group, name string, seconds int) string {
	return s.aws("autoscaling", "put-lifecycle-hook", "--auto-scaling-group-name="+group, "--lifecycle-hook-name="+name,
		"--lifecycle-transition=autoscaling:EC2_INSTANCE_TERMINATING", "--heartbeat-timeout="+strconv.Itoa(seconds), "--default-result=CONTINUE")
}
