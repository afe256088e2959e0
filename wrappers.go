package headwater

import (
	"context"

	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
	"github.com/headwater-log/headwater/wrap"
)

// This file has where a stream's calls enter the host's wrappers.

func (s *Stream) identity() wrap.Stream { return wrap.Stream{ID: s.id, Name: s.name} }

// sharedAppender is the innermost layer of a Stream's appends. The wrappers stand outside the shared
// writer, so that an append which they refuse does not first take the stream from another writer.
type sharedAppender struct{ *Stream }

func (s sharedAppender) AppendBatch(ctx context.Context, batch stream.Batch) (stream.Result, error) {
	return s.appendShared(ctx, batch)
}

// alreadyWrapped is the context key of an append that has been through the wrappers on its way to the shared writer.
type alreadyWrapped struct{}

// pastWrappers returns the context for such an append.
func (s *Store) pastWrappers(ctx context.Context) context.Context {
	if !s.lendsWriters {
		return ctx
	}
	return context.WithValue(ctx, alreadyWrapped{}, true)
}

// sharedOptions returns the options of the shared writer. A wrapper's NewWriter gets hold of that
// writer, and may append with it. Such appends have not passed the wrappers, so the writer sends them through.
func (s *Stream) sharedOptions() wal.WriterOptions {
	if !s.store.lendsWriters {
		return wal.WriterOptions{}
	}
	return wal.WriterOptions{Wrap: func(next wal.BatchAppender) wal.BatchAppender { return lentAppender{s, next} }}
}

type lentAppender struct {
	stream *Stream
	next   wal.BatchAppender
}

func (a lentAppender) AppendBatch(ctx context.Context, batch stream.Batch) (stream.Result, error) {
	if ctx.Value(alreadyWrapped{}) != nil {
		return a.next.AppendBatch(ctx, batch)
	}
	return a.stream.store.chain.BatchAppender(a.stream.identity(), a.next).AppendBatch(ctx, batch)
}

// wrapAppends returns the options of an explicit writer, whose appends go through the store's wrappers.
// A Wrap of the caller's own stays outside those.
func (s *Stream) wrapAppends(opts wal.WriterOptions) wal.WriterOptions {
	if !s.store.wrapsAppends {
		return opts
	}
	own := opts.Wrap
	opts.Wrap = func(next wal.BatchAppender) wal.BatchAppender {
		next = s.store.chain.BatchAppender(s.identity(), next)
		if own != nil {
			next = own(next)
		}
		return next
	}
	return opts
}

func (s *Stream) wrapReads(next read.Resolver) read.Resolver {
	return s.store.chain.Resolver(s.identity(), next)
}
