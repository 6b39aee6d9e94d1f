// Package check verifies a deployment with the function's own role and network
// path. It writes nothing and returns no error: a failed look-up is a finding.
//
// A Checker gathers facts, and the rules that judge them are pure functions.
package check

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambda"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/fleet"
	"lastcall/internal/hook"
	"lastcall/internal/report"
	"lastcall/internal/retry"
	"lastcall/internal/trace"
)

const (
	// timeLimit gets the answer out before the AWS CLI stops waiting, at 60 s.
	timeLimit = 55 * time.Second
	// callTimeout bounds one look-up, so that an endpoint that hangs is not reported as a slow check.
	callTimeout = 15 * time.Second
	// tries keeps one lost call from raising the alarm.
	tries = 3
	// awsCalls in flight leave most of a service's request rate to the drains.
	awsCalls = 4
	// objectsInMemory is shared out as pages among the clusters, which are read at once.
	objectsInMemory = 2000
)

var errOutOfTime = errors.New("the check ran out of time")

// Stack is what the rules know of the function.
type Stack struct {
	Settings         config.Settings
	Function, Region string
	// DryRun says why nothing is written, or is empty.
	DryRun string
}

// Checker holds the clients that a drain would use.
type Checker struct {
	Stack    Stack
	Clusters *cluster.Pool
	Fleet    *fleet.Fleet
	Hooks    *hook.Client
	Lambda   *lambda.Client
	Report   *report.Reporter
}

// run is the state of one check, which inspects its clusters concurrently.
type run struct {
	stack     Stack
	clients   Checker
	scheduled bool
	pageSize  int
	groups    func() (map[string]fleet.Group, error)
	hookSlots chan struct{}

	mu       sync.Mutex
	findings []Finding
}

// Run checks everything or, if scheduled, only what takes a few calls for each
// cluster. Only the scheduled form feeds the alarm.
func (c Checker) Run(ctx context.Context, scheduled bool) Result {
	ctx, end := trace.Step(ctx, "check")
	defer end(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, errOutOfTime)
	defer cancel()

	r := &run{stack: c.Stack, clients: c, scheduled: scheduled, hookSlots: make(chan struct{}, awsCalls)}
	r.groups = sync.OnceValues(func() (map[string]fleet.Group, error) { return r.listGroups(ctx) })
	var limit concurrency
	var all sync.WaitGroup
	all.Go(func() { limit = r.getConcurrency(ctx) })

	names := r.clusterNames(ctx)
	r.pageSize = min(max(objectsInMemory/max(len(names), 1), 50), 500)
	clusters := make([]Cluster, len(names))
	for i, name := range names {
		all.Go(func() { clusters[i] = r.inspect(ctx, name) })
	}
	all.Wait()

	r.add("", c.Stack.judgeConcurrency(limit)...)
	if c.Stack.DryRun != "" && !scheduled {
		r.add("", Finding{
			Severity: Note, Rule: "dry-run", Subject: "function " + c.Stack.Function,
			Problem: "It drains nothing and completes no hook, because " + c.Stack.DryRun + ".", Fix: "Change that setting when you are ready.",
		})
	}
	slices.SortFunc(r.findings, Finding.compare)
	result := summarize(r.findings, clusters)
	result.Scheduled, result.DryRun = scheduled, c.Stack.DryRun != ""
	r.logResult(ctx, result)
	return result
}

func (r *run) clusterNames(ctx context.Context) []string {
	callCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	names, err := r.clients.Clusters.Names(callCtx)
	r.unchecked(ctx, "", "clusters", err)
	if err == nil && len(names) == 0 {
		r.add("", Finding{
			Severity: Warning, Rule: "no-cluster", Subject: "region " + r.stack.Region,
			Problem: "It has no EKS cluster.", Fix: "Deploy the stack in the account and region of your clusters.",
		})
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// inspect checks one cluster. Its groups are checked even if it cannot be entered.
func (r *run) inspect(ctx context.Context, name string) Cluster {
	ctx, end := trace.Step(ctx, "check cluster")
	defer end(nil)
	trace.Annotate(ctx, "cluster", name)
	client, result := r.connect(ctx, name)
	if result.Access == signedIn {
		r.inspectConfinement(ctx, client)
	}
	if r.scheduled {
		return result
	}

	var nodes []node
	var workloads sync.WaitGroup
	if result.Access == signedIn || result.Access == restricted {
		nodes = r.listNodes(ctx, client)
		r.add(name, r.stack.judgeNodes(name, nodes)...)
		result.Nodes = countNodes(name, nodes)
		r.inspectTags(ctx, name, nodes)
		workloads.Go(func() { r.inspectWorkloads(ctx, client, nodes) })
	}
	if result.Access == signedIn {
		r.inspectLaterRights(ctx, client)
		r.inspectMarks(ctx, client, nodes)
	}
	result.Groups = r.inspectGroups(ctx, name, nodes)
	workloads.Wait()
	return result
}

func (r *run) add(cluster string, findings ...Finding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range findings {
		f.Cluster, f.Subject, f.Problem = cluster, clip(f.Subject), clip(f.Problem)
		r.findings = append(r.findings, f)
	}
}

// unchecked adds a finding if a look-up failed, since a drain makes the same calls.
func (r *run) unchecked(ctx context.Context, cluster, what string, err error) {
	f := Finding{Severity: Error, Rule: "unchecked", Subject: what}
	switch {
	case err == nil, apierrors.IsForbidden(err): // The rule rbac has named the verb.
		return
	case errors.Is(context.Cause(ctx), errOutOfTime):
		f.Severity, f.Rule, f.Problem = Warning, "out-of-time", "Not all were checked within "+timeLimit.String()+"."
		f.Fix = "Raise MemorySize, which also gives the function more CPU, or give some clusters to another stack."
	default:
		f.Problem = "They could not be read: " + err.Error()
		f.Fix = "Run the check again. If this lasts, see that no permissions boundary or SCP denies the call, and that the function's subnets reach the service."
	}
	r.add(cluster, f)
}

// logResult logs every finding, also those that the answer leaves off.
func (r *run) logResult(ctx context.Context, result Result) {
	log := r.clients.Report.Log(ctx)
	for _, f := range r.findings {
		log.Log(ctx, f.Severity.level(), "check finding", "rule", f.Rule, report.KeyCluster, f.Cluster,
			"subject", f.Subject, report.KeyReason, f.Problem, "fix", f.Fix, "command", f.Command)
	}
	log.Info("check finished", "outcome", result.Outcome, "errors", result.Errors, "warnings", result.Warnings)
	if r.scheduled {
		r.clients.Report.Count(report.CheckFailures, result.Errors)
	}
}

// retryCall repeats a call to a cluster, unless it was refused or the cluster does not exist.
func retryCall[T any](ctx context.Context, call func() (T, error)) (result T, err error) {
	err = retry.Policy{Min: 200 * time.Millisecond, Max: 1600 * time.Millisecond, Tries: tries}.Do(ctx, func(context.Context) (err error) {
		if result, err = call(); apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) {
			return retry.Permanent(err)
		}
		return err
	}, cluster.ErrNoCluster)
	return result, err
}

// scan calls visit for every object of a kind, with one page in memory at a time.
func scan[T cluster.Object](ctx context.Context, r *run, client *cluster.Client, kind cluster.Resource[T], visit func(T)) error {
	for from := ""; ; {
		next, err := retryCall(ctx, func() (string, error) { return kind.Page(ctx, client, r.pageSize, from, visit) })
		if err != nil || next == "" {
			return err
		}
		from = next
	}
}
