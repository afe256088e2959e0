package headwater

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// Decoder gives the records of a stream whose entries each hold many, as a Kafka partition's do.
// It must be safe for concurrent use. It never gains a method.
type Decoder interface {
	// Decode appends an entry's records from an offset on, in order, each with an offset inside the entry's span.
	// A read never parts those that share an offset, so it can pass its limits by them.
	// It may stop early, and returns the offset to go on from, which is the entry's end once it has no more.
	//
	// Class EndOfStream says that the records cannot be given until the stream has grown. Class Conflict asks for the entry to be read again.
	Decode(ctx context.Context, entry Encoded, records []stream.Entry) (_ []stream.Entry, next stream.Offset, _ error)
}

// Encoded is an entry that is to be decoded.
type Encoded struct {
	stream.Entry
	// From is the first offset that is wanted.
	From stream.Offset
	// Compacted says that the entry has been through compaction.
	Compacted bool
}

// maxRereads bounds how often in a row a decoder may ask for an entry again.
const maxRereads = 16

// Decoded returns a handle whose reads, scans and searches by time give a decoder's records in place of the entries.
// It reads the compacted view, whichever is asked for, and its status has that view's start as Trim. Some offsets may have no record.
// Package consume takes such a handle. Its other methods work on the stream as it is stored.
func (s *Stream) Decoded(d Decoder) *Stream {
	return &Stream{store: s.store, id: s.id, name: s.name, decoder: d}
}

// IsDecoded reports whether the handle is from [Stream.Decoded].
func (s *Stream) IsDecoded() bool { return s.decoder != nil }

// encoded returns an entry of a read, for the records from an offset on.
func encoded(res *stream.ReadResult, entry *stream.Entry, from stream.Offset) Encoded {
	return Encoded{Entry: *entry, From: max(from, res.Trim, entry.Offset), Compacted: entry.Offset < res.Coverage && res.Coverage > res.Trim}
}

func (s *Stream) decode(ctx context.Context, entry Encoded, records []stream.Entry) ([]stream.Entry, stream.Offset, error) {
	more, next, err := s.decoder.Decode(ctx, entry, records)
	switch {
	case err != nil:
		return records, entry.From, outcome.Restate(err, outcome.KnownNotCommitted)
	case next <= entry.From || next > entry.End():
		return records, entry.From, outcome.New(outcome.Invalid, "its decoder went from offset %d to %d, in an entry that ends at %d", entry.From, next, entry.End())
	}
	return more, next, nil
}

// readRecords is Read for a handle with a decoder. It makes no use of the request's buffer.
func (s *Stream) readRecords(ctx context.Context, req stream.ReadRequest) (res stream.ReadResult, err error) {
	stored := stream.ReadRequest{From: req.From, Until: req.Until, MaxEntries: req.MaxEntries, MaxBytes: req.MaxBytes, View: max(req.View, stream.Compacted)}
	for range maxRereads {
		res, err = s.wrapReads(s.store.resolver).Read(ctx, s.id, stored)
		if err == nil {
			err = s.decodeResult(ctx, &req, &res)
		}
		if outcome.ClassOf(err) != outcome.Conflict {
			break
		}
	}
	return res, err
}

// decodeResult replaces a result's entries by as many of their records as the request allows.
// As in any read, an error that follows some progress is left for the next read to meet.
func (s *Stream) decodeResult(ctx context.Context, req *stream.ReadRequest, res *stream.ReadResult) error {
	const defaultEntries, defaultBytes = 16 << 10, 1 << 20
	entries, end, start := res.Entries, res.Next, max(req.From, res.Trim)
	if req.Until != 0 {
		end = min(end, req.Until)
	}
	maxEntries, room := cmp.Or(req.MaxEntries, defaultEntries), cmp.Or(req.MaxBytes, defaultBytes)
	res.Entries, res.Next = nil, start
	for i := 0; i < len(entries) && res.Next < end; {
		before := len(res.Entries)
		var err error
		res.Entries, res.Next, err = s.decode(ctx, encoded(res, &entries[i], res.Next), res.Entries)
		if err != nil && res.Next > start {
			return nil
		}
		if err != nil {
			return err
		}
		for n := before; n < len(res.Entries); n++ {
			record := &res.Entries[n]
			room -= record.Size()
			if n == 0 && room < 0 && req.StrictBytes && record.Offset < end {
				res.Entries, res.Next = nil, start
				return outcome.Exceeds("the first record's size", record.Size(), room+record.Size())
			}
			full := n > 0 && (n >= maxEntries || room < 0) && record.Offset > res.Entries[n-1].Offset
			if record.Offset >= end || full {
				res.Entries, res.Next = res.Entries[:n], min(record.Offset, end)
				return nil
			}
		}
		if res.Next == entries[i].End() {
			i++
		}
	}
	res.Next = max(end, start)
	return nil
}

