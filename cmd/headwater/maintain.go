package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

func (a *app) materializeCommand() *cobra.Command {
	var opts materialize.PassOptions
	cmd := a.command("materialize --store DIR", "Rewrite, merge and compact until caught up", cobra.NoArgs,
		func(ctx context.Context, _ []string) error {
			return a.reach(ctx, existing(), func(store live.Store) error {
				bar := a.progress()
				opts.OnProgress = func(r materialize.Report) { bar.show("%d generations, %s", r.Generations, size(r.Bytes)) }
				result, err := store.Materialize(ctx, opts)
				bar.clear()
				return cmp.Or(report(a, result, describeMaterialized(&result)), err)
			})
		})
	cmd.Flags().BoolVar(&opts.NoGrace, "no-grace", false, "retire what was replaced now, not after the fallback window")
	return a.reporting(cmd)
}

func describeMaterialized(r *materialize.Report) string {
	var text strings.Builder
	fmt.Fprintf(&text, "published %s (%s), retired %d\n", count(r.Generations, "generation", "generations"), size(r.Bytes), r.Retired)
	var waiting int
	var until time.Time
	for _, b := range r.Blocked {
		if b.Blocker != outcome.BlockedByWindow {
			fmt.Fprintf(&text, "%s is blocked: %s\n", display(b.Stream), b.Blocker)
			continue
		}
		waiting++
		if b.Until.After(until) {
			until = b.Until
		}
	}
	if waiting > 0 {
		fmt.Fprintf(&text, "the old copies of %s stay for reads to fall back to: run this again in %v, or with --no-grace, before gc\n",
			count(waiting, "stream", "streams"), time.Until(until).Truncate(time.Second)+time.Second)
	}
	return text.String()
}

func (a *app) trimCommand() *cobra.Command {
	var before int64
	cmd := a.command("trim --store DIR STREAM --before N", "Drop a stream's offsets below N", cobra.ExactArgs(1),
		func(ctx context.Context, args []string) error {
			return a.reach(ctx, existing(), func(store live.Store) error {
				start, err := store.Trim(ctx, live.Named(args[0]), stream.Offset(before))
				if err != nil && outcome.ClassOf(err) != outcome.Held {
					return err
				}
				result := struct {
					Stream string        `json:"stream"`
					Trim   stream.Offset `json:"trim"`
				}{args[0], start}
				return cmp.Or(report(a, result, fmt.Sprintf("%s starts at %d\n", display(args[0]), start)), err)
			})
		})
	cmd.Flags().Int64Var(&before, "before", 0, "the first `offset` to keep")
	_ = cmd.MarkFlagRequired("before") // fails only for a flag that does not exist
	return a.reporting(cmd)
}

func (a *app) deleteCommand() *cobra.Command {
	return a.reporting(a.command("delete --store DIR STREAM", "Delete a stream", cobra.ExactArgs(1),
		func(ctx context.Context, args []string) error {
			return a.reach(ctx, existing(), func(store live.Store) error {
				if err := store.Delete(ctx, live.Named(args[0])); err != nil {
					return err
				}
				return report(a, map[string]string{"deleted": args[0]}, fmt.Sprintf("deleted %s\n", display(args[0])))
			})
		}))
}
