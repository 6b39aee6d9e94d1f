//go:build extra

package main

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const dist = "../../.build/dist"

// extra holds the programs that `make ci-extra` installs.
var extra = must(filepath.Abs("../../.build/extra/bin"))

func TestPowerShellParsesTheWindowsUserData(t *testing.T) {
	cmd := exec.Command(extra+"/pwsh", "-NoProfile", "-Command", "$null = [scriptblock]::Create($env:SCRIPT)")
	cmd.Env = append(os.Environ(), "SCRIPT="+render(t, dist)["windows.ps1"], "HOME="+t.TempDir(),
		"POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1")
	run(t, cmd)
}

// No systemd runs in the scratch root. Units are enabled by the real systemctl,
// and a start is only noted, for the test to carry out.
const systemctl = `#!/bin/sh
case $1 in
enable) exec /usr/bin/systemctl --root=/ "$@" ;;
start) echo "$*" >>/opt/started ;;
*) exit 1 ;;
esac
`

// A node is a scratch root with its own /etc and /opt.
type node struct {
	root string
	env  []string
}

func newNode(t *testing.T, metadata, endpoint string) node {
	n := node{root: t.TempDir()}
	n.env = []string{
		"PATH=/opt/bin:/usr/sbin:" + extra + ":/usr/bin:/bin", "HOME=/opt", "AWS_ENDPOINT_URL=" + endpoint,
		"INSTANCE_METADATA_URL=" + metadata, "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + metadata, "AWS_MAX_ATTEMPTS=1",
	}
	write(t, n.root+"/etc/passwd", "root:x:0:0::/opt:/bin/bash\n")
	write(t, n.root+"/etc/group", "root:x:0:\n")
	write(t, n.root+"/etc/systemd/system/.keep", "")
	write(t, n.root+"/opt/bin/systemctl", systemctl)
	return n
}

func (n node) command(script string) *exec.Cmd {
	cmd := exec.Command(extra+"/bwrap", "--unshare-user", "--uid", "0", "--gid", "0", "--unshare-pid", "--die-with-parent",
		"--ro-bind", "/", "/", "--bind", n.root+"/etc", "/etc", "--bind", n.root+"/opt", "/opt", "--dev", "/dev", "--proc", "/proc",
		"--tmpfs", "/run", "--tmpfs", "/tmp", "--tmpfs", "/var/log", "--ro-bind", filepath.Dir(extra), filepath.Dir(extra),
		"--chdir", "/", "/bin/bash", "-ec", script)
	cmd.Env = n.env
	return cmd
}

// unit returns the command of a unit that has been enabled and started.
func (n node) unit(t *testing.T, name string) *exec.Cmd {
	t.Helper()
	text := run(t, n.command("grep -qx 'start --no-block "+name+"' /opt/started; cat /etc/systemd/system/multi-user.target.wants/"+name))
	return n.command(regexp.MustCompile(`ExecStart=(.*)`).FindStringSubmatch(text)[1])
}

func TestTheLinuxUserDataInstallsOnlyTheRightShimAndNeverBlocks(t *testing.T) {
	var object atomic.Pointer[[]byte]
	reports := make(bus, 100)
	aws := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch body := object.Load(); {
		case r.Method == http.MethodPost:
			reports.ServeHTTP(w, r)
		case body == nil || !strings.HasPrefix(r.URL.Path, "/shims/lastcall/imds-shim-"):
			w.WriteHeader(http.StatusForbidden)
		default:
			w.Header().Set("ETag", `"1"`)
			http.ServeContent(w, r, "", time.Now(), bytes.NewReader(*body))
		}
	}))
	defer aws.Close()
	n := newNode(t, metadataMock(t), aws.URL)
	boot := render(t, dist)["linux.sh"] + "echo joined the cluster"

	if said := run(t, n.command("PATH=/nowhere\n"+boot)); !strings.Contains(said, "not set up\njoined the cluster") {
		t.Errorf("after a failed set-up: %s", said)
	}
	if said := run(t, n.command(boot)); strings.Contains(said, "not set up") || !strings.HasSuffix(said, "joined the cluster\n") {
		t.Fatal(said)
	}
	for complaint, body := range map[string]*[]byte{"Forbidden": nil, "did NOT match": new([]byte("another file"))} {
		object.Store(body)
		said, err := n.unit(t, "lastcall-shim-install.service").CombinedOutput()
		if left := must(os.ReadDir(n.root + "/opt/lastcall")); err == nil || !strings.Contains(string(said), complaint) || len(left) != 1 {
			t.Errorf("%v, leaving %v: %s", err, left, said)
		}
	}
	object.Store(new(must(os.ReadFile(dist + "/imds-shim-linux-" + runtime.GOARCH))))
	run(t, n.unit(t, "lastcall-shim-install.service"))
	object.Store(nil) // A reboot needs no bucket.
	run(t, n.unit(t, "lastcall-shim-install.service"))

	if said := run(t, n.command("id lastcall >/dev/null; systemd-analyze verify /etc/systemd/system/*.service")); said != "" {
		t.Error(said)
	}
	start(t, n.unit(t, "lastcall-shim.service"))
	reports.expectEachKind(t)
}
