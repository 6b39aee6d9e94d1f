package main

import (
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"lastcall/internal/lab"
)

// A sample holds one run's figures by name. A failed run has none.
type sample map[string]float64

func (s sample) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		parts = append(parts, fmt.Sprintf("%s=%.4g", name, s[name]))
	}
	return strings.Join(parts, " ")
}

// A series holds the runs of one case.
type series []sample

// median is NaN unless every run has the figure, so that no failure hides behind the others.
func (runs series) median(figure string) float64 {
	var values []float64
	for _, s := range runs {
		if value, ok := s[figure]; ok {
			values = append(values, value)
		}
	}
	n := len(values)
	if n == 0 || n < len(runs) {
		return math.NaN()
	}
	slices.Sort(values)
	return (values[(n-1)/2] + values[n/2]) / 2
}

func (runs series) cell(figure, format string) string {
	if slices.ContainsFunc(runs, func(s sample) bool { return s == nil }) {
		return "failed"
	}
	return number(runs.median(figure), format)
}

func number(value float64, format string) string {
	if math.IsNaN(value) {
		return "–"
	}
	return fmt.Sprintf(format, value)
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// least is the smallest median of the series that have runs.
func least(figure string, all ...series) float64 {
	var medians []float64
	for _, runs := range all {
		if len(runs) > 0 {
			medians = append(medians, runs.median(figure))
		}
	}
	if medians == nil {
		return math.NaN()
	}
	return slices.Min(medians)
}

// verdict says whether a value keeps to its limit, if both are known.
func verdict(target string, value, limit float64) string {
	switch {
	case value <= limit:
		return target + ", met"
	case value > limit:
		return target + ", missed"
	}
	return target
}

type table struct {
	title, method string
	header        []string
	rows          [][]string
}

// print prints nothing if there are no rows.
func (t table) print() {
	if len(t.rows) == 0 {
		return
	}
	fmt.Printf("\n### %s\n\n%s\n\n", t.title, t.method)
	for _, row := range slices.Concat([][]string{t.header, slices.Repeat([]string{"---"}, len(t.header))}, t.rows) {
		fmt.Printf("| %s |\n", strings.Join(row, " | "))
	}
}

func printTable(title, method string, header []string, rows [][]string) {
	table{title, method, header, rows}.print()
}

func (b *bench) describeMachine() {
	var memory float64
	must(fmt.Sscan(field("/proc/meminfo", "MemTotal"), &memory))
	load := strings.Fields(string(must(os.ReadFile("/proc/loadavg"))))[0]
	fmt.Printf("Machine: %d cores (%s, %s), %.0f GiB, Linux %s, load %s at the start.\n",
		runtime.NumCPU(), runtime.GOARCH, field("/proc/cpuinfo", "model name"), memory/(1<<20), firstLine("uname", "-r"), load)
	fmt.Printf("Versions: Lastcall %s, %s, %s and its kubectl, %s.\n", firstLine("git", "describe", "--tags", "--always", "--dirty"),
		runtime.Version(), firstLine(lab.Program("kube-apiserver"), "--version"), firstLine(lab.Program("etcd"), "--version"))
	fmt.Printf("Runs for each median: %d. Stack parameters: the template's defaults", b.runs)
	for _, name := range slices.Sorted(maps.Keys(b.parameters)) {
		fmt.Printf(", %s=%s", name, b.parameters[name])
	}
	fmt.Println(".")
}

func firstLine(program string, args ...string) string {
	out, _ := exec.Command(program, args...).Output() // A version that is not known stays blank.
	line, _, _ := strings.Cut(string(out), "\n")
	return line
}
