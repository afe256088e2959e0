package consume

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// turnBackoff is the step of wait.Backoff that gives up to a second.
	turnBackoff = 12
	// maxTurnDoublings is how often that wait doubles while nothing commits.
	maxTurnDoublings = 3
)

// reclaimer takes a consumer's output streams back from other writers.
//
// Each takeover fences the commits that are on their way. So two processes that both took a stream back at once
// might never commit. A consumer therefore takes each stream once in a turn, and waits before it begins another turn.
type reclaimer struct {
	// count is that of the takeovers, and fruitless that of the turns since outputs last committed.
	count, fruitless atomic.Uint64
	// taking is held for a takeover and its wait. It guards taken, which has the streams of this turn.
	taking *semaphore.Weighted
	taken  map[stream.ID]bool
}

func newReclaimer() *reclaimer {
	return &reclaimer{taking: semaphore.NewWeighted(1), taken: map[stream.ID]bool{}}
}

// takeBack reclaims a stream for a cursor's owner, unless there has been a takeover since it read count.
// That may have been of the same stream, and another would fence the consumer's own commits.
func (r *reclaimer) takeBack(ctx context.Context, s *headwater.Stream, count uint64, owner *Cursor) error {
	if err := r.taking.Acquire(ctx, 1); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer r.taking.Release(1)
	if r.count.Load() != count {
		return nil
	}
	if r.taken[s.ID()] {
		if !wait.Sleep(ctx, wait.Backoff(turnBackoff)<<min(r.fruitless.Add(1)-1, maxTurnDoublings)) {
			return outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
		}
		if err := owner.confirm(ctx, 0); err != nil { // it may have been fenced meanwhile
			return err
		}
		clear(r.taken)
	}
	r.taken[s.ID()] = true
	defer r.count.Add(1)
	return s.Reclaim(ctx)
}
