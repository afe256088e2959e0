package read

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/stream"
)

// behindHints is how many times less often heads are polled while hints are coming.
const behindHints = 40

// restPerStream spaces the polls of many streams in a directory, where a commit that the engine was not told of is rare.
// It is about a thousand times what a head takes to read. The time of the last poll would not do: one stall would delay the next by a minute.
const restPerStream = 2 * time.Millisecond

// hints collects what the metadata has said since the poller last took it.
type hints struct {
	wake chan struct{}

	mu sync.Mutex // guards all below
	// streams are the watched streams whose heads are said to have changed.
	streams map[stream.ID]struct{}
	// live says that hints are coming.
	live bool
	// readAll is set when hints start or stop, because some may have been missed.
	readAll bool
}

// note makes a change under the lock, and wakes the poller.
func (h *hints) note(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// take returns what has been collected, and starts afresh.
func (h *hints) take() (ids []stream.ID, readAll, live bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	ids = slices.Collect(maps.Keys(h.streams))
	readAll = h.readAll
	h.streams = map[stream.ID]struct{}{}
	h.readAll = false
	return ids, readAll, h.live
}

// listen collects the metadata's hints until ctx ends.
func (e *Engine) listen(ctx context.Context, h *hints) {
	onChange := func(id stream.ID) {
		if e.feeds.watched(id) {
			h.note(func() { h.streams[id] = struct{}{} })
		}
	}
	onLive := func(live bool) {
		h.note(func() {
			h.live = live
			h.readAll = true
		})
	}
	e.cat.ListenToHeads(ctx, onChange, onLive)
}

// poll finds other processes' commits, for as long as any stream is watched.
//
// It reads the heads that hints name at once, and all watched heads on a timer. A hint can be lost,
// so the timer only slows down while hints are coming. Each round reads its heads in batches.
func (e *Engine) poll() {
	h := &hints{wake: make(chan struct{}, 1), streams: map[stream.ID]struct{}{}}
	listening, stop := context.WithCancel(e.ctx)
	defer stop()
	e.spawn(func() { e.listen(listening, h) })
	due := time.NewTimer(e.opts.PollInterval)
	defer due.Stop()
	// polled is the last write that a poll of all the heads has seen, and rest the wait after that poll.
	var polled uint64
	var rest time.Duration
	for {
		var timedOut bool
		select {
		case <-due.C:
			timedOut = true
		case <-h.wake:
		case <-e.ctx.Done():
			return
		}
		ids, readAll, live := h.take()
		readAll = readAll || timedOut
		written := e.lastWrite()
		if readAll {
			ids = e.feeds.toPoll()
			if len(ids) == 0 {
				return
			}
			if written != 0 && written == polled {
				due.Reset(rest)
				continue
			}
		}
		ctx, cancel := context.WithTimeout(e.ctx, backgroundTimeout)
		err := e.readHeads(ctx, ids)
		cancel()
		if err != nil && e.ctx.Err() == nil {
			e.rec.Log().Warn("watched streams could not be read", "error", err)
		}
		switch {
		case err == nil && readAll && written != 0:
			polled, rest = written, e.opts.PollInterval
			if e.told.Load() {
				rest = max(rest, min(time.Duration(len(ids))*restPerStream, time.Minute))
			}
			due.Reset(rest)
		case err != nil, readAll && !live:
			due.Reset(e.opts.PollInterval)
		case readAll:
			due.Reset(behindHints * e.opts.PollInterval)
		}
	}
}

// lastWrite returns the number of the metadata's last write if only this process can write it, and otherwise 0.
func (e *Engine) lastWrite() uint64 {
	if !e.cat.IsAlone() {
		return 0
	}
	return e.cat.Meta.Info().Sequence()
}

func (fs *feeds) watched(id stream.ID) bool {
	fs.mu.RLock()
	defer fs.mu.RUnlock()
	return fs.byStream.Get(id) != nil
}

// toPoll returns all watched streams. If there is none, the poller must end, and the next watch starts another.
func (fs *feeds) toPoll() []stream.ID {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	ids := fs.byStream.IDs()
	fs.polling = len(ids) > 0
	return ids
}
