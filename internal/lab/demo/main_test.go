package main

import (
	"maps"
	"strings"
	"testing"
)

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
