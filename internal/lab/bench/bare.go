package main

import (
	"time"

	"golang.org/x/sync/errgroup"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
)

// bare is the limit for any drainer: one warm client that knows the pods
// beforehand, and sends nothing but their evictions.
type bare struct {
	*trial
	client    kubernetes.Interface
	pods      map[string][]string // by node
	slots     chan struct{}
	evictions errgroup.Group
}

func readyBare(t *trial) drainer {
	t.passNothing()
	b := &bare{trial: t, pods: map[string][]string{}, slots: make(chan struct{}, 32)}
	config := must(clientcmd.BuildConfigFromFlags("", t.Kubeconfig(b.user())))
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	b.client = must(kubernetes.NewForConfig(config))
	for _, pod := range must(b.client.CoreV1().Pods(t.Namespace).List(t.ctx, everything)).Items {
		b.pods[pod.Spec.NodeName] = append(b.pods[pod.Spec.NodeName], pod.Name)
	}
	// Evictions collide on a budget's status, and the API server puts the loser to sleep.
	if len(must(t.Client.PolicyV1().PodDisruptionBudgets(t.Namespace).List(t.ctx, everything)).Items) > 0 {
		b.slots = make(chan struct{}, 1)
	}
	t.cordon(t.nodes[:len(t.nodes)-1], true) // The last node stays.
	t.quiet()
	return b
}

func (b *bare) drain(node *lab.Node) {
	for _, name := range b.pods[node.Name] {
		b.evictions.Go(func() error {
			b.slots <- struct{}{}
			defer func() { <-b.slots }()
			return b.client.CoreV1().Pods(b.Namespace).EvictV1(b.ctx, &policyv1.Eviction{Name: name})
		})
	}
}

func (b *bare) idle(nodes []*lab.Node) {
	check(b.evictions.Wait())
	b.awaitEmpty(nodes)
}

// released is the last pod's exit, which no drainer can precede.
func (b *bare) released(node *lab.Node) time.Time {
	return b.lastExit([]*lab.Node{node}, len(b.pods[node.Name]))
}

func (b *bare) user() string             { return "bare@" + b.Namespace }
func (b *bare) requests() []kube.Request { return must(b.plane.Requests(b.user()))[1:] } // The first listed the pods.
func (*bare) stop() int64                { return 0 }
