// Package memapi is a Kubernetes API server in memory, for tests under
// testing/synctest. It opens no socket, and every wait in it is one that a
// bubble's clock can pass. Make it inside the bubble.
//
// It has no controllers, admission, RBAC or managed fields. Test what depends on
// those against the real API server of package lab.
package memapi

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"lastcall/internal/cluster"
)

var scheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(corev1.AddToScheme, policyv1.AddToScheme, storagev1.AddToScheme, appsv1.AddToScheme)
	utilruntime.Must(groups.AddToScheme(s))
	return s
}()

// API is an http.RoundTripper. It is safe for concurrent use.
type API struct {
	// StopTime says how long a deleted pod takes to exit, at most its grace. A
	// negative time is a dead kubelet: the pod stays. Set it before the first
	// call. The default is one second.
	StopTime func(*corev1.Pod) time.Duration

	mu sync.Mutex
	// Stored objects are never modified.
	objects map[key]cluster.Object
	// history[n] made resource version n+1.
	history []change
	changed chan struct{}
	watches map[*stream]bool
	pages   []page
	calls   []Call
	fault   Fault
}

type key struct{ resource, namespace, name string }

// change lacks before for a creation, and after for a removal.
type change struct {
	key
	before, after cluster.Object
}

// New returns an API that holds the objects.
func New(objects ...cluster.Object) *API {
	a := &API{
		StopTime: func(*corev1.Pod) time.Duration { return time.Second },
		objects:  map[key]cluster.Object{}, changed: make(chan struct{}), watches: map[*stream]bool{},
	}
	a.Put(objects...)
	return a
}

// Client returns a new client of the API, as a new sandbox would have.
func (a *API) Client(name string) *cluster.Client {
	return cluster.NewClient(name, &url.URL{Scheme: "https", Host: "memapi.invalid"}, a)
}

// Put creates or overwrites objects with copies of those given. One without a
// UID keeps the stored one's, or gets a new one.
func (a *API) Put(objects ...cluster.Object) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, object := range objects {
		a.store(clone(object))
	}
}

// Remove takes away, at once, the objects of these types and names.
func (a *API) Remove(objects ...cluster.Object) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, object := range objects {
		a.remove(keyOf(object))
	}
}

// Get returns a copy of the stored object of like's type and name, or nil.
func Get[T cluster.Object](a *API, like T) (found T) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if stored, ok := a.objects[keyOf(like)].(T); ok {
		return clone(stored)
	}
	return found
}

// Edit changes the stored object of like's type and name in one step, and
// reports whether there is one. The function must not call the API.
func Edit[T cluster.Object](a *API, like T, edit func(T)) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	stored, ok := a.objects[keyOf(like)].(T)
	if ok {
		edited := clone(stored)
		edit(edited)
		a.store(edited)
	}
	return ok
}

// All returns copies of the objects of a type, oldest write first.
func All[T cluster.Object](a *API) (all []T) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range a.history {
		if object, ok := c.after.(T); ok && a.objects[c.key] == c.after {
			all = append(all, clone(object))
		}
	}
	return all
}

// Call is one request.
type Call struct {
	At time.Time
	// Verb is get, list, watch, create, patch, delete or evict. Resource is a plural, such as pods.
	Verb, Resource, Namespace, Name string
	Query                           url.Values
}

// Calls returns the requests so far for a verb and a resource, failed ones too. "" matches any.
func (a *API) Calls(verb, resource string) []Call {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(a.calls), func(c Call) bool {
		return verb != "" && c.Verb != verb || resource != "" && c.Resource != resource
	})
}

// store takes ownership of the object.
func (a *API) store(object cluster.Object) {
	k, version := keyOf(object), strconv.Itoa(len(a.history)+1)
	before := a.objects[k]
	if object.GetUID() == "" {
		object.SetUID(types.UID("uid-" + version))
		if before != nil {
			object.SetUID(before.GetUID())
		}
	}
	if before != nil && before.GetUID() != object.GetUID() {
		a.remove(k)
		a.store(object)
		return
	}
	if object.GetCreationTimestamp().Time.IsZero() {
		object.SetCreationTimestamp(metav1.Now())
		if before != nil {
			object.SetCreationTimestamp(before.GetCreationTimestamp())
		}
	}
	object.SetResourceVersion(version)
	object.GetObjectKind().SetGroupVersionKind(kindOf(object))
	a.objects[k] = object
	a.publish(change{k, before, object})
}

func (a *API) remove(k key) {
	if before := a.objects[k]; before != nil {
		delete(a.objects, k)
		a.publish(change{k, before, nil})
	}
}

func (a *API) publish(c change) {
	a.history = append(a.history, c)
	a.wake()
}

func (a *API) wake() {
	close(a.changed)
	a.changed = make(chan struct{})
}

// event is the change as a watch sees it, to which an object that stops matching is deleted.
func (c change) event(matches func(cluster.Object) bool) (watch.EventType, cluster.Object) {
	was, is := c.before != nil && matches(c.before), c.after != nil && matches(c.after)
	switch {
	case was && is:
		return watch.Modified, c.after
	case is:
		return watch.Added, c.after
	case was:
		return watch.Deleted, c.before
	}
	return "", nil
}

func clone[T cluster.Object](object T) T { return object.DeepCopyObject().(T) }

func kindOf(object runtime.Object) schema.GroupVersionKind {
	kinds, _, err := scheme.ObjectKinds(object)
	if err != nil {
		panic(fmt.Sprintf("memapi cannot hold a %T", object))
	}
	return kinds[0]
}

func plural(kind schema.GroupVersionKind) string {
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	return resource.Resource
}

func keyOf(object cluster.Object) key {
	return key{plural(kindOf(object)), object.GetNamespace(), object.GetName()}
}
