//go:build extra

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// invokeOnce does in the container what SAM's entry point and client do.
const invokeOnce = `
"$1" --log-level=error --runtime-interface-emulator-address=127.0.0.1:8080 --runtime-api-address=127.0.0.1:9001 ./bootstrap &
curl -sS --retry 60 --retry-delay 1 --retry-connrefused --max-time 120 -d @"$2" http://127.0.0.1:8080/2015-03-31/functions/function/invocations
`

func TestAContainerWithItsOwnNetworkDrainsANode(t *testing.T) {
	l := labtest.New(t, lab.Options{Parameters: map[string]string{"ClusterNames": "demo"}})
	node, _, err := matchSamples(l)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := stageForSAM(t.Context(), l, dir, lab.Program("drainer")); err != nil {
		t.Fatal(err)
	}
	text, err := os.ReadFile(filepath.Join(dir, "env.json"))
	if err != nil {
		t.Fatal(err)
	}
	var variables struct{ Drainer map[string]string }
	if err := json.Unmarshal(text, &variables); err != nil {
		t.Fatal(err)
	}

	container := exec.CommandContext(t.Context(), lab.Path(".build", "extra", "bin", "bwrap"),
		"--unshare-user", "--unshare-net", "--unshare-pid", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--chdir", dir,
		"sh", "-c", invokeOnce, "sh", lab.Program("aws-lambda-rie"), lab.Path("events", "terminate-hook.json"))
	container.Env = append(l.Cloud.Env(l.Role), "PATH="+os.Getenv("PATH"), "AWS_SAM_LOCAL=true")
	for name, value := range variables.Drainer {
		container.Env = append(container.Env, name+"="+value)
	}
	said, err := container.CombinedOutput()
	t.Logf("%s", said)
	if err != nil {
		t.Fatal(err)
	}
	if outcome, fates := node.AwaitHook(hook).Outcome, node.Fates(); outcome != cloud.Completed || fates[kube.Clean] != 2 {
		t.Errorf("the hook is %s, and the pods are %v", outcome, fates)
	}
}
