package memapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"

	"lastcall/internal/cluster"
)

// selector returns the test that a list or a watch applies to an object.
func (c Call) selector() (func(cluster.Object) bool, error) {
	byLabel, badLabels := labels.Parse(c.Query.Get("labelSelector"))
	byField, badFields := fields.ParseSelector(c.Query.Get("fieldSelector"))
	if err := cmp.Or(badLabels, badFields); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	for _, r := range byField.Requirements() {
		if !slices.Contains([]string{"metadata.name", "spec.nodeName", "spec.type", "spec.unschedulable", "status.phase"}, r.Field) {
			return nil, apierrors.NewBadRequest("field label not supported: " + r.Field)
		}
	}
	return func(object cluster.Object) bool {
		set := fields.Set{"metadata.name": object.GetName()}
		switch o := object.(type) {
		case *corev1.Pod:
			set["spec.nodeName"], set["status.phase"] = o.Spec.NodeName, string(o.Status.Phase)
		case *corev1.Node:
			set["spec.unschedulable"] = strconv.FormatBool(o.Spec.Unschedulable)
		case *corev1.Service:
			set["spec.type"] = string(o.Spec.Type)
		}
		return (c.Namespace == "" || c.Namespace == object.GetNamespace()) && byLabel.Matches(labels.Set(object.GetLabels())) && byField.Matches(set)
	}, nil
}

// page is a list, or the rest of one. A continue token is an index of API.pages,
// so that all pages show the same moment.
type page struct {
	metav1.TypeMeta
	Metadata metav1.ListMeta  `json:"metadata"`
	Items    []cluster.Object `json:"items"`
}

func (a *API) list(c Call) (any, error) {
	matches, err := c.selector()
	if err != nil {
		return nil, err
	}
	p := page{Metadata: metav1.ListMeta{ResourceVersion: strconv.Itoa(len(a.history))}}
	for kind := range scheme.AllKnownTypes() {
		if plural(kind) == c.Resource {
			p.APIVersion, p.Kind = kind.GroupVersion().String(), kind.Kind+"List"
		}
	}
	for k, object := range a.objects {
		if k.resource == c.Resource && matches(object) {
			p.Items = append(p.Items, object)
		}
	}
	slices.SortFunc(p.Items, func(x, y cluster.Object) int {
		return cmp.Or(cmp.Compare(x.GetNamespace(), y.GetNamespace()), cmp.Compare(x.GetName(), y.GetName()))
	})
	if token, err := strconv.Atoi(c.Query.Get("continue")); err == nil {
		p = a.pages[token]
	}
	if limit, _ := strconv.Atoi(c.Query.Get("limit")); limit > 0 && limit < len(p.Items) {
		rest := page{p.TypeMeta, p.Metadata, p.Items[limit:]}
		p.Items, p.Metadata.Continue, p.Metadata.RemainingItemCount = p.Items[:limit], strconv.Itoa(len(a.pages)), new(int64(len(rest.Items)))
		a.pages = append(a.pages, rest)
	}
	return p, nil
}

// stream is the body of a watch. API.mu guards it.
type stream struct {
	api      *API
	resource string
	matches  func(cluster.Object) bool
	canceled <-chan struct{}
	// seen is how much of the history has been written to unread.
	seen   int
	unread bytes.Buffer
}

func (a *API) watch(ctx context.Context, c Call) (any, error) {
	matches, err := c.selector()
	if err != nil {
		return nil, err
	}
	seen, _ := strconv.Atoi(c.Query.Get("resourceVersion"))
	s := &stream{api: a, resource: c.Resource, matches: matches, canceled: ctx.Done(), seen: seen}
	a.watches[s] = true
	return s, nil
}

func (s *stream) Read(into []byte) (int, error) {
	a := s.api
	a.mu.Lock()
	defer a.mu.Unlock()
	for {
		for ; a.watches[s] && s.seen < len(a.history); s.seen++ {
			if c := a.history[s.seen]; c.resource == s.resource {
				s.send(c.event(s.matches))
			}
		}
		if s.unread.Len() > 0 || !a.watches[s] {
			return s.unread.Read(into)
		}
		changed := a.changed
		a.mu.Unlock()
		select {
		case <-changed:
			a.mu.Lock()
		case <-s.canceled:
			a.mu.Lock()
			return 0, io.EOF
		}
	}
}

func (s *stream) send(kind watch.EventType, object any) {
	if kind != "" {
		_ = json.NewEncoder(&s.unread).Encode(map[string]any{"type": kind, "object": object}) // API types always marshal.
	}
}

func (s *stream) Close() error {
	s.api.mu.Lock()
	defer s.api.mu.Unlock()
	delete(s.api.watches, s)
	s.api.wake()
	return nil
}

// Watches counts the open watches.
func (a *API) Watches() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.watches)
}

// EndWatches closes every open watch, as a server that restarts does.
func (a *API) EndWatches() { a.endWatches("", nil) }

// ExpireWatches ends every open watch with 410 Gone.
func (a *API) ExpireWatches() {
	a.endWatches(watch.Error, status(apierrors.NewResourceExpired("too old resource version").ErrStatus))
}

func (a *API) endWatches(last watch.EventType, object any) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for s := range a.watches {
		s.send(last, object)
	}
	clear(a.watches)
	a.wake()
}
