package realnode

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// cgroup is a directory in each v1 hierarchy, below the caller's own. Its keys
// are the hierarchies' mount options, as in "cpu,cpuacct" or "name=systemd".
type cgroup map[string]string

func cgroupOf(runDir, machine string) cgroup {
	own, _ := os.ReadFile("/proc/self/cgroup") // Without it there is no hierarchy, which Open reports.
	c := cgroup{}
	for line := range strings.Lines(string(own)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); fields[1] != "" {
			c[fields[1]] = filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(fields[1], "name="), fields[2], filepath.Base(runDir)+"-"+machine)
		}
	}
	return c
}

func (c cgroup) create() error {
	for _, dir := range c {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	// A cpuset takes no process until it has processors and memory.
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		all, err := os.ReadFile(filepath.Join(c["cpuset"], "..", name))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(c["cpuset"], name), all, 0); err != nil {
			return err
		}
	}
	return nil
}

func (c cgroup) setState(state string) (err error) {
	files, _ := filepath.Glob(filepath.Join(c["freezer"], "freezer.state"))
	for _, file := range files {
		err = errors.Join(err, os.WriteFile(file, []byte(state), 0))
	}
	return err
}

// remove waits until the processes, which must have been killed, are gone.
func (c cgroup) remove() error {
	var last error
	err := wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		last = c.setState("THAWED") // A frozen process does not die.
		for _, dir := range slices.Backward(c.directories()) {
			last = errors.Join(last, os.Remove(dir))
		}
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("removing cgroups: %w", last)
	}
	return nil
}

// directories lists the cgroup and those below it, parents first.
func (c cgroup) directories() (all []string) {
	for _, pattern := range c {
		tops, _ := filepath.Glob(pattern)
		for _, top := range tops {
			_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
				if entry != nil && entry.IsDir() {
					all = append(all, path)
				}
				return nil
			})
		}
	}
	return all
}
