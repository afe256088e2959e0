package keyindex

import (
	"bytes"
	"context"
	"slices"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// A search returns up to about batchBytes, and up to batchEntries.
	batchEntries, batchBytes = 1024, 1 << 20
	// slowGap is how many entries a search looks through before a diagnosis is told.
	slowGap = 1 << 16
)

// search looks for one key's entries, on one basis, until it has enough.
type search struct {
	e *Engine
	*basis
	key     []byte
	hash    uint64
	view    stream.View
	reverse bool
	// left is the range in which the last offsets of the remaining entries lie.
	left       stream.Range
	maxEntries int
	maxBytes   int64

	found []stream.Entry
	bytes int64
	// coverage is the furthest that the compacted view has been seen to reach.
	coverage stream.Offset
}

// newSearch returns one for a key's latest entry in a view.
func (e *Engine) newSearch(b *basis, view stream.View, key []byte) *search {
	return &search{
		e: e, basis: b, key: key, hash: hashOf(key), view: view, reverse: true,
		left: stream.Range{Start: b.Layout.TrimOf(view), End: b.end}, maxEntries: 1, maxBytes: batchBytes, coverage: b.Layout.Coverage,
	}
}

func (s *search) isFull() bool { return len(s.found) >= s.maxEntries || s.bytes >= s.maxBytes }

func (s *search) run(ctx context.Context) error {
	for s.left.Start < s.left.End && !s.isFull() {
		var err error
		if p := s.edge(s.left, s.reverse); p.run == nil && p.chunk == nil {
			err = s.lookThrough(ctx, p.Range)
		} else {
			err = s.lookUp(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// past returns what is left of a range once the search has dealt with another, at its edge.
func (s *search) past(r, done stream.Range) stream.Range {
	if s.reverse {
		return stream.Range{Start: r.Start, End: min(r.End, done.Start)}
	}
	return stream.Range{Start: max(r.Start, done.End), End: r.End}
}

func only(o stream.Offset) stream.Range { return stream.Range{Start: o, End: o + 1} }

// lookUp takes the next postings, as far as the next gap, and reads their entries.
func (s *search) lookUp(ctx context.Context) error {
	offsets, left, err := s.candidates(ctx)
	for err == nil && len(offsets) > 0 {
		var done int
		done, err = s.pick(ctx, offsets)
		offsets = offsets[done:]
		if s.isFull() {
			return err
		}
	}
	if err == nil {
		s.left = left
	}
	return err
}

// candidates returns the offsets of the next postings, and what is left after them.
func (s *search) candidates(ctx context.Context) (offsets []stream.Offset, left stream.Range, err error) {
	p := probe{hash: s.hash, reverse: s.reverse, limit: s.maxEntries - len(s.found)}
	for left = s.left; left.Start < left.End; left = s.past(left, p.Range) {
		next := s.edge(left, s.reverse)
		p.Range = next.Range
		switch {
		case next.chunk != nil:
			offsets = s.tail.probe(next.chunk, &p, offsets)
		case next.run != nil:
			offsets, err = s.e.probeRun(ctx, next.run, &p, offsets)
		default:
			return offsets, left, nil
		}
		if outcome.ClassOf(err) == outcome.Damaged {
			s.e.reject(ctx, s.tail, next.run)
			err = errStale
		}
		if err != nil {
			return nil, left, err
		}
		if len(offsets) == p.limit {
			return offsets, s.past(left, only(offsets[len(offsets)-1])), nil
		}
	}
	return offsets, left, nil
}

// reject stops using a run whose bytes are wrong or missing. Most likely it has been merged and collected. If it is still listed, it is dropped.
func (e *Engine) reject(ctx context.Context, t *tail, run *catalog.KeyRun) {
	t.reject(run)
	_ = e.cat.DropKeyRun(ctx, run) // a process that may not write goes on without the run
	e.Wake(run.Stream())
}

// pick reads the entries at the first of some offsets, and keeps those that have the key. It returns how many offsets it has dealt with.
func (s *search) pick(ctx context.Context, offsets []stream.Offset) (int, error) {
	res, done, err := s.e.reader.Wiring(wiring.Key{}).Pick(ctx, s.ID, s.view, offsets)
	if err != nil {
		return 0, err
	}
	if min(offsets[0], offsets[done-1]) < res.Trim || max(offsets[0], offsets[done-1]) >= res.End {
		return 0, errStale
	}
	s.coverage = max(s.coverage, res.Coverage)
	s.found = slices.Grow(s.found, len(res.Entries))
	for i := range res.Entries {
		if entry := &res.Entries[i]; s.matches(entry) && s.keep(entry) {
			return done, nil
		}
	}
	s.left = s.past(s.left, only(offsets[done-1]))
	return done, nil
}

func (s *search) matches(entry *stream.Entry) bool {
	return entry.Key != nil && bytes.Equal(entry.Key, s.key)
}

// keep adds an entry to the result, and reports whether that is then full.
func (s *search) keep(entry *stream.Entry) bool {
	s.found = append(s.found, *entry)
	s.bytes += entry.Size()
	s.left = s.past(s.left, only(entry.End()-1))
	return s.isFull()
}

// lookThrough reads all the entries of a range that no part covers.
func (s *search) lookThrough(ctx context.Context, gap stream.Range) error {
	seen := 0
	for entry, err := range s.e.reader.Scan(ctx, s.ID, stream.ScanRequest{From: gap.Start, Until: gap.End, View: s.view, Reverse: s.reverse, Borrow: true}) {
		if outcome.ClassOf(err) == outcome.Trimmed {
			return errStale
		}
		if err != nil {
			return err
		}
		seen++
		if seen == slowGap {
			s.e.opts.Recorder.Note(diagnosis.Finding{Bottleneck: diagnosis.Unindexed, Stream: s.Layout.Name, Operation: "search", Weight: int64(gap.End - gap.Start)},
				outcome.New(outcome.OverBudget, "the key index lacks the offsets %v", gap))
		}
		if entry.End() <= gap.End && s.matches(&entry) && s.keep(&(&stream.Batch{Entries: []stream.Entry{entry}}).Clone().Entries[0]) {
			break
		}
	}
	if !s.isFull() {
		s.left = s.past(s.left, gap)
	}
	if s.view != stream.Compacted {
		return nil
	}
	now, err := s.e.cat.Snapshot(ctx, s.ID)
	if err == nil {
		s.coverage = max(s.coverage, now.Layout.Coverage)
	}
	return err
}

// mayHaveMissed reports whether compaction may have dropped the key's latest entry below the basis's end, in favour of one past that end.
func (s *search) mayHaveMissed() bool {
	return s.view == stream.Compacted && s.coverage > s.end
}
