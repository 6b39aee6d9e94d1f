package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab"
	"lastcall/internal/lab/cloud"
	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
	"lastcall/internal/report"
)

func fromInvocation(id string) func(lambda.Line) bool {
	return func(line lambda.Line) bool { return line.Field("request-id") == id }
}

func decode[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

func TestLogsHaveOneSummaryLineInEitherFormat(t *testing.T) {
	t.Parallel()
	for version, names := range map[string]map[string]any{
		"1": {"kind": "SQS_TERMINATE", "monitor": nil},
		"2": {"kind": "ASG_LIFECYCLE", "monitor": "SQS_MONITOR"},
	} {
		t.Run("version "+version, func(t *testing.T) {
			l, node := start(t, lab.Options{Parameters: parameters{"LogFormatVersion": version, "EmitMetrics": "false"}, Transition: lingering}, lab.NodeSpec{})
			occupy(l.Cluster, quick, node)

			l.Cloud.ScaleIn(node.ID)

			awaitHandled(l)
			if wantOneDrain(t, l, node); t.Failed() {
				return
			}
			summary := l.Logged("drain finished")[0]
			want := map[string]any{
				"level": "info", "request-id": l.Function.Invocations()[0].ID, "instance-id": node.ID, "node-name": node.Name,
				"provider-id": node.Object().Spec.ProviderID, "cluster": l.Name, "group": "workers",
				"outcome": "drained", "evicted": 1.0, "overridden": 0.0, "left-behind": 0.0,
			}
			maps.Copy(want, names)
			for key, value := range want {
				if summary.Fields[key] != value {
					t.Errorf("%s is %v, want %v", key, summary.Fields[key], value)
				}
			}
			for _, key := range []string{"cordon-seconds", "drain-seconds", "slack-seconds"} {
				if seconds, _ := summary.Fields[key].(float64); seconds <= 0 {
					t.Errorf("%s is %v", key, summary.Fields[key])
				}
			}
			for _, line := range l.Function.Logs() {
				if line.Field("time") == "" || line.Field("message") == "" || line.Field("event-id") == "" || line.Field("level") == "debug" {
					t.Errorf("a line is %s", line.Text)
				}
			}
		})
	}
}

type subsegment struct {
	ID, Name    string
	Parent      string `json:"parent_id"`
	Annotations map[string]string
}

func TestTraceOfAFullNodeHasEveryStepAndFitsTheDaemonsPackets(t *testing.T) {
	const pods, largestPacket = 110, 64_000
	l, node := start(t, lab.Options{Patience: 2 * time.Minute}, lab.NodeSpec{})
	critical := func(pod *corev1.PodTemplateSpec) { pod.Spec.PriorityClassName = "system-cluster-critical" }
	l.Run(
		kube.Workload{Name: "job", Kind: kube.BarePods, Replicas: pods - 1, On: node.Name},
		kube.Workload{Name: "dns", Kind: kube.BarePods, On: node.Name, EditPod: critical},
	)

	l.Cloud.ScaleIn(node.ID)

	awaitCompleted(t, node)
	want := map[string]string{"instance": node.ID, "node": node.Name, "cluster": l.Name, "kind": "terminate", "outcome": "drained"}
	byID := map[string]subsegment{}
	l.Await("the instance's subsegment", func() (found bool) {
		for _, document := range l.Function.Segments()[len(byID):] {
			if len(document) > largestPacket {
				t.Errorf("a document has %d bytes", len(document))
			}
			s := decode[subsegment](t, document)
			byID[s.ID], found = s, found || maps.Equal(s.Annotations, want)
		}
		return found
	})
	nested := map[string]int{}
	for _, s := range byID {
		nested[byID[s.Parent].Name+" > "+s.Name]++
	}
	for _, path := range []string{
		"instance > look up", "look up > EC2", "instance > find node", "find node > Kubernetes", "instance > cordon", "cordon > Kubernetes",
		"instance > evict workloads", "evict workloads > Kubernetes", "instance > evict critical pods", "evict critical pods > Kubernetes",
		"instance > wait for volumes", "instance > wait for load balancers", "instance > complete hook", "complete hook > Auto Scaling",
	} {
		if nested[path] == 0 {
			t.Errorf("the trace lacks %q: %v", path, nested)
		}
	}
}

// emitted checks each line of Embedded Metric Format, and sums up the values by
// "metric dimension=value...".
func emitted(t *testing.T, l *lab.Lab) map[string]float64 {
	t.Helper()
	type directive struct {
		Namespace  string
		Dimensions [][]string
		Metrics    []struct{ Name, Unit string }
	}
	sums := map[string]float64{}
	for _, line := range l.Function.Logs() {
		if line.Fields["_aws"] == nil {
			continue
		}
		head := decode[struct {
			AWS struct {
				Timestamp         int64
				CloudWatchMetrics []directive
			} `json:"_aws"`
		}](t, []byte(line.Text)).AWS
		if time.Since(time.UnixMilli(head.Timestamp)).Abs() > time.Hour || len(head.CloudWatchMetrics) != 1 {
			t.Fatalf("bad metadata in %s", line.Text)
		}
		d := head.CloudWatchMetrics[0]
		for _, metric := range d.Metrics {
			value, isNumber := line.Fields[metric.Name].(float64)
			if !isNumber || d.Namespace != "Lastcall" || metric.Unit != "Count" && metric.Unit != "Seconds" {
				t.Fatalf("bad metric %s in %s", metric.Name, line.Text)
			}
			for _, set := range d.Dimensions {
				series := metric.Name
				for _, name := range set {
					if line.Field(name) == "" || !slices.Contains([]string{"Function", "node_action", "node_status", "event_error_where"}, name) {
						t.Fatalf("bad dimension %s in %s", name, line.Text)
					}
					series += " " + name + "=" + line.Field(name)
				}
				sums[series] += value
			}
		}
	}
	return sums
}

// watched lists the function's own metrics in the stack's alarms and dashboard,
// spelt as by emitted.
func watched(t *testing.T, l *lab.Lab) (alarms, graphs []string) {
	t.Helper()
	type metric struct {
		Namespace, MetricName string
		Dimensions            []struct{ Name, Value string }
	}
	type dashboard struct {
		Widgets []struct{ Properties struct{ Metrics [][]any } }
	}
	for _, resource := range l.Stack.Resources {
		p := decode[struct {
			metric
			DashboardBody string
			Metrics       []struct{ MetricStat struct{ Metric metric } }
		}](t, resource.Properties)
		if len(p.Metrics) > 0 {
			p.metric = p.Metrics[0].MetricStat.Metric
		}
		if p.Namespace == "Lastcall" {
			series := p.MetricName
			for _, d := range p.Dimensions {
				series += " " + d.Name + "=" + d.Value
			}
			alarms = append(alarms, series)
		}
		if p.DashboardBody == "" {
			continue
		}
		for _, widget := range decode[dashboard](t, []byte(p.DashboardBody)).Widgets {
			var above []any
			for _, row := range widget.Properties.Metrics {
				for i := range row {
					if row[i] == "." {
						row[i] = above[i]
					}
				}
				if above = row; row[0] == "Lastcall" {
					graphs = append(graphs, fmt.Sprintf("%s %s=%s", row[1:]...))
				}
			}
		}
	}
	return alarms, graphs
}

func TestEveryMetricThatTheStackWatchesIsEmitted(t *testing.T) {
	l, stuck := start(t, lab.Options{Parameters: parameters{"ParkAfter": "5s", "DeleteLocalData": "false"}, Transition: lingering}, lab.NodeSpec{})
	l.LoseWatcher()
	spot, dying := l.AddNode(lab.NodeSpec{Spot: true}), l.AddNode(lab.NodeSpec{})
	l.Run(blocked("db", stuck), blocked("queue", dying), kube.Workload{Name: "cache", Kind: kube.BarePods, On: spot.Name, EditPod: withLocalData})
	occupy(l.Cluster, quick, spot)
	of := func(metric string) string { return metric + " Function=" + l.Stack.Function.Name }

	l.Cloud.ScaleIn(stuck.ID)
	l.Cloud.InterruptSpot(spot.ID, cloud.SpotTerminate, 0)
	l.Cloud.TerminateInstance(dying.ID)
	l.Invoke(`{}`)
	if awaitHandled(l); emitted(t, l)[of("BlockedDrains")] > 0 {
		t.Error("a young drain raised the alarm")
	}
	age(t, l, stuck, 15*time.Minute)
	l.Await("the alarm for a blocked drain", func() bool {
		sweepOnce(t, l)
		return emitted(t, l)[of("BlockedDrains")] > 0
	})
	l.Cloud.UpdateCluster(l.Name, func(c *cloud.Cluster) { c.Access = nil })
	sweepOnce(t, l)
	l.Invoke(`{"lastcall":"check","scheduled":true}`)

	sums := emitted(t, l)
	alarms, graphs := watched(t, l)
	if len(alarms) == 0 || len(graphs) == 0 {
		t.Fatalf("the stack watches %v and %v", alarms, graphs)
	}
	for _, series := range append(alarms, graphs...) {
		if sums[series] <= 0 {
			t.Errorf("%q is not among %v", series, sums)
		}
	}
	for _, series := range []string{
		of("PodsEvicted"), of("PodsOverridden"), of("PodsLeftBehind"),
		of("actions_total") + " node_action=cordon-and-drain node_status=success",
		of("actions_total") + " node_action=cordon-and-drain node_status=error",
	} {
		if sums[series] != 1 {
			t.Errorf("%q is %v, want 1", series, sums[series])
		}
	}
}

// kubeEvents returns Lastcall's Kubernetes Events about an object, by reason.
func kubeEvents(t *testing.T, l *lab.Lab, namespace, name string) map[string]corev1.Event {
	t.Helper()
	list, err := l.Client.CoreV1().Events(namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "source=lastcall,involvedObject.name=" + name})
	if err != nil {
		t.Fatal(err)
	}
	byReason := map[string]corev1.Event{}
	for _, event := range list.Items {
		byReason[event.Reason] = event
	}
	return byReason
}

