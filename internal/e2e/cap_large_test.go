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

// capScript gives each sandbox a cgroup with half of the function's memory. The kernel kills one that takes more.
const capScript = `#!/bin/sh -e
mkdir %[1]s/$$
echo $((AWS_LAMBDA_FUNCTION_MEMORY_SIZE / 2))M >%[1]s/$$/memory.limit_in_bytes
echo $$ >%[1]s/$$/cgroup.procs
exec %[2]s
`

// deployCapped needs root and cgroup v1.
func deployCapped(t *testing.T, options lab.Options) *lab.Lab {
	t.Helper()
	own, _ := os.ReadFile("/proc/self/cgroup")
	path := regexp.MustCompile(`:memory:(.*)`).FindSubmatch(own)
	if path == nil {
		t.Fatal("the memory cap needs cgroup v1")
	}
	cgroup, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup/memory", string(path[1])), "lastcall-")
	if err != nil {
		t.Fatalf("the memory cap needs root: %v", err)
	}
	t.Cleanup(func() {
		sandboxes, _ := filepath.Glob(cgroup + "/[0-9]*")
		for _, dir := range append(sandboxes, cgroup) {
			if err := os.Remove(dir); err != nil {
				t.Error(err)
			}
		}
	})
	options.Binary = filepath.Join(t.TempDir(), "capped")
	if err := os.WriteFile(options.Binary, fmt.Appendf(nil, capScript, cgroup, lab.Program("drainer")), 0o700); err != nil {
		t.Fatal(err)
	}
	return deploy(t, options)
}
