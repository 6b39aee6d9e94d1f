package migrate

import (
	"encoding/binary"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"

	"lastcall/internal/lab/stack"
)

const queueMode = "enableSqsTerminationDraining: true\n"

func convert(t *testing.T, values string) *Migration {
	t.Helper()
	m, err := Convert(strings.NewReader(values))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func sample(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestValuesBecomeParameters(t *testing.T) {
	for name, tc := range map[string]struct{ values, want string }{
		"defaults that differ": {"{}", "TaintNode=false ExcludeFromLoadBalancers=false EmitKubernetesEvents=false " +
			"TaintOutOfService=false LogFormatVersion=1 OverrideBudgets=false RebalanceAction=ignore"},
		"queue mode drains on rebalance":   {queueMode, "RebalanceAction=drain"},
		"quoted false is true to Helm":     {`enableSqsTerminationDraining: "false"`, "RebalanceAction=drain"},
		"YAML 1.1 booleans":                {"taintNode: yes\ncordonOnly: Off", "TaintNode=true CordonOnly=false"},
		"quoted scalars":                   {"taintNode: 'True'\npodTerminationGracePeriod: '60'", "TaintNode=true PodTerminationGracePeriod=60"},
		"last duplicate wins":              {"taintNode: false\ntaintNode: true", "TaintNode=true"},
		"anchors":                          {"taintNode: &on true\ncordonOnly: *on", "CordonOnly=true"},
		"null is NTH's default":            {"taintNode:\nlogLevel: ~", "TaintNode=false LogLevel="},
		"null switches lifecycle off":      {"enableASGLifecycleDraining:", "TerminateAction=ignore"},
		"helm get values":                  {"USER-SUPPLIED VALUES:\ndryRun: true", "DryRun=true"},
		"empty documents":                  {"---\n---\ndryRun: true\n---\n", "DryRun=true"},
		"old names":                        {queueMode + "gracePeriod: 5\ncheckASGTagBeforeDraining: false\nmanagedAsgTag: a", "PodTerminationGracePeriod=5 CheckTagBeforeDraining=false ManagedTag=a"},
		"the README's spelling":            {"kubernetesExtraEventsAnnotations: a=b", "KubernetesEventsExtraAnnotations=a=b"},
		"new names beat old":               {queueMode + "managedAsgTag: old\nmanagedTag: new", "ManagedTag=new"},
		"a blank new name does not":        {"gracePeriod: 5\npodTerminationGracePeriod: ''", "PodTerminationGracePeriod=5"},
		"queue keys in IMDS mode":          {"checkTagBeforeDraining: false", "CheckTagBeforeDraining="},
		"IMDS keys in queue mode":          {queueMode + "enableSpotInterruptionDraining: false", "SpotAction="},
		"monitoring cordons":               {"enableRebalanceMonitoring: true\nenableRebalanceDraining: false", "RebalanceAction=cordon"},
		"draining beats monitoring":        {"enableRebalanceDraining: true\nextraEnv: [{name: ENABLE_REBALANCE_MONITORING, value: 'true'}]", "RebalanceAction=drain"},
		"extraEnv beats the chart":         {"taintNode: true\nextraEnv: [{name: TAINT_NODE, value: 'false'}]", "TaintNode=false"},
		"blank extraEnv unsets":            {"dryRun: true\nextraEnv: [{name: DRY_RUN, value: ''}]", "DryRun="},
		"valueFrom is left to the user":    {"extraEnv: [{name: LOG_LEVEL, valueFrom: {configMapKeyRef: {name: a, key: b}}}]", "LogLevel=$LOG_LEVEL"},
		"NTH's leniency":                   {"logFormatVersion: 7\nextraEnv: [{name: TAINT_EFFECT, value: noexecute}]", "LogFormatVersion=2 TaintEffect=NoSchedule"},
		"a ConfigMap beats the template":   {"webhookTemplate: a\nwebhookTemplateConfigMapName: b\nwebhookTemplateConfigMapKey: c", "WebhookTemplate= WebhookTemplateFrom=$WEBHOOK_TEMPLATE_ARN"},
		"a ConfigMap needs its key":        {"webhookTemplate: a\nwebhookTemplateConfigMapName: b", "WebhookTemplate=a WebhookTemplateFrom="},
		"a Secret leaves the URL to shell": {"webhookURLSecretName: slack", "WebhookURL=$WEBHOOK_URL"},
		"a content type is no secret":      {`webhookHeaders: '{"Content-Type":"text/plain"}'`, `WebhookHeaders={"Content-Type":"text/plain"}`},
	} {
		t.Run(name, func(t *testing.T) {
			m := convert(t, tc.values)
			for pair := range strings.FieldsSeq(tc.want) {
				parameter, want, _ := strings.Cut(pair, "=")
				o := m.overrides[parameter]
				if o.variable != "" {
					o.value = "$" + o.variable
				}
				if o.value != want {
					t.Errorf("%s is %q, want %q", parameter, o.value, want)
				}
			}
		})
	}
}

func TestBadFilesAreRefusedByName(t *testing.T) {
	for values, want := range map[string]string{
		"taintNodes: true\nzzz: 1":                     `"taintNodes"`,
		"WebhookUrl: https://example.com/SECRET":       "spells it webhookURL",
		"extraEnv: [{name: DRYRUN, value: 'true'}]":    `"DRYRUN"`,
		"extraEnv: {DRY_RUN: 'true'}":                  "extraEnv must be a list",
		"extraEnv: [{name: DRY_RUN, Value: 'true'}]":   "extraEnv must be a list",
		"taintNode: maybe":                             "taintNode must be true or false",
		"podTerminationGracePeriod: 30s":               "podTerminationGracePeriod must be a whole number",
		"awsRegion: $(id)":                             "awsRegion must be a region",
		"logLevel: loud":                               "LogLevel",
		"webhookHeaders: {Authorization: SECRET}":      "put it in quotes",
		"webhookHeaders: 'Authorization: SECRET'":      "WebhookHeaders",
		"webhookURL: example.com/SECRET":               "WebhookURL",
		"webhookURL:https://example.com/SECRET":        "key: value",
		"webhookURL=https://example.com/SECRET: x":     `"webhookURL=..."`,
		"webhookURL: {{ SECRET }}":                     "not YAML",
		"webhookURL: !!int SECRET":                     "not YAML",
		`webhookTemplate: '{{ env "HOME" }}'`:          `"env" not defined`,
		`webhookTemplate: "it\\'s"`:                    "WebhookTemplateFrom",
		"webhookTemplate: " + strings.Repeat("x", 3e3): "WebhookTemplateFrom",
		"dryRun: true\n---\ndryRun: false":             "several YAML documents",
		"image:\n\ttag: 1":                             "a tab",
		"\n":                                           "is empty",
		"#" + strings.Repeat("x", maxSize):             "over 1 MiB",
	} {
		_, err := Convert(strings.NewReader(values))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%.50q: got %v, want an error with %s and no secret", values, err, want)
		}
	}
}

func TestEveryKeyGetsOneVerdict(t *testing.T) {
	for _, k := range keys {
		name, values := k.helm, k.helm+":"
		if k.helm == "" {
			name, values = "extraEnv "+k.env, "extraEnv: [{name: "+k.env+"}]"
		}
		findings := slices.DeleteFunc(convert(t, values).Findings, func(f Finding) bool { return f.Key != name || f.Verdict == Implicit })
		if len(findings) != 1 || findings[0].text() == "" {
			t.Errorf("%s: got %+v", name, findings)
		}
		if k.to == nil && k.differs == "" && k.needless == "" {
			t.Errorf("%s is dropped without a reason", name)
		}
	}
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	m := convert(t, sample(t, "queue.yaml")+"webhookProxy: http://me:SECRET@proxy.example.com\nawsSecretAccessKey: SECRET")
	if out := m.Report() + m.Commands(); strings.Contains(out, "SECRET") {
		t.Error(out)
	}
}

func TestFilesSavedOnWindowsReadTheSame(t *testing.T) {
	clean := sample(t, "queue.yaml")
	windows := "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n")
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(windows)))
	for _, values := range []string{windows, string(wide)} {
		if got, want := convert(t, values).Commands(), convert(t, clean).Commands(); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}

