package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"lastcall/internal/lab/kube"
	"lastcall/internal/lab/lambda"
)

// silence is how long a hook may be held, once the faults are over, before a
// reason is due: the time that admission may take, and some to spare.
const silence = 15 * time.Second

// hold is a hook that was still open when a reason was due.
type hold struct {
	calm, due time.Time
	// waiting are the residents that had not been told by then.
	waiting []kube.Pod
	// busy means that some pod on the node was yet to stop.
	busy bool
}

func (a *actor) holds() (holds []hold) {
	for _, action := range a.hooks() {
		calm := slices.MaxFunc([]time.Time{action.Started, a.began.Add(faultsEnd + a.slack())}, time.Time.Compare)
		limit := calm.Add(silence)
		for _, pod := range a.residents() {
			if pod.Told.After(calm) && pod.Told.Before(limit) { // The drain was still moving.
				calm = pod.Told
			}
		}
		h := hold{calm: calm, due: calm.Add(silence)}
		if a.role.end != drained || !before(h.due, action.Ended) || h.due.After(time.Now()) {
			continue
		}
		h.waiting = slices.DeleteFunc(a.residents(), func(p kube.Pod) bool { return !before(h.due, p.Told) || !before(h.due, p.Exited) })
		h.busy = slices.ContainsFunc(a.Pods(), func(p kube.Pod) bool { return before(h.calm, p.Exited) })
		holds = append(holds, h)
	}
	return holds
}

// before takes a zero end for one that is yet to come.
func before(t, end time.Time) bool { return end.IsZero() || t.Before(end) }

// names reports whether text, written at that time, names a pod that still waited.
func (h hold) names(text string, at time.Time) bool {
	return slices.ContainsFunc(h.waiting, func(p kube.Pod) bool { return strings.Contains(text, p.Name) && before(at, p.Told) })
}

// reasonGiven asks that the log, an Event and the results each name a pod that
// holds the hook, while it does. No scenario has anything else to wait for.
func reasonGiven(ctx context.Context, a *actor) (found []string) {
	for _, h := range a.holds() {
		if !h.busy {
			found = append(found, "the hook was held at "+a.clock(h.due)+" for an empty node")
		}
		if len(h.waiting) == 0 {
			continue
		}
		posted, err := a.eventExplains(ctx, h)
		if err != nil {
			return []string{err.Error()}
		}
		for where, given := range map[string]bool{"the log": a.logExplains(h), "an Event": posted, "a result": a.resultsExplain(h)} {
			if !given {
				found = append(found, fmt.Sprintf("%s held the hook at %s, with no reason in %s", h.waiting[0].Name, a.clock(h.due), where))
			}
		}
	}
	return found
}

func (a *actor) logExplains(h hold) bool {
	return slices.ContainsFunc(a.Function.Logs(), func(line lambda.Line) bool {
		at, err := time.Parse(time.RFC3339Nano, line.Field("time"))
		return err == nil && line.Field("reason") != "" && h.names(line.Field("pod")+line.Field("reason"), at)
	})
}

func (a *actor) eventExplains(ctx context.Context, h hold) (bool, error) {
	events, err := a.Client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "source=lastcall"})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(events.Items, func(e corev1.Event) bool {
		// The server rounds down, which must not date an Event about the pod's end before it.
		return h.names(e.InvolvedObject.Name+e.Message, e.CreationTimestamp.Add(rounding))
	}), nil
}

// resultsExplain is true too if no invocation returned while a reason was due. One that
// passes a drain on waits for its calls in admission, so its reason can be that much older.
func (a *actor) resultsExplain(h hold) bool {
	returned := false
	for _, in := range a.Function.Invocations() {
		var answer any
		if in.Ended.Before(h.due) || json.Unmarshal(in.Result, &answer) != nil {
			continue
		}
		for _, result := range resultsFor(a.ID, answer) {
			if result["hook"] != "kept alive" || !slices.ContainsFunc(h.waiting, func(p kube.Pod) bool { return before(in.Ended, p.Told) }) {
				continue
			}
			if returned = true; h.names(fmt.Sprint(result), in.Ended.Add(-a.admissionTimeout())) {
				return true
			}
		}
	}
	return !returned
}

// resultsFor finds what an answer says of an instance, however many it is about.
func resultsFor(instance string, answer any) (results []map[string]any) {
	switch answer := answer.(type) {
	case []any:
		for _, element := range answer {
			results = append(results, resultsFor(instance, element)...)
		}
	case map[string]any:
		if answer["instance"] == instance {
			return append(results, answer)
		}
		for _, value := range answer {
			results = append(results, resultsFor(instance, value)...)
		}
	}
	return results
}
