// Package lab runs Lastcall as it is shipped, with no AWS account: the function's
// binary in a stand-in for Lambda, fed through template.yaml's rules by a
// stand-in for AWS, and draining the simulated or real machines of a real
// control plane with no more than rbac.yaml's rights.
//
// Many Labs can share one control plane. Each has its own account, function,
// namespaces and nodes. Tests get theirs from package labtest.
package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
	"lastcall/internal/lab/stack"
)

// Options configure a Lab. The zero value is the template's defaults, with one
// cluster named demo.
type Options struct {
	Parameters map[string]string // the template's; ClusterNames defaults to *
	Env        []string          // overrides the function's environment, for what no parameter allows
	Cluster    string            // the first cluster's name
	Sweep      time.Duration     // the sweep's period; zero leaves it off

	// Direct leaves out the proxies, so that the function reaches the API server
	// itself and sees the nodes of every Lab.
	Direct bool

	// ReleasedRBAC gives the function the rights of commit ff3904b's rbac.yaml: no
	// admission policy, and no patching of pods before AllowReplacing.
	ReleasedRBAC bool

	Binary      string          // default $LAB_FUNCTION, or .build/bin/drainer
	Emulator    bool            // run it under aws-lambda-rie
	Timeout     time.Duration   // default the template's
	Concurrency int             // default 1,000
	RetryDelays []time.Duration // default Lambda's one and two minutes
	OnLog       func(lambda.Line)

	Transition time.Duration // see cloud.Options
	Seed       uint64

	// Patience bounds Await. The default is one minute.
	Patience time.Duration
	// Fail hears of a method's error, and must not return. The default panics
	// with the error.
	Fail func(error)
}

// Lab is a deployed stack with its first cluster. Its methods report errors
// through Options.Fail.
type Lab struct {
	*Cluster

	Stack    *stack.Stack
	Cloud    *cloud.Cloud
	Function *lambda.Service
	Role     cloud.Principal // the function's

	options Options
	alive   context.Context
	cancel  context.CancelFunc

	noWatcher atomic.Bool

	mu       sync.Mutex
	nodes    map[string]*Node // by instance ID
	cleanups []func()
}

// Path finds a file of the project from any directory inside it.
func Path(elements ...string) string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, filepath.Join(elements...))
}

// Program is the path of one of the programs that `make build` makes.
func Program(name string) string { return Path(".build", "bin", name) }

// StartControlPlane starts a control plane with rbac.yaml applied.
func StartControlPlane(ctx context.Context) (*kube.ControlPlane, error) {
	return kube.Start(ctx, planeConfig())
}

// StartRealControlPlane is StartControlPlane with real nodes, which turn NotReady
// after monitorGrace of silence; zero is Kubernetes's default. The program must
// have called realnode.Isolate, and can run one of these at a time.
func StartRealControlPlane(ctx context.Context, monitorGrace time.Duration) (*kube.ControlPlane, error) {
	config := planeConfig()
	config.RealNodes, config.NodeMonitorGrace = Path(".build", "real"), monitorGrace
	return kube.Start(ctx, config)
}

func planeConfig() kube.Config {
	return kube.Config{Bin: Program(""), Manifests: []string{Path("functions", "drainer", "rbac.yaml"), Path("internal", "lab", "released-rbac.yaml")}}
}

// Start deploys a Lab whose first cluster is on plane. When ctx ends, so do the
// Lab's waits.
func Start(ctx context.Context, plane *kube.ControlPlane, options Options) (*Lab, error) {
	if options.Fail == nil {
		options.Fail = func(err error) { panic(err) }
	}
	l := &Lab{options: options, nodes: map[string]*Node{}}
	l.alive, l.cancel = context.WithCancel(ctx)
	err := l.deploy()
	if err == nil {
		l.Cluster, err = l.addCluster(cmp.Or(options.Cluster, "demo"), plane)
	}
	if err != nil {
		l.Close()
		return nil, fmt.Errorf("starting the lab: %w", err)
	}
	if options.Sweep > 0 {
		l.StartSweep(options.Sweep)
	}
	return l, nil
}

