// Command headwater appends to, reads and maintains a store from the shell.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	code := run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

// run executes a command line and returns its exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, args: args}
	root := a.root()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.ExecuteContext(ctx); err != nil {
		_, _ = fmt.Fprintln(stderr, "headwater:", a.redact(err.Error()))
		return 1
	}
	return 0
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:           "headwater",
		Short:         "Durable append-only streams, in a directory or shared between machines",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(a.appendCommand(), a.readCommand(), a.streamsCommand(), a.statCommand(), a.verifyCommand(), a.repairCommand(),
		a.materializeCommand(), a.trimCommand(), a.deleteCommand(), a.cursorsCommand(), a.redriveCommand(), a.gcCommand(), a.adoptCommand(), a.backupCommand(),
		a.backupsCommand(), a.restoreCommand(), a.salvageCommand(), a.doctorCommand(), a.topCommand(), a.benchCommand(), a.serveCommand(),
		a.accessCommand(), a.versionCommand())
	a.complete(root)
	return root
}
