package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// cursorStatus is a cursor as the command reports it.
type cursorStatus struct {
	Name      string        `json:"name"`
	Loose     bool          `json:"loose"`
	Watermark stream.Offset `json:"watermark"`
	End       stream.Offset `json:"end"`
	Lag       int64         `json:"lag"`
	Holes     int64         `json:"holes"`
}

// cursorChange is what reset and delete report.
type cursorChange struct {
	Stream    string         `json:"stream"`
	Cursor    string         `json:"cursor"`
	Watermark *stream.Offset `json:"watermark,omitempty"`
}

func (a *app) cursorsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cursors", Short: "List, reset or delete a stream's cursors", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return outcome.New(outcome.Invalid, "say what to do with cursors: list, reset or delete")
		},
	}
	list := a.command("list --store DIR STREAM", "List a stream's cursors, with their lag", cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		return a.reach(ctx, existing(), func(store live.Store) error { return a.listCursors(ctx, store, args[0]) })
	})
	var to string
	var force bool
	reset := a.command("reset --store DIR STREAM CURSOR --to POSITION", "Move a cursor, and fence its consumer", cobra.ExactArgs(2), func(ctx context.Context, args []string) error {
		position, err := parsePosition(to)
		if err != nil {
			return err
		}
		return a.reach(ctx, existing(), func(store live.Store) error {
			at, err := store.ResetCursor(ctx, live.Named(args[0]), args[1], position, force)
			if err != nil {
				return err
			}
			return report(a, cursorChange{args[0], args[1], &at}, fmt.Sprintf("%s is at offset %d\n", display(args[1]), at))
		})
	})
	reset.Flags().StringVar(&to, "to", "", "oldest, newest, an offset, or a time: "+timeForms)
	remove := a.command("delete --store DIR STREAM CURSOR", "Delete a cursor, and fence its consumer", cobra.ExactArgs(2), func(ctx context.Context, args []string) error {
		return a.reach(ctx, existing(), func(store live.Store) error {
			if err := store.DeleteCursor(ctx, live.Named(args[0]), args[1], force); err != nil {
				return err
			}
			return report(a, cursorChange{Stream: args[0], Cursor: args[1]}, fmt.Sprintf("deleted %s\n", display(args[1])))
		})
	})
	for _, change := range []*cobra.Command{reset, remove} {
		change.Flags().BoolVar(&force, "force", false, "do it though a consumer in the process that has --store open is using the cursor")
	}
	cmd.AddCommand(a.reporting(list), a.reporting(reset), a.reporting(remove))
	return cmd
}

func (a *app) listCursors(ctx context.Context, store live.Store, name string) error {
	cursors, err := store.Cursors(ctx, live.Named(name))
	if err != nil && outcome.ClassOf(err) != outcome.Damaged {
		return err
	}
	list, rows := []cursorStatus{}, []string{"NAME\tWATERMARK\tLAG\tHOLES\tHOLDS TRIM"}
	for _, c := range cursors {
		list = append(list, cursorStatus(c))
		rows = append(rows, fmt.Sprintf("%s\t%d\t%d\t%d\t%t", display(c.Name), c.Watermark, c.Lag, c.Holes, !c.Loose))
	}
	return cmp.Or(report(a, list, table(rows)), err)
}

func parsePosition(text string) (live.Position, error) {
	text = strings.TrimSpace(text)
	if offset, ok := parseOffset(text); ok {
		return live.Position{Offset: offset}, nil
	}
	if t, ok := parseMoment(text, time.Now()); ok {
		return live.Position{Time: &t}, nil
	}
	switch named[edge](text) {
	case oldest:
		return live.Position{Offset: stream.Oldest}, nil
	case newest:
		return live.Position{Newest: true}, nil
	}
	return live.Position{}, outcome.New(outcome.Invalid, "--to takes oldest, newest, an offset, or a time like 2026-01-02T15:04:05Z, and not %.60q", text)
}
