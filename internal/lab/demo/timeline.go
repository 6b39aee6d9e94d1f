package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"lastcall/internal/kubenode"
	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
)

// style is a terminal's code for a colour or a weight.
type style int

const (
	bold   style = 1
	faint  style = 2
	red    style = 31
	green  style = 32
	yellow style = 33
	cyan   style = 36
)

// timeline prints what happens, as it happens, from any goroutine.
type timeline struct {
	out    *os.File
	colour bool

	mu    sync.Mutex
	began time.Time
}

func newTimeline(out *os.File) *timeline {
	info, err := out.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0
	return &timeline{out: out, colour: terminal && os.Getenv("NO_COLOR") == "", began: time.Now()}
}

func (t *timeline) paint(s style, text string) string {
	if !t.colour {
		return text
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", s, text)
}

func (t *timeline) heading(text string) { fmt.Fprintf(t.out, "\n%s\n", t.paint(bold, text)) }

func (t *timeline) elapsed() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.began)
}

func (t *timeline) say(s style, who, format string, args ...any) {
	fmt.Fprintf(t.out, "%s  %s %s\n", t.paint(faint, fmt.Sprintf("%6.1fs", t.elapsed().Seconds())),
		t.paint(s, fmt.Sprintf("%-9s", who)), fmt.Sprintf(format, args...))
}

// logged passes on the function's conclusions and errors.
func (t *timeline) logged(line lambda.Line) {
	switch message := line.Field("message"); {
	case line.Field("level") == "error":
		t.say(red, "Lastcall", "%s: %s%s", message, line.Field("error"), line.Field("reason"))
	case message == "drain finished":
		t.say(cyan, "Lastcall", "%s is %s: %s", line.Field("node-name"), line.Field("outcome"), line.Field("reason"))
	}
}

// follow starts the clock, and tells of nodes and pods as the cluster sees them.
func (t *timeline) follow(ctx context.Context, l *lab.Lab) {
	t.mu.Lock()
	t.began = time.Now()
	t.mu.Unlock()

	t.followNodes(ctx, l)
	t.followPending(ctx, l)

	seen := map[types.UID]kube.Pod{}
	for _, pod := range l.Pods("") {
		seen[pod.UID] = pod
	}
	l.Tenant.OnPod(func(pod kube.Pod) {
		switch was := seen[pod.UID]; {
		case killed(pod) && !killed(was):
			t.say(red, "pod", "%s %s", pod.Name, pod.Fate)
		case pod.Told != was.Told && pod.Evicted:
			t.say(cyan, "Lastcall", "evicts %s", pod.Name)
		case pod.Told != was.Told:
			t.say(yellow, "pod", "%s is deleted", pod.Name)
		case pod.Ready != was.Ready:
			t.say(green, "pod", "%s is ready on %s", pod.Name, pod.Node)
		}
		seen[pod.UID] = pod
	})
}

func (t *timeline) followNodes(ctx context.Context, l *lab.Lab) {
	seen := map[string]*corev1.Node{}
	watch(ctx, l.Client.CoreV1().RESTClient(), "nodes", "", func(node *corev1.Node) {
		switch was := seen[node.Name]; {
		case was == nil && !kubenode.TakesPods(node):
			t.say(yellow, "AWS", "launches %s", node.Name)
		case was == nil:
		case node.Spec.Unschedulable && !was.Spec.Unschedulable:
			t.say(cyan, "Lastcall", "cordons %s", node.Name)
		case kubenode.TakesPods(node) && !kubenode.TakesPods(was):
			t.say(green, "node", "%s takes pods", node.Name)
		}
		seen[node.Name] = node
	})
}

func (t *timeline) followPending(ctx context.Context, l *lab.Lab) {
	said := map[types.UID]bool{}
	watch(ctx, l.Client.CoreV1().RESTClient(), "pods", l.Namespace, func(pod *corev1.Pod) {
		for _, c := range pod.Status.Conditions {
			if c.Reason == corev1.PodReasonUnschedulable && !said[pod.UID] {
				said[pod.UID] = true
				t.say(yellow, "pod", "%s is Pending: no node has room", pod.Name)
			}
		}
	})
}

func killed(pod kube.Pod) bool { return pod.Fate != "" && pod.Fate != kube.Clean }

// watch calls see with each version of each object, in order, from now until ctx ends.
func watch[T runtime.Object](ctx context.Context, api cache.Getter, resource, namespace string, see func(T)) {
	var kind T
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(api, resource, namespace, fields.Everything()),
		ObjectType:    kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { see(object.(T)) },
			UpdateFunc: func(_, object any) { see(object.(T)) },
		},
	})
	go informer.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
}
