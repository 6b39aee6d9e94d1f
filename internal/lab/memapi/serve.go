package memapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"lastcall/internal/cluster"
)

// A Fault sees each request before it is served, and may block. Nil lets the
// request through. An error from k8s.io/apimachinery/pkg/api/errors becomes the
// server's answer, and any other is a failure of the network.
type Fault func(context.Context, Call) error

// Hang is a Fault that never answers.
func Hang(ctx context.Context, _ Call) error {
	<-ctx.Done()
	return ctx.Err()
}

// Fail returns a Fault that gives every request the same error.
func Fail(err error) Fault { return func(context.Context, Call) error { return err } }

// SetFault replaces the fault, and nil removes it. Open watches go on: see EndWatches.
func (a *API) SetFault(f Fault) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fault = f
}

// RoundTrip reads protobuf or JSON, and answers in JSON.
func (a *API) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body) // The body is bytes in memory.
		r.Body.Close()
	}
	call := parse(r)
	a.mu.Lock()
	a.calls = append(a.calls, call)
	fault := a.fault
	a.mu.Unlock()

	err := r.Context().Err()
	if err == nil && fault != nil {
		err = fault(r.Context(), call)
	}
	var answer any
	if err == nil {
		answer, err = a.serve(r.Context(), call, body)
	}
	response := &http.Response{StatusCode: http.StatusOK, Request: r, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}}
	if refused, ok := errors.AsType[*apierrors.StatusError](err); ok {
		answer, response.StatusCode = status(refused.ErrStatus), int(refused.ErrStatus.Code)
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			response.Header.Set("Retry-After", strconv.Itoa(seconds))
		}
	} else if err != nil {
		return nil, err
	}
	if watch, ok := answer.(*stream); ok {
		response.Body = watch
		return response, nil
	}
	encoded, err := json.Marshal(answer)
	if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(encoded))
	return response, nil
}

func status(s metav1.Status) *metav1.Status {
	s.APIVersion, s.Kind = "v1", "Status"
	return &s
}

// parse reads /api/v1/[namespaces/NAMESPACE/]RESOURCE[/NAME[/eviction]], or the same under /apis/GROUP.
func parse(r *http.Request) Call {
	c := Call{At: time.Now(), Query: r.URL.Query()}
	_, path, _ := strings.Cut(r.URL.Path, "/v1/")
	parts := strings.Split(path, "/")
	if len(parts) > 2 && parts[0] == "namespaces" {
		c.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	c.Resource, c.Name = parts[0], parts[1]
	switch {
	case parts[2] == "eviction":
		c.Verb = "evict"
	case r.Method == http.MethodPost:
		c.Verb = "create"
	case c.Query.Has("watch"):
		c.Verb = "watch"
	case c.Name == "":
		c.Verb = "list"
	default:
		c.Verb = strings.ToLower(r.Method)
	}
	return c
}

func (c Call) resource() schema.GroupResource { return schema.GroupResource{Resource: c.Resource} }

func (a *API) serve(ctx context.Context, c Call, body []byte) (any, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	stored := a.objects[key{c.Resource, c.Namespace, c.Name}]
	switch {
	case c.Verb == "list":
		return a.list(c)
	case c.Verb == "watch":
		return a.watch(ctx, c)
	case c.Verb == "create":
		return a.create(c, body)
	case stored == nil:
		return nil, apierrors.NewNotFound(c.resource(), c.Name)
	case c.Verb == "get":
		return stored, nil
	case c.Verb == "patch":
		return a.patch(c, stored, body)
	case c.Resource == "pods" && (c.Verb == "evict" || c.Verb == "delete"):
		return a.deletePod(c, stored, body)
	}
	return nil, apierrors.NewMethodNotSupported(c.resource(), c.Verb)
}

var decoder = serializer.NewCodecFactory(scheme).UniversalDeserializer()

func (a *API) create(c Call, body []byte) (any, error) {
	decoded, err := runtime.Decode(decoder, body)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	object := decoded.(cluster.Object)
	if a.objects[keyOf(object)] != nil {
		return nil, apierrors.NewAlreadyExists(c.resource(), object.GetName())
	}
	a.store(object)
	return object, nil
}

// patch applies a JSON merge patch. One that changes nothing makes no new version.
func (a *API) patch(c Call, stored cluster.Object, patch []byte) (any, error) {
	before, _ := json.Marshal(stored) // API types always marshal.
	merged, err := jsonpatch.MergePatch(before, patch)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	decoded, err := runtime.Decode(decoder, merged)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	object := decoded.(cluster.Object)
	after, _ := json.Marshal(object)
	switch version := object.GetResourceVersion(); {
	case version != "" && version != stored.GetResourceVersion():
		return nil, apierrors.NewConflict(c.resource(), c.Name, errors.New("the object has been modified"))
	case object.GetUID() != stored.GetUID():
		immutable := field.Invalid(field.NewPath("metadata", "uid"), object.GetUID(), "field is immutable")
		return nil, apierrors.NewInvalid(kindOf(stored).GroupKind(), c.Name, field.ErrorList{immutable})
	case !c.Query.Has("dryRun") && !bytes.Equal(before, after):
		a.store(object)
	}
	return object, nil
}
