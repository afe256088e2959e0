package consume

import (
	"context"
	"sync"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// ends tells some cursors, one for each stream, how far their streams have come. Its watch is never waited on.
// So whoever asks sees every commit of this process that has returned, and nothing runs while nobody asks.
type ends struct {
	watch *read.Watch
	// over is a context that has ended.
	over context.Context

	mu      sync.Mutex // taken before a cursor's
	cursors map[stream.ID]*Cursor
}

func newEnds(store *headwater.Store) *ends {
	over, cancel := context.WithCancel(context.Background())
	cancel()
	return &ends{watch: store.Watch(), over: over, cursors: map[stream.ID]*Cursor{}}
}

func (e *ends) add(ctx context.Context, c *Cursor) error {
	e.mu.Lock()
	e.cursors[c.s.ID()] = c
	e.mu.Unlock()
	err := e.watch.Add(ctx, c.s.ID(), 0)
	if err != nil {
		e.remove(c)
	}
	return err
}

func (e *ends) remove(c *Cursor) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cursors[c.s.ID()] == c {
		delete(e.cursors, c.s.ID())
		e.watch.Remove(c.s.ID())
	}
}

// refresh gives each cursor its stream's news. It does no I/O.
func (e *ends) refresh() {
	e.mu.Lock()
	defer e.mu.Unlock()
	changes, _ := e.watch.Next(e.over) // it fails if there are none
	for _, change := range changes {
		if c := e.cursors[change.Stream]; c != nil {
			c.saw(change.End)
		}
	}
}
