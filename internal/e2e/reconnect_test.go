package e2e

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

// endpoint stands in front of a lab's API server, under an authority of its own.
type endpoint struct {
	net.Listener
	config atomic.Pointer[tls.Config]
	resets atomic.Int64
}

func startEndpoint(t *testing.T, l *lab.Lab) *endpoint {
	t.Helper()
	upstream, _ := url.Parse(l.Proxy.URL)
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	var err error
	if proxy.Transport, err = rest.TransportFor(&rest.Config{CAData: l.Tenant.Plane.CA}); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(proxy)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	e := &endpoint{Listener: server.Listener}
	server.Listener, server.EnableHTTP2, server.Config.ErrorLog = e, true, proxy.ErrorLog
	server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return e.config.Load(), nil }}
	e.rotate(t, l)
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	l.Cloud.UpdateCluster(l.Name, func(c *cloud.Cluster) { c.Endpoint = server.URL })
	return e
}

// rotate changes the certificate authority, and tells EKS.
func (e *endpoint) rotate(t *testing.T, l *lab.Lab) {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		t.Fatal(err)
	}
	e.config.Store(&tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2"}})
	l.Cloud.UpdateCluster(l.Name, func(c *cloud.Cluster) { c.CA = chain })
}

// reset forgets the open connections. As in a frozen sandbox, the client learns
// of that only when it next sends something.
func (e *endpoint) reset() { e.resets.Add(1) }

func (e *endpoint) Accept() (net.Conn, error) {
	conn, err := e.Listener.Accept()
	return forgettable{conn, e, e.resets.Load()}, err
}

type forgettable struct {
	net.Conn
	endpoint *endpoint
	resets   int64
}

func (c forgettable) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.endpoint.resets.Load() != c.resets {
		c.Close()
		return 0, net.ErrClosed
	}
	return n, err
}

// wantReachable fails if the function has raised the alarm for an unreachable cluster.
func wantReachable(t *testing.T, l *lab.Lab) {
	t.Helper()
	if n := emitted(t, l)["ClusterUnreachable Function="+l.Stack.Function.Name]; n > 0 {
		t.Errorf("ClusterUnreachable is %v: %v", n, l.Logged("cluster unreachable"))
	}
}

func TestWarmSandboxReconnectsWithNoAlarm(t *testing.T) {
	t.Parallel()
	for name, rotated := range map[string]bool{"its connection has died": false, "the authority has changed": true} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
			occupy(l.Cluster, quick, node)
			e := startEndpoint(t, l)
			if result := sweepOnce(t, l); len(result.Errors) > 0 {
				t.Fatal(result.Errors)
			}
			if rotated {
				e.rotate(t, l)
			}
			e.reset()

			l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

			awaitOutcome(l, node, report.Drained)
			wantFates(t, node, fates{kube.Clean: 1})
			wantReachable(t, l)
			if l.Function.Invocations()[1].Cold {
				t.Error("the drain had a new sandbox")
			}
		})
	}
}
