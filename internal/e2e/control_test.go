package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/report"
)

func tagCluster(l *lab.Lab, name string, tags map[string]string) {
	l.Cloud.UpdateCluster(name, func(c *cloud.Cluster) { c.Tags = tags })
}

func TestPauseHoldsARunningDrainUntilItsMarkGoes(t *testing.T) {
	t.Parallel()
	for name, pause := range map[string]func(*testing.T, *lab.Lab, *lab.Node, string){
		"node": func(t *testing.T, l *lab.Lab, node *lab.Node, value string) {
			patchNode(t, l, node, `{"metadata":{"annotations":{"lastcall/pause":"`+value+`"}}}`)
		},
		"group": func(_ *testing.T, l *lab.Lab, _ *lab.Node, value string) {
			l.Cloud.UpdateGroup("workers", func(g *cloud.Group) { g.Tags["lastcall:pause"] = value })
		},
		"cluster": func(_ *testing.T, l *lab.Lab, _ *lab.Node, value string) {
			tagCluster(l, l.Name, map[string]string{"lastcall:pause": value})
		},
	} {
		t.Run(name, func(t *testing.T) {
			l, node := start(t, lab.Options{}, lab.NodeSpec{})
			l.Run(blocked("db", node))
			l.Cloud.ScaleIn(node.ID)
			awaitBlocked(l)

			pause(t, l, node, "true")
			awaitLogged(l, "pod blocked", "the drain is paused")
			unblock(t, l, "db")
			l.Await("the record to say so", func() bool { r := recordOf(t, node); return r.Paused && strings.Contains(r.Waiting, "paused") })
			wantFates(t, node, fates{"": 1})
			wantWaiting(t, l, node)

			pause(t, l, node, "false")
			wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
		})
	}
}

func TestPausedPodIsStillToldAtItsLastCall(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true, Tags: map[string]string{"lastcall:pause": "true"}})
	l.Run(kube.Workload{Name: "job", Kind: kube.BarePods, On: node.Name, Stop: quick, Grace: 10 * time.Second})

	lastCall := l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 35*time.Second).Add(-20 * time.Second)

	if awaitFinish(l, node); node.Pods()[0].Told.Before(lastCall) || node.Pods()[0].Fate != kube.Clean {
		t.Errorf("with the last call at %v: %+v", lastCall, node.Pods())
	}
}

func TestForgottenPauseRaisesTheAlarmAndSendsOneMessage(t *testing.T) {
	rc := receive(t, func(int, http.ResponseWriter, *http.Request) {})
	options := lab.Options{Parameters: parameters{"Pause": "true", "ParkAfter": "1s", "WebhookURL": rc.url, "WebhookTemplate": "{{ .Stage }}: {{ .Reason }}"}}
	l, node := start(t, options, lab.NodeSpec{})
	l.LoseWatcher()
	l.Cloud.ScaleIn(node.ID)
	awaitOutcome(l, node, report.Parked)

	age(t, l, node, 15*time.Minute)
	l.Await("the alarm, twice", func() bool {
		sweepOnce(t, l)
		return emitted(t, l)["BlockedDrains Function="+l.Stack.Function.Name] > 1
	})

	if posts := fmt.Sprint(rc.posts()); strings.Count(posts, "blocked: ") != 1 || !strings.Contains(posts, "paused") {
		t.Errorf("the posts are %s", posts)
	}
	wantWaiting(t, l, node)
}

func TestOptionalDrainHoldsBackAsFarAsItsDateAllows(t *testing.T) {
	t.Parallel()
	closed := time.Now().UTC().Add(72*time.Hour).Format("Mon") + " 00:00-24:00"
	for reason, hold := range map[string]func(*cloud.Cluster){
		"zonal shift": func(c *cloud.Cluster) { c.ZonalShift = "APPLIED" },
		"DrainWindow": func(c *cloud.Cluster) { c.Tags = map[string]string{"lastcall:drain-window": closed} },
	} {
		t.Run(reason, func(t *testing.T) {
			l, node := start(t, lab.Options{Parameters: parameters{"ParkAfter": "1s"}}, lab.NodeSpec{})
			l.Cloud.UpdateCluster(l.Name, hold)
			occupy(l.Cluster, quick, node)
			date := time.Now().Add(40 * time.Minute)

			event := scheduleFor(l, "system-reboot", date, node)

			if r := awaitOutcome(l, node, report.Parked); !strings.Contains(r.Reason, reason) {
				t.Errorf("got %+v", r)
			}
			wantMarks(t, node, "record")
			dropEvents(l)
			l.Cloud.MoveMaintenance(event, date.Add(-21*time.Minute), time.Time{})
			age(t, l, node, 21*time.Minute)
			sweepUntil(t, l, node, drainedForMaintenance)
		})
	}
}

