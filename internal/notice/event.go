package notice

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"lastcall/internal/operate/wire"
)

// MaxEventSize is the most that Lambda accepts for an asynchronous invocation.
const MaxEventSize = 1 << 20

// maxText bounds the text that an event can put on a Node or in a log line.
const maxText = 128

// Command is a request that names no notice from AWS.
type Command string

const (
	SweepCommand Command = "sweep"
	Check        Command = wire.CheckCommand
	Plan         Command = wire.PlanCommand
	Resume       Command = "resume"
	// Watch starts the invocation that carries the waiting drains.
	Watch Command = "watch"
	// Adopt is no event: it marks a spot warning that another's invocation has found.
	Adopt       Command = "adopt"
	RemoveHooks Command = "remove-hooks"
)

// Operates reports whether package operate answers the command.
func (c Command) Operates() bool {
	return c.changesNode() || c == wire.StatusCommand || c == wire.FindCommand || c == wire.VersionCommand
}

func (c Command) changesNode() bool {
	return c == wire.DrainCommand || c == wire.UndoCommand || c == wire.PauseCommand || c == wire.UnpauseCommand
}

// resumeVersion is the format of the event that hands a drain on.
const resumeVersion = 1

// Event is one payload: a command, or notices from AWS or a shim.
type Event struct {
	Command Command `json:"lastcall"`
	Version int     `json:"version,omitempty"`
	// Instance is the subject of a plan or a resumed drain.
	Instance string   `json:"instance,omitempty"`
	Notices  []Notice `json:"notices,omitempty"`
	// Cluster and Node narrow an operator's command.
	Cluster string `json:"cluster,omitempty"`
	Node    string `json:"node,omitempty"`
	// Scheduled limits a check to its cheap part.
	Scheduled bool `json:"scheduled,omitempty"`

	Account string `json:"-"`
	Region  string `json:"-"`
}

// Handover is the event that makes another invocation carry on with an instance.
func Handover(instance string, notices []Notice) Event {
	return Event{Command: Resume, Version: resumeVersion, Instance: instance, Notices: notices}
}

// envelope is what EventBridge puts around a detail.
type envelope struct {
	Lastcall string          `json:"lastcall"`
	ID       string          `json:"id"`
	Source   string          `json:"source"`
	Type     string          `json:"detail-type"`
	Account  string          `json:"account"`
	Region   string          `json:"region"`
	Time     stamp           `json:"time"`
	Detail   json.RawMessage `json:"detail"`
}

// Parse reads a payload. An error means that it asks for nothing, and says why.
func Parse(payload []byte, now time.Time) (Event, error) {
	if len(payload) > MaxEventSize {
		return Event{}, fmt.Errorf("the event has %d bytes, and the limit is %d", len(payload), MaxEventSize)
	}
	payload = bytes.TrimPrefix(payload, []byte("\ufeff")) // Windows saves an edited sample so.
	var env envelope
	if err := json.Unmarshal(payload, &env); err != nil {
		return Event{}, fmt.Errorf("malformed event: %w", err)
	}
	if env.Lastcall != "" {
		return command(payload)
	}
	read := reader(env)
	switch {
	case env.Source == "" && env.Type == "":
		return Event{}, errors.New(`not an event that Lastcall handles: it has neither "source", as from AWS, nor "lastcall", as in {"lastcall":"check"}`)
	case read == nil:
		return Event{}, fmt.Errorf("not an event that Lastcall handles: source %.64q, detail-type %.64q", env.Source, env.Type)
	case env.Time.IsZero():
		return Event{}, errors.New("malformed event: it has no time")
	case env.Time.After(now):
		env.Time.Time = now // Clocks differ, and a deadline must not slip for that.
	}
	notices, err := read(&env)
	if err != nil {
		return Event{Account: env.Account, Region: env.Region}, fmt.Errorf("%.64s: %w", env.Type, err)
	}
	for i := range notices {
		n := &notices[i]
		n.Source, n.ID, n.Detail = cmp.Or(n.Source, AWS), clip(cmp.Or(n.ID, env.ID)), clip(n.Detail)
		if err := checkInstance(n.Instance); err != nil {
			return Event{}, err
		}
	}
	return Event{Notices: notices, Account: env.Account, Region: env.Region}, nil
}

func command(payload []byte) (Event, error) {
	var e Event
	if err := json.Unmarshal(payload, &e); err != nil {
		return Event{}, fmt.Errorf("malformed command: %w", err)
	}
	e.Command = Command(tidy(string(e.Command)))
	e.Instance = tidy(e.Instance)
	switch e.Command {
	case SweepCommand, Watch, Check, RemoveHooks:
		return Event{Command: e.Command, Scheduled: e.Scheduled}, nil
	case Plan:
		return Event{Command: Plan, Instance: e.Instance}, checkInstance(e.Instance)
	case Resume:
		if e.Version != resumeVersion {
			return Event{}, fmt.Errorf("a resume event of version %d is not known", e.Version)
		}
		e.Notices = slices.DeleteFunc(e.Notices, func(n Notice) bool { return n.Instance != e.Instance })
		return e, checkInstance(e.Instance)
	}
	if e.Command.Operates() {
		e = Event{Command: e.Command, Instance: e.Instance, Cluster: strings.TrimSpace(e.Cluster), Node: tidy(e.Node)}
		if e.Instance == "" && !e.Command.changesNode() {
			return e, nil
		}
		return e, checkInstance(e.Instance)
	}
	return Event{}, fmt.Errorf("%.64q is not one of the commands status, check, plan, find, drain, undo, pause, unpause, version, sweep and remove-hooks", e.Command)
}

var instanceID = regexp.MustCompile(`^i-[0-9a-z]{1,32}$`)

// checkInstance keeps wildcards and separators out of filters and selectors.
func checkInstance(id string) error {
	if !instanceID.MatchString(id) {
		return fmt.Errorf("malformed event: %.64q is not an instance ID", id)
	}
	return nil
}

// InstanceIn returns the instance ID that ends an ARN or a provider ID, or "".
func InstanceIn(s string) string {
	if id := s[strings.LastIndexByte(s, '/')+1:]; instanceID.MatchString(id) {
		return id
	}
	return ""
}

// word is a keyword or an ID, which an edited sample may have in another case.
type word string

func (w *word) UnmarshalText(text []byte) error {
	*w = word(tidy(string(text)))
	return nil
}

func tidy(s string) string { return strings.ToLower(strings.TrimSpace(s)) }

func clip(s string) string { return fmt.Sprintf("%.*s", maxText, s) }

// layouts are RFC 3339, AWS Health's, and what date(1) prints. Each has a zone.
var layouts = []string{time.RFC3339, "Mon, 2 Jan 2006 15:04:05 GMT", "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05Z0700"}

// stamp is a time that may be empty.
type stamp struct{ time.Time }

func (s *stamp) UnmarshalJSON(data []byte) error {
	var text string
	if err := json.Unmarshal(data, &text); err != nil || text == "" {
		return err
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, strings.TrimSpace(text)); err == nil && t.Year() < 9000 && t.Year() > 1970 {
			s.Time = t.UTC()
			return nil
		}
	}
	return fmt.Errorf("%.64q is not a time such as 2027-01-31T12:00:00Z", text)
}
