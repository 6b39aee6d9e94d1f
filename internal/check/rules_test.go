package check

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/fleet"
	"lastcall/internal/hook"
	"lastcall/internal/notice"
)

const managed = "aws-node-termination-handler/managed"

var (
	tagged    = fleet.Tags{"kubernetes.io/cluster/prod": "owned", managed: "true"}
	unmanaged = fleet.Tags{"kubernetes.io/cluster/prod": "owned"}
	optedOut  = fleet.Tags{"kubernetes.io/cluster/prod": "owned", managed: "false"}
	nodeGroup = fleet.Tags{"eks:cluster-name": "prod", "eks:nodegroup-name": "a", managed: "true"}
)

func stack(t *testing.T, environ ...string) Stack {
	t.Helper()
	settings, err := config.Load(append([]string{"CLUSTER_NAMES=prod,staging"}, environ...))
	if err != nil {
		t.Fatal(err)
	}
	return Stack{Settings: settings, Function: "lastcall", Region: "eu-west-1"}
}

// expect compares "severity rule" of each finding, and looks for text in any.
func expect(t *testing.T, findings []Finding, want, text string) {
	t.Helper()
	var got, all []string
	for _, f := range slices.SortedFunc(slices.Values(findings), Finding.compare) {
		got, all = append(got, string(f.Severity)+" "+f.Rule), append(all, f.Subject, f.Problem, f.Fix, f.Command)
		if f.Subject == "" || f.Problem == "" || f.Fix == "" {
			t.Errorf("incomplete finding: %+v", f)
		}
	}
	if strings.Join(got, ", ") != want || !strings.Contains(strings.Join(all, "\n"), text) {
		t.Errorf("want %q with %q, got %+v", want, text, findings)
	}
}

func TestEachWayOfNotGettingInHasItsOwnAdvice(t *testing.T) {
	const endpoint = "https://prod.example"
	unauthorized, timeout := apierrors.NewUnauthorized(""), errors.New("i/o timeout")
	for name, c := range map[string]struct {
		entry              connection
		names              string
		access, want, text string
	}{
		"all is well":              {entry: connection{endpoint: endpoint}, access: signedIn},
		"a misspelt name":          {entry: connection{err: cluster.ErrNoCluster}, access: missing, want: "error no-cluster", text: "eu-west-1"},
		"gone since it was listed": {entry: connection{err: cluster.ErrNoCluster}, names: "*", access: transient, want: "note transient"},
		"being created":            {entry: connection{err: timeout, profile: cluster.Profile{Transient: true}}, access: transient, want: "note transient"},
		"EKS is silent":            {entry: connection{err: timeout}, access: undescribed, want: "error unreachable", text: "eks:DescribeCluster"},
		"packets are dropped":      {entry: connection{endpoint: endpoint, err: timeout}, access: unreachable, want: "error unreachable", text: endpoint},
		"a private endpoint": {
			entry: connection{endpoint: endpoint, err: timeout, profile: cluster.Profile{Private: true}}, access: unreachable, want: "error unreachable", text: "SecurityGroupIds",
		},
		"401 with access entries": {
			entry: connection{endpoint: endpoint, err: unauthorized}, access: unmapped, want: "error identity",
			text: "aws eks create-access-entry --cluster-name=prod --kubernetes-groups=lastcall --region=eu-west-1 --principal-arn=$(aws lambda ",
		},
		"401 with aws-auth": {
			entry: connection{endpoint: endpoint, err: unauthorized, profile: cluster.Profile{ConfigMap: true}}, access: unmapped, want: "error identity", text: "mapRoles",
		},
		"one verb is missing": {entry: connection{endpoint: endpoint, lacking: []string{"delete pods"}}, access: restricted, want: "error rbac", text: "403 to: delete pods."},
		"all are":             {entry: connection{endpoint: endpoint, lacking: make([]string, len(drainRights))}, access: restricted, want: "error rbac", text: "the group lastcall"},
		"even asking is forbidden": {
			entry: connection{endpoint: endpoint, err: apierrors.NewForbidden(schema.GroupResource{}, "", timeout)}, access: restricted, want: "error rbac", text: "403",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := stack(t)
			if c.names != "" {
				s.Settings.ClusterNames = config.List{c.names}
			}
			c.entry.name = "prod"
			access, findings := s.judgeConnection(c.entry)
			if access != c.access {
				t.Errorf("access is %q, want %q", access, c.access)
			}
			expect(t, findings, c.want, c.text)
		})
	}
}

