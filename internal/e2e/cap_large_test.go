//go:build large

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"lastcall/internal/lab"
)

// capScript gives each sandbox half of the function's memory, and the kernel kills one that
// takes more. It also gives it Lambda's share of a CPU, which is a whole one at 1,769 MB.
const capScript = `#!/bin/sh -e
mkdir %[1]s/$$ %[2]s/$$
echo $((AWS_LAMBDA_FUNCTION_MEMORY_SIZE / 2))M >%[1]s/$$/memory.limit_in_bytes
echo 20000 >%[2]s/$$/cpu.cfs_period_us
echo $((AWS_LAMBDA_FUNCTION_MEMORY_SIZE * 20000 / 1769)) >%[2]s/$$/cpu.cfs_quota_us
echo $$ >%[1]s/$$/cgroup.procs
echo $$ >%[2]s/$$/cgroup.procs
exec %[3]s
`

// deployCapped needs root and cgroup v1.
func deployCapped(t *testing.T, options lab.Options) *lab.Lab {
	t.Helper()
	options.Binary = filepath.Join(t.TempDir(), "capped")
	script := fmt.Appendf(nil, capScript, newCgroup(t, "memory"), newCgroup(t, "cpu"), lab.Program("drainer"))
	if err := os.WriteFile(options.Binary, script, 0o700); err != nil {
		t.Fatal(err)
	}
	return deploy(t, options)
}

// newCgroup makes one below the test's own, for the sandboxes to make theirs in.
func newCgroup(t *testing.T, controller string) string {
	t.Helper()
	own, _ := os.ReadFile("/proc/self/cgroup")
	path := regexp.MustCompile(`:` + controller + `(?:,\w+)*:(.*)`).FindSubmatch(own)
	if path == nil {
		t.Fatal("the caps need cgroup v1")
	}
	cgroup, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup", controller, string(path[1])), "lastcall-")
	if err != nil {
		t.Fatalf("the caps need root: %v", err)
	}
	t.Cleanup(func() {
		sandboxes, _ := filepath.Glob(cgroup + "/[0-9]*")
		for _, dir := range append(sandboxes, cgroup) {
			if err := os.Remove(dir); err != nil {
				t.Error(err)
			}
		}
	})
	return cgroup
}
