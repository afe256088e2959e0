package salvage

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/snapshot"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/memory"
)

// logLedgers has no ledgers but those that can be read from a bucket's log.
type logLedgers struct {
	provider.Ledgers
	log *wiring.LogWreck
}

func (l logLedgers) Read(ctx context.Context, id provider.LedgerID, pos int64, p []byte) error {
	return l.log.ReadLedger(ctx, id, pos, p)
}

// readBucketLog is readDirectory for the log of a store that was wholly in its bucket. It does nothing for any other bucket.
func (s *salvaging) readBucketLog(ctx context.Context, taken *snapshot.Snapshot) (movedOn bool, err error) {
	log, err := bucketlog.OpenWreck(ctx, wiring.Key{}, s.from.bucket)
	if err != nil || log == nil {
		return false, err
	}
	s.from.Ledgers = tolerantLedgers{logLedgers{memory.New().Ledgers, log}}
	for kv := range log.Records {
		if err := s.learn(kv, moment{log.Sequence, fromTables}); err != nil {
			return false, err
		}
	}
	s.known.tables = &wiring.Tables{Sequence: log.Sequence, Covers: func(string) bool { return log.Sequence > 0 }}
	for sequence, kv := range log.Changes {
		if err := s.learn(kv, moment{sequence, fromLogs}); err != nil {
			return false, err
		}
	}
	behind := taken != nil && taken.To > log.Last
	if log.Err != nil {
		s.note("the bucket's log cannot all be read: %v", log.Err)
	} else if behind {
		s.note("the snapshot among the objects is later than the bucket's log, which has lost its end")
	}
	s.known.skipped = taken != nil && taken.From < log.Lacked
	s.known.current = log.Err == nil && !behind && log.Sequence > 0
	return true, s.readFrames(ctx, log.Frames)
}

// readFrames reads the directories of the frames whose commit records may be lost.
func (s *salvaging) readFrames(ctx context.Context, frames []wiring.Frame) error {
	const atOnce = 16
	var mu sync.Mutex // guards the evidence
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, frame := range frames {
		root := catalog.RootID(frame.Ledger)
		group.Go(func() error {
			dir, err := format.ReadDirectory(frame.Size, func(pos int64, p []byte) error { return s.from.Fetch(groupCtx, root, frame.Pos+pos, p) })
			if isDamage(err) { // the report has the offsets that this leaves out
				return nil
			}
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			return s.known.addSections(root, frame.Pos, dir.Sections)
		})
	}
	return group.Wait()
}
