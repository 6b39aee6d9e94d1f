// Package realnode runs a real kubelet and containerd for each machine, in
// namespaces and cgroups of its own. It needs root and cgroup v1, and the
// programs that `make real-nodes` unpacks.
//
// The machines share the calling program's network, so that program first
// leaves the host's with Isolate.
package realnode

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"lastcall/internal/lab/child"
)

// runVariable holds the isolated program's scratch directory, whose name also
// starts the names of its cgroups.
const runVariable = "LASTCALL_LAB_ISOLATED"

// Isolate runs the program again, with the same arguments, in a network
// namespace with no way out, and returns only there. The first process waits,
// removes what the machines left, and exits as the second did. Call it before
// anything that should happen once.
func Isolate() {
	if os.Getenv(runVariable) != "" {
		return
	}
	code, err := runIsolated()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runIsolated() (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("real nodes need root, for their namespaces and cgroups")
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "lastcall-real-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	cmd := exec.Command("unshare", append([]string{"--net", self}, os.Args[1:]...)...)
	cmd.Env = append(os.Environ(), runVariable+"="+dir, "TMPDIR="+dir)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP)
	p, err := child.Start(cmd)
	if err != nil {
		return 0, err
	}
	select {
	case s := <-signals:
		p.Stop(s.(syscall.Signal))
	case <-p.Done():
	}
	return cmd.ProcessState.ExitCode(), cgroupOf(dir, "*").remove()
}