func TestTagsLetOneClusterGoLiveWhileTheOtherIsADryRun(t *testing.T) {
	t.Parallel()
	for _, stack := range []string{"true", "false"} {
		t.Run("DryRun="+stack, func(t *testing.T) {
			l := deploy(t, lab.Options{Cluster: "prod", Parameters: parameters{"DryRun": stack}})
			staging := l.AddCluster("staging")
			tagCluster(l, "prod", map[string]string{"lastcall:dry-run": "false"})
			tagCluster(l, "staging", map[string]string{"lastcall:dry-run": "true"})
			l.AddGroup("workers")
			live, dry := l.AddNode(lab.NodeSpec{Group: "workers"}), staging.AddNode(lab.NodeSpec{Spot: true})
			occupy(l.Cluster, quick, live)

			l.Cloud.ScaleIn(live.ID)
			reclaim(l, dry)

			wantGoneBefore(t, live, awaitCompleted(t, live).Ended)
			awaitOutcome(l, dry, report.Planned)
			wantMarks(t, dry, "")
		})
	}
}

func TestPlanAndCheckShowWhereSettingsComeFromAndWhichAreBad(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Tags: map[string]string{"lastcall:volume-wait": "1s", "lastcall:balancer-wait": "soon"}})
	tagCluster(l, l.Name, map[string]string{"lastcall:volume-wait": "3s", "lastcall:job-wait": "3s", "lastcall:balancer-wait": "3s"})
	l.Cloud.UpdateGroup("workers", func(g *cloud.Group) { g.Tags["lastcall:job-wait"] = "2s" })
	l.Run(kube.Workload{Name: "web", On: node.Name, Stop: quick, Annotations: map[string]string{"lastcall/budget-patience": "1s"}})

	l.Invoke(`{"lastcall":"plan","instance":"` + node.ID + `"}`)
	runCheck(t, l, fullCheck)
	l.Cloud.ScaleIn(node.ID)

	s := awaitOutcome(l, node, report.Planned).Settings
	if got, want := fmt.Sprint(s["VolumeWait"], s["JobWait"], s["BalancerWait"], s["Pause"]), "{1s instance "+node.ID+"} {2s group workers} {3s cluster demo} {false stack}"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	result, findings := fmt.Sprint(awaitOutcome(l, node, report.Drained).Overrides), fmt.Sprint(l.Logged("check finding"))
	for _, key := range []string{"lastcall:balancer-wait", "lastcall/budget-patience"} {
		if !strings.Contains(result, key) || !strings.Contains(findings, key) {
			t.Errorf("%s is not named in both %s and %s", key, result, findings)
		}
	}
}

func TestSummarySaysHowLongEachWorkloadWasDown(t *testing.T) {
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	l.Run(kube.Workload{Name: "db", Kind: kube.StatefulSet, On: node.Name, Start: 3 * time.Second, Stop: quick}, kube.Workload{Name: "web", On: node.Name, Stop: quick})

	reclaim(l, node)

	w := awaitOutcome(l, node, report.Drained).Pods.Workloads
	if len(w) != 2 || w[0].Name != l.Namespace+"/Deployment/web" || w[0].Down != 0 || w[1].Down < 2 || w[1].StillDown {
		t.Errorf("got %+v", w)
	}
	if line := l.Logged("drain finished")[0]; line.Field("zone") == "" || line.Field("instance-type") == "" || !strings.Contains(line.Text, "down-seconds") {
		t.Errorf("the summary is %s", line.Text)
	}
}