func TestKubernetesEventsTellTheDrainAndNameTheBudget(t *testing.T) {
	options := lab.Options{Parameters: parameters{"KubernetesEventsExtraAnnotations": "team=platform", "ParkAfter": "5m"}, Transition: lingering}
	l, node := start(t, options, lab.NodeSpec{})
	l.Run(blocked("ledger", node))
	pod := node.Pods()[0].Name

	l.Cloud.ScaleIn(node.ID)

	l.Await("an Event while the pod is blocked", func() bool { return len(kubeEvents(t, l, l.Namespace, pod)) > 0 })
	unblock(t, l, "ledger")
	awaitOutcome(l, node, report.Drained)
	onPod, onNode := kubeEvents(t, l, l.Namespace, pod), kubeEvents(t, l, "default", node.Name)
	if e := onPod["PodEvictionBlocked"]; e.Type != corev1.EventTypeWarning || !strings.Contains(e.Message, "ledger") {
		t.Errorf("the blocked pod's Event is %v", e)
	}
	if a := onPod["PodEviction"].Annotations; a["node"] != node.Name || a["app"] != "ledger" || a["team"] != "platform" {
		t.Errorf("the eviction's Event has %v", a)
	}
	for _, reason := range []string{"ASGLifecycle", "PreDrain", "CordonAndDrain", "PostDrain"} {
		if a := onNode[reason].Annotations; a["instance-id"] != node.ID || a["account-id"] != l.Cloud.Account() || a["team"] != "platform" {
			t.Errorf("the Event %s has %v", reason, a)
		}
	}
}

