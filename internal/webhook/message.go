package webhook

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/Masterminds/sprig/v3"
)

// Message is what a template sees. The embedded structs are NTH's, so its
// templates work unchanged.
type Message struct {
	InterruptionEvent
	NodeMetadata

	// Stage is "announced", "started", "blocked", "finished" or "undone".
	Stage                           string
	Cluster, Outcome, Reason        string
	Evicted, Overridden, LeftBehind int
	// Notes read "namespace/pod: fate, reason".
	Notes []string
}

// InterruptionEvent describes the notice.
type InterruptionEvent struct {
	EventID, Kind, Monitor, Description, State string
	AutoScalingGroupName, NodeName, ProviderID string
	InstanceID, InstanceType                   string
	NodeLabels                                 map[string]string
	Pods                                       []string
	StartTime, EndTime                         time.Time
	IsManaged, NodeProcessed, InProgress       bool
}

// NodeMetadata describes the machine.
type NodeMetadata struct {
	AccountId, InstanceID, InstanceType, InstanceLifeCycle string
	PublicHostname, PublicIP, LocalHostname, LocalIP       string
	AvailabilityZone, Region                               string
}

// InstanceID resolves which of the two embedded fields a template means.
func (m Message) InstanceID() string {
	return cmp.Or(m.InterruptionEvent.InstanceID, m.NodeMetadata.InstanceID)
}

// InstanceType resolves which of the two embedded fields a template means.
func (m Message) InstanceType() string {
	return cmp.Or(m.InterruptionEvent.InstanceType, m.NodeMetadata.InstanceType)
}

// render makes the body from a template, or the default body from none.
func render(text string, m Message) ([]byte, error) {
	if text == "" {
		return json.Marshal(map[string]string{"text": slackEscaper.Replace(m.defaultText())})
	}
	funcs := sprig.TxtFuncMap()
	// These could read the function's credentials, or send data elsewhere.
	for _, name := range []string{"env", "expandenv", "getHostByName"} {
		delete(funcs, name)
	}
	t, err := template.New("webhook").Funcs(funcs).Parse(text)
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	err = t.Execute(&body, m)
	return body.Bytes(), err
}

// Slack reads <...> as a link or a mention.
var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

const maxNotes = 10

func (m Message) defaultText() string {
	node := fmt.Sprintf("%s (%s) in %s", cmp.Or(m.NodeName, "a node"), m.InstanceID(), m.Cluster)
	var lines []string
	switch m.Stage {
	case "started":
		lines = []string{fmt.Sprintf("Lastcall is acting on %s for %s.", m.Kind, node), m.Description}
	case "finished":
		lines = []string{
			fmt.Sprintf("Lastcall has finished with %s for %s: %s.", m.Kind, node, m.Outcome),
			fmt.Sprintf("Pods: %d evicted, %d overridden, %d left behind.", m.Evicted, m.Overridden, m.LeftBehind),
		}
	case "undone":
		lines = []string{fmt.Sprintf("Lastcall has undone its changes to %s.", node)}
	default:
		lines = []string{fmt.Sprintf("Lastcall has notice of %s for %s.", m.Kind, node), m.Description}
	}
	if m.Reason != "" {
		lines = append(lines, "Reason: "+m.Reason)
	}
	for _, note := range m.Notes[:min(len(m.Notes), maxNotes)] {
		lines = append(lines, "• "+note)
	}
	if more := len(m.Notes) - maxNotes; more > 0 {
		lines = append(lines, fmt.Sprintf("… and %d more.", more))
	}
	lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" })
	return strings.Join(lines, "\n")
}