func TestConcurrencyMustHoldAStorm(t *testing.T) {
	for name, c := range map[string]struct {
		limit      concurrency
		want, text string
	}{
		"a new account":            {limit: concurrency{limit: 10}},
		"less than that":           {limit: concurrency{limit: 5}, want: "warning concurrency", text: "--desired-value=1010"},
		"too little reserved":      {limit: concurrency{limit: 5, reserved: true}, want: "warning concurrency", text: "delete-function-concurrency"},
		"room for the sweep alone": {limit: concurrency{limit: 1, reserved: true}, want: "error concurrency"},
		"unknown":                  {limit: concurrency{err: errors.New("denied")}, want: "warning concurrency", text: "denied"},
	} {
		t.Run(name, func(t *testing.T) { expect(t, stack(t).judgeConcurrency(c.limit), c.want, c.text) })
	}
}

func nodeWith(s Stack, group string, tags fleet.Tags) node {
	return node{name: "n", instance: "i-1", group: group, known: true, Owner: fleet.OwnerOf(s.Settings.Scope, tags, nil)}
}

func TestANodeThatIsNotOursByAccidentIsAFinding(t *testing.T) {
	s := stack(t)
	for name, c := range map[string]struct {
		node                node
		verdict, want, text string
	}{
		"tagged":               {node: nodeWith(s, "", tagged), verdict: "ours"},
		"a managed node group": {node: nodeWith(s, "g", nodeGroup), verdict: "ours, for interruptions"},
		"Fargate":              {node: node{name: "n"}, verdict: "not ours: its provider ID"},
		"unknown to EC2":       {node: node{name: "n", instance: "i-1"}, verdict: "not ours: EC2 does not"},
		"Karpenter":            {node: nodeWith(s, "", fleet.Tags{"karpenter.sh/nodepool": "a"}), verdict: "not ours: Karpenter"},
		"opted out":            {node: nodeWith(s, "", optedOut), verdict: "not ours: its tag"},
		"left to its group":    {node: nodeWith(s, "g", unmanaged), verdict: "not ours: it lacks"},
		"no managed tag": {
			node: nodeWith(s, "", unmanaged), verdict: "not ours: it lacks", want: "warning untagged",
			text: "aws ec2 create-tags --tags=Key=" + managed + ",Value=true --resources i-1 --region=eu-west-1",
		},
		"no cluster tag":            {node: nodeWith(s, "", nil), verdict: "not ours: no tag", want: "warning untagged", text: "Key=kubernetes.io/cluster/prod,Value=owned"},
		"a cluster that is unknown": {node: nodeWith(s, "g", fleet.Tags{"eks:cluster-name": "dev"}), verdict: "not ours: its cluster, dev", want: "warning wrong-cluster"},
		"another of our clusters": {
			node: nodeWith(s, "g", fleet.Tags{"eks:cluster-name": "staging", managed: ""}), verdict: "not ours: its tags name the cluster staging", want: "error wrong-cluster",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := c.node.verdict("prod"); !strings.HasPrefix(got, c.verdict) {
				t.Errorf("the verdict is %q, want %q", got, c.verdict)
			}
			expect(t, s.judgeNodes("prod", []node{nodeWith(s, "", tagged), c.node}), c.want, c.text)
		})
	}
	expect(t, s.judgeNodes("prod", []node{nodeWith(s, "g", unmanaged)}), "error nothing-ours", "")
}

