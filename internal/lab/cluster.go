package lab

import (
	"cmp"
	"slices"

	"k8s.io/client-go/kubernetes"

	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
)

// Cluster is an EKS cluster of a Lab: a tenant of a control plane.
type Cluster struct {
	Name      string
	Namespace string
	Client    kubernetes.Interface // may do anything, and meets no fault
	Tenant    *kube.Tenant
	Proxy     *kube.Proxy // the function's way in; nil with Options.Direct

	lab *Lab
}

// AddCluster adds a cluster on the first one's control plane.
func (l *Lab) AddCluster(name string) *Cluster { return l.AddClusterOn(name, l.Tenant.Plane) }

// AddClusterOn adds a cluster, with an access entry for the function.
func (l *Lab) AddClusterOn(name string, plane *kube.ControlPlane) *Cluster {
	c, err := l.addCluster(name, plane)
	l.must(err)
	return c
}

func (l *Lab) addCluster(name string, plane *kube.ControlPlane) (*Cluster, error) {
	tenant, err := plane.AddTenant(l.alive, "lab")
	if err != nil {
		return nil, err
	}
	l.onClose(tenant.Close)
	c := &Cluster{Name: name, Namespace: tenant.Namespace, Client: plane.Client, Tenant: tenant, lab: l}
	endpoint := plane.URL
	if !l.options.Direct {
		if c.Proxy, err = tenant.StartProxy(c.authenticate); err != nil {
			return nil, err
		}
		l.onClose(c.Proxy.Close)
		endpoint = c.Proxy.URL
	}
	l.Cloud.AddCluster(cloud.Cluster{
		Name: name, Endpoint: endpoint, CA: plane.CA, Access: map[string][]string{l.Role.Role: {l.group()}},
	})
	l.onClose(plane.Trust(c.authenticate))
	return c, nil
}

func (c *Cluster) authenticate(token string) (kube.User, bool) {
	principal, err := c.lab.Cloud.VerifyToken(token, c.Name)
	if err != nil {
		return kube.User{}, false
	}
	groups, ok := c.lab.Cloud.Cluster(c.Name).Access[principal.Role]
	return kube.User{Name: c.user(principal), Groups: groups}, ok
}

// user has the namespace in it, because every Lab has the same role.
func (c *Cluster) user(p cloud.Principal) string { return p.Session + "@" + c.Namespace }

// Run creates workloads, and waits until they are Ready.
func (c *Cluster) Run(workloads ...kube.Workload) {
	c.lab.must(c.Tenant.Run(c.lab.alive, workloads...))
}

// Pods returns the kubelets' records of a workload's pods, or of all for "".
func (c *Cluster) Pods(workload string) []kube.Pod {
	return slices.DeleteFunc(c.Tenant.Pods(), func(p kube.Pod) bool { return p.Workload != cmp.Or(workload, p.Workload) })
}

// StartLoad sends requests through a workload's Service, on real nodes. See
// kube.Tenant.StartLoad.
func (c *Cluster) StartLoad(workload string, perSecond, total int) *kube.Load {
	load, err := c.Tenant.StartLoad(c.lab.alive, workload, perSecond, total)
	c.lab.must(err)
	return load
}

// Requests returns the function's requests that the API server has answered.
func (c *Cluster) Requests() []kube.Request {
	requests, err := c.Tenant.Plane.Requests(c.user(c.lab.Role))
	c.lab.must(err)
	return requests
}

// Kubeconfig returns the path of an admin's kubeconfig for the namespace. The
// control plane counts its requests under the user's name.
func (c *Cluster) Kubeconfig(user string) string {
	path, err := c.Tenant.Plane.Kubeconfig(user, c.Namespace)
	c.lab.must(err)
	return path
}
