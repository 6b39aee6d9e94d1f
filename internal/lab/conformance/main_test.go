// Package conformance holds the simulated kubelet to the real one. `make test`
// runs these cases on the first and `make test-real` on the second, with the
// same expected values.
package conformance

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// quiet starts a Lab with one node, in which no event reaches the function.
func quiet(t *testing.T) (*lab.Lab, *lab.Node) {
	t.Helper()
	t.Parallel()
	l := labtest.New(t, lab.Options{})
	l.Cloud.Intercept(func(cloud.Event, func()) {})
	return l, l.AddNode(lab.NodeSpec{})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// watchRemovals returns a function that waits for a pod to leave the API, and
// gives its last state there.
func watchRemovals(t *testing.T, l *lab.Lab) func(name string) *corev1.Pod {
	t.Helper()
	w, err := l.Client.CoreV1().Pods(l.Namespace).Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	check(t, err)
	var removed sync.Map
	go func() {
		for event := range w.ResultChan() {
			if event.Type == watch.Deleted {
				removed.Store(event.Object.(*corev1.Pod).Name, event.Object)
			}
		}
	}()
	return func(name string) *corev1.Pod {
		var pod any
		l.Await(name+" to be removed", func() (ok bool) {
			pod, ok = removed.Load(name)
			return ok
		})
		return pod.(*corev1.Pod)
	}
}

// awaitStatus waits until a pod's status reads as given.
func awaitStatus(t *testing.T, l *lab.Lab, name, want string) {
	t.Helper()
	var last string
	l.Await(name+" to be "+want, func() bool {
		pod, err := l.Client.CoreV1().Pods(l.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		check(t, err)
		if got := status(pod); got != last {
			t.Logf("%s is %s", name, got)
			last = got
		}
		return last == want
	})
}

// status gives a pod's phase, its container's exit and its conditions, with !
// before those that are false.
func status(pod *corev1.Pod) string {
	words := []string{string(pod.Status.Phase)}
	for _, c := range pod.Status.ContainerStatuses {
		if end := c.State.Terminated; end != nil {
			words = append(words, fmt.Sprint("exit ", end.ExitCode, " ", end.Reason))
		}
	}
	var conditions []string
	for _, c := range pod.Status.Conditions {
		word := string(c.Type)
		if c.Status != corev1.ConditionTrue {
			word = "!" + word
		}
		conditions = append(conditions, strings.TrimSuffix(word+":"+c.Reason, ":"))
	}
	slices.Sort(conditions)
	return strings.Join(append(words, conditions...), " ")
}
