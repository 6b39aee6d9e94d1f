package trace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-xray-sdk-go/v2/xray"
	"go.uber.org/goleak"
)

const traceID, lambdaID = "1-5759e988-bd862e3fe1be46a994272793", "53995c3f42cd8ad8"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func invocation(t *testing.T, sampled int) context.Context {
	//nolint:staticcheck // aws-lambda-go uses a plain string as the key.
	return context.WithValue(t.Context(), xray.LambdaTraceHeaderKey, fmt.Sprintf("Root=%s;Parent=%s;Sampled=%d", traceID, lambdaID, sampled))
}

// daemon returns a function that gives the next document to arrive.
func daemon(t *testing.T) func() *xray.Segment {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if err := xray.Configure(xray.Config{DaemonAddr: conn.LocalAddr().String()}); err != nil {
		t.Fatal(err)
	}
	return func() *xray.Segment {
		t.Helper()
		packet := make([]byte, 64<<10)
		_ = conn.SetReadDeadline(time.Now().Add(10 * time.Second))
		n, err := conn.Read(packet)
		if err != nil {
			t.Fatal(err)
		}
		doc := new(xray.Segment)
		if err := json.Unmarshal(packet[len(xray.Header):n], doc); err != nil {
			t.Fatal(err)
		}
		if doc.TraceID != traceID || doc.Type != "subsegment" || doc.EndTime < doc.StartTime || len(doc.Subsegments) > 0 {
			t.Fatalf("not a finished subsegment on its own: %s", packet[:n])
		}
		return doc
	}
}

// calls makes one AWS call, then opens a watch that is refused and never ends.
func calls(ctx context.Context, t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.WriteHeader(http.StatusTooManyRequests)
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	cfg := aws.Config{Region: "eu-west-1", BaseEndpoint: &server.URL, HTTPClient: server.Client()}
	AWS(&cfg)
	if _, err := ssm.NewFromConfig(cfg).GetParameter(ctx, &ssm.GetParameterInput{Name: new("x")}); err != nil {
		t.Fatal(err)
	}
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/api/v1/pods?watch=true", nil)
	resp, err := Transport(server.Client().Transport).RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { resp.Body.Close() })
}

func TestCallsHangBelowTheirStep(t *testing.T) {
	next := daemon(t)
	ctx, end := Step(invocation(t, 1), "cordon")
	Annotate(ctx, "node", "a")
	calls(ctx, t)
	end(nil)

	call, watch, step := next(), next(), next()
	if step.Name != "cordon" || step.ParentID != lambdaID || step.Annotations["node"] != "a" || step.Fault {
		t.Errorf("step: %+v", step)
	}
	if call.ParentID != step.ID || call.Namespace != "aws" || call.AWS["operation"] != "GetParameter" {
		t.Errorf("AWS call: %+v", call)
	}
	if h := watch.HTTP; watch.ParentID != step.ID || !watch.Throttle || h.Response.Status != 429 ||
		h.Request.Method != http.MethodGet || !strings.HasSuffix(h.Request.URL, "/api/v1/pods") {
		t.Errorf("watch: %+v", watch)
	}
}

func TestAFullNodeArrivesWholeThoughItsStepEndsFirst(t *testing.T) {
	next := daemon(t)
	ctx, end := Step(invocation(t, 1), "tier")
	ends := make([]func(error), 660)
	var wg sync.WaitGroup
	for i := range ends {
		wg.Go(func() {
			Annotate(ctx, "outcome", strings.Repeat("<", 100_000))
			_, ends[i] = Step(ctx, "pod")
		})
	}
	wg.Wait()
	end(errors.New(strings.Repeat("<", 100_000)))
	step := next()
	if !step.Fault {
		t.Error("the error is lost")
	}
	seen := map[string]bool{}
	const burst = 30 // More could overflow the listener's buffer.
	for ; len(ends) > 0; ends = ends[burst:] {
		for _, end := range ends[:burst] {
			wg.Go(func() { end(nil) })
		}
		for range burst {
			doc := next()
			if doc.ParentID != step.ID || seen[doc.ID] {
				t.Fatalf("misplaced or doubled: %+v", doc)
			}
			seen[doc.ID] = true
		}
	}
	wg.Wait()
}

func TestAStepKeepsNoCallThatHasEnded(t *testing.T) {
	next := daemon(t)
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	ctx, end := Step(invocation(t, 1), "drain")
	defer end(nil)
	client := &http.Client{Transport: Transport(server.Client().Transport)}
	heap := func(calls int) (stats runtime.MemStats) {
		for range calls {
			request, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
			response, err := client.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			response.Body.Close()
			next()
		}
		runtime.GC()
		runtime.ReadMemStats(&stats)
		runtime.KeepAlive(ctx)
		return stats
	}

	if before, after := heap(10), heap(1000); after.HeapAlloc > before.HeapAlloc+200_000 {
		t.Errorf("a thousand calls kept %d bytes", after.HeapAlloc-before.HeapAlloc)
	}
}

func TestUnsampledWorkSendsNothing(t *testing.T) {
	next := daemon(t)
	for _, ctx := range []context.Context{t.Context(), invocation(t, 0)} {
		ctx, end := Step(ctx, "unsampled")
		Annotate(ctx, "node", "a")
		calls(ctx, t)
		end(errors.New("failed"))
	}
	_, end := Step(invocation(t, 1), "sampled")
	end(nil)
	if doc := next(); doc.Name != "sampled" {
		t.Errorf("sent %q", doc.Name)
	}
}

// The SDK starts before any test does, so this needs a process of its own.
func TestWithoutADaemonCallsSucceedAndTheSDKPrintsNothing(t *testing.T) {
	if os.Getenv("TEST_CHILD") != "" {
		ctx, end := Step(invocation(t, 1), "cordon")
		calls(ctx, t)
		calls(t.Context(), t)
		end(nil)
		return
	}
	gone, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	gone.Close()
	cmd := exec.Command(os.Args[0], "-test.run="+t.Name())
	cmd.Env = []string{"TEST_CHILD=true", "AWS_XRAY_DAEMON_ADDRESS=" + gone.LocalAddr().String(), "AWS_XRAY_CONTEXT_MISSING=LOG_ERROR"}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.HasPrefix(string(out), "PASS\n") {
		t.Errorf("%v: %s", err, out)
	}
}
