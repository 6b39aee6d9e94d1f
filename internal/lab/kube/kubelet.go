package kube

import (
	"context"
	"encoding/json"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// kubelet keeps the records of every Machine's pods, and plays the kubelet of
// the simulated ones, from one watch on the pods.
type kubelet struct {
	client kubernetes.Interface
	alive  context.Context // ends with the control plane
	stop   context.CancelFunc

	mu       sync.Mutex // also guards the machines, their pods and the tenants' records
	machines map[string]*Machine
	lastIP   netip.Addr
}

func startKubelet(ctx context.Context, client kubernetes.Interface) (*kubelet, error) {
	k := &kubelet{client: client, machines: map[string]*Machine{}, lastIP: netip.MustParseAddr("100.64.0.0")}
	k.alive, k.stop = context.WithCancel(context.WithoutCancel(ctx))
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "pods", "", fields.OneTermNotEqualSelector("spec.nodeName", "")),
		ObjectType:    &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(pod any) { k.observe(pod, (*process).changed) },
			UpdateFunc: func(_, pod any) { k.observe(pod, (*process).changed) },
			DeleteFunc: func(pod any) { k.observe(pod, (*process).removed) },
		},
	})
	go informer.RunWithContext(k.alive)
	return k, poll(ctx, "the kubelet's watch", func(context.Context) (bool, error) { return informer.HasSynced(), nil })
}

func (k *kubelet) observe(object any, react func(*process)) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	pod := object.(*corev1.Pod)
	k.mu.Lock()
	defer k.mu.Unlock()
	m := k.machines[pod.Spec.NodeName]
	if m == nil || pod.GenerateName == probeName {
		return
	}
	p := m.pods[pod.UID]
	if p == nil {
		p = &process{machine: m}
		m.pods[pod.UID] = p
	}
	p.pod = pod
	react(p)
}

// drop forgets machines, and ends those that are real. The caller holds the lock.
func (k *kubelet) drop(chosen func(*Machine) bool) {
	for name, m := range k.machines {
		if !chosen(m) {
			continue
		}
		delete(k.machines, name)
		if m.real != nil {
			m.powerOff()
			m.terminated = true
		}
	}
}

// close ends all the machines and the watch.
func (k *kubelet) close() {
	k.stop()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.drop(func(*Machine) bool { return true })
}

// call is a write to the API server.
type call func(context.Context) error

// queue makes calls in the background, in order. Its zero value is ready, and
// the kubelet's lock guards it.
type queue struct{ last chan struct{} }

// add repeats the call until the API server takes it or its object is gone, so
// that the simulation outlives an outage.
func (q *queue) add(ctx context.Context, c call) {
	before, done := q.last, make(chan struct{})
	q.last = done
	go func() {
		defer close(done)
		if before != nil {
			<-before
		}
		_ = wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			err := c(ctx)
			// Conflict and Invalid mean that another object now has the name.
			return err == nil || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) ||
				apierrors.IsConflict(err) || apierrors.IsInvalid(err), nil
		})
	}()
}

// alarm runs one function later, under the kubelet's lock.
type alarm struct{ timer *time.Timer }

// set replaces whatever was to run. A negative wait is Never.
func (a *alarm) set(k *kubelet, wait time.Duration, f func()) {
	a.cancel()
	if wait < 0 {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(wait, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if a.timer == timer {
			f()
		}
	})
	a.timer = timer
}

func (a *alarm) cancel() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}

// patch is a strategic merge patch, or a part of one.
type patch map[string]any

func (p patch) bytes() []byte {
	data, _ := json.Marshal(p) // It holds API types only.
	return data
}
