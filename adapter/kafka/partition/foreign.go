package partition

import (
	"context"
	"slices"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/internal/foreign"
	"github.com/headwater-log/headwater/stream"
)

func isBatch(e *stream.Entry) bool {
	_, err := storedBatch(e.Value, int64(e.Offset))
	return err == nil && e.Key == nil
}

func foreignIn(s *headwater.Stream) *foreign.Entries {
	return foreign.New(s, snapshotBookmark, isBatch)
}

// ownBatch returns an entry's batch, or nil if the entry is foreign, and so to be stepped over.
func ownBatch(ctx context.Context, e *stream.Entry, known *foreign.Entries) (batch, error) {
	if isBatch(e) {
		return e.Value, nil
	}
	return nil, known.Confirm(ctx, e)
}

// dropForeign leaves only batches in a read's result.
func (l *Log) dropForeign(ctx context.Context, res *stream.ReadResult) (err error) {
	res.Entries = slices.DeleteFunc(res.Entries, func(e stream.Entry) bool {
		if err != nil || isBatch(&e) {
			return false
		}
		err = l.foreign.Confirm(ctx, new(e))
		return true
	})
	return err
}
