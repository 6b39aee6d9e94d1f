package record

import (
	"fmt"
	"maps"

	"lastcall/internal/config"
	"lastcall/internal/notice"
)

// The messages in Messages, besides one announcement for each notice.
const (
	Started  = "started"
	Blocked  = "blocked"
	Finished = "finished"
)

// Announcement is the message for a notice. A window that moves is news again.
func Announcement(n notice.Notice) string {
	if n.Kind.Scheduled() {
		return fmt.Sprintf("%s at %d", n.Kind, n.Start.Unix())
	}
	return string(n.Kind)
}

// Assign gives a message to owner unless another has it, and reports whether it did.
func (r *Record) Assign(message, owner string) bool {
	if _, taken := r.Messages[message]; taken {
		return false
	}
	if r.Messages == nil {
		r.Messages = map[string]string{}
	}
	r.Messages[message] = owner
	return true
}

func (r *Record) assignMessages(v Verdict, a config.Actions, owner string) {
	current := map[string]bool{Started: true, Blocked: true, Finished: true}
	for _, n := range r.Notices {
		current[Announcement(n)] = true
		// A drain speaks for all of its notices.
		if v.Action == config.Announce && n.Kind.Action(a) >= config.Announce {
			r.Assign(Announcement(n), owner)
		}
	}
	maps.DeleteFunc(r.Messages, func(message, _ string) bool { return !current[message] })
	if v.Action == config.Evict && !r.Began.IsZero() && r.Assign(Started, owner) {
		delete(r.Messages, Finished)
	}
}
