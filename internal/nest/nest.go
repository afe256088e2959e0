// Package nest passes the batches of a joint commit through wrappers that know only of single appends.
//
// Each batch's wrapper is called inside the one before, and the innermost next makes the commit. So any
// wrapper can refuse the whole, each can change its own batch, and all of them see the same outcome.
package nest

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Append is one stream's append. It is a wal.BatchAppender.
type Append func(context.Context, stream.Batch) (stream.Result, error)

// AppendBatch calls a.
func (a Append) AppendBatch(ctx context.Context, batch stream.Batch) (stream.Result, error) {
	return a(ctx, batch)
}

// Commit commits batches together.
type Commit func(context.Context, []stream.Batch) (stream.JointResult, error)

// Through calls commit with the batches as their wrappers leave them. wrap returns the wrapper of one batch around next, or nil.
func Through(ctx context.Context, batches []stream.Batch, wrap func(i int, next Append) Append, commit Commit) (stream.JointResult, error) {
	n := nesting{batches: slices.Clone(batches), wrap: wrap, commit: commit}
	err := n.from(ctx, 0)
	switch {
	case !n.called && err == nil:
		return stream.JointResult{}, outcome.New(outcome.Invalid, "a wrapper did not pass its batch on")
	case !n.called:
		return stream.JointResult{}, outcome.Restate(err, outcome.KnownNotCommitted)
	case outcome.ClassOf(n.err) == outcome.KeyConflict && outcome.ClassOf(err) == outcome.KeyConflict:
		return n.result, outcome.Restate(err, outcome.Of(n.err)) // which names the key as the caller gave it
	case err == nil || n.err != nil:
		return n.result, n.err
	}
	return n.result, outcome.Restate(err, outcome.KnownCommitted)
}

type nesting struct {
	batches []stream.Batch
	wrap    func(int, Append) Append
	commit  Commit

	// called says that commit has been called. result and err are its answer.
	called bool
	result stream.JointResult
	err    error
}

// from passes on the batches from one on.
func (n *nesting) from(ctx context.Context, i int) error {
	if i == len(n.batches) {
		// This stands only if commit panics, and a wrapper catches that.
		n.called, n.err = true, outcome.Restate(outcome.New(outcome.Panicked, "the commit did not return"), outcome.MayHaveCommitted)
		n.result, n.err = n.commit(ctx, n.batches)
		return n.err
	}
	// A writer's own Wrap is not checked as a store's wrappers are. A second call of next would repeat
	// the other batches, and one that outlived the wrapper could commit after the caller was told that it had not.
	var taken atomic.Bool
	returned := make(chan struct{})
	defer func() {
		if taken.Swap(true) {
			<-returned
		}
	}()
	wrapper := n.wrap(i, func(ctx context.Context, batch stream.Batch) (stream.Result, error) {
		if taken.Swap(true) {
			return stream.Result{}, outcome.New(outcome.Invalid, "a wrapper can pass on a joint commit's batch only once, and before it returns")
		}
		defer close(returned)
		n.batches[i] = batch
		err := n.from(ctx, i+1)
		result := stream.Result{Attempt: n.result.Attempt}
		if n.result.Ranges != nil {
			result.Range = n.result.Ranges[i]
		}
		return result, err
	})
	if wrapper == nil {
		return n.from(ctx, i+1)
	}
	_, err := wrapper(ctx, n.batches[i].Clone())
	return err
}
