package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
	"lastcall/internal/notice"
	"lastcall/internal/record"
	"lastcall/internal/report"
)

// onlyCordons admits what kubectl drain does to a node, and no record.
var onlyCordons = kube.Policy{Resource: "nodes", Expression: `!('lastcall/instance' in object.metadata.labels)`, Message: "the platform team owns the labels"}

// holdsWithin reports whether the condition comes true in time.
func holdsWithin(limit time.Duration, condition func() bool) bool {
	for end := time.Now().Add(limit); !condition(); time.Sleep(250 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

func nodeWrites(l *lab.Lab) int {
	return len(slices.DeleteFunc(l.Proxy.Requests(), func(r kube.Request) bool { return !r.Writes() || r.Resource != "nodes" }))
}

func byLastcall(r *admissionv1.AdmissionRequest) bool {
	return slices.Contains(r.UserInfo.Groups, "lastcall")
}

func recordOf(t *testing.T, node *lab.Node) record.Record {
	t.Helper()
	r, err := record.Read(node.Object())
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestDrainOutlastsANodeWebhookThatHangs(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	occupy(l.Cluster, quick, node)
	withWebhook(t, l, kube.Webhook{Resource: "nodes", FailOpen: true, Delay: kube.Never})

	l.Cloud.ScaleIn(node.ID)

	if !holdsWithin(70*time.Second, func() bool { sweepIfIdle(l); return node.Fates()[kube.Clean] == 1 }) {
		t.Errorf("no pod has left after %d writes to the node, which has the marks [%s]", nodeWrites(l), marks(node))
	}
}

func sweepIfIdle(l *lab.Lab) {
	if len(l.Function.Invocations()) > 0 && l.Function.Idle() {
		l.Function.Send([]byte(sweepEvent), "")
	}
}

func TestDrainDoesWithoutAMarkThatAWebhookStrips(t *testing.T) {
	t.Parallel()
	for name, patch := range map[string]string{
		"taints":    `[{"op":"add","path":"/spec/taints","value":[]}]`,
		"exclusion": `[{"op":"add","path":"/metadata/labels/KEY","value":""},{"op":"remove","path":"/metadata/labels/KEY"}]`,
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{}, lab.NodeSpec{})
			occupy(l.Cluster, quick, node)
			patch = strings.ReplaceAll(patch, "KEY", strings.ReplaceAll(corev1.LabelNodeExcludeBalancers, "/", "~1"))
			withWebhook(t, l, kube.Webhook{Resource: "nodes", Mutating: true, Handle: func(r *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
				if byLastcall(r) {
					return kube.Mutate(patch)
				}
				return nil
			}})

			l.Cloud.ScaleIn(node.ID)

			if r := awaitOutcome(l, node, report.Drained); nodeWrites(l) > 20 {
				t.Errorf("after %d writes to the node, the result is %+v", nodeWrites(l), r)
			}
			wantFates(t, node, fates{kube.Clean: 1})
		})
	}
}

func awaitAnswer(l *lab.Lab, node *lab.Node) report.Result {
	l.Await("an answer", func() bool { return len(results(l, node)) > 0 })
	return results(l, node)[0]
}

func TestControllerThatRevertsAMarkIsNotFoughtAtFullSpeed(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(blocked("db", node))
	nodes := l.Client.CoreV1().Nodes()
	changes, err := nodes.Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + node.Name})
	if err != nil {
		t.Fatal(err)
	}
	defer changes.Stop()
	go func() {
		revert := fmt.Appendf(nil, `{"metadata":{"labels":{%q:null}}}`, corev1.LabelNodeExcludeBalancers)
		for change := range changes.ResultChan() {
			if n, ok := change.Object.(*corev1.Node); ok && n.Labels[corev1.LabelNodeExcludeBalancers] != "" {
				_, _ = nodes.Patch(t.Context(), node.Name, types.MergePatchType, revert, metav1.PatchOptions{})
			}
		}
	}()

	l.Cloud.ScaleIn(node.ID)

	if wantParked(t, l, node); nodeWrites(l) > 30 {
		t.Errorf("the node was written %d times before the drain parked", nodeWrites(l))
	}
}

