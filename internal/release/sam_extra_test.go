//go:build extra

package main

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"testing"
)

// cfn-lint brings AWS's own implementation of the transform.
const transform = `
import json, sys
from samtranslator.translator.transform import transform
from samtranslator.yaml_helper import yaml_parse
template = yaml_parse(open(sys.argv[1]).read())
template["Resources"]["Drainer"]["Properties"]["CodeUri"] = "s3://bucket/key"
json.dump(transform(template, {}, None), sys.stdout)
`

func TestTheExpansionIsThatOfTheSAMTransform(t *testing.T) {
	cmd := exec.Command("../../.build/cfn-lint/bin/python", "-c", transform, templatePath)
	cmd.Env, cmd.Stderr = []string{"AWS_DEFAULT_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true"}, os.Stderr
	var got, want object
	must(0, json.Unmarshal(must(cmd.Output()), &want))
	must(0, json.Unmarshal(must(json.Marshal(must(expand(templatePath)))), &got))

	// SAM also tags the function as its own, and passes its metadata on.
	delete(want["Resources"].(object)[function+"EventInvokeConfig"].(object), "Metadata")
	p := properties(want["Resources"].(object)[function])
	delete(p, "Code")
	delete(p, "Tags")
	for _, template := range []object{got, want} {
		maps.Copy(template, take(template, "Resources").(object)) // To name the resource that differs.
	}
	for key := range want {
		if g := take(got, key); !reflect.DeepEqual(g, want[key]) {
			t.Errorf("%s:\n got %v\nwant %v", key, g, want[key])
		}
	}
	if len(got) > 0 {
		t.Errorf("SAM makes no %v", got)
	}
}
