package materialize

import (
	"context"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Codec opens entries that hold many records, such as Kafka batches, to compaction.
// It must be safe for concurrent use, and keep no entry after a call.
//
// A panic in a codec fails that compaction as class Panicked. It is tried again, at growing
// intervals of up to 10 minutes, and the rest of the work goes on.
type Codec interface {
	// Records lists an entry's records in order. Their offsets lie within its span, and several may share one.
	Records(entry stream.Entry) ([]Record, error)
	// Keep returns the entry with only the records at the given indexes of that list, which are
	// some but not all. The entry's offset and span stay as they were.
	Keep(entry stream.Entry, indexes []int) (stream.Entry, error)
}

// Record is what compaction needs to know of one record.
type Record struct {
	Offset stream.Offset
	// Key is nil for a record that is never compacted away.
	Key []byte
	// Tombstone says that the record deletes its key.
	Tombstone bool
	// Void says that it never counted, as in an aborted transaction: it is dropped, and replaces nothing.
	Void bool
}

// OpenCodec returns the codec for one compaction of a stream, for a codec that needs to know something of it.
// It is called after that compaction's end has been chosen.
type OpenCodec func(ctx context.Context, id stream.ID, name string) (Codec, error)

// RegisterCodec adds or replaces a codec. A stream that names one which is missing is not compacted here.
func (e *Engine) RegisterCodec(name string, open OpenCodec) { e.codecs.Store(name, open) }

// codec returns nil if this process has none of that name.
func (e *Engine) codec(name string) OpenCodec {
	found, _ := e.codecs.Load(name)
	open, _ := found.(OpenCodec)
	return open
}

// The functions below are the only callers of a codec or of the Source. They run the
// host's code on the engine's goroutines, so they trust neither it nor its results.

func (e *Engine) openCodec(ctx context.Context, name string, s *catalog.Snapshot) (codec Codec, err error) {
	err = guard.Call("opening the codec", func() (err error) {
		codec, err = e.codec(name)(ctx, s.ID, s.Layout.Name)
		return err
	})
	if err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	return codec, nil
}

func listRecords(codec Codec, entry *stream.Entry) (records []Record, err error) {
	err = guard.Call("the codec's Records", func() (err error) {
		records, err = codec.Records(*entry)
		return err
	})
	if err != nil {
		return nil, codecError(err, "open", entry)
	}
	next := entry.Offset
	for _, r := range records {
		if r.Offset < next || r.Offset >= entry.End() {
			return nil, outcome.New(outcome.Invalid, "the codec puts a record of the entry at %d out of order, at %d", entry.Offset, r.Offset)
		}
		next = r.Offset
	}
	return records, nil
}

func keepRecords(codec Codec, entry *stream.Entry, indexes []int) (rest stream.Entry, err error) {
	err = guard.Call("the codec's Keep", func() (err error) {
		rest, err = codec.Keep(*entry, indexes)
		return err
	})
	if err != nil || rest.Size() > format.MaxBlockBytes/2 || len(rest.Headers) > stream.MaxHeaders {
		return rest, codecError(err, "rewrite", entry)
	}
	rest.Offset, rest.Span = entry.Offset, entry.Span
	if !format.TimeFits(rest.Time) {
		rest.Time = entry.Time
	}
	return rest, nil
}

func codecError(cause error, verb string, entry *stream.Entry) error {
	class := outcome.Invalid
	if outcome.ClassOf(cause) == outcome.Panicked {
		class = outcome.Panicked
	}
	return outcome.Wrap(class, cause, "the codec cannot %s the entry at %d", verb, entry.Offset)
}

// read reads from an offset that is known to be committed, so it moves on. It returns
// no entry only where a range has been declared lost.
func (e *Engine) read(ctx context.Context, id stream.ID, req stream.ReadRequest) (res stream.ReadResult, err error) {
	err = guard.Call("the Source", func() (err error) {
		res, err = e.opts.Source.Read(ctx, id, req)
		return err
	})
	if err != nil {
		return res, err
	}
	skipped := stream.Range{Start: req.From, End: res.Next}
	if len(res.Entries) > 0 {
		skipped.End = res.Entries[0].Offset
	}
	explained := res.Next > req.From
	if explained && skipped.Start < skipped.End {
		explained, err = e.isLost(ctx, id, skipped)
	}
	if err == nil && !explained {
		err = outcome.New(outcome.Unavailable, "the Source returned nothing at offset %d, which is committed", req.From)
	}
	return res, err
}

// isLost reports whether all of a range has been declared lost.
func (e *Engine) isLost(ctx context.Context, id stream.ID, r stream.Range) (bool, error) {
	s, err := e.cat.Snapshot(ctx, id)
	if err != nil {
		return false, err
	}
	losses, err := e.cat.DeclaredLosses(ctx, s, r)
	for _, loss := range losses {
		if loss.Range.Contains(r.Start) {
			r.Start = loss.Range.End
		}
	}
	return r.Start >= r.End, err
}