func TestKubernetesEventsGiveWayOnABusyServer(t *testing.T) {
	const slow = 400 * time.Millisecond
	l, node := start(t, lab.Options{}, lab.NodeSpec{Spot: true})
	occupy(l.Cluster, quick, node)
	l.Proxy.Inject(kube.Fault{Resource: "events", Delay: slow, Times: 1})

	l.Cloud.InterruptSpot(node.ID, cloud.SpotTerminate, 0)

	awaitOutcome(l, node, report.Drained)
	posts := slices.DeleteFunc(l.Proxy.Requests(), func(r kube.Request) bool { return r.Resource != "events" })
	if onNode := kubeEvents(t, l, "default", node.Name); len(onNode) != 3 {
		t.Fatalf("the node's Events are %v", onNode)
	}
	// A drain that lasts begins to post on its way, and its end cuts that pause short.
	if gap := posts[1].Time.Sub(posts[0].Time); gap < 5*slow && results(l, node)[0].Times.Total < 10 {
		t.Errorf("the second Event came %v after a slow first", gap)
	}
}

// receiver takes webhooks.
type receiver struct {
	url    string
	mu     sync.Mutex
	bodies []string
}

// receive serves a receiver, which leaves its answer to each post to answer.
func receive(t *testing.T, answer func(post int, w http.ResponseWriter, r *http.Request)) *receiver {
	rc := &receiver{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		rc.mu.Lock()
		rc.bodies = append(rc.bodies, string(body))
		post := len(rc.bodies)
		rc.mu.Unlock()
		answer(post, w, r)
	}))
	t.Cleanup(server.Close)
	rc.url = server.URL + "/services/s3cr3t"
	return rc
}

