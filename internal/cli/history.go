package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/spf13/cobra"

	"lastcall/internal/operate/wire"
)

// history is the answer of the command.
type history struct {
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// By has the totals under the name of each dimension.
	By     map[string][]total `json:"by"`
	Drains []finished         `json:"drains"`
	Errors []string           `json:"errors,omitempty"`
}

// finished is one drain.
type finished struct {
	stack
	wire.Finished
	// place tells the workloads of different clusters apart.
	place string
}

func (a *app) history() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Sum up what left in a period, and what that cost each workload",
		Long:  "Sum up what left in a period, from the function's log. DOWN is a workload's time with no Ready replica\nduring the drains. A + marks a lower bound: it was still down when a drain ended.\nDrains that overlap can count one outage twice.\nA stack whose LogLevel is warn or error keeps no history.",
	}
	now := time.Now()
	since, until, by := moment{now.Add(-24 * time.Hour), "24h"}, moment{now, ""}, choice{"all", append([]string{"all"}, dimensions...)}
	cmd.Flags().Var(&since, "since", "the period's start: an age such as 90m or 7d, a date, or an RFC 3339 time")
	cmd.Flags().Var(&until, "until", "its end, likewise (default now)")
	cmd.Flags().Var(&by, "by", "the tables to show")
	by.complete(cmd, "by")
	top := cmd.Flags().Uint("top", 20, "the most rows in a table, worst first; 0 for all")
	cmd.Args = cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
		if !since.time.Before(until.time) {
			return errors.New("--since must be before --until")
		}
		return nil
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h, err := a.readHistory(cmd.Context(), since.time, until.time)
		for _, dimension := range dimensions {
			if by.value == "all" || by.value == dimension {
				h.By[dimension] = totals(h.Drains, dimension)
			}
		}
		return errors.Join(err, a.print(h, func(p *page) {
			if err == nil || len(h.Drains) > 0 {
				printHistory(p, h, int(*top))
			}
		}))
	}
	return cmd
}

func (a *app) readHistory(ctx context.Context, since, until time.Time) (h history, err error) {
	type log struct {
		drains []finished
		err    error
	}
	h = history{Since: since.UTC(), Until: until.UTC(), By: map[string][]total{}, Drains: []finished{}}
	for _, l := range inParallel(a.stacks(ctx), func(s stack) (l log) {
		l.err = s.eachFinished(ctx, since, until, func(f wire.Finished) {
			if f.Evicted != nil && cmp.Or(a.cluster, f.Cluster) == f.Cluster {
				l.drains = append(l.drains, finished{s, f, a.place(s, f.Cluster)})
			}
		})
		if l.err != nil {
			l.err = fmt.Errorf("%s: %w", s, l.err)
		}
		return l
	}) {
		if h.Drains = append(h.Drains, l.drains...); l.err != nil {
			err, h.Errors = errors.Join(err, l.err), append(h.Errors, l.err.Error())
		}
	}
	// Two profiles may lead to one account.
	order := func(a, b finished) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Instance, b.Instance)) }
	slices.SortStableFunc(h.Drains, order)
	h.Drains = slices.CompactFunc(h.Drains, func(a, b finished) bool { return order(a, b) == 0 })
	return h, err
}

// eachFinished filters the log. Logs Insights would charge for the scan, and stop at 10,000 lines.
func (s stack) eachFinished(ctx context.Context, since, until time.Time, visit func(wire.Finished)) error {
	if s.broken != nil {
		return s.broken
	}
	client := cloudwatchlogs.NewFromConfig(s.config, func(o *cloudwatchlogs.Options) { o.RetryMaxAttempts = 10 }) // Its quota is a few calls a second.
	pages := cloudwatchlogs.NewFilterLogEventsPaginator(client, &cloudwatchlogs.FilterLogEventsInput{
		LogGroupName: new("/aws/lambda/" + s.Name), FilterPattern: new(fmt.Sprintf("{ $.message = %q }", wire.FinishedMessage)),
		StartTime: new(since.UnixMilli()), EndTime: new(until.UnixMilli()),
	})
	var malformed error
	for pages.HasMorePages() {
		call, cancel := context.WithTimeout(ctx, callLimit)
		page, err := pages.NextPage(call)
		cancel()
		if err != nil {
			return err
		}
		for _, event := range page.Events {
			var f wire.Finished
			if err := json.Unmarshal([]byte(aws.ToString(event.Message)), &f); err != nil {
				malformed = fmt.Errorf("a line of the log is left out: %w", err)
			} else {
				visit(f)
			}
		}
	}
	return malformed
}

func printHistory(p *page, h history, top int) {
	p.linef("%s from %s to %s.", count(len(h.Drains), "drain"), h.Since.Format(time.RFC3339), h.Until.Format(time.RFC3339))
	for _, dimension := range dimensions {
		all := h.By[dimension]
		if len(all) == 0 {
			continue
		}
		p.linef("")
		p.row(strings.ToUpper(dimension), "DRAINS", "PODS", "OVERRIDDEN", "LEFT BEHIND", "DOWN")
		shown := all[:min(len(all), cmp.Or(top, len(all)))]
		for _, t := range shown {
			down := time.Duration(t.DownSeconds * float64(time.Second)).Round(10 * time.Millisecond).String()
			if t.StillDown {
				down += "+"
			}
			p.row(t.Name, t.Drains, t.Pods, t.Overridden, t.LeftBehind, down)
		}
		if len(shown) < len(all) {
			p.linef("and %d more, which --top 0 shows", len(all)-len(shown))
		}
	}
}

// moment is a flag that takes a time or an age.
type moment struct {
	time time.Time
	text string
}

func (m *moment) String() string { return m.text }
func (m *moment) Type() string   { return "time" }

func (m *moment) Set(text string) (err error) {
	m.text = text
	m.time, err = parseMoment(text, time.Now())
	return err
}

func parseMoment(text string, now time.Time) (time.Time, error) {
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 14); err == nil && strings.HasSuffix(text, "d") {
		return now.UTC().AddDate(0, 0, -int(days)), nil
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("expected an age such as 90m or 7d, a date such as 2027-01-31, or a time such as 2027-01-31T12:00:00Z")
}
