package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
	"lastcall/internal/operate/wire"
)

// shell runs the lastcall binary with no environment but env.
type shell struct {
	t   *testing.T
	env []string
}

// twoClusters has the clusters blue and green, each with a node for pods to move to.
func twoClusters(t *testing.T) (l *lab.Lab, green *lab.Cluster, sh shell) {
	l = deploy(t, lab.Options{Cluster: "blue"})
	green = l.AddCluster("green")
	l.AddNode(lab.NodeSpec{})
	green.AddNode(lab.NodeSpec{})
	return l, green, shell{t, l.Cloud.Env(l.Operator())}
}

// start returns a function that waits for the command, requires its exit code and a match
// of each pattern in what it printed, and returns its standard output.
func (sh shell) start(line string) func(code int, patterns ...string) string {
	sh.t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(sh.t.Context(), lab.Program("lastcall"), strings.Fields(line)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append([]string{"AWS_EC2_METADATA_DISABLED=true", "HOME=" + sh.t.TempDir()}, sh.env...), &stdout, &stderr
	if err := cmd.Start(); err != nil {
		sh.t.Fatal(err)
	}
	return func(code int, patterns ...string) string {
		sh.t.Helper()
		err := cmd.Wait()
		all := stderr.String() + stdout.String()
		sh.t.Logf("$ lastcall %s\n%.2000s", line, all)
		if cmd.ProcessState.ExitCode() != code {
			sh.t.Fatalf("lastcall %s: %v, want exit status %d", line, err, code)
		}
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(all) {
				sh.t.Errorf("lastcall %s printed no %q", line, pattern)
			}
		}
		return stdout.String()
	}
}

func (sh shell) run(line string, code int, patterns ...string) string {
	sh.t.Helper()
	return sh.start(line)(code, patterns...)
}

// awaitStatus asks the function as the command does.
func awaitStatus(t *testing.T, l *lab.Lab, node *lab.Node, what string, done func(wire.Drain) bool) {
	l.Await(what, func() bool {
		var status wire.Status
		in := l.Function.Invoke(t.Context(), fmt.Appendf(nil, `{"lastcall":"status","instance":%q}`, node.ID))
		return json.Unmarshal(in.Result, &status) == nil && len(status.Drains) == 1 && done(status.Drains[0])
	})
}

