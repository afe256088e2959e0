package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/live"
)

func (a *app) adoptCommand() *cobra.Command {
	cmd := a.command("adopt --store DIR", "Let a moved or restored store delete from its bucket and ledgers", cobra.NoArgs,
		func(ctx context.Context, _ []string) error {
			return a.reach(ctx, existing(), func(store live.Store) error { return a.adopt(ctx, store) })
		})
	cmd.Long = `Only the metadata that owns a bucket or a ledger cluster deletes from it. This makes the store
that you name the owner, and the former owner stops. It also accepts what a rollback has lost.

GC then deletes whatever this store does not need, whoever else needs it. So never run it on
a copy, such as a restore drill, that shares its storage with a store that is still in use.`
	return a.reporting(cmd)
}

func (a *app) adopt(ctx context.Context, store live.Store) error {
	result := struct {
		// Resolved is the findings that kept the store from deleting.
		Resolved []diagnosis.Finding `json:"resolved"`
	}{[]diagnosis.Finding{}}
	before, _ := store.Diagnose(ctx) // only for the report: Adopt meets any failure itself
	var text strings.Builder
	for _, f := range before.Findings {
		if f.Bottleneck == diagnosis.NotOwner || f.Bottleneck == diagnosis.RolledBack {
			result.Resolved = append(result.Resolved, f)
			if f.Stream != "" {
				f.Evidence = display(f.Stream) + ": " + f.Evidence
			}
			fmt.Fprintf(&text, "resolved %s: %s\n", f.Bottleneck, f.Evidence)
		}
	}
	if err := store.Adopt(ctx); err != nil {
		return err
	}
	return report(a, result, text.String()+"this store owns its storage\n")
}
