package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
)

func (a *app) gcCommand() *cobra.Command {
	opts := existing()
	var pass gc.PassOptions
	cmd := a.command("gc --store DIR", "Apply retention, and delete what nothing needs", cobra.NoArgs,
		func(ctx context.Context, _ []string) error {
			return a.withStore(ctx, opts, func(store *headwater.Store) error { return a.collect(ctx, store, pass) })
		})
	flags := cmd.Flags()
	flags.BoolVar(&pass.DryRun, "dry-run", false, "change nothing, and list what a real pass would delete")
	flags.BoolVar(&pass.NoGrace, "no-grace", false, "skip the waits, but no proof")
	flags.BoolVar(&opts.GC.DeleteOrphans, "delete-orphans", false, "also delete the store's objects and ledgers that the catalog does not know")
	cmd.AddCommand(a.explainCommand())
	return a.reporting(cmd)
}

func (a *app) collect(ctx context.Context, store *headwater.Store, opts gc.PassOptions) (err error) {
	result := struct {
		DryRun bool `json:"dry_run"`
		gc.Report
		Items []gc.Item `json:"items"`
	}{DryRun: opts.DryRun, Items: []gc.Item{}}
	bar := a.progress()
	opts.OnItem = func(item gc.Item) { result.Items = append(result.Items, item) }
	opts.OnProgress = func(r gc.Report) { bar.show("%d roots looked at, %s deleted", r.Roots, size(r.DeletedBytes)) }
	result.Report, err = store.Collect(ctx, opts)
	bar.clear()
	slices.SortFunc(result.Items, func(x, y gc.Item) int { return cmp.Compare(x.Root, y.Root) })

	var text strings.Builder
	deleted, trimmed := "deleted", "trimmed"
	if opts.DryRun {
		deleted, trimmed = "would delete", "would trim"
	}
	for _, item := range result.Items {
		verb := deleted
		if !item.Deleted {
			verb = "kept"
		}
		if item.Orphan {
			verb += " orphan"
		}
		fmt.Fprintf(&text, "%s %s (%s)\n", verb, item.Root, size(item.Size))
	}
	fmt.Fprintf(&text, "%s %d of %s (%s); retention %s %s\n", deleted, result.Deleted, count(result.Roots, "root", "roots"),
		size(result.DeletedBytes), trimmed, count(result.Trimmed, "stream", "streams"))
	for _, veto := range slices.Sorted(maps.Keys(result.Kept)) {
		fmt.Fprintf(&text, "kept for %s: %d\n", veto, result.Kept[veto])
	}
	inv, coverage := &result.Inventory, "complete"
	if !inv.Complete {
		coverage = "incomplete"
	}
	fmt.Fprintf(&text, "inventory %s: %s and %s (%s), %s\n", coverage, count(inv.Objects, "object", "objects"),
		count(inv.Ledgers, "ledger", "ledgers"), size(inv.Bytes), count(inv.Orphans, "orphan", "orphans"))
	return cmp.Or(report(a, result, text.String()), err)
}

func (a *app) explainCommand() *cobra.Command {
	return a.reporting(a.command("explain --store DIR [ROOT]", "Say why an object or ledger is kept, or each of them", cobra.MaximumNArgs(1),
		func(ctx context.Context, args []string) error {
			return a.withStore(ctx, existing(), func(store *headwater.Store) error {
				all := store.ExplainAll(ctx)
				if len(args) == 1 {
					all = func(yield func(gc.Explanation, error) bool) { yield(store.Explain(ctx, args[0])) }
				}
				list := []gc.Explanation{}
				var text strings.Builder
				for x, err := range all {
					if err != nil {
						return err
					}
					list = append(list, x)
					fmt.Fprintf(&text, "%s is %s\n", x.Root, x.State)
					for _, reason := range x.Reasons {
						fmt.Fprintf(&text, "  %s\n", reason)
					}
					if x.More {
						text.WriteString("  and more\n")
					} else if len(x.Reasons) == 0 {
						text.WriteString("  nothing keeps it from the next pass\n")
					}
				}
				return report(a, list, text.String())
			})
		}))
}
