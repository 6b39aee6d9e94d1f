package main

import (
	"fmt"
	"log"
	"net/http"
	"path"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
)

// A size is how much there is in an account.
type size struct {
	name                                                string
	atOnce, nodes, groups, balancers, budgets, clusters int
}

var (
	usual = size{"usual", 20, 500, 50, 50, 200, 2}
	large = size{"large", 200, 5000, 500, 500, 2000, 20}
)

const (
	launching = "launching" // a group with a launch hook
	// transition keeps an instance stopping or shutting down for long enough that the function can confirm it.
	transition = 3 * time.Second
)

func (z size) String() string {
	return fmt.Sprintf("%d nodes at once, %d nodes, %d groups, %d target groups, %d budgets and %d clusters",
		z.atOnce, z.nodes, z.groups, z.balancers, z.budgets, z.clusters)
}

// A fleet is an account of some size. Its first cluster has the nodes, groups
// and budgets. The others share an empty control plane, and all have their part
// of the target groups.
type fleet struct {
	*trial
	size        size
	clusters    []*lab.Cluster
	maintenance []string // that the current job has scheduled
}

func (s *stage) withFleet(z size, options lab.Options, use func(*fleet)) {
	log.Printf("setting up %s", z)
	empty := must(lab.StartControlPlane(s.ctx))
	defer empty.Close()
	options.Transition, options.Concurrency = transition, z.nodes+1000 // The check asks for room for a storm.
	f := &fleet{trial: s.begin(options), size: z}
	defer f.Close()
	f.passNothing()
	f.clusters = []*lab.Cluster{f.Cluster}
	for i := 1; i < z.clusters; i++ {
		f.clusters = append(f.clusters, f.AddClusterOn("other-"+strconv.Itoa(i), empty))
	}
	f.AddGroup(launching, cloud.Hook{Name: hook, Heartbeat: 5 * time.Minute, DefaultResult: cloud.Continue},
		cloud.Hook{Name: hook + "-launch", Transition: cloud.Launching})
	f.addInstances()
	f.addBudgets()
	use(f)
}

func (f *fleet) addInstances() {
	groups := []string{group}
	for i := 1; i < f.size.groups; i++ {
		groups = append(groups, "pool-"+strconv.Itoa(i))
		f.AddGroup(groups[i])
	}
	check(f.Tenant.AddIdleNodes(f.ctx, f.size.nodes))
	var ids []string
	for i, node := range must(f.Client.CoreV1().Nodes().List(f.ctx, everything)).Items {
		ids = append(ids, path.Base(node.Spec.ProviderID))
		f.Cloud.AddInstance(cloud.Instance{ID: ids[i], PrivateDNS: node.Name, Group: groups[i%len(groups)], Spot: i%2 == 0, Tags: f.Tags()})
	}
	for i := range f.size.balancers {
		f.Cloud.AddBalancer(cloud.Balancer{Name: "service-" + strconv.Itoa(i), Tags: f.clusters[i%len(f.clusters)].Tags(), Targets: ids[10*i : 10*i+10]})
	}
}

// addBudgets puts ten in each namespace.
func (f *fleet) addBudgets() {
	var all errgroup.Group
	all.SetLimit(16)
	for team := range f.size.budgets / 10 {
		all.Go(func() error {
			return attempt(func() {
				namespace := &corev1.Namespace{Name: "team-" + strconv.Itoa(team)}
				must(f.Client.CoreV1().Namespaces().Create(f.ctx, namespace, metav1.CreateOptions{}))
				for i := range 10 {
					app := "app-" + strconv.Itoa(i)
					must(f.Client.PolicyV1().PodDisruptionBudgets(namespace.Name).Create(f.ctx, &policyv1.PodDisruptionBudget{
						Name: app,
						Spec: policyv1.PodDisruptionBudgetSpec{
							MaxUnavailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
						},
					}, metav1.CreateOptions{}))
				}
			})
		})
	}
	check(all.Wait())
}

// slow delays every AWS and Kubernetes call of the function, until the result is called.
func (f *fleet) slow(delay time.Duration) (restore func()) {
	f.Cloud.SetDelay(delay)
	var lifts []func()
	for _, c := range f.clusters {
		lifts = append(lifts, c.Proxy.Inject(kube.Fault{Delay: delay}))
	}
	return func() {
		f.Cloud.SetDelay(0)
		for _, lift := range lifts {
			lift()
		}
	}
}

// totals are what the function has used so far.
func (f *fleet) totals() sample {
	s := sample{"aws": 0, "kubernetes": 0, "throttled": 0, "logs": 0}
	for _, call := range f.Cloud.Calls("*") {
		s["aws"]++
		s["throttled"] += float64(oneIf(call.Error == "RequestLimitExceeded"))
	}
	for _, c := range f.clusters {
		for _, request := range c.Proxy.Requests() {
			s["kubernetes"]++
			s["throttled"] += float64(oneIf(request.Code == http.StatusTooManyRequests))
		}
	}
	for _, line := range f.Function.Logs() {
		s["logs"] += float64(len(line.Text) + 1)
	}
	return s
}
