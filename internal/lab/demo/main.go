// Command demo shows Lastcall at work in the lab, under AWS's runtime interface
// emulator, and fails if a pod or a Service came to harm. With -stay it keeps a
// lab up for the sample events instead. Its arguments are the template's
// parameters, as Name=value.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"lastcall/internal/lab"
	"lastcall/internal/lab/lambda"
	"lastcall/internal/lab/stack"
)

func main() {
	stay := flag.Bool("stay", false, "keep a lab up that matches events/*.json")
	binary := flag.String("function", lab.Program("drainer"), "the function's `binary`")
	flag.Parse()
	parameters, err := parseParameters(flag.Args())
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(2)
	}
	if err := run(*stay, lab.Options{Parameters: parameters, Emulator: true, Binary: *binary}); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// parseParameters refuses what CloudFormation would, before anything starts.
func parseParameters(args []string) (map[string]string, error) {
	parameters := map[string]string{"ClusterNames": "demo"}
	for _, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if !ok {
			return nil, fmt.Errorf("expected a parameter of template.yaml as Name=value, got %q", arg)
		}
		parameters[name] = value
	}
	_, err := stack.Load(lab.Path("template.yaml"), stack.Input{Parameters: parameters})
	return parameters, err
}

func run(stay bool, options lab.Options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	t := newTimeline(os.Stdout)
	name, script := "demo", func(l *lab.Lab) error { return show(ctx, l, t) }
	if stay {
		name, script = "lab", func(l *lab.Lab) error { return keep(ctx, l, t, options.Binary) }
	}
	log, err := os.Create(lab.Path(".build", name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	options.OnLog = func(line lambda.Line) {
		fmt.Fprintln(log, line.Text)
		t.logged(line)
	}

	fmt.Println("Starting a real Kubernetes control plane and a stand-in for AWS, on loopback...")
	plane, err := lab.StartControlPlane(ctx)
	if err == nil {
		defer plane.Close()
		err = lab.Play(ctx, plane, options, script)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
