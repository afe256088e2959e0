package live

import (
	"context"
	"errors"
	"time"

	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// maxBackpressure is how long a batch is offered to a holder that refuses it for lack of room.
	maxBackpressure = time.Minute
	// interruptGrace is how long a batch's answer is awaited after an interrupt.
	interruptGrace = 3 * time.Second
)

// Writer implements [Store]. It takes nothing over: each batch goes through the holder's own writer.
func (c *Client) Writer(_ context.Context, s Ref) (Writer, error) {
	return &guestWriter{c: c, stream: s, grace: interruptGrace}, nil
}

// guestWriter sends one batch at a time. A pipeline would be the host's too, and one failure in it would fail the host's appends.
type guestWriter struct {
	c      *Client
	stream Ref
	grace  time.Duration
	// failed is the error of an earlier batch.
	failed error
}

func (w *guestWriter) Submit(ctx context.Context, entries []stream.Entry) (func() (stream.Result, error), error) {
	if w.failed != nil {
		return nil, outcome.Wrap(outcome.PipelineBroken, w.failed, "an earlier batch failed")
	}
	result, err := w.append(ctx, entries)
	w.failed = err
	if outcome.Of(err) == outcome.KnownNotCommitted {
		return nil, err
	}
	return func() (stream.Result, error) { return result, err }, nil
}

// append waits out the holder's backpressure, which is there for the host's sake and so cannot be turned off.
func (w *guestWriter) append(ctx context.Context, entries []stream.Entry) (stream.Result, error) {
	req := request[appendRequest]{path: pathOf("append"), body: appendRequest{Stream: w.stream}, changes: true}
	for i := range entries {
		req.attached = appendEntry(req.attached, &entries[i])
	}
	// An interrupt should not leave the batch in doubt, but a holder that is suspended or stuck may never answer.
	patient, giveUp := outlast(ctx, w.grace)
	defer giveUp()
	for until := time.Now().Add(maxBackpressure); ; {
		result, err := exchange[stream.Result](patient, w.c, req)
		refusal, ours := errors.AsType[*outcome.Error](err)
		if !ours || !isBackpressure(refusal) || time.Now().After(until) || !wait.Sleep(ctx, refusal.RetryAfter) {
			return result, err
		}
	}
}

// outlast returns a context that ends a while after ctx does.
func outlast(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		wait.Sleep(later, by)
		cancel()
	})
	return later, func() {
		stop()
		cancel()
	}
}

func isBackpressure(e *outcome.Error) bool {
	return outcome.Retryable(e) && (e.Class == outcome.Lagging || e.Class == outcome.BufferFull || e.Class == outcome.Suspended)
}
