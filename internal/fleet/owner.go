package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lastcall/internal/config"
)

const groupTag = "aws:autoscaling:groupName"

// Tags are those of an instance or a group.
type Tags map[string]string

// Owner says whether something is ours to drain.
type Owner struct {
	// Cluster is set if it belongs to a cluster that this stack serves.
	Cluster string
	// Candidates are the served ones among several clusters that the tags name, and
	// Elsewhere means that they name others too. The node's provider ID settles it.
	Candidates []string
	Elsewhere  bool
	// WhyNot is empty if it is ours.
	WhyNot string
	// NodeGroup marks an EKS managed node group, which scales and updates by itself.
	NodeGroup bool
	// Untagged means that a missing tag is why not, so a group's could still make it ours.
	Untagged bool
	// OptedOut means that its managed tag is false.
	OptedOut bool
	// SelfHandled means that Karpenter or Auto Mode is why not.
	SelfHandled bool
}

func (o Owner) Ours() bool { return o.Cluster != "" && o.WhyNot == "" }

// FoundIn is the owner of an instance whose node has been found in the cluster.
func (o Owner) FoundIn(cluster string) Owner {
	if slices.Contains(o.Candidates, cluster) {
		o.Cluster, o.Candidates, o.Elsewhere = cluster, nil, false
	}
	return o
}

// OwnerOf judges by an instance's tags and its group's. The instance's win.
func OwnerOf(scope config.Scope, instance, group Tags) Owner {
	tags := Tags{}
	maps.Copy(tags, group)
	maps.Copy(tags, instance)

	o := Owner{NodeGroup: tags.has("eks:nodegroup-name")}
	clusters := instance.clusters(scope.ClusterTags)
	if len(clusters) == 0 {
		clusters = group.clusters(scope.ClusterTags)
	}
	served := slices.DeleteFunc(slices.Clone(clusters), func(name string) bool { return !scope.Serves(name) })
	if len(served) > 0 {
		o.Cluster = served[0]
	}
	if len(clusters) > 1 {
		o.Candidates, o.Elsewhere = served, len(served) < len(clusters)
	}
	managed, tagged := tags[scope.ManagedTag]

	switch {
	case tags.has("karpenter.sh/nodepool", "karpenter.sh/nodeclaim", "karpenter.sh/provisioner-name", "eks:eks-cluster-name"):
		o.WhyNot, o.SelfHandled = "Karpenter or EKS Auto Mode handles it", true
	case len(clusters) == 0:
		o.WhyNot, o.Untagged = "no tag names its cluster", true
	case len(served) == 0:
		o.WhyNot = fmt.Sprintf("its cluster, %s, is not in ClusterNames", clusters[0])
	case !scope.CheckTagBeforeDraining:
	case !tagged:
		o.WhyNot, o.Untagged = "it lacks the tag "+scope.ManagedTag, true
	case isFalse(managed):
		o.WhyNot, o.OptedOut = fmt.Sprintf("its tag %s is false", scope.ManagedTag), o.Cluster != ""
	}
	return o
}

func isFalse(value string) bool { return strings.EqualFold(strings.TrimSpace(value), "false") }

// group names the one that an instance is in, or that Lastcall detached it from.
func (t Tags) group() string { return cmp.Or(t[groupTag], t[detachedTag]) }

func (t Tags) has(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { _, ok := t[key]; return ok })
}

// clusters returns the names that the first key in use gives.
func (t Tags) clusters(keys []string) []string {
	for _, key := range keys {
		prefix, inKey := strings.CutSuffix(key, "*")
		if name := strings.TrimSpace(t[key]); name != "" && !inKey {
			return []string{name}
		}
		var names []string
		for tag := range t {
			if name, ok := strings.CutPrefix(tag, prefix); ok && inKey && name != "" {
				names = append(names, name)
			}
		}
		if len(names) > 0 {
			return slices.Sorted(slices.Values(names))
		}
	}
	return nil
}
