// Command lastcall is the operator's client of the function.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"lastcall/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends a read of standard input.
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
