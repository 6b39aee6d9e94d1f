// Command bench measures Lastcall in the lab, beside its peers. It prints
// Markdown on standard output and its progress on standard error. A run that
// goes wrong shows as "failed" in its table, and fails the command. It needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// idleSuites mostly wait, so those that are asked for run first, and side by side.
var idleSuites = map[string]func(*bench) table{
	"outage": (*bench).outage, "fleet": (*bench).mixed, "rolling": (*bench).rolling, "slow-start": (*bench).slowStart,
}

// busySuites each have the machine to themselves.
var busySuites = map[string]func(*bench){
	"speed": (*bench).speed, "real-speed": (*bench).realSpeed, "storm": (*bench).storm,
	"shim": (*bench).shim, "scale": (*bench).scale, "memory": (*bench).memory, "operator": (*bench).operator,
}

// bench holds what the flags chose.
type bench struct {
	ctx        context.Context // the whole command's
	only       *regexp.Regexp
	peers      string
	nth        string
	runs       int
	parameters map[string]string
	timeline   bool
	seed       uint64
	real       bool // real nodes can run

	turn   sync.RWMutex  // idle trials are set up first, and disrupted one by one
	setups chan struct{} // bounds how many are set up at once

	mu               sync.Mutex // guards these, and every series
	measured, failed int
}

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	b := &bench{ctx: ctx, only: regexp.MustCompile(""), parameters: map[string]string{}, setups: make(chan struct{}, 10)}
	b.parseFlags()
	err := attempt(func() { b.run(flag.Args()) })
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func (b *bench) parseFlags() {
	flag.TextVar(b.only, "only", b.only, "run the cases whose names match this `regexp`, as in outage/room/2 or speed/30-pods")
	flag.StringVar(&b.peers, "peers", "kubectl,nth", "the drainers to run beside Lastcall, or none")
	flag.StringVar(&b.nth, "nth", "", "the `path` of an aws-node-termination-handler binary; without it NTH is left out")
	flag.IntVar(&b.runs, "runs", 3, "how many runs each median is taken from")
	flag.Uint64Var(&b.seed, "seed", 1, "decides the workloads of the fleet suite")
	flag.BoolVar(&b.timeline, "timeline", false, "print each request and each pod's stop, for the first run of each speed case; for fleet, each outage; for scale and memory, each answer")
	flag.Func("set", "a stack parameter, as `Name=value`; may be repeated", func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("not Name=value")
		}
		b.parameters[name] = value
		return nil
	})
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: bench [flags] suite...\nThese run side by side: %v\nThese follow, one at a time: %v\n",
			slices.Sorted(maps.Keys(idleSuites)), slices.Sorted(maps.Keys(busySuites)))
		flag.PrintDefaults()
	}
	flag.Parse()
	unknownSuite := func(name string) bool { return idleSuites[name] == nil && busySuites[name] == nil }
	knownPeers := regexp.MustCompile(`^(none|(kubectl|nth)(,(kubectl|nth))?)$`).MatchString(b.peers)
	if flag.NArg() == 0 || slices.ContainsFunc(flag.Args(), unknownSuite) || b.runs < 1 || !knownPeers {
		flag.Usage()
		os.Exit(2)
	}
}

func (b *bench) run(names []string) {
	b.real = (slices.Contains(names, "outage") || slices.Contains(names, "real-speed")) && enterRealNetwork()
	b.describeMachine()
	tables := make([]table, len(names))
	var idle []func()
	for i, name := range names {
		if suite := idleSuites[name]; suite != nil {
			idle = append(idle, func() { tables[i] = suite(b) })
		}
	}
	together(idle...)
	for _, t := range tables {
		t.print()
	}
	for _, name := range names {
		if suite := busySuites[name]; suite != nil {
			suite(b)
		}
	}
	require(b.measured > 0, "no case matches %s", b.only)
	require(b.failed == 0, "%d of %d runs failed", b.failed, b.measured)
}

func (b *bench) chosen(name ...string) bool { return b.only.MatchString(strings.Join(name, "/")) }

// measure adds one run to a series.
func (b *bench) measure(into *series, name string, run func() sample) {
	check(b.ctx.Err())
	var s sample
	err := attempt(func() { s = run() })
	b.mu.Lock()
	defer b.mu.Unlock()
	b.measured++
	if err != nil {
		b.failed++
		log.Printf("%s failed: %v", name, err)
	} else {
		log.Printf("%s: %s", name, s)
	}
	*into = append(*into, s)
}

// A failure ends the run that it happens in. It travels as a panic, as the lab's own errors do.
type failure struct{ error }

func attempt(f func()) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case failure:
			err = p.error
		default:
			panic(p)
		}
	}()
	f()
	return nil
}

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func require(ok bool, format string, args ...any) {
	if !ok {
		check(fmt.Errorf(format, args...))
	}
}
