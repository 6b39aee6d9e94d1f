package operate

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/config"
	"lastcall/internal/operate/wire"
	"lastcall/internal/record"
)

func TestStateFollowsTheRecord(t *testing.T) {
	settings, err := config.Load([]string{"CLUSTER_NAMES=*"})
	if err != nil {
		t.Fatal(err)
	}
	now := time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	const (
		head   = `{"version":1,"notices":[{"kind":"manual","instance":"i-1","time":"2027-01-01T11:00:00Z"}]`
		began  = `,"began":"2027-01-01T11:30:00Z"`
		live   = `,"lease":{"owner":"a","until":"2027-01-01T12:00:20Z"}`
		lapsed = `,"lease":{"owner":"a","until":"2027-01-01T11:59:00Z"}`
	)
	for text, want := range map[string]struct {
		state   wire.State
		waiting string
	}{
		head + `}`:                                       {wire.Announced, ""},
		head + live + `}`:                                {wire.Queued, ""},
		head + began + live + `}`:                        {wire.Draining, ""},
		head + live + `,"paused":true}`:                  {wire.Paused, ""},
		head + began + lapsed + `}`:                      {wire.Draining, "no invocation has the drain"},
		head + began + `,"settled":"goal"}`:              {wire.Drained, ""},
		head + `,"settled":"goal"}`:                      {wire.Cordoned, ""},
		head + began + `,"settled":"goal","podsLeft":2}`: {wire.Incomplete, ""},
		head: {wire.Unreadable, "malformed record"},
	} {
		node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: "aws:///a/i-1"}}
		node.Annotations = map[string]string{record.Annotation: text}
		if d := describe("c", node, settings, now); d.State != want.state || !strings.Contains(d.Waiting, want.waiting) {
			t.Errorf("%s gives %+v, want %+v", text, d, want)
		}
	}
}

func TestStatusFitsLambdasAnswerAndKeepsTheMostPressing(t *testing.T) {
	soon := time.Now()
	drains := []wire.Drain{{State: wire.Draining, Deadline: soon.In(time.FixedZone("", 24*60*60))}}
	for i := range 5000 {
		drains = append(drains, wire.Drain{Node: strconv.Itoa(i), State: wire.Queued, Waiting: clip(strings.Repeat("\x01", record.MaxSize))})
	}
	drains = append(drains, wire.Drain{Node: "spot", State: wire.Draining, Deadline: soon})

	kept := fit(drains, maxDrainBytes)

	text, err := json.MarshalIndent(wire.Status{Drains: kept}, "", "  ")
	if err != nil || len(text) > maxDrainBytes+100 || len(text) < maxDrainBytes*9/10 || kept[0].Node != "spot" {
		t.Errorf("%d drains, first %+v, take %d bytes: %v", len(kept), kept[0].Ref, len(text), err)
	}
}
