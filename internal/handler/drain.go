package handler

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/drain"
	"lastcall/internal/feed"
	"lastcall/internal/report"
)

const (
	// glance bounds a listing that only saves time or adds detail.
	glance = 2 * time.Second
	// fewNamespaces keeps a drain within 20 requests besides its evictions.
	fewNamespaces = 4
)

// drain returns when the node is clear.
func (v *visit) drain(ctx context.Context, s state) error {
	if !s.HasTurn() {
		if err := v.awaitTurn(ctx, s); err != nil {
			return err
		}
		s.Began = v.claim.state(time.Now()).Began
	}
	s.Terms.Began, s.Terms.Dying = s.Began, v.pulse.dying(s.Verdict)
	if v.evictor == nil {
		v.openEvictor(s.node.Name)
	}
	if s.KeepTraffic {
		v.beside.Go(func() { v.releaseTraffic(ctx) })
	}
	settle := v.settler(s)
	return v.evictor.Run(ctx, drain.Schedule{Terms: s.Terms, Drain: v.settings.Drain}, settle)
}

// openEvictor starts on the server's cached pods, which is quick. The watch then
// lists them again, consistently, before the node can count as clear.
func (v *visit) openEvictor(node string) {
	replacer := v.replacer()
	asked := time.Now()
	pods, err := v.glimpse(v.work, node)
	latency := time.Since(asked)
	budgets := v.followBudgets(pods, err == nil)
	v.pods.Replace(pods, feed.Stale)
	v.beside.Go(func() { cluster.Pods.Watch(v.work, v.client, cluster.PodsOn(node), v.pods) })
	v.tell(func() []*corev1.Pod { return pods })

	v.evictor = &drain.Evictor{
		API: v.client, Replacer: replacer,
		Observer: observer{v.story, v.pulse}, Pods: v.pods, Budgets: budgets,
	}
	v.evictor.Open(v.last, latency)
}

// followBudgets reads only the pods' namespaces if those are few, and otherwise
// takes one call for all. A pod that turns up in another asks the API for itself.
func (v *visit) followBudgets(pods []*corev1.Pod, known bool) *feed.Feed[*drain.Budget] {
	namespaces := map[string]bool{}
	for _, pod := range pods {
		if why, _ := (drain.Schedule{Drain: v.settings.Drain}).Stays(pod); why == "" {
			namespaces[pod.Namespace] = true
		}
	}
	if !known || len(namespaces) > fewNamespaces {
		namespaces = map[string]bool{metav1.NamespaceAll: true}
	}
	var parts []*feed.Feed[*drain.Budget]
	for name := range namespaces {
		parts = append(parts, follow(v, cluster.Budgets, cluster.Query[*drain.Budget]{Shared: "budgets in " + name, Namespace: name, Quick: true}))
	}
	if len(parts) == 1 {
		return parts[0]
	}
	joined := feed.New[*drain.Budget]()
	if len(parts) == 0 {
		joined.Replace(nil, feed.Stale)
	}
	v.beside.Go(func() { feed.Join(v.work, joined, parts...) })
	return joined
}

// follow watches for as long as the visit works.
func follow[T cluster.Object](v *visit, r cluster.Resource[T], q cluster.Query[T]) *feed.Feed[T] {
	f, stop := r.Follow(v.work, v.client, q)
	v.beside.Go(func() { <-v.work.Done(); stop() })
	return f
}

// observer passes on what the evictor sees.
type observer struct {
	*report.Story
	*pulse
}

func (o observer) Stopping(pod *corev1.Pod, overridden string) { o.Told(pod, overridden) }

func (o observer) Progress(p drain.Progress) { o.Waiting(p.Moved, p.Due, p.Blocked) }

func (v *visit) glimpse(ctx context.Context, node string) ([]*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, glance)
	defer cancel()
	query := cluster.PodsOn(node)
	query.Quick = true
	return cluster.Pods.List(ctx, v.client, query)
}
