package kube

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Kind is what owns a workload's pods.
type Kind int

// The kinds of workload.
const (
	Deployment  Kind = iota
	BarePods         // named Name-0, Name-1...
	StatefulSet      // with parallel pod management
	DaemonSet        // on each of the tenant's machines
	Job              // with Replicas pods at once, and as many completions
)

// Workload is a set of like pods, labelled app=Name. Only Name is required.
type Workload struct {
	Name     string
	Kind     Kind
	Replicas int    // default 1
	On       string // the node that the pods go to for as long as it takes pods

	Start time.Duration // until a pod is Ready, or Never
	Stop  time.Duration // from SIGTERM to its exit; Never ignores the signal
	Grace time.Duration // default 30 s
	Run   time.Duration // until a pod succeeds by itself; by default it never does

	PreStop time.Duration // a hook that sleeps, in whole seconds and at most Grace

	CPU string // each pod's request, as in "500m"; a simulated node has 16, and a real one the host's

	// Either of these, a number or a percentage, adds a budget of the same name.
	MinAvailable, MaxUnavailable string

	Service bool          // adds a Service of the same name
	Volume  bool          // adds a ReadWriteOnce claim; a StatefulSet has one for each pod
	Detach  time.Duration // from a pod's removal until its volume detaches, or Never

	Annotations    map[string]string // of the pods
	EditPod        func(*corev1.PodTemplateSpec)
	EditDeployment func(*appsv1.Deployment)
	EditJob        func(*batchv1.Job)
	NoWait         bool // for pods that cannot be scheduled
}

// Run creates the workloads. It waits until their pods are Ready (Running, if
// they never will be) and their budgets have counted them.
func (t *Tenant) Run(ctx context.Context, workloads ...Workload) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for _, w := range workloads {
		w.Replicas = cmp.Or(w.Replicas, 1)
		group.Go(func() error {
			for _, step := range []func(context.Context, Workload) error{t.probe, t.addClaims, t.addService, t.addPods, t.awaitPods, t.addBudget} {
				if err := step(ctx, w); err != nil {
					return fmt.Errorf("running %s: %w", w.Name, err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (w Workload) labels() map[string]string { return map[string]string{workloadLabel: w.Name} }

func (t *Tenant) template(w Workload) corev1.PodTemplateSpec {
	pod := corev1.PodTemplateSpec{
		Labels: w.labels(), Annotations: map[string]string{
			StartAnnotation: w.Start.String(), StopAnnotation: w.Stop.String(), DetachAnnotation: w.Detach.String(),
		},
		Spec: corev1.PodSpec{
			Containers:                    []corev1.Container{{Name: "app", Image: "registry.example.com/" + w.Name}},
			NodeSelector:                  map[string]string{hostLabel: t.Namespace},
			TerminationGracePeriodSeconds: new(int64(cmp.Or(w.Grace, 30*time.Second).Seconds())),
		},
	}
	if w.Run > 0 {
		pod.Annotations[RunAnnotation] = w.Run.String()
	}
	maps.Copy(pod.Annotations, w.Annotations)
	if w.Kind == Job || w.Kind == BarePods && w.Run > 0 {
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	}
	if w.PreStop > 0 {
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: int64(w.PreStop.Seconds())}}}
	}
	if w.CPU != "" {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(w.CPU)}
	}
	switch {
	case w.On == "":
	case w.Kind == BarePods:
		pod.Spec.NodeName = w.On
	default:
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
				Weight: 100,
				Preference: corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{
					{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{w.On}},
				}},
			}},
		}}
	}
	if w.Volume && w.Kind != StatefulSet {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data",
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data-" + w.Name}}}
	}
	if w.EditPod != nil {
		w.EditPod(&pod)
	}
	t.makeRunnable(&pod)
	return pod
}

