package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/fleet"
	"lastcall/internal/kubenode"
	"lastcall/internal/record"
)

const (
	instancesPerCall = 200
	// maxTagged keeps a tagging command short enough to read.
	maxTagged = 20
)

// node is a cluster's node, and what EC2 says of it.
type node struct {
	name, instance, group string
	fleet.Owner
	// known means that EC2 has the instance.
	known, spot, paused bool
	overrides           []config.Override
}

func (n node) oursIn(cluster string) bool { return n.Ours() && n.Cluster == cluster }

// listNodes returns nil if any look-up fails, since partial data gives false findings.
func (r *run) listNodes(ctx context.Context, client *cluster.Client) (nodes []node) {
	err := scan(ctx, r, client, cluster.Nodes, func(n *corev1.Node) {
		nodes = append(nodes, node{name: n.Name, instance: kubenode.InstanceOf(n), paused: record.HasPause(n)})
	})
	if err != nil {
		r.unchecked(ctx, client.Name, "nodes", err)
		return nil
	}
	groups, err := r.groups()
	if err != nil {
		return nil
	}
	calls, callCtx := errgroup.WithContext(ctx)
	calls.SetLimit(awsCalls)
	for batch := range slices.Chunk(nodes, instancesPerCall) {
		calls.Go(func() error { return r.describe(callCtx, client.Name, batch, groups) })
	}
	if err := calls.Wait(); err != nil {
		r.unchecked(ctx, client.Name, "instances", err)
		return nil
	}
	return nodes
}

// describe fills in what EC2 says of the nodes, and keeps none of their tags.
func (r *run) describe(ctx context.Context, cluster string, nodes []node, groups map[string]fleet.Group) error {
	var ids []string
	for _, n := range nodes {
		if n.instance != "" {
			ids = append(ids, n.instance)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	instances, err := r.clients.Fleet.Instances(ctx, ids)
	for i := range nodes {
		n := &nodes[i]
		if instance, known := instances[n.instance]; known {
			_, n.overrides = r.stack.Settings.With(config.NodeReach, "instance "+instance.ID, instance.Tags)
			n.known, n.group, n.spot = true, instance.Group, instance.Lifecycle == "spot"
			n.Owner = fleet.OwnerOf(r.stack.Settings.Scope, instance.Tags, groups[instance.Group].Tags).FoundIn(cluster)
		}
	}
	return err
}

func (n node) verdict(cluster string) string {
	switch {
	case n.instance == "":
		return "not ours: its provider ID names no EC2 instance"
	case !n.known:
		return "not ours: EC2 does not have its instance in this account and region"
	case !n.Ours():
		return "not ours: " + n.WhyNot
	case n.Cluster != cluster:
		return "not ours: its tags name the cluster " + n.Cluster
	case n.NodeGroup:
		return "ours, for interruptions and maintenance: EKS does the rest"
	}
	return "ours"
}

// countNodes groups the nodes by verdict.
func countNodes(cluster string, nodes []node) []Verdict {
	names := map[string][]string{}
	for _, n := range nodes {
		verdict := n.verdict(cluster)
		names[verdict] = append(names[verdict], n.name)
	}
	return verdicts(names)
}

// judgeNodes finds the nodes that are not ours by accident. A group's missing
// tag is reported once, for the group.
func (s Stack) judgeNodes(cluster string, nodes []node) (findings []Finding) {
	alike := map[string][]node{}
	for _, n := range nodes {
		mistagged := n.known && n.Cluster != cluster && !n.SelfHandled && !n.Untagged
		if mistagged || n.Untagged && n.group == "" {
			alike[n.verdict(cluster)] = append(alike[n.verdict(cluster)], n)
		}
	}
	for _, same := range alike {
		findings = append(findings, s.judgeAlike(cluster, same))
	}
	if slices.ContainsFunc(nodes, func(n node) bool { return n.Untagged }) && !slices.ContainsFunc(nodes, node.Ours) {
		findings = append(findings, Finding{
			Severity: Error, Rule: "nothing-ours", Subject: "cluster " + cluster,
			Problem: "None of its nodes is ours, so none would be drained.",
			Fix:     "Tag them, as the findings of the rule untagged say, or set CheckTagBeforeDraining to false.",
		})
	}
	return findings
}

func (s Stack) judgeAlike(cluster string, nodes []node) Finding {
	var names, ids []string
	for _, n := range nodes {
		names, ids = append(names, n.name), append(ids, n.instance)
	}
	f := Finding{
		Severity: Warning, Rule: "wrong-cluster", Subject: count(len(nodes), "node") + ": " + some(names),
		Problem: "Each is " + nodes[0].verdict(cluster) + ".",
		Fix:     fmt.Sprintf("Make the tags name only %s, or put a key that does first in ClusterTags.", cluster),
	}
	switch n := nodes[0]; {
	case n.Untagged:
		key, value := s.lackingTag(cluster, n.Owner)
		f.Rule, f.Fix = "untagged", fmt.Sprintf("Give the instances the tag %s, and add it to their launch template.", key)
		if len(ids) > maxTagged {
			f.Fix += fmt.Sprintf(" The command does %d at a time.", maxTagged)
		}
		slices.Sort(ids)
		f.Command = s.aws(slices.Concat([]string{"ec2", "create-tags", "--tags=" + tag(key, value, ""), "--resources"}, ids[:min(len(ids), maxTagged)])...)
	case n.Cluster != "" && n.Ours():
		f.Severity = Error
		f.Problem += " A drain would look there, find no node, and let the instance go."
	}
	return f
}

// lackingTag is the next tag that an untagged instance or group needs.
func (s Stack) lackingTag(cluster string, o fleet.Owner) (key, value string) {
	if o.Cluster != "" {
		return s.Settings.ManagedTag, "true"
	}
	key, value = "kubernetes.io/cluster/"+cluster, "owned"
	for _, k := range slices.Backward(s.Settings.ClusterTags) {
		if prefix, inKey := strings.CutSuffix(k, "*"); inKey {
			return prefix + cluster, "owned"
		}
		if !strings.HasPrefix(k, "aws:") { // Only AWS can set those.
			key, value = k, cluster
		}
	}
	return key, value
}