func (l *Lab) deploy() (err error) {
	parameters := map[string]string{"ClusterNames": "*"}
	maps.Copy(parameters, l.options.Parameters)
	if l.Stack, err = stack.Load(Path("template.yaml"), stack.Input{Parameters: parameters}); err != nil {
		return err
	}
	l.Cloud = cloud.Start(cloud.Options{
		Function: l.Stack.Function.Name, Seed: l.options.Seed, Transition: l.options.Transition,
		OnInstance: l.drive,
		OnInvoke: func(in cloud.Invocation) {
			if !l.noWatcher.Load() || !strings.Contains(string(in.Payload), `"watch"`) {
				l.Function.Send(in.Payload, in.Trace)
			}
		},
		OnRequest: l.request,
	})
	l.onClose(l.Cloud.Close)
	if l.Role, err = l.Cloud.AddPrincipal(path.Base(l.Stack.RoleARN), l.Stack.RolePolicy); err != nil {
		return err
	}
	if l.Function, err = lambda.Start(l.functionConfig()); err != nil {
		return err
	}
	if n := l.options.Concurrency; n > 0 {
		l.Cloud.SetConcurrency(cloud.Concurrency{Account: n})
	}
	for _, rule := range l.Stack.Rules {
		err = errors.Join(err, l.Cloud.AddRule(rule.Name, rule.Pattern))
	}
	return err
}

func (l *Lab) functionConfig() lambda.Config {
	f, o := l.Stack.Function, l.options
	if o.RetryDelays == nil {
		o.RetryDelays = []time.Duration{time.Minute, 2 * time.Minute}
	}
	config := lambda.Config{
		Binary: cmp.Or(o.Binary, os.Getenv("LAB_FUNCTION"), Program("drainer")), Name: f.Name, ARN: f.ARN, MemoryMB: f.MemoryMB,
		Env:     slices.Concat(f.Environ(), l.Cloud.Env(l.Role), o.Env),
		Timeout: cmp.Or(o.Timeout, f.Timeout), Concurrency: o.Concurrency,
		RetryDelays: o.RetryDelays[:min(len(o.RetryDelays), f.MaxRetries)], MaxEventAge: f.MaxEventAge,
		AllowLoops: f.RecursiveLoop == "Allow", OnLog: l.log,
	}
	if o.Emulator {
		config.Emulator = Program("aws-lambda-rie")
	}
	return config
}

// Close ends the Lab, and leaves its control planes running.
func (l *Lab) Close() {
	l.cancel()
	if l.Function != nil {
		l.Function.Close()
	}
	l.mu.Lock()
	cleanups := l.cleanups
	l.cleanups = nil
	l.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}

func (l *Lab) onClose(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cleanups = append(l.cleanups, f)
}

// LoseWatcher loses each event that would start the watcher, so that parked drains wait for the sweep.
func (l *Lab) LoseWatcher() { l.noWatcher.Store(true) }

// StartSweep sends the template's scheduled sweep at this period until stop.
func (l *Lab) StartSweep(period time.Duration) (stop func()) {
	ctx, stop := context.WithCancel(l.alive)
	for _, schedule := range l.Stack.Schedules {
		if !strings.Contains(string(schedule.Input), `"sweep"`) {
			continue
		}
		go func() {
			for ticks := time.Tick(period); ; {
				select {
				case <-ticks:
					l.Function.Send(schedule.Input, "")
				case <-ctx.Done():
					return
				}
			}
		}()
	}
	return stop
}

// Invoke calls the function with a JSON payload and returns its result. An error
// from it is a failure; Function.Invoke returns that instead.
func (l *Lab) Invoke(payload string) (result map[string]any) {
	in := l.Function.Invoke(l.alive, []byte(payload))
	l.must(in.Err)
	l.must(json.Unmarshal(in.Result, &result))
	return result
}

// Logged returns the function's log lines that have this message.
func (l *Lab) Logged(message string) []lambda.Line {
	return slices.DeleteFunc(l.Function.Logs(), func(line lambda.Line) bool { return line.Field("message") != message })
}

// Await waits until done reports true.
func (l *Lab) Await(what string, done func() bool) {
	ctx, cancel := context.WithTimeout(l.alive, cmp.Or(l.options.Patience, time.Minute))
	defer cancel()
	for ticks := time.Tick(25 * time.Millisecond); !done(); {
		select {
		case <-ticks:
		case <-ctx.Done():
			l.must(fmt.Errorf("waiting for %s: %w", what, ctx.Err()))
		}
	}
}

// AwaitIdle waits until the function has been invoked at least n times in all,
// and has nothing running or queued.
func (l *Lab) AwaitIdle(n int) {
	l.Await(fmt.Sprintf("the function to be idle after %d invocations", n), func() bool {
		return len(l.Function.Invocations()) >= n && l.Function.Idle()
	})
}

func (l *Lab) must(err error) {
	if err != nil {
		l.options.Fail(err)
	}
}
