package shim

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"lastcall/internal/shim/wire"
)

type report = wire.Report[time.Time]

// identity is the same for two readings of one notice, whose time can drift.
func identity(r report) report {
	r.Time = time.Time{}
	return r
}

// A decoder turns an answer of IMDS into the notices that now stand. The body
// is empty when IMDS has nothing at the path.
type decoder func(body []byte) ([]report, error)

// A monitor watches one path.
type monitor struct {
	name     string // As in NTH's logs and metrics.
	path     string
	interval time.Duration
	decode   decoder
}

func (s Settings) monitors() []monitor {
	// Half a second costs a notice a quarter of a second at the median.
	const pollInterval = 500 * time.Millisecond
	var all []monitor
	if s.Spot {
		all = append(all, monitor{"SPOT_ITN_MONITOR", "spot/instance-action", pollInterval, decodeSpot})
	}
	if s.Rebalance || s.RebalanceDraining {
		all = append(all, monitor{"REBALANCE_RECOMMENDATION_MONITOR", "events/recommendations/rebalance", pollInterval, decodeRebalance})
	}
	if s.Lifecycle {
		all = append(all, monitor{"ASG_LIFECYCLE_MONITOR", "autoscaling/target-lifecycle-state", pollInterval, lifecycleDecoder()})
	}
	if s.Maintenance {
		all = append(all, monitor{"SCHEDULED_EVENT_MONITOR", "events/maintenance/scheduled", 2 * time.Second, maintenanceDecoder()})
	}
	return all
}

func decodeSpot(body []byte) ([]report, error) {
	if len(body) == 0 {
		return nil, nil
	}
	var notice struct {
		Action string
		Time   time.Time
	}
	if err := json.Unmarshal(body, &notice); err != nil {
		return nil, err
	}
	if !slices.Contains([]string{"terminate", "stop", "hibernate"}, notice.Action) || notice.Time.IsZero() {
		return nil, fmt.Errorf("no known action with a time in %.200q", body)
	}
	return []report{{Kind: "spot", Action: notice.Action, Time: notice.Time}}, nil
}

func decodeRebalance(body []byte) ([]report, error) {
	if len(body) == 0 {
		return nil, nil
	}
	var notice struct{ NoticeTime time.Time }
	if err := json.Unmarshal(body, &notice); err != nil {
		return nil, err
	}
	if notice.NoticeTime.IsZero() {
		return nil, fmt.Errorf("no noticeTime in %.200q", body)
	}
	return []report{{Kind: "rebalance", Time: notice.NoticeTime}}, nil
}

// lifecycleDecoder remembers having been in service, because an instance that
// starts in a warm pool has the same target as one that is going back to it.
func lifecycleDecoder() decoder {
	served := false
	return func(body []byte) ([]report, error) {
		state := strings.TrimSpace(string(body))
		switch state {
		case "", "Detached", "Standby":
			return nil, nil
		case "InService":
			served = true
			return nil, nil
		case "Warmed:Hibernated", "Warmed:Running", "Warmed:Stopped", "Warmed:Terminated":
			if !served {
				return nil, nil
			}
		case "Terminated":
		default:
			return nil, fmt.Errorf("unknown state %.200q", state)
		}
		return []report{{Kind: "lifecycle", State: state}}, nil
	}
}

// maintenanceDecoder remembers the active events, because one can leave the
// list without ever being shown as canceled or completed.
func maintenanceDecoder() decoder {
	known := map[string]report{}
	return func(body []byte) ([]report, error) {
		listed, err := decodeMaintenance(body)
		if err != nil {
			return nil, err
		}
		for id, r := range known {
			if r.State == "active" {
				r.State = "completed"
				if time.Now().Before(r.NotBefore) {
					r.State = "canceled"
				}
				known[id] = r
			}
		}
		for _, r := range listed {
			known[r.ID] = r
		}
		return slices.Collect(maps.Values(known)), nil
	}
}

const maxEvents = 32

func decodeMaintenance(body []byte) ([]report, error) {
	if len(body) == 0 {
		return nil, nil
	}
	var events []struct {
		EventID, Code, State string
		NotBefore, NotAfter  maintenanceTime
	}
	if err := json.Unmarshal(body, &events); err != nil {
		return nil, err
	}
	if len(events) > maxEvents {
		return nil, fmt.Errorf("%d events, and the limit is %d", len(events), maxEvents)
	}
	var reports []report
	for _, e := range events {
		if e.EventID == "" || e.Code == "" || e.NotBefore.IsZero() || !slices.Contains([]string{"active", "canceled", "completed"}, e.State) {
			return nil, fmt.Errorf("event %.100q lacks an ID, a code, a start or a known state", e.EventID)
		}
		r := report{Kind: "maintenance", ID: e.EventID, Code: e.Code, State: e.State, NotBefore: e.NotBefore.Time}
		if !e.NotAfter.IsZero() {
			r.NotAfter = e.NotAfter.Format(time.RFC3339Nano)
		}
		reports = append(reports, r)
	}
	return reports, nil
}

type maintenanceTime struct{ time.Time }

func (t *maintenanceTime) UnmarshalJSON(quoted []byte) error {
	var text string
	err := json.Unmarshal(quoted, &text)
	if text != "" {
		t.Time, err = time.Parse("2 Jan 2006 15:04:05 GMT", text)
	}
	return err
}