func (t *Tenant) addPods(ctx context.Context, w Workload) error {
	apps, pod, replicas := t.Plane.Client.AppsV1(), t.template(w), int32(w.Replicas)
	meta, selector := metav1.ObjectMeta{Name: w.Name}, &metav1.LabelSelector{MatchLabels: w.labels()}
	switch w.Kind {
	case BarePods:
		for i := range w.Replicas {
			pod.Name = fmt.Sprintf("%s-%d", w.Name, i)
			if err := create(ctx, t.Plane.Client.CoreV1().Pods(t.Namespace), &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}); err != nil {
				return err
			}
		}
		return nil
	case StatefulSet:
		spec := appsv1.StatefulSetSpec{Replicas: &replicas, Selector: selector, Template: pod, PodManagementPolicy: appsv1.ParallelPodManagement}
		if w.Volume {
			spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{Name: "data", Spec: claimSpec()}}
		}
		return create(ctx, apps.StatefulSets(t.Namespace), &appsv1.StatefulSet{ObjectMeta: meta, Spec: spec})
	case Job:
		job := &batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{Parallelism: &replicas, Completions: &replicas, Template: pod}}
		if w.EditJob != nil {
			w.EditJob(job)
		}
		return create(ctx, t.Plane.Client.BatchV1().Jobs(t.Namespace), job)
	case DaemonSet:
		return create(ctx, apps.DaemonSets(t.Namespace), &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: pod}})
	default:
		d := &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector, Template: pod}}
		if w.EditDeployment != nil {
			w.EditDeployment(d)
		}
		return create(ctx, apps.Deployments(t.Namespace), d)
	}
}

func (t *Tenant) addClaims(ctx context.Context, w Workload) error {
	if !w.Volume {
		return nil
	}
	if w.Kind != StatefulSet {
		return t.addClaim(ctx, "data-"+w.Name)
	}
	for i := range w.Replicas {
		if err := t.addClaim(ctx, fmt.Sprintf("data-%s-%d", w.Name, i)); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tenant) addService(ctx context.Context, w Workload) error {
	if !w.Service {
		return nil
	}
	return create(ctx, t.Plane.Client.CoreV1().Services(t.Namespace), &corev1.Service{
		Name: w.Name,
		Spec: corev1.ServiceSpec{Selector: w.labels(), Ports: []corev1.ServicePort{{Port: 80}}},
	})
}

// awaitPods looks at the kubelet's copy of the pods, which costs no request.
func (t *Tenant) awaitPods(ctx context.Context, w Workload) error {
	return poll(ctx, "its pods", func(context.Context) (bool, error) {
		pods, machines := t.count(w)
		if w.Kind == DaemonSet {
			w.Replicas = machines
		}
		if w.Run > 0 {
			pods += t.finished(w)
		}
		return w.NoWait || pods >= w.Replicas, t.Plane.crashed()
	})
}

// finished counts the workload's pods that have ended by themselves.
func (t *Tenant) finished(w Workload) int {
	return len(slices.DeleteFunc(t.Pods(), func(p Pod) bool { return p.Workload != w.Name || p.Fate == "" || !p.Told.IsZero() }))
}

// count gives the machines that are up, and the workload's started pods on them.
func (t *Tenant) count(w Workload) (pods, machines int) {
	t.kubelet.mu.Lock()
	defer t.kubelet.mu.Unlock()
	for _, m := range t.kubelet.machines {
		if m.tenant != t || !m.up {
			continue
		}
		machines++
		for _, p := range m.pods {
			if p.running() && p.run.Workload == w.Name && p.started() {
				pods++
			}
		}
	}
	return pods, machines
}

func (t *Tenant) addBudget(ctx context.Context, w Workload) error {
	spec := policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: w.labels()}}
	switch {
	case w.MinAvailable != "":
		spec.MinAvailable = new(intstr.Parse(w.MinAvailable))
	case w.MaxUnavailable != "":
		spec.MaxUnavailable = new(intstr.Parse(w.MaxUnavailable))
	default:
		return nil
	}
	budgets := t.Plane.Client.PolicyV1().PodDisruptionBudgets(t.Namespace)
	if err := create(ctx, budgets, &policyv1.PodDisruptionBudget{Name: w.Name, Spec: spec}); err != nil {
		return err
	}
	healthy, _ := t.count(w)
	if w.Start < 0 {
		healthy = 0
	}
	return poll(ctx, "its budget", func(ctx context.Context) (bool, error) {
		budget, err := budgets.Get(ctx, w.Name, metav1.GetOptions{})
		return w.NoWait || err == nil && budget.Status.ObservedGeneration > 0 && int(budget.Status.CurrentHealthy) >= healthy, err
	})
}
