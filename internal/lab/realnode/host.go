package realnode

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Address is the calling program's own, which pods can reach.
const Address = "192.168.0.1"

// Host is what the machines share: their programs, their image and a bridge.
type Host struct {
	programs, dir string
}

// Open prepares the isolated network. The directory is `make real-nodes`'s.
func Open(programs string) (*Host, error) {
	h := &Host{programs: programs, dir: os.Getenv(runVariable)}
	if h.dir == "" {
		return nil, errors.New("real nodes would change this network: call realnode.Isolate first")
	}
	if cgroupOf(h.dir, "")["freezer"] == "" {
		return nil, errors.New("real nodes need cgroup v1")
	}
	if err := writeImage(filepath.Join(h.dir, "image.tar"), filepath.Join(programs, "pod")); err != nil {
		return nil, fmt.Errorf("%w (`make real-nodes` makes it)", err)
	}
	// Without a route, a connection to a Service fails before kube-proxy's rules see it.
	return h, h.shell(`
		ip link set lo up
		ip link show lab || ip link add lab type bridge
		ip link set lab up
		ip address replace ` + Address + `/24 dev lab
		ip route replace default dev lab`)
}

// KubeProxy is the command that serves Services to all the machines and to the
// caller, so only one may run at a time. Its Node must exist.
func (h *Host) KubeProxy(kubeconfig, node string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(h.programs, "usr/bin/kube-proxy"), "--kubeconfig="+kubeconfig, "--hostname-override="+node,
		"--proxy-mode=nftables", "--healthz-bind-address=127.0.0.1",
		// Anything else would write settings of the whole kernel, or need more rights.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0", "--oom-score-adj=0")
	cmd.Env = h.environment(h.programs)
	return cmd
}

func (h *Host) shell(script string) error {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Env = h.environment(h.programs)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("setting up the network: %w: %s", err, out)
	}
	return nil
}

// environment prefers the unpacked programs and libraries, seen at root.
func (h *Host) environment(root string) []string {
	top, _ := filepath.Glob(filepath.Join(h.programs, "lib/*-linux-gnu"))
	usr, _ := filepath.Glob(filepath.Join(h.programs, "usr/lib/*-linux-gnu"))
	const path = "@/usr/sbin:@/usr/bin:@/sbin:@/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	return []string{
		"PATH=" + strings.ReplaceAll(path, "@", root),
		"LD_LIBRARY_PATH=" + strings.ReplaceAll(strings.Join(append(top, usr...), ":"), h.programs, root),
	}
}
