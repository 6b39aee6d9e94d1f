package shim

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEndpointsAreOffAndOnLoopbackByDefault(t *testing.T) {
	s, err := Load([]string{"LISTEN_ADDRESS= "})
	if err != nil || s.Probes || s.Prometheus || !s.ListenAddress.IsLoopback() || len(s.monitors()) != 4 {
		t.Errorf("%+v, %v", s, err)
	}
}

func TestABadSettingIsNamed(t *testing.T) {
	for _, setting := range []string{
		"DRY_RUN=maybe", "LOG_LEVEL=loud", "METADATA_TRIES=0", "METADATA_TRIES=-1", "PROBES_SERVER_PORT=70000",
		"PROBES_SERVER_ENDPOINT=healthz", "INSTANCE_METADATA_URL=127.0.0.1:1338", "LISTEN_ADDRESS=everywhere",
	} {
		name, value, _ := strings.Cut(setting, "=")
		if _, err := Load([]string{setting}); !strings.Contains(fmt.Sprint(err), fmt.Sprintf("%s: %q", name, value)) {
			t.Errorf("%s: %v", setting, err)
		}
	}
}

func TestASettingsFileIsReadAsPeopleSaveIt(t *testing.T) {
	for text, complaint := range map[string]string{
		"DRY_RUN=true\nLOG_LEVEL=debug":                                   "",
		"\uFEFF# Ours\r\n\r\n dry_run = True \r\nLOG_LEVEL=\"DEBUG\"\r\n": "",
		"export DRY_RUN='true'\nLOG_LEVEL=debug # for now\n":              "",
		"DRY_RUN=true\nCORDON_ONLY=true":                                  ":2: the shim has no setting CORDON_ONLY",
		"DRY_RUN: true":                                                   ":1: not NAME=value",
		"\xff\xfe#\x00":                                                   "not UTF-8",
		"# Ours\rDRY_RUN=true\r":                                          "line ends",
	} {
		t.Setenv("DRY_RUN", "false")
		t.Setenv("LOG_LEVEL", "")
		file := filepath.Join(t.TempDir(), "shim.env")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		err := Export(file)
		if complaint != "" {
			if !strings.Contains(fmt.Sprint(err), complaint) {
				t.Errorf("%q: %v", text, err)
			}
		} else if s, _ := Load(os.Environ()); err != nil || !s.DryRun || s.LogLevel.Level != slog.LevelDebug {
			t.Errorf("%q: %+v, %v", text, s, err)
		}
	}
}
