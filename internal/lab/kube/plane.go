// Package kube runs a real Kubernetes control plane on loopback, and plays
// everything that would run on or watch over its machines: the kubelets, the
// node lifecycle controller, the cloud controller and volume attachment. With
// Config.RealNodes the first two are real, as are the pods and kube-proxy, and
// there are no volumes.
//
// Many tenants share one ControlPlane, each with its own namespace and nodes.
// All methods are safe for concurrent use.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"lastcall/internal/lab/child"
	"lastcall/internal/lab/realnode"
)

// patience bounds every wait. It is long, because test machines are busy.
const patience = 2 * time.Minute

var controllers = []string{
	"clusterrole-aggregation", "daemonset", "deployment", "disruption", "endpointslice", "garbage-collector", "job",
	"namespace", "pod-garbage-collector", "replicaset", "serviceaccount", "statefulset", "taint-eviction",
}

// Config describes a control plane.
type Config struct {
	Bin       string   // the directory of its programs
	Manifests []string // files to apply

	// RealNodes is the directory of package realnode's programs. With it, every
	// machine is real.
	RealNodes string
	// NodeMonitorGrace is how long a real node may be silent and stay Ready. The
	// default is Kubernetes's, 50 s.
	NodeMonitorGrace time.Duration
}

// ControlPlane is a running etcd, API server, controller manager and scheduler.
type ControlPlane struct {
	URL    string
	CA     []byte               // PEM
	Client kubernetes.Interface // may do anything, at any rate

	config         Config
	dir, etcdURL   string
	host           *realnode.Host // nil unless the machines are real
	reports        net.Listener   // for real pods
	webhook        *httptest.Server
	authenticators sync.Map // *Authenticator to nothing
	kubelet        *kubelet

	mu       sync.Mutex
	children map[string]*child.Process
}

// Start runs a control plane.
func Start(ctx context.Context, config Config) (*ControlPlane, error) {
	var host *realnode.Host
	if config.RealNodes != "" {
		var err error
		if host, err = realnode.Open(config.RealNodes); err != nil {
			return nil, err
		}
	}
	dir, err := os.MkdirTemp("", "lastcall-lab-")
	if err != nil {
		return nil, err
	}
	cp := &ControlPlane{config: config, host: host, dir: dir, children: map[string]*child.Process{}}
	cp.webhook = httptest.NewServer(cp.tokenReviews())
	if err := cp.start(ctx); err != nil {
		cp.Close()
		return nil, fmt.Errorf("starting the control plane: %w", err)
	}
	return cp, nil
}

func (cp *ControlPlane) start(ctx context.Context) error {
	var addresses [3]string
	for i := range addresses {
		var err error
		if addresses[i], err = child.FreeAddress(); err != nil {
			return err
		}
	}
	cp.URL, cp.etcdURL = "https://"+addresses[0], "http://"+addresses[1]
	peer := "http://" + addresses[2]
	if err := cp.run("etcd", "--data-dir=etcd-data", "--unsafe-no-fsync", "--log-level=error",
		"--heartbeat-interval=10", "--election-timeout=100",
		"--listen-client-urls="+cp.etcdURL, "--advertise-client-urls="+cp.etcdURL,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer); err != nil {
		return err
	}
	token, err := cp.writeFiles()
	if err != nil {
		return err
	}
	cp.Client, err = kubernetes.NewForConfig(&rest.Config{
		Host: cp.URL, BearerToken: token, QPS: -1, WarningHandler: rest.NoWarnings{},
		CAData:      cp.CA,
		ContentType: runtime.ContentTypeProtobuf,
	})
	if err != nil {
		return err
	}
	if err := cp.StartAPIServer(ctx); err != nil {
		return err
	}
	if err := cp.startControllers(); err != nil {
		return err
	}
	if err := cp.create(ctx, append([]string{"admins.yaml"}, cp.config.Manifests...)); err != nil {
		return err
	}
	if cp.kubelet, err = startKubelet(ctx, cp.Client); err != nil || !cp.Real() {
		return err
	}
	return cp.startReal(ctx)
}

