package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/internal/live"
)

func (a *app) redriveCommand() *cobra.Command {
	return a.reporting(a.command("redrive --store DIR STREAM", "Send a stream's dead letters back to their consumers", cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		return a.reach(ctx, existing(), func(store live.Store) error {
			result, err := store.Redrive(ctx, live.Named(args[0]))
			if err != nil && result.Sent == 0 {
				return err
			}
			text := fmt.Sprintf("sent back %s", count(int(result.Sent), "dead letter", "dead letters"))
			if result.Left > 0 {
				text += fmt.Sprintf(", and left %d that name no stream which can take them", result.Left)
			}
			return cmp.Or(report(a, result, text+"\n"), err)
		})
	}))
}
