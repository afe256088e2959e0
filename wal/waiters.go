package wal

import (
	"context"

	"github.com/headwater-log/headwater/outcome"
)

// An append that finds no room in the buffer waits in its own writer's list of waiters.
//
// Whoever frees room takes it on behalf of the first waiter of a list, and wakes that one alone.
// When that append has joined the lane, it does the same for the next. So a stream's waiters
// keep their order, and the waiters of a slow stream cost the other streams nothing.
//
// If a writer's first waiter lacks only room in the whole buffer, the writer waits in
// Engine.starved, where the writers take turns. That queue is empty unless the buffer is full.
//
// The caller of everything in this file holds Engine.mu.

// waiter is an append that waits to be admitted.
type waiter struct {
	cost int64
	// turn is closed when its cost has been taken from the buffer.
	turn chan struct{}
}

// obstacle is why an append must wait.
type obstacle uint8

const (
	noObstacle obstacle = iota
	// laneSuspended is a lane that is recovering from a failure. Its appends are kept out of the buffer, which other streams need.
	laneSuspended
	// shareFull is a stream that has half of the buffer.
	shareFull
	bufferFull
)

// obstacle does not depend on the append's own size, so any batch within the limits gets in when there is some room.
func (w *Writer) obstacle() obstacle {
	limit := w.e.opts.BufferBytes
	switch {
	case w.recovering() && w.lastFailure != nil:
		return laneSuspended
	case 2*(w.buffered+w.copied) >= limit:
		return shareFull
	case w.e.buffered >= limit:
		return bufferFull
	}
	return noObstacle
}

// explain returns the error of an append that gave up waiting, or did not want to wait.
func (w *Writer) explain(o obstacle) *outcome.Error {
	e := w.e
	switch {
	case o == laneSuspended:
		return outcome.Wrap(outcome.Suspended, w.lastFailure, "the writer is finding out what has committed")
	case e.buffered >= e.opts.BufferBytes:
		return atLimit(outcome.BufferFull, "are buffered", e.buffered, e.opts.BufferBytes)
	default:
		return atLimit(outcome.BufferFull, "of this stream are buffered", w.buffered+w.copied, e.opts.BufferBytes/2)
	}
}

// awaitTurn releases mu until cost has been taken from the buffer, or ctx ends. If it returns
// nil, the caller must call passTurn once its append has joined the lane or been refused.
func (w *Writer) awaitTurn(ctx context.Context, cost, since int64) error {
	e := w.e
	me := &waiter{cost: cost, turn: make(chan struct{})}
	place := w.waiters.PushBack(me)
	e.waiting++
	traffic := w.traffic()
	e.pace.join(traffic, since)
	w.wakeNext()
	e.unlock()
	select {
	case <-me.turn:
	case <-ctx.Done():
	}
	e.mu.Lock()
	e.waiting--
	e.pace.tick()
	e.pace.leave(traffic)
	// The turn may have come after ctx ended. The cost has been taken then, so the append goes on.
	select {
	case <-me.turn:
		return nil
	default:
		w.waiters.Remove(place)
		return ctx.Err()
	}
}

func (w *Writer) passTurn() {
	w.entering = false
	w.wakeNext()
}

// wakeNext gives the first waiter its turn, if there is room for it or it is going to be refused.
func (w *Writer) wakeNext() {
	if w.waiters.Len() == 0 || w.entering {
		return
	}
	obstacle := w.obstacle()
	if obstacle != noObstacle && w.refusal() == nil {
		if obstacle == bufferFull && !w.starved {
			w.starved = true
			w.e.starved = append(w.e.starved, w)
		}
		return
	}
	next := w.waiters.Remove(w.waiters.Front()).(*waiter)
	w.entering = true
	w.take(next.cost)
	close(next.turn)
}

func (w *Writer) take(cost int64) {
	w.buffered += cost
	w.e.buffered += cost
}

// release gives cost back to the buffer, and the room to those who have waited longest.
func (w *Writer) release(cost int64) {
	e := w.e
	w.take(-cost)
	for len(e.starved) > 0 && e.buffered < e.opts.BufferBytes {
		first := e.starved[0]
		e.starved[0] = nil
		e.starved = e.starved[1:]
		first.starved = false
		first.wakeNext()
	}
	w.wakeNext()
	w.signalIfEmpty()
	e.signalIfEmpty()
}

// usage is the memory that the appends of one writer hold, or of a whole engine.
type usage struct {
	// buffered is the cost of the appends that are admitted and not yet decided.
	buffered int64
	// copied is the cost of the batches that wrappers still hold. See [Writer.chargeCopy].
	copied int64
	// emptied is not nil while a Close waits for both to reach zero.
	emptied chan struct{}
}

func (u *usage) empty() bool { return u.buffered == 0 && u.copied == 0 }

// awaitEmpty releases mu until nothing is held, or ctx ends.
func (u *usage) awaitEmpty(ctx context.Context, e *Engine) (err error) {
	for !u.empty() && err == nil {
		if u.emptied == nil {
			u.emptied = make(chan struct{})
		}
		emptied := u.emptied
		e.unlock()
		select {
		case <-emptied:
		case <-ctx.Done():
			err = ctx.Err()
		}
		e.mu.Lock()
	}
	return err
}

func (u *usage) signalIfEmpty() {
	if u.emptied != nil && u.empty() {
		close(u.emptied)
		u.emptied = nil
	}
}
