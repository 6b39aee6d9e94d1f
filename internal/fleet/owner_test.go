package fleet

import (
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"lastcall/internal/config"
)

func TestOwnership(t *testing.T) {
	const managed, owned = "aws-node-termination-handler/managed", "kubernetes.io/cluster/demo"
	for _, c := range []struct {
		name            string
		setting         string
		instance, group Tags
		whyNot          string
	}{
		{"tagged with any value", "", Tags{owned: "owned", managed: ""}, nil, ""},
		{"tagged through its group", "", Tags{"aws:eks:cluster-name": "demo"}, Tags{managed: "true"}, ""},
		{"untagged", "", Tags{owned: "owned"}, nil, "lacks the tag"},
		{"untagged, with the check off", "CHECK_TAG_BEFORE_DRAINING=false", Tags{owned: "owned"}, nil, ""},
		{"opted out against its group", "", Tags{owned: "owned", managed: " False"}, Tags{managed: "true"}, "is false"},
		{"of another cluster, whatever its group says", "", Tags{"eks:cluster-name": "other", managed: ""}, Tags{owned: "owned"}, "not in ClusterNames"},
		{"of any cluster", "CLUSTER_NAMES=*", Tags{"eks:cluster-name": "other", managed: ""}, nil, ""},
		{"of no cluster", "CLUSTER_NAMES=*", Tags{managed: ""}, nil, "no tag names its cluster"},
		{"of two clusters", "", Tags{owned: "owned", "kubernetes.io/cluster/other": "shared", managed: ""}, nil, ""},
		{"Karpenter's", "", Tags{owned: "owned", managed: "", "karpenter.sh/nodepool": "p"}, nil, "Karpenter"},
		{"Auto Mode's", "CHECK_TAG_BEFORE_DRAINING=false", Tags{owned: "owned", "eks:eks-cluster-name": "demo"}, nil, "Auto Mode"},
	} {
		s, err := config.Load([]string{"CLUSTER_NAMES=demo", c.setting})
		o := OwnerOf(s.Scope, c.instance, c.group)
		if err != nil || o.Ours() != (c.whyNot == "") || !strings.Contains(o.WhyNot, c.whyNot) {
			t.Errorf("%s: got %+v, %v; want %q", c.name, o, err, c.whyNot)
		}
	}
}

func TestInstanceThatMayHaveHibernatedCountsAsSuch(t *testing.T) {
	for _, c := range []struct {
		reason     string
		able, want bool
	}{
		{"Client.UserInitiatedHibernate", true, true},
		{"Server.SpotInstanceShutdown", true, true},
		{"Client.UserInitiatedShutdown", true, false},
		{"Server.SpotInstanceShutdown", false, false},
	} {
		i := types.Instance{StateReason: &types.StateReason{Code: &c.reason}, HibernationOptions: &types.HibernationOptions{Configured: &c.able}}
		if hibernated(i) != c.want {
			t.Errorf("%+v: got %t", c, !c.want)
		}
	}
}
