// Package cli is the lastcall command: a thin client of the function and its log.
// Answers go to standard output. Progress and problems go to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"lastcall/internal/migrate"
	"lastcall/internal/version"
)

// The exit codes.
const (
	exitFailed = 1
	exitUsage  = 2
	exitNo     = 3
)

const overview = `See and steer the drains of a Lastcall stack, with your usual AWS credentials.

It needs lambda:InvokeFunction on the stack's function and, for history,
logs:FilterLogEvents on its log group. Each profile is asked in each region.

Exit codes:
  0  done
  1  something could not be asked, so the answer may be incomplete
  2  the command line is wrong
  3  the answer is no: the check failed, a request was refused, or a node is not drained`

// no is an error that is an answer, and not a failure to get one.
type no struct{ error }

func nof(format string, args ...any) error { return no{fmt.Errorf(format, args...)} }

// app is one run of the command, with the flags that all subcommands have.
type app struct {
	profiles, regions []string
	stack, cluster    string
	output            choice
	stdout, stderr    io.Writer
	// started means that the command line has been accepted.
	started bool
}

// Run runs the command, and returns its exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdout: stdout, stderr: stderr, output: choice{"table", []string{"table", "json"}}}
	root := a.root()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(stderr, "lastcall:", printable(strings.TrimSpace(line)))
	}
	switch _, isNo := errors.AsType[no](err); {
	case !a.started:
		fmt.Fprintf(stderr, "See %s --help.\n", cmd.CommandPath())
		return exitUsage
	case isNo:
		return exitNo
	}
	return exitFailed
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use: "lastcall", Long: overview, Version: version.Version, SilenceErrors: true, SilenceUsage: true,
		PersistentPreRun: func(*cobra.Command, []string) { a.started = true },
	}
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	flags := root.PersistentFlags()
	flags.StringSliceVar(&a.profiles, "profile", nil, "AWS `profiles`, repeated or separated by commas")
	flags.StringSliceVar(&a.regions, "region", nil, "AWS `regions`, likewise (default each profile's own)")
	flags.StringVar(&a.stack, "stack", "lastcall", "the `name` of the stack, and so of its function")
	flags.VarP(&a.output, "output", "o", "the format")
	a.output.complete(root, "output")

	for _, cmd := range []*cobra.Command{a.status(), a.plan(), a.drain(), a.undo(), a.pause(), a.resume(), a.history()} {
		cmd.Flags().StringVar(&a.cluster, "cluster", "", "look only in the cluster of this `name`")
		root.AddCommand(cmd)
	}
	root.AddCommand(a.check(), a.version(), a.migrate())
	return root
}

func (a *app) migrate() *cobra.Command {
	return &cobra.Command{
		Use: "migrate FILE", Args: cobra.ExactArgs(1),
		Short:             "Turn aws-node-termination-handler's settings into a deploy command",
		Long:              "Turn aws-node-termination-handler's settings into a deploy command. FILE may be - for standard input.\nIt calls nothing: the commands go to standard output, and the report to standard error.",
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE: func(cmd *cobra.Command, args []string) error {
			return migrate.Run(args[0], cmd.InOrStdin(), a.stdout, a.stderr)
		},
	}
}
