package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"time"

	"lastcall/internal/lab"
	"lastcall/internal/migrate"
)

const callDelay = 20 * time.Millisecond

const scaleMethod = `Each cell is the usual size → ten times that: %s → %s.
One cluster has the nodes, groups and budgets, and the target groups are shared out among all. A single node has 30 pods and each of the many has 10, which stop in 1 s.
Time runs from the start of the first cold invocation to the end of the last. Memory is the peak of the largest process.
EC2's token buckets are on. Throttled calls are EC2's refusals and the API server's 429s. All the invocations share this machine's cores with the control plane.`

func (b *bench) scale() {
	type key struct {
		size  size
		delay time.Duration
		job   string
	}
	delays, results := []time.Duration{0, callDelay}, map[key]*series{}
	for _, z := range []size{usual, large} {
		var chosen []func(*fleet)
		for _, delay := range delays {
			for _, j := range jobs {
				name, runs := fmt.Sprintf("scale/%s/%dms/%s", z.name, delay.Milliseconds(), j.name), &series{}
				results[key{z, delay, j.name}] = runs
				if b.chosen(name) {
					chosen = append(chosen, func(f *fleet) { b.measure(runs, name, func() sample { return f.cold(j, delay) }) })
				}
			}
		}
		b.onFleet(z, slices.Repeat(chosen, b.runs))
	}

	method := fmt.Sprintf(scaleMethod, usual, large)
	for _, delay := range delays {
		var rows [][]string
		for _, j := range jobs {
			small, big := *results[key{usual, delay, j.name}], *results[key{large, delay, j.name}]
			both := func(figure, format string) string {
				return small.cell(figure, format) + " → " + big.cell(figure, format)
			}
			if len(small)+len(big) > 0 {
				rows = append(rows, []string{
					j.title, both("time", "%.2f"), both("memory", "%.0f"), both("aws", "%.0f"), both("kubernetes", "%.0f"), both("throttled", "%.0f"),
				})
			}
		}
		if len(rows) > 0 {
			printTable(fmt.Sprintf("Every interface, with %d ms of delay on each call", delay.Milliseconds()), method,
				[]string{"Interface", "Seconds", "MiB", "AWS calls", "Kubernetes calls", "Throttled"}, rows)
			method = "The method is the same."
		}
	}
	b.migrate()
}

func (b *bench) onFleet(z size, runs []func(*fleet)) {
	if len(runs) == 0 {
		return
	}
	s := b.openStage()
	defer s.close()
	s.withFleet(z, lab.Options{}, func(f *fleet) {
		for _, run := range runs {
			run(f)
		}
	})
}

func (f *fleet) cold(j job, delay time.Duration) sample {
	defer f.slow(delay)()
	defer f.Function.Recycle()
	defer f.reset()
	used, _ := f.perform(j, f.prepare(j))
	return used
}

// migrate makes no call, and only its file has a size.
func (b *bench) migrate() {
	if !b.chosen("scale", "migrate") {
		return
	}
	values := must(os.ReadFile(lab.Path("internal", "migrate", "testdata", "queue.yaml")))
	padded := fmt.Appendln(slices.Clone(values), "\npodLabels:")
	for i := 0; len(padded) < 10*len(values); i++ {
		padded = fmt.Appendf(padded, "  label-%d: value\n", i)
	}
	var rows [][]string
	for _, file := range [][]byte{values, padded} {
		var runs series
		for range b.runs {
			b.measure(&runs, "scale/migrate", func() sample {
				start := time.Now()
				m := must(migrate.Convert(bytes.NewReader(file)))
				require(m.Report() != "" && must(m.Script()) != "", "the migration is empty")
				return sample{"time": milliseconds(time.Since(start))}
			})
		}
		rows = append(rows, []string{fmt.Sprintf("%d bytes", len(file)), runs.cell("time", "%.1f ms")})
	}
	printTable("Migrate", "The conversion of a Helm values file and of one ten times as long, inside the benchmark's process. It calls neither AWS nor Kubernetes.",
		[]string{"File", "Time"}, rows)
}
