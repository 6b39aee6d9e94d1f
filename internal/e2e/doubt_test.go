package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

const drainedForHook = "asg-lifecycle-termination cordon excluded record"

// healthEvent is a scheduled change in half an hour, of which EC2 knows nothing.
func healthEvent(l *lab.Lab, code string, instances ...string) string {
	var entities []map[string]string
	for _, id := range instances {
		entities = append(entities, map[string]string{"entityValue": id})
	}
	event, _ := json.Marshal(map[string]any{
		"id": "health", "source": "aws.health", "detail-type": "AWS Health Event", "time": time.Now(),
		"account": l.Cloud.Account(), "region": l.Cloud.Region(), "resources": instances,
		"detail": map[string]any{
			"eventArn": "arn:aws:health:us-east-1::event/EC2/" + code + "/1", "service": "EC2", "eventRegion": l.Cloud.Region(),
			"eventTypeCode": code, "eventTypeCategory": "scheduledChange", "statusCode": "upcoming", "affectedEntities": entities,
			"startTime": time.Now().Add(30 * time.Minute).UTC().Format(http.TimeFormat),
		},
	})
	return string(event)
}

func TestBudgetsPaceADrainPastItsRetirementDate(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	l.Run(kube.Workload{Name: "web", Replicas: 3, On: node.Name, Start: time.Second, Stop: quick, MaxUnavailable: "1"})

	scheduleFor(l, "instance-retirement", time.Now().Add(-5*time.Second), node)

	if r := awaitFinish(l, node); r.Outcome != report.Drained {
		t.Errorf("the result is %+v", r)
	}
	wantFates(t, node, fates{kube.Clean: 3})
	wantNoGap(t, l, "web", 2)
}

func TestBudgetsGiveWayTenMinutesPastARetirementDate(t *testing.T) {
	l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "3s"}}, lab.NodeSpec{})
	l.LoseWatcher()
	l.Run(quorum(node))
	date := time.Now().Add(-5 * time.Second)
	event := scheduleFor(l, "instance-retirement", date, node)
	wantParked(t, l, node)
	wantFates(t, node, fates{"": 3})

	dropEvents(l)
	age(t, l, node, 10*time.Minute)
	l.Cloud.MoveMaintenance(event, date.Add(-10*time.Minute), time.Time{})
	l.StartSweep(2 * time.Second)

	awaitOutcome(l, node, report.Forced)
	wantOneAtATime(t, node.Pods(), date)
}

func TestHealthEventOfAnUnknownCodeIsOnlyAnnounced(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{})
	occupy(l.Cluster, quick, node)

	if r := l.Invoke(healthEvent(l, "AWS_EC2_PLANNED_LIFECYCLE_EVENT", node.ID)); r["outcome"] != "announced" {
		t.Errorf("the result is %v", r)
	}

	sweepOnce(t, l)
	if node.Object().Spec.Unschedulable {
		t.Error("the node is cordoned")
	}
	wantFates(t, node, fates{"": 1})
}

func TestDrainOutlivesItsNodeObject(t *testing.T) {
	t.Parallel()
	for _, parked := range []bool{false, true} {
		for _, returns := range []bool{false, true} {
			t.Run(fmt.Sprintf("parked=%t,returns=%t", parked, returns), func(t *testing.T) {
				l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": map[bool]string{false: "1h", true: "3s"}[parked]}}, lab.NodeSpec{})
				l.Run(blocked("db", node))
				nodes, was := l.Client.CoreV1().Nodes(), node.Object()
				l.Cloud.ScaleIn(node.ID)
				if awaitBlocked(l); parked {
					wantParked(t, l, node)
				}

				if err := nodes.Delete(t.Context(), node.Name, metav1.DeleteOptions{}); err != nil {
					t.Fatal(err)
				}

				if parked {
					l.StartSweep(2 * time.Second)
					l.Await("a sweep to find the pod", func() bool {
						return len(l.Logged("pod blocked")) > 1 || l.Cloud.Actions(node.ID)[0].Outcome != cloud.Waiting
					})
				} else {
					time.Sleep(2 * time.Second) // For the drain to hear of it.
				}
				if wantWaiting(t, l, node); t.Failed() {
					return
				}
				if returns {
					again := &corev1.Node{Name: was.Name, Labels: was.Labels, Spec: was.Spec, Status: was.Status}
					if _, err := nodes.Create(t.Context(), again, metav1.CreateOptions{}); err != nil {
						t.Fatal(err)
					}
					awaitMarks(l, node, drainedForHook)
				}
				wantFates(t, node, fates{"": 1})
				unblock(t, l, "db")
				wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
			})
		}
	}
}

func TestRefusedBalancerLookUpHoldsTheHook(t *testing.T) {
	t.Parallel()
	const limit = 15 * time.Second
	begin := func(t *testing.T, wait time.Duration) (l *lab.Lab, node *lab.Node, lift func()) {
		l, node = start(t, lab.Options{Parameters: parameters{"BalancerWait": wait.String(), "ParkAfter": "1h"}}, lab.NodeSpec{})
		l.Cloud.AddBalancer(cloud.Balancer{Name: "ingress", Tags: l.Tags(), Targets: []string{node.ID}, Delay: time.Second})
		lift = l.Cloud.Inject(cloud.Fault{Action: "tag:*", Kind: cloud.Throttle})
		l.Cloud.ScaleIn(node.ID)
		return l, node, lift
	}
	t.Run("until the balancer lets go", func(t *testing.T) {
		l, node, lift := begin(t, time.Hour)
		l.Await("the look-up to fail", func() bool { return len(l.Logged("load balancers not looked up")) > 0 })

		lift()
		deregistered := time.Now()
		l.Cloud.Deregister(node.ID)

		if waited := awaitCompleted(t, node).Ended.Sub(deregistered); waited < time.Second {
			t.Errorf("the hook was completed %v into the deregistration", waited)
		}
	})
	t.Run("up to BalancerWait", func(t *testing.T) {
		_, node, _ := begin(t, limit)

		if action := awaitCompleted(t, node); action.Ended.Sub(action.Started) < limit-time.Second {
			t.Errorf("the hook was held for %v", action.Ended.Sub(action.Started))
		}
	})
}

func TestProviderIDSettlesWhichOfSeveralTaggedClustersIsMeant(t *testing.T) {
	t.Parallel()
	for name, give := range map[string]func(*lab.Lab, string){
		"spot":      func(l *lab.Lab, id string) { l.Cloud.InterruptSpot(id, cloud.SpotTerminate, 0) },
		"hook":      func(l *lab.Lab, id string) { l.Cloud.ScaleIn(id) },
		"lost hook": func(l *lab.Lab, id string) { dropEvents(l); l.Cloud.ScaleIn(id); l.StartSweep(2 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			// Both clusters are on one control plane, where only listings tell them apart.
			l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true, Name: fmt.Sprintf("shared-%x", name), Tags: map[string]string{
				"kubernetes.io/cluster/another": "shared", "kubernetes.io/cluster/bygone": "shared",
			}})
			l.AddCluster("another")
			occupy(l.Cluster, quick, node)

			give(l, node.ID)

			if r := awaitOutcome(l, node, report.Drained); r.Cluster != l.Name {
				t.Errorf("the result is %+v", r)
			}
			if wantFates(t, node, fates{kube.Clean: 1}); name != "spot" {
				wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
			}
		})
	}
}
