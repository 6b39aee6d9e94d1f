package memapi

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"lastcall/internal/cluster"
)

// deletePod serves an eviction or a delete.
func (a *API) deletePod(c Call, stored cluster.Object, body []byte) (any, error) {
	decoded, err := runtime.Decode(decoder, body)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	options, _ := decoded.(*metav1.DeleteOptions)
	if eviction, ok := decoded.(*policyv1.Eviction); ok {
		options = eviction.DeleteOptions
	}
	pod, asked := clone(stored.(*corev1.Pod)), ptr.Deref(options, metav1.DeleteOptions{})
	if p := asked.Preconditions; p != nil && ptr.Deref(p.UID, pod.UID) != pod.UID {
		return nil, apierrors.NewConflict(c.resource(), c.Name, errors.New("the UID in the precondition does not match the UID in record"))
	}
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	if c.Verb == "evict" && !finished && pod.Status.Phase != corev1.PodPending && pod.DeletionTimestamp == nil {
		if err := a.spendBudget(pod); err != nil {
			return nil, err
		}
	}
	grace := ptr.Deref(asked.GracePeriodSeconds, ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
	if finished || grace == 0 {
		a.remove(keyOf(pod))
	} else {
		a.terminate(pod, grace)
	}
	return status(metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusOK}), nil
}

// spendBudget takes one from status.disruptionsAllowed of the pod's budget. No
// controller gives it back: a test does that with Edit.
func (a *API) spendBudget(pod *corev1.Pod) error {
	var budget *policyv1.PodDisruptionBudget
	for _, object := range a.objects {
		b, ok := object.(*policyv1.PodDisruptionBudget)
		if !ok || b.Namespace != pod.Namespace {
			continue
		}
		if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err != nil || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		if budget != nil {
			return &apierrors.StatusError{ErrStatus: metav1.Status{
				Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
				Message: "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
			}}
		}
		budget = clone(b)
	}
	if budget == nil {
		return nil
	}
	if budget.Status.DisruptionsAllowed <= 0 {
		err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: fmt.Sprintf(
			"The disruption budget %s needs %d healthy pods and has %d currently", budget.Name, budget.Status.DesiredHealthy, budget.Status.CurrentHealthy)}}
		return err
	}
	budget.Status.DisruptionsAllowed--
	a.store(budget)
	return nil
}

// terminate starts a pod's grace. A second delete can only shorten it, and counts from the first.
func (a *API) terminate(pod *corev1.Pod, graceSeconds int64) {
	began, grace := time.Now(), time.Duration(graceSeconds)*time.Second
	if pod.DeletionTimestamp != nil {
		had := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
		if grace >= had {
			return
		}
		began = pod.DeletionTimestamp.Add(-had)
	}
	pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(began.Add(grace))), &graceSeconds
	a.store(pod)
	if takes := a.StopTime(pod); takes >= 0 {
		time.AfterFunc(time.Until(began.Add(min(takes, grace))), func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			if now := a.objects[keyOf(pod)]; now != nil && now.GetUID() == pod.UID {
				a.remove(keyOf(pod))
			}
		})
	}
}
