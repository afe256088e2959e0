package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
)

type damage struct {
	Stream string `json:"stream"`
	Start  int64  `json:"start"`
	End    int64  `json:"end"`
	Root   string `json:"root,omitempty"`
	Error  string `json:"error"`
}

func (a *app) verifyCommand() *cobra.Command {
	return a.reporting(a.command("verify --store DIR", "Check the catalog against the stored bytes, and name all damage", cobra.NoArgs,
		func(ctx context.Context, _ []string) error {
			return a.reach(ctx, existing(), func(store live.Store) error { return a.verify(ctx, store) })
		}))
}

func (a *app) verify(ctx context.Context, store live.Store) (err error) {
	result := struct {
		read.VerifyReport
		Damage []damage `json:"damage"`
	}{Damage: []damage{}}
	var text strings.Builder
	bar := a.progress()
	result.VerifyReport, err = store.Verify(ctx, read.VerifyOptions{
		OnProgress: func(r read.VerifyReport) { bar.show("%d streams, %s checked", r.Streams, size(r.Bytes)) },
		OnDamage: func(found *outcome.Error) {
			where := cmp.Or(found.Damage, &outcome.Damage{})
			result.Damage = append(result.Damage, damage{found.Stream, where.Start, where.End, where.Root, found.Error()})
			fmt.Fprintln(&text, found)
		},
	})
	bar.clear()
	fmt.Fprintf(&text, "checked %s, %s and %s (%s): %d damaged\n", count(result.Streams, "stream", "streams"),
		count(result.Commits, "commit", "commits"), count(result.Generations, "generation", "generations"), size(result.Bytes), result.Damaged)
	return cmp.Or(report(a, result, text.String()), err)
}
