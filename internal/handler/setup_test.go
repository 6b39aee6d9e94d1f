package handler

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"lastcall/internal/dryrun"
	"lastcall/internal/notice"
)

func TestLocalInvokeIsADryRunAgainstRealAWS(t *testing.T) {
	for _, c := range []struct {
		local, endpoint, live string
		dry                   bool
	}{
		{"", "", "", false},
		{"true", "", "", true},
		{"true", "https://vpce.example.com", "", true},
		// A VPC endpoint has a private address, as Docker's bridge has.
		{"true", "https://10.0.1.5", "", true},
		{"true", "http://172.17.0.1:4566", "", true},
		{"true", "https://localhost.example.com", "", true},
		{"true", "http://127.0.0.1:4566", "", false},
		{"true", "", "true", false},
	} {
		for name, value := range map[string]string{
			"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1", "CLUSTER_NAMES": "demo",
			"AWS_SAM_LOCAL": c.local, "AWS_ENDPOINT_URL": c.endpoint, "LIVE_WHEN_LOCAL": c.live,
		} {
			t.Setenv(name, value)
		}
		if h, err := New(t.Context(), os.Environ(), io.Discard); err != nil || (h.verifier.DryRun != "") != c.dry {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestDryRunRefusesWritesAtTheEdge(t *testing.T) {
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1", "AWS_ENDPOINT_URL": "http://127.0.0.1:1", "CLUSTER_NAMES": "demo", "DRY_RUN": "true",
	} {
		t.Setenv(name, value)
	}
	h, err := New(t.Context(), os.Environ(), io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if err := h.resume(t.Context(), notice.Handover("i-1", nil)); !errors.Is(err, dryrun.ErrWrite) {
		t.Errorf("got %v", err)
	}
}

func TestAnotherRegionsHealthEventIsIgnoredQuietly(t *testing.T) {
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-west-2", "AWS_ENDPOINT_URL": "http://127.0.0.1:1", "CLUSTER_NAMES": "demo",
	} {
		t.Setenv(name, value)
	}
	var out bytes.Buffer
	h, err := New(t.Context(), os.Environ(), &out)
	if err != nil {
		t.Fatal(err)
	}
	event, err := os.ReadFile("../../events/retirement.json")
	if err != nil {
		t.Fatal(err)
	}
	answer, err := h.Invoke(t.Context(), bytes.Replace(event, []byte(`"region": "us-east-1"`), []byte(`"region": "us-west-2"`), 1))
	if err != nil || !strings.Contains(string(answer), "this stack serves us-west-2") || strings.Contains(out.String(), "error") {
		t.Errorf("got %s, %v, and these logs and metrics: %s", answer, err, &out)
	}
}
