package read

import (
	"bytes"
	"context"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// feeds holds what is known of the streams that somebody watches.
type feeds struct {
	count atomic.Int64 // of byStream, so that an unwatched store's commits take no lock

	mu       sync.RWMutex // guards the watches too
	byStream idmap.Map[*feed]
	bytes    int64
	polling  bool
}

type feed struct {
	last stream.Change
	// watches maps each to the end that it has been told of.
	watches map[*Watch]stream.Offset
	// tail is the latest commits, with no gap. Its items are never overwritten, so readers may keep a slice of it.
	tail  []recent
	bytes int64
}

type recent struct {
	stream.Range
	data []byte
}

const recentOverhead = 64

// feed keeps a commit of a watched stream in memory, and wakes its watches.
func (e *Engine) feed(c *stream.Commit) {
	fs := &e.feeds
	if fs.count.Load() == 0 {
		return
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := fs.byStream.Get(c.Stream)
	if f == nil {
		return
	}
	share := min(e.opts.TailBytes/int64(fs.byStream.Len()), 4<<20)
	size := int64(len(c.Data)) + recentOverhead
	if n := len(f.tail); c.Data == nil || (n > 0 && f.tail[n-1].End != c.Range.Start) {
		fs.shrink(f, 0)
	}
	// The newest commit may pass the stream's share, but not the budget.
	if fs.shrink(f, share-size); c.Data != nil && fs.bytes+size <= e.opts.TailBytes {
		f.tail = append(f.tail, recent{c.Range, bytes.Clone(c.Data)})
		f.bytes, fs.bytes = f.bytes+size, fs.bytes+size
	}
	f.update(stream.Change{End: c.Range.End})
}

// shrink drops a feed's oldest commits until it holds at most limit bytes.
func (fs *feeds) shrink(f *feed, limit int64) {
	for len(f.tail) > 0 && f.bytes > limit {
		size := int64(len(f.tail[0].data)) + recentOverhead
		f.tail, f.bytes, fs.bytes = f.tail[1:], f.bytes-size, fs.bytes-size
	}
	if len(f.tail) == 0 {
		f.tail = nil
	}
}

// update merges news, which may arrive out of order, and wakes the watches that lack it.
func (f *feed) update(news stream.Change) {
	was := f.last
	f.last.End = max(was.End, news.End)
	f.last.Sealed, f.last.Deleted = was.Sealed || news.Sealed, was.Deleted || news.Deleted
	if outcome.ClassOf(news.Err) != outcome.ClassOf(was.Err) {
		f.last.Err = news.Err
	}
	if f.last == was {
		return
	}
	for w, after := range f.watches {
		w.offer(f.last, after)
	}
}

// tail returns the commits in memory from the one that holds an offset, or none.
func (e *Engine) tail(id stream.ID, at stream.Offset) []recent {
	fs := &e.feeds
	if fs.count.Load() == 0 {
		return nil
	}
	fs.mu.RLock()
	defer fs.mu.RUnlock()
	f := fs.byStream.Get(id)
	if f == nil || len(f.tail) == 0 || at < f.tail[0].Start {
		return nil
	}
	return f.tail[sort.Search(len(f.tail), func(i int) bool { return f.tail[i].End > at }):]
}

// Refresh has the watches of a stream look at it now, and forgets its tail. It is for
// whoever has just sealed, trimmed or deleted it.
func (e *Engine) Refresh(ctx context.Context, id stream.ID) {
	fs := &e.feeds
	fs.mu.Lock()
	f := fs.byStream.Get(id)
	if f != nil {
		fs.shrink(f, 0)
	}
	fs.mu.Unlock()
	if f != nil {
		_ = e.look(ctx, []stream.ID{id}) // the next poll tries again
	}
}

// look reads heads into their feeds.
func (e *Engine) look(ctx context.Context, ids []stream.ID) error {
	heads, err := e.cat.Heads(ctx, ids)
	fs := &e.feeds
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for i, id := range ids {
		switch f := fs.byStream.Get(id); {
		case f == nil, outcome.ClassOf(err).Transient():
		case err != nil:
			f.update(stream.Change{Err: err})
		case heads[i].Err != nil:
			f.update(stream.Change{Err: heads[i].Err})
		default:
			f.update(stream.Change{End: heads[i].End, Sealed: heads[i].Sealed, Deleted: heads[i].Gone()})
		}
	}
	return err
}
