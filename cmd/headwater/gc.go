package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
)

func (a *app) gcCommand() *cobra.Command {
	var pass gc.PassOptions
	var erasing bool
	cmd := a.command("gc --store DIR", "Apply retention, and delete what nothing needs", cobra.NoArgs,
		func(ctx context.Context, _ []string) error {
			if erasing && pass.DryRun {
				return outcome.New(outcome.Invalid, "--erase has no dry run")
			}
			return a.reach(ctx, existing(), func(store live.Store) error {
				c := &collection{DryRun: pass.DryRun, Items: []gc.Item{}}
				err := a.collect(ctx, store, pass, c)
				if pass.NoGrace && !pass.DryRun && err == nil {
					err = a.reclaim(ctx, store, pass, c)
				}
				if erasing && !errors.Is(err, live.ErrGone) { // it collects too, so it meets again any failure that lasts
					err = a.erase(ctx, store, c)
				}
				slices.SortFunc(c.Items, func(x, y gc.Item) int { return cmp.Compare(x.Root, y.Root) })
				return cmp.Or(report(a, c, c.describe()), err)
			})
		})
	flags := cmd.Flags()
	flags.BoolVar(&pass.DryRun, "dry-run", false, "change nothing, and list what a real pass would delete")
	flags.BoolVar(&pass.NoGrace, "no-grace", false, "skip the waits, but no proof, and move live entries out of what is mostly dead")
	flags.BoolVar(&erasing, "erase", false, "leave no byte of what was deleted, trimmed or compacted away, or say why not")
	flags.BoolVar(&pass.DeleteOrphans, "delete-orphans", false, "also delete the store's objects and ledgers that the catalog does not know")
	cmd.AddCommand(a.explainCommand())
	return a.reporting(cmd)
}

// collection is what the gc command has done, in all its passes.
type collection struct {
	DryRun bool `json:"dry_run"`
	gc.Report
	Items []gc.Item `json:"items"`
	// Rewritten is the payload that was copied between the passes.
	Rewritten int64         `json:"rewritten_bytes,omitempty"`
	Erasure   *erase.Report `json:"erasure,omitempty"`
}

// collect runs a pass of GC, and adds its work to c. What is kept and listed is as the last pass found it.
func (a *app) collect(ctx context.Context, store live.Store, opts gc.PassOptions, c *collection) error {
	bar := a.progress()
	defer bar.clear()
	c.Items = slices.DeleteFunc(c.Items, func(item gc.Item) bool { return !item.Deleted })
	opts.OnItem = func(item gc.Item) { c.Items = append(c.Items, item) }
	opts.OnProgress = func(r gc.Report) { bar.show("%d roots looked at, %s deleted", r.Roots, size(r.DeletedBytes)) }
	r, err := store.Collect(ctx, opts)
	r.Trimmed += c.Trimmed
	r.Purged += c.Purged
	r.Roots += c.Forgotten
	r.Deleted += c.Deleted
	r.DeletedBytes += c.DeletedBytes
	r.Forgotten += c.Forgotten
	r.Inventory.Orphans += c.Inventory.OrphansDeleted
	r.Inventory.OrphansDeleted += c.Inventory.OrphansDeleted
	c.Report = r
	return err
}

// reclaim rewrites what keeps dead bytes from GC, and collects again. On a full disk
// each turn frees only a little, so it goes on for as long as that helps.
func (a *app) reclaim(ctx context.Context, store live.Store, opts gc.PassOptions, c *collection) error {
	for {
		bar := a.progress()
		rewritten, rewriteErr := store.Materialize(ctx, materialize.PassOptions{
			NoGrace: true, OnProgress: func(r materialize.Report) { bar.show("%s rewritten", size(c.Rewritten+r.Bytes)) },
		})
		bar.clear()
		c.Rewritten += rewritten.Bytes
		freed := c.DeletedBytes
		err := a.collect(ctx, store, opts, c)
		if err == nil && outcome.ClassOf(rewriteErr) == outcome.NoSpace && c.DeletedBytes > freed {
			continue
		}
		if rewriteErr != nil { // GC has done its own part, and the exit status is for that
			a.warn("some space is kept, because rewriting failed: %v", rewriteErr)
		}
		return err
	}
}

