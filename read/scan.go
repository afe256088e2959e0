package read

import (
	"cmp"
	"context"
	"iter"
	"math"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// scanBytes is the size of a scan's reads after its first, so that several cores can share one.
const scanBytes = 4 << 20

// Scan yields entries in order. An error ends the sequence; reaching the end is not one.
func (e *Engine) Scan(ctx context.Context, id stream.ID, req stream.ScanRequest) iter.Seq2[stream.Entry, error] {
	return func(yield func(stream.Entry, error) bool) {
		s := scanner{e: e, id: id, follow: req.Follow, whole: req.Until == 0, req: stream.ReadRequest{From: req.From, Until: req.Until, View: req.View}}
		if req.Borrow {
			s.memory = new(arena)
		}
		defer s.close()
		for !s.done {
			entries, err := s.next(ctx)
			if err != nil {
				yield(stream.Entry{}, err)
				return
			}
			for i := range entries {
				if !yield(entries[i], nil) {
					return
				}
			}
		}
	}
}

type scanner struct {
	e      *Engine
	id     stream.ID
	req    stream.ReadRequest
	follow bool
	whole  bool // the caller set no end
	done   bool
	// Entries are yielded by value, so every read can have the same room for them.
	room   []stream.Entry
	memory *arena
	ahead  commitPage

	watch *Watch        // once a follower has caught up
	known stream.Change // the last that it reported
}

func (s *scanner) close() {
	if s.watch != nil {
		s.watch.Close()
	}
}

// next returns the next entries, which may be none.
func (s *scanner) next(ctx context.Context) ([]stream.Entry, error) {
	if s.watch != nil {
		if entries, err := s.fromMemory(ctx); err != nil || len(entries) > 0 {
			return entries, err
		}
	}
	r := reading{e: s.e, id: s.id, req: s.req, room: &s.room, memory: s.memory, ahead: s.ahead}
	res, err := r.run(ctx)
	if s.ahead = r.ahead; r.last != 0 && s.e.cat.Cached(r.last) { // from afar, read-ahead does this
		s.req.MaxBytes = scanBytes
	}
	if err != nil && outcome.ClassOf(err) != outcome.EndOfStream {
		return nil, err
	}
	if s.whole && s.req.Until != 0 { // what compaction has dropped since the scan began, later entries replace
		s.req.Until = max(s.req.Until, res.Coverage)
	}
	if !s.follow || res.Sealed {
		s.req.Until = min(cmp.Or(s.req.Until, res.End), res.End)
		s.done = res.End == 0
	}
	if s.advance(res.Next); !s.done && res.Next >= res.End && s.watch == nil {
		s.watch = s.e.Watch()
		if err := s.watch.Add(ctx, s.id, res.Next); err != nil {
			return nil, err
		}
	}
	return res.Entries, nil
}

func (s *scanner) advance(next stream.Offset) {
	s.req.From = next
	s.done = s.done || (s.req.Until != 0 && next >= s.req.Until)
}

// fromMemory waits for the stream to move, and takes the new entries from its tail if
// they are there. So a follower that keeps up makes no provider calls.
func (s *scanner) fromMemory(ctx context.Context) ([]stream.Entry, error) {
	for s.known.End <= s.req.From && !s.known.Sealed && !s.known.Deleted {
		if s.room, s.ahead = nil, (commitPage{}); s.memory != nil { // a follower that waits keeps nothing
			*s.memory = nil
		}
		changes, err := s.watch.Next(ctx)
		if err != nil {
			return nil, err
		}
		if s.known = changes[0]; s.known.Err != nil {
			return nil, nil //nolint:nilerr // Read says why, if it still fails
		}
	}
	r := reading{e: s.e, id: s.id, req: s.req, until: cmp.Or(s.req.Until, math.MaxInt64)}
	r.result.Next = s.req.From
	if s.known.Deleted || ctx.Err() != nil || r.check() != nil || r.fromTail() != nil {
		return nil, nil //nolint:nilerr // Read says why
	}
	s.advance(r.result.Next)
	s.e.rec.Add(metrics.ReadPayload, r.bytes, metrics.Labels{View: r.req.View})
	return r.result.Entries, nil
}

// OffsetAt returns the offset of the first untrimmed entry whose time is at or after
// t, or the stream's end if there is none. Times need not be in order.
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

func (e *Engine) offsetAt(ctx context.Context, id stream.ID, t time.Time) (stream.Offset, error) {
	if err := e.open(); err != nil {
		return 0, err
	}
	snap, err := e.cat.Snapshot(ctx, id)
	if err != nil {
		return 0, err
	}
	early := func(latest int64) bool { return time.Unix(0, latest).Before(t) }
	from, err := e.cat.Search(ctx, snap, func(s *catalog.Source) bool { return !early(s.Latest) })
	if err != nil || from == snap.Head.End {
		return from, err
	}
	from = e.skipBlocks(ctx, snap, from, func(b format.Block) bool { return early(b.Latest) })
	for entry, err := range e.Scan(ctx, id, stream.ScanRequest{From: from, Until: snap.Head.End}) {
		if err != nil || !entry.Time.Before(t) {
			return max(entry.Offset, snap.Layout.Trim), err
		}
	}
	return snap.Head.End, nil
}

// skipBlocks moves an offset over the blocks of its generation that skip picks.
// It only saves reading, so it gives up at any trouble.
func (e *Engine) skipBlocks(ctx context.Context, snap *catalog.Snapshot, at stream.Offset, skip func(format.Block) bool) stream.Offset {
	scans := e.opts.MaxScans
	w := walker{e: e, snap: snap, view: stream.Committed, scans: &scans, page: 1}
	src, err := w.next(ctx, at)
	if err != nil || src.gen == nil {
		return at
	}
	table, _ := e.table(ctx, src) // without it there are no blocks to skip
	for b, err := range src.Blocks(table) {
		if err != nil || (b.End > at && !skip(b)) {
			break
		}
		at = max(at, min(b.End, snap.Head.End))
	}
	return at
}
