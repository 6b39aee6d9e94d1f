// Package wire is the event that a shim sends to the function. It is a stored
// format: shims of earlier releases keep sending it.
package wire

// The event's source, and the version of its detail.
const (
	Source  = "lastcall.imds-shim"
	Version = 1
)

// Report is the event's detail. T is a time: the function reads more layouts than the shim writes.
type Report[T any] struct {
	Version   int    `json:"version"`
	Kind      string `json:"kind"`
	Action    string `json:"action,omitempty"`
	Time      T      `json:"time,omitzero"`
	ID        string `json:"id,omitempty"`
	Code      string `json:"code,omitempty"`
	State     string `json:"state,omitempty"`
	NotBefore T      `json:"notBefore,omitzero"`
	// NotAfter stays text, so that a field that the function ignores cannot cost a notice.
	NotAfter string `json:"notAfter,omitempty"`
}
