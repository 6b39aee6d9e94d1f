package cloud

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"quamina.net/go/quamina"
)

// Event is an event on the default bus.
type Event struct {
	Source, DetailType string
	JSON               []byte   // the whole envelope
	Rules              []string // the rules that matched
}

// An Interceptor decides the fate of each event that matches a rule. It calls
// deliver once to pass it on, never to drop it, twice to double it, or later,
// from any goroutine, to delay it. Events reach it one at a time, in order, so
// it must not block for long.
type Interceptor func(e Event, deliver func())

const maxPatternLength = 2048

type rule struct {
	name    string
	pattern *quamina.Quamina
}

// AddRule sends the events that match an EventBridge pattern to the function.
// An event that matches two rules is delivered twice.
func (c *Cloud) AddRule(name string, eventPattern []byte) error {
	if n := len(eventPattern); n > maxPatternLength {
		return fmt.Errorf("rule %s: the pattern has %d characters, and EventBridge allows %d", name, n, maxPatternLength)
	}
	p, err := quamina.New()
	if err == nil {
		err = p.AddPattern(name, string(eventPattern))
	}
	if err != nil {
		return fmt.Errorf("rule %s: %w", name, err)
	}
	defer c.lock()()
	c.rules = append(c.rules, rule{name, p})
	return nil
}

// Intercept puts f between the rules and the function, for events emitted from now on. Nil removes it.
func (c *Cloud) Intercept(f Interceptor) {
	defer c.lock()()
	c.intercept = f
}

// Events returns every event so far, matched or not.
func (c *Cloud) Events() []Event {
	defer c.lock()()
	return slices.Clone(c.events)
}

// Publish puts a ready-made envelope on the bus, such as a sample, and changes no state.
func (c *Cloud) Publish(envelope []byte) error {
	var head struct {
		Source     string `json:"source"`
		DetailType string `json:"detail-type"`
	}
	if err := json.Unmarshal(envelope, &head); err != nil {
		return fmt.Errorf("reading the event: %w", err)
	}
	defer c.lock()()
	c.route(Event{Source: head.Source, DetailType: head.DetailType, JSON: slices.Clone(envelope)})
	return nil
}

func (c *Cloud) emit(source, detailType string, at time.Time, resources []string, detail any) (id string) {
	id = uuid()
	envelope := mustJSON(object{
		"version": "0", "id": id, "detail-type": detailType, "source": source, "account": account,
		"time": at.UTC().Format(time.RFC3339), "region": region, "resources": append([]string{}, resources...), "detail": detail,
	})
	c.route(Event{Source: source, DetailType: detailType, JSON: envelope})
	return id
}

func (c *Cloud) route(e Event) {
	for _, r := range c.rules {
		if found, _ := r.pattern.MatchesForEvent(e.JSON); len(found) > 0 { // The envelope is valid JSON.
			e.Rules = append(e.Rules, r.name)
		}
	}
	c.events = append(c.events, e)
	deliver := func() {
		for range e.Rules {
			c.invoke(Invocation{Payload: e.JSON})
		}
	}
	if intercept := c.intercept; intercept != nil && len(e.Rules) > 0 {
		c.post(func() { intercept(e, deliver) })
	} else {
		c.post(deliver)
	}
}

// object is a JSON object, or the fields of an answer in any protocol.
type object = map[string]any

// mustJSON encodes a value that this package built.
func mustJSON(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}
