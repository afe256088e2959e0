package wal

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A bulk load can outrun the materializer. That is no failure, so at MaxLagBytes its appends are held to the
// materializer's pace. Only a materializer that has stopped gets them refused.
//
// The caller of everything in this file holds Engine.mu.

const (
	// lagRecheck is how often a lagging stream's layout is read again.
	lagRecheck = 100 * time.Millisecond
	// lagPatience is how long after a stream's materialization was last seen to move that it counts as stopped.
	lagPatience = 15 * time.Second
)

// lag is what a writer knows of its stream's materialization.
type lag struct {
	// materialized is how much of the stream's payload is known to be materialized. The rest of head.Total is its lag.
	materialized int64
	// advancedAt is when a read of the layout last raised materialized.
	advancedAt time.Time
	// laggedAt is when a read of the layout last confirmed that the lag is over the limit.
	laggedAt time.Time
	// advanced is closed when that next happens. It is nil unless an append has waited since.
	advanced chan struct{}
	// refusedForLag says that the last append was, so that the next to be admitted clears the finding.
	refusedForLag bool
}

// awaitMaterialization returns once the stream is not lagging, or it is no use waiting. It may release mu meanwhile.
func (w *Writer) awaitMaterialization(ctx context.Context) {
	e := w.e
	for w.lagging() {
		if time.Since(w.laggedAt) >= lagRecheck {
			w.readLag(ctx)
		}
		moving := time.Since(w.advancedAt) < lagPatience
		if !w.lagging() || !moving || e.opts.FailFast || w.refusal() != nil || ctx.Err() != nil {
			return
		}
		e.pace.tick()
		e.pace.completing[diagnosis.Materialize]++
		if w.advanced == nil {
			w.advanced = make(chan struct{})
		}
		advanced := w.advanced
		e.unlock()
		select {
		case <-advanced: // or the append that read the layout could take all the room, each time
		case <-time.After(lagRecheck):
		case <-ctx.Done():
		}
		e.mu.Lock()
		e.pace.tick()
		e.pace.completing[diagnosis.Materialize]--
	}
}

// lagging reports whether, as far as the writer knows, too much of its stream waits to be materialized.
func (w *Writer) lagging() bool {
	async := w.head.Profile == stream.LedgerAsyncObject || w.head.Profile == stream.ObjectAsync
	return async && w.head.Total-w.materialized >= w.e.opts.MaxLagBytes
}

// readLag learns how far materialization has come, in whichever process. It releases mu meanwhile.
func (w *Writer) readLag(ctx context.Context) {
	w.e.unlock()
	s, err := w.e.cat.Snapshot(ctx, w.id)
	w.e.mu.Lock()

	headChanged := outcome.ClassOf(err) == outcome.NotFound
	if err == nil {
		if s.Layout.MaterializedTotal > w.materialized {
			w.materialized, w.advancedAt = s.Layout.MaterializedTotal, time.Now()
			if w.advanced != nil {
				close(w.advanced)
				w.advanced = nil
			}
		}
		headChanged = s.Head.Profile != w.head.Profile || s.Head.Epoch > w.head.Epoch
	}
	// While appends are refused the lane makes no commit, so it has no other way to find this out.
	if headChanged {
		w.suspend(nil)
	}
	// Only a verdict of lagging is kept for a while, so the first refusal always rests on a fresh read.
	if w.lagging() {
		w.laggedAt = time.Now()
	}
}
