// Package e2e tests the function's binary from outside, in the lab.
package e2e

import (
	"encoding/json"
	"maps"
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
	"lastcall/internal/notice"
	"lastcall/internal/report"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// quick is a pod's time to stop where that does not matter.
const quick = 100 * time.Millisecond

type (
	parameters = map[string]string
	fates      = map[kube.Fate]int
)

// start runs the test in parallel, in a lab with the group "workers" and a node
// outside it for pods to move to. It returns a new node of that group.
func start(t *testing.T, options lab.Options, spec lab.NodeSpec, hooks ...cloud.Hook) (*lab.Lab, *lab.Node) {
	t.Helper()
	t.Parallel()
	l := labtest.New(t, options)
	l.AddGroup("workers", hooks...)
	l.AddNode(lab.NodeSpec{})
	spec.Group = "workers"
	return l, l.AddNode(spec)
}

// results returns the answers about a node so far, oldest first, the sweep's too.
func results(l *lab.Lab, node *lab.Node) (all []report.Result) {
	for _, in := range l.Function.Invocations() {
		var one report.Result
		var many []report.Result
		if json.Unmarshal(in.Result, &many) != nil && json.Unmarshal(in.Result, &one) == nil {
			many = slices.Concat(one.Others, []report.Result{one})
		}
		all = append(all, many...)
	}
	return slices.DeleteFunc(all, func(r report.Result) bool { return r.Instance != node.ID })
}

// awaitOutcome returns the first answer about the node with this outcome.
func awaitOutcome(l *lab.Lab, node *lab.Node, outcome report.Outcome) (found report.Result) {
	l.Await("the outcome "+string(outcome), func() bool {
		return slices.ContainsFunc(results(l, node), func(r report.Result) bool { found = r; return r.Outcome == outcome })
	})
	return found
}

// awaitFinish returns the first answer that closes the node's drain. Where a
// deadline is near, a slow machine decides which outcome that has. The state change that
// follows a drain can be answered before it.
func awaitFinish(l *lab.Lab, node *lab.Node) (found report.Result) {
	l.Await("the drain's end", func() bool {
		return slices.ContainsFunc(results(l, node), func(r report.Result) bool { found = r; return r.Times.Drain > 0 && r.Kind != notice.State })
	})
	return found
}

// awaitCompleted waits for the end of the hook "lastcall", which must be our doing.
func awaitCompleted(t *testing.T, node *lab.Node) cloud.Action {
	t.Helper()
	action := node.AwaitHook("lastcall")
	if action.Outcome != cloud.Completed || action.Result != cloud.Continue {
		t.Fatalf("the hook has %s with %s", action.Outcome, action.Result)
	}
	return action
}

func wantFates(t *testing.T, node *lab.Node, want fates) {
	t.Helper()
	if got := node.Fates(); !maps.Equal(got, want) {
		t.Errorf("the pods' fates are %v, want %v", got, want)
	}
}

// marks lists all that Lastcall may have put on a node, in alphabetical order.
func marks(node *lab.Node) string {
	object := node.Object()
	var all []string
	for mark, there := range map[string]bool{
		"cordon":   object.Spec.Unschedulable,
		"excluded": object.Labels[corev1.LabelNodeExcludeBalancers] != "",
		"record":   object.Annotations["lastcall/record"] != "" || object.Labels["lastcall/instance"] != "",
	} {
		if there {
			all = append(all, mark)
		}
	}
	for _, taint := range object.Spec.Taints {
		if name, ours := strings.CutPrefix(taint.Key, "aws-node-termination-handler/"); ours {
			all = append(all, name)
		} else if taint.Key == corev1.TaintNodeOutOfService {
			all = append(all, "out-of-service")
		}
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func awaitMarks(l *lab.Lab, node *lab.Node, want string) {
	l.Await("the marks ["+want+"]", func() bool { return marks(node) == want })
}

// wantNoWrites fails if the function has asked to change the cluster or a hook.
func wantNoWrites(t *testing.T, l *lab.Lab) {
	t.Helper()
	for _, r := range l.Proxy.Requests() {
		if r.Writes() && r.Resource != "selfsubjectaccessreviews" {
			t.Errorf("the function asked to %s", r)
		}
	}
	for _, call := range l.Cloud.Calls("autoscaling:*") {
		if !strings.Contains(call.Action, "Describe") {
			t.Errorf("the function called %s", call.Action)
		}
	}
}

// awaitBlocked waits until the function has found a pod blocked.
func awaitBlocked(l *lab.Lab) {
	l.Await("a blocked pod", func() bool { return len(l.Logged("pod blocked")) > 0 })
}

// neverFirst keeps a Deployment's pods from being replaced first.
var neverFirst = map[string]string{"lastcall/replace-first": "false"}

// blocked is one pod that its budget never lets go.
func blocked(name string, on *lab.Node) kube.Workload {
	return kube.Workload{Name: name, On: on.Name, Stop: quick, Grace: 2 * time.Second, MinAvailable: "1", Annotations: neverFirst}
}

// unblock deletes the budget of a blocked workload.
func unblock(t *testing.T, l *lab.Lab, name string) {
	t.Helper()
	if err := l.Client.PolicyV1().PodDisruptionBudgets(l.Namespace).Delete(t.Context(), name, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
}
