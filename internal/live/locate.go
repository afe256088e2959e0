package live

import (
	"context"
	"math"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// NoEnd is an Until that no stream reaches.
const NoEnd = stream.Offset(math.MaxInt64)

// Bounds is the entries that end after From, which may be [stream.Oldest], and start before Until.
type Bounds struct {
	From, Until stream.Offset
	// Skip leaves out the first entries at From. The messages of a Pulsar batch share an offset.
	Skip int `json:",omitzero"`
}

// Empty reports whether no entry can be within the bounds.
func (b Bounds) Empty() bool { return b.Until <= max(b.From, 0) }

// Selection is some entries of a view. Each field that is set narrows the bounds.
type Selection struct {
	View stream.View
	Bounds
	// Since takes the place of From. It and Before stand for the first entry whose time is at or after them.
	Since, Before *time.Time
	// Last keeps only that many entries, at the end of what the rest selects.
	Last *int64
	// Key, unless it is nil, has Last count only the entries of that key.
	Key []byte `json:",omitzero"`
	// PastGaps only moves From past the offsets that will never have an entry. The times and Last are then not used.
	PastGaps bool `json:",omitzero"`
}

// Locate implements [Store]. If the stream has no entry at or after Before yet, that does not narrow the bounds.
func (l Local) Locate(ctx context.Context, ref Ref, sel Selection) (Bounds, error) {
	s, err := l.open(ctx, ref)
	if err != nil {
		return Bounds{}, err
	}
	if sel.Last != nil && *sel.Last < 0 {
		return Bounds{}, outcome.New(outcome.Invalid, "the number of entries is negative")
	}
	const tries = 8 // retention may overtake the search
	for try := 1; ; try++ {
		bounds, err := locate(ctx, s, sel)
		if outcome.ClassOf(err) != outcome.Trimmed || try == tries {
			return bounds, err
		}
	}
}

func locate(ctx context.Context, s *headwater.Stream, sel Selection) (bounds Bounds, err error) {
	bounds = sel.Bounds
	if sel.PastGaps {
		bounds.From, err = pastGaps(ctx, s, sel)
		return bounds, err
	}
	if sel.Since == nil && sel.Before == nil && sel.Last == nil {
		return bounds, nil
	}
	// This refuses a From that the view does not have, and gives the view's bounds.
	first, err := s.Read(ctx, stream.ReadRequest{From: sel.From, View: sel.View, MaxEntries: 1})
	if err != nil && outcome.ClassOf(err) != outcome.EndOfStream {
		return bounds, err
	}
	if sel.Since != nil {
		bounds.From, err = offsetAt(ctx, s, sel.View, first.Trim, *sel.Since)
		if err != nil {
			return bounds, err
		}
	}
	if sel.Before != nil {
		at, err := offsetAt(ctx, s, sel.View, first.Trim, *sel.Before)
		if err != nil {
			return bounds, err
		}
		if at < first.End {
			bounds.Until = min(bounds.Until, at)
		}
	}
	within := stream.Range{Start: max(bounds.From, first.Trim), End: min(bounds.Until, first.End)}
	if sel.Last != nil && within.Start < within.End {
		bounds.From, bounds.Skip, err = startOfLast(ctx, s, sel, within)
		return bounds, err
	}
	return bounds, nil
}

// offsetAt is [headwater.Stream.OffsetAt] for a view that begins at start.
// That searches the committed view, and the compacted one may begin before it.
func offsetAt(ctx context.Context, s *headwater.Stream, view stream.View, start stream.Offset, t time.Time) (stream.Offset, error) {
	status, err := s.Status(ctx)
	if err != nil {
		return 0, err
	}
	if start < status.Trim {
		for entry, err := range s.Scan(ctx, stream.ScanRequest{From: start, Until: status.Trim, View: view, Borrow: true}) {
			if err != nil || !entry.Time.Before(t) {
				return max(entry.Offset, start), err
			}
		}
	}
	return s.OffsetAt(ctx, t)
}

// startOfLast returns where the last entries that a selection keeps begin, within a range that is not empty.
func startOfLast(ctx context.Context, s *headwater.Stream, sel Selection, within stream.Range) (from stream.Offset, skip int, _ error) {
	left := *sel.Last
	if left == 0 {
		return within.End, 0, nil
	}
	req := stream.ScanRequest{From: within.Start, Until: within.End, View: sel.View, Reverse: true, Borrow: true}
	entries := s.Scan(ctx, req)
	if sel.Key != nil {
		entries = s.ScanKey(ctx, sel.Key, req)
	}
	from = within.Start
	for entry, err := range entries {
		if left == 0 { // the earlier messages of the same batch are to be skipped
			if err != nil || entry.Offset != from {
				break
			}
			skip++
			continue
		}
		if err != nil {
			return 0, 0, err
		}
		left--
		if left == 0 {
			from = max(entry.Offset, within.Start)
		}
		if left == 0 && !s.IsDecoded() {
			break
		}
	}
	return from, skip, nil
}
