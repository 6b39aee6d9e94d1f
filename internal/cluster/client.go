package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"

	"lastcall/internal/recent"
	"lastcall/internal/retry"
)

const (
	// callTimeout bounds a read.
	callTimeout = 10 * time.Second
	// WriteTimeout outlasts admission: the API server gives a webhook up to 30 s,
	// and a whole write 34 s.
	WriteTimeout = 36 * time.Second
	// Hanging is when a write is taken to wait in a webhook, and no longer counts as load.
	Hanging = 3 * time.Second
	// maxInFlight bounds the evictions in one cluster, and again its other calls, watches aside.
	maxInFlight = 128
)

// Object is a pointer to a Kubernetes object.
type Object interface {
	runtime.Object
	metav1.Object
}

// Resource names the objects of type T in the API.
type Resource[T Object] struct {
	version schema.GroupVersion
	plural  string
}

// The resources that Lastcall uses.
var (
	Nodes       = Resource[*corev1.Node]{corev1.SchemeGroupVersion, "nodes"}
	Pods        = Resource[*corev1.Pod]{corev1.SchemeGroupVersion, "pods"}
	Namespaces  = Resource[*corev1.Namespace]{corev1.SchemeGroupVersion, "namespaces"}
	Claims      = Resource[*corev1.PersistentVolumeClaim]{corev1.SchemeGroupVersion, "persistentvolumeclaims"}
	Services    = Resource[*corev1.Service]{corev1.SchemeGroupVersion, "services"}
	Events      = Resource[*corev1.Event]{corev1.SchemeGroupVersion, "events"}
	Budgets     = Resource[*policyv1.PodDisruptionBudget]{policyv1.SchemeGroupVersion, "poddisruptionbudgets"}
	Attachments = Resource[*storagev1.VolumeAttachment]{storagev1.SchemeGroupVersion, "volumeattachments"}
	ReplicaSets = Resource[*appsv1.ReplicaSet]{appsv1.SchemeGroupVersion, "replicasets"}
	Deployments = Resource[*appsv1.Deployment]{appsv1.SchemeGroupVersion, "deployments"}
	Jobs        = Resource[*batchv1.Job]{batchv1.SchemeGroupVersion, "jobs"}
	Reviews     = Resource[*authorizationv1.SelfSubjectAccessReview]{authorizationv1.SchemeGroupVersion, "selfsubjectaccessreviews"}
)

// codecs knows only those groups. client-go's full set would double the binary.
var codecs = func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(corev1.AddToScheme, policyv1.AddToScheme, storagev1.AddToScheme, appsv1.AddToScheme, batchv1.AddToScheme, authorizationv1.AddToScheme)
	utilruntime.Must(groups.AddToScheme(scheme))
	return serializer.NewCodecFactory(scheme).WithoutConversion()
}()

// Client is the way into one cluster.
type Client struct {
	Name, Endpoint string
	// The drains of one invocation share these: how many invocations are at work in the
	// cluster, when its newest Pending pod was made, and its namespaces' overrides.
	Invocations   recent.Value[int]
	NewestPending recent.Value[time.Time]
	Overrides     recent.Value[map[string]map[string]string]

	base      *url.URL
	http      *http.Client
	transport *transport
	inFlight  chan struct{}
	evicting  chan struct{}
	// nodeNames are by instance.
	nodeNames recent.Value[map[string]string]
	lists     recent.Map[any]

	mu     sync.Mutex
	shared map[string]*following
}

func (p *Pool) connect(name, endpoint, caData string) (*Client, error) {
	base, err := url.Parse(endpoint)
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", name, err)
	}
	t, err := newTransport(name, caData, p.sts)
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", name, err)
	}
	c := NewClient(name, base, p.wrap(t))
	c.transport = t
	return c, nil
}

