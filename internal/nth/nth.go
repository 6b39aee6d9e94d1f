// Package nth spells a notice as aws-node-termination-handler does, for the
// tolerations, queries and templates that its users already have.
package nth

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"strings"

	"lastcall/internal/notice"
)

// TaintPrefix starts the key of each taint that names a notice.
const TaintPrefix = "aws-node-termination-handler/"

// Kind is the kind in logs and webhooks.
func Kind(n notice.Notice) string { return notice.Kinds[n.Kind].NTH.Kind }

// Reason is the reason of the Kubernetes Event that announces the notice.
func Reason(n notice.Notice) string { return notice.Kinds[n.Kind].NTH.Reason }

// Monitor says how the notice came. What NTH reads from its queue keeps that name.
func Monitor(n notice.Notice) string {
	switch n.Source {
	case notice.Shim:
		return notice.Kinds[n.Kind].NTH.IMDSMonitor
	case notice.Sweep:
		return "SWEEP_MONITOR"
	}
	return "SQS_MONITOR"
}

// OldKind is both kind and monitor in log format 1.
func OldKind(n notice.Notice) string {
	if n.Source == notice.Shim {
		return Kind(n)
	}
	return "SQS_TERMINATE"
}

// EventID holds the event's ID in hex.
func EventID(n notice.Notice) string {
	return notice.Kinds[n.Kind].NTH.IDPrefix + hex.EncodeToString([]byte(cmp.Or(n.ID, n.Instance)))
}

// Taint returns the taint that names the notice. Some kinds have none.
func Taint(n notice.Notice) (key, value string, ok bool) {
	name := notice.Kinds[n.Kind].NTH.Taint
	return TaintPrefix + name, strings.TrimRight(fmt.Sprintf("%.63s", EventID(n)), "-"), name != ""
}
