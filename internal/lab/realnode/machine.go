package realnode

import (
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"k8s.io/apimachinery/pkg/labels"

	"lastcall/internal/lab/child"
)

//go:embed boot.sh
var bootScript string

// The cgroup namespace is rooted where its maker stands, so that one moves first.
const powerOnScript = `
for dir in $CGROUPS; do echo $$ >"$dir/cgroup.procs"; done
exec unshare --fork --kill-child --mount --mount-proc --pid --uts --ipc --cgroup sh boot.sh "$@"`

const containerdFormat = `
version = 2
root = "%[1]s/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + Image + `"
disable_apparmor = true
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = {bin_dir = "%[1]s/programs/usr/lib/cni", conf_dir = "%[1]s"}
`

const cniFormat = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [
	{"type": "bridge", "bridge": "pods%d", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "100.%d.%d.0/24"}}
]}`

// The lease is renewed at a quarter of its duration.
const kubeletFormat = `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
providerID: %q
maxPods: %d
nodeLeaseDurationSeconds: 8
enableServer: false
healthzPort: 0
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {}
imageGCHighThresholdPercent: 100
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
oomScoreAdj: 0
`

// Spec is what a machine's kubelet registers.
type Spec struct {
	Name, ProviderID, IP string
	Labels               map[string]string
	MaxPods              int // at most 250
	Kubeconfig           string
}

// Machine is a node's programs. It is not safe for concurrent use.
type Machine struct {
	BootID string // of the latest boot

	host    *Host
	spec    Spec
	number  int64
	dir     string
	cgroup  cgroup
	process *child.Process // nil while it is off
}

// machines numbers the bridges and the pods' subnets.
var machines atomic.Int64

// NewMachine returns a machine that is off.
func (h *Host) NewMachine(spec Spec) *Machine {
	n := machines.Add(1)
	name := fmt.Sprint("node", n)
	return &Machine{host: h, spec: spec, number: n, dir: filepath.Join(h.dir, name), cgroup: cgroupOf(h.dir, name)}
}

// Start thaws a frozen machine, or begins to boot one that is off.
func (m *Machine) Start() error {
	if m.process != nil {
		return m.cgroup.setState("THAWED")
	}
	if err := errors.Join(m.writeFiles(), m.cgroup.create(), m.host.shell("ip address replace "+m.spec.IP+" dev lab")); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(m.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	m.BootID = rand.Text()
	cmd := exec.Command("sh", "-ec", powerOnScript, "sh", "--kubeconfig="+m.spec.Kubeconfig,
		"--hostname-override="+m.spec.Name, "--node-ip="+m.spec.IP, "--node-labels="+labels.Set(m.spec.Labels).String())
	cmd.Env = append(m.host.environment(filepath.Join(m.dir, "programs")),
		"PROGRAMS="+m.host.programs, "IMAGE="+filepath.Join(m.host.dir, "image.tar"), "BOOT_ID="+m.BootID,
		"HIERARCHIES="+strings.Join(slices.Collect(maps.Keys(m.cgroup)), " "),
		"CGROUPS="+strings.Join(slices.Collect(maps.Values(m.cgroup)), " "))
	cmd.Dir, cmd.Stdout, cmd.Stderr = m.dir, log, log
	m.process, err = child.Start(cmd)
	return err
}

func (m *Machine) writeFiles() error {
	err := os.MkdirAll(filepath.Join(m.dir, "programs"), 0o755)
	for name, content := range map[string]string{
		"boot.sh":         bootScript,
		"containerd.toml": fmt.Sprintf(containerdFormat, m.dir),
		"pods.conflist":   fmt.Sprintf(cniFormat, m.number, 64+m.number/256, m.number%256),
		"kubelet.yaml":    fmt.Sprintf(kubeletFormat, m.spec.ProviderID, m.spec.MaxPods),
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(m.dir, name), []byte(content), 0o600))
	}
	return err
}

// Freeze suspends every process of the machine, as hibernation does.
func (m *Machine) Freeze() error { return m.cgroup.setState("FROZEN") }

// Stop kills every process of the machine, and waits until they are gone.
func (m *Machine) Stop() error {
	if m.process == nil {
		return nil
	}
	if !m.ended() {
		_ = syscall.Kill(-m.process.PID(), syscall.SIGKILL)
	}
	m.process = nil
	return m.cgroup.remove()
}

// Crashed reports a machine that ended by itself, with the end of its log.
func (m *Machine) Crashed() error {
	if m.process == nil || !m.ended() {
		return nil
	}
	log, _ := os.ReadFile(filepath.Join(m.dir, "log"))
	return fmt.Errorf("%s ended with %s: %s", m.spec.Name, m.process.Status(), log[max(0, len(log)-2000):])
}

func (m *Machine) ended() bool {
	select {
	case <-m.process.Done():
		return true
	default:
		return false
	}
}
