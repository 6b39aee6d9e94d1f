//go:build extra

package upgrade

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/labtest"
	"lastcall/internal/lab/lambda"
	"lastcall/internal/lab/stack"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// released is the path of a file of the release.
func released(name string) string { return lab.Path(".build", "released", name) }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// rig is a lab that runs the released function until upgrade.
type rig struct {
	*lab.Lab
	t        *testing.T
	binary   string
	newRBAC  bool // whether upgrade applies rbac.yaml
	upgraded time.Time
}

// eachRBAC runs a scenario for each time at which today's rbac.yaml may be applied.
func eachRBAC(t *testing.T, options lab.Options, scenario func(*testing.T, *rig)) {
	t.Parallel()
	for _, when := range []string{"never", "before", "with"} {
		t.Run("rbac.yaml "+when, func(t *testing.T) {
			t.Parallel()
			r := &rig{t: t, binary: filepath.Join(t.TempDir(), "bootstrap"), newRBAC: when == "with"}
			r.install(released("drainer"))
			o := options
			// A stack keeps its parameters' values, even where a default has changed.
			o.Parameters = map[string]string{"ParkAfter": "2s"}
			for name, p := range must(stack.Read(released("template.yaml")))(t).Parameters {
				if p.Default != nil && o.Parameters[name] == "" {
					o.Parameters[name] = *p.Default
				}
			}
			maps.Copy(o.Parameters, options.Parameters)
			o.Binary, o.ReleasedRBAC, o.Patience = r.binary, when != "before", 3*time.Minute
			o.RetryDelays = []time.Duration{time.Second, time.Second}
			r.Lab = labtest.New(t, o)

			scenario(t, r)

			if failed := r.Function.Failed(); len(failed) > 0 {
				t.Errorf("the event %s was given up: %v", failed[0].Payload, failed[0].Err)
			}
		})
	}
}

func (r *rig) install(binary string) {
	if err := os.Symlink(binary, r.binary+".new"); err != nil {
		r.t.Fatal(err)
	}
	if err := os.Rename(r.binary+".new", r.binary); err != nil {
		r.t.Fatal(err)
	}
}

// upgrade deploys today's function, and waits until the released one has ended.
func (r *rig) upgrade() {
	if r.newRBAC {
		r.Cloud.UpdateCluster(r.Name, func(c *cloud.Cluster) { c.Access = map[string][]string{r.Role.Role: {"lastcall"}} })
	}
	r.install(lab.Program("drainer"))
	r.Function.Update()
	r.upgraded = time.Now()
	r.Await("the released function to end", func() bool {
		return !slices.ContainsFunc(r.Function.Invocations(), func(in lambda.Invocation) bool {
			return in.Started.Before(r.upgraded) && in.Ended.IsZero()
		})
	})
}

// awaitInvoked waits until today's function has been given a payload with this text.
func (r *rig) awaitInvoked(text string) {
	r.Await("an event with "+text, func() bool {
		return slices.ContainsFunc(r.Function.Invocations(), func(in lambda.Invocation) bool {
			return in.Started.After(r.upgraded) && strings.Contains(string(in.Payload), text)
		})
	})
}

func (r *rig) logged(node *lab.Node, message string) []lambda.Line {
	return slices.DeleteFunc(r.Logged(message), func(line lambda.Line) bool { return line.Field("instance-id") != node.ID })
}

func (r *rig) awaitLogged(node *lab.Node, message string) {
	r.Await(message, func() bool { return len(r.logged(node, message)) > 0 })
}

// stored is the part of a node's record that an upgrade must keep.
type stored struct {
	Began time.Time
	Tally struct{ Evicted int }
}

func (r *rig) record(node *lab.Node) (s stored) {
	if err := json.Unmarshal([]byte(node.Object().Annotations["lastcall/record"]), &s); err != nil {
		r.t.Fatal(err)
	}
	return s
}

// marked reports whether the node has anything of Lastcall's.
func marked(node *lab.Node) bool {
	n := node.Object()
	keys := slices.Concat(slices.Collect(maps.Keys(n.Labels)), slices.Collect(maps.Keys(n.Annotations)))
	for _, taint := range n.Spec.Taints {
		keys = append(keys, taint.Key)
	}
	return n.Spec.Unschedulable || slices.ContainsFunc(keys, func(key string) bool {
		return strings.HasPrefix(key, "lastcall/") || strings.HasPrefix(key, "aws-node-termination-handler/") ||
			key == corev1.LabelNodeExcludeBalancers || key == corev1.TaintNodeOutOfService
	})
}

// runBlocked gives a node one pod that can leave, and one that a budget holds until unblock.
func (r *rig) runBlocked(node *lab.Node) {
	r.Run(
		kube.Workload{Name: "free", Kind: kube.BarePods, On: node.Name},
		kube.Workload{Name: "held", Kind: kube.BarePods, On: node.Name, MinAvailable: "1"},
	)
}

func (r *rig) awaitBlocked(node *lab.Node) {
	r.awaitLogged(node, "pod blocked")
	r.Await("the free pod to leave", func() bool { return node.Fates()[kube.Clean] == 1 })
}

func (r *rig) unblock() {
	if held := r.Pods("held")[0]; !held.Told.IsZero() {
		r.t.Errorf("the budget did not hold: %+v", held)
	}
	if err := r.Client.PolicyV1().PodDisruptionBudgets(r.Namespace).Delete(r.t.Context(), "held", metav1.DeleteOptions{}); err != nil {
		r.t.Fatal(err)
	}
}

// wantDrained waits for the end of the node's one drain, which every pod left cleanly.
func (r *rig) wantDrained(node *lab.Node, pods int) {
	r.t.Helper()
	r.awaitLogged(node, "drain finished")
	if got := node.Fates(); !maps.Equal(got, map[kube.Fate]int{kube.Clean: pods}) {
		r.t.Errorf("the pods' fates are %v", got)
	}
	if n := len(r.logged(node, "drain started")); n != 1 {
		r.t.Errorf("the drain started %d times", n)
	}
}

// wantCompleted waits for the hook, which must be completed after the last pod's exit.
func (r *rig) wantCompleted(node *lab.Node) {
	r.t.Helper()
	action := node.AwaitHook("lastcall")
	if action.Outcome != cloud.Completed || action.Result != cloud.Continue || action.Ended.Before(r.upgraded) {
		r.t.Errorf("the hook ended as %+v", action)
	}
	for _, pod := range node.Pods() {
		if pod.Exited.IsZero() || pod.Exited.After(action.Ended) {
			r.t.Errorf("the hook was completed under %+v", pod)
		}
	}
}