func TestCommandDrainsShowsAndUndoesInTwoClusters(t *testing.T) {
	l, green, sh := twoClusters(t)
	manual, spot := l.AddNode(lab.NodeSpec{}), green.AddNode(lab.NodeSpec{Spot: true})
	l.Run(blocked("db", manual))
	green.Run(blocked("web", spot))
	sh.run("status", 0, "No drains in 2 clusters")
	sh.run("plan "+manual.Name, 0, manual.ID+`\) in blue`, `/db-.* blocked: `)
	sh.run("plan "+spot.ID, 0, `Notice: +spot`, `/web-.* in 1m.* blocked: `)
	wantNoWrites(t, l)

	following := sh.start("drain " + manual.Name)
	awaitStatus(t, l, manual, "a blocked drain", func(d wire.Drain) bool { return d.PodsLeft == 1 && strings.Contains(d.Waiting, "/db") })
	l.Cloud.InterruptSpot(spot.ID, cloud.SpotTerminate, 0)
	awaitStatus(t, l, spot, "a spot drain", func(d wire.Drain) bool { return d.PodsLeft == 1 })
	sh.run("status", 0, `green +`+spot.Name+` +`+spot.ID+` +spot +draining +in \S+ +1 .*\nblue +`+manual.Name+` +\S+ +manual +draining +- +1 .*/db`)
	sh.run("undo "+spot.Name, 3, "only a drain by hand")
	unblock(t, l, "db")
	following(0, "draining, 1 pod left", "in blue: drained")
	wantFates(t, manual, fates{kube.Clean: 1})

	sh.run("undo "+manual.Name+" -o json", 0, `"outcome": "done"`)
	wantMarks(t, manual, "")
	sh.run("undo "+manual.Name, 3, "no drain to undo")

	if err := green.Client.PolicyV1().PodDisruptionBudgets(green.Namespace).Delete(t.Context(), "web", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	l.Await("both summaries", func() bool { return len(l.Logged(wire.FinishedMessage)) == 2 })
	instance := l.Cloud.Instance(spot.ID)
	sh.run("history", 0, "2 drains", `manual +1 +1 `, `spot +1 +1 `, instance.Type+` +2 +2 `, instance.Zone, `blue/\S+/Deployment/db +1 +1 `, `green/\S+/Deployment/web +1 +1 `)
	sh.run("history --cluster blue --by cause -o json", 0, `"cause": \[\s+\{\s+"name": "manual",[^{]+\]`)
	sh.run("history --since 2d --until 1d", 0, "0 drains")
}

func TestCommandPausesAndResumes(t *testing.T) {
	l, green, sh := twoClusters(t)
	node := green.AddNode(lab.NodeSpec{})
	occupy(green, quick, node)

	sh.run("pause "+node.Name, 0, "in green: the node is paused")
	sh.run("check", 0, `WARNING paused: green, 1 node: `+regexp.QuoteMeta(node.Name))
	sh.run("drain --wait 0 "+node.ID, 0, "the drain is starting")
	awaitStatus(t, l, node, "a paused drain", func(d wire.Drain) bool { return d.State == wire.Paused })
	sh.run("status --cluster green", 0, `manual +paused`)
	sh.run("drain --wait 1s "+node.ID, 3, "the function carries on")
	wantFates(t, node, fates{"": 1})

	sh.run("resume "+node.Name, 0, "pause is lifted")
	awaitStatus(t, l, node, "the drain's end", func(d wire.Drain) bool { return d.State == wire.Drained })
	wantFates(t, node, fates{kube.Clean: 1})
}

func TestCommandFailsIfTheDrainLeavesAPodBehind(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"DeleteLocalData": "false"}}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "cache", Kind: kube.BarePods, On: node.Name, Stop: quick, EditPod: withLocalData})
	sh := shell{t, l.Cloud.Env(l.Operator())}

	sh.run("drain "+node.Name, 3, "left 1 pod on the node")
	sh.run("status", 0, `manual +incomplete +- +1`)

	if err := l.Client.CoreV1().Pods(l.Namespace).Delete(t.Context(), "cache-0", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	sh.run("drain "+node.Name, 0, "drained")
}

func TestCommandDoesNotReportAnEarlierDrainsSuccess(t *testing.T) {
	t.Parallel()
	for name, recordon := range map[string]bool{"uncordoned": false, "uncordoned and cordoned again": true} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{}, lab.NodeSpec{})
			sh := shell{t, l.Cloud.Env(l.Operator())}
			sh.run("drain "+node.Name, 0, "drained")
			patchNode(t, l, node, `{"spec":{"unschedulable":false}}`)
			occupy(l.Cluster, 3*time.Second, node)
			if recordon {
				patchNode(t, l, node, `{"spec":{"unschedulable":true}}`)
			}

			sh.run("drain "+node.Name, 0, "drained")

			wantFates(t, node, fates{kube.Clean: 1})
		})
	}
}

func TestCommandRefusesWhatIsNotOursAndReportsABrokenCluster(t *testing.T) {
	l, green, sh := twoClusters(t)
	stranger, ours := l.AddNode(lab.NodeSpec{Unmanaged: true}), l.AddNode(lab.NodeSpec{})
	for _, command := range []string{"drain", "undo", "pause", "resume"} {
		sh.run(command+" "+stranger.Name, 3, "not ours: it lacks the tag")
	}
	sh.run("drain nowhere", 3, "not an EC2 node")
	sh.run("drain i-0123", 3, "not an EC2 node")
	sh.run("status --cluster red", 3, "no stack serves")
	sh.run("status --stack other", 1, "AccessDenied")
	if got := l.Invoke(fmt.Sprintf(`{"lastcall":"pause","instance":%q,"node":%q}`, ours.ID, stranger.Name)); got["outcome"] != wire.Refused {
		t.Errorf("a node that claims another's instance got %v", got)
	}
	wantNoWrites(t, l)
	sh.run("check", 0, `blue +signed`, `green +signed`)

	sh.run("drain "+ours.Name, 0)
	green.Proxy.Inject(kube.Fault{Code: http.StatusUnauthorized})
	sh.run("status", 1, `blue .* drained`, `lastcall: us-east-1/green: `)
	sh.run("check", 3, `ERROR .*green`)
	sh.run("undo "+ours.Name, 1, "may have that name too")
	sh.run("undo --cluster blue "+ours.Name, 0)
}