func (a *app) erase(ctx context.Context, store live.Store, c *collection) error {
	bar := a.progress()
	defer bar.clear()
	kafkaErr := store.PrepareErase(ctx)
	r, err := store.Erase(ctx, erase.PassOptions{OnProgress: func(r erase.Report) {
		bar.show("erasing: %d of %d objects and ledgers are left", r.Left, r.Suspects)
	}})
	if kafkaErr != nil {
		kafkaErr = outcome.Wrap(outcome.ClassOf(kafkaErr), kafkaErr, "compacting Kafka's streams failed")
		r.Complete = false
		r.Obstacles = append(r.Obstacles, erase.Obstacle{Class: outcome.ClassOf(kafkaErr), Detail: a.redact(kafkaErr.Error())})
	}
	c.Erasure = &r
	return cmp.Or(err, kafkaErr)
}

func (c *collection) describe() string {
	var text strings.Builder
	deleted, trimmed := "deleted", "trimmed"
	if c.DryRun {
		deleted, trimmed = "would delete", "would trim"
	}
	for _, item := range c.Items {
		verb := deleted
		if !item.Deleted {
			verb = "kept"
		}
		if item.Orphan {
			verb += " orphan"
		}
		fmt.Fprintf(&text, "%s %s (%s)\n", verb, item.Root, size(item.Size))
	}
	if c.Rewritten > 0 {
		fmt.Fprintf(&text, "rewrote %s\n", size(c.Rewritten))
	}
	fmt.Fprintf(&text, "%s %d of %s (%s); retention %s %s\n", deleted, c.Deleted, count(c.Roots, "root", "roots"),
		size(c.DeletedBytes), trimmed, count(c.Trimmed, "stream", "streams"))
	for _, veto := range slices.Sorted(maps.Keys(c.Kept)) {
		fmt.Fprintf(&text, "kept for %s: %d\n", veto, c.Kept[veto])
	}
	inv, coverage := &c.Inventory, "complete"
	if !inv.Complete {
		coverage = "incomplete"
	}
	fmt.Fprintf(&text, "inventory %s: %s and %s (%s), %s\n", coverage, count(inv.Objects, "object", "objects"),
		count(inv.Ledgers, "ledger", "ledgers"), size(inv.Bytes), count(inv.Orphans, "orphan", "orphans"))
	if inv.Missing > 0 {
		fmt.Fprintf(&text, "needed and missing: %s; doctor names the streams and ranges\n", count(inv.Missing, "object or ledger", "objects or ledgers"))
	}
	if c.Erasure != nil {
		text.WriteString(describeErasure(c.Erasure))
	}
	return text.String()
}

func describeErasure(r *erase.Report) string {
	var text strings.Builder
	fmt.Fprintf(&text, "erasing moved %s, and deleted %d of %s\n", size(r.Moved), r.Suspects-r.Left, count(r.Suspects, "root", "roots"))
	for _, name := range r.History {
		fmt.Fprintf(&text, "%s still has what compaction dropped, in its committed view\n", display(name))
	}
	for _, obstacle := range r.Obstacles {
		fmt.Fprintf(&text, "not erased: %s\n", obstacle.Detail)
	}
	if r.Complete {
		fmt.Fprintf(&text, "erased all that was deleted, trimmed or compacted away before %s\n", r.Began.Format(time.RFC3339))
	}
	return text.String()
}

func (a *app) explainCommand() *cobra.Command {
	return a.reporting(a.command("explain --store DIR [ROOT]", "Say why an object or ledger is kept, or each of them", cobra.MaximumNArgs(1),
		func(ctx context.Context, args []string) error {
			return a.reach(ctx, existing(), func(store live.Store) error {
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
