package materialize

import (
	"context"
	"maps"
	"slices"

	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// inbox is the streams that wait for the next pass of one scope. Those that arrive during
// a pass form the next batch, so streams that wait together share a pass and its objects.
type inbox struct {
	wake chan struct{} // gets a token when a new batch gets its first stream
	next *batch        // guarded by schedule.mu
}

// batch is the streams of one pass, and its results.
type batch struct {
	ids       map[stream.ID]struct{}
	allShares bool // a pass with allShares has posted to it
	done      chan struct{}
	failed    map[stream.ID]error // set before done is closed
}

// post adds a stream to an inbox, and returns the batch that it is in.
func (e *Engine) post(box *inbox, id stream.ID, allShares bool) *batch {
	e.mu.Lock()
	defer e.mu.Unlock()
	if box.next == nil {
		box.next = &batch{ids: map[stream.ID]struct{}{}, done: make(chan struct{})}
		signal(box.wake)
	}
	box.next.ids[id] = struct{}{}
	box.next.allShares = box.next.allShares || allShares
	return box.next
}

// serve runs a pass for each batch of an inbox, until the engine is closed.
func (e *Engine) serve(box *inbox, s scope) {
	for {
		select {
		case <-box.wake:
		case <-e.ctx.Done():
			return
		}
		e.mu.Lock()
		b := box.next
		box.next = nil
		e.mu.Unlock()
		p := e.newPass(s)
		p.allShares = b.allShares
		ids := slices.Sorted(maps.Keys(b.ids))
		_, err := p.execute(e.ctx, PassOptions{Background: s != syncAppend}, func(ctx context.Context) error { return p.run(ctx, ids) })
		if p.abort != nil {
			for _, id := range ids {
				p.fail(id, "", p.abort)
			}
		}
		e.logFailure(err)
		b.failed = p.failed
		close(b.done)
	}
}

// Complete returns once a stream is in verified objects up to end, or no longer needs
// to be. It is the last step of the LedgerSyncObject profile, and streams that wait
// together share an object.
func (e *Engine) Complete(ctx context.Context, id stream.ID, end stream.Offset) error {
	const maxFailures = 8
	var cause error
	for tries := 0; ; tries++ {
		s, err := e.cat.Snapshot(ctx, id)
		switch {
		case err == nil && s.Head.Profile == stream.LedgerOnly:
			return nil
		case err == nil && s.Layout.Materialized >= end:
			cause = e.checkNotAside(ctx, s, end)
			if cause == nil {
				return nil
			}
		case err != nil && !outcome.Retryable(err):
			return err
		case err != nil:
			cause = err
		}
		if cause != nil && (tries >= maxFailures || !outcome.ClassOf(cause).Transient()) {
			return cause
		}
		if !wait.Sleep(ctx, wait.Backoff(tries)) {
			return outcome.Restate(ctx.Err(), outcome.MayHaveCommitted)
		}
		b := e.post(&e.toSync, id, false)
		select {
		case <-b.done:
			cause = b.failed[id]
		case <-e.ctx.Done():
			return errClosed()
		case <-ctx.Done():
			return outcome.Restate(ctx.Err(), outcome.MayHaveCommitted)
		}
	}
}
