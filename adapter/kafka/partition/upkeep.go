package partition

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Upkeep is a log's background work: it prunes the state, saves a producer snapshot, and lets compaction follow.
// A timer runs it, and the timer is set only while there is work. So an idle partition has no goroutine.
//
// A snapshot is written whole, and grows with the number of producers. To keep its cost in proportion, upkeep saves one only if
//
//   - it is small, or
//   - the batches that a new leader would replay are as large as it is, or
//   - retention or compaction has waited for it, for a time that grows with its size.
const (
	// Upkeep runs this long after an append, or after so many bytes, which bounds a replay.
	snapshotAfter, snapshotBytes = 30 * time.Second, 64 << 20
	// upkeepAfter is how often it checks again on a snapshot that it has put off, and on what the materializer has done.
	upkeepAfter = 5 * time.Minute
	// smallSnapshot is the size up to which a snapshot is never put off. It holds some hundreds of producers.
	smallSnapshot = 16 << 10
	// For retention and compaction, snapshots are written at snapshotRate bytes a second, but at least every maxPatience.
	snapshotRate, maxPatience = 8 << 10, 15 * time.Minute
)

// backlog is what the stored producer snapshot lacks.
type backlog struct {
	// bytes is the size of the batches since the last snapshot began, and since is when the first of them came.
	bytes int
	since time.Time
	// snapshotSize is the size of the stored snapshot, or 0 if the next must not be put off.
	snapshotSize int
}

// addBacklog adds a batch of some size to the backlog, and schedules upkeep if that may now save a snapshot. The caller holds mu.
func (l *Log) addBacklog(size int) {
	b := &l.backlog
	before := b.bytes
	b.bytes += size
	if before == 0 {
		b.since = time.Now()
	}
	switch {
	case b.bytes >= max(snapshotBytes, b.snapshotSize):
		l.schedule(0)
	case before == 0, before < b.snapshotSize && b.bytes >= b.snapshotSize: // the first batch, or the one that makes a snapshot worth its cost
		l.schedule(snapshotAfter)
	}
}

// worthSaving reports whether upkeep should save a producer snapshot. The caller holds saving.
func (l *Log) worthSaving(ctx context.Context) (bool, error) {
	l.mu.Lock()
	b := l.backlog
	stable := stream.Offset(l.state.stable())
	l.mu.Unlock()
	config := l.Config()
	patience := min(time.Duration(b.snapshotSize/snapshotRate)*time.Second, maxPatience)
	switch {
	case b.snapshotSize <= smallSnapshot || b.bytes >= b.snapshotSize:
		return true, nil
	case b.bytes == 0 || time.Since(b.since) < patience:
		return false, nil
	case config.Compact && stable > l.savedStable: // compaction is waiting
		return true, nil
	case config.Retention.Bytes > 0 && int64(b.bytes) >= config.Retention.Bytes: // retention is waiting
		return true, nil
	case config.Retention.Age > 0:
		expired, err := l.s.OffsetAt(ctx, time.Now().Add(-config.Retention.Age))
		return expired > l.saved, err
	}
	return false, nil
}

// schedule has upkeep run within some time, unless it is due sooner or the log has ended. The caller holds mu.
func (l *Log) schedule(within time.Duration) {
	due := time.Now().Add(within)
	if l.err == nil && (l.due.IsZero() || due.Before(l.due)) {
		l.due = due
		l.timer.Reset(within)
	}
}

// upkeep runs on the timer. If it fails, it sets the timer again.
func (l *Log) upkeep() {
	l.mu.Lock()
	l.due = time.Time{}
	l.mu.Unlock()
	ctx, cancel := context.WithTimeout(l.ctx, snapshotAfter)
	defer cancel()
	err := l.maintain(ctx, l.worthSaving)
	if err != nil && l.Err() == nil {
		l.rec.Log().Warn("a Kafka partition's producer snapshot failed", "stream", l.s.Name(), "error", err)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.schedule(snapshotAfter)
	}
}

// maintain prunes the state, saves a producer snapshot if wanted says so, and lets compaction follow. wanted runs under saving.
func (l *Log) maintain(ctx context.Context, wanted func(context.Context) (bool, error)) error {
	if err := acquire(ctx, l.saving); err != nil {
		return err
	}
	defer l.saving.Release(1)
	config := l.Config()
	status, err := l.applySettings(ctx, config) // an earlier leader's settings may have landed late
	if err != nil {
		return err
	}
	save, err := wanted(ctx)
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.state.prune(int64(status.Trim), time.Now(), &l.ages)
	l.firsts.prune(time.Now())
	l.ages.EndPass(l.rec, l.s.Name(), "producers")
	if !save && l.backlog.bytes > 0 {
		l.schedule(upkeepAfter)
	}
	l.mu.Unlock()
	if save {
		if err := l.save(ctx); err != nil {
			return err
		}
	}
	if !config.Compact || config.CompactionLag <= 0 {
		l.obstacle.Clear()
	}
	if !config.Compact {
		return nil
	}
	return l.advanceCompaction(ctx, &status, l.savedStable, config.CompactionLag)
}

// advanceCompaction lets compaction come up to stable, which is the last stable offset of the stored snapshot, but for
// the entries that are younger than lag. Then it trims the entries that compaction has replaced. The caller holds saving.
func (l *Log) advanceCompaction(ctx context.Context, status *stream.Status, stable stream.Offset, lag time.Duration) (err error) {
	ceiling := stable
	if lag > 0 {
		ceiling, err = l.s.OffsetAt(ctx, time.Now().Add(-lag))
		if err != nil {
			return err
		}
	}
	ceiling = min(ceiling, stable)
	if ceiling > status.Ceiling {
		err = l.s.SetCeiling(ctx, ceiling)
	}
	if err == nil && status.Compacted.End > status.Trim {
		_, err = l.s.TrimCommitted(ctx, status.Compacted.End)
	}
	held := outcome.ClassOf(err) == outcome.Held // by a cursor that is behind, which a diagnosis names
	if held {
		err = nil
	}
	if err == nil && lag > 0 {
		err = l.obstacle.Check(ctx, l.s, max(ceiling, status.Ceiling, status.Compacted.End), stable, "compaction, unless min.compaction.lag.ms is set to 0 until that has passed it")
	}
	if held || status.Compacted.End < stable { // there will be more to trim
		l.mu.Lock()
		defer l.mu.Unlock()
		l.schedule(upkeepAfter)
	}
	return err
}
