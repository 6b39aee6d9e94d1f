package cluster

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"lastcall/internal/feed"
	"lastcall/internal/kubenode"
	"lastcall/internal/retry"
)

// pageSize bounds the memory that a listing takes, however large the cluster.
const pageSize = "500"

// Query selects objects.
type Query[T Object] struct {
	Namespace, Labels, Fields string
	// Keep, if set, filters here what the server cannot. It may trim what it keeps.
	Keep func(T) bool
	// Quick reads the server's cache as it is. A consistent read takes 100 ms longer.
	Quick bool
	// ManagedFields keeps those of other managers too, which are most of an object's size.
	ManagedFields bool
	// Shared, if set, names a query that many drains follow or list at once.
	Shared string
}

// Cached is the query with Quick set.
func (q Query[T]) Cached() Query[T] {
	q.Quick = true
	return q
}

func (q Query[T]) keeps(item T) bool {
	item.SetManagedFields(slices.DeleteFunc(item.GetManagedFields(), func(f metav1.ManagedFieldsEntry) bool { return !q.ManagedFields && f.Manager != kubenode.FieldManager }))
	return q.Keep == nil || q.Keep(item)
}

func (r Resource[T]) query(c *Client, q Query[T], params ...string) *rest.Request {
	request := r.request(c, http.MethodGet, q.Namespace)
	params = append(params, "labelSelector", q.Labels, "fieldSelector", q.Fields)
	for i := 0; i < len(params); i += 2 {
		if params[i+1] != "" {
			request.Param(params[i], params[i+1])
		}
	}
	return request
}

func (r Resource[T]) List(ctx context.Context, c *Client, q Query[T]) ([]T, error) {
	items, _, err := r.list(ctx, c, q)
	return items, err
}

// ListShared is List for a shared query, made once for all who ask at the same time: a
// hundred drains cannot each hold a hundred nodes. The answer must not be changed.
func (r Resource[T]) ListShared(ctx context.Context, c *Client, q Query[T]) ([]T, error) {
	items, err := c.lists.Get(ctx, fmt.Sprint(q.Shared, q.Quick), 0, func(ctx context.Context) (any, error) { return r.List(ctx, c, q) })
	list, _ := items.([]T) // There is none after an error.
	return list, err
}

// Page calls visit for at most size objects. From is "" for the first page, and next
// is "" after the last. A page that failed can be asked for again.
func (r Resource[T]) Page(ctx context.Context, c *Client, size int, from string, visit func(T)) (next string, err error) {
	list, err := r.page(ctx, c, r.query(c, Query[T]{}, "limit", strconv.Itoa(size), "continue", from), visit)
	if err != nil {
		return from, err
	}
	return list.GetContinue(), nil
}

func (r Resource[T]) page(ctx context.Context, c *Client, request *rest.Request, visit func(T)) (metav1.ListInterface, error) {
	page, err := c.do(ctx, request)
	if err == nil {
		// WithAlloc copies each item, so that one kept does not pin its page.
		err = meta.EachListItemWithAlloc(page, func(object runtime.Object) error {
			visit(object.(T))
			return nil
		})
	}
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", r.plural, err)
	}
	return meta.ListAccessor(page)
}

func (r Resource[T]) list(ctx context.Context, c *Client, q Query[T]) (items []T, version string, err error) {
	for next := ""; ; {
		request := r.query(c, q, "limit", pageSize, "continue", next)
		if q.Quick {
			request = r.query(c, q, "resourceVersion", "0")
		}
		list, err := r.page(ctx, c, request, func(item T) {
			if q.keeps(item) {
				items = append(items, item)
			}
		})
		if err != nil {
			return nil, "", err
		}
		if next = list.GetContinue(); next == "" {
			return items, list.GetResourceVersion(), nil
		}
	}
}

// Watch keeps a feed up to date until ctx ends. Whatever ends a watch, it lists
// again, and the feed says that it is stale meanwhile: client-go's watchers
// hide that, and wait up to 30 s before they try again.
func (r Resource[T]) Watch(ctx context.Context, c *Client, q Query[T], into *feed.Feed[T]) {
	for failures := 1; ; failures++ {
		began := time.Now()
		err := r.listAndWatch(ctx, c, q, into)
		if ctx.Err() != nil {
			return
		}
		into.Fail(err)
		if time.Since(began) > 2*callTimeout {
			failures = 1
		}
		after, _ := apierrors.SuggestsClientDelay(err)
		if retry.Sleep(ctx, time.Duration(after)*time.Second+retry.Delay(failures)) != nil {
			return
		}
	}
}

func (r Resource[T]) listAndWatch(ctx context.Context, c *Client, q Query[T], into *feed.Feed[T]) error {
	items, version, err := r.list(ctx, c, q)
	if err != nil {
		return err
	}
	into.Replace(items, feed.Live)

	stream, err := r.query(c, q, "watch", "true", "resourceVersion", version).Watch(ctx)
	if err != nil {
		return fmt.Errorf("watching %s: %w", r.plural, err)
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		item, ok := event.Object.(T)
		switch {
		case !ok:
			return fmt.Errorf("watching %s: %w", r.plural, apierrors.FromObject(event.Object))
		case !q.keeps(item):
		case event.Type == watch.Deleted:
			into.Remove(item)
		default:
			into.Put(item)
		}
	}
	return fmt.Errorf("the watch on %s ended", r.plural)
}
