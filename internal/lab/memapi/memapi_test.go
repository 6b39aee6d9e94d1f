package memapi

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/cluster"
)

func TestWritesMeetTheirPreconditions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := New(&corev1.Node{Name: "n"})
		c, ctx := api.Client("demo"), t.Context()
		was, err := cluster.Nodes.Get(ctx, c, "", "n")
		if err != nil {
			t.Fatal(err)
		}
		changed := was.DeepCopy()
		changed.Labels = map[string]string{"a": "b"}
		if err := c.TryUpdateNode(ctx, was, changed); err != nil || Get(api, was).Labels != nil {
			t.Errorf("dry run: %v, %v", err, Get(api, was).Labels)
		}
		if _, err := c.UpdateNode(ctx, was, changed); err != nil || Get(api, was).Labels["a"] != "b" {
			t.Errorf("patch: %v, %v", err, Get(api, was).Labels)
		}
		if _, err := c.UpdateNode(ctx, was, changed); !apierrors.IsConflict(err) {
			t.Errorf("patch of an old version: %v", err)
		}
		changed.UID = "another"
		if _, err := c.Cordon(ctx, changed); !apierrors.IsInvalid(err) {
			t.Errorf("patch of another UID: %v", err)
		}
		event := &corev1.Event{Namespace: "default", Name: "e"}
		_, first := cluster.Events.Create(ctx, c, event)
		if _, second := cluster.Events.Create(ctx, c, event); first != nil || !apierrors.IsAlreadyExists(second) || len(All[*corev1.Event](api)) != 1 {
			t.Errorf("create: %v, then %v", first, second)
		}
		api.SetFault(Hang)
		if _, err := cluster.Nodes.Get(ctx, c, "", "n"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("hang: %v", err)
		}
	})
}

func TestAPodLeavesAsItsBudgetAndGraceAllow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := &corev1.Pod{Namespace: "a", Name: "p", UID: "p"}
		budget := &policyv1.PodDisruptionBudget{Namespace: "a", Name: "b"}
		budget.Spec.Selector = &metav1.LabelSelector{}
		api := New(pod, budget)
		api.StopTime = func(*corev1.Pod) time.Duration { return time.Hour }
		c, ctx := api.Client("demo"), t.Context()
		if err := c.Evict(ctx, pod, 60); !apierrors.IsTooManyRequests(err) || !apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) {
			t.Errorf("closed budget: %v", err)
		}
		Edit(api, budget, func(b *policyv1.PodDisruptionBudget) { b.Status.DisruptionsAllowed = 1 })
		if err := c.Evict(ctx, pod, 60); err != nil || Get(api, budget).Status.DisruptionsAllowed != 0 {
			t.Errorf("open budget: %v", err)
		}
		other := pod.DeepCopy()
		other.UID = "another"
		if err := c.Delete(ctx, other, 1); !apierrors.IsConflict(err) {
			t.Errorf("another UID: %v", err)
		}
		time.Sleep(10 * time.Second)
		if err := c.Delete(ctx, pod, 20); err != nil {
			t.Error(err)
		}
		time.Sleep(9 * time.Second)
		early := Get(api, pod)
		time.Sleep(2 * time.Second)
		if early == nil || Get(api, pod) != nil {
			t.Error("the pod did not leave 20 s after its eviction")
		}
	})
}
