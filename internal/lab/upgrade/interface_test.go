//go:build extra

package upgrade

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"lastcall/internal/config"
	"lastcall/internal/lab"
	"lastcall/internal/lab/stack"
)

// samples are tried for every parameter. Each pattern of the release allows one at least.
var samples = []string{
	"", "0", "1", "-1", "600", "0s", "90s", "1h30m", "prod", "prod-a, prod_b", "a,b", "*", "example.com/key", "k=v,a=b",
	"https://example.com/a?b=c", `{"A":"b c"}`, "subnet-0a,subnet-0b", "sg-0c",
	"arn:aws:ssm:us-east-1:123456789012:parameter/a/b", "arn:aws-cn:secretsmanager:cn-north-1:123456789012:secret:a-AbCdEf",
	"arn:aws:iam::123456789012:policy/a", "arn:aws:sns:us-east-1:123456789012:a",
}

// narrowed has the characters that a parameter no longer takes. Each needs an upgrade step in the changelog.
var narrowed = map[string]string{"ManagedTag": `"\`}

func TestReleasedParametersKeepTheirValuesAndMeaning(t *testing.T) {
	before, after := must(stack.Read(released("template.yaml")))(t), must(stack.Read(lab.Path("template.yaml")))(t)
	defaults := map[string]string{"ClusterNames": "demo"}
	for name, p := range before.Parameters {
		if p.Default != nil {
			defaults[name] = *p.Default
		}
	}
	if _, err := config.Load(must(after.Deploy(stack.Input{Parameters: defaults}))(t).Function.Environ()); err != nil {
		t.Errorf("the released defaults stop the function: %v", err)
	}
	for name, p := range before.Parameters {
		values := slices.Concat(samples, p.AllowedValues, []string{defaults[name]})
		for _, limit := range []*float64{p.MinValue, p.MaxValue} {
			if limit != nil {
				values = append(values, fmt.Sprint(*limit))
			}
		}
		tried := 0
		for _, value := range values {
			in := stack.Input{Parameters: map[string]string{"ClusterNames": "demo", "SubnetIds": "subnet-0a", "SecurityGroupIds": "sg-0c"}}
			in.Parameters[name] = value
			old, err := before.Deploy(in)
			if err != nil || strings.ContainsAny(value, narrowed[name]) {
				continue
			}
			tried++
			now, err := after.Deploy(in)
			if err != nil {
				t.Errorf("%s=%q: %v", name, value, err)
				continue
			}
			for variable, want := range old.Function.Environment {
				if got := now.Function.Environment[variable]; want == value && got != want {
					t.Errorf("%s=%q: %s is %q", name, value, variable, got)
				}
			}
			if _, err := config.Load(now.Function.Environ()); err != nil && slices.Contains(p.AllowedValues, value) {
				t.Errorf("%s=%q stops the function: %v", name, value, err)
			}
		}
		if tried == 0 {
			t.Errorf("no sample suits %s", name)
		}
	}
}

// CloudFormation replaces a resource whose logical ID changes. A new role would lose its access entries.
func TestReleasedResourcesAndOutputsRemain(t *testing.T) {
	before, after := must(stack.Read(released("template.yaml")))(t), must(stack.Read(lab.Path("template.yaml")))(t)
	for id, resource := range before.Resources {
		if after.Resources[id].Type != resource.Type {
			t.Errorf("the %s %s is gone", resource.Type, id)
		}
	}
	for name := range before.Outputs {
		if _, ok := after.Outputs[name]; !ok {
			t.Errorf("the output %s is gone", name)
		}
	}
}

func TestReleasedMakeTargetsRemain(t *testing.T) {
	targets := func(dir string) (names []string) {
		for line := range strings.Lines(string(must(exec.Command("make", "-s", "--no-print-directory", "-C", dir, "help").Output())(t))) {
			names = append(names, strings.Fields(line)[0])
		}
		return names
	}
	before, after := targets(released("")), targets(lab.Path())
	if gone := slices.DeleteFunc(slices.Clone(before), func(name string) bool { return slices.Contains(after, name) }); len(gone) > 0 || len(before) == 0 {
		t.Errorf("of %v, these are gone: %v", before, gone)
	}
}
