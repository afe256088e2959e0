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

// hinted is what the metadata has said since the poller last looked.
type hinted struct {
	wake chan struct{}

	mu        sync.Mutex
	streams   map[stream.ID]struct{}
	live, all bool
}

func (h *hinted) note(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// poll finds other processes' commits, in one request for all the streams concerned, for as long as any is watched.
func (e *Engine) poll() {
	fs, h := &e.feeds, &hinted{wake: make(chan struct{}, 1), streams: map[stream.ID]struct{}{}}
	listening, stop := context.WithCancel(e.ctx)
	defer stop()
	e.spawn(func() {
		e.cat.ListenToHeads(listening, func(id stream.ID) {
			fs.mu.RLock()
			watched := fs.byStream.Get(id) != nil
			fs.mu.RUnlock()
			if watched {
				h.note(func() { h.streams[id] = struct{}{} })
			}
		}, func(live bool) { h.note(func() { h.live, h.all = live, true }) })
	})
	due := time.NewTimer(e.opts.PollInterval)
	defer due.Stop()
	for {
		var all bool
		select {
		case <-due.C:
			all = true
		case <-h.wake:
		case <-e.ctx.Done():
			return
		}
		h.mu.Lock()
		ids, live := slices.Collect(maps.Keys(h.streams)), h.live
		all, h.all, h.streams = all || h.all, false, map[stream.ID]struct{}{}
		h.mu.Unlock()
		if all {
			fs.mu.Lock()
			ids = fs.byStream.IDs()
			fs.polling = len(ids) > 0
			if fs.mu.Unlock(); len(ids) == 0 {
				return
			}
		}
		ctx, cancel := context.WithTimeout(e.ctx, backgroundTimeout)
		err := e.look(ctx, ids)
		if cancel(); err != nil && e.ctx.Err() == nil {
			e.rec.Log().Warn("watched streams could not be read", "error", err)
		}
		if err != nil || (all && !live) {
			due.Reset(e.opts.PollInterval)
		} else if all {
			due.Reset(behindHints * e.opts.PollInterval)
		}
	}
}