func TestBalancerWaitCountsFromTheExclusionOfANodeThatKeptItsTraffic(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.LoseWatcher()
	l.Run(blocked("ingress", node))
	expose(t, l, corev1.ServiceExternalTrafficPolicyLocal)
	l.Cloud.AddBalancer(cloud.Balancer{Name: "ingress", Tags: l.Tags(), Targets: []string{node.ID}, Delay: time.Second})
	l.Cloud.ScaleIn(node.ID)
	wantParked(t, l, node)
	age(t, l, node, 7*time.Minute)
	if err := l.Client.CoreV1().Pods(l.Namespace).Delete(t.Context(), l.Pods("ingress")[0].Name, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	l.Await("the pod to go", func() bool { return node.Fates()[kube.Clean] == 1 })
	time.Sleep(2 * time.Second) // For it to leave the API.

	sweepOnce(t, l)

	wantWaiting(t, l, node)
}

// awaitTeardown sweeps until the node's record says that its pods have nowhere to go.
func awaitTeardown(t *testing.T, l *lab.Lab, node *lab.Node) {
	t.Helper()
	l.Await("the teardown", func() bool { sweepIfIdle(l); return !recordOf(t, node).Teardown.IsZero() })
}

func TestTeardownIsCheckedAgainBeforeAResumedDrainOverridesABudget(t *testing.T) {
	t.Parallel()
	for _, latency := range []time.Duration{0, time.Second} {
		t.Run("AWS answers in "+latency.String(), func(t *testing.T) {
			l := deploy(t, lab.Options{})
			l.LoseWatcher()
			l.AddGroup("workers")
			node := l.AddNode(lab.NodeSpec{Group: "workers"})
			l.Run(quorum(node))
			l.Cloud.ScaleIn(node.ID)
			awaitTeardown(t, l, node)
			l.AwaitIdle(1)
			l.AddNode(lab.NodeSpec{})
			age(t, l, node, 5*time.Minute)
			l.Cloud.SetDelay(latency)

			sweepOnce(t, l)

			wantFates(t, node, fates{"": 3})
		})
	}
}

func TestNodeThatTurnsUpBetweenTwoSweepsEndsATeardown(t *testing.T) {
	l := deploy(t, lab.Options{})
	l.LoseWatcher()
	l.AddGroup("workers")
	node := l.AddNode(lab.NodeSpec{Group: "workers"})
	pods := quorum(node)
	pods.Stop = 25 * time.Second
	l.Run(pods)
	l.Cloud.ScaleIn(node.ID)
	awaitTeardown(t, l, node)
	l.AwaitIdle(1)
	age(t, l, node, 5*time.Minute)
	sweepOnce(t, l) // It parks while the first pod stops.
	l.AddNode(lab.NodeSpec{})
	l.Await("the first pod to go", func() bool { return node.Fates()[kube.Clean] == 1 })
	time.Sleep(2 * time.Second) // For it to leave the API.

	sweepOnce(t, l)

	if n := len(l.Logged("pod overridden")); n != 1 {
		t.Errorf("%d pods were overridden, want only the one before the node came", n)
	}
}

func TestTeardownIsCalledOffThoughAnotherLookUpFails(t *testing.T) {
	l := deploy(t, lab.Options{Parameters: parameters{"TeardownDeadline": "45s"}})
	l.LoseWatcher()
	l.AddGroup("workers")
	node := l.AddNode(lab.NodeSpec{Group: "workers", Spot: true})
	l.Run(quorum(node))
	l.Cloud.ScaleIn(node.ID)
	awaitTeardown(t, l, node)
	l.Cloud.Inject(cloud.Fault{Action: "ec2:DescribeSpot*", Kind: cloud.Throttle})

	l.AddNode(lab.NodeSpec{})

	l.AwaitIdle(1)
	wantFates(t, node, fates{"": 3})
}

func TestOverdueRetirementHidesNoFirmDeadline(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Run(blocked("db", node))
	scheduleFor(l, "instance-retirement", time.Now().Add(-5*time.Second), node)
	awaitBlocked(l)

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 30*time.Second)

	l.Await("the pod's end", func() bool { return node.Fates()[""] == 0 })
	wantFates(t, node, fates{kube.Clean: 1})
}

func TestRunningDrainFollowsTheExtensionOfItsCapacityBlock(t *testing.T) {
	l := deploy(t, lab.Options{})
	block := l.Cloud.AddCapacityBlock(cloud.CapacityBlock{End: time.Now().Add(day)})
	node := l.AddNode(lab.NodeSpec{CapacityBlock: block})
	l.Run(blocked("db", node))
	end := time.Now().Add(30*time.Minute + 55*time.Second)
	l.Cloud.ExtendCapacityBlock(block, end)
	l.Function.Send([]byte(sweepEvent), "")
	awaitBlocked(l)

	l.Cloud.ExtendCapacityBlock(block, end.Add(day))

	awaitAnswer(l, node)
	wantFates(t, node, fates{"": 1})
}

