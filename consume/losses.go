package consume

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/stream"
)

// A range that has been declared lost has no entries, so nobody would ever acknowledge it.
// A consumer acknowledges what its reads step over. A cursor that its host drives does not see
// the reads, so it asks the catalog when acknowledgements have come in beyond its watermark.

// lossRecheck is the least time between a cursor's questions, so that they add little to its writes.
// A watermark that has stood still for a whole write is asked about at once.
const lossRecheck = time.Second

// lossCheck is when a cursor last found that an offset is not lost.
type lossCheck struct {
	offset stream.Offset
	at     time.Time
}

// passLosses acknowledges the lost ranges that hold the watermark back, unless the changes up to
// a version are durable already. After a failure, the next save asks again. The caller holds saving.
func (c *Cursor) passLosses(ctx context.Context, version uint64) {
	for {
		c.mu.Lock()
		first := c.acks.pending(0)
		blocks := c.saved < version && !c.consumed && !c.acks.above.IsEmpty() && c.acks.above.Maximum() > uint64(first)
		newlyStuck := first == c.durable.watermark && first != c.lossCheck.offset
		c.mu.Unlock()
		if !blocks || (!newlyStuck && time.Since(c.lossCheck.at) < lossRecheck) {
			return
		}
		losses, err := c.s.Losses(ctx, first, first+1)
		if err != nil {
			return
		}
		if len(losses) == 0 {
			c.lossCheck = lossCheck{first, time.Now()}
			return
		}
		c.mu.Lock()
		c.add([]stream.Range{losses[0].Range})
		c.mu.Unlock()
	}
}

// finishLosses finishes the lost offsets that a read has stepped over. Those lie before its first entry.
// The catalog is asked, because a gap that a wrapper has left must not pass for a loss.
func (r *reader) finishLosses(ctx context.Context, from stream.Offset, res *stream.ReadResult) error {
	if r.cursor.s.IsDecoded() {
		r.finishGaps(from, res)
		return nil
	}
	end := res.Next
	if len(res.Entries) > 0 {
		end = res.Entries[0].Offset
	}
	if end <= from {
		return nil
	}
	losses, err := r.cursor.s.Losses(ctx, from, end)
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	for _, loss := range losses {
		r.skip(loss.Range)
	}
	return err
}

// finishGaps finishes the offsets of a decoded stream that have no record, such as those of a transaction's markers.
func (r *reader) finishGaps(from stream.Offset, res *stream.ReadResult) {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	for i := range res.Entries {
		if e := &res.Entries[i]; e.Offset > from {
			r.skip(stream.Range{Start: from, End: e.Offset})
		}
		from = res.Entries[i].End()
	}
	if res.Next > from {
		r.skip(stream.Range{Start: from, End: res.Next})
	}
}
