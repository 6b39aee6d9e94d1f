package stack_test

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"lastcall/internal/config"
	"lastcall/internal/lab/stack"
)

const root = "../../../"

// parameters are written Name=value. ClusterNames is demo unless they say otherwise.
func load(in stack.Input, parameters ...string) (*stack.Stack, error) {
	in.Parameters = map[string]string{"ClusterNames": "demo"}
	for _, p := range parameters {
		name, value, _ := strings.Cut(p, "=")
		in.Parameters[name] = value
	}
	return stack.Load(root+"template.yaml", in)
}

func deploy(t *testing.T, parameters ...string) *stack.Stack {
	t.Helper()
	return must(load(stack.Input{}, parameters...))(t)
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func settings() []reflect.StructField {
	return slices.DeleteFunc(reflect.VisibleFields(reflect.TypeFor[config.Settings]()),
		func(f reflect.StructField) bool { return f.Anonymous || !f.IsExported() || f.Tag.Get("env") == "-" })
}

func defaultOf(p stack.Parameter) string {
	if p.Default == nil {
		return ""
	}
	return *p.Default
}

func TestEachSettingIsAParameterWithTheSameDefault(t *testing.T) {
	template := must(stack.Read(root + "template.yaml"))(t)
	// Each parameter gets its own name as its value, which shows where it ends up.
	names := map[string]string{}
	for _, f := range settings() {
		p, ok := template.Parameters[f.Name]
		if want := f.Tag.Get("envDefault"); !ok || defaultOf(p) != want {
			t.Errorf("template.yaml needs the parameter %s with the default %q", f.Name, want)
		}
		template.Parameters[f.Name], names[f.Name] = stack.Parameter{}, f.Name
	}
	got := must(template.Deploy(stack.Input{Parameters: names}))(t).Function.Environment
	delete(got, "AWS_ENDPOINT_URL")
	for _, f := range settings() {
		if variable := f.Tag.Get("env"); got[variable] != f.Name {
			t.Errorf("template.yaml must set %s to %s, not %q", variable, f.Name, got[variable])
		}
		delete(got, f.Tag.Get("env"))
	}
	if len(got) > 0 {
		t.Errorf("no setting reads %v", got)
	}
}

func TestTheDocsListEachParameter(t *testing.T) {
	variables := map[string]string{}
	for _, f := range settings() {
		variables[f.Name] = f.Tag.Get("env")
	}
	documented := map[string][2]string{}
	row := regexp.MustCompile("(?m)^\\| `(\\w+)` \\|(?: `(\\w+)`)? \\| (?:`(.*?)`|empty|required) \\|")
	for _, cells := range row.FindAllStringSubmatch(string(must(os.ReadFile(root+"docs/settings.md"))(t)), -1) {
		documented[cells[1]] = [2]string{cells[2], cells[3]}
	}
	for name, p := range must(stack.Read(root + "template.yaml"))(t).Parameters {
		got, ok := documented[name]
		if want := [2]string{variables[name], defaultOf(p)}; !ok || got != want {
			t.Errorf("docs/settings.md needs a row for %s with the variable and default %q", name, want)
		}
		delete(documented, name)
	}
	if len(documented) > 0 {
		t.Errorf("docs/settings.md lists parameters that do not exist: %v", documented)
	}
}

func TestTheFunctionStartsWithEveryAllowedValue(t *testing.T) {
	template := must(stack.Read(root + "template.yaml"))(t)
	for name, p := range template.Parameters {
		for _, value := range p.AllowedValues {
			s := must(template.Deploy(stack.Input{Parameters: map[string]string{"ClusterNames": "a, b", name: value}}))(t)
			if _, err := config.Load(s.Function.Environ()); err != nil {
				t.Errorf("%s=%s: %v", name, value, err)
			}
		}
	}
}

func TestOnlyClusterNamesIsRequiredAndSecretsAreHidden(t *testing.T) {
	for name, p := range must(stack.Read(root + "template.yaml"))(t).Parameters {
		if (p.Default == nil) != (name == "ClusterNames") {
			t.Errorf("%s: wrongly required or optional", name)
		}
		if strings.HasPrefix(name, "Webhook") && !strings.HasSuffix(name, "From") && !p.NoEcho {
			t.Errorf("%s must be NoEcho", name)
		}
	}
}

func TestBadParametersAreRefused(t *testing.T) {
	for _, p := range []string{
		"ClusterNames=", "ClusterNames=prod-*", "Nonsense=1", "DryRun=yes", "SpotAction=evict", "VolumeWait=120", "ParkAfter=0s",
		"MaxDrainsPerGroup=-1", "MemorySize=lots", `GroupPrefixes=a"}]`, "GroupPrefixes=a,", "GroupPrefixes=a, b",
		"SubnetIds=subnet-1", "SecurityGroupIds=sg-1", "WebhookURLFrom=/my/parameter",
		"WebhookURLFrom=arn:aws:ssm:us-east-1:123456789012:parameter/*",
	} {
		name, _, _ := strings.Cut(p, "=")
		if _, err := load(stack.Input{}, p); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", p, err)
		}
	}
}