func TestLateResumeEventBringsBackNoCancelledNotice(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	event := scheduleFor(l, "system-reboot", time.Now().Add(30*time.Minute), node)
	awaitHandled(l)
	resume, _ := json.Marshal(notice.Handover(node.ID, recordOf(t, node).Notices))
	l.Cloud.CancelMaintenance(event)
	awaitMarks(l, node, "")
	occupy(l.Cluster, quick, node)

	l.Invoke(string(resume))

	wantMarks(t, node, "")
	wantFates(t, node, fates{"": 1})
}

func TestSpotNodeStaysCordonedWhenItsRecordIsRemoved(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)
	awaitOutcome(l, node, report.Drained)
	patchNode(t, l, node, `{"metadata":{"annotations":{"lastcall/record":null}}}`)

	sweepOnce(t, l)

	wantMarks(t, node, "cordon excluded record spot-itn")
}

func TestSpotDrainGoesOnWhenSomeoneCleansTheNode(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Run(blocked("db", node))
	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 45*time.Second)
	awaitBlocked(l)
	l.StartSweep(5 * time.Second)

	patchNode(t, l, node, `{"metadata":{"annotations":{"lastcall/record":null},"labels":{"lastcall/instance":null,"`+
		corev1.LabelNodeExcludeBalancers+`":null}},"spec":{"unschedulable":false,"taints":null}}`)

	l.Await("the pod's end", func() bool { return node.Fates()[""] == 0 })
	wantFates(t, node, fates{kube.Clean: 1})
}

func TestOlderPodThatIsBoundAfterTheDrainOpensItAgain(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "waiting", Kind: kube.BarePods, Stop: quick, NoWait: true, EditPod: func(p *corev1.PodTemplateSpec) { p.Spec.SchedulerName = "batch" }})
	time.Sleep(2 * time.Second) // Creation times have whole seconds.
	scheduleFor(l, "system-reboot", time.Now().Add(30*time.Minute), node)
	awaitOutcome(l, node, report.Drained)
	binding := &corev1.Binding{Name: "waiting-0", Target: corev1.ObjectReference{Kind: "Node", Name: node.Name}}
	if err := l.Client.CoreV1().Pods(l.Namespace).Bind(t.Context(), binding, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	l.Await("the pod to run", func() bool { return node.Fates()[""] == 1 })

	sweepOnce(t, l)
	sweepOnce(t, l)

	wantFates(t, node, fates{kube.Clean: 1})
}

func TestMaintenanceIsDrainedWhereOnlyACordonIsAdmitted(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	occupy(l.Cluster, quick, node)
	withPolicy(t, l, onlyCordons)

	scheduleFor(l, "system-reboot", time.Now().Add(30*time.Minute), node)

	l.Await("an answer", func() bool { return slices.ContainsFunc(l.Function.Invocations(), hasEnded) })
	wantFates(t, node, fates{kube.Clean: 1})
}

func hasEnded(in lambda.Invocation) bool { return !in.Ended.IsZero() }

func TestBareCordonGoesWithItsNotice(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	withPolicy(t, l, onlyCordons)
	event := scheduleFor(l, "instance-retirement", time.Now().Add(20*time.Hour), node)
	awaitHandled(l)
	wantMarks(t, node, "cordon")

	l.Cloud.CancelMaintenance(event)

	awaitHandled(l)
	sweepOnce(t, l)
	wantMarks(t, node, "")
}

func TestSweepsDoNotPileUpWhereNoRecordIsAdmitted(t *testing.T) {
	l, node := start(t, lab.Options{Timeout: 10 * time.Second}, lab.NodeSpec{}, cloud.Hook{Name: "lastcall", Heartbeat: 2 * time.Minute})
	l.Run(blocked("db", node))
	withPolicy(t, l, onlyCordons)
	l.Cloud.ScaleIn(node.ID)
	awaitBlocked(l)

	for range 4 {
		sweepOnce(t, l)
	}

	time.Sleep(12 * time.Second) // For a chain that gives way to have ended.
	most := 0
	for range 20 {
		most = max(most, len(slices.DeleteFunc(l.Function.Invocations(), hasEnded)))
		time.Sleep(quick)
	}
	if most > 2 {
		t.Errorf("%d invocations drain one node", most)
	}
}
