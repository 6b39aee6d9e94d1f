// Package labtest gives each test of a package a Lab of its own, on one control
// plane that they all share. With the flag -real, its nodes are real.
package labtest

import (
	"cmp"
	"context"
	"flag"
	"sync"
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/realnode"
)

var (
	realNodes = flag.Bool("real", false, "use real nodes; needs root and `make real-nodes`")

	started *kube.ControlPlane
	shared  = sync.OnceValues(func() (_ *kube.ControlPlane, err error) {
		if Real() {
			started, err = lab.StartRealControlPlane(context.Background(), 20*time.Second)
		} else {
			started, err = lab.StartControlPlane(context.Background())
		}
		return started, err
	})
)

// Real reports whether the tests run on real nodes.
func Real() bool { return *realNodes }

// Main is the package's TestMain. It removes the control plane after the tests.
func Main(m *testing.M) {
	flag.Parse()
	if Real() {
		realnode.Isolate()
	}
	m.Run()
	if started != nil {
		started.Close()
	}
}

// New starts a Lab that ends with the test. Its errors are fatal, so its methods
// belong on the test's goroutine. A test that fails prints the function's log.
func New(t testing.TB, options lab.Options) *lab.Lab {
	t.Helper()
	plane, err := shared()
	if err != nil {
		t.Fatal(err)
	}
	awaitProcessor(t)
	options.Fail = func(err error) { t.Fatal(err) }
	options.Patience = cmp.Or(options.Patience, 2*time.Minute) // A busy machine is no failure.
	l, err := lab.Start(t.Context(), plane, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		invocations := l.Function.Invocations()
		l.Close()
		if !t.Failed() {
			return
		}
		for _, line := range l.Function.Logs() {
			if line.Fields["_aws"] == nil { // Metrics would bury the rest.
				t.Log(line.Text)
			}
		}
		for _, in := range invocations {
			t.Logf("invocation %s: result %s, error %v", in.ID, in.Result, in.Err)
		}
	})
	return l
}
