package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
	"lastcall/internal/report"
)

func TestNodeIsDrainedWithTheMarksThatAPolicyAdmits(t *testing.T) {
	t.Parallel()
	const (
		refusal  = "the platform team owns the nodes"
		noTaints = `(!has(object.spec.taints) || object.spec.taints.all(t, t.key.startsWith('node.kubernetes.io/')))`
		noLabel  = noTaints + ` && !('` + corev1.LabelNodeExcludeBalancers + `' in object.metadata.labels)`
		noRecord = noLabel + ` && !('lastcall/instance' in object.metadata.labels)`
	)
	for want, expression := range map[string]string{"cordon excluded record": noTaints, "cordon record": noLabel, "cordon": noRecord} {
		t.Run(want, func(t *testing.T) {
			l, node := start(t, lab.Options{}, lab.NodeSpec{})
			occupy(l.Cluster, quick, node)
			runOn(l)
			if _, err := l.Tenant.AddPolicy(t.Context(), kube.Policy{Resource: "nodes", Expression: expression, Message: refusal}); err != nil {
				t.Fatal(err)
			}
			quotes := func(line lambda.Line) bool { return strings.Contains(line.Text, refusal) }

			runCheck(t, l, fullCheck)

			if !slices.ContainsFunc(l.Logged("check finding"), func(line lambda.Line) bool { return line.Field("rule") == "admission" && quotes(line) }) {
				t.Errorf("the check found %v", l.Logged("check finding"))
			}
			wantMarks(t, node, "")

			l.Cloud.ScaleIn(node.ID)

			wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
			awaitOutcome(l, node, report.Drained)
			wantMarks(t, node, want)
			wantReachable(t, l)
			if !slices.ContainsFunc(l.Logged("mark refused"), quotes) {
				t.Errorf("the refusals in the log are %v", l.Logged("mark refused"))
			}
		})
	}
}
