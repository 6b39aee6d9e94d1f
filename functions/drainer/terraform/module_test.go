//go:build extra

// Package terraform_test applies a release's module to moto, and holds it to the release's template.
package terraform_test

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lastcall/internal/lab/moto"
	"lastcall/internal/lab/stack"
)

const secret = "hunter2"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T, dir string) *moto.Server {
	s := moto.Start(t)
	s.Copy(moto.Release(t), "release")
	s.Copy("testdata", "testdata")
	s.Init(dir)
	return s
}

// changed moves each parameter that has a list of values off its default.
func changed(template *stack.Template) map[string]string {
	values := map[string]string{}
	for name, p := range template.Parameters {
		if i := slices.IndexFunc(p.AllowedValues, func(v string) bool { return v != *p.Default }); i >= 0 {
			values[name] = p.AllowedValues[i]
		}
	}
	return values
}

func TestTheModuleDeploysWhatTheTemplateDoes(t *testing.T) {
	const dir = "testdata/good"
	template := must(stack.Read(moto.Release(t) + "/template.yaml"))
	others := changed(template)
	s := start(t, dir)
	s.Write(dir+"/terraform.tfvars.json", string(must(json.Marshal(object{"changed": others}))))

	if text := s.Run(s.Tofu(dir, "plan")); strings.Contains(text, secret) || !strings.Contains(text, "autoscaling:CompleteLifecycleAction") {
		t.Error("the first plan must show the policy, and no secret")
	}
	// The rest is only planned.
	s.Apply(dir, slices.Concat(moto.Lacking("module.plain"), moto.Monitoring("module.gov"), []string{"module.changed", "module.china", "module.wired"}))
	s.Run(s.Tofu(dir, "plan", "-out=plan"))
	var p plan
	must(0, json.Unmarshal(must(s.Tofu(dir, "show", "-json", "plan").Output()), &p))

	for _, r := range p.Changes {
		for name, before := range r.Change.Before {
			// moto forgets a function's logging_config.
			if after := r.Change.After[name]; !reflect.DeepEqual(before, after) && name != "logging_config" {
				t.Errorf("a second apply would change %s of %s from %v to %v", name, r.Address, before, after)
			}
		}
	}
	if targets := p.module("gov")["aws_cloudwatch_event_target"]; targets["Spot"]["id"] == nil {
		t.Errorf("the targets were not applied: %v", targets)
	}
	others["ClusterNames"] = "*"
	for name, c := range map[string]struct {
		in      stack.Input
		entries int
	}{
		"plain":   {stack.Input{Parameters: map[string]string{"ClusterNames": "a,b", "AccessEntryCluster": "a"}}, 2},
		"changed": {stack.Input{Parameters: others}, 0},
		"gov":     {stack.Input{Partition: "aws-us-gov", Region: "us-gov-west-1", Parameters: map[string]string{"ClusterNames": "a"}}, 0},
		"china":   {stack.Input{Partition: "aws-cn", Region: "cn-north-1", Parameters: map[string]string{"ClusterNames": "a", "AccessEntryCluster": "a"}}, 1},
		"wired": {stack.Input{Parameters: map[string]string{
			"ClusterNames": "a", "AccessEntryCluster": "a", "AlarmTopic": "arn:aws:sns:eu-west-1:123456789012:pager", "GroupPrefixes": "prod-,batch-",
			"LaunchReplacement": "true", "ManagedTag": "ours", "LaunchWait": "0s", "MemorySize": "1024", "PermissionsBoundary": "arn:aws:iam::aws:policy/PowerUserAccess", "RoleName": "drainer",
			"SecurityGroupIds": "sg-1", "SubnetIds": "subnet-1,subnet-2", "WebhookURL": "https://example.com/" + secret,
			"WebhookTemplateFrom": "arn:aws:ssm:eu-west-1:123456789012:parameter/message",
		}}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			if c.in.Name = name; c.in.Region == "" {
				c.in.Region = moto.Region
			}
			m := p.module(name)
			compare(t, m, must(template.Deploy(c.in)))
			if got := m["aws_eks_access_entry"]; len(got) != c.entries {
				t.Errorf("access entries: %v", got)
			}
		})
	}
}

func compare(t *testing.T, m module, s *stack.Stack) {
	got, want := map[string]string{}, map[string]string{}
	flatten(got, "", m.asTemplate())
	for id, r := range s.Resources {
		// The module names its queue as it does everything else.
		flatten(want, "/"+id, strings.ReplaceAll(string(r.Properties), "-FailedEvents", "-failed-events"))
	}
	if _, made := m["aws_sqs_queue"][""]["arn"]; !made {
		maps.DeleteFunc(want, func(path, _ string) bool { return queueARN.MatchString(path) })
	}
	maps.DeleteFunc(want, func(path, _ string) bool { return wiring.MatchString(path) })
	if _, named := want["/Role/RoleName"]; !named {
		delete(got, "/Role/RoleName")
	}
	both := maps.Clone(want)
	maps.Copy(both, got)
	for _, path := range slices.Sorted(maps.Keys(both)) {
		if got[path] != want[path] {
			t.Errorf("%s: the module has %q, and the template %q", path, got[path], want[path])
		}
	}
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	const dir = "testdata/bad"
	out, err := start(t, dir).Tofu(dir, "plan").CombinedOutput()
	_, refusal, _ := strings.Cut(strings.Join(strings.Fields(string(out)), " "), "Bad settings:")
	for _, want := range []string{
		"ClusterNames is given with cluster_names", "ClusterNames must be cluster names", "MemorySize must be a number",
		"SpotAction must be one of", "SpotActoin is not a setting", "SubnetIds and SecurityGroupIds", "VolumeWait must be like",
		"WebhookURL belongs in secret_settings", "DryRun is not one of the secret settings",
	} {
		if !strings.Contains(refusal, want) {
			t.Errorf("the refusal lacks %q", want)
		}
	}
	if err == nil || strings.Contains(string(out), secret) || t.Failed() {
		t.Errorf("got %v:\n%s", err, out)
	}
}
