package space

import (
	"context"
	"sync"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/stream"
)

// maxTrimmedSources bounds the answers that a counter remembers.
const maxTrimmedSources = 1 << 17

// trimmedSources spares each census from reading the blocks that the last one did.
type trimmedSources struct {
	mu    sync.Mutex
	bytes map[trimmedSource]int64
}

// trimmedSource is a source, by its place, and a trim that lies inside it. Roots are immutable, so the answer never changes.
type trimmedSource struct {
	root catalog.RootID
	pos  int64
	trim stream.Offset
}

// trimmedBytes returns how many of a source's stored bytes hold entries that end at or below a trim.
// The figure is 0 only if there is certainly no such entry.
func (c *Counter) trimmedBytes(ctx context.Context, source *catalog.Source, view stream.View, trim stream.Offset) int64 {
	known, key := &c.trimmed, trimmedSource{source.Root, source.Pos, trim}
	known.mu.Lock()
	bytes, found := known.bytes[key]
	known.mu.Unlock()
	if found {
		return bytes
	}
	bytes, err := c.measureTrimmed(ctx, source, view, trim)
	if err != nil { // most likely GC has just taken the root; a read or a copy reports anything worse
		return max(share(source.Size, int64(trim-source.Start), int64(source.End-source.Start)), 1)
	}
	known.mu.Lock()
	defer known.mu.Unlock()
	if known.bytes == nil || len(known.bytes) == maxTrimmedSources {
		known.bytes = map[trimmedSource]int64{}
	}
	known.bytes[key] = bytes
	return bytes
}

// measureTrimmed reads a source's table, and the block that the trim lies in.
func (c *Counter) measureTrimmed(ctx context.Context, source *catalog.Source, view stream.View, trim stream.Offset) (bytes int64, err error) {
	table := source.Table
	if b, apart := source.TableBlock(); apart {
		table, err = c.cat.FetchBlock(ctx, source, b)
		if err != nil {
			return 0, err
		}
	}
	for b, err := range source.Blocks(table) {
		switch {
		case err != nil || b.Start >= trim:
			return bytes, err
		case b.End <= trim:
			bytes += b.Size
		default:
			part, err := c.measureBlock(ctx, source, b, view, trim)
			return bytes + part, err
		}
	}
	return bytes, nil
}

func (c *Counter) measureBlock(ctx context.Context, source *catalog.Source, b format.Block, view stream.View, trim stream.Offset) (int64, error) {
	data, err := c.cat.FetchBlock(ctx, source, b)
	if err != nil {
		return 0, err
	}
	var trimmed, all int64
	var entry stream.Entry
	decoder := format.NewDecoder(data, b.Range, view)
	for decoder.Next(&entry) {
		size := entry.Size() + 1 // an empty entry has a time too
		all += size
		if entry.End() <= trim {
			trimmed += size
		}
	}
	if trimmed == 0 {
		return 0, decoder.Err()
	}
	return max(share(b.Size, trimmed, all), 1), decoder.Err()
}

// share returns bytes × part / whole.
func share(bytes, part, whole int64) int64 {
	return int64(float64(bytes) * float64(part) / float64(whole))
}
