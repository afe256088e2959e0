package live

import (
	"context"
	"errors"
	"time"

	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// maxBackpressure is how long a batch is offered to a holder that has no room for it.
const maxBackpressure = time.Minute

// Writer implements [Store]. It takes nothing over: each batch goes through the holder's own writer.
func (c *Client) Writer(_ context.Context, s Ref) (Writer, error) {
	return &guestWriter{c: c, stream: s}, nil
}

// guestWriter sends one batch at a time. A pipeline would be the host's too, and one failure in it would fail the host's appends.
type guestWriter struct {
	c      *Client
	stream Ref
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
	for until := time.Now().Add(maxBackpressure); ; {
		// An interrupt must not leave the batch in doubt.
		result, err := exchange[stream.Result](context.WithoutCancel(ctx), w.c, req)
		refusal, ours := errors.AsType[*outcome.Error](err)
		if !ours || !isBackpressure(refusal) || time.Now().After(until) || !wait.Sleep(ctx, refusal.RetryAfter) {
			return result, err
		}
	}
}

func isBackpressure(e *outcome.Error) bool {
	return outcome.Retryable(e) && (e.Class == outcome.Lagging || e.Class == outcome.BufferFull || e.Class == outcome.Suspended)
}
