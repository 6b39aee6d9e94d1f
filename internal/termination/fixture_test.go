package termination_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/fleet"
	"lastcall/internal/hook"
	"lastcall/internal/lab/memapi"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
	"lastcall/internal/termination"
	"lastcall/internal/verify"
)

const (
	instanceID = "i-0123456789abcdef0"
	// lambdaTimeout is the longest that an invocation can last.
	lambdaTimeout = 15 * time.Minute
)

// fixture is one node with two pods: web, which is free to go, and db, which a budget blocks.
// Its times count from its start.
type fixture struct {
	t        *testing.T
	start    time.Time
	api      *memapi.API
	aws      *fakeAWS
	settings config.Settings
	node     *corev1.Node
	db       *corev1.Pod
	budget   *policyv1.PodDisruptionBudget
	invoked  int
	// balancers names those that hold the instance.
	balancers func() []string
}

// inBubble runs a test on a fake clock. The environment holds the settings that differ from the defaults.
func inBubble(t *testing.T, environ []string, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		settings, err := config.Load(append([]string{"CLUSTER_NAMES=demo"}, environ...))
		if err != nil {
			t.Fatal(err)
		}
		f := &fixture{t: t, start: time.Now(), settings: settings, db: pod("db"), balancers: func() []string { return nil }}
		f.aws = &fakeAWS{start: f.start, hookTimeout: 5 * time.Minute, instance: fleet.Instance{
			ID: instanceID, Group: "workers", Owner: fleet.Owner{Cluster: "demo"}, State: notice.Running, Lifecycle: "spot",
		}}
		f.node = &corev1.Node{
			Name:   "node",
			Spec:   corev1.NodeSpec{ProviderID: "aws:///us-east-1a/" + instanceID},
			Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		}
		f.budget = &policyv1.PodDisruptionBudget{
			Namespace: "default", Name: "db",
			Spec:   policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: f.db.Labels}},
			Status: policyv1.PodDisruptionBudgetStatus{ExpectedPods: 1, CurrentHealthy: 1, DesiredHealthy: 1},
		}
		f.api = memapi.New(f.node, pod("web"), f.db, f.budget)
		test(t, f)
	})
}

