package migrate

import (
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"lastcall/internal/lab/stack"
)

const (
	queueMode = "enableSqsTerminationDraining: true\n"
	argo      = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nspec: "
	flux      = "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nspec: "
)

func convert(t *testing.T, values string) *Migration {
	t.Helper()
	m, err := Convert(strings.NewReader(values))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func run(t *testing.T, values string) (script, report string) {
	t.Helper()
	var stdout, stderr strings.Builder
	if err := Run("-", strings.NewReader(values), &stdout, &stderr); err != nil {
		t.Fatal(err)
	}
	return stdout.String(), stderr.String()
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
		"NTH's defaults are not written": {"{}", "TaintNode= ExcludeFromLoadBalancers= EmitKubernetesEvents= " +
			"TaintOutOfService= LogFormatVersion= OverrideBudgets= RebalanceAction="},
		"nor those that Helm computed":     {"COMPUTED VALUES:\ntaintNode: false\nemitKubernetesEvents: true", "TaintNode= EmitKubernetesEvents=true"},
		"nor those of a copied file":       {"{nameOverride: '', fullnameOverride: a, webhookProxy: '', taintNode: false}", "TaintNode="},
		"a chosen default is":              {"taintNode: false", "TaintNode=false"},
		"quoted false is true to Helm":     {`{enableSqsTerminationDraining: "false", managedTag: a}`, "ManagedTag=a"},
		"the queue's region":               {queueMode + "queueURL: https://sqs.us-gov-west-1.amazonaws.com/1/a", "--region=us-gov-west-1"},
		"an old queue's region":            {queueMode + "queueURL: https://eu-west-2.queue.amazonaws.com/1/a", "--region=eu-west-2"},
		"awsRegion beats the queue":        {queueMode + "awsRegion: eu-west-1\nqueueURL: https://sqs.us-east-2.amazonaws.com/1/a", "--region=eu-west-1"},
		"placeholders":                     {"webhookURL: ${SLACK_URL}\ntaintNode: ${taint:=true}\nawsRegion: ${R}", "WebhookURL=$SLACK_URL TaintNode=$taint --region=$R"},
		"a placeholder in a secret":        {"webhookURL: ${BASE}/path", "WebhookURL=$WEBHOOK_URL"},
		"a placeholder in text":            {"webhookTemplate: a${HOME}", "WebhookTemplate=a${HOME}"},
		"a placeholder for a switch":       {"enableRebalanceDraining: ${ON}", "RebalanceAction=$REBALANCE_ACTION"},
		"a placeholder in a tag":           {queueMode + "managedTag: ${cluster}/managed", "ManagedTag=$MANAGED_TAG"},
		"a template in a tag":              {queueMode + "managedTag: '{{name}}/managed'", "ManagedTag=$MANAGED_TAG"},
		"a variable in a tag":              {queueMode + "managedTag: $NAME/managed", "ManagedTag=$MANAGED_TAG"},
		"a key in the message":             {`webhookTemplate: '{"routing_key": "a"}'`, "WebhookTemplate=$WEBHOOK_TEMPLATE"},
		"a stray map in a subchart":        {"aws-node-termination-handler: {deleteLocalData: false, networkPolicy: {enabled: true}}", "DeleteLocalData=false"},
		"a section by itself":              {"enabled: true\ntaintNode: true", "TaintNode=true"},
		"a subchart":                       {"other: {logLevel: loud}\naws-node-termination-handler: {enabled: true, logLevel: debug}", "LogLevel=debug"},
		"a subchart under an alias":        {"logLevel: loud\naddons: {drainer: {cordonOnly: true}}", "CordonOnly=true LogLevel="},
		"Flux":                             {sample(t, "flux.yaml"), "ManagedTag=example.com/drain WebhookURL=$WEBHOOK_URL --region=eu-north-1"},
		"Argo CD":                          {sample(t, "argo.yaml"), "TaintNode=true TaintEffect=NoExecute SpotAction=ignore WebhookURL=$SLACK_URL"},
		"valuesObject replaces values":     {argo + "{source: {chart: x, helm: {values: 'dryRun: true', valuesObject: {taintNode: true}}}}", "DryRun= TaintNode=true"},
		"several sources":                  {argo + "{sources: [{ref: values}, {chart: other}, {chart: aws-node-termination-handler, helm: {values: 'dryRun: true'}}]}", "DryRun=true"},
		"kubectl's list":                   {"{apiVersion: v1, kind: List, items: [{kind: HelmRelease, spec: {values: {nth: {dryRun: true}}}}]}", "DryRun=true"},
		"YAML 1.1 booleans":                {"taintNode: yes\ncordonOnly: Off", "TaintNode=true CordonOnly=false"},
		"quoted scalars":                   {"taintNode: 'True'\npodTerminationGracePeriod: '60'", "TaintNode=true PodTerminationGracePeriod=60"},
		"last duplicate wins":              {"taintNode: false\ntaintNode: true", "TaintNode=true"},
		"anchors":                          {"taintNode: &on true\ncordonOnly: *on", "CordonOnly=true"},
		"null is NTH's default":            {"taintNode:\nlogLevel: ~", "TaintNode= LogLevel="},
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
		`resource "helm_release" "nth" {`:                                                         "helm -n kube-system get values",
		"apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster":                                         "spec.nodeTerminationHandler",
		"apiVersion: apps/v1\nkind: DaemonSet":                                                    "helm -n kube-system get values",
		flux + "{chart: {spec: {chart: podinfo}}}":                                                "no manifest here",
		sample(t, "flux.yaml") + "---\n" + sample(t, "argo.yaml"):                                 "2 releases",
		"a: {taintNode: true}\nb: {taintNode: true}":                                              `["a" "b"]`,
		argo + "{source: {chart: aws-node-termination-handler, helm: {valueFiles: [prod.yaml]}}}": `in "prod.yaml"`,
		argo + "{source: {path: charts/aws-node-termination-handler, helm: {releaseName: nth}}}":  `/values.yaml"`,
		flux + "{values: {queueURL: a}, valuesFrom: [{kind: ConfigMap, name: base}]}":             `merge in the values of "ConfigMap/base"`,
		"queueURL: &q a\naws-node-termination-handler: {queueURL: *q}":                            "both the top level and the section",
		"releases: [{chart: eks/aws-node-termination-handler}]":                                   "a helmfile",
		"helmCharts: [{name: aws-node-termination-handler}]":                                      "a kustomization",
		"enableSqsTerminationDraining: ${QUEUE:=false}":                                           "write true or false",
		"extraEnv: [{name: ENABLE_SQS_TERMINATION_DRAINING, valueFrom: {a: b}}]":                  "write true or false",
		"extraEnv: {DRY_RUN: 'true'}":                                                             "extraEnv must be a list",
		"extraEnv: [{name: DRY_RUN, Value: 'true'}]":                                              "extraEnv must be a list",
		"taintNode: maybe":                             "taintNode must be true or false",
		"podTerminationGracePeriod: 30s":               "podTerminationGracePeriod must be a whole number",
		"awsRegion: $(id)":                             "awsRegion must be a region",
		"logLevel: loud":                               "LogLevel",
		"webhookHeaders: {Authorization: SECRET}":      "put it in quotes",
		"webhookHeaders: 'Authorization: SECRET'":      "WebhookHeaders",
		"webhookURL: example.com/SECRET":               "WebhookURL",
		"webhookURL:https://example.com/SECRET":        "key: value",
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

func TestReportNamesWhatIsLeftOutOrWillChange(t *testing.T) {
	for values, want := range map[string]string{
		"taintNodes: true":                          `"taintNodes" It is left out. The nearest known name is taintNode.`,
		"WebhookUrl: https://example.com/SECRET":    "nearest known name is webhookURL.",
		"webhookURL=https://example.com/SECRET: x":  `"webhookURL=..."`,
		"extraEnv: [{name: DRYRUN, value: 'true'}]": `extraEnv "DRYRUN" It is left out. The nearest known name is DRY_RUN.`,
		"{}":                     "NTH's way is OverrideBudgets=false.",
		"replicas: 1":            "Karpenter Lastcall never drains its nodes.",
		"taintNode: false":       "This is NTH's default.",
		"webhookURL: ${URL}":     "Export these shell variables: CLUSTER, ",
		"webhookTemplate: a${B}": `It keeps "${B}" as text`,
		flux + "{values: {taintNode: true}, valuesFrom: [{kind: ConfigMap, name: more}]}": `Not read "ConfigMap/more"`,
	} {
		if got := strings.Join(strings.Fields(convert(t, values).Report()), " "); !strings.Contains(got, want) || strings.Contains(got, "SECRET") {
			t.Errorf("%q: want %s and no secret in: %s", values, want, got)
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
		if len(findings) != 1 || findings[0].Note == "" {
			t.Errorf("%s: got %+v", name, findings)
		}
		if k.to == nil && k.differs == "" && k.needless == "" {
			t.Errorf("%s is dropped without a reason", name)
		}
	}
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	script, report := run(t, sample(t, "queue.yaml")+"webhookProxy: http://me:SECRET@proxy.example.com\nawsSecretAccessKey: SECRET")
	if out := script + report; strings.Contains(out, "SECRET") {
		t.Error(out)
	}
}

func TestFilesSavedOnWindowsReadTheSame(t *testing.T) {
	clean := sample(t, "queue.yaml")
	windows := "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n")
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(windows)))
	for _, values := range []string{windows, string(wide)} {
		want, _ := run(t, clean)
		if got, _ := run(t, values); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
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
