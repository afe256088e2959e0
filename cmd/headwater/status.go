package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// status is a stream as streams and stat report it.
type status struct {
	Name          string         `json:"name"`
	ID            string         `json:"id"`
	Profile       stream.Profile `json:"profile"`
	Sealed        bool           `json:"sealed"`
	Trim          stream.Offset  `json:"trim"`
	End           stream.Offset  `json:"end"`
	Bytes         int64          `json:"bytes"`
	Epoch         uint64         `json:"epoch"`
	Term          uint64         `json:"term"`
	Materialized  stream.Offset  `json:"materialized"`
	Checkpoint    stream.Offset  `json:"checkpoint"`
	Compaction    bool           `json:"compaction"`
	Compacted     stream.Offset  `json:"compacted"`
	IndexKeys     bool           `json:"index_keys"`
	Indexed       stream.Offset  `json:"indexed"`
	RetainSeconds float64        `json:"retain_seconds"`
	RetainBytes   int64          `json:"retain_bytes"`
	StateBase64   []byte         `json:"state_base64,omitempty"`
}

func statusOf(s *stream.Status) status {
	return status{
		Name: s.Name, ID: s.ID.String(), Profile: s.Config.Profile, Sealed: s.Sealed, Trim: s.Trim, End: s.End, Bytes: s.Bytes,
		Epoch: s.Epoch, Term: s.Term, Materialized: s.Materialized, Checkpoint: s.Checkpoint,
		Compaction: s.Config.Compaction.Enabled, Compacted: s.Compacted.End, IndexKeys: s.Config.IndexKeys, Indexed: s.Indexed,
		RetainSeconds: s.Config.Retention.Age.Seconds(), RetainBytes: s.Config.Retention.Bytes, StateBase64: s.State,
	}
}

// table aligns rows whose cells are separated by tabs.
func table(rows []string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = w.Write([]byte(strings.Join(rows, "\n") + "\n")) // a Builder never fails
	_ = w.Flush()
	return text.String()
}

// streamsTable has a column for the key index only if some stream has one.
func streamsTable(list []status) string {
	rows := []string{"NAME\tPROFILE\tTRIM\tEND\tAPPENDED"}
	anyIndexed := slices.ContainsFunc(list, func(s status) bool { return s.IndexKeys })
	if anyIndexed {
		rows[0] += "\tINDEXED"
	}
	for _, s := range list {
		row := fmt.Sprintf("%s\t%s\t%d\t%d\t%s", display(s.Name), s.Profile, s.Trim, s.End, size(s.Bytes))
		switch {
		case s.IndexKeys:
			row += fmt.Sprintf("\t%d", s.Indexed)
		case anyIndexed:
			row += "\t-"
		}
		rows = append(rows, row)
	}
	return table(rows)
}

func (a *app) streamsCommand() *cobra.Command {
	var req headwater.ListRequest
	cmd := a.command("streams --store DIR", "List the streams", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		return a.reach(ctx, existing(), func(store live.Store) error {
			list := []status{}
			var damage error
			for more := true; more; more = req.After != "" {
				page, err := store.List(ctx, req)
				damage = cmp.Or(damage, err)
				if err != nil && outcome.ClassOf(err) != outcome.Damaged {
					return err
				}
				for _, s := range page.Streams {
					list = append(list, statusOf(&s))
				}
				req.After = page.Next
			}
			return cmp.Or(report(a, list, streamsTable(list)), damage)
		})
	})
	cmd.Flags().StringVar(&req.Prefix, "prefix", "", "only the names that begin with this")
	return a.reporting(cmd)
}

func (a *app) statCommand() *cobra.Command {
	return a.reporting(a.command("stat --store DIR [STREAM]", "Show one stream's state, or the store's live and dead bytes", cobra.MaximumNArgs(1),
		func(ctx context.Context, args []string) error {
			return a.reach(ctx, existing(), func(store live.Store) error {
				if len(args) == 1 {
					return a.statStream(ctx, store, args[0])
				}
				return a.statStore(ctx, store)
			})
		}))
}

func (a *app) statStore(ctx context.Context, store live.Store) error {
	space, err := store.Space(ctx)
	if err != nil {
		return err
	}
	row := func(name string, u stream.Usage) string {
		return fmt.Sprintf("%s\t%d\t%s\t%s", name, u.Count, size(u.Live), size(u.Dead))
	}
	return report(a, space, table([]string{"STORAGE\tCOUNT\tLIVE\tDEAD", row("objects", space.Objects), row("ledgers", space.Ledgers)}))
}

func (a *app) statStream(ctx context.Context, store live.Store, name string) error {
	s, err := store.Status(ctx, live.Named(name))
	if err != nil {
		return err
	}
	result := struct {
		status
		Space *stream.Space `json:"space,omitempty"`
		Lost  []offsets     `json:"lost,omitempty"`
	}{status: statusOf(&s)}
	rows := []string{
		"name\t" + display(s.Name),
		"id\t" + s.ID.String(),
		"profile\t" + s.Config.Profile.String(),
		"offsets\t" + stream.Range{Start: s.Trim, End: s.End}.String(),
		"appended\t" + size(s.Bytes),
		fmt.Sprintf("sealed\t%t", s.Sealed),
		fmt.Sprintf("writer\tepoch %d, term %d", s.Epoch, s.Term),
		fmt.Sprintf("materialized\tto %d, checkpoint at %d", s.Materialized, s.Checkpoint),
	}
	if s.Config.Compaction.Enabled {
		rows = append(rows, "compacted\t"+s.Compacted.String())
	}
	if s.Config.IndexKeys {
		rows = append(rows, fmt.Sprintf("key index\tstored to %d", s.Indexed))
	}
	if keep := s.Config.Retention; keep.Age > 0 {
		rows = append(rows, "retain for\t"+keep.Age.String())
	}
	if keep := s.Config.Retention; keep.Bytes > 0 {
		rows = append(rows, "retain bytes\t"+size(keep.Bytes))
	}
	losses, err := store.Losses(ctx, live.RefOf(&s))
	if err != nil && outcome.ClassOf(err) != outcome.Unsupported { // a holder that lacks the call has declared none
		a.warn("its lost ranges could not be listed: %v", err)
	}
	for _, loss := range losses {
		result.Lost = append(result.Lost, offsets{Start: loss.Range.Start, End: loss.Range.End, Declared: loss.Declared})
		rows = append(rows, fmt.Sprintf("lost\t%v, declared at %s", loss.Range, loss.Declared.Format(time.RFC3339)))
	}
	// The state needs only the metadata, so it is shown even if the storage cannot be listed.
	space, err := store.StreamSpace(ctx, live.RefOf(&s))
	if err != nil {
		a.warn("its space could not be counted: %v", err)
		return report(a, result, table(rows))
	}
	result.Space = &space
	rows = append(rows, "live\t"+size(space.Live()), fmt.Sprintf("dead\t%s, in the %s and %s that it needs",
		size(space.Dead()), count(space.Objects.Count, "object", "objects"), count(space.Ledgers.Count, "ledger", "ledgers")))
	return report(a, result, table(rows))
}
