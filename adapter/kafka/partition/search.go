package partition

import (
	"context"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Found is a record that a search by time has found. Its offset is -1 if there is none.
type Found struct {
	Offset, Time int64
	LeaderEpoch  int32
}

// Search returns the first record below until whose time, in Unix milliseconds, is at least some time.
func (l *Log) Search(ctx context.Context, millis, until int64) (Found, error) {
	none := Found{-1, -1, -1}
	status, err := l.confirmLeadership(ctx)
	if err != nil {
		return none, err
	}
	indexed, err := l.s.OffsetAt(ctx, timeOf(max(millis, 0)))
	if err != nil {
		return none, err
	}
	// Only the committed view is indexed by time. So what compaction has left before that view is searched whole, and first.
	logStart := status.Compacted.Start
	ranges := []stream.Range{
		{Start: logStart, End: min(status.Trim, stream.Offset(until))},
		{Start: indexed, End: stream.Offset(until)},
	}
	for _, r := range ranges {
		found := none
		err := l.eachBatch(ctx, r, func(b batch) (more bool, err error) {
			if b.int64(atMaxTime) < millis {
				return true, nil
			}
			for record, err := range b.records() {
				if err != nil {
					return false, err
				}
				offset := b.int64(atOffset) + record.delta
				if record.time >= millis && offset >= int64(logStart) {
					found = Found{Offset: offset, Time: record.time, LeaderEpoch: b.int32(atLeaderEpoch)}
					return false, nil
				}
			}
			return true, nil
		})
		if err != nil || found != none {
			return found, err
		}
	}
	return none, nil
}

// Latest returns the first record below until that has the latest time.
func (l *Log) Latest(ctx context.Context, until int64) (Found, error) {
	l.mu.Lock()
	latest := l.state.maxTime
	l.mu.Unlock()
	found, err := l.Search(ctx, max(latest, 0), until)
	if err != nil || found.Offset >= 0 {
		return found, err
	}
	// That record has been deleted, or is not visible yet. So the latest time is taken from the batches themselves.
	latest = 0
	err = l.eachBatch(ctx, stream.Range{Start: stream.Offset(l.Offsets().LogStart), End: stream.Offset(until)}, func(b batch) (bool, error) {
		latest = max(latest, b.int64(atMaxTime))
		return true, nil
	})
	if err != nil {
		return found, err
	}
	return l.Search(ctx, latest, until)
}

// eachBatch gives visit the batches of a range of the compacted view, for as long as it asks for more.
func (l *Log) eachBatch(ctx context.Context, r stream.Range, visit func(batch) (more bool, err error)) error {
	if r.Start >= r.End {
		return nil
	}
	for e, err := range l.s.Scan(ctx, stream.ScanRequest{From: r.Start, Until: r.End, View: stream.Compacted}) {
		if outcome.ClassOf(err) == outcome.Trimmed {
			return outcome.Wrap(outcome.Conflict, err, "retention overtook the search")
		}
		if err != nil {
			return readError(err)
		}
		b, err := ownBatch(ctx, &e, l.foreign)
		if err != nil {
			return err
		}
		if b == nil {
			continue
		}
		if more, err := visit(b); !more {
			return err
		}
	}
	return nil
}
