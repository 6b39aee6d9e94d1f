package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/cluster"
	"lastcall/internal/config"
	"lastcall/internal/drain"
	"lastcall/internal/notice"
	"lastcall/internal/replace"
)

// podCounts counts a cluster's pods as they go by, and keeps only samples.
type podCounts struct {
	Stack
	// spot has the nodes that are ours, and says which are spot instances.
	spot    map[string]bool
	index   drain.BudgetIndex
	budgets map[*drain.Budget]*budget
	// annotations are those of the namespaces that override a setting. asking ones want replacement first, or have pods that do.
	annotations map[string]map[string]string
	asking      map[string]bool

	bad []config.Override
	// slow counts, by namespace, the pods whose grace a spot notice would cut.
	slow map[string]*sample
	// contested counts the pods under each set of several budgets.
	contested map[overlap]*sample
}

type overlap struct{ namespace, budgets string }

// sample is a count of pods, and the first of them.
type sample struct {
	pods        int
	first       string
	wants, gets int64
}

func tally[K comparable](samples map[K]*sample, key K, first sample) {
	if samples[key] == nil {
		samples[key] = &first
	}
	samples[key].pods++
}

func newPodCounts(s Stack, cluster string, nodes []node) *podCounts {
	c := &podCounts{
		Stack: s, spot: map[string]bool{}, index: drain.BudgetIndex{}, budgets: map[*drain.Budget]*budget{},
		annotations: map[string]map[string]string{}, asking: map[string]bool{},
		slow: map[string]*sample{}, contested: map[overlap]*sample{},
	}
	for _, n := range nodes {
		if n.oursIn(cluster) {
			c.spot[n.name] = n.spot
		}
	}
	return c
}

func (r *run) inspectWorkloads(ctx context.Context, client *cluster.Client, nodes []node) {
	c, replacer := newPodCounts(r.stack, client.Name, nodes), replace.New(client, r.stack.Settings)
	r.unchecked(ctx, client.Name, "namespaces", scan(ctx, r, client, cluster.Namespaces, c.addNamespace))
	r.unchecked(ctx, client.Name, "budgets", scan(ctx, r, client, cluster.Budgets, c.addBudget))
	err := scan(ctx, r, client, cluster.Pods, c.addPod)
	r.unchecked(ctx, client.Name, "pods", err)
	r.unchecked(ctx, client.Name, "replacements", c.assess(func(pod *corev1.Pod) error { return replacer.Assess(ctx, pod) }))
	r.add(client.Name, c.judge(err == nil)...)
	r.inspectBindings(ctx, client, c.asking)
}

func (c *podCounts) addNamespace(namespace *corev1.Namespace) {
	settings, overrides := c.Settings.With(config.PodReach, "", namespace.Annotations)
	if len(overrides) > 0 {
		c.annotations[namespace.Name] = namespace.Annotations
	}
	if settings.ReplaceFirst == config.Always {
		c.asking[namespace.Name] = true
	}
}

func (c *podCounts) addPod(pod *corev1.Pod) {
	settings, overrides := replace.SettingsOf(c.Settings, c.annotations[pod.Namespace], pod)
	for _, o := range overrides {
		if o.Problem != "" && len(c.bad) < 1000 && !slices.Contains(c.bad, o) {
			c.bad = append(c.bad, o)
		}
	}
	if settings.ReplaceFirst == config.Always {
		c.asking[pod.Namespace] = true
	}
	covering := c.index.Of(pod)
	for _, b := range covering {
		c.budgets[b].pods++
	}
	unhurried := drain.Schedule{Drain: c.Settings.Drain}
	spot, ours := c.spot[pod.Spec.NodeName]
	if stays, _ := unhurried.Stays(pod); !ours || stays != "" || pod.DeletionTimestamp != nil {
		return
	}

	var names []string
	for _, pdb := range covering {
		names = append(names, pdb.Name)
		b := c.budgets[pdb]
		if b.leaving++; settings.ReplaceFirst != config.Never {
			b.addAsking(pod)
		}
	}
	if len(names) > 1 {
		tally(c.contested, overlap{pod.Namespace, some(names)}, sample{first: pod.Name})
	}

	var now time.Time
	reclaimed := drain.Schedule{Drain: c.Settings.Drain, Firm: true, Deadline: now.Add(notice.Warning)}
	if wants, gets := unhurried.Grace(pod, now), reclaimed.Grace(pod, now); spot && gets < wants {
		tally(c.slow, pod.Namespace, sample{first: pod.Name, wants: wants, gets: gets})
	}
}

// assess asks whether pods can be replaced first, only where a budget depends on it.
func (c *podCounts) assess(canReplace func(*corev1.Pod) error) error {
	var calls errgroup.Group
	calls.SetLimit(reviewCalls)
	for _, b := range c.budgets {
		if !b.needsReplacing() {
			continue
		}
		calls.Go(func() error {
			for _, pod := range b.samples {
				if err := canReplace(pod); errors.Is(err, replace.ErrDeclined) {
					b.declined = err
				} else if err != nil {
					return err
				}
			}
			return nil
		})
	}
	return calls.Wait()
}

// judge is told whether every pod was seen. If not, only the controller's count
// of a budget's pods can be trusted.
func (c *podCounts) judge(complete bool) (findings []Finding) {
	findings = judgeOverrides(c.bad)
	for _, b := range c.budgets {
		if complete || b.Status.ExpectedPods > 0 {
			findings = append(findings, c.judgeBudget(*b)...)
		}
	}
	for o, s := range c.contested {
		findings = append(findings, Finding{
			Severity: Warning, Rule: "several-budgets", Subject: fmt.Sprintf("budgets %s in namespace %s", o.budgets, o.namespace),
			Problem: fmt.Sprintf("They all select %s, such as %s, and the API evicts no pod with several budgets. %s", count(s.pods, "pod"), s.first, c.fateOfBlocked()),
			Fix:     "Narrow their selectors, or delete all but one.",
			Command: command("kubectl", "--namespace="+o.namespace, "describe", "poddisruptionbudgets"),
		})
	}
	for namespace, s := range c.slow {
		findings = append(findings, Finding{
			Severity: Warning, Rule: "long-grace", Subject: "namespace " + namespace,
			Problem: fmt.Sprintf("A spot notice would cut the grace of %s, such as %s, which wants %d s and would get %d s at most.", count(s.pods, "pod"), s.first, s.wants, s.gets),
			Fix:     "Shorten terminationGracePeriodSeconds, or PodTerminationGracePeriod if that is set, or keep such pods off spot nodes.",
		})
	}
	return findings
}
