package migrate

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"lastcall/internal/lab/stack"
)

const irish = queueMode + "awsRegion: eu-west-1\ntaintNode: true\n"

// account is the state behind testdata/fakes.sh. Its clusters are all in eu-west-1.
type account struct {
	t        *testing.T
	dir      string
	defaults []string
}

func newAccount(t *testing.T) account {
	t.Parallel()
	a := account{t: t, dir: t.TempDir()}
	template, err := stack.Read("../../template.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for name, parameter := range template.Parameters {
		if parameter.Default != nil {
			a.defaults = append(a.defaults, "DEFAULT_"+name+"="+*parameter.Default)
		}
	}
	if err := os.Mkdir(filepath.Join(a.dir, "eu-west-1"), 0o700); err != nil {
		t.Fatal(err)
	}
	return a
}

// sh runs a script as "sh deploy.sh STEP" would.
func (a account) sh(script, step string, environ ...string) error {
	cmd := exec.Command("sh", append([]string{"-c", sample(a.t, "fakes.sh") + script, "deploy.sh"}, strings.Fields(step)...)...)
	cmd.Dir, cmd.Env = a.dir, slices.Concat([]string{"PATH=" + os.Getenv("PATH")}, a.defaults, environ)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func (a account) do(values, step string, environ ...string) {
	a.t.Helper()
	script, _ := run(a.t, values)
	if err := a.sh(script, step, environ...); err != nil {
		a.t.Fatal(err)
	}
}

// files returns the contents of the files below a directory of the account.
func (a account) files(below string) map[string]string {
	all, dir := map[string]string{}, os.DirFS(filepath.Join(a.dir, below))
	_ = fs.WalkDir(dir, ".", func(path string, _ fs.DirEntry, _ error) error {
		if text, err := fs.ReadFile(dir, path); err == nil {
			all[path] = unquote(string(text))
		}
		return nil
	})
	return all
}

func (a account) want(pairs string) {
	a.t.Helper()
	got := a.files("eu-west-1")
	for pair := range strings.FieldsSeq(pairs) {
		if name, want, _ := strings.Cut(pair, "="); got[name] != want {
			a.t.Errorf("want %s in %q", pair, got)
		}
	}
}

// unquote reads a value as sam deploy does.
func unquote(value string) string {
	if strings.HasPrefix(value, "'") {
		value = value[1 : len(value)-1]
	}
	for _, escaped := range []string{`\ `, `\"`, `\'`} {
		value = strings.ReplaceAll(value, escaped, escaped[1:])
	}
	return value
}

func TestClustersAreAddedAndCutOverOneByOne(t *testing.T) {
	a := newAccount(t)
	const elsewhere = "AWS_REGION=us-east-1"
	for _, cluster := range []string{"prod-a", "prod", "prod-a"} {
		a.do(irish, "dry-run", "CLUSTER="+cluster, elsewhere)
	}
	a.want("lastcall/ClusterNames=prod-a,prod prod-a.tag=true prod.tag=true lastcall/TaintNode=true lastcall/DryRun=")

	a.do(irish+"webhookURLSecretName: unset", "cut-over", "CLUSTER=prod-a", elsewhere)
	a.want("prod-a.tag=false prod.tag=true")

	a.do(irish+"cordonOnly: true", "dry-run", "CLUSTER=third", "KEEP_SETTINGS=true")
	a.want("lastcall/ClusterNames=prod-a,prod,third lastcall/CordonOnly= prod-a.tag=false third.tag=true")

	a.do(irish+"cordonOnly: true", "dry-run", "CLUSTER=fourth", "STACK=own")
	a.want("lastcall/ClusterNames=prod-a,prod,third own/ClusterNames=fourth own/CordonOnly=true")

	a.do(irish, "roll-back", "CLUSTER=prod-a", elsewhere)
	a.want("prod-a.tag=true")
}

func TestSecondClusterInheritsNoSettingThatWouldLeaveItUndrained(t *testing.T) {
	const imds = "awsRegion: eu-west-1\n"
	for name, first := range map[string]string{
		"CordonOnly":               irish + "cordonOnly: true",
		"ManagedTag":               irish + "managedTag: other",
		"DeleteLocalData":          irish + "deleteLocalData: false",
		"TaintEffect":              irish + "extraEnv: [{name: TAINT_EFFECT, value: NoExecute}]",
		"ExcludeFromLoadBalancers": irish + "excludeFromLoadBalancers: false",
		"SpotAction":               imds + "enableSpotInterruptionDraining: false",
		"TerminateAction":          imds + "enableASGLifecycleDraining: false",
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			a.do(first, "dry-run", "CLUSTER=a")
			script, _ := run(t, irish)

			if err := a.sh(script, "dry-run", "CLUSTER=b"); err == nil || !strings.Contains(err.Error(), "other values of: "+name+".") {
				t.Errorf("got %v", err)
			}

			a.want("lastcall/ClusterNames=a b.tag=")
			a.do(first, "dry-run", "CLUSTER=c")
			a.do(irish, "dry-run", "CLUSTER=b", "KEEP_SETTINGS=true")
			a.want("lastcall/ClusterNames=a,c,b")
		})
	}
}

