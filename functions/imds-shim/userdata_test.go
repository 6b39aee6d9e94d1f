package main

import (
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

var image = "example/lastcall-shim@sha256:" + strings.Repeat("d", 64)

func renderer(dist, out string, settings ...string) *exec.Cmd {
	cmd := exec.Command("user-data/render", dist, out)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "BUCKET=shims", "REGION=us-gov-west-1", "IMAGE=" + image}, settings...)
	return cmd
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// render returns the user data for the shims in dist, by file name.
func render(t *testing.T, dist string) map[string]string {
	files := map[string]string{}
	for path := range strings.Lines(run(t, renderer(dist, t.TempDir()))) {
		path = strings.TrimSpace(path)
		files[filepath.Base(path)] = string(must(os.ReadFile(path)))
	}
	return files
}

func TestUserDataIsFilledInAndParses(t *testing.T) {
	sums := t.TempDir()
	write(t, sums+"/imds-shim.sha256", "aaa  imds-shim-linux-amd64\nbbb  imds-shim-linux-arm64\nccc  imds-shim-windows-amd64.exe\n")
	files := render(t, sums)
	for name, want := range map[string]string{
		"linux.sh": "x86_64) sum=aaa ;;\naarch64) sum=bbb", "al2023.mime": "User=lastcall", "windows.ps1": "$sum = 'ccc'", "bottlerocket.toml": image,
	} {
		// EC2 allows 16 KB, and the node's own lines need room too.
		if text := files[name]; !strings.Contains(text, want) || regexp.MustCompile(`@[A-Z0-9_]+@`).MatchString(text) || len(text) > 4096 {
			t.Errorf("%s:\n%s", name, text)
		}
	}

	message := must(mail.ReadMessage(strings.NewReader(files["al2023.mime"])))
	_, params, _ := mime.ParseMediaType(message.Header.Get("Content-Type"))
	part := must(multipart.NewReader(message.Body, params["boundary"]).NextPart())
	if !strings.HasPrefix(part.Header.Get("Content-Type"), "text/x-shellscript") || string(must(io.ReadAll(part))) != files["linux.sh"] {
		t.Error("the MIME part is not the script")
	}

	var bottlerocket map[string]map[string]map[string]map[string]any
	err := toml.Unmarshal([]byte(files["bottlerocket.toml"]), &bottlerocket)
	if c := bottlerocket["settings"]["host-containers"]["lastcall-shim"]; err != nil || c["enabled"] != true || c["superpowered"] != false || c["source"] != image {
		t.Errorf("%v: %v", bottlerocket, err)
	}
}

func TestABadValueIsNamedAndWritesNoUserData(t *testing.T) {
	for _, setting := range []string{"BUCKET=", "BUCKET=s3://shims", "BUCKET=my shims", "REGION=Ireland", "IMAGE=example/shim:latest"} {
		out := t.TempDir()
		said, err := renderer(t.TempDir(), out, setting).CombinedOutput()
		name, _, _ := strings.Cut(setting, "=")
		if err == nil || !strings.HasPrefix(string(said), name+" must be") || len(must(os.ReadDir(out))) > 0 {
			t.Errorf("%s: %v: %s", setting, err, said)
		}
	}
}