func TestALongDrainCanHandItselfOn(t *testing.T) {
	s := deploy(t)
	if f := s.Function; f.RecursiveLoop != "Allow" || f.Timeout != 15*time.Minute {
		t.Errorf("got %+v", f)
	}
	if got := allowed(t, s, "lambda:InvokeFunction"); got != s.Function.ARN {
		t.Errorf("it may invoke %q", got)
	}
}

// allowed returns the resources on which the role may take an action.
func allowed(t *testing.T, s *stack.Stack, action string) string {
	var policy struct {
		Statement []struct {
			Action   []string
			Resource string
		}
	}
	must(0, json.Unmarshal(s.RolePolicy, &policy))(t)
	var resources []string
	for _, statement := range policy.Statement {
		if slices.Contains(statement.Action, action) {
			resources = append(resources, statement.Resource)
		}
	}
	return strings.Join(resources, " ")
}

func TestRightsComeOnlyWithTheirFeature(t *testing.T) {
	const secret = "arn:aws:secretsmanager:us-east-1:123456789012:secret:slack-AbCdEf"
	const groups = "arn:aws:autoscaling:us-east-1:123456789012:autoScalingGroup:*:autoScalingGroupName/*"
	for _, tc := range []struct{ action, parameters, want string }{
		{"autoscaling:PutLifecycleHook", "", ""},
		{"autoscaling:PutLifecycleHook", "AddHooks=true", groups},
		{"autoscaling:DeleteLifecycleHook", "", groups},
		{"secretsmanager:GetSecretValue", "", ""},
		{"secretsmanager:GetSecretValue", "WebhookURLFrom=" + secret, secret},
		{"secretsmanager:GetSecretValue", "WebhookTemplateFrom=" + secret, secret},
		{"ec2:CreateNetworkInterface", "", ""},
		{"ec2:CreateNetworkInterface", "SubnetIds=subnet-1,subnet-2 SecurityGroupIds=sg-1", "*"},
		{"ec2:DeleteNetworkInterface", "", "*"},
		{"xray:PutTraceSegments", "EnableTracing=false", ""},
	} {
		if got := allowed(t, deploy(t, strings.Fields(tc.parameters)...), tc.action); got != tc.want {
			t.Errorf("%s with %q: got %q, want %q", tc.action, tc.parameters, got, tc.want)
		}
	}
}

func TestPaidResourcesCanBeTurnedOff(t *testing.T) {
	for parameters, want := range map[string]int{
		"":                      9,
		"EnableDashboard=false": 8,
		"EnableDashboard=false EmitMetrics=false":  2,
		"EnableDashboard=false EnableAlarms=false": 0,
	} {
		got := 0
		for _, r := range deploy(t, strings.Fields(parameters)...).Resources {
			if strings.HasPrefix(r.Type, "AWS::CloudWatch::") {
				got++
			}
		}
		if got != want {
			t.Errorf("%q: got %d alarms and dashboards, want %d", parameters, got, want)
		}
	}
}

func TestTheDashboardIsJSON(t *testing.T) {
	var dashboard struct{ DashboardBody string }
	must(0, json.Unmarshal(deploy(t).Resources["Dashboard"].Properties, &dashboard))(t)
	if !json.Valid([]byte(dashboard.DashboardBody)) {
		t.Error(dashboard.DashboardBody)
	}
}

func TestEveryARNIsInTheStacksPartition(t *testing.T) {
	for partition, region := range map[string]string{"aws-cn": "cn-north-1", "aws-us-gov": "us-gov-west-1"} {
		s := must(load(stack.Input{Partition: partition, Region: region}, "AddHooks=true", "AccessEntryCluster=demo"))(t)
		arns := regexp.MustCompile(`arn:([\w-]*):[\w-]*:([\w-]*):`).FindAllStringSubmatch(string(must(json.Marshal(s.Resources))(t)), -1)
		if len(arns) == 0 {
			t.Error("found no ARNs")
		}
		for _, arn := range arns {
			if arn[1] != partition || arn[2] != region && arn[2] != "" {
				t.Errorf("%s in %s", arn[0], region)
			}
		}
	}
}

func TestTwoStacksShareNoName(t *testing.T) {
	global := []string{"DashboardName", "RoleName", "ManagedPolicyName"}
	regional := append([]string{"Name", "FunctionName", "LogGroupName", "AlarmName", "QueueName", "RuleName"}, global...)
	names := func(in stack.Input, properties []string) []string {
		pattern := regexp.MustCompile(`"(` + strings.Join(properties, "|") + `)":"[^"]*"`)
		dimensions := regexp.MustCompile(`"Dimensions":\[.*?]`)
		var found []string
		for r := range maps.Values(must(load(in))(t).Resources) {
			found = append(found, pattern.FindAllString(dimensions.ReplaceAllString(string(r.Properties), ""), -1)...)
		}
		return found
	}
	for other, properties := range map[*stack.Input][]string{{Name: "second"}: regional, {Region: "eu-west-1"}: global} {
		first, second := names(stack.Input{}, properties), names(*other, properties)
		if len(first) == 0 {
			t.Error("found no names")
		}
		for _, name := range first {
			if slices.Contains(second, name) {
				t.Errorf("%+v also has %s", *other, name)
			}
		}
	}
}