func TestStackForAllClustersStaysSo(t *testing.T) {
	a := newAccount(t)
	if err := a.sh("sam deploy --region eu-west-1 --stack-name lastcall --parameter-overrides 'ClusterNames=*' TaintNode=true", ""); err != nil {
		t.Fatal(err)
	}
	a.do(irish, "dry-run", "CLUSTER=prod")
	a.want("lastcall/ClusterNames=* prod.tag=true")
}

func TestStackKeepsNoSettingThatTheValuesHaveDropped(t *testing.T) {
	a := newAccount(t)
	a.do(irish+"cordonOnly: true", "dry-run", "CLUSTER=a")
	script, _ := run(t, irish)
	if err := a.sh(script, "dry-run", "CLUSTER=a"); err == nil || !strings.Contains(err.Error(), "has set: CordonOnly.") {
		t.Errorf("got %v", err)
	}
	a.do(irish+"cordonOnly: false", "dry-run", "CLUSTER=a")
	a.want("lastcall/CordonOnly=false")
}

func TestClusterAddedDuringTheBuildIsKept(t *testing.T) {
	a := newAccount(t)
	a.do(irish, "dry-run", "CLUSTER=a")
	script, _ := run(t, irish)
	if err := a.sh(script, "dry-run", "CLUSTER=c", "ON_BUILD=printf a,b >eu-west-1/lastcall/ClusterNames"); err == nil {
		t.Error("the script has not noticed")
	}
	a.want("lastcall/ClusterNames=a,b c.tag=")
}

func TestBuildMatchesTheStacksArchitecture(t *testing.T) {
	a := newAccount(t)
	const note = "ON_BUILD=printenv Architecture | tr -d '\n' >eu-west-1/$CLUSTER.built"
	script, _ := run(t, irish)
	if err := a.sh(strings.TrimSpace(script)+" Architecture=x86_64", "dry-run", "CLUSTER=a", note); err != nil {
		t.Fatal(err)
	}
	a.do(irish, "dry-run", "CLUSTER=b", note)
	a.want("a.built=x86_64 b.built=x86_64")
}

