package balancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"lastcall/internal/lab/cloud"
)

const (
	node   = "i-0123456789abcdef0"
	health = "elasticloadbalancing:Describe*Health"

	// policy is all that the package may need.
	policy = `{"Statement":{"Effect":"Allow","Resource":"*","Action":["tag:GetResources","elasticloadbalancing:DescribeTargetGroups",
		"elasticloadbalancing:DescribeTargetHealth","elasticloadbalancing:DescribeInstanceHealth"]}}`
)

var ours = map[string]string{"elbv2.k8s.aws/cluster": "prod"}

type fixture struct {
	*cloud.Cloud
	t      *testing.T
	finder *Finder
	clock  time.Time
}

func start(t *testing.T, balancers ...cloud.Balancer) *fixture {
	t.Parallel()
	f := &fixture{Cloud: cloud.Start(cloud.Options{}), t: t, clock: time.Now()}
	t.Cleanup(f.Close)
	for _, b := range balancers {
		f.AddBalancer(b)
	}
	role, err := f.AddPrincipal("lastcall", []byte(policy))
	if err != nil {
		t.Fatal(err)
	}
	cfg := f.Config(role)
	cfg.RetryMaxAttempts = 1
	f.finder = New(cfg)
	f.finder.now = func() time.Time { return f.clock }
	return f
}

func many(n int, prefix string, spec cloud.Balancer) (all []cloud.Balancer) {
	for i := range n {
		spec.Name = fmt.Sprint(prefix, i)
		all = append(all, spec)
	}
	return all
}

// poll asks two seconds after the last time.
func (f *fixture) poll() ([]string, error) {
	f.clock = f.clock.Add(2 * time.Second)
	return f.finder.Holding(f.t.Context(), "prod", cloud.DefaultVPC, node)
}

func (f *fixture) expect(want ...string) {
	f.t.Helper()
	if got, err := f.poll(); err != nil || !slices.Equal(got, want) {
		f.t.Fatalf("held by %v, %v; want %v", got, err, want)
	}
}

func (f *fixture) expectCalls(action string, want int) {
	f.t.Helper()
	if got := len(f.Calls(action)); got != want {
		f.t.Fatalf("%d calls of %s, want %d", got, action, want)
	}
}

func TestOnlyTheClustersInstanceBalancersCount(t *testing.T) {
	owned, target := map[string]string{"kubernetes.io/cluster/prod": "owned"}, []string{node}
	f := start(t,
		cloud.Balancer{Name: "alb", Tags: ours, Targets: target},
		cloud.Balancer{Name: "auto", Tags: map[string]string{"eks:eks-cluster-name": "prod"}, Targets: target},
		cloud.Balancer{Name: "both-tags", Tags: map[string]string{"elbv2.k8s.aws/cluster": "prod", "kubernetes.io/cluster/prod": "shared"}, Targets: target},
		cloud.Balancer{Name: "classic", Classic: true, Tags: owned, Targets: target},
		cloud.Balancer{Name: "nlb", Tags: owned, Targets: target},
		cloud.Balancer{Name: "other-nodes", Tags: ours, Targets: []string{"i-0ffffffffffffffff"}},
		cloud.Balancer{Name: "other-cluster", Tags: map[string]string{"elbv2.k8s.aws/cluster": "prod-2"}, Targets: target},
		cloud.Balancer{Name: "other-vpc", Tags: ours, VPC: "vpc-2", Targets: target},
		cloud.Balancer{Name: "pods", Tags: ours, TargetType: "ip", Targets: target},
		cloud.Balancer{Name: "unattached", Tags: ours, Unattached: true, Targets: target},
		cloud.Balancer{Name: "untagged", Targets: target},
	)
	f.expect("alb", "auto", "both-tags", "classic", "nlb")
	f.expectCalls(health, 6)
	if got, err := f.finder.Holding(t.Context(), "prod", "", node); !slices.Contains(got, "other-vpc") {
		t.Errorf("with no VPC given, held by %v, %v", got, err)
	}
}

func TestHeldUntilDrainedStoppedOrDeleted(t *testing.T) {
	for _, classic := range []bool{false, true} {
		t.Run(fmt.Sprint("classic=", classic), func(t *testing.T) {
			spec := cloud.Balancer{Classic: classic, Tags: ours, Targets: []string{node}}
			slow := spec
			slow.Name, slow.Delay = "slow", time.Hour
			f := start(t, append(many(3, "b", spec), slow)...)
			f.AddInstance(cloud.Instance{ID: node})
			f.expect("b0", "b1", "b2", "slow")
			f.Deregister(node, "b0", "slow")
			f.DeleteBalancer("b1")
			f.expect("b2", "slow")
			f.clock = f.clock.Add(2 * cacheTTL) // the tagging API still names b1
			f.expect("b2", "slow")
			f.StopInstance(node)
			f.expect("slow")
		})
	}
}

