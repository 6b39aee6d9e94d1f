package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

// print writes value as JSON, or else what table writes.
func (a *app) print(value any, table func(*page)) error {
	if a.output.value == "json" {
		encoder := json.NewEncoder(a.stdout)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	var text bytes.Buffer
	p := page{tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)}
	table(&p)
	_ = p.w.Flush() // A buffer takes every write.
	_, err := io.Copy(a.stdout, &text)
	return err
}

// page is text in which rows that follow each other are aligned.
type page struct{ w *tabwriter.Writer }

func (p *page) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(printable(fmt.Sprint(cell)), "-")
	}
	fmt.Fprintln(p.w, strings.Join(texts, "\t"))
}

func (p *page) linef(format string, args ...any) {
	fmt.Fprintln(p.w, printable(fmt.Sprintf(format, args...)))
}

// printable keeps what a kubelet or a pod has written from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// relative is "in 1m30s", "5s ago" or, for the zero time, "".
func relative(t, now time.Time) string {
	switch {
	case t.IsZero():
		return ""
	case t.Before(now):
		return now.Sub(t).Round(time.Second).String() + " ago"
	}
	return "in " + t.Sub(now).Round(time.Second).String()
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// place names a cluster, with its stack if several are asked.
func (a *app) place(s stack, cluster string) string {
	if len(a.profiles) > 1 || len(a.regions) > 1 {
		return s.String() + "/" + cluster
	}
	return cluster
}
