package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"math"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/retry"
)

const (
	// eventsInFlight leaves the API server's queue to the evictions of other nodes.
	eventsInFlight = 4
	// giveWayFor is how long Events stand back from a server that is busy.
	giveWayFor = 20 * time.Second
)

const (
	blockedReason = "PodEvictionBlocked"
	waitingReason = "DrainWaiting"
)

func (s *Recorder) nodeEvent(kind, reason, text string) {
	if k := s.known(); k.Node != nil && k.Client != nil {
		s.queue(corev1.ObjectReference{Kind: "Node", Name: k.Node.Name, UID: k.Node.UID}, kind, reason, text, nodeAnnotations(s.metadata(k)))
	}
}

func (s *Recorder) podEvent(pod *corev1.Pod, kind, reason, text string) {
	annotations := map[string]string{}
	maps.Copy(annotations, pod.Labels)
	annotations["node"] = pod.Spec.NodeName
	s.queue(corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}, kind, reason, text, annotations)
}

func (s *Recorder) queue(about corev1.ObjectReference, kind, reason, text string, annotations map[string]string) {
	if !s.reporter.settings.EmitKubernetesEvents {
		return
	}
	maps.Copy(annotations, s.reporter.settings.KubernetesEventsExtraAnnotations)
	about.APIVersion = "v1"
	now := metav1.Now()
	// The name makes a repeated post harmless. Each sweep finds a pod blocked anew.
	id := fnv.New64()
	fmt.Fprint(id, about.UID, reason, text)
	if reason != blockedReason && reason != waitingReason {
		fmt.Fprint(id, now.UnixNano())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, &corev1.Event{
		Name:      fmt.Sprintf("%.200s.%x", about.Name, id.Sum64()),
		Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault), Annotations: annotations,
		InvolvedObject: about, Type: kind, Reason: reason, Message: fmt.Sprintf("%.1000s", text),
		Source: corev1.EventSource{Component: "lastcall"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
}

// HasEvents reports whether Flush has anything to post.
func (s *Recorder) HasEvents() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.events) > 0
}

// Flush posts the Kubernetes Events that have gathered. They wait for this so
// that they do not compete with evictions. What ctx cuts short stays queued.
func (s *Recorder) Flush(ctx context.Context) {
	s.giveWay(ctx)
	s.postSome(ctx, math.MaxInt)
}

// giveWay posts one Event now and then, until the server is quick to take one.
// A storm has as many Events as evictions, and only those have a deadline.
func (s *Recorder) giveWay(ctx context.Context) {
	if s.known().Storm && s.HasEvents() && retry.Sleep(ctx, time.Until(s.Began.Add(giveWayFor))) != nil {
		return
	}
	for end := time.Now().Add(giveWayFor); time.Now().Before(end); {
		began := time.Now()
		more := s.postSome(ctx, 1)
		if took := time.Since(began); !more || took < drain.Queued || retry.Sleep(ctx, min(4*took, time.Until(end))) != nil {
			return
		}
	}
}

// postSome reports whether the oldest n were all taken, and more are waiting.
func (s *Recorder) postSome(ctx context.Context, n int) bool {
	s.mu.Lock()
	n = min(n, len(s.events))
	events, client, more := s.events[:n], s.subject.Client, n < len(s.events)
	s.events = s.events[n:]
	s.mu.Unlock()

	var posts errgroup.Group
	posts.SetLimit(eventsInFlight)
	for _, event := range events {
		posts.Go(func() error {
			err := post(ctx, client, event)
			if err != nil && ctx.Err() != nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.events = append(s.events, event)
			}
			return err
		})
	}
	err := posts.Wait()
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		s.Log().Warn("Kubernetes Events not sent", KeyError, err)
	}
	return err == nil && more
}

// post repeats only when the server asks for that: one that is down would hold
// the invocation for nothing.
func post(ctx context.Context, client *cluster.Client, event *corev1.Event) error {
	err := retry.Policy{Min: 50 * time.Millisecond, Max: time.Second, Tries: 1}.Do(ctx, func(ctx context.Context) error {
		_, err := cluster.Events.Create(ctx, client, event)
		return err
	})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
