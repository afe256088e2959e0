package topic

import (
	"cmp"
	"context"
	"time"

	"github.com/headwater-log/headwater/outcome"
)

// upkeep is the topic's background work, until it ends: it saves producer snapshots,
// finds cursors that were in doubt, and trims what compaction has replaced.
func (t *Topic) upkeep() {
	tail := t.s.Store().Watch() // keeps recent entries in memory, for consumers that keep up
	defer tail.Close()
	defer t.obstacle.Close()
	ticker := time.NewTicker(snapshotAfter)
	defer ticker.Stop()
	for round := 1; ; round++ {
		ctx, cancel := context.WithTimeout(t.ctx, callTimeout)
		// Each step runs even if one before it has failed.
		err := tail.Add(ctx, t.s.ID(), 1<<62)
		err = cmp.Or(err, t.saveSnapshot(ctx))
		err = cmp.Or(err, t.findDoubtedCursors(ctx))
		err = cmp.Or(err, t.keepForeign(ctx))
		if round%20 == 0 { // about every ten minutes
			err = cmp.Or(err, t.trimReplaced(ctx))
		}
		cancel()
		if err != nil && t.Err() == nil {
			t.rec.Log().Warn("a Pulsar topic's upkeep failed", "stream", t.s.Name(), "error", err)
		}
		select {
		case <-ticker.C:
		case <-t.saveNow:
		case <-t.ctx.Done():
			return
		}
	}
}

// trimReplaced applies retention to a compacted topic: it trims the old entries that the compacted view covers.
func (t *Topic) trimReplaced(ctx context.Context) error {
	status, err := t.confirmOwnership(ctx)
	if err != nil {
		return err
	}
	if t.opts.Retention == 0 || status.Compacted.End <= status.Trim {
		t.obstacle.Clear()
		return nil
	}
	old, err := t.s.OffsetAt(ctx, time.Now().Add(-t.opts.Retention))
	if err != nil {
		return err
	}
	if old > status.Trim {
		_, err = t.s.TrimCommitted(ctx, min(old, status.Compacted.End))
	}
	if outcome.ClassOf(err) == outcome.Held { // by a backlog
		err = nil
	}
	return cmp.Or(err, t.obstacle.Check(ctx, t.s, old, status.Compacted.End, "the retention of what compaction has replaced"))
}
