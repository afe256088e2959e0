package inspect

import (
	"context"
	"iter"
	"math"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/stream"
)

// Place is a hold, or a bookmark such as a cursor, as it is stored.
type Place struct {
	Stream, Name string
	// Offset is where it is, and End where its stream ends.
	Offset, End stream.Offset
	// Bookmark says that it has an owner. A Loose one does not hold back a trim.
	Bookmark, Loose bool
	// HasState says that its owner has stored more than the offset.
	HasState bool
}

// Places yields the places in one stream, or with 0, in every stream. Those of a stream come together.
// Damaged records are left out, because a diagnosis and a verification report them. An error ends the sequence.
func (i *Inspector) Places(ctx context.Context, id stream.ID) iter.Seq2[Place, error] {
	first, last := id, id
	if id == 0 {
		last = math.MaxUint64
	}
	return func(yield func(Place, error) bool) {
		cat, err := i.catalog(ctx)
		if err != nil {
			yield(Place{}, err)
			return
		}
		var page []catalog.Hold
		for hold, err := range cat.HoldsOf(ctx, first, last) {
			if hold.Err != nil {
				continue
			}
			if err != nil {
				yield(Place{}, err)
				return
			}
			page = append(page, hold)
			if len(page) < catalog.StreamPage {
				continue
			}
			if !yieldPlaces(ctx, cat, page, yield) {
				return
			}
			page = page[:0]
		}
		yieldPlaces(ctx, cat, page, yield)
	}
}

// yieldPlaces reads the streams of some holds, which are in key order, and reports whether the sequence goes on.
func yieldPlaces(ctx context.Context, cat *catalog.Catalog, holds []catalog.Hold, yield func(Place, error) bool) bool {
	ids := make([]stream.ID, len(holds))
	for n := range holds {
		ids[n] = holds[n].Stream()
	}
	streams, err := statuses(ctx, cat, slices.Compact(ids))
	if err != nil {
		yield(Place{}, err)
		return false
	}
	for n := range holds {
		h := &holds[n]
		s, found := streams[h.Stream()]
		place := Place{
			Stream: s.Name, Name: h.Name(), Offset: h.Offset, End: s.End,
			Bookmark: h.Owned, Loose: h.Loose, HasState: len(h.State) > 0 || h.Blob.Root != 0,
		}
		if found && !yield(place, nil) {
			return false
		}
	}
	return true
}

// statuses leaves out the streams that are deleted or damaged.
func statuses(ctx context.Context, cat *catalog.Catalog, ids []stream.ID) (map[stream.ID]stream.Status, error) {
	found := map[stream.ID]stream.Status{}
	for page := range slices.Chunk(ids, catalog.StreamPage) {
		err := cat.Visit(ctx, page, func(s *catalog.Snapshot) {
			if !s.Layout.Gone() {
				found[s.ID] = s.Status()
			}
		}, func(stream.ID, error) {})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}
