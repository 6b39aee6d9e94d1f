// Command imds-shim reports its EC2 instance's interruption notices to Lastcall.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"lastcall/internal/shim"
)

var version = "dev" // Set by the linker.

func main() {
	file := flag.String("settings", "", "a `file` of NAME=value lines that override the environment, if it exists")
	showVersion := flag.Bool("version", false, "print the version and exit")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if *showVersion {
		fmt.Println(version)
		return
	}
	// Go keeps allocation caches for each processor, and the shim must stay small.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(25)

	err := host(func(ctx context.Context, logs io.Writer) error {
		if err := shim.Export(*file); err != nil {
			return err
		}
		settings, err := shim.Load(os.Environ())
		if err != nil {
			return err
		}
		return shim.Run(ctx, settings, logs)
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// A program runs until ctx ends.
type program func(ctx context.Context, logs io.Writer) error

func untilSignal(run program) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return run(ctx, os.Stdout)
}
