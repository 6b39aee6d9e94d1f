package record

import (
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"lastcall/internal/config"
	"lastcall/internal/drain"
)

// PauseAnnotation pauses one node's drain.
const PauseAnnotation = "lastcall/pause"

// HasPause takes any value that is not plainly false for a pause, since that is what its author wanted.
func HasPause(node *corev1.Node) bool {
	value, set := node.Annotations[PauseAnnotation]
	on, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(value)))
	return set && (on || err != nil)
}

// paused says why the operator has paused the drain, or returns "".
func paused(node *corev1.Node, s config.Settings) string {
	switch {
	case HasPause(node):
		return "the drain is paused by the node's annotation " + PauseAnnotation
	case s.Pause:
		return "the drain is paused by the tag lastcall:pause or the setting Pause, or until AWS gives the tags"
	}
	return ""
}

// postponed says why an optional drain holds back for now, or returns "".
func (v Verdict) postponed(s config.Settings, now time.Time) string {
	switch {
	case !v.Voluntary() || v.Hooked || drain.Reached(v.HoldsUntil(), now):
		return ""
	case s.ZonalShift:
		return "the cluster is in a zonal shift"
	case !s.DrainWindow.Open(now):
		return "it is outside the DrainWindow, " + s.DrainWindow.String()
	}
	return ""
}

// HoldsUntil is when an optional drain that holds back must begin after all, or zero for never.
func (v Verdict) HoldsUntil() time.Time {
	if v.Terms.Deadline.IsZero() {
		return time.Time{}
	}
	return drain.Latest(v.Terms.Deadline.Add(-time.Hour), v.Terms.Since.Add(v.Terms.Deadline.Sub(v.Terms.Since)/2))
}
