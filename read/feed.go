package read

import (
	"bytes"
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// feeds holds what is known of the streams that somebody watches.
type feeds struct {
	count atomic.Int64 // of byStream, so that an unwatched store's commits take no lock

	mu       sync.RWMutex // taken before a watch's own
	byStream idmap.Map[*feed]
	bytes    int64 // of all tails
	polling  bool  // a goroutine is in poll
}

// feed is what is known of one watched stream. All its watches share it, and feeds.mu guards it.
//
// News comes from commits in this process and from reads of the head, in any order, so the end only
// rises and a seal stays. A read of the head that began after either was known must show it too.
// If it does not, the metadata has gone back, and that error is final. Any other error, and the
// absence of the head, may come from a bad read, and lasts only until a later read says otherwise.
type feed struct {
	// last is all the news so far, merged.
	last stream.Change
	// watches maps each watch to the end past which it wants news. peak is the most that the map has held.
	watches map[*Watch]stream.Offset
	peak    int
	tail    tail
}

func (f *feed) rolledBack() bool { return outcome.ClassOf(f.last.Err) == outcome.RolledBack }

func (f *feed) troubled() bool { return f.last.Err != nil || f.last.Deleted }

func (f *feed) join(w *Watch, after stream.Offset) {
	f.watches[w] = after
	f.peak = max(f.peak, len(f.watches))
}

// leave removes a watch. When most have gone it copies the map, because a map never gives memory back.
func (f *feed) leave(w *Watch) {
	delete(f.watches, w)
	if f.peak > 64 && len(f.watches) < f.peak/4 {
		f.watches = maps.Collect(maps.All(f.watches))
		f.peak = len(f.watches)
	}
}

// feedCommit keeps a commit of a watched stream in memory, and wakes its watches.
func (e *Engine) feedCommit(c *stream.Commit) {
	fs := &e.feeds
	if fs.count.Load() == 0 {
		return
	}
	fs.mu.RLock()
	watched := fs.byStream.Get(c.Stream) != nil
	fs.mu.RUnlock()
	if !watched {
		return
	}
	kept := recent{Range: c.Range}
	if int64(len(c.Data)) < e.opts.TailBytes {
		kept.data = bytes.Clone(c.Data) // outside the lock, which every reader of a watched stream needs
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := fs.byStream.Get(c.Stream)
	if f == nil || f.rolledBack() {
		return
	}
	fs.keep(&f.tail, kept, e.opts.TailBytes)
	fs.update(f, stream.Change{End: c.Range.End, Deleted: f.last.Deleted})
}

// update merges news, and wakes the watches that lack it. The caller holds the lock.
func (fs *feeds) update(f *feed, news stream.Change) {
	if f.rolledBack() {
		return
	}
	was, wasTroubled := f.last, f.troubled()
	f.last.End = max(was.End, news.End)
	f.last.Sealed = was.Sealed || news.Sealed
	f.last.Deleted = news.Deleted
	if outcome.ClassOf(news.Err) != outcome.ClassOf(was.Err) { // the same trouble again is no news
		f.last.Err = news.Err
	}
	if f.last == was {
		return
	}
	if f.rolledBack() {
		fs.shrink(&f.tail, 0)
	}
	// Whoever was told of trouble is also told that it has passed.
	for w, after := range f.watches {
		if wasTroubled || isNews(f.last, after) {
			w.offer(f.last)
		}
	}
}

// isNews reports whether a watch that waits for the end to pass after should be told of a change.
func isNews(change stream.Change, after stream.Offset) bool {
	return change.End > after || change.Sealed || change.Deleted || change.Err != nil
}

// fail tells a stream's watches of an error that a read has met.
func (fs *feeds) fail(id stream.ID, err error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.byStream.Get(id); f != nil {
		fs.update(f, stream.Change{Err: err, Deleted: f.last.Deleted})
	}
}

// clearTrouble clears the trouble in a change, because a later read has found the stream sound.
// Otherwise real trouble of the same kind would be no news, and would wake nobody.
func (fs *feeds) clearTrouble(change stream.Change) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := fs.byStream.Get(change.Stream)
	if f != nil && f.last == change {
		fs.update(f, stream.Change{})
	}
}

// rollback returns the error of a watched stream that has gone back, or nil.
func (fs *feeds) rollback(id stream.ID) error {
	fs.mu.RLock()
	defer fs.mu.RUnlock()
	if f := fs.byStream.Get(id); f != nil && f.rolledBack() {
		return f.last.Err
	}
	return nil
}

// Refresh has the watches of a stream look at it now, and forgets its tail. It is for
// whoever has just sealed, trimmed or deleted it.
func (e *Engine) Refresh(ctx context.Context, id stream.ID) {
	fs := &e.feeds
	fs.mu.Lock()
	f := fs.byStream.Get(id)
	if f != nil {
		fs.shrink(&f.tail, 0)
	}
	fs.mu.Unlock()
	if f != nil {
		_ = e.readHeads(ctx, []stream.ID{id}) // the next poll tries again
	}
}

// readHeads reads the heads of streams, and merges what they say into their feeds.
//
// Commits go on arriving while the heads are read, so a head may well be behind its feed by the time it is
// merged. It is therefore judged against what was known before the read began.
func (e *Engine) readHeads(ctx context.Context, ids []stream.ID) error {
	known := e.feeds.known(ids)
	heads, err := e.cat.Heads(ctx, ids)
	for i := range heads {
		if reachedBy(known[i]).isAheadOf(&heads[i]) { // one stale answer must not end a watch
			heads, err = e.cat.Heads(ctx, ids)
			break
		}
	}
	if class := outcome.ClassOf(err); class.Transient() || class == outcome.Denied {
		return err // such an error says nothing of the streams
	}
	news := make([]stream.Change, len(ids))
	for i := range ids {
		if err != nil {
			news[i].Err = err
		} else {
			news[i] = e.newsOf(&heads[i], known[i])
		}
	}
	e.feeds.merge(ids, known, news)
	return err
}

// known returns what the feeds of some streams say now.
func (fs *feeds) known(ids []stream.ID) []stream.Change {
	known := make([]stream.Change, len(ids))
	fs.mu.RLock()
	defer fs.mu.RUnlock()
	for i, id := range ids {
		if f := fs.byStream.Get(id); f != nil {
			known[i] = f.last
		}
	}
	return known
}

// merge updates the feeds of some streams with news from their heads. known is what they said before the heads were read.
func (fs *feeds) merge(ids []stream.ID, known, news []stream.Change) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for i, id := range ids {
		f := fs.byStream.Get(id)
		if f == nil {
			continue
		}
		// Only a sound head that was read after the stream was found missing can bring it back.
		if f.last.Deleted && (!known[i].Deleted || news[i].Err != nil) {
			news[i].Deleted = true
		}
		fs.update(f, news[i])
	}
}

// newsOf returns what a head says, given what was known before it was read.
func (e *Engine) newsOf(head *catalog.Head, known stream.Change) stream.Change {
	err := head.Err
	if err == nil {
		err = e.checkRollback(head, reachedBy(known), "")
	}
	if err != nil {
		return stream.Change{Err: err}
	}
	return stream.Change{End: head.End, Sealed: head.Sealed, Deleted: head.Gone()}
}
