package cloud

import (
	"cmp"
	"maps"
	"slices"
)

// Cluster is what EKS knows of a cluster.
type Cluster struct {
	Name, Endpoint string
	CA             []byte // PEM
	Status         string // default ACTIVE; DELETED hides it from the API

	Tags map[string]string
	// ZonalShift is "" if that is not enabled, and otherwise NOT_APPLIED or APPLIED.
	ZonalShift string

	// Access holds the access entries: Kubernetes groups by [Principal.Role].
	Access map[string][]string
}

func (k Cluster) clone() Cluster {
	access := map[string][]string{}
	maps.Copy(access, k.Access)
	k.CA, k.Access, k.Tags = slices.Clone(k.CA), access, maps.Clone(k.Tags)
	return k
}

// AddCluster adds an EKS cluster.
func (c *Cloud) AddCluster(spec Cluster) {
	defer c.lock()()
	spec.Status = cmp.Or(spec.Status, "ACTIVE")
	c.clusters.add(spec.Name, new(spec.clone()))
}

// Cluster returns a cluster as it is now.
func (c *Cloud) Cluster(name string) Cluster {
	defer c.lock()()
	return c.clusters.must(name).clone()
}

// UpdateCluster edits a cluster's status or access entries, say. The edit must not call the Cloud.
func (c *Cloud) UpdateCluster(name string, edit func(*Cluster)) {
	defer c.lock()()
	edit(c.clusters.must(name))
}

// PutParameter stores an SSM SecureString and returns its ARN.
func (c *Cloud) PutParameter(name, value string) string {
	defer c.lock()()
	arn := c.parameterARN(name)
	c.parameters[arn] = value
	return arn
}

// Concurrency is what Lambda reports of its limits. The Cloud does not enforce them.
type Concurrency struct {
	Account  int  // 1,000 at the start
	Reserved *int // the function's, if it has any
}

// SetConcurrency changes the limits that Lambda reports.
func (c *Cloud) SetConcurrency(limits Concurrency) {
	defer c.lock()()
	c.concurrency = limits
}
