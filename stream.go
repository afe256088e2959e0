package headwater

import (
	"cmp"
	"context"
	"iter"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// Stream is a handle on one stream. It is safe for concurrent use and needs no
// closing. It does not follow its name to a stream that is created under it later.
type Stream struct {
	store  *Store
	id     stream.ID
	name   string
	shared atomic.Pointer[sharedWriter]
	// decoder is set in a handle from [Stream.Decoded].
	decoder Decoder
}

// ID returns the stream's ID, which watches and attempts use.
func (s *Stream) ID() stream.ID { return s.id }

// Name returns the stream's name.
func (s *Stream) Name() string { return s.name }

// Store returns the store that the stream is in.
func (s *Stream) Store() *Store { return s.store }

// Append commits entries as one batch, and returns once they are durable. The caller
// may reuse its buffers on return. See [outcome.Of] for what an error means.
//
// All handles in a store share one writer, which takes the stream at the first append.
// Once another writer has fenced it, appends are class Fenced until [Stream.Reclaim].
func (s *Stream) Append(ctx context.Context, entries ...stream.Entry) (stream.Result, error) {
	return s.AppendBatch(ctx, stream.Batch{Entries: entries})
}

// Check returns the error of a batch that is beyond the store's limits, is malformed, or is for a stream that an adapter owns. It does no I/O.
func (s *Stream) Check(batch stream.Batch) error {
	return cmp.Or(s.checkNotOwned(), s.about(s.store.appender.Check(batch)))
}

// AppendBatch is Append with conditions or caller state.
func (s *Stream) AppendBatch(ctx context.Context, batch stream.Batch) (stream.Result, error) {
	if s.store.wrapsAppends {
		// Handing on the batch itself would move every caller's entries to the heap, wrappers or not.
		return s.store.chain.BatchAppender(s.identity(), sharedAppender{s}).AppendBatch(ctx, batch.Clone())
	}
	return s.appendShared(ctx, batch)
}

func (s *Stream) appendShared(ctx context.Context, batch stream.Batch) (stream.Result, error) {
	shared := s.sharedWriter()
	w := shared.writer.Load()
	if w == nil {
		// A batch that will be refused must not fence anyone first.
		err := s.Check(batch)
		if err == nil {
			err = s.checkConditions(ctx, shared, &batch)
		}
		if err == nil {
			w, err = shared.acquire(ctx, s, nil)
		}
		if err != nil {
			err = s.about(outcome.Restate(err, outcome.KnownNotCommitted))
			s.store.appender.Refused(s.name, err)
			return stream.Result{}, err
		}
	}
	// Only now, because a wrapper may append with the context of the takeover.
	return w.AppendBatch(s.store.pastWrappers(ctx), batch)
}

// checkConditions returns why a batch would be refused. Once the store has a writer, that has the last word, because appends in its lane may change the answer.
func (s *Stream) checkConditions(ctx context.Context, shared *sharedWriter, batch *stream.Batch) (err error) {
	if expected := batch.ExpectedEnd; expected != nil {
		var status stream.Status
		status, err = s.Status(ctx)
		if err == nil && status.End != *expected {
			err = catalog.OffsetConflict(status.End, *expected)
		}
	}
	if err == nil && len(batch.ExpectedKeys) > 0 {
		err = s.store.appender.Wiring(wiring.Key{}).CheckKeys(ctx, s.id, batch.ExpectedKeys)
	}
	if shared.writer.Load() != nil {
		return nil
	}
	return err
}

// Reclaim takes the stream back for Append, after its shared writer was fenced.
// That writer has term 0, so a stream that has seen a higher term refuses it.
func (s *Stream) Reclaim(ctx context.Context) error {
	shared := s.sharedWriter()
	_, err := shared.acquire(ctx, s, shared.writer.Load())
	return s.about(err)
}

// NewWriter takes the stream over for an explicit writer, which can carry a term and
// pipeline its appends. It fences the writer before it, the shared one included.
func (s *Stream) NewWriter(ctx context.Context, opts wal.WriterOptions) (*wal.Writer, error) {
	return s.takeOver(ctx, s.wrapAppends(opts))
}

func (s *Stream) takeOver(ctx context.Context, opts wal.WriterOptions) (w *wal.Writer, err error) {
	err = s.operate(ctx, "take_over", func(ctx context.Context) error {
		if err := s.checkNotOwned(); err != nil && !opts.Adapter {
			return err
		}
		w, err = s.store.chain.Appender(s.identity(), s.store.appender).NewWriter(ctx, s.id, opts)
		return err
	})
	return w, err
}

// Read returns a bounded run of entries at once. See [read.Engine.Read].
func (s *Stream) Read(ctx context.Context, req stream.ReadRequest) (stream.ReadResult, error) {
	if s.decoder != nil {
		result, err := s.readRecords(ctx, req)
		return result, s.about(err)
	}
	result, err := s.wrapReads(s.store.resolver).Read(ctx, s.id, req)
	return result, s.about(err)
}

// Entries yields the entries from an offset to where the stream ends now.
func (s *Stream) Entries(ctx context.Context, from stream.Offset) iter.Seq2[stream.Entry, error] {
	return s.Scan(ctx, stream.ScanRequest{From: from})
}

// Follow is Entries that waits for more, until the stream is sealed or ctx ends.
func (s *Stream) Follow(ctx context.Context, from stream.Offset) iter.Seq2[stream.Entry, error] {
	return s.Scan(ctx, stream.ScanRequest{From: from, Follow: true})
}

// Scan is the general form of Entries and Follow. An error ends the sequence.
func (s *Stream) Scan(ctx context.Context, req stream.ScanRequest) iter.Seq2[stream.Entry, error] {
	if s.decoder != nil {
		return s.scanRecords(ctx, req)
	}
	return s.store.resolver.ScanThrough(ctx, s.id, req, s.wrapReads)
}

// Last returns the stream's last entry. If it has none, found is false and the entry's offset is [stream.NoEntry].
func (s *Stream) Last(ctx context.Context) (_ stream.Entry, found bool, _ error) {
	for entry, err := range s.Scan(ctx, stream.ScanRequest{From: stream.Oldest, Reverse: true}) {
		return entry, err == nil, err
	}
	return stream.Entry{Offset: stream.NoEntry}, false, nil
}

// OffsetAt returns the offset of the first entry whose time is at or after t, or the
// stream's end if there is none.
func (s *Stream) OffsetAt(ctx context.Context, t time.Time) (stream.Offset, error) {
	offset, err := s.store.resolver.OffsetAt(ctx, s.id, t)
	if err == nil && s.decoder != nil {
		offset, err = s.recordAt(ctx, t, offset)
	}
	return offset, s.about(err)
}

// Status returns the stream's state, the last committed caller state included.
func (s *Stream) Status(ctx context.Context) (stream.Status, error) {
	if err := s.store.open(); err != nil {
		return stream.Status{}, err
	}
	status, err := s.store.cat.Status(ctx, s.id)
	if s.decoder != nil {
		status.Trim = status.Compacted.Start
	}
	return status, s.about(err)
}

// Reconfigure replaces the stream's settings. A zero profile keeps the present one.
func (s *Stream) Reconfigure(ctx context.Context, config stream.Config) error {
	if config.IndexKeys {
		defer s.store.indexer.Wake(s.id)
	}
	return s.change(ctx, "reconfigure", func(ctx context.Context) error { return s.store.cat.Reconfigure(ctx, s.id, config, 0) })
}

// Seal ends the stream's appends for good. Followers finish at its end. It may be repeated.
func (s *Stream) Seal(ctx context.Context) error {
	return s.change(ctx, "seal", func(ctx context.Context) error { return s.store.cat.Seal(ctx, s.id) })
}

// change makes a change to the stream's head, and lets this store's engines see it at once.
func (s *Stream) change(ctx context.Context, name metrics.Word, do func(context.Context) error) error {
	err := s.operate(ctx, name, do)
	if outcome.Of(err) != outcome.KnownNotCommitted {
		s.store.appender.Refresh(s.id)
		s.store.resolver.Refresh(ctx, s.id)
	}
	return err
}

func (s *Stream) operate(ctx context.Context, name metrics.Word, do func(context.Context) error) error {
	return s.about(s.store.operate(ctx, name, s.name, do))
}

func (s *Stream) about(err error) error { return outcome.About(err, s.name) }

// sharedWriter is the writer behind Append, for all of a store's handles on one stream.
type sharedWriter struct {
	acquiring *semaphore.Weighted // held while the stream is taken over
	writer    atomic.Pointer[wal.Writer]
}

func (s *Stream) sharedWriter() *sharedWriter {
	if shared := s.shared.Load(); shared != nil {
		return shared
	}
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	shared := s.store.shared.Get(s.id)
	if shared == nil {
		shared = &sharedWriter{acquiring: semaphore.NewWeighted(1)}
		s.store.shared.Set(s.id, shared)
	}
	s.shared.Store(shared)
	return shared
}

// acquire replaces the writer old, unless another caller just has.
func (sw *sharedWriter) acquire(ctx context.Context, s *Stream, old *wal.Writer) (*wal.Writer, error) {
	if err := sw.acquiring.Acquire(ctx, 1); err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer sw.acquiring.Release(1)
	if w := sw.writer.Load(); w != old {
		return w, nil
	}
	w, err := s.takeOver(ctx, s.sharedOptions())
	if err == nil {
		sw.writer.Store(w)
	} else if outcome.ClassOf(err) == outcome.NotFound {
		s.store.forget(s.id)
	}
	return w, err
}
