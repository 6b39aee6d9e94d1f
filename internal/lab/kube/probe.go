package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// probeName starts the names of pods that no kubelet runs.
const probeName = "lab-probe-"

// probe waits until the scheduler has heard of the workload's node, by having it
// place a pod there. A busy one would otherwise send the workload elsewhere.
func (t *Tenant) probe(ctx context.Context, w Workload) error {
	if w.On == "" || w.Kind == BarePods {
		return nil
	}
	pods := t.Plane.Client.CoreV1().Pods(t.Namespace)
	pod, err := pods.Create(ctx, &corev1.Pod{
		GenerateName: probeName,
		Spec: corev1.PodSpec{
			Containers:   []corev1.Container{{Name: "probe", Image: "registry.example.com/probe"}},
			NodeSelector: map[string]string{corev1.LabelHostname: w.On},
			Tolerations:  []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	err = poll(ctx, "the scheduler", func(ctx context.Context) (bool, error) {
		placed, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		return err == nil && placed.Spec.NodeName != "", err
	})
	if err != nil {
		return err
	}
	return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64)})
}
