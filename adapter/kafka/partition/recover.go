package partition

import (
	"context"
	"encoding/binary"
	"math"
	"time"

	"github.com/headwater-log/headwater/adapter/internal/cluster"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A new leader has taken the stream's writer, so the end of the stream no longer moves. It rebuilds the state at
// that end by loading the producer snapshot and replaying the entries after it. An append that the last leader left
// in doubt is either among those entries or can never commit, so the producer's retry gets the right answer.
//
// The snapshot is derived from the log. If it is damaged, or there is none yet, all that is left of the log is replayed.

// recover rebuilds the state, and then sets the offsets. Nothing else uses the log yet, so it takes no lock.
func (l *Log) recover(ctx context.Context) error {
	status, err := l.s.Status(ctx)
	if err != nil {
		return err
	}
	if status.Term != uint64(l.epoch) {
		return outcome.New(outcome.Fenced, "leader epoch %d has begun", status.Term)
	}
	l.bookmark, err = l.s.Bookmarks().Take(ctx, snapshotBookmark, coord.TakeOptions{Term: status.Term, Create: &status.End})
	if err != nil {
		return err
	}
	rest, err := l.loadSnapshot(ctx, &status)
	if err != nil {
		return err
	}
	if status.End > 0 {
		if err := l.foreign.Load(ctx); err != nil {
			return err
		}
	}
	if rest.From < status.End && status.End > 0 {
		if err := l.replay(ctx, rest); err != nil {
			return err
		}
	}
	if err := l.foreign.Save(ctx, status.Term); err != nil {
		return err
	}

	l.writerEpoch = status.Epoch
	l.state.end = int64(status.End)
	if n := len(l.state.epochs); n > 0 && l.state.epochs[n-1].epoch > l.epoch {
		return outcome.New(outcome.Fenced, "it has batches of leader epoch %d", l.state.epochs[n-1].epoch)
	}
	l.state.begin(l.epoch)
	start := int64(status.Compacted.Start)
	l.offsets = Offsets{LogStart: start, LastStable: max(start, l.state.stable()), HighWatermark: l.state.end}
	return nil
}

// loadSnapshot sets the state from the producer snapshot, and returns the part of the stream that is left to replay.
func (l *Log) loadSnapshot(ctx context.Context, status *stream.Status) (rest stream.ScanRequest, err error) {
	place, err := l.s.Bookmarks().Load(ctx, snapshotBookmark)
	l.saved = place.Offset
	if err == nil {
		l.state, err = decodeState(place)
	}
	switch {
	case outcome.ClassOf(err) == outcome.Damaged:
		// A bookmark that has just been created holds no state, and comes here too.
		if status.End > 0 && place.Offset > 0 {
			l.rec.Log().Warn("a Kafka partition has no usable producer snapshot, and is replayed whole", "stream", l.s.Name(), "error", err)
		}
		l.state = newState()
		l.saved = -1
		if status.Trim > 0 || status.Compacted.End > 0 { // any producer may have written what is gone
			l.state.forgotten = math.MaxInt64
		}
		return stream.ScanRequest{From: stream.Oldest, Until: status.End, View: stream.Compacted}, nil
	case err != nil:
		return rest, err
	case place.Offset > status.End:
		return rest, cluster.SnapshotAhead(ctx, l.s, snapshotBookmark, place.Offset)
	}
	l.savedStable = stream.Offset(l.state.stable())
	l.backlog.snapshotSize = len(place.State)
	return stream.ScanRequest{From: place.Offset, Until: status.End}, nil
}

// replay applies a part of the stream to the state.
func (l *Log) replay(ctx context.Context, scan stream.ScanRequest) error {
	var entries int64
	defer func() {
		l.rec.Add(metrics.Replayed, entries, metrics.Labels{Kind: metrics.Word("partition"), Protocol: "kafka"})
	}()
	now := time.Now()
	l.backlog.since = now
	for from := scan.From; from < scan.Until; {
		res, err := l.s.Read(ctx, stream.ReadRequest{From: from, Until: scan.Until, View: scan.View})
		switch class := outcome.ClassOf(err); {
		case class == outcome.EndOfStream:
			return nil
		case class == outcome.Trimmed && scan.From == stream.Oldest:
			// Without a snapshot nothing holds retention back, so it can overtake the replay.
			from = res.Trim
			continue
		case err != nil:
			return err
		}
		for i := range res.Entries {
			e := &res.Entries[i]
			compacted := e.Offset < res.Coverage && res.Coverage > res.Trim
			if err := l.replayEntry(ctx, e, compacted, now); err != nil {
				return err
			}
		}
		from = res.Next
		entries += int64(len(res.Entries))
	}
	return nil
}

// replayEntry applies one entry to the state. compacted says that the entry has been through compaction.
func (l *Log) replayEntry(ctx context.Context, e *stream.Entry, compacted bool, now time.Time) error {
	b, err := ownBatch(ctx, e, l.foreign)
	if b == nil {
		return err
	}
	var serial int64 // only a transaction marker has one
	if len(e.Headers) > 0 {
		serial, _ = binary.Varint(e.Headers[0].Value)
	}
	l.backlog.bytes += len(b)
	l.state.end = int64(e.Offset) // compaction leaves gaps
	l.state.apply(b, serial, now)
	if compacted {
		// Compaction keeps only batches that committed, and drops the transaction markers that would end them here.
		delete(l.state.open, b.int64(atProducer))
	}
	return nil
}
