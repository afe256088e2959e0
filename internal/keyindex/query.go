package keyindex

import (
	"cmp"
	"context"
	"slices"

	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// Wrap puts a host's wrappers around a read.
type Wrap func(next read.Resolver) read.Resolver

// resolver is one read by key, as wrappers see it.
type resolver func(context.Context, stream.ReadRequest) (stream.ReadResult, error)

func (r resolver) Read(ctx context.Context, _ stream.ID, req stream.ReadRequest) (res stream.ReadResult, err error) {
	if req.MaxEntries < 0 || req.MaxBytes < 0 {
		return res, outcome.New(outcome.Invalid, "a read's limit is negative")
	}
	err = retry(func() error {
		res, err = r(ctx, req)
		return err
	})
	if err != nil {
		res.Entries, err = nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	return res, err
}

func checkRequest(view stream.View, key []byte) error {
	switch {
	case key == nil:
		return outcome.New(outcome.Invalid, "the key is nil, and entries with no key are not indexed")
	case view > stream.Compacted:
		return outcome.New(outcome.Invalid, "there is no view %d", view)
	}
	return nil
}

// bounds returns a result with no entries.
func (b *basis) bounds(view stream.View) stream.ReadResult {
	return stream.ReadResult{Trim: b.Layout.TrimOf(view), End: b.end, Next: b.end, Sealed: b.Head.Sealed}
}

// LookUp is [wal.Options.LookUp].
func (e *Engine) LookUp(ctx context.Context, id stream.ID, keys [][]byte) (found wiring.KeyLookup, err error) {
	err = retry(func() error {
		b, err := e.basis(ctx, id, keys...)
		if err != nil {
			return err
		}
		for i, key := range keys {
			if b.known[i] {
				continue
			}
			latest, err := e.searchLatest(ctx, b, stream.Compacted, key)
			if err != nil {
				return err
			}
			if len(latest) > 0 {
				b.versions[i] = versionOf(&latest[0])
			}
		}
		found = wiring.KeyLookup{Versions: b.versions, End: b.end, Trim: b.Layout.CompactedTrim, Epoch: b.Head.Epoch}
		return nil
	})
	return found, err
}

// searchLatest returns a key's latest entry as of a basis, or none, and has the tail remember it.
func (e *Engine) searchLatest(ctx context.Context, b *basis, view stream.View, key []byte) ([]stream.Entry, error) {
	s := e.newSearch(b, view, key)
	if err := s.run(ctx); err != nil {
		return nil, err
	}
	switch {
	case s.mayHaveMissed():
		return nil, errStale
	case len(s.found) > 0 && (view == stream.Compacted || s.found[0].End() > b.Layout.Coverage):
		// Below the coverage, the compacted view may have a later entry, which the committed view has lost.
		b.tail.remember(key, versionOf(&s.found[0]), b.era)
	case view == stream.Compacted:
		b.tail.remember(key, wiring.KeyVersion{}, b.era)
	}
	e.keepBudget()
	return s.found, nil
}

// Latest returns a key's latest entry in a view, or none. It may leave out a tombstone.
func (e *Engine) Latest(ctx context.Context, id stream.ID, view stream.View, key []byte, wrap Wrap) ([]stream.Entry, error) {
	if err := checkRequest(view, key); err != nil {
		return nil, err
	}
	res, err := wrap(resolver(func(ctx context.Context, _ stream.ReadRequest) (stream.ReadResult, error) {
		b, err := e.basis(ctx, id, key)
		if err != nil {
			return stream.ReadResult{}, err
		}
		res := b.bounds(view)
		if b.known[0] && !b.mayHideOlder(view, b.versions[0]) {
			res.Entries, err = e.readVersion(ctx, b, view, key)
		} else {
			res.Entries, err = e.searchLatest(ctx, b, view, key)
		}
		return res, err
	})).Read(ctx, id, stream.ReadRequest{From: stream.Oldest, View: view, MaxEntries: 1})
	return res.Entries, err
}

// mayHideOlder reports whether a view may have a value of a key that the tail remembers as deleted or absent.
// The tail goes by the compacted view. Below the coverage, the committed view may have lost the key's tombstone.
func (b *basis) mayHideOlder(view stream.View, v wiring.KeyVersion) bool {
	l := &b.Layout
	gone := v.Tombstone || v == wiring.KeyVersion{}
	return view == stream.Committed && gone && l.Trim < l.Coverage && v.Range.End <= l.Coverage
}

// readVersion reads the entry of a key whose version the tail remembers.
func (e *Engine) readVersion(ctx context.Context, b *basis, view stream.View, key []byte) ([]stream.Entry, error) {
	v := b.versions[0]
	if v.Tombstone || v.Range.End <= b.Layout.TrimOf(view) {
		return nil, nil
	}
	res, _, err := e.reader.Wiring(wiring.Key{}).Pick(ctx, b.ID, view, []stream.Offset{v.Range.End - 1})
	if err == nil && len(res.Entries) == 0 { // it has been trimmed, replaced or declared lost
		b.tail.forget(key)
		err = errStale
	}
	return res.Entries, err
}

// Scan calls yield with each of a key's entries, until that returns false.
func (e *Engine) Scan(ctx context.Context, id stream.ID, key []byte, req stream.ScanRequest, wrap Wrap, yield func(stream.Entry) bool) error {
	switch {
	case req.Reverse && req.Follow:
		return outcome.New(outcome.Invalid, "a reverse scan cannot follow")
	case req.Until < 0 || (req.Until != 0 && req.Until < req.From):
		return outcome.New(outcome.Invalid, "a read from %d cannot end at %d", req.From, req.Until)
	}
	if err := checkRequest(req.View, key); err != nil {
		return err
	}
	s := scan{e: e, id: id, key: key, req: req, openEnded: req.Until == 0, aligned: req.Until == 0}
	defer s.close()
	next := wrap(resolver(s.read))
	// The host's loop may want only the first few entries, and from far away each costs a request.
	limit := 1
	if !req.Reverse {
		limit = 256
	}
	for ; !s.done; limit = min(16*limit, batchEntries) {
		res, err := next.Read(ctx, id, stream.ReadRequest{From: s.req.From, Until: s.req.Until, View: req.View, MaxEntries: limit, MaxBytes: batchBytes})
		if err != nil {
			return err
		}
		if req.Reverse {
			slices.Reverse(res.Entries)
		}
		for i := range res.Entries {
			if !yield(res.Entries[i]) {
				return nil
			}
		}
		if err := s.moveOn(ctx, &res); err != nil {
			return err
		}
	}
	return nil
}

// scan is one call of Scan.
type scan struct {
	e   *Engine
	id  stream.ID
	key []byte
	// req is what is left to read. openEnded says that the caller gave no Until.
	req       stream.ScanRequest
	openEnded bool
	// aligned says that req.Until does not lie inside an entry that is still wanted.
	aligned bool
	// rest is what the last read has left, as a search has it.
	rest  stream.Range
	done  bool
	watch *read.Watch
}

func (s *scan) close() {
	if s.watch != nil {
		s.watch.Close()
	}
}

// read makes one bounded search. Its entries are in rising order, as wrappers expect.
func (s *scan) read(ctx context.Context, req stream.ReadRequest) (stream.ReadResult, error) {
	b, err := s.e.basis(ctx, s.id)
	if err != nil {
		return stream.ReadResult{}, err
	}
	res := b.bounds(req.View)
	q := s.e.newSearch(b, req.View, s.key)
	q.reverse, q.maxEntries, q.maxBytes = s.req.Reverse, req.MaxEntries, req.MaxBytes
	q.left = stream.Range{Start: max(req.From, res.Trim), End: min(cmp.Or(req.Until, b.end), b.end)}
	switch {
	case req.From == stream.Oldest:
	case req.From < 0 || req.From > b.end:
		return res, b.Refuse(outcome.OutOfRange, "offset %d is outside %v", req.From, stream.Range{Start: res.Trim, End: b.end})
	case req.From < res.Trim && (!q.reverse || (q.left.End <= res.Trim && req.From < q.left.End)):
		return res, b.Refuse(outcome.Trimmed, "offset %d is before its start at %d", req.From, res.Trim)
	}
	if !s.aligned && q.left.Start < q.left.End && q.left.End < b.end {
		last, _, err := s.e.reader.Wiring(wiring.Key{}).Pick(ctx, s.id, req.View, []stream.Offset{q.left.End - 1})
		if err != nil {
			return res, err
		}
		if len(last.Entries) > 0 {
			q.left.End = last.Entries[0].End()
		}
	}
	if err := q.run(ctx); err != nil {
		return res, err
	}
	if req.Until == 0 && q.mayHaveMissed() {
		return res, errStale
	}
	if q.reverse {
		slices.Reverse(q.found)
	}
	s.rest = q.left
	res.Entries, res.Next = q.found, q.left.Start
	if req.View == stream.Compacted {
		res.Coverage = max(q.coverage, res.Trim)
	}
	return res, nil
}

// moveOn follows a read whose entries have been yielded. A follower that has caught up waits in it.
func (s *scan) moveOn(ctx context.Context, res *stream.ReadResult) error {
	if s.req.Reverse {
		// If From has been trimmed, one more read says so.
		s.req.Until, s.aligned = s.rest.End, true
		s.done = s.rest.End <= s.rest.Start && (s.req.From == stream.Oldest || s.req.From >= s.rest.End)
		return nil
	}
	s.req.From = s.rest.Start
	if !s.req.Follow || res.Sealed {
		s.req.Until = min(cmp.Or(s.req.Until, res.End), res.End)
		if s.openEnded { // compaction may have dropped entries in favour of later ones, so the scan must reach those
			s.req.Until = max(s.req.Until, res.Coverage)
		}
		s.done = s.req.From >= s.req.Until
		return nil
	}
	s.done = s.req.Until != 0 && s.req.From >= s.req.Until
	if s.done || s.req.From < res.End {
		return nil
	}
	if s.watch == nil {
		s.watch = s.e.reader.Watch()
	}
	if err := s.watch.Add(ctx, s.id, s.req.From); err != nil {
		return err
	}
	_, err := s.watch.Next(ctx) // the next read finds out what has changed
	return err
}