func TestAClusterWithoutInstanceTargetsIsAnsweredFromMemory(t *testing.T) {
	f := start(t, many(3, "pods", cloud.Balancer{Tags: ours, TargetType: "ip"})...)
	f.expect()
	f.expect()
	f.expectCalls("*", 4)
	f.AddBalancer(cloud.Balancer{Name: "new", Tags: ours, Targets: []string{node}})
	f.clock = f.clock.Add(cacheTTL)
	f.expect("new")
}

func TestCallsDoNotGrowWithTheAccount(t *testing.T) {
	for _, others := range []int{0, 500, 3000} {
		t.Run(fmt.Sprint(others), func(t *testing.T) {
			foreign := many(others, "other", cloud.Balancer{Tags: map[string]string{"elbv2.k8s.aws/cluster": "test"}})
			f := start(t, append(foreign, cloud.Balancer{Name: "web", Tags: ours, Targets: []string{node}})...)
			f.expect("web")
			f.expectCalls("*", 5)
		})
	}
}

func TestFiveHundredGroupsAreCheckedTwentyAtATime(t *testing.T) {
	f := start(t, many(500, "g", cloud.Balancer{Tags: ours})...)
	f.Register("g250", node)
	for poll := 1; poll < 25; poll++ {
		got, err := f.poll()
		if err != nil || len(got) < 500-poll*roundSize || !slices.Contains(got, "g250") {
			t.Fatalf("poll %d: held by %d, %v; the unchecked must count", poll, len(got), err)
		}
		f.expectCalls(health, poll*roundSize)
	}
	f.expectCalls("tag:*", 7)
	f.expectCalls("*:DescribeTargetGroups", 2)
	if _, err := f.poll(); err != nil {
		t.Fatal(err)
	}
	f.expect("g250")
	f.Deregister(node)
	before := len(f.Calls(health))
	f.expect() // the one that matters goes first, and waits for few others
	f.expectCalls(health, before+1+rechecks)
}

func TestConcurrentDrainsShareTheirCalls(t *testing.T) {
	f := start(t, many(3, "g", cloud.Balancer{Tags: ours})...)
	f.SetDelay(20 * time.Millisecond)
	for n := range 200 {
		f.Register(fmt.Sprint("g", n%3), fmt.Sprint("i-", n))
	}
	var drains sync.WaitGroup
	for n := range 200 {
		drains.Go(func() {
			got, err := f.finder.Holding(t.Context(), "prod", "", fmt.Sprint("i-", n))
			if want := fmt.Sprint("g", n%3); err != nil || !slices.Equal(got, []string{want}) {
				t.Errorf("i-%d is held by %v, %v; want %s", n, got, err, want)
			}
		})
	}
	drains.Wait()
	f.expectCalls("*", 7)
}

func TestAnOldAnswerDoesNotFreeANewDrain(t *testing.T) {
	f := start(t, many(roundSize+1, "g", cloud.Balancer{Tags: ours})...)
	if _, err := f.poll(); err != nil {
		t.Fatal(err)
	}
	f.expect()
	for n := range roundSize + 1 {
		f.Register(fmt.Sprint("g", n), node)
	}
	f.clock = f.clock.Add(2 * cacheTTL)
	if got, err := f.poll(); len(got) != roundSize+1 {
		t.Errorf("held by %v, %v; want all", got, err)
	}
}

func TestAFailedCallIsAnErrorAndIsTriedAgain(t *testing.T) {
	for _, action := range []string{"tag:GetResources", "*:DescribeTargetGroups", health} {
		t.Run(action, func(t *testing.T) {
			f := start(t, cloud.Balancer{Name: "web", Tags: ours})
			lift := f.Inject(cloud.Fault{Action: action, Kind: cloud.Deny})
			got, err := f.poll()
			if err == nil || !strings.Contains(err.Error(), "AccessDenied") || action == health && len(got) != 1 {
				t.Fatalf("held by %v, %v; want the denial", got, err)
			}
			if _, again := f.finder.Holding(t.Context(), "prod", cloud.DefaultVPC, "i-2"); !errors.Is(again, err) {
				t.Errorf("the next caller got %v, want the same error", again)
			}
			lift()
			f.expect()
		})
	}
}

func TestACallerThatGivesUpLeavesNoErrorBehind(t *testing.T) {
	f := start(t, cloud.Balancer{Name: "web", Tags: ours, Targets: []string{node}})
	lift := f.Inject(cloud.Fault{Action: health, Kind: cloud.Hang})
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := f.finder.Holding(ctx, "prod", "", node); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want the deadline", err)
	}
	lift()
	if got, err := f.finder.Holding(t.Context(), "prod", "", node); err != nil || len(got) != 1 {
		t.Errorf("held by %v, %v; want web", got, err)
	}
}
