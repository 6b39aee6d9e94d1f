package notice

import (
	"time"

	"lastcall/internal/config"
)

// Scheduled reports whether the kind comes with a date.
func (k Kind) Scheduled() bool { return Kinds[k].Lead != nil }

// Interrupts reports whether EC2 is taking its capacity back at short notice.
func (k Kind) Interrupts() bool { return Kinds[k].Urgent && !k.Scheduled() }

// Action is what the settings ask for once a notice of the kind is due.
func (k Kind) Action(a config.Actions) config.Action {
	switch traits, known := Kinds[k]; {
	case !known:
		return config.Ignore
	case a.CordonOnly:
		return min(traits.Action(a), config.Cordon)
	default:
		return traits.Action(a)
	}
}

// Due is when the notice begins to call for more than an announcement.
func (n Notice) Due(a config.Actions) time.Time {
	if lead := Kinds[n.Kind].Lead; lead != nil && n.Start.Add(-lead(a)).After(n.Time) {
		return n.Start.Add(-lead(a))
	}
	return n.Time
}

// Early reports whether a scheduled notice is not yet due.
func (n Notice) Early(a config.Actions, now time.Time) bool {
	return n.Kind.Scheduled() && now.Before(n.Due(a))
}

// Action is what the notice calls for now.
func (n Notice) Action(a config.Actions, now time.Time) config.Action {
	if n.Early(a, now) {
		return min(n.Kind.Action(a), config.Announce)
	}
	return n.Kind.Action(a)
}

// Firm reports whether AWS itself has said when the machine will be gone.
func (n Notice) Firm() bool {
	return Kinds[n.Kind].Firm && !n.Unconfirmed && (n.Dying() || !n.Start.IsZero())
}

// Expired reports whether the notice has stopped counting.
func (n Notice) Expired(a config.Actions, now time.Time) bool {
	traits, known := Kinds[n.Kind]
	if !known {
		return true
	}
	end := traits.Expiry(n, a)
	return !end.IsZero() && !now.Before(end)
}

// Describe says what the notice means.
func (n Notice) Describe() string {
	switch traits, known := Kinds[n.Kind]; {
	case !known:
		return ""
	case n.Unconfirmed:
		return traits.Describe(n) + ", by the node's word alone"
	default:
		return traits.Describe(n)
	}
}