// StartAPIServer starts the API server again after StopAPIServer, at the same
// address, and waits until it is ready.
func (cp *ControlPlane) StartAPIServer(ctx context.Context) error {
	host, port, _ := net.SplitHostPort(strings.TrimPrefix(cp.URL, "https://"))
	// These wait for controllers that the lab leaves out.
	disabled := "ServiceAccount,StorageObjectInUseProtection"
	if !cp.Real() {
		disabled += ",TaintNodesByCondition"
	}
	if err := cp.run("kube-apiserver", "--etcd-servers="+cp.etcdURL,
		"--bind-address="+host, "--advertise-address="+host, "--secure-port="+port, "--endpoint-reconciler-type=none",
		"--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem", "--service-cluster-ip-range=172.20.0.0/16",
		"--service-account-issuer="+cp.URL, "--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem",
		"--authorization-mode=RBAC", "--token-auth-file=tokens.csv",
		"--authentication-token-webhook-config-file=webhook.kubeconfig", "--authentication-token-webhook-version=v1",
		"--authentication-token-webhook-cache-ttl=0",
		"--audit-policy-file=audit.yaml", "--audit-log-path="+auditLog, "--audit-log-maxsize=10000",
		"--disable-admission-plugins="+disabled); err != nil {
		return err
	}
	return poll(ctx, "the API server", func(ctx context.Context) (bool, error) {
		err := cp.Client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
		return err == nil, cp.crashed()
	})
}

// StopAPIServer kills the API server. Its data stays in etcd.
func (cp *ControlPlane) StopAPIServer() { cp.kill("kube-apiserver") }

func (cp *ControlPlane) startControllers() error {
	if err := cp.run("kube-scheduler", "--config=scheduler.yaml", "--secure-port=0"); err != nil {
		return err
	}
	names := strings.Join(controllers, "-controller,") + "-controller"
	if cp.Real() {
		names += ",node-lifecycle-controller"
	}
	return cp.run("kube-controller-manager", "--kubeconfig="+rootKubeconfig, "--secure-port=0", "--leader-elect=false",
		"--kube-api-qps=5000", "--kube-api-burst=5000",
		"--controllers="+names, "--node-monitor-grace-period="+cmp.Or(cp.config.NodeMonitorGrace, 50*time.Second).String(),
		// The Nodes that closed tenants leave must not look like an outage, in which tainting slows.
		"--node-eviction-rate=100", "--unhealthy-zone-threshold=1")
}

func (cp *ControlPlane) create(ctx context.Context, manifests []string) error {
	cmd := exec.CommandContext(ctx, filepath.Join(cp.config.Bin, "kubectl"), "create", "--kubeconfig="+rootKubeconfig,
		"--cache-dir=cache", "--validate=false")
	for _, path := range manifests {
		cmd.Args = append(cmd.Args, "--filename", path)
	}
	cmd.Dir = cp.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("applying manifests: %w: %s", err, out)
	}
	return nil
}

// Close ends the programs and removes their files.
func (cp *ControlPlane) Close() {
	if cp.kubelet != nil {
		cp.kubelet.close()
	}
	if cp.reports != nil {
		_ = cp.reports.Close()
	}
	for _, name := range []string{"kube-proxy", "kube-scheduler", "kube-controller-manager", "kube-apiserver", "etcd"} {
		cp.kill(name)
	}
	cp.webhook.Close()
	_ = os.RemoveAll(cp.dir)
}

func (cp *ControlPlane) run(name string, args ...string) error {
	cmd := exec.Command(filepath.Join(cp.config.Bin, name), args...)
	// Memory is cheaper than the cores that the function shares with these.
	cmd.Env = []string{"GOGC=400"}
	return cp.runCommand(name, cmd)
}

func (cp *ControlPlane) runCommand(name string, cmd *exec.Cmd) error {
	log, err := os.Create(cp.path(name + ".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = cp.dir, log, log
	p, err := child.Start(cmd)
	if err != nil {
		return err
	}
	cp.mu.Lock()
	defer cp.mu.Unlock()
	cp.children[name] = p
	return nil
}

func (cp *ControlPlane) kill(name string) {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	if p := cp.children[name]; p != nil {
		p.Stop(syscall.SIGKILL)
		delete(cp.children, name)
	}
}

// crashed reports a program that ended by itself, with the end of its log.
func (cp *ControlPlane) crashed() error {
	cp.mu.Lock()
	defer cp.mu.Unlock()
	for name, p := range cp.children {
		select {
		case <-p.Done():
			log, _ := os.ReadFile(cp.path(name + ".log"))
			return fmt.Errorf("%s ended with %s: %s", name, p.Status(), log[max(0, len(log)-1000):])
		default:
		}
	}
	return nil
}

func (cp *ControlPlane) path(name string) string { return filepath.Join(cp.dir, name) }

func poll(ctx context.Context, what string, done wait.ConditionWithContextFunc) error {
	if err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, patience, true, done); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}
