package wal

import (
	"context"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Settle gives the final outcome of an attempt, from any process and at any later
// time, in the form that Append would have. An attempt that has not committed yet is
// made unable to; its writer, if healthy, carries on. An error that is still
// MayHaveCommitted means that Settle itself failed, or, as class Expired, that the
// stream or the record of the epoch is gone.
//
// Of a joint commit it gives only the outcome, with no range, and does not wait for a sync profile's last step.
func (e *Engine) Settle(ctx context.Context, attempt stream.Attempt) (result stream.Result, err error) {
	ctx, span := e.rec.Span(ctx, "headwater.settle", "")
	defer func() {
		span.End(err)
		e.rec.Add(metrics.Settlements, 1, metrics.Labels{Outcome: outcome.Of(err), Class: outcome.ClassOf(err)})
	}()
	result.Attempt = attempt
	if catalog.IsJoint(attempt) && attempt.Valid() && !e.isClosed() {
		return result, e.settleJoint(ctx, attempt)
	}
	head, committed, err := e.hasCommitted(ctx, attempt)
	switch {
	case err != nil:
		return result, outcome.Restate(err, outcome.MayHaveCommitted)
	case !committed:
		return result, errAborted(attempt)
	case head.Deleted: // there is nothing left to complete
		return stream.Result{Range: attempt.Range, Attempt: attempt}, nil
	}
	return e.complete(ctx, attempt, head.Profile)
}

func (e *Engine) settleJoint(ctx context.Context, attempt stream.Attempt) error {
	committed, err := e.cat.SettleJoint(ctx, attempt)
	switch {
	case err != nil:
		return outcome.Restate(err, outcome.MayHaveCommitted)
	case !committed:
		return errAborted(attempt)
	}
	return nil
}

func errAborted(attempt stream.Attempt) error {
	return outcome.New(outcome.Aborted, "attempt %s did not commit, and never will", attempt)
}

// hasCommitted finds an attempt's outcome from the metadata alone.
//
// An epoch offers each offset to one append, and commits its appends in order. So an attempt has
// committed exactly if its epoch got as far as the attempt's end. While the epoch lasts, the head says how far
// it has got. Afterwards the record of the next epoch does, because that begins where this one ended.
//
// A head that has not got there proves nothing while the epoch lasts, because a transaction may be on its
// way. So the epoch is ended first. That changes the head, on which every such transaction is conditional.
func (e *Engine) hasCommitted(ctx context.Context, a stream.Attempt) (head *catalog.Head, committed bool, err error) {
	if !a.Valid() {
		return nil, false, outcome.New(outcome.Invalid, "%s is not an attempt", a)
	}
	if e.isClosed() {
		return nil, false, errClosed()
	}
	for triedToEnd := false; ; triedToEnd = true {
		s, err := e.cat.Standing(ctx, a.Stream, a.Epoch)
		if err == nil {
			err = s.Rollback.Refuses(a.Stream)
		}
		if err != nil {
			return nil, false, err
		}
		reached, recorded := s.Boundary(a.Epoch)
		epochEnded := s.Next.Exists()
		switch {
		case s.Head.Exists() && s.Head.Epoch < a.Epoch:
			return nil, false, outcome.New(outcome.Invalid, "attempt %s is from an epoch that the stream has not reached", a)
		case !recorded:
			return nil, false, outcome.New(outcome.Expired, "the record that would settle attempt %s is gone", a)
		case a.Range.End <= reached:
			return &s.Head, true, nil
		case epochEnded:
			return &s.Head, false, nil
		case triedToEnd:
			return nil, false, outcome.New(outcome.Unavailable, "the epoch of attempt %s did not end", a)
		}
		err = e.cat.EndEpoch(ctx, a)
		if err != nil && outcome.ClassOf(err) != outcome.NotFound { // deleting a stream ends its epoch too
			return nil, false, err
		}
		e.Refresh(a.Stream)
	}
}
