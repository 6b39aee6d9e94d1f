package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"

	"lastcall/internal/lab"
	"lastcall/internal/lab/child"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

// metadata is an instance's IMDSv2, on loopback.
type metadata struct{ paths sync.Map }

func (m *metadata) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const ttl = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	body, found := m.paths.Load(r.URL.Path)
	switch {
	case r.Method == http.MethodPut:
		w.Header().Set(ttl, r.Header.Get(ttl))
		_, _ = io.WriteString(w, "token")
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != "token":
		w.WriteHeader(http.StatusUnauthorized)
	case found:
		_, _ = fmt.Fprint(w, body)
	default:
		http.NotFound(w, r)
	}
}

func (m *metadata) set(path, body string) { m.paths.Store("/latest/meta-data/"+path, body) }

func (m *metadata) interrupt(deadline time.Time) {
	m.set("spot/instance-action", fmt.Sprintf(`{"action":"terminate","time":%q}`, deadline.UTC().Format(time.RFC3339)))
}

// roleOf is the session of a node's role, which has the template's policy for shims.
func roleOf(t *testing.T, l *lab.Lab, node *lab.Node) cloud.Principal {
	t.Helper()
	role, err := l.Cloud.AddNodePrincipal("node", node.ID, l.Stack.ShimPolicy)
	if err != nil {
		t.Fatal(err)
	}
	return role
}

// runShim starts the shim's binary with a role, and an IMDS that describes node.
func runShim(t *testing.T, l *lab.Lab, role cloud.Principal, node *lab.Node) *metadata {
	t.Helper()
	m := &metadata{}
	m.set("services/partition", "aws")
	m.paths.Store("/latest/dynamic/instance-identity/document",
		fmt.Sprintf(`{"instanceId":%q,"accountId":%q,"region":%q}`, node.ID, l.Cloud.Account(), l.Cloud.Region()))
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)

	var log strings.Builder
	cmd := exec.Command(lab.Program("imds-shim"))
	cmd.Env, cmd.Stdout, cmd.Stderr = append(l.Cloud.Env(role), "INSTANCE_METADATA_URL="+server.URL), &log, &log
	shim, err := child.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if shim.Stop(syscall.SIGTERM); t.Failed() {
			t.Log(log.String())
		}
	})
	return m
}

func TestShimAndEC2TogetherMakeOneDrain(t *testing.T) {
	l := deploy(t, lab.Options{})
	node := l.AddNode(lab.NodeSpec{Spot: true})
	occupy(l.Cluster, 2*time.Second, node)
	imds := runShim(t, l, roleOf(t, l, node), node)

	imds.interrupt(l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0))

	l.AwaitIdle(2)
	wantOneDrain(t, l, node)
	wantFates(t, node, fates{kube.Clean: 1})
	wantMarks(t, node, "cordon excluded record spot-itn")
	if reports := l.Cloud.Calls("events:PutEvents"); len(reports) != 1 {
		t.Errorf("the shim sent %v", reports)
	}
}

func TestShimStandsInForALostWarningOnceEC2ConfirmsIt(t *testing.T) {
	l := deploy(t, lab.Options{})
	node := l.AddNode(lab.NodeSpec{Spot: true})
	l.Run(blocked("db", node))
	imds := runShim(t, l, roleOf(t, l, node), node)
	l.Cloud.Inject(cloud.Fault{Action: "events:PutEvents", Kind: cloud.FailEntry, Times: 2})

	dropEvents(l)
	deadline := l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 22*time.Second)
	l.Cloud.Intercept(nil)
	imds.interrupt(deadline)

	if r := awaitOutcome(l, node, report.Forced); r.Pods.Overridden != 1 || !r.Times.Deadline.Equal(deadline) {
		t.Errorf("the result is %+v with %+v", r, r.Pods)
	}
	wantFates(t, node, fates{kube.Clean: 1})
}

func TestUnconfirmedReportOverridesNoBudgetAndIsUndone(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Run(blocked("db", node))
	deadline := time.Now().Add(15 * time.Second).Truncate(time.Second)

	runShim(t, l, roleOf(t, l, node), node).interrupt(deadline)

	awaitBlocked(l)
	l.Await("the deadline", func() bool { return time.Now().After(deadline.Add(time.Second)) })
	wantMarks(t, node, "cordon excluded record spot-itn")
	age(t, l, node, time.Minute)
	sweepUntil(t, l, node, "")
	wantFates(t, node, fates{"": 1})
}

func TestShimsOtherNoticesReachTheFunction(t *testing.T) {
	l, node := start(t, lab.Options{Transition: lingering}, lab.NodeSpec{Spot: true})
	imds := runShim(t, l, roleOf(t, l, node), node)
	l.Cloud.Intercept(func(e cloud.Event, deliver func()) {
		if e.Source == "lastcall.imds-shim" {
			deliver()
		}
	})

	imds.set("events/recommendations/rebalance", fmt.Sprintf(`{"noticeTime":%q}`, time.Now().UTC().Format(time.RFC3339)))
	awaitOutcome(l, node, report.Announced)

	imds.set("events/maintenance/scheduled", fmt.Sprintf(`[{"EventId":"instance-event-0d59937288b749b32","Code":"system-reboot","State":"active","NotBefore":%q}]`,
		time.Now().UTC().Add(30*time.Minute).Format("2 Jan 2006 15:04:05 GMT")))
	awaitMarks(l, node, drainedForMaintenance)
	imds.set("events/maintenance/scheduled", "[]")
	awaitMarks(l, node, "record")

	occupy(l.Cluster, quick, node)
	l.Cloud.ScaleIn(node.ID)
	imds.set("autoscaling/target-lifecycle-state", "Terminated")
	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
}

func TestOneNodeCannotGetAnotherDrained(t *testing.T) {
	l := deploy(t, lab.Options{})
	sender, other := l.AddNode(lab.NodeSpec{Spot: true}), l.AddNode(lab.NodeSpec{Spot: true})
	role, deadline := roleOf(t, l, sender), time.Now().Add(2*time.Minute)

	runShim(t, l, role, other).interrupt(deadline)
	l.Await("IAM to refuse the report", func() bool {
		return slices.ContainsFunc(l.Cloud.Calls("events:PutEvents"), func(c cloud.Call) bool { return c.Denied })
	})

	// IAM cannot see these fields, so the function must not believe them.
	_, err := eventbridge.NewFromConfig(l.Cloud.Config(role)).PutEvents(t.Context(), &eventbridge.PutEventsInput{Entries: []types.PutEventsRequestEntry{{
		Source: new("lastcall.imds-shim"), DetailType: new(l.Cloud.ARN("ec2", "instance/"+sender.ID)),
		Resources: []string{l.Cloud.ARN("ec2", "instance/"+other.ID)},
		Detail: new(fmt.Sprintf(`{"version":1,"kind":"spot","action":"terminate","time":%q,"instance":%[2]q,"instance-id":%[2]q}`,
			deadline.UTC().Format(time.RFC3339), other.ID)),
	}}})
	if err != nil {
		t.Fatal(err)
	}

	awaitOutcome(l, sender, report.Drained)
	if wantMarks(t, other, ""); len(results(l, other)) > 0 {
		t.Errorf("the function answered %+v", results(l, other))
	}
}
