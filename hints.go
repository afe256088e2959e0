package headwater

import (
	"context"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/stream"
)

// No engine imports another. This file has the functions through which the store passes
// one engine's news to the others, and then to the host.

// hooks are the host's functions from the engines' options. Any may be nil.
type hooks struct {
	onCommit func(stream.Commit)
	onDelete func(stream.ID)
	onTrim   func(context.Context, stream.ID)
}

// committed is the append engine's OnCommit. That engine catches a panic.
func (s *Store) committed(c stream.Commit) {
	s.indexer.Committed(c) // first, because the appends' callers are awake, and may be about to look up their keys
	s.resolver.Committed(c)
	s.materializer.Committed(c)
	s.collector.Committed(c)
	if s.hooks.onCommit != nil {
		s.hooks.onCommit(c)
	}
}

// trimmed is GC's OnTrim. That engine catches a panic.
func (s *Store) trimmed(ctx context.Context, id stream.ID) {
	s.resolver.Refresh(ctx, id)
	if s.hooks.onTrim != nil {
		s.hooks.onTrim(ctx, id)
	}
}

// forget drops all that the store remembers of a deleted stream.
func (s *Store) forget(id stream.ID) {
	s.mu.Lock()
	s.shared.Delete(id)
	s.mu.Unlock()
	s.resolver.Forget(id)
	s.indexer.Forget(id)
	s.materializer.Forget(id)
	s.collector.Forget(id)
	if s.hooks.onDelete == nil {
		return
	}
	if err := guard.Do("OnDelete", func() { s.hooks.onDelete(id) }); err != nil {
		s.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.HostPanic, Operation: "OnDelete"}, err)
	}
}

// complete is the last step of the sync profiles.
func (s *Store) complete(ctx context.Context, id stream.ID, profile stream.Profile, r stream.Range) error {
	if profile == stream.LedgerSyncObject {
		return s.materializer.Complete(ctx, id, r.End)
	}
	return s.resolver.Index(ctx, id, r)
}
