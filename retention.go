package headwater

import (
	"context"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/stream"
)

// Trim makes the offsets below before unreadable, in both views, and returns the
// stream's new start. GC gives the space back later. A hold stops it short: the
// stream is trimmed as far as the hold allows, and the error is class Held. It never
// moves the start back, so it may be repeated.
func (s *Stream) Trim(ctx context.Context, before stream.Offset) (stream.Offset, error) {
	return s.trim(ctx, before, false)
}

// TrimCommitted is Trim for the committed view alone, which leaves only the last entry
// of each key below before. The compacted view must reach that far, and be healthy.
func (s *Stream) TrimCommitted(ctx context.Context, before stream.Offset) (stream.Offset, error) {
	return s.trim(ctx, before, true)
}

func (s *Stream) trim(ctx context.Context, before stream.Offset, keepCompacted bool) (start stream.Offset, err error) {
	var hold string
	err = s.operate(ctx, "trim", func(ctx context.Context) error {
		start, hold, err = s.store.cat.Trim(ctx, s.id, before, keepCompacted)
		s.store.resolver.Refresh(ctx, s.id)
		s.store.collector.Wake()
		return err
	})
	if hold != "" {
		s.store.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.TrimHeld, Stream: s.name, Hold: hold}, err)
	} else if err == nil {
		s.store.rec.Resolved(s.name, diagnosis.TrimHeld)
	}
	return start, err
}

// Hold creates or moves a named hold, which keeps the stream from being trimmed past
// an offset, by Trim or by retention. An offset that is already trimmed is class Trimmed.
func (s *Stream) Hold(ctx context.Context, name string, offset stream.Offset) error {
	return s.operate(ctx, "hold", func(ctx context.Context) error { return s.store.cat.SetHold(ctx, s.id, name, offset) })
}

// ReleaseHold removes a hold. It may be repeated.
func (s *Stream) ReleaseHold(ctx context.Context, name string) error {
	defer s.store.rec.Resolved(s.name, diagnosis.TrimHeld)
	return s.operate(ctx, "release_hold", func(ctx context.Context) error { return s.store.cat.ReleaseHold(ctx, s.id, name) })
}

// Holds returns by name the offset of each hold, and of each bookmark that acts as one.
func (s *Stream) Holds(ctx context.Context) (map[string]stream.Offset, error) {
	if _, err := s.Status(ctx); err != nil {
		return nil, err
	}
	holds := map[string]stream.Offset{}
	for hold, err := range s.store.cat.Holds(ctx, s.id) {
		if err != nil {
			return nil, s.about(err)
		}
		if !hold.Loose {
			holds[hold.Name()] = hold.Offset
		}
	}
	return holds, nil
}

// Bookmarks returns the stream's bookmarks: holds that carry state, and have an owner.
func (s *Stream) Bookmarks() coord.Bookmarks { return s.store.coordinator.Bookmarks(s.id) }

// SetCeiling lets compaction go up to an offset, on a stream configured with UseCeiling.
func (s *Stream) SetCeiling(ctx context.Context, ceiling stream.Offset) error {
	return s.operate(ctx, "set_ceiling", func(ctx context.Context) error { return s.store.cat.SetCeiling(ctx, s.id, ceiling) })
}

// Delete ends the stream, holds or not, and frees its name at once. GC gives the
// space back later. It may be repeated.
func (s *Stream) Delete(ctx context.Context) error {
	err := s.change(ctx, "delete", func(ctx context.Context) error { return s.store.cat.Delete(ctx, s.id) })
	if err == nil {
		s.store.forget(s.id)
		s.store.rec.Resolved(s.name)
		s.store.collector.Wake()
	}
	return err
}