// NewClient sends every call to the endpoint through a transport that signs it in.
func NewClient(name string, endpoint *url.URL, transport http.RoundTripper) *Client {
	return &Client{
		Name: name, Endpoint: endpoint.String(), base: endpoint, http: &http.Client{Transport: transport},
		inFlight: make(chan struct{}, maxInFlight), evicting: make(chan struct{}, maxInFlight), shared: map[string]*following{},
	}
}

func (r Resource[T]) request(c *Client, method, namespace string) *rest.Request {
	prefix := "/apis/" + r.version.String()
	if r.version.Group == "" {
		prefix = "/api/" + r.version.Version
	}
	content := rest.ClientContentConfig{
		ContentType: runtime.ContentTypeProtobuf, AcceptContentTypes: runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON,
		GroupVersion: r.version, Negotiator: runtime.NewClientNegotiator(codecs, r.version),
	}
	// By default client-go sleeps through ten Retry-After answers: 100 s for one eviction.
	return rest.NewRequestWithClient(c.base, prefix, content, c.http).MaxRetries(0).WarningHandler(rest.NoWarnings{}).
		SetHeader("User-Agent", "lastcall").Verb(method).NamespaceIfScoped(namespace, namespace != "").Resource(r.plural)
}

// do sends a read.
func (c *Client) do(ctx context.Context, request *rest.Request) (runtime.Object, error) {
	return send(ctx, request, c.inFlight, callTimeout, callTimeout)
}

// write sends a request that passes admission.
func (c *Client) write(ctx context.Context, request *rest.Request) (runtime.Object, error) {
	return send(ctx, request, c.inFlight, Hanging, WriteTimeout)
}

// send waits for one of the slots, and keeps it until the answer or for hold.
func send(ctx context.Context, request *rest.Request, slots chan struct{}, hold, timeout time.Duration) (runtime.Object, error) {
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	release := sync.OnceFunc(func() { <-slots })
	defer release()
	defer time.AfterFunc(hold, release).Stop()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			err = retry.After(err, time.Duration(seconds)*time.Second)
		}
		return nil, err
	}
	return result.Get()
}

func (r Resource[T]) one(object runtime.Object, err error) (T, error) {
	item, ok := object.(T)
	if err == nil && !ok {
		err = fmt.Errorf("expected one of %s, got %T", r.plural, object)
	}
	return item, err
}

func (r Resource[T]) Get(ctx context.Context, c *Client, namespace, name string) (T, error) {
	return r.one(c.do(ctx, r.request(c, http.MethodGet, namespace).Name(name)))
}

func (r Resource[T]) Create(ctx context.Context, c *Client, item T) (T, error) {
	return r.one(c.write(ctx, r.request(c, http.MethodPost, item.GetNamespace()).Body(item)))
}

// Patch applies a JSON merge patch.
func (r Resource[T]) Patch(ctx context.Context, c *Client, item T, patch []byte) (T, error) {
	return r.one(c.write(ctx, r.request(c, http.MethodPatch, item.GetNamespace()).Name(item.GetName()).
		SetHeader("Content-Type", string(types.MergePatchType)).Body(patch)))
}

// TryPatch is Patch as a dry run, which admission sees as a real write.
func (r Resource[T]) TryPatch(ctx context.Context, c *Client, item T, patch []byte) error {
	_, err := c.write(ctx, r.request(c, http.MethodPatch, item.GetNamespace()).Name(item.GetName()).Param("dryRun", metav1.DryRunAll).
		SetHeader("Content-Type", string(types.MergePatchType)).Body(patch))
	return err
}

// IsAdmission reports whether a webhook or an admission policy turned a write
// down, or a webhook that must be asked could not be. Those choose their own
// status code, so only the API server's wording tells.
func IsAdmission(err error) bool {
	return IsDenied(err) || err != nil && strings.Contains(err.Error(), "failed calling webhook")
}

// IsRefusal reports whether a call was turned down by admission, RBAC or
// validation, so that an early retry would get the same answer.
func IsRefusal(err error) bool {
	return IsAdmission(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err)
}
