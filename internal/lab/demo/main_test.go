package main

import (
	"maps"
	"strings"
	"testing"

	"lastcall/internal/lab"
	"lastcall/internal/lab/stack"
)

func TestEachSuggestedSettingChangesTheFunction(t *testing.T) {
	environment := func(args ...string) map[string]string {
		parameters, err := parseParameters(args)
		if err != nil {
			t.Fatal(err)
		}
		s, err := stack.Load(lab.Path("template.yaml"), stack.Input{Parameters: parameters})
		if err != nil {
			t.Fatal(err)
		}
		return s.Function.Environment
	}
	_, settings, found := strings.Cut(instructions, "SETTINGS=")
	if !found {
		t.Fatal("the instructions suggest no settings")
	}
	for setting := range strings.FieldsSeq(strings.ReplaceAll(settings, "'", "")) {
		if maps.Equal(environment(setting), environment()) {
			t.Errorf("%s is the default", setting)
		}
	}
}

func TestArgumentsAreTheTemplatesParameters(t *testing.T) {
	got, err := parseParameters([]string{"DryRun=true", "WebhookURL=https://example.com/?a=b"})
	want := map[string]string{"ClusterNames": "demo", "DryRun": "true", "WebhookURL": "https://example.com/?a=b"}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for arg, complaint := range map[string]string{"DryRun": "Name=value", "DRY_RUN=true": "no parameter DRY_RUN", "DryRun=yes": "not one of"} {
		if _, err := parseParameters([]string{arg}); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("%s: got %v", arg, err)
		}
	}
}