// fakes print each argument, and answer a listing with one name.
const fakes = `exec 3>&1
sam() { printf '%s\0' "$@"; }
aws() { case $2 in describe-*) echo 'spot workers';; *) printf '%s\0' "$@" >&3;; esac; }
`

// shell runs commands, and returns the arguments that reached sam and aws.
func shell(commands string, environ ...string) ([]string, error) {
	cmd := exec.Command("sh", "-c", fakes+commands)
	cmd.Env = append([]string{"PATH="}, environ...)
	out, err := cmd.Output()
	return strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00"), err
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

func TestCommandsDeployTheTemplate(t *testing.T) {
	const url = "https://example.com/a?b=c&d"
	for file, want := range map[string]map[string]string{
		"queue.yaml": {"WEBHOOK_URL": url, "WEBHOOK_TEMPLATE": `{"text": "{{ .NodeName }} isn't staying: \"{{ .Kind }}\""}`},
		"imds.yaml":  {"WEBHOOK_URL": url, "CLUSTER_NAMES": "demo", "POD_TERMINATION_GRACE_PERIOD": "45"},
	} {
		args, err := shell(convert(t, sample(t, file)).Commands(), "CLUSTER=demo", "WEBHOOK_URL="+url, `WEBHOOK_HEADERS={"A": "b c"}`)
		if err != nil {
			t.Fatal(err)
		}
		parameters := map[string]string{}
		for _, arg := range args[slices.Index(args, "--parameter-overrides")+1:] {
			name, value, _ := strings.Cut(arg, "=")
			parameters[name] = unquote(value)
		}
		s, err := stack.Load("../../template.yaml", stack.Input{Parameters: parameters})
		if err != nil {
			t.Fatal(err)
		}
		for name, value := range want {
			if got := s.Function.Environment[name]; got != value {
				t.Errorf("%s: %s is %q, want %q", file, name, got, value)
			}
		}
		tagged := strings.Contains(strings.Join(args, " "), "ResourceId=spot workers,Key=aws-node-termination-handler/managed")
		if tagged != (file == "imds.yaml") {
			t.Errorf("%s: tagged is %t in %q", file, tagged, args)
		}
	}
}

func TestEveryTargetIsAParameter(t *testing.T) {
	template, err := stack.Read("../../template.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, k := range keys {
		for _, name := range k.to {
			if _, ok := template.Parameters[name]; !ok && name != regionOption {
				t.Errorf("the template has no parameter %s", name)
			}
		}
	}
}

func TestNothingIsDeployedWithoutItsVariables(t *testing.T) {
	args, err := shell(convert(t, sample(t, "queue.yaml")).Commands(), "CLUSTER=demo")
	if err == nil || slices.Contains(args, "deploy") {
		t.Errorf("got %q, %v", args, err)
	}
}

func TestAnyTextSurvivesTheShellAndSAM(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringOfN(rapid.RuneFrom([]rune("a é'\"\\$`!*;=\n{}")), 1, 12, -1).Filter(passable).Draw(t, "value")
		args, err := shell("sam " + argument("A", override{value: value}))
		if err != nil || len(args) != 1 || unquote(strings.TrimPrefix(args[0], "A=")) != value {
			t.Fatalf("got %q, %v", args, err)
		}
	})
}
