package main

import (
	"context"
	"errors"
	"time"

	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/local"
)

// source is a stream or a topic that is being read. It keeps its place, so that it can go on through another process.
type source interface {
	// catchUp prints what is there now.
	catchUp(ctx context.Context, store live.Store) error
	// await prints what comes. It returns nil only when it has finished.
	await(ctx context.Context, store live.Store) error
	finished() bool
}

// followInTurns follows a source through whichever process has its directory.
//
// While none has, it opens the directory only to catch up, and comes back when somebody else has
// had it and written. If it kept the directory, no server or program could start meanwhile.
func (r *reader) followInTurns(ctx context.Context, s source) error {
	const never = "never"
	seen := never
	var toldLocked bool
	for !s.finished() && ctx.Err() == nil {
		if local.Stamp(r.dir) == seen && !r.overdue() {
			wait.Sleep(ctx, 100*time.Millisecond)
			continue
		}
		seen = never
		var reached, passing bool
		err := r.reach(ctx, existing(), func(store live.Store) error {
			reached, passing, toldLocked = true, isPassing(store), false
			if _, own := store.(live.Local); own && r.dir != "" {
				seen = local.Stamp(r.dir)
				return s.catchUp(ctx, store)
			}
			return r.stay(ctx, store, s)
		})
		switch {
		case errors.Is(err, live.ErrGone) && passing:
		case errors.Is(err, live.ErrGone):
			r.warn("%v; still following", err)
			r.awaitSuccessor(ctx)
		case !reached && outcome.ClassOf(err) == outcome.Locked:
			if !toldLocked && ctx.Err() == nil {
				r.warn("%v\nwaiting until it closes the directory, or serves it", err)
			}
			toldLocked = true
		case err != nil:
			return err
		}
	}
	return nil
}

// stay follows a source in a store that can be kept.
func (r *reader) stay(ctx context.Context, store live.Store, s source) error {
	// A follower flushes each entry, which would be slow for those that are there already.
	if err := s.catchUp(ctx, store); err != nil || s.finished() {
		return err
	}
	if r.wanted.Before == nil {
		return s.await(ctx, store)
	}
	timed, cancel := context.WithDeadline(ctx, *r.wanted.Before)
	defer cancel()
	if err := s.await(timed, store); timed.Err() == nil {
		return err
	}
	return s.catchUp(ctx, store)
}

// awaitSuccessor leaves the directory alone for a while, because a program that is started again would not wait for its turn.
func (r *reader) awaitSuccessor(ctx context.Context) {
	until := time.Now().Add(turnWait)
	for time.Now().Before(until) && ctx.Err() == nil && r.holder(ctx) == nil {
		wait.Sleep(ctx, 50*time.Millisecond)
	}
}
