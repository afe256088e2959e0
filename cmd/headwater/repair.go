package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// offsets is a range as reports have it, with the ledger or object of a damaged one, and the time or the cause of a lost one.
type offsets struct {
	Start    stream.Offset `json:"start"`
	End      stream.Offset `json:"end"`
	Root     string        `json:"root,omitempty"`
	Declared time.Time     `json:"declared,omitzero"`
	Why      string        `json:"why,omitempty"`
}

func (o offsets) String() string { return stream.Range{Start: o.Start, End: o.End}.String() }

func offsetsOf(ranges []stream.Range) []offsets {
	list := []offsets{}
	for _, r := range ranges {
		list = append(list, offsets{Start: r.Start, End: r.End})
	}
	return list
}

// repaired is what repair reports.
type repaired struct {
	Restored []offsets `json:"restored"`
	Lost     []offsets `json:"lost"`
	Differs  []offsets `json:"differs"`
	Damaged  []offsets `json:"damaged"`
}

func (a *app) repairCommand() *cobra.Command {
	var from, lost string
	var remedy live.Remedy
	var cmd *cobra.Command
	cmd = a.command("repair --store DIR STREAM", "List a stream's damage, take it from a backup, or declare it lost", cobra.ExactArgs(1),
		func(ctx context.Context, args []string) (err error) {
			if cmd.Flags().Changed("from") {
				remedy.From, err = parsePlace("--from", from)
			} else if remedy.Backup != 0 {
				err = outcome.New(outcome.Invalid, "--backup goes with --from")
			}
			if err == nil && cmd.Flags().Changed("declare-lost") {
				remedy.DeclareLost, err = parseRange(lost)
			}
			if err != nil {
				return err
			}
			return a.reach(ctx, existing(), func(store live.Store) error { return a.repair(ctx, store, args[0], remedy) })
		})
	cmd.Flags().StringVar(&from, "from", "", "take the damaged entries from the backups in this `place`, or from this copy of the store; it is only read")
	cmd.Flags().Uint64Var(&remedy.Backup, "backup", 0, "the backup's `number` (default: the newest)")
	cmd.Flags().StringVar(&lost, "declare-lost", "", "give up for good what cannot be read in this `range`: START:END, without END itself")
	return a.reporting(cmd)
}

func parseRange(text string) (stream.Range, error) {
	first, second, _ := strings.Cut(text, ":")
	start, startErr := strconv.ParseInt(first, 10, 64)
	end, endErr := strconv.ParseInt(second, 10, 64)
	if startErr != nil || endErr != nil || start < 0 || end <= start {
		return stream.Range{}, outcome.New(outcome.Invalid, "--declare-lost takes START:END, such as 100:101 for offset 100 alone, and not %.60q", text)
	}
	return stream.Range{Start: stream.Offset(start), End: stream.Offset(end)}, nil
}

func (a *app) repair(ctx context.Context, store live.Store, name string, remedy live.Remedy) error {
	stop := a.progress().tick("reading the stream")
	done, err := store.Repair(ctx, live.Named(name), remedy)
	stop()
	if err != nil && len(done.Restored)+len(done.Lost)+len(done.Damaged) == 0 {
		return err
	}
	result := repaired{offsetsOf(done.Restored), offsetsOf(done.Lost), offsetsOf(done.Differs), []offsets{}}
	for _, d := range done.Damaged {
		result.Damaged = append(result.Damaged, offsets{Start: d.Range.Start, End: d.Range.End, Root: d.Root})
	}
	return cmp.Or(report(a, result, result.describe()), err)
}

func (r *repaired) describe() string {
	var text strings.Builder
	for _, o := range r.Restored {
		fmt.Fprintf(&text, "restored offsets %v from the backup\n", o)
	}
	for _, o := range r.Differs {
		fmt.Fprintf(&text, "the backup's entries at offsets %v do not match this store's checksums, and were not taken\n", o)
	}
	for _, o := range r.Lost {
		fmt.Fprintf(&text, "declared offsets %v lost\n", o)
	}
	for _, o := range r.Damaged {
		fmt.Fprintf(&text, "offsets %v are damaged, in %s\n", o, cmp.Or(o.Root, "the catalog"))
	}
	if n := len(r.Damaged); n > 0 {
		fmt.Fprintf(&text, "to get them back, put the files back and run verify, or run repair with --from BACKUP\n"+
			"to go on without them, run repair with --declare-lost %d:%d, which keeps every entry that can be read\n", r.Damaged[0].Start, r.Damaged[n-1].End)
	}
	return cmp.Or(text.String(), "no damage was found\n")
}
