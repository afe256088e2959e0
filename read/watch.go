package read

import (
	"context"
	"maps"
	"slices"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Watch waits for any of many streams to grow, be sealed, or be deleted. Changes
// coalesce, so a slow watcher costs no memory. It is safe for concurrent use.
type Watch struct {
	e     *Engine
	ready chan struct{}
	done  chan struct{}

	// Guarded by feeds.mu.
	streams map[stream.ID]struct{}
	changes map[stream.ID]stream.Change
	closed  bool
}

// Watch returns a watch of no streams yet. Close it when done.
func (e *Engine) Watch() *Watch {
	return &Watch{
		e: e, ready: make(chan struct{}, 1), done: make(chan struct{}),
		streams: map[stream.ID]struct{}{}, changes: map[stream.ID]stream.Change{},
	}
}

// Add watches a stream, and reports it as soon as its end is past after, which may be at once.
func (w *Watch) Add(ctx context.Context, id stream.ID, after stream.Offset) error {
	e, fs := w.e, &w.e.feeds
	fs.mu.Lock()
	if err := w.open(); err != nil {
		fs.mu.Unlock()
		return err
	}
	f := fs.byStream.Get(id)
	if f == nil {
		f = &feed{last: stream.Change{Stream: id}, watches: map[*Watch]stream.Offset{}}
		fs.byStream.Set(id, f)
		fs.count.Add(1)
	}
	_, watched := f.watches[w]
	f.watches[w], w.streams[id] = after, struct{}{}
	w.offer(f.last, after)
	if !fs.polling {
		fs.polling = true
		e.spawn(e.poll)
	}
	fs.mu.Unlock()
	if watched {
		return nil
	}
	// Read only now, so that no commit falls between the read and the hints.
	err := e.look(ctx, []stream.ID{id})
	if err != nil {
		w.Remove(id)
	}
	return err
}

func (w *Watch) open() error {
	if w.closed {
		return outcome.New(outcome.Closed, "the watch is closed")
	}
	return w.e.open()
}

func (w *Watch) offer(change stream.Change, after stream.Offset) {
	if change.End > after || change.Sealed || change.Deleted || change.Err != nil {
		w.changes[change.Stream] = change
		select {
		case w.ready <- struct{}{}:
		default:
		}
	}
}

// Remove stops watching a stream.
func (w *Watch) Remove(id stream.ID) {
	w.e.feeds.mu.Lock()
	defer w.e.feeds.mu.Unlock()
	w.remove(id)
}

func (w *Watch) remove(id stream.ID) {
	fs := &w.e.feeds
	delete(w.streams, id)
	delete(w.changes, id)
	if f := fs.byStream.Get(id); f != nil {
		if delete(f.watches, w); len(f.watches) == 0 {
			fs.shrink(f, 0)
			fs.byStream.Delete(id)
			fs.count.Add(-1)
		}
	}
}

// Next waits for changes, and returns the latest of each stream that has had one since the last call.
func (w *Watch) Next(ctx context.Context) ([]stream.Change, error) {
	for {
		w.e.feeds.mu.Lock()
		changes, err := slices.Collect(maps.Values(w.changes)), w.open()
		clear(w.changes)
		w.e.feeds.mu.Unlock()
		if err != nil {
			return nil, err
		} else if len(changes) > 0 {
			return changes, nil
		}
		select {
		case <-w.ready:
		case <-w.done:
		case <-w.e.ctx.Done():
		case <-ctx.Done():
			return nil, outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
		}
	}
}

// Close ends the watch. It may be repeated.
func (w *Watch) Close() {
	w.e.feeds.mu.Lock()
	defer w.e.feeds.mu.Unlock()
	if !w.closed {
		w.closed = true
		close(w.done)
	}
	for id := range w.streams {
		w.remove(id)
	}
}
