package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/retry"
)

// persist makes a call in the background until it succeeds or finds nothing to
// change, so that an API server's restart delays no other cue.
func persist(ctx context.Context, call func(context.Context) error) {
	go retry.Do(ctx, func(ctx context.Context) error { //nolint:errcheck // It fails only when the scenario is over.
		if err := call(ctx); !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil
	})
}

type deleter interface {
	Delete(context.Context, string, metav1.DeleteOptions) error
}

func remove(ctx context.Context, api deleter, name string) {
	persist(ctx, func(ctx context.Context) error {
		return api.Delete(ctx, name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	})
}

// tend makes the marks that an operator might, which Lastcall must not undo.
func (a *actor) tend(ctx context.Context) {
	a.Await("an operator's cordon", func() bool {
		node := a.Object()
		node.Spec.Unschedulable, node.Labels[corev1.LabelNodeExcludeBalancers] = true, "operator"
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: repairTaint, Effect: corev1.TaintEffectNoSchedule})
		_, err := a.Client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
		return err == nil
	})
}

func uncordon(ctx context.Context, a *actor) {
	persist(ctx, func(ctx context.Context) error {
		_, err := a.Client.CoreV1().Nodes().Patch(ctx, a.Name, types.MergePatchType, []byte(`{"spec":{"unschedulable":null}}`), metav1.PatchOptions{})
		return err
	})
}

func optOut(_ context.Context, a *actor) {
	a.Cloud.UpdateInstance(a.ID, func(i *cloud.Instance) { i.Tags[lab.ManagedTag] = "false" })
}

// deleteWorkloads deletes the controllers, and leaves their budgets.
func deleteWorkloads(ctx context.Context, a *actor) {
	apps := a.Client.AppsV1()
	for _, kind := range a.workloads {
		for _, api := range []deleter{apps.Deployments(a.Namespace), apps.StatefulSets(a.Namespace), a.Client.BatchV1().Jobs(a.Namespace)} {
			remove(ctx, api, kind+"-"+a.ID)
		}
	}
}

// registerAgain deletes the Node, which its kubelet then registers afresh.
func registerAgain(ctx context.Context, a *actor) {
	nodes, fresh, deleted := a.Client.CoreV1().Nodes(), a.before.DeepCopy(), false
	fresh.UID, fresh.ResourceVersion = "", ""
	persist(ctx, func(ctx context.Context) error {
		if !deleted {
			if err := nodes.Delete(ctx, a.Name, metav1.DeleteOptions{}); err != nil {
				return err
			}
			deleted = true
		}
		_, err := nodes.Create(ctx, fresh, metav1.CreateOptions{})
		return err
	})
}
