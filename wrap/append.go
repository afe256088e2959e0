package wrap

import (
	"context"
	"slices"

	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// BatchAppender wraps the appends to one stream. To wrap those of a writer, Submit included, return it from [wal.WriterOptions.Wrap].
// The writer then copies each batch. Called in any other way, it shows wrappers the caller's own bytes.
func (c Chain) BatchAppender(s Stream, next wal.BatchAppender) wal.BatchAppender {
	for _, w := range slices.Backward(c.Wrappers) {
		if w.Append != nil {
			next = &appendLayer{w, c.Recorder, s, next}
		}
	}
	return next
}

type appendLayer struct {
	wrapper Wrapper
	rec     *metrics.Recorder
	stream  Stream
	next    wal.BatchAppender
}

func (l *appendLayer) AppendBatch(ctx context.Context, batch stream.Batch) (stream.Result, error) {
	c := &appendCall{call: call[stream.Result]{what: "a wrapper's Append", stream: l.stream.Name, rec: l.rec}, original: batch, next: l.next}
	theirs := stream.Batch{Entries: editable(batch.Entries), State: slices.Clone(batch.State)}
	if batch.ExpectedEnd != nil {
		theirs.ExpectedEnd = new(*batch.ExpectedEnd)
	}
	err := c.run(func() (err error) {
		if len(batch.ExpectedKeys) > 0 {
			theirs.ExpectedKeys = (&stream.Batch{ExpectedKeys: batch.ExpectedKeys}).Clone().ExpectedKeys
			c.keys, err = l.storedKeys(ctx, &batch)
		}
		if err == nil {
			_, err = l.wrapper.Append(ctx, l.stream, theirs, c)
		}
		return err
	})
	switch {
	case c.keys != nil && outcome.ClassOf(err) == outcome.KeyConflict:
		err = c.keys.callersConflict(err, l.stream.Name)
	case err != nil && c.succeeded():
		err = outcome.Restate(err, outcome.KnownCommitted)
	case !c.passedOn: // so no layer beneath has counted it
		class := outcome.ClassOf(err)
		l.rec.Add(metrics.Refusals, 1, metrics.Labels{Class: class})
		l.rec.Add(metrics.Appends, 1, metrics.Labels{Outcome: outcome.KnownNotCommitted, Class: class})
	}
	return c.result, err
}

// appendCall is the next of a wrapper's Append.
type appendCall struct {
	call[stream.Result]
	original stream.Batch
	keys     *storedKeys // nil unless the batch has conditions on keys
	next     wal.BatchAppender
	passedOn bool
}

func (c *appendCall) AppendBatch(ctx context.Context, batch stream.Batch) (stream.Result, error) {
	return c.forward(func() (stream.Result, error) {
		end, state := c.original.ExpectedEnd, c.original.State
		switch {
		case !sameShape(c.original.Entries, batch.Entries):
			return stream.Result{}, c.broke(changedShape)
		case end != nil && (batch.ExpectedEnd == nil || *batch.ExpectedEnd != *end):
			return stream.Result{}, c.broke("changed the batch's expected end")
		case state != nil && (batch.State == nil || !slices.Equal(batch.State, state)):
			return stream.Result{}, c.broke("changed the batch's state")
		case c.keys != nil && !c.keys.match(batch.Entries):
			return stream.Result{}, c.broke("changed a key other than as its Key function says, so the batch's conditions would mean nothing")
		case c.keys != nil:
			batch.ExpectedKeys = c.keys.expected
		}
		c.passedOn = true
		return c.next.AppendBatch(ctx, batch)
	})
}
