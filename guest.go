package headwater

import (
	"context"

	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// guestTries bounds how often a guest's append looks for the stream's writer, which the host may be replacing.
const guestTries = 8

// AppendAsGuest is Append for someone other than the host, such as an operator. It fences none of this store's
// writers: it goes through the one that has the stream, shared or explicit, and takes the stream only if none has.
//
// It is class Fenced if that writer is an explicit one that has a term, or has sent an expected end or caller
// state. The owner of such a writer counts on being the only one to append.
func (s *Stream) AppendAsGuest(ctx context.Context, entries ...stream.Entry) (stream.Result, error) {
	batch := stream.Batch{Entries: entries}
	if err := s.Check(batch); err != nil {
		return stream.Result{}, err
	}
	for tries := 1; ; tries++ {
		var result stream.Result
		appender, err := s.guestAppender(ctx)
		if err == nil {
			result, err = appender.AppendBatch(ctx, batch)
		} else {
			err = s.about(outcome.Restate(err, outcome.KnownNotCommitted))
		}
		class := outcome.ClassOf(err)
		writerChanged := class == outcome.Fenced || class == outcome.Exists || class == outcome.Closed
		if !writerChanged || outcome.Of(err) != outcome.KnownNotCommitted || tries == guestTries {
			return result, err
		}
	}
}

// AsGuest returns some entries as a part of a [Txn], by the rules of AppendAsGuest. If the
// host replaces the stream's writer before the commit, that is class Fenced or Closed.
func (s *Stream) AsGuest(ctx context.Context, entries ...stream.Entry) (Append, error) {
	a := Append{Batch: stream.Batch{Entries: entries}}
	if err := s.Check(a.Batch); err != nil {
		return a, err
	}
	appender, err := s.guestAppender(ctx)
	if err != nil {
		return a, s.about(outcome.Restate(err, outcome.KnownNotCommitted))
	}
	a.Stream, _ = appender.(*Stream)
	a.Writer, _ = appender.(*wal.Writer)
	return a, nil
}

// guestAppender returns the way to the stream's present writer that passes through the store's wrappers once.
func (s *Stream) guestAppender(ctx context.Context) (wal.BatchAppender, error) {
	// With this held, the engine has no shared writer that has yet to be stored as such.
	shared := s.sharedWriter()
	if err := shared.acquiring.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	w, exclusive := s.store.appender.Wiring(wiring.Key{}).Writer(s.id)
	isShared := w == shared.writer.Load()
	shared.acquiring.Release(1)
	switch {
	case w == nil:
		return s.newGuestWriter(ctx)
	case isShared:
		return s, nil
	case exclusive:
		return nil, outcome.New(outcome.Fenced, "its writer has a term, or sends expected ends or caller state, and so counts on being the only one to append")
	}
	return w, nil
}

func (s *Stream) newGuestWriter(ctx context.Context) (*wal.Writer, error) {
	opts := wal.WriterOptions{Guest: true}
	// A directory has no writer in another process, so the last one's term may be continued.
	if s.store.dir != nil {
		status, err := s.Status(ctx)
		if err != nil {
			return nil, err
		}
		opts.Term = status.Term
	}
	return s.NewWriter(ctx, opts)
}