func TestGroupsNeedTheTagAndAHookThatSomebodyCompletes(t *testing.T) {
	terminate := func(name, result string) hook.Hook {
		return hook.Hook{Name: name, Kind: notice.Terminate, Timeout: time.Hour, DefaultResult: result}
	}
	launch := func(name, result string) hook.Hook {
		return hook.Hook{Name: name, Kind: notice.Launch, Timeout: time.Hour, DefaultResult: result}
	}
	ours, queued := terminate("lastcall", "CONTINUE"), terminate("backup", "CONTINUE")
	queued.Notifies = true
	for name, c := range map[string]struct {
		tags       fleet.Tags
		nodes      []fleet.Tags
		hooks      []hook.Hook
		balanced   bool
		env        string
		want, text string
	}{
		"tagged and hooked":         {tags: tagged, hooks: []hook.Hook{ours}},
		"tagged on its instances":   {nodes: []fleet.Tags{tagged}, hooks: []hook.Hook{ours}},
		"tagged on only some":       {nodes: []fleet.Tags{unmanaged, tagged}, hooks: []hook.Hook{ours}, want: "warning untagged"},
		"untagged":                  {tags: unmanaged, want: "warning untagged", text: "ResourceId=g,Key=" + managed + ",Value=true,PropagateAtLaunch=true"},
		"another cluster's":         {tags: fleet.Tags{"eks:cluster-name": "staging", managed: "true"}},
		"opted out":                 {tags: optedOut, hooks: []hook.Hook{terminate("backup", "ABANDON")}},
		"opted out, with our hook":  {tags: optedOut, hooks: []hook.Hook{ours}, want: "warning unserved-hook", text: "not ours"},
		"no hook":                   {tags: tagged, want: "error no-hook", text: "--lifecycle-hook-name=lastcall --"},
		"no hook yet":               {tags: tagged, env: "ADD_HOOKS=true", want: "warning no-hook"},
		"one that no sweep adds":    {nodes: []fleet.Tags{tagged}, env: "ADD_HOOKS=true", want: "error no-hook"},
		"no hook wanted":            {tags: tagged, env: "TERMINATE_ACTION=ignore"},
		"one left over":             {tags: tagged, env: "TERMINATE_ACTION=ignore", hooks: []hook.Hook{ours}, want: "warning unserved-hook"},
		"other hook names":          {tags: tagged, env: "HOOK_NAMES=drain-*", want: "error no-hook", text: "--lifecycle-hook-name=drain- "},
		"the name is taken":         {tags: tagged, hooks: []hook.Hook{launch("lastcall", "CONTINUE")}, want: "error no-hook", text: "name=lastcall-terminate"},
		"a managed node group":      {tags: nodeGroup, balanced: true, hooks: []hook.Hook{terminate("Terminate-LC-Hook", "CONTINUE")}},
		"our hook on one":           {tags: nodeGroup, hooks: []hook.Hook{ours}, want: "warning unserved-hook"},
		"a foreign hook":            {tags: tagged, hooks: []hook.Hook{ours, terminate("old", "ABANDON")}, want: "warning foreign-hook", text: "each scale-in for 1h0m0s"},
		"one with a listener":       {tags: tagged, hooks: []hook.Hook{ours, queued}, want: "note foreign-hook"},
		"a foreign launch hook":     {tags: tagged, hooks: []hook.Hook{ours, launch("boot", "ABANDON")}, want: "note foreign-hook"},
		"launch hooks left alone":   {tags: tagged, env: "LAUNCH_WAIT=0s", hooks: []hook.Hook{ours, launch("lastcall-up", "CONTINUE")}, want: "warning unserved-hook"},
		"ABANDON keeps the timeout": {tags: tagged, hooks: []hook.Hook{terminate("lastcall", "ABANDON")}, want: "warning abandon", text: "=3600 --default-result=CONTINUE"},
		"ABANDON at launch":         {tags: tagged, hooks: []hook.Hook{ours, launch("lastcall-up", "ABANDON")}, want: "note abandon"},
		"an attached target group":  {tags: tagged, balanced: true, hooks: []hook.Hook{ours}, want: "warning attached-balancer", text: "only after the deregistration delay"},
	} {
		t.Run(name, func(t *testing.T) {
			s := stack(t, c.env)
			isOurs := hook.New(aws.Config{}, s.Settings.HookNames).Ours
			var nodes []node
			for _, tags := range c.nodes {
				nodes = append(nodes, nodeWith(s, "g", tags))
			}
			all := map[string]fleet.Group{"g": {Owner: fleet.OwnerOf(s.Settings.Scope, nil, c.tags), Balanced: c.balanced}}
			var findings []Finding
			for _, g := range groupsOf("prod", all, nodes) {
				for _, h := range c.hooks {
					h.Ours = isOurs(h.Name)
					g.hooks = append(g.hooks, h)
				}
				g.hooksKnown = true
				findings = append(findings, s.judgeGroup("prod", *g, isOurs)...)
			}
			expect(t, findings, c.want, c.text)
		})
	}
}

func TestAGroupIsNotBlamedForWhatCouldNotBeSeen(t *testing.T) {
	s := stack(t)
	all := map[string]fleet.Group{
		"its instances may be tagged": {Owner: fleet.OwnerOf(s.Settings.Scope, nil, unmanaged), Members: map[string]fleet.Member{"i-1": {}}},
		"being deleted":               {Owner: fleet.OwnerOf(s.Settings.Scope, nil, tagged), Deleting: true},
		"its hooks were not read":     {Owner: fleet.OwnerOf(s.Settings.Scope, nil, tagged)},
	}
	groups := groupsOf("prod", all, nil)
	if len(groups) != 1 {
		t.Fatalf("picked %d groups, want the last alone", len(groups))
	}
	expect(t, s.judgeGroup("prod", *groups[0], nil), "", "")
}
