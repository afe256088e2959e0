package read

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// OffsetAt returns the offset of the first untrimmed entry whose time is at or after
// t, or the stream's end if there is none. Times need not be in order.
//
// It is a binary search, unless an entry at or after t has been trimmed, such as one that was
// dated far ahead. It then goes through the block tables of the generations before the
// answer, and through the entries before it that are in no generation.
func (e *Engine) OffsetAt(ctx context.Context, id stream.ID, t time.Time) (offset stream.Offset, err error) {
	for range maxResolves {
		offset, err = e.offsetAt(ctx, id, t)
		// These mean that the layout moved during the search.
		if class := outcome.ClassOf(err); class != outcome.Conflict && class != outcome.Trimmed {
			return offset, err
		}
	}
	return 0, outcome.Wrap(outcome.OverBudget, err, "the stream's layout kept changing")
}

// offsetAt searches on one snapshot.
func (e *Engine) offsetAt(ctx context.Context, id stream.ID, t time.Time) (stream.Offset, error) {
	if err := e.checkOpen(); err != nil {
		return 0, err
	}
	snap, err := e.cat.Snapshot(ctx, id)
	if err != nil {
		return 0, err
	}
	// A source has the highest time of the whole stream up to its end, trimmed entries
	// included. So the search proves only that the answer is not before from.
	from, err := e.cat.Search(ctx, snap, func(s *catalog.Source) bool { return !time.Unix(0, s.Latest).Before(t) })
	if err != nil {
		return from, err
	}
	w := walker{e: e, snap: snap, view: stream.Committed, scans: new(int), expected: 1}
	for from < snap.Head.End {
		likely := w.reaching(ctx, from, t)
		if likely.Start == snap.Head.End {
			break
		}
		for entry, err := range e.Scan(ctx, id, stream.ScanRequest{From: likely.Start, Until: likely.End, Borrow: true}) {
			if err != nil || !entry.Time.Before(t) {
				return max(entry.Offset, snap.Layout.Trim), err
			}
		}
		from = likely.End
	}
	return snap.Head.End, nil
}

// reaching returns the first range from an offset that may have a time at or after t. A block
// of a generation has the highest time of its own entries, so most need not be read. That only
// saves work: at a commit, or at any trouble, the range is all that is left of the stream.
func (w *walker) reaching(ctx context.Context, at stream.Offset, t time.Time) stream.Range {
	end := w.snap.Head.End
	for at < min(end, w.snap.Layout.Materialized) {
		*w.scans = w.e.opts.MaxScans
		src, err := w.next(ctx, at)
		if err != nil || src.gen == nil {
			break
		}
		if src.Lost {
			at = min(src.End, end)
			continue
		}
		table, _, err := w.e.table(ctx, src)
		if err != nil {
			break
		}
		for b, err := range src.Blocks(table) {
			switch {
			case err != nil || at == end:
				return stream.Range{Start: at, End: end}
			case b.End <= at:
			case time.Unix(0, b.Latest).Before(t):
				at = min(b.End, end)
			default:
				return stream.Range{Start: at, End: min(b.End, end)}
			}
		}
	}
	return stream.Range{Start: at, End: end}
}
