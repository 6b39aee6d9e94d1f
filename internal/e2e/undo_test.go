package e2e

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registration "k8s.io/api/admissionregistration/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

func optOut(l *lab.Lab, node *lab.Node) {
	l.Cloud.UpdateInstance(node.ID, func(i *cloud.Instance) { i.Tags[lab.ManagedTag] = "false" })
}

// spoilNewPods keeps every pod that is created from now on from turning Ready.
func spoilNewPods(t *testing.T, l *lab.Lab) {
	t.Helper()
	patch := `[{"op":"add","path":"/metadata/annotations/` + strings.ReplaceAll(kube.StartAnnotation, "/", "~1") + `","value":"1h"}]`
	if _, err := l.Tenant.AddWebhook(t.Context(), kube.Webhook{
		Resource: "pods", Operations: []registration.OperationType{registration.Create}, Mutating: true,
		Handle: func(*admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse { return kube.Mutate(patch) },
	}); err != nil {
		t.Fatal(err)
	}
}

func TestOptingOutOfARunningDrainTakesBackMarksAndDetachedPods(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "1h"}}, lab.NodeSpec{})
	l.AllowReplacing()
	l.Run(kube.Workload{Name: "web", On: node.Name, Stop: quick, Annotations: optIn}, blocked("db", node))
	spoilNewPods(t, l)
	scheduleFor(l, "system-reboot", time.Now().Add(50*time.Minute), node)
	l.Await("the replacement", func() bool { return len(l.Pods("web")) == 2 })

	optOut(l, node)
	l.StartSweep(2 * time.Second)

	awaitOutcome(l, node, report.Restored)
	l.Await("the drain to stop", func() bool { return !l.Function.Invocations()[0].Ended.IsZero() })
	awaitMarks(l, node, "")
	awaitWhole(t, l, "web", 1)
	wantFates(t, node, fates{"": 2})
}

func TestOptingOutOfAParkedDrainTakesBackMarksAndLeavesTheHook(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "3s"}}, lab.NodeSpec{})
	l.Run(blocked("db", node))
	l.Cloud.ScaleIn(node.ID)
	wantParked(t, l, node)

	optOut(l, node)

	sweepUntil(t, l, node, "")
	awaitOutcome(l, node, report.Restored)
	wantWaiting(t, l, node)
	wantFates(t, node, fates{"": 1})
}

func TestMachineThatOptedOutWhileStoppedComesBackClean(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]bool{"by its event": false, "by the sweep": true} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{}, lab.NodeSpec{})
			l.Cloud.StopInstance(node.ID)
			awaitOutcome(l, node, report.OutOfService)
			awaitHandled(l)
			optOut(l, node)
			if lost {
				dropEvents(l)
				l.StartSweep(2 * time.Second)
			}

			l.Cloud.StartInstance(node.ID)

			awaitOutcome(l, node, report.Restored)
			wantMarks(t, node, "")
		})
	}
}

func TestMarksGoThoughTheirRecordCannotBeRead(t *testing.T) {
	t.Parallel()
	for name, record := range map[string]any{"removed": nil, "of a later version": `{"version":99}`} {
		t.Run(name, func(t *testing.T) {
			l := deploy(t, lab.Options{})
			nodes := l.AddNodes(3, lab.NodeSpec{})
			plain, cordoned, due := nodes[0], nodes[1], nodes[2]
			patchNode(t, l, cordoned, `{"spec":{"unschedulable":true}}`)
			event := scheduleFor(l, "system-reboot", time.Now().Add(30*time.Minute), plain, cordoned)
			scheduleFor(l, "system-reboot", time.Now().Add(30*time.Minute), due)
			awaitHandled(l)
			value, _ := json.Marshal(record)
			for _, node := range nodes {
				wantMarks(t, node, drainedForMaintenance)
				patchNode(t, l, node, `{"metadata":{"annotations":{"lastcall/record":`+string(value)+`}}}`)
			}
			dropEvents(l)

			l.Cloud.CancelMaintenance(event)

			sweepUntil(t, l, plain, "")
			sweepUntil(t, l, cordoned, "cordon")
			wantMarks(t, due, drainedForMaintenance)
		})
	}
}

func TestMarksThatOutlivedTheirRecordGoWithTheNotice(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	event := scheduleFor(l, "system-reboot", time.Now().Add(30*time.Minute), node)
	awaitHandled(l)
	patchNode(t, l, node, `{"metadata":{"annotations":{"lastcall/record":null}}}`)
	l.Await("a new record", func() bool { sweepOnce(t, l); return node.Object().Annotations["lastcall/record"] != "" })

	l.Cloud.CancelMaintenance(event)

	awaitHandled(l)
	wantMarks(t, node, "")
}

func TestFinishedDrainIsTakenUpAgainWhenOthersChangeTheNode(t *testing.T) {
	t.Parallel()
	for name, patch := range map[string]string{
		"a pod is bound to it":                `{}`,
		"it is uncordoned, and a pod arrives": `{"spec":{"unschedulable":false,"taints":null}}`,
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{}, lab.NodeSpec{})
			l.Cloud.InterruptReservation(node.ID, 0)
			awaitOutcome(l, node, report.Drained)

			patchNode(t, l, node, patch)
			occupy(l.Cluster, quick, node)
			l.StartSweep(2 * time.Second)

			l.Await("the pod's end", func() bool { return node.Fates()[""] == 0 })
			wantFates(t, node, fates{kube.Clean: 1})
			wantMarks(t, node, "cordon excluded record spot-itn")
		})
	}
}