// recordScan is Scan for a handle with a decoder.
type recordScan struct {
	s *Stream
	// req is what is left to read.
	req   stream.ScanRequest
	yield func(stream.Entry, error) bool
	// next makes the reads, and bounds are those of the last. It has no entries.
	next    read.Resolver
	bounds  stream.ReadResult
	records []stream.Entry
}

func (s *Stream) scanRecords(ctx context.Context, req stream.ScanRequest) iter.Seq2[stream.Entry, error] {
	req.View = max(req.View, stream.Compacted)
	return func(yield func(stream.Entry, error) bool) {
		scan := recordScan{s: s, req: req, yield: yield}
		for rereads := 0; ; rereads++ {
			before := scan.req
			err := scan.run(ctx)
			if scan.req != before {
				rereads = 0
			}
			if outcome.ClassOf(err) == outcome.Conflict && rereads < maxRereads {
				continue
			}
			if err != nil {
				yield(stream.Entry{}, s.about(err))
			}
			return
		}
	}
}

// Read notes the bounds of each of the scan's reads.
func (r *recordScan) Read(ctx context.Context, id stream.ID, req stream.ReadRequest) (stream.ReadResult, error) {
	res, err := r.next.Read(ctx, id, req)
	r.bounds = stream.ReadResult{Trim: res.Trim, End: res.End, Coverage: res.Coverage, Sealed: res.Sealed}
	return res, err
}

func (r *recordScan) run(ctx context.Context) error {
	each := r.forwards
	if r.req.Reverse {
		each = r.backwards
	}
	for entry, err := range r.s.store.resolver.ScanThrough(ctx, r.s.id, r.req, func(next read.Resolver) read.Resolver {
		r.next = r.s.wrapReads(next)
		return r
	}) {
		more := false
		if err == nil {
			more, err = each(ctx, &entry)
		}
		if !more {
			return err
		}
	}
	return nil
}

func (r *recordScan) isPast(offset stream.Offset) bool {
	return r.req.Until != 0 && offset >= r.req.Until
}

// forwards yields an entry's records, and reports whether the scan goes on.
func (r *recordScan) forwards(ctx context.Context, entry *stream.Entry) (more bool, err error) {
	for r.req.From < entry.End() {
		r.records, r.req.From, err = r.s.decode(ctx, encoded(&r.bounds, entry, r.req.From), r.records[:0])
		if outcome.ClassOf(err) == outcome.EndOfStream {
			if !r.req.Follow || r.bounds.Sealed {
				return false, nil
			}
			err = r.awaitGrowth(ctx)
		}
		if err != nil {
			return false, err
		}
		for i := range r.records {
			if r.isPast(r.records[i].Offset) || !r.yield(r.records[i], nil) {
				return false, nil
			}
		}
	}
	return !r.isPast(r.req.From), nil
}

// awaitGrowth waits until the stream has passed the end that the scan last saw, which was before the decoder looked.
func (r *recordScan) awaitGrowth(ctx context.Context) error {
	watch := r.s.store.Watch()
	defer watch.Close()
	if err := watch.Add(ctx, r.s.id, r.bounds.End); err != nil {
		return err
	}
	changes, err := watch.Next(ctx)
	if err != nil {
		return err
	}
	r.bounds.End, r.bounds.Sealed = changes[0].End, changes[0].Sealed
	if changes[0].Deleted { // the next read says so, or finds that it was a bad answer
		return outcome.New(outcome.Conflict, "it seems to have been deleted")
	}
	return changes[0].Err
}

// backwards is forwards for a reverse scan. It leaves out an entry whose records cannot be given yet.
func (r *recordScan) backwards(ctx context.Context, entry *stream.Entry) (more bool, err error) {
	r.records = r.records[:0]
	for from := r.req.From; from < entry.End() && err == nil; {
		r.records, from, err = r.s.decode(ctx, encoded(&r.bounds, entry, from), r.records)
	}
	if err != nil && outcome.ClassOf(err) != outcome.EndOfStream {
		return false, err
	}
	for _, record := range slices.Backward(r.records) {
		if !r.isPast(record.Offset) && !r.yield(record, nil) {
			return false, nil
		}
	}
	r.req.Until = entry.Offset
	return entry.Offset > max(r.req.From, 0), nil
}

// recordAt returns the offset of the first record at or after a time, given that of the first such entry.
// Only the committed view is indexed by time, so what compaction has left before that view is searched whole.
func (s *Stream) recordAt(ctx context.Context, t time.Time, indexed stream.Offset) (stream.Offset, error) {
	status, err := s.store.cat.Status(ctx, s.id)
	if err != nil {
		return 0, err
	}
	for _, r := range []stream.Range{{Start: status.Compacted.Start, End: status.Trim}, {Start: max(indexed, status.Trim), End: status.End}} {
		if r.Start >= r.End {
			continue
		}
		for record, err := range s.scanRecords(ctx, stream.ScanRequest{From: r.Start, Until: r.End, Borrow: true}) {
			if err != nil || !record.Time.Before(t) {
				return record.Offset, err
			}
		}
	}
	return max(indexed, status.Trim), nil
}
