package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // Lambda's image may have no zones.
)

// Window is a weekly time such as "Mon-Fri 09:00-17:00 Europe/Berlin". The zero value is always open.
type Window struct {
	text string
	days [7]bool
	// from and to are minutes of the day. A window that ends earlier than it begins runs into the next day.
	from, to int
	zone     *time.Location
}

var (
	weekdays   = []string{"sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"}
	windowForm = regexp.MustCompile(`^([A-Za-z, -]*?)\s*(\d\d?):([0-5]\d)\s*-\s*(\d\d?):([0-5]\d)(?:\s+(\S+))?$`)
	dayRange   = regexp.MustCompile(`([a-z]+)(?:\s*-\s*([a-z]+))?`)
)

func (w *Window) UnmarshalText(text []byte) (err error) {
	bad := fmt.Errorf("%q is not a window such as Mon-Fri 09:00-17:00 Europe/Berlin", text)
	m := windowForm.FindStringSubmatch(string(text))
	if m == nil {
		return bad
	}
	*w = Window{text: string(text), from: minutes(m[2], m[3]), to: minutes(m[4], m[5])}
	if w.zone, err = time.LoadLocation(m[6]); err != nil && !strings.EqualFold(m[6], "utc") {
		return fmt.Errorf("%q is not a time zone such as Europe/Berlin", m[6])
	} else if err != nil {
		w.zone = time.UTC
	}
	if w.from >= 24*60 || w.to > 24*60 || w.from == w.to {
		return bad
	}
	days := dayRange.FindAllStringSubmatch(strings.ToLower(m[1]), -1)
	if days == nil {
		days = [][]string{{"", "sun", "sat"}}
	}
	for _, span := range days {
		first, last := weekday(span[1]), weekday(span[1])
		if span[2] != "" {
			last = weekday(span[2])
		}
		if first < 0 || last < 0 {
			return bad
		}
		for day := first; day <= first+(last-first+7)%7; day++ {
			w.days[day%7] = true
		}
	}
	return nil
}

func minutes(hour, minute string) int {
	d, _ := time.ParseDuration(hour + "h" + minute + "m") // Both are digits.
	return int(d.Minutes())
}

func weekday(name string) int {
	return slices.IndexFunc(weekdays, func(day string) bool { return len(name) >= 3 && strings.HasPrefix(day, name) })
}

func (w Window) String() string { return w.text }

// Open reports whether the time is inside the window.
func (w Window) Open(t time.Time) bool {
	if w.zone == nil {
		return true
	}
	t = t.In(w.zone)
	day, minute := int(t.Weekday()), t.Hour()*60+t.Minute()
	if w.from < w.to {
		return w.days[day] && minute >= w.from && minute < w.to
	}
	return w.days[day] && minute >= w.from || w.days[(day+6)%7] && minute < w.to
}
