package report

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"lastcall/internal/notice"
	"lastcall/internal/nth"
)

// Metric is the name of a CloudWatch metric.
type Metric string

const (
	ClusterUnreachable Metric = "ClusterUnreachable"
	BlockedDrains      Metric = "BlockedDrains"
	OrphanedInstances  Metric = "OrphanedInstances"
	Sweeps             Metric = "Sweeps"
	CheckFailures      Metric = "CheckFailures"

	podsEvicted    Metric = "PodsEvicted"
	podsOverridden Metric = "PodsOverridden"
	podsLeftBehind Metric = "PodsLeftBehind"
	timeToCordon   Metric = "TimeToCordon"
	drainTime      Metric = "DrainTime"
	deadlineSlack  Metric = "DeadlineSlack"
	actionsTotal   Metric = "actions_total"
	errorsTotal    Metric = "events_error_total"
)

// Count adds to a metric.
func (r *Reporter) Count(m Metric, n int) { r.emit("Count", map[Metric]float64{m: float64(n)}, nil) }

func (r *Reporter) countAction(action string, ok bool) {
	status := "error"
	if ok {
		status = "success"
	}
	r.emit("Count", map[Metric]float64{actionsTotal: 1}, map[string]string{"node_action": action, "node_status": status})
}

func (r *Reporter) countError(n notice.Notice) {
	r.emit("Count", map[Metric]float64{errorsTotal: 1}, map[string]string{"event_error_where": nth.Monitor(n)})
}

// emit writes one line of Embedded Metric Format. Each value of a dimension is
// billed, so none may name a node.
func (r *Reporter) emit(unit string, values map[Metric]float64, dimensions map[string]string) {
	if !r.settings.EmitMetrics || len(values) == 0 {
		return
	}
	line := map[string]any{"Function": r.function}
	for name, value := range dimensions {
		line[name] = value
	}
	var metrics []map[string]any
	for name, value := range values {
		line[string(name)] = value
		metrics = append(metrics, map[string]any{"Name": name, "Unit": unit})
	}
	sets := [][]string{{"Function"}} // An alarm can watch only one whole set.
	if len(dimensions) > 0 {
		sets = append(sets, append([]string{"Function"}, slices.Sorted(maps.Keys(dimensions))...))
	}
	line["_aws"] = map[string]any{
		"Timestamp": time.Now().UnixMilli(),
		"CloudWatchMetrics": []any{map[string]any{
			"Namespace": "Lastcall", "Metrics": metrics, "Dimensions": sets,
		}},
	}
	_ = json.NewEncoder(r.out).Encode(line) // If stdout fails, there is nowhere to say so.
}