// pod has the default grace of 30 seconds, and stops in one.
func pod(name string) *corev1.Pod {
	return &corev1.Pod{
		Namespace: "default", Name: name, Labels: map[string]string{"app": name}, CreationTimestamp: metav1.NewTime(time.Now().Add(-time.Hour)),
		Spec:   corev1.PodSpec{NodeName: "node"},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

// scaleIn is the notice of a hook that holds the instance for at most limit.
func (f *fixture) scaleIn(limit time.Duration) notice.Notice {
	now := time.Now()
	return notice.Notice{Kind: notice.Terminate, Instance: instanceID, Source: notice.AWS, Group: "workers", Time: now, Start: now.Add(limit)}
}

func (f *fixture) openBudget() {
	memapi.Edit(f.api, f.budget, func(b *policyv1.PodDisruptionBudget) { b.Status.CurrentHealthy, b.Status.DisruptionsAllowed = 2, 1 })
}

// advanceTo returns when all that is due by then has happened.
func (f *fixture) advanceTo(d time.Duration) { synctest.Sleep(time.Until(f.start.Add(d))) }

func (f *fixture) record() record.Record {
	f.t.Helper()
	r, err := record.Read(memapi.Get(f.api, f.node))
	if err != nil {
		f.t.Fatal(err)
	}
	return r
}

// podCalls returns when a verb was used on a pod, other than in a dry run.
func (f *fixture) podCalls(verb, name string) (times []time.Duration) {
	for _, c := range f.api.Calls(verb, "pods") {
		if c.Name == name && !c.Query.Has("dryRun") {
			times = append(times, c.At.Sub(f.start))
		}
	}
	return times
}

// wantHeld checks that db has not been told to stop, and that the hook has not been completed.
func (f *fixture) wantHeld() {
	f.t.Helper()
	if db := memapi.Get(f.api, f.db); db == nil || db.DeletionTimestamp != nil {
		f.t.Errorf("at %v db has been told to stop", time.Since(f.start))
	}
	f.wantCompleted()
}

// wantCompleted checks every completion of the hook.
func (f *fixture) wantCompleted(at ...time.Duration) {
	f.t.Helper()
	if got := f.aws.calls("CompleteLifecycleAction"); !slices.Equal(got, at) {
		f.t.Errorf("the hook was completed at %v, want %v", got, at)
	}
}

// invocation is one call of Run. Its fields are set when done is closed.
type invocation struct {
	f      *fixture
	id     string
	done   chan struct{}
	result report.Result
	err    error
	ended  time.Duration
}

// invoke starts a run as a new sandbox would, with the real keeper of hooks.
func (f *fixture) invoke(timeout time.Duration, command notice.Command, notices ...notice.Notice) *invocation {
	f.invoked++
	i := &invocation{f: f, id: fmt.Sprintf("%03d", f.invoked), done: make(chan struct{})}
	request := verify.Request{Instance: f.aws.instance, Notices: notices, Command: command, Invocation: i.id, Settings: f.settings}
	reconciler := termination.Reconciler{
		Function: "lastcall", Nodes: nodeFinder{f.api.Client("demo")}, Fleet: f.aws, Resume: f.aws.resume,
		ClusterDeleting: func(context.Context, string) (bool, error) { return false, nil },
		ZonalShift:      func(context.Context, string) (bool, error) { return false, nil },
		Balancers:       func(context.Context, string, string, string) ([]string, error) { return f.balancers(), nil },
		Resolve: func(context.Context, fleet.Instance) (config.Settings, []config.Override, error) {
			return f.settings, nil, nil
		},
	}
	hooks := hook.New(aws.Config{Region: "us-east-1", HTTPClient: f.aws}, f.settings.HookNames).
		Keeper(func(err error) { f.t.Errorf("heartbeat failed: %v", err) })
	go func() {
		defer close(i.done)
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		recorder := report.New(f.settings.Report, "lastcall", "us-east-1", io.Discard, nil).
			Recorder(ctx, report.Subject{Notice: request.First(), Instance: request.Instance})
		i.result, i.err = reconciler.Run(ctx, request, hooks, recorder)
		i.ended = time.Since(f.start)
		hooks.Stop()
		recorder.End(ctx, i.result)
	}()
	f.t.Cleanup(func() { <-i.done })
	return i
}

// want waits for the run to end, and checks how and when it did.
func (i *invocation) want(outcome report.Outcome, at time.Duration) report.Result {
	i.f.t.Helper()
	<-i.done
	if i.err != nil || i.result.Outcome != outcome || i.ended != at {
		i.f.t.Fatalf("invocation %s ended at %v with %+v and error %v, want %s at %v", i.id, i.ended, i.result, i.err, outcome, at)
	}
	return i.result
}

type nodeFinder struct{ client *cluster.Client }

func (n nodeFinder) Find(ctx context.Context, _ *fleet.Instance, _ bool) (*cluster.Client, *corev1.Node, error) {
	node, err := cluster.Nodes.Get(ctx, n.client, "", "node")
	return n.client, node, err
}

// fakeAWS has one running instance, in a group with one terminate hook, and no news of it.
type fakeAWS struct {
	// A drain that asks the fleet for anything else panics.
	termination.Fleet

	start       time.Time
	instance    fleet.Instance
	hookTimeout time.Duration
	// resumeErr is Lambda's answer to a request for another invocation.
	resumeErr error

	mu    sync.Mutex
	times map[string][]time.Duration
}

func (a *fakeAWS) note(action string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.times == nil {
		a.times = map[string][]time.Duration{}
	}
	a.times[action] = append(a.times[action], time.Since(a.start))
}

func (a *fakeAWS) calls(action string) []time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.times[action])
}

func (a *fakeAWS) resume(_ context.Context, event notice.Event) error {
	a.note("Invoke " + string(event.Command))
	return a.resumeErr
}

// Do answers Auto Scaling's calls about hooks, in memory.
func (a *fakeAWS) Do(r *http.Request) (*http.Response, error) {
	action, result := r.FormValue("Action"), ""
	a.note(action)
	if action == "DescribeLifecycleHooks" {
		result = fmt.Sprintf("<LifecycleHooks><member><LifecycleHookName>lastcall</LifecycleHookName>"+
			"<LifecycleTransition>autoscaling:EC2_INSTANCE_TERMINATING</LifecycleTransition>"+
			"<HeartbeatTimeout>%.0f</HeartbeatTimeout></member></LifecycleHooks>", a.hookTimeout.Seconds())
	}
	w := httptest.NewRecorder()
	fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult>%[2]s</%[1]sResult></%[1]sResponse>", action, result)
	return w.Result(), nil
}

func (a *fakeAWS) Batched(context.Context, string) (fleet.Instance, bool, error) {
	return a.instance, true, nil
}

func (*fakeAWS) Judge(_ context.Context, i fleet.Instance) (fleet.Instance, error) { return i, nil }

func (*fakeAWS) Listed(context.Context, notice.Kind, string) ([]notice.Notice, error) {
	return nil, nil
}

func (*fakeAWS) RecentGroup(_ context.Context, name string, _ bool, _ time.Duration) (fleet.Group, error) {
	return fleet.Group{Name: name, Desired: 1}, nil
}

func (*fakeAWS) RecentGroups(context.Context) ([]fleet.Group, error) { return nil, nil }
