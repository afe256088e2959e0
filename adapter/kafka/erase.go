package kafka

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// PrepareErase removes from a store's streams what Kafka's clients have deleted or replaced, so that erasing
// the store then takes its bytes. That is deleted groups and offsets, and the records that compaction replaces.
// A server does the same by itself, but can take two days. It may be called in any process that can materialize,
// whether or not servers are running. It does nothing to a store that has never served Kafka.
func PrepareErase(ctx context.Context, store *headwater.Store) (err error) {
	tables, partitions, err := compactedStreams(ctx, store)
	if err != nil || len(tables)+len(partitions) == 0 {
		return err
	}
	partition.RegisterCodec(store)
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		for _, t := range tables {
			err = cmp.Or(err, restoreTombstoneAge(ctx, t.Stream))
		}
	}()
	if err := compactAll(ctx, store, tables); err != nil {
		return err
	}
	for _, c := range append(partitions, tables...) {
		if failure := releaseReplaced(ctx, c.Stream); outcome.ClassOf(failure) != outcome.NotFound {
			err = cmp.Or(err, failure)
		}
	}
	return err
}

// compactedStream is a table or a compacted partition. end is where it ended when it was listed.
type compactedStream struct {
	*headwater.Stream
	end stream.Offset
}

// compactedStreams returns the tables and the compacted partitions that have entries.
func compactedStreams(ctx context.Context, store *headwater.Store) (tables, partitions []compactedStream, err error) {
	for req, more := (headwater.ListRequest{Prefix: protocol + "/"}), true; more; more = req.After != "" {
		page, err := store.List(ctx, req)
		if err != nil {
			return nil, nil, err
		}
		for _, status := range page.Streams {
			_, isPartition := partition.ParseID(status.Name)
			isTable := strings.HasPrefix(status.Name, groupsPrefix) || strings.HasPrefix(status.Name, transactionsPrefix)
			compacted := status.Config.Compaction.Enabled || status.Compacted.End > status.Trim
			if status.End == 0 || !compacted || (!isTable && !isPartition) {
				continue
			}
			s, err := store.Open(ctx, status.Name)
			switch {
			case outcome.ClassOf(err) == outcome.NotFound:
			case err != nil:
				return nil, nil, err
			case isTable:
				tables = append(tables, compactedStream{s, status.End})
			default:
				partitions = append(partitions, compactedStream{s, status.End})
			}
		}
		req.After = page.Next
	}
	return tables, partitions, nil
}

// compactAll compacts every stream as far as it may be, and goes on until the tables have no tombstones: their
// keys name what was deleted. That takes two passes, or more while another task is compacting a table.
func compactAll(ctx context.Context, store *headwater.Store, tables []compactedStream) error {
	const maxPasses = 16
	for pass := 1; ; pass++ {
		for _, t := range tables {
			if err := t.hurryTombstones(ctx); err != nil {
				return err
			}
		}
		if _, err := store.Materialize(ctx, materialize.PassOptions{NoGrace: true}); err != nil {
			return err
		}
		var left []compactedStream
		for _, t := range tables {
			clean, err := t.isClean(ctx)
			if err != nil {
				return err
			}
			if !clean {
				left = append(left, t)
			}
		}
		tables = left
		if len(tables) == 0 {
			return nil
		}
		if pass == maxPasses {
			return outcome.About(outcome.New(outcome.Unavailable, "its compaction has not caught up in %d passes", pass), tables[0].Name())
		}
		wait.Sleep(ctx, wait.Backoff(pass+1)) // the next call notices the end of ctx
	}
}

// hurriedAge is the tombstone age of a table while it is being prepared.
const hurriedAge = time.Nanosecond

// hurryTombstones has a table drop its tombstones at once.
func (c compactedStream) hurryTombstones(ctx context.Context) error {
	status, err := c.Status(ctx)
	if err != nil || status.Config.Compaction.TombstoneAge == hurriedAge {
		return err
	}
	status.Config.Compaction.TombstoneAge = hurriedAge
	return c.Reconfigure(ctx, status.Config)
}

// restoreTombstoneAge gives a hurried table the default again. Its coordinator does that too, because
// [PrepareErase] may have been killed. One that is still running hurries the table again in its next pass.
func restoreTombstoneAge(ctx context.Context, table *headwater.Stream) error {
	status, err := table.Status(ctx)
	if err != nil || status.Config.Compaction.TombstoneAge != hurriedAge {
		return err
	}
	status.Config.Compaction.TombstoneAge = 0
	return table.Reconfigure(ctx, status.Config)
}

// isClean reports whether a table is compacted up to end, with no tombstone left below that.
func (c compactedStream) isClean(ctx context.Context) (bool, error) {
	status, err := c.Status(ctx)
	if err != nil || status.Compacted.End < c.end {
		return false, err
	}
	for e, err := range c.Scan(ctx, stream.ScanRequest{Until: c.end, View: stream.Compacted}) {
		if err != nil || e.Value == nil {
			return false, err
		}
	}
	return true, nil
}

// releaseReplaced trims the committed entries that the compacted view covers. The store refuses unless that view is healthy.
func releaseReplaced(ctx context.Context, s *headwater.Stream) error {
	status, err := s.Status(ctx)
	if err == nil && status.Compacted.End > status.Trim {
		_, err = s.TrimCommitted(ctx, status.Compacted.End)
	}
	return err
}
