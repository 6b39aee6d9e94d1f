package cluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// LocalServices returns the Services that send outside traffic only to pods on
// the node that receives it. Without the right to list them there are none, and
// so before Kubernetes 1.31, which cannot select them by type.
func (c *Client) LocalServices(ctx context.Context) ([]*corev1.Service, error) {
	found, err := Services.ListShared(ctx, c, Query[*corev1.Service]{Shared: "local services", Fields: "spec.type!=ClusterIP", Quick: true, Keep: func(s *corev1.Service) bool {
		return s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && len(s.Spec.Selector) > 0
	}})
	if apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) {
		return nil, nil
	}
	return found, err
}
