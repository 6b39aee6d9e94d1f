package e2e

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
	"lastcall/internal/lab/lambda"
	"lastcall/internal/report"
)

func spotWarning(node *lab.Node, given time.Time) string {
	return fmt.Sprintf(`{"source":"aws.ec2","detail-type":"EC2 Spot Instance Interruption Warning","account":"123456789012","region":"us-east-1",
		"time":%q,"detail":{"instance-id":%q,"instance-action":"terminate"}}`, given.UTC().Format(time.RFC3339), node.ID)
}

func TestUnusableEventGetsOneLineAndNoRetry(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	payloads := []string{
		``, `not json`, `{}`, `{"Event":"autoscaling:TEST_NOTIFICATION"}`,
		strings.Replace(spotWarning(node, time.Now()), "us-east-1", "eu-west-1", 1),
		strings.Replace(spotWarning(node, time.Now()), "123456789012", "210987654321", 1),
	}
	for _, payload := range payloads {
		if result := l.Invoke(payload); result["outcome"] != "ignored" || result["reason"] == "" {
			t.Errorf("%s: %v", payload, result)
		}
	}
	if lines, calls := l.Logged("event ignored"), l.Cloud.Calls("*"); len(lines) != len(payloads) || len(calls) > 0 {
		t.Errorf("%d lines and %v", len(lines), calls)
	}
}

func TestBadSettingStopsStartUp(t *testing.T) {
	t.Parallel()
	l := labtest.New(t, lab.Options{Env: []string{"TAINT_EFFECT=Sometimes"}})
	in := l.Function.Invoke(t.Context(), []byte(`{}`))
	if lines := l.Logged("cannot start"); !errors.Is(in.Err, lambda.ErrInit) || len(lines) != 1 || !strings.Contains(lines[0].Field("error"), "TAINT_EFFECT") {
		t.Errorf("got %v and %v", in.Err, lines)
	}
}

func TestInstanceThatIsNotOursIsLeftAlone(t *testing.T) {
	t.Parallel()
	l := labtest.New(t, lab.Options{})
	l.Cloud.AddGroup(cloud.Group{Name: "theirs", Hooks: []cloud.Hook{{Name: "lastcall"}}})
	l.AddGroup("eks", cloud.Hook{Name: "lastcall"})
	for _, spec := range []lab.NodeSpec{
		{Group: "theirs", Unmanaged: true},
		{Group: "eks", Tags: map[string]string{lab.ManagedTag: "false"}},
		{Group: "eks", Tags: map[string]string{"karpenter.sh/nodepool": "default"}},
		{Group: "eks", Tags: map[string]string{"eks:nodegroup-name": "managed"}},
	} {
		node := l.AddNode(spec)
		l.Cloud.ScaleIn(node.ID)
		awaitOutcome(l, node, report.Ignored)
	}
	l.Invoke(`{"lastcall":"sweep"}`)
	wantNoWrites(t, l)
}

func TestPlanChangesNothing(t *testing.T) {
	t.Parallel()
	sample, err := os.ReadFile(lab.Path("events", "plan.json"))
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		options lab.Options
		ask     func(*lab.Lab, *lab.Node)
		reason  string
	}{
		"in a dry run": {lab.Options{Parameters: parameters{"DryRun": "true", "AddHooks": "true"}}, func(l *lab.Lab, node *lab.Node) {
			l.Cloud.ScaleIn(node.ID)
			l.Invoke(`{"lastcall":"sweep"}`)
		}, "DryRun is true"},
		"on request": {lab.Options{}, func(l *lab.Lab, node *lab.Node) {
			l.Invoke(strings.Replace(string(sample), "i-0123456789abcdef0", node.ID, 1))
		}, "a plan was asked for"},
		"for a replay": {lab.Options{}, func(l *lab.Lab, node *lab.Node) { l.Invoke(spotWarning(node, time.Now().Add(-time.Hour))) }, "a replay"},
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, c.options, lab.NodeSpec{Spot: true})
			l.Run(blocked("db", node), kube.Workload{Name: "agent", Kind: kube.DaemonSet})

			c.ask(l, node)

			r := awaitOutcome(l, node, report.Planned)
			if len(r.Plan) != 2 || !r.DryRun || !strings.Contains(r.Reason, c.reason) {
				t.Fatalf("got %+v", r)
			}
			if db := r.Plan[0]; db.Tier != 1 || db.GraceSeconds != 2 || db.Budget != l.Namespace+"/db" || db.Blocked == "" || db.LastCall.Before(time.Now()) {
				t.Errorf("got %+v", db)
			}
			l.AwaitIdle(1)
			wantNoWrites(t, l)
		})
	}
}

func TestOwnTagsStillOptOutWhileDescribeInstancesIsDown(t *testing.T) {
	l, ours := start(t, lab.Options{}, lab.NodeSpec{})
	optedOut := l.AddNode(lab.NodeSpec{Group: "workers", Tags: map[string]string{lab.ManagedTag: "false"}})
	l.Cloud.Intercept(func(cloud.Event, func()) {})
	l.Cloud.Inject(cloud.Fault{Action: "ec2:DescribeInstances", Kind: cloud.Deny})
	l.Cloud.Inject(cloud.Fault{Action: "eks:ListClusters", Kind: cloud.Deny})
	l.Cloud.ScaleIn(ours.ID)
	l.Cloud.ScaleIn(optedOut.ID)

	l.Invoke(`{"lastcall":"sweep"}`)

	if awaitCompleted(t, ours); len(l.Cloud.Actions(optedOut.ID)[0].Heartbeats) > 0 || marks(optedOut) != "" {
		t.Errorf("the instance that opted out has %+v", l.Cloud.Actions(optedOut.ID))
	}
}
