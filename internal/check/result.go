package check

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"lastcall/internal/version"
)

// The caps that keep the answer short, however large the fleet.
const (
	maxPerRule  = 5
	maxClusters = 25
	maxVerdicts = 8
	maxNames    = 3
	maxText     = 600
)

// Severity says how much a finding matters.
type Severity string

const (
	// Error means that a drain would fail, or never begin.
	Error Severity = "error"
	// Warning means that one could be late or rough, or that something looks unintended.
	Warning Severity = "warning"
	// Note is for what is likely to be a choice.
	Note Severity = "note"
)

func (s Severity) level() slog.Level {
	switch s {
	case Error:
		return slog.LevelError
	case Warning:
		return slog.LevelWarn
	}
	return slog.LevelInfo
}

// Finding is one thing that is wrong, and what to do about it.
type Finding struct {
	Severity Severity `json:"severity"`
	Rule     string   `json:"rule"`
	Cluster  string   `json:"cluster,omitempty"`
	Subject  string   `json:"subject"`
	Problem  string   `json:"problem"`
	Fix      string   `json:"fix"`
	Command  string   `json:"command,omitempty"`
}

func (f Finding) compare(g Finding) int {
	return cmp.Or(cmp.Compare(g.Severity.level(), f.Severity.level()), cmp.Compare(f.Rule, g.Rule),
		cmp.Compare(f.Cluster, g.Cluster), cmp.Compare(f.Subject, g.Subject), cmp.Compare(f.Problem, g.Problem))
}

// Result is the function's answer. Its counts include what its lists leave off.
type Result struct {
	// Outcome is "passed", "warned" or "failed".
	Outcome   string `json:"outcome"`
	Version   string `json:"version"`
	Errors    int    `json:"errors"`
	Warnings  int    `json:"warnings"`
	Notes     int    `json:"notes"`
	Scheduled bool   `json:"scheduled,omitempty"`
	DryRun    bool   `json:"dryRun,omitempty"`

	Findings []Finding `json:"findings,omitempty"`
	// FindingsLeftOff counts, by rule, those that only the log has.
	FindingsLeftOff map[string]int `json:"findingsLeftOff,omitempty"`
	Clusters        []Cluster      `json:"clusters,omitempty"`
	ClustersLeftOff int            `json:"clustersLeftOff,omitempty"`
}

// Cluster says how far the function got into one, and what it found there.
type Cluster struct {
	Name     string    `json:"name"`
	Access   string    `json:"access"`
	Endpoint string    `json:"endpoint,omitempty"`
	Nodes    []Verdict `json:"nodes,omitempty"`
	Groups   []Verdict `json:"groups,omitempty"`
}

// Verdict counts the nodes or groups of which the same is true.
type Verdict struct {
	Verdict string `json:"verdict"`
	Count   int    `json:"count"`
	Names   string `json:"names"`
}

// summarize takes the findings in order.
func summarize(findings []Finding, clusters []Cluster) Result {
	r := Result{Outcome: "passed", Version: version.Version, FindingsLeftOff: map[string]int{}}
	bySeverity, byRule := map[Severity]int{}, map[string]int{}
	for _, f := range findings {
		bySeverity[f.Severity]++
		if byRule[f.Rule]++; byRule[f.Rule] > maxPerRule {
			r.FindingsLeftOff[f.Rule]++
		} else {
			r.Findings = append(r.Findings, f)
		}
	}
	r.Errors, r.Warnings, r.Notes = bySeverity[Error], bySeverity[Warning], bySeverity[Note]
	switch {
	case r.Errors > 0:
		r.Outcome = "failed"
	case r.Warnings > 0:
		r.Outcome = "warned"
	}

	sound := slices.DeleteFunc(slices.Clone(clusters), func(c Cluster) bool { return c.Access != signedIn })
	broken := slices.DeleteFunc(slices.Clone(clusters), func(c Cluster) bool { return c.Access == signedIn })
	r.Clusters = slices.Concat(broken, sound)[:min(len(clusters), maxClusters)]
	r.ClustersLeftOff = len(clusters) - len(r.Clusters)
	return r
}

// verdicts puts the commonest first, and the rarest together.
func verdicts(names map[string][]string) []Verdict {
	order := slices.SortedFunc(maps.Keys(names), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(names[b]), len(names[a])), cmp.Compare(a, b))
	})
	var all []Verdict
	var rest []string
	for i, verdict := range order {
		if i < maxVerdicts {
			all = append(all, Verdict{clip(verdict), len(names[verdict]), some(names[verdict])})
		} else {
			rest = append(rest, names[verdict]...)
		}
	}
	if len(rest) > 0 {
		all = append(all, Verdict{count(len(order)-maxVerdicts, "other verdict"), len(rest), some(rest)})
	}
	return all
}

// some names the first few, and counts the rest.
func some(names []string) string {
	text := strings.Join(slices.Sorted(slices.Values(names))[:min(len(names), maxNames)], ", ")
	if len(names) > maxNames {
		text += fmt.Sprintf(" and %d more", len(names)-maxNames)
	}
	return text
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func clip(text string) string { return fmt.Sprintf("%.*s", maxText, text) }
