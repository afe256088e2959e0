package gc

import (
	"cmp"
	"context"
	"math"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/stream"
)

// cachedRetained is retained, unless the last pass found nothing to trim and that still holds.
func (p *pass) cachedRetained(ctx context.Context, s *catalog.Snapshot) (before stream.Offset, err error) {
	known := p.cache.previous.idleStreams.Get(s.ID)
	if known.head != s.Head.Counter || known.layout != s.Layout.Counter || known.until <= p.e.cat.Now() {
		known = idle{head: s.Head.Counter, layout: s.Layout.Counter}
		before, known.until, err = p.retained(ctx, s)
		if err != nil {
			return 0, err
		}
	}
	p.record(func(*Report) {
		idleStreams := &p.cache.current.idleStreams
		if before == 0 && known.until != 0 && idleStreams.Len() < maxCached {
			idleStreams.Set(s.ID, known)
		}
	})
	return before, nil
}

// retained returns the offset from which retention keeps a stream, or 0 if it has nothing
// to trim. If it took a scan to find that, until is when time alone could change it.
func (p *pass) retained(ctx context.Context, s *catalog.Snapshot) (before stream.Offset, until int64, err error) {
	before, until, err = p.retainedBySources(ctx, s)
	if err != nil {
		return 0, 0, err
	}
	inside, due, err := p.retainedInside(ctx, s, max(before, s.Layout.CompactedTrim))
	if err != nil && before > s.Layout.CompactedTrim && !p.PurgeNow {
		// Trim the whole sources. The next pass meets the failure again, and reports it.
		return before, 0, nil
	}
	return max(before, inside), min(until, due), err
}

// retainedBySources is retained, giving up only whole sources.
func (p *pass) retainedBySources(ctx context.Context, s *catalog.Snapshot) (before stream.Offset, until int64, err error) {
	before, until, err = p.retainedByLatest(ctx, s)
	if err != nil || !misdated(s, p.e.cat.Now()) {
		return before, until, err
	}
	expired, _, err := p.expired(ctx, s, before)
	if err != nil && before > s.Layout.CompactedTrim && !p.PurgeNow {
		// Trim what is known to have expired. The next pass meets the failure again, and reports it.
		return before, 0, nil
	}
	return max(before, expired), 0, err
}

// withinLimits reports whether a stream's head and layout alone show that retention keeps all of it.
func withinLimits(s *catalog.Snapshot) bool {
	keep := s.Layout.Retention
	return keep.Age == 0 && (keep.Bytes == 0 || s.Head.Total <= keep.Bytes)
}

// retainedByLatest is retainedBySources, going by the times and sizes in the catalog alone. It gives up
// whole sources: a source goes once it is too old, or the entries after it fill Retention.Bytes.
func (p *pass) retainedByLatest(ctx context.Context, s *catalog.Snapshot) (before stream.Offset, until int64, err error) {
	l, keep := &s.Layout, s.Layout.Retention
	now := p.e.cat.Now()
	if withinLimits(s) {
		return 0, 0, nil
	}
	// kept reports whether retention keeps a source. It also brings until forward to when the source expires.
	kept := func(source *catalog.Source) bool {
		expires := source.Latest + int64(keep.Age)
		overflows := expires < source.Latest
		if keep.Age == 0 || overflows {
			until = cmp.Or(until, math.MaxInt64)
		} else {
			until = min(cmp.Or(until, expires), expires)
		}
		withinAge := keep.Age == 0 || source.Latest >= now-int64(keep.Age)
		withinBytes := keep.Bytes == 0 || s.Head.Total-source.Total < keep.Bytes
		return withinAge && withinBytes
	}
	// upToTrim is the stream's payload up to the trim, or up to the end of the source that the trim lies inside.
	upToTrim := s.Head.Total
	if l.Trim < s.Head.End {
		first, err := p.e.cat.SourceAt(ctx, s, l.Trim)
		if err != nil {
			return 0, 0, err
		}
		if !kept(&first) {
			before, err = p.e.cat.Search(ctx, s, kept)
			return before, 0, err
		}
		upToTrim = first.Total
		if first.Start == l.Trim {
			upToTrim -= first.Payload
		}
	}
	// The prefix that only the compacted view still holds is kept or given up as a whole.
	if l.CompactedTrim < l.Trim {
		gens, err := p.e.cat.Generations(ctx, s.ID, stream.Compacted, l.Trim-1, 1)
		if err != nil {
			return 0, 0, err
		}
		if len(gens) == 1 {
			// A compaction that ends inside a source has the total from that source's start, which is too low.
			prefix := gens[0].Source
			prefix.Total = max(prefix.Total, upToTrim)
			if !kept(&prefix) {
				return l.Trim, 0, nil
			}
		}
	}
	return 0, until, nil
}
