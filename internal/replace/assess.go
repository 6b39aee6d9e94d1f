package replace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
)

// ErrDeclined wraps a reason that no retry would change.
var ErrDeclined = errors.New("replacement first was declined")

var errNoDeployment = declined("the pod does not belong to a Deployment")

func declined(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{ErrDeclined}, args...)...)
}

// declineIfFinal leaves as it is an error that a retry may cure.
func declineIfFinal(err error, namespace string) error {
	switch {
	case errors.Is(err, ErrDeclined):
		return err
	case apierrors.IsForbidden(err) && !cluster.IsAdmission(err):
		return declined("the rbac.yaml of this release is not applied, and namespace %s does not bind the role lastcall-replace-first", namespace)
	case cluster.IsRefusal(err), apierrors.IsNotFound(err):
		return declined("%w", err)
	}
	return err
}

// owners are a pod's ReplicaSet and Deployment.
type owners struct {
	set        *appsv1.ReplicaSet
	deployment *appsv1.Deployment
}

// Assess returns nil if the pod can be replaced first, and an ErrDeclined that
// says why if it cannot. Any other error leaves the question open. It only reads.
func (r *Replacer) Assess(ctx context.Context, pod *corev1.Pod) error {
	_, err := r.assess(ctx, pod)
	return declineIfFinal(err, pod.Namespace)
}

func (r *Replacer) assess(ctx context.Context, pod *corev1.Pod) (owners, error) {
	o, err := r.ownersOf(ctx, pod)
	switch {
	case err != nil, isDetached(pod):
		return o, err
	case o.deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return o, declined("its Deployment has the Recreate strategy")
	case o.surge() == 0:
		return o, declined("its Deployment allows no surge")
	case o.set.Spec.Template.Spec.NodeName != "":
		return o, declined("its Deployment names this node")
	}
	if err := r.checkVolumes(ctx, pod); err != nil {
		return o, err
	}
	return o, r.checkSelectors(ctx, pod)
}

func (r *Replacer) ownersOf(ctx context.Context, pod *corev1.Pod) (o owners, err error) {
	name := pod.Annotations[setAnnotation]
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	case isDetached(pod):
	case owner != nil && owner.Kind == "StatefulSet":
		return o, declined("a StatefulSet never runs two copies of a pod")
	case owner != nil && owner.Kind == "ReplicaSet":
		name = owner.Name
	default:
		return o, errNoDeployment
	}
	if o.set, err = cluster.ReplicaSets.Get(ctx, r.client, pod.Namespace, name); err != nil {
		return o, err
	}
	owner := metav1.GetControllerOfNoCopy(o.set)
	if owner == nil || owner.Kind != "Deployment" || o.set.Spec.Selector.MatchLabels[hashLabel] == "" {
		return o, errNoDeployment
	}
	o.deployment, err = cluster.Deployments.Get(ctx, r.client, pod.Namespace, owner.Name)
	return o, err
}

func (o owners) surge() int {
	spec := o.deployment.Spec
	if spec.Strategy.RollingUpdate == nil {
		return 0
	}
	n, _ := intstr.GetScaledValueFromIntOrPercent(spec.Strategy.RollingUpdate.MaxSurge, max(int(*spec.Replicas), 1), true) // The API server has validated it.
	return n
}

func (r *Replacer) checkVolumes(ctx context.Context, pod *corev1.Pod) error {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		claim, err := cluster.Claims.Get(ctx, r.client, pod.Namespace, volume.PersistentVolumeClaim.ClaimName)
		if err != nil {
			return err
		}
		if modes := claim.Spec.AccessModes; !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany) {
			return declined("its volume %s is ReadWriteOnce", claim.Name)
		}
	}
	return nil
}

// checkSelectors declines if a Service or budget would lose the pod with its hash label.
func (r *Replacer) checkSelectors(ctx context.Context, pod *corev1.Pod) error {
	selectors, err := r.hashSelectors(ctx, pod.Namespace)
	without := maps.Clone(pod.Labels)
	delete(without, hashLabel)
	for _, name := range slices.Sorted(maps.Keys(selectors)) {
		if s := selectors[name]; s.Matches(labels.Set(pod.Labels)) && !s.Matches(labels.Set(without)) {
			return declined("%s selects it by %s", name, hashLabel)
		}
	}
	return err
}

// hashSelectors reads a namespace once. Without the right to list Services, it
// takes it that none selects on the hash.
func (r *Replacer) hashSelectors(ctx context.Context, namespace string) (map[string]labels.Selector, error) {
	if known, ok := r.selectors.Load(namespace); ok {
		return known.(map[string]labels.Selector), nil
	}
	found := map[string]labels.Selector{}
	add := func(name string, s labels.Selector) bool {
		if requirements, _ := s.Requirements(); slices.ContainsFunc(requirements, func(q labels.Requirement) bool { return q.Key() == hashLabel }) {
			found[name] = s
		}
		return false
	}
	_, err := cluster.Services.List(ctx, r.client, cluster.Query[*corev1.Service]{Namespace: namespace, Quick: true, Keep: func(s *corev1.Service) bool {
		return add("Service "+s.Name, labels.SelectorFromSet(s.Spec.Selector))
	}})
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	_, err = cluster.Budgets.List(ctx, r.client, cluster.Query[*drain.Budget]{Namespace: namespace, Quick: true, Keep: func(b *drain.Budget) bool {
		s, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
		return err == nil && add("budget "+b.Name, s)
	}})
	if err == nil {
		r.selectors.Store(namespace, found)
	}
	return found, err
}