func TestScriptFollowsSAMsConfiguration(t *testing.T) {
	const config = `[prod.deploy.parameters]
region = "us-east-2"
[default.global.parameters]
stack_name = "lastcall"
region = "eu-west-1"
[default.deploy.parameters]
stack_name = "mine"
`
	a := newAccount(t)
	if err := os.WriteFile(filepath.Join(a.dir, "samconfig.toml"), []byte(strings.ReplaceAll(config, "\n", "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	a.do(queueMode, "", "CLUSTER=prod", "AWS_REGION=us-east-1")
	a.want("mine/ClusterNames=prod")
}

// A tag would outlast the cut-over by sam deploy --parameter-overrides DryRun=false.
func TestDryRunCanBeAppendedAsAParameter(t *testing.T) {
	a := newAccount(t)
	script, _ := run(t, irish)
	for _, cluster := range []string{"a", "b"} {
		if err := a.sh(strings.TrimSpace(script)+" DryRun=true", "", "CLUSTER="+cluster); err != nil {
			t.Fatal(err)
		}
	}
	a.want("lastcall/ClusterNames=a,b lastcall/DryRun=true a.tag= b.tag=")
}

func TestScriptChangesNothingWhenInDoubt(t *testing.T) {
	for name, c := range map[string]struct{ values, step, environ, want string }{
		"no cluster":             {irish, "dry-run", "", "Set CLUSTER"},
		"a mistyped step":        {irish, "dryrun", "CLUSTER=b", "usage"},
		"an unset variable":      {irish + "webhookURL: ${SLACK_URL}", "dry-run", "CLUSTER=b", "SLACK_URL"},
		"the wrong region":       {queueMode, "dry-run", "CLUSTER=b", "set REGION"},
		"an unreadable stack":    {irish, "dry-run", "CLUSTER=b DENY=describe-stacks", "AccessDenied"},
		"a refused tag":          {irish, "dry-run", "CLUSTER=b DENY=tag-resource", "AccessDenied"},
		"unlisted groups":        {"awsRegion: eu-west-1", "", "CLUSTER=b DENY=describe-auto-scaling-groups", "AccessDenied"},
		"other settings":         {irish + "managedTag: other", "dry-run", "CLUSTER=b", "ManagedTag"},
		"a dry run of all":       {irish + "dryRun: true", "", "CLUSTER=b KEEP_SETTINGS=true", "The stack is live"},
		"a cluster not served":   {irish, "cut-over", "CLUSTER=b", "does not serve b"},
		"a stack that failed":    {irish, "cut-over", "CLUSTER=a STATUS=ROLLBACK_COMPLETE", "is ROLLBACK_COMPLETE"},
		"Karpenter's nodes":      {"awsRegion: eu-west-1", "dry-run", "CLUSTER=b KARPENTERS=i-1", "KARPENTER_DRAINS"},
		"a mode that is assumed": {flux + "{values: {awsRegion: eu-west-1, taintNode: true}, valuesFrom: [{kind: Secret, name: more}]}", "dry-run", "CLUSTER=b", "IMDS_MODE"},
		"a cluster that is live": {irish, "dry-run", "CLUSTER=a", "cut over already"},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			a.do(irish, "dry-run", "CLUSTER=a")
			a.do(irish, "cut-over", "CLUSTER=a")
			before := a.files(".")
			script, _ := run(t, c.values)

			err := a.sh(script, c.step, strings.Fields(c.environ)...)

			if after := a.files("."); err == nil || !strings.Contains(err.Error(), c.want) || !maps.Equal(before, after) {
				t.Errorf("got %v, with %q", err, after)
			}
		})
	}
}

func TestScriptDeploysTheTemplate(t *testing.T) {
	const url = "https://example.com/a?b=c&d"
	for file, want := range map[string]map[string]string{
		"queue.yaml": {"WEBHOOK_URL": url, "WEBHOOK_TEMPLATE": `{"text": "{{ .NodeName }} isn't staying: \"{{ .Kind }}\""}`},
		"imds.yaml":  {"WEBHOOK_URL": url, "CLUSTER_NAMES": "demo", "POD_TERMINATION_GRACE_PERIOD": "45", "OVERRIDE_BUDGETS": "true"},
		"flux.yaml":  {"WEBHOOK_URL": url, "MANAGED_TAG": "example.com/drain"},
		"argo.yaml":  {"WEBHOOK_URL": url + "e", "TAINT_EFFECT": "NoExecute"},
	} {
		t.Run(file, func(t *testing.T) {
			a := newAccount(t)
			a.do(sample(t, file), "", "CLUSTER=demo", "REGION=eu-west-1", "WEBHOOK_URL="+url, "SLACK_URL="+url+"e", `WEBHOOK_HEADERS={"A": "b c"}`)
			s, err := stack.Load("../../template.yaml", stack.Input{Parameters: a.files("eu-west-1/lastcall")})
			if err != nil {
				t.Fatal(err)
			}
			for name, value := range want {
				if got := s.Function.Environment[name]; got != value {
					t.Errorf("%s is %q, want %q", name, got, value)
				}
			}
			tagged := strings.Contains(a.files("eu-west-1")["group"], "ResourceId=spot workers,Key=aws-node-termination-handler/managed")
			if tagged != (file == "imds.yaml" || file == "argo.yaml") {
				t.Errorf("tagged is %t", tagged)
			}
		})
	}
}

func TestTextFromValuesStaysText(t *testing.T) {
	a := newAccount(t)
	const text = "$(touch a) `touch b` ${HOME} '; touch c #\nE\ntouch d"
	a.do(irish+fmt.Sprintf("webhookTemplate: %[1]q\n%[1]q: 1\nwebhookURL: ${URL:=$(touch e)}", text), "", "CLUSTER=a", "URL=$(touch f)")
	if got := a.files("."); len(got) != 4 || got["eu-west-1/lastcall/WebhookTemplate"] != text {
		t.Errorf("got %q", got)
	}
}

func TestAnyTextSurvivesTheShellAndSAM(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringOfN(rapid.RuneFrom([]rune("a é'\"\\$`!*;=\n{}")), 1, 12, -1).Filter(passable).Draw(t, "value")
		out, err := exec.Command("sh", "-c", "printf %s "+argument("A", override{value: value})).Output()
		if err != nil || unquote(strings.TrimPrefix(string(out), "A=")) != value {
			t.Fatalf("got %q, %v", out, err)
		}
	})
}

