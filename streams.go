package headwater

import (
	"context"
	"iter"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Create makes a stream. A name that is taken is class Exists.
func (s *Store) Create(ctx context.Context, name string, config stream.Config) (*Stream, error) {
	var id stream.ID
	err := s.operate(ctx, "create", name, func(ctx context.Context) (err error) {
		id, err = s.cat.Create(ctx, name, config)
		return err
	})
	if err != nil {
		return nil, err
	}
	if config.IndexKeys {
		s.indexer.Wake(id)
	}
	return &Stream{store: s, id: id, name: name}, nil
}

// Open returns the stream with a name, or class NotFound.
func (s *Store) Open(ctx context.Context, name string) (*Stream, error) {
	if err := s.open(); err != nil {
		return nil, err
	}
	id, err := s.cat.Lookup(ctx, name)
	if err != nil {
		return nil, err
	}
	return &Stream{store: s, id: id, name: name}, nil
}

// OpenOrCreate returns the stream with a name, and makes it if there is none.
// A stream that exists keeps its own configuration.
func (s *Store) OpenOrCreate(ctx context.Context, name string, config stream.Config) (*Stream, error) {
	if _, err := s.cat.Resolve(config); err != nil {
		return nil, err
	}
	for tries := 1; ; tries++ {
		found, err := s.Open(ctx, name)
		if outcome.ClassOf(err) == outcome.NotFound {
			found, err = s.Create(ctx, name, config)
		}
		if outcome.ClassOf(err) != outcome.Exists || tries == 8 {
			return found, err
		}
	}
}

// ListRequest asks for a page of streams, in the byte order of their names.
type ListRequest struct {
	// Prefix keeps only the names that begin with it.
	Prefix string
	// After is the Next of the page before, or empty for the first.
	After string
	// Limit is the most streams to return. Zero, and anything above 500, means 500.
	Limit int
}

// ListResult is a page of streams. Pages are not one snapshot.
type ListResult struct {
	Streams []stream.Status
	// Next is empty on the last page.
	Next string
}

// List returns a page of streams. If a stream's records are damaged, the error names
// it, and the result still holds the rest of the page.
func (s *Store) List(ctx context.Context, req ListRequest) (ListResult, error) {
	if err := s.open(); err != nil {
		return ListResult{}, err
	}
	streams, next, err := s.cat.List(ctx, req.Prefix, req.After, req.Limit)
	return ListResult{Streams: streams, Next: next}, err
}

// Streams yields a handle on each stream whose name has a prefix, in byte order. It reads only their names, and so
// costs much less than List. They are not all of one moment. An error ends the sequence.
func (s *Store) Streams(ctx context.Context, prefix string) iter.Seq2[*Stream, error] {
	return func(yield func(*Stream, error) bool) {
		err := s.open()
		if len(prefix) > stream.MaxNameBytes {
			err = outcome.Exceeds("the prefix's length in bytes", int64(len(prefix)), stream.MaxNameBytes)
		}
		for after := ""; err == nil; {
			var names []catalog.Name
			names, err = s.cat.Names(ctx, prefix, after, catalog.StreamPage)
			for i := range names {
				after = names[i].Text()
				if !yield(&Stream{store: s, id: names[i].ID, name: after}, nil) {
					return
				}
			}
			if err == nil && len(names) < catalog.StreamPage {
				return
			}
		}
		yield(nil, err)
	}
}
