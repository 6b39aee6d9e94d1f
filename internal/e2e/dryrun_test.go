package e2e

import (
	"strings"
	"testing"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

func TestClustersTagCountsThoughEKSIsSilentAtFirst(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		dryRun string
		spot   bool
	}{"dry run, hook": {"true", false}, "dry run, spot": {"true", true}, "live, hook": {"false", false}} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: c.spot})
			tagCluster(l, l.Name, map[string]string{"lastcall:dry-run": c.dryRun})
			occupy(l.Cluster, quick, node)
			lift := l.Cloud.Inject(cloud.Fault{Action: "eks:DescribeCluster", Kind: cloud.Deny})

			if c.spot {
				reclaim(l, node)
			} else {
				l.Cloud.ScaleIn(node.ID)
			}
			l.Await("the drain to look for its cluster", func() bool { return len(l.Cloud.Calls("eks:DescribeCluster")) > 2 })
			lift()

			if c.dryRun == "false" {
				wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
				wantFates(t, node, fates{kube.Clean: 1})
				return
			}
			awaitOutcome(l, node, report.Planned)
			wantFates(t, node, fates{"": 1})
			if wantMarks(t, node, ""); !c.spot {
				wantWaiting(t, l, node)
			}
		})
	}
}

func TestAddHooksFollowsTheClustersTag(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stack, tag string
		want       int
	}{"a dry run gets none": {"false", "true", 0}, "one that is cut over gets one": {"true", "false", 1}} {
		t.Run(name, func(t *testing.T) {
			l := deploy(t, lab.Options{Parameters: parameters{"AddHooks": "true", "DryRun": c.stack}})
			tagCluster(l, l.Name, map[string]string{"lastcall:dry-run": c.tag})
			l.Cloud.AddGroup(cloud.Group{Name: "bare", Tags: l.Tags()})

			if added := sweepOnce(t, l).HooksAdded; len(added) != c.want {
				t.Errorf("hooks were added to %v", added)
			}
		})
	}
}

func TestCheckNamesAClusterThatIsStillADryRun(t *testing.T) {
	l, _ := start(t, lab.Options{}, lab.NodeSpec{})
	tagCluster(l, l.Name, map[string]string{"lastcall:dry-run": "true"})

	if in := l.Function.Invoke(t.Context(), []byte(fullCheck)); !strings.Contains(string(in.Result), `"rule": "dry-run"`) {
		t.Errorf("the check does not say that nothing is drained: %s", in.Result)
	}
}