func (rc *receiver) posts() []string {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	return slices.Clone(rc.bodies)
}

func TestFourEventsSendOneStartAndOneOutcome(t *testing.T) {
	rc := receive(t, func(int, http.ResponseWriter, *http.Request) {})
	template := "{{ .Stage | upper }} {{ .InstanceID }} {{ .NodeName }} {{ .Cluster }} {{ .Evicted }}"
	l, node := start(t, lab.Options{Parameters: parameters{"WebhookURL": rc.url, "WebhookTemplate": template}, Transition: lingering}, lab.NodeSpec{Spot: true})
	occupy(l.Cluster, 2*time.Second, node)
	dropEvents(l)

	events := fourEvents(l, node)
	l.Function.Send(events[1].JSON, "")
	l.Await("the eviction", func() bool { return !node.Pods()[0].Told.IsZero() })
	for _, e := range events {
		l.Invoke(string(e.JSON))
	}

	l.AwaitIdle(5)
	posts, about := rc.posts(), fmt.Sprintf(" %s %s %s ", node.ID, node.Name, l.Name)
	if slices.Sort(posts); !slices.Equal(posts, []string{"FINISHED" + about + "1", "STARTED" + about + "0"}) {
		t.Errorf("the posts are %q", posts)
	}
}

func TestHangingWebhookDelaysNoDrain(t *testing.T) {
	rc := receive(t, func(_ int, _ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	l, node := start(t, lab.Options{Parameters: parameters{"WebhookURL": rc.url}, Transition: lingering}, lab.NodeSpec{})
	occupy(l.Cluster, quick, node)

	l.Cloud.ScaleIn(node.ID)

	wantGoneBefore(t, node, awaitCompleted(t, node).Ended)
	if given := l.Logged("webhook not sent"); len(given) > 0 {
		t.Errorf("the drain waited for %s", given[0].Text)
	}
	if awaitOutcome(l, node, report.Drained); len(rc.posts()) < 2 || len(l.Logged("webhook not sent")) == 0 {
		t.Errorf("the failure was not retried and logged: %q", rc.posts())
	}
}

func TestWebhookURLComesFromSSMAndShowsNowhere(t *testing.T) {
	rc := receive(t, func(post int, w http.ResponseWriter, r *http.Request) {
		// The start is taken at its second try, and the outcome is refused.
		http.Error(w, r.Host+r.URL.Path, []int{http.StatusBadGateway, http.StatusOK, http.StatusNotFound}[min(post, 3)-1])
	})
	from := "arn:aws:ssm:us-east-1:123456789012:parameter/lastcall/webhook"
	l, node := start(t, lab.Options{Parameters: parameters{"WebhookURLFrom": from, "LogLevel": "debug"}, Transition: lingering}, lab.NodeSpec{})
	l.Cloud.PutParameter("/lastcall/webhook", rc.url)

	l.Cloud.ScaleIn(node.ID)

	awaitOutcome(l, node, report.Drained)
	if len(rc.posts()) != 3 || len(l.Logged("webhook not sent")) != 1 {
		t.Errorf("the posts are %q", rc.posts())
	}
	for _, post := range rc.posts() {
		if !strings.Contains(decode[struct{ Text string }](t, []byte(post)).Text, node.Name) {
			t.Errorf("the default body is %s", post)
		}
	}
	l.Await("the trace", func() bool { return strings.Contains(fmt.Sprintf("%s", l.Function.Segments()), `"outcome"`) })
	shown := fmt.Sprintf("%v %s %s", l.Function.Logs(), l.Function.Segments(), l.Function.Invocations()[0].Result)
	for secret := range strings.SplitSeq(strings.TrimPrefix(rc.url, "http://"), "/services/") {
		if strings.Contains(shown, secret) {
			t.Errorf("a log, trace or result shows %s", secret)
		}
	}
}
