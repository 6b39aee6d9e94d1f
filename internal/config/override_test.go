package config

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestTheNarrowestGoodOverrideWins(t *testing.T) {
	s, _ := Load([]string{"CLUSTER_NAMES=demo", "JOB_WAIT=1m"})
	const asTyped = " Lastcall:Dry-Run "
	tags := map[string]string{"lastcall/JobWait": "2m", "team": "x"}
	tags[asTyped] = "TRUE"
	s, wide := s.With(NodeReach, "group g", tags)
	s, narrow := s.With(PodReach, "pod p", map[string]string{"lastcall/job-wait": "3m", "lastcall/replica-set": "web-1"})
	if !s.DryRun || s.JobWait != 3*time.Minute || len(wide) != 2 || len(narrow) != 1 {
		t.Errorf("got %t and %v, from %v and %v", s.DryRun, s.JobWait, wide, narrow)
	}
}

func TestBadOverrideIsNamedAndChangesNothing(t *testing.T) {
	s, _ := Load([]string{"CLUSTER_NAMES=demo"})
	for key, c := range map[string]struct{ value, problem string }{
		"lastcall/job-wiat":         {"1m", "no setting"},
		"lastcall/job-wait":         {"soon", "not a length of time"},
		"lastcall/replace-first":    {" ", "no value"},
		"lastcall/budget-patience":  {"1s", "only a tag"},
		"lastcall/override-budgets": {"false", "only a tag"},
		"lastcall/pause":            {"true", "only a tag"},
		"lastcall/webhook-url":      {"https://secret.example", "only on the stack"},
	} {
		got, overrides := s.With(PodReach, "pod p", map[string]string{key: c.value})
		if o := overrides[0]; got.Serving != s.Serving || got.Drain != s.Drain || got.Pause || !strings.Contains(o.Problem, c.problem) || strings.Contains(o.Value, "secret") {
			t.Errorf("%s: got %+v", key, o)
		}
	}
}

func TestAnOverrideIsReadAsTheStacksSettingIs(t *testing.T) {
	base := []string{"CLUSTER_NAMES=demo", "JOB_WAIT=1m"}
	s, _ := Load(base)
	for _, f := range fields() {
		if f.Tag.Get("scope") == "" {
			continue
		}
		for _, value := range []string{" TRUE ", "0s", "1h 30m", "-3", "999999", "cordon", "noexecute", "Mon 09:00-17:00"} {
			got, overrides := s.With(NodeReach, "group g", map[string]string{"lastcall:" + f.Name: value})
			want, err := Load(append(base, f.Tag.Get("env")+"="+value))
			problem := ""
			if err != nil {
				want, problem = s, err.Error()
			}
			if !reflect.DeepEqual(got, want) || overrides[0].Problem != problem {
				t.Errorf("%s=%s: got %+v, want the problem %q", f.Name, value, overrides[0], problem)
			}
		}
	}
}

func TestWindow(t *testing.T) {
	monday := time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)
	for text, hours := range map[string]struct{ open, closed []int }{
		"Mon-Fri 09:00-17:00":                   {[]int{9, 16, 4*24 + 9}, []int{8, 17, 5*24 + 9}},
		"mon - friday 9:00 - 17:00 utc":         {[]int{9}, []int{8}},
		"Mon,Wed 09:00-17:00 Europe/Berlin":     {[]int{8, 2*24 + 15}, []int{16, 24 + 9}},
		"Sat Sun 22:00-06:00":                   {[]int{5, 5*24 + 23}, []int{6, 23, 5*24 + 5}},
		"Fri-Mon 00:00-24:00":                   {[]int{23, 6 * 24}, []int{24, 3 * 24}},
		"02:00-04:00 America/Argentina/Cordoba": {[]int{5, 24 + 6}, []int{2}},
	} {
		var w Window
		if err := w.UnmarshalText([]byte(text)); err != nil {
			t.Errorf("%s: %v", text, err)
		}
		for want, all := range map[bool][]int{true: hours.open, false: hours.closed} {
			for _, hour := range all {
				if w.Open(monday.Add(time.Duration(hour)*time.Hour)) != want {
					t.Errorf("%s at hour %d: want open to be %t", text, hour, want)
				}
			}
		}
	}
	for _, text := range []string{"weekends", "Mo 09:00-17:00", "Mon 09:00-09:00", "Mon 25:00-26:00", "Mon 09:00-17:00 Mars/Olympus"} {
		if new(Window).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was taken", text)
		}
	}
}
