package wal

import (
	"cmp"
	"container/list"
	"context"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Admission is the engine's backpressure. An append passes three tests, in this order:
//
//  1. Its batch is within the limits, which no waiting would change (limits.go).
//  2. Its lane takes appends at all. It does not if it has ended or stalled, if its
//     pipeline is broken, or if materialization is too far behind. Those appends are refused
//     at once, except that they wait for a materialization which is moving on (lag.go).
//  3. There is room in the buffer. If there is none, the append waits (waiters.go).
//
// Nothing has been sent for an append that fails any of them, so it is KnownNotCommitted.

// requestCost is what an append counts against the buffer beyond its encoded entries.
const requestCost = 256

// admission is the part of a writer that decides which appends join its lane. Engine.mu guards it.
type admission struct {
	// closing says that Writer.Close has been called.
	closing bool
	usage

	waiters list.List // of *waiter
	// entering says that a waiter has been woken, and has yet to join the lane or give up.
	entering bool
	// starved says that the writer is in Engine.starved.
	starved bool

	lag
}

// start admits a batch, encodes it into r, and has it join the lane. If it fails, it ends the span.
func (w *Writer) start(ctx context.Context, r *request, batch *stream.Batch, span metrics.Span) error {
	e := w.e
	size, err := e.opts.measure(batch)
	r.cost = size + int64(len(batch.State)) + requestCost
	if err == nil && len(batch.Entries) == 0 {
		err = outcome.New(outcome.Invalid, "a batch with no entries cannot be submitted: append it")
	}
	if err == nil {
		r.keys, err = w.prepareKeys(ctx, batch.ExpectedKeys)
	}
	var waited bool
	if err == nil {
		waited, err = w.admit(ctx, r)
	}
	if err != nil {
		w.dropKeys(r.keys)
		err = w.restate(err, outcome.KnownNotCommitted)
		e.Refused(w.name, err)
		span.End(err)
		return err
	}

	// Encoding here, outside the lock, spreads the work over the callers.
	r.span = span
	r.admittedAt = e.cat.Now()
	if !waited {
		r.calledAt = r.admittedAt
	}
	if r.pipelined {
		r.Data = e.batches.get(size)
	}
	r.fill(batch, size, r.admittedAt)

	// A flush cannot be interrupted, so a caller with a deadline never makes one itself.
	_, hasDeadline := ctx.Deadline()
	leads := false
	e.mu.Lock()
	w.exclusive = w.exclusive || r.hasExpectedEnd || batch.State != nil
	if !hasDeadline && !r.pipelined && w.head.Profile.UsesLedgers() {
		leads = e.ledgers.tryLead()
	}
	if r.copied {
		w.chargeCopy(r.cost) // before the append can be decided, so that Close never finds the writer empty in between
	}
	w.enqueue(r)
	if waited {
		w.passTurn()
	}
	e.unlock()
	if leads {
		e.ledgers.lead()
	}
	return nil
}

// admit takes r.cost from the buffer, waiting for room unless FailFast is set.
// If it waited and succeeded, the caller must call passTurn.
func (w *Writer) admit(ctx context.Context, r *request) (waited bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	e := w.e
	e.mu.Lock()
	defer e.unlock()
	if err := w.gate(ctx); err != nil {
		return false, err
	}
	obstacle := w.obstacle()
	othersFirst := w.waiters.Len() > 0 || w.entering
	if obstacle == noObstacle && !othersFirst {
		w.take(r.cost)
		return false, nil
	}

	reason := w.explain(obstacle)
	if e.opts.FailFast {
		return false, reason
	}
	if obstacle != noObstacle { // letting others go first is not worth a finding
		e.blame(w.name, w.restate(reason, outcome.KnownNotCommitted))
		defer e.rec.Since(metrics.AdmissionDuration, e.rec.Start(), metrics.Labels{Class: reason.Class})
	}
	r.calledAt = e.cat.Now()
	if err := w.awaitTurn(ctx, r.cost, r.calledAt); err != nil {
		return false, w.gaveUp(reason, err)
	}
	// The lane may have changed during the wait.
	if err := w.gate(ctx); err != nil {
		w.release(r.cost)
		w.passTurn()
		return false, err
	}
	return true, nil
}

// gaveUp returns the error of an append whose context ended while it waited. The class is that of
// what is in the way now, or else of what was when the wait began. The cause is the context's error.
func (w *Writer) gaveUp(reason *outcome.Error, contextErr error) error {
	if now := w.obstacle(); now != noObstacle {
		reason = w.explain(now)
	}
	if reason.Err != nil {
		reason.Detail += " after: " + reason.Err.Error()
	}
	reason.Err = contextErr
	return reason
}

// gate returns why an append is refused however much room there is, or nil. It may release mu meanwhile.
func (w *Writer) gate(ctx context.Context) error {
	w.awaitMaterialization(ctx)
	if err := w.refusal(); err != nil {
		return err
	}
	if w.obstacle() == laneSuspended {
		return nil // the head may be out of date, so the append is judged again when it has its turn
	}
	if w.head.Profile.Sync() && w.e.opts.Complete == nil {
		return errNoCompleter(w.head.Profile)
	}
	if w.lagging() {
		w.refusedForLag = true
		err := atLimit(outcome.Lagging, "are not materialized yet", w.head.Total-w.materialized, w.e.opts.MaxLagBytes)
		err.RetryAfter, err.Err = time.Second, ctx.Err()
		return err
	}
	if w.refusedForLag {
		w.refusedForLag = false
		w.e.rec.Resolved(w.name, diagnosis.LagGate)
	}
	return nil
}

// refusal returns why the writer takes no appends at present, or nil. The most lasting reason comes first.
func (w *Writer) refusal() error {
	switch {
	case w.e.closed || w.closing:
		return errClosed()
	case w.state == ended:
		return w.cause
	}
	return cmp.Or(w.pipelineErr, w.cause)
}

func atLimit(class outcome.Class, what string, size, limit int64) *outcome.Error {
	err := outcome.New(class, "%d bytes %s, and the limit is %d", size, what, limit)
	err.Size, err.Limit = size, limit
	return err
}
