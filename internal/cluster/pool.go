// Package cluster signs in to EKS clusters and makes the Kubernetes calls that
// a drain needs. A call is tried once, within a time limit, and never sleeps:
// what to do about a failure is for the caller, who knows the deadline.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/arczonalshift"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"lastcall/internal/config"
	"lastcall/internal/recent"
)

var (
	// ErrNoCluster means that EKS knows no cluster of that name.
	ErrNoCluster = errors.New("the cluster does not exist")
	// ErrNoEndpoint means that it is being made or taken down.
	ErrNoEndpoint = errors.New("the cluster has no endpoint")
)

// Pool keeps one connection to each cluster for as long as the sandbox lives.
type Pool struct {
	eks     *eks.Client
	sts     *sts.Client
	scope   config.Scope
	wrap    func(http.RoundTripper) http.RoundTripper
	slots   sync.Map // by cluster name
	recent  recent.Map[*types.Cluster]
	shifted recent.Map[bool]
	// A function, so that the linker can drop the rest of that client.
	managedResource func(context.Context, *arczonalshift.GetManagedResourceInput, ...func(*arczonalshift.Options)) (*arczonalshift.GetManagedResourceOutput, error)
}

// slot has a lock of its own, so that one slow cluster delays no other.
type slot struct {
	lock   chan struct{}
	client *Client
	// authority is what client trusts. EKS rotates it.
	authority string
}

// NewPool passes every Kubernetes call through wrap.
func NewPool(cfg aws.Config, scope config.Scope, wrap func(http.RoundTripper) http.RoundTripper) *Pool {
	// STS only signs, on behalf of no invocation, so it takes no middleware.
	signer := sts.NewFromConfig(cfg, func(o *sts.Options) { o.APIOptions = nil })
	return &Pool{eks: eks.NewFromConfig(cfg), sts: signer, scope: scope, wrap: wrap, managedResource: arczonalshift.NewFromConfig(cfg).GetManagedResource}
}

// Names lists the clusters that this stack serves.
func (p *Pool) Names(ctx context.Context) ([]string, error) {
	if !p.scope.ServesAll() {
		return p.scope.ClusterNames, nil
	}
	var names []string
	for pages := eks.NewListClustersPaginator(p.eks, &eks.ListClustersInput{}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return names, fmt.Errorf("listing clusters: %w", err)
		}
		names = append(names, page.Clusters...)
	}
	return names, nil
}

// Client returns the way into a cluster. After a failed call it asks EKS again,
// since the cluster may have been deleted or made anew.
func (p *Pool) Client(ctx context.Context, name string) (*Client, error) {
	entry, _ := p.slots.LoadOrStore(name, &slot{lock: make(chan struct{}, 1)})
	s := entry.(*slot)
	select {
	case s.lock <- struct{}{}:
		defer func() { <-s.lock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if s.client != nil && !s.client.transport.doubted() {
		return s.client, nil
	}

	maxAge := time.Second
	if s.client != nil {
		maxAge = 0
	}
	described, err := p.Recent(ctx, name, maxAge)
	switch {
	case s.client != nil && err != nil && !errors.Is(err, ErrNoCluster):
		return s.client, nil // EKS being down says nothing about the cluster.
	case err != nil:
		s.client = nil
		return nil, err
	case described.Endpoint == nil || described.CertificateAuthority == nil:
		return nil, fmt.Errorf("%s is %s: %w", name, described.Status, ErrNoEndpoint)
	case s.client == nil || s.client.Endpoint != *described.Endpoint || s.authority != aws.ToString(described.CertificateAuthority.Data):
		s.authority = aws.ToString(described.CertificateAuthority.Data)
		s.client, err = p.connect(name, *described.Endpoint, s.authority)
	}
	return s.client, err
}

// Deleting reports whether the cluster is being deleted.
func (p *Pool) Deleting(ctx context.Context, name string) (bool, error) {
	described, err := p.Recent(ctx, name, 2*time.Second)
	return err == nil && described.Status == types.ClusterStatusDeleting, err
}

// Recent describes a cluster for callers that poll.
func (p *Pool) Recent(ctx context.Context, name string, maxAge time.Duration) (*types.Cluster, error) {
	return p.recent.Get(ctx, name, maxAge, func(ctx context.Context) (*types.Cluster, error) { return p.describe(ctx, name) })
}

func (p *Pool) describe(ctx context.Context, name string) (*types.Cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := p.eks.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &name})
	if _, missing := errors.AsType[*types.ResourceNotFoundException](err); missing {
		return nil, fmt.Errorf("%s: %w", name, ErrNoCluster)
	}
	if err != nil {
		return nil, fmt.Errorf("describing cluster %s: %w", name, err)
	}
	return out.Cluster, nil
}