// NTH is off by now, and a colleague is adding another cluster to the stack.
func TestCutOverWorksWhileTheStackIsUpdated(t *testing.T) {
	a := newAccount(t)
	a.do(irish, "dry-run", "CLUSTER=a")
	a.do(irish, "cut-over", "CLUSTER=a", "STATUS=UPDATE_IN_PROGRESS")
	a.want("a.tag=false")
}

func TestGroupsGetTheManagedTagThatIsDeployed(t *testing.T) {
	a := newAccount(t)
	script, _ := run(t, "awsRegion: eu-west-1\n")
	if err := a.sh(strings.TrimSpace(script)+" ManagedTag=example.com/drain", "dry-run", "CLUSTER=a"); err != nil {
		t.Fatal(err)
	}
	if got := a.files("eu-west-1"); !strings.Contains(got["group"], "Key="+got["lastcall/ManagedTag"]+",") {
		t.Errorf("got %q", got)
	}
}

func TestStackKeepsNoOtherSettingThatTheValuesHaveDropped(t *testing.T) {
	a := newAccount(t)
	a.do(irish+"dryRun: true", "", "CLUSTER=a")
	script, _ := run(t, irish)
	if err := a.sh(script, "", "CLUSTER=a"); err == nil && a.files("eu-west-1")["lastcall/DryRun"] == "true" {
		t.Error("the script has succeeded, and the stack is still a dry run")
	}
}

func TestSecondClusterDoesNotInheritADryRunUnawares(t *testing.T) {
	a := newAccount(t)
	a.do(irish+"dryRun: true", "", "CLUSTER=a")
	script, _ := run(t, irish)
	if err := a.sh(script, "", "CLUSTER=b"); err == nil && a.files("eu-west-1")["b.tag"] != "false" {
		t.Errorf("the script has succeeded, and b is a dry run: %q", a.files("eu-west-1"))
	}
}

func TestClusterCutOverDuringTheBuildStaysLive(t *testing.T) {
	a := newAccount(t)
	a.do(irish, "dry-run", "CLUSTER=a")
	script, _ := run(t, irish)
	_ = a.sh(script, "dry-run", "CLUSTER=a", "ON_BUILD=printf false >eu-west-1/a.tag")
	a.want("a.tag=false")
}
