package lab

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// group is the function's in every cluster.
func (l *Lab) group() string {
	if l.options.ReleasedRBAC {
		return "lastcall-released"
	}
	return "lastcall"
}

// AllowReplacing binds the role for replacement first in the namespace, which
// only Options.ReleasedRBAC needs.
func (c *Cluster) AllowReplacing() {
	_, err := c.Client.RbacV1().RoleBindings(c.Namespace).Create(c.lab.alive, &rbacv1.RoleBinding{
		Name:     "lastcall-replace-first",
		RoleRef:  rbacv1.RoleRef{Kind: "ClusterRole", Name: "lastcall-replace-first"},
		Subjects: []rbacv1.Subject{{Kind: "Group", Name: c.lab.group()}},
	}, metav1.CreateOptions{})
	c.lab.must(err)
}