func TestCommandAsksSeveralProfilesAndRefusesAmbiguousNames(t *testing.T) {
	live := deploy(t, lab.Options{Cluster: "blue"})
	dry := labtest.New(t, lab.Options{Cluster: "green", Parameters: parameters{"DryRun": "true"}})
	var config []byte
	for name, l := range map[string]*lab.Lab{"live": live, "dry": dry} {
		keys := l.Operator().Credentials
		config = fmt.Appendf(config, "[profile %s]\nregion=%s\nendpoint_url=%s\naws_access_key_id=%s\naws_secret_access_key=%s\n",
			name, l.Cloud.Region(), l.Cloud.URL(), keys.AccessKeyID, keys.SecretAccessKey)
	}
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, config, 0o600); err != nil {
		t.Fatal(err)
	}
	sh := shell{t, []string{"AWS_CONFIG_FILE=" + path}}

	built := strings.Fields(sh.run("version --client", 0))[1]
	deployed := fmt.Sprint(live.Invoke(`{"lastcall":"check"}`)["version"])
	sh.run("version --profile live,dry", 0, `command +`+regexp.QuoteMeta(built), `live/us-east-1 +`+regexp.QuoteMeta(deployed)+`\n`, `dry/us-east-1 .*a dry run`)
	if logged := live.Logged("check finished")[0].Field("version"); logged != deployed {
		t.Errorf("the log has the version %q, and the check %q", logged, deployed)
	}
	sh.run("status --profile live,typo --region us-east-1,eu-west-1 -o json", 1, `"region": "eu-west-1"`, `"clusters": 1`, `lastcall: typo/us-east-1: `)

	node := dry.AddNode(lab.NodeSpec{})
	for _, command := range []string{"drain", "pause"} {
		sh.run(command+" --profile live,dry "+node.Name, 3, "dry run")
	}
	wantNoWrites(t, dry)
	node = dry.AddNode(lab.NodeSpec{Tags: map[string]string{"lastcall:dry-run": "false", "lastcall:colour": "red"}})
	sh.run("plan --settings --profile dry "+node.Name, 0, `DryRun +false +.*instance`, `Ignored: +lastcall:colour=red`)
	sh.run("drain --profile live,dry "+node.Name, 0, "in dry/us-east-1/green: drained")

	// Without a proxy, each cluster on the control plane has every node.
	direct := labtest.New(t, lab.Options{Cluster: "blue", Direct: true})
	node = direct.AddCluster("green").AddNode(lab.NodeSpec{})
	sh = shell{t, direct.Cloud.Env(direct.Operator())}
	sh.run("pause "+node.Name, 3, "ambiguous", "in blue", "in green")
	sh.run("pause --cluster blue "+node.Name, 3, "of the cluster green")
	sh.run("pause --cluster green "+node.Name, 0, node.ID)
}

func TestCommandMigratesAndCompletesWithNoAccount(t *testing.T) {
	t.Parallel()
	sh := shell{t: t}
	if script := sh.run("migrate "+lab.Path("internal", "migrate", "testdata", "queue.yaml"), 0); !strings.Contains(script, "sam deploy") {
		t.Errorf("the script is %s", script)
	}
	sh.run("migrate missing.yaml", 1, "missing.yaml")
	sh.run("completion bash", 0, "__start_lastcall")
	sh.run("__complete history --by z", 0, "zone")
	sh.run("status", 1, "no region is set")
}
