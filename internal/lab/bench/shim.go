package main

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
)

const shimMethod = `From the moment that a spot notice appears in a mock of IMDS until a watch sees the node cordoned, through the real shim and a cold function.
EC2's own warning is dropped. Each of twelve notices comes at a random point of the shim's polling. The lab's event bus adds no delay, and EventBridge does.`

func (b *bench) shim() {
	if !b.chosen("shim") {
		return
	}
	s := b.openStage()
	defer s.close()
	t := s.begin(lab.Options{Direct: true})
	defer t.end()
	t.pass(func(e cloud.Event) bool { return e.Source == "lastcall.imds-shim" })
	// With TLS, as at AWS, the shim holds the system's root certificates in memory.
	bus := httptest.NewTLSServer(t.cloudProxy())
	defer bus.Close()
	certificate := filepath.Join(s.dir, "bus.pem")
	check(os.WriteFile(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: bus.Certificate().Raw}), 0o600))

	var runs series
	for _, node := range t.addNodes(12, lab.NodeSpec{Spot: true}) {
		b.measure(&runs, "shim", func() sample {
			return t.throughShim(node, "AWS_ENDPOINT_URL="+bus.URL, "SSL_CERT_FILE="+certificate, "HOME="+s.dir)
		})
	}
	slowest := slices.MaxFunc(runs, func(a, b sample) int { return int(a["cordon"] - b["cordon"]) })
	size := float64(must(os.Stat(lab.Program("imds-shim"))).Size()) / 1e6
	printTable("The shim", shimMethod, []string{"", "Measured", "Target"}, [][]string{
		{"Notice to cordon, median", runs.cell("cordon", "%.0f ms"), "1,000 ms"},
		{"Notice to cordon, slowest", series{slowest}.cell("cordon", "%.0f ms"), ""},
		{"On disk", number(size, "%.1f MB"), "16 MB"},
		{"Peak resident memory, median", runs.cell("memory", "%.1f MiB"), "20 MiB"},
	})
}

func (t *trial) throughShim(node *lab.Node, env ...string) sample {
	nodes := []*lab.Node{node}
	t.fill(nodes, 1, 0)
	cordoned := t.watchCordons(nodes)
	t.Function.Recycle()
	metadata := &imds{cloud: t.Cloud, instance: node.ID, role: must(t.Cloud.AddNodePrincipal("node", node.ID, t.Stack.ShimPolicy))}
	server := httptest.NewServer(metadata)
	defer server.Close()
	shim := start(append(env, "INSTANCE_METADATA_URL="+server.URL), lab.Program("imds-shim"))
	defer shim.stop()
	t.Await("the shim to poll", func() bool {
		shim.requireRunning()
		return metadata.polled.Load()
	})
	t.sleep(rand.N(2 * second))

	deadline := t.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	start := time.Now()
	metadata.deadline.Store(&deadline)
	took := cordoned().Sub(start)
	t.awaitEmpty(nodes)
	t.AwaitIdle(1)
	t.lastExit(nodes, 1)
	t.quiet()
	return sample{"cordon": milliseconds(took), "memory": mebibytes(shim.stop())}
}

// imds is one instance's metadata service. Unlike AWS's mock, it shows its notice at a known moment.
type imds struct {
	cloud    *cloud.Cloud
	instance string
	role     cloud.Principal
	polled   atomic.Bool
	deadline atomic.Pointer[time.Time]
}

func (m *imds) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer := func(fields map[string]any) { _ = json.NewEncoder(w).Encode(fields) }
	switch r.URL.Path {
	case "/latest/api/token":
		const ttl = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
		w.Header().Set(ttl, r.Header.Get(ttl))
		fmt.Fprint(w, "token")
	case "/latest/dynamic/instance-identity/document":
		answer(map[string]any{"instanceId": m.instance, "region": m.cloud.Region(), "accountId": m.cloud.Account()})
	case "/latest/meta-data/services/partition":
		fmt.Fprint(w, "aws")
	case "/latest/meta-data/iam/security-credentials/":
		fmt.Fprint(w, "node")
	case "/latest/meta-data/iam/security-credentials/node":
		keys := m.role.Credentials
		answer(map[string]any{
			"Code": "Success", "AccessKeyId": keys.AccessKeyID, "SecretAccessKey": keys.SecretAccessKey,
			"Token": keys.SessionToken, "Expiration": time.Now().Add(time.Hour),
		})
	case "/latest/meta-data/spot/instance-action":
		m.polled.Store(true)
		if deadline := m.deadline.Load(); deadline != nil {
			answer(map[string]any{"action": cloud.SpotTerminate, "time": deadline.UTC()})
			return
		}
		fallthrough
	default:
		http.NotFound(w, r)
	}
}
