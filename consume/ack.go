package consume

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// MaxParts is the most parts that an offset can be acknowledged in.
const MaxParts = 1 << 24

// Ack acknowledges ranges of offsets, which may lie inside an entry's span, and returns
// once that is durable. Concurrent calls share a write. Acknowledging twice is harmless.
//
// After MayHaveCommitted the cursor keeps the ranges, and the next call stores them, even one with none of its own.
func (c *Cursor) Ack(ctx context.Context, ranges ...stream.Range) error {
	return c.durably(ctx, func() error { return c.Mark(ctx, ranges...) })
}

// Mark is Ack that does not wait. The ranges count in memory at once, and are durable with the next Ack.
func (c *Cursor) Mark(ctx context.Context, ranges ...stream.Range) error {
	end, err := c.endOf(ranges)
	if err != nil {
		return err
	}
	return c.change(ctx, end, func() error {
		c.add(ranges)
		return nil
	})
}

// endOf returns the highest end of some ranges, unless one is malformed.
func (c *Cursor) endOf(ranges []stream.Range) (end stream.Offset, err error) {
	for _, r := range ranges {
		end = max(end, r.End)
		if r.Start < 0 || r.End < r.Start {
			return 0, refuse(c.s, outcome.Invalid, "%v is not a range of offsets", r)
		}
	}
	return end, nil
}

// add records ranges in memory. The caller holds mu.
func (c *Cursor) add(ranges []stream.Range) {
	for _, r := range ranges {
		if r.End > max(r.Start, c.durable.watermark) {
			c.acks.add(r)
			c.version++
		}
	}
}

// AckBefore is Ack for every offset below one.
func (c *Cursor) AckBefore(ctx context.Context, offset stream.Offset) error {
	return c.Ack(ctx, stream.Range{End: offset})
}

// AckParts is Ack for some of the parts, numbered from 0, of an entry that packs count messages
// into one offset. The offset is acknowledged once they all are.
func (c *Cursor) AckParts(ctx context.Context, offset stream.Offset, count uint32, parts ...uint32) error {
	return c.durably(ctx, func() error { return c.MarkParts(ctx, offset, count, parts...) })
}

// MarkParts is AckParts that does not wait.
func (c *Cursor) MarkParts(ctx context.Context, offset stream.Offset, count uint32, parts ...uint32) error {
	if count > MaxParts {
		return outcome.About(outcome.Exceeds("the number of parts", int64(count), MaxParts), c.s.Name())
	}
	if offset < 0 || offset+1 < 0 || len(parts) == 0 || slices.Max(parts) >= count {
		return refuse(c.s, outcome.Invalid, "offset %d is not an offset, or the parts are not some of its %d", offset, count)
	}
	return c.change(ctx, offset+1, func() error {
		if !c.acks.addParts(offset, count, parts) {
			return refuse(c.s, outcome.Invalid, "offset %d has %d parts, not %d", offset, c.acks.parts[offset].count, count)
		}
		c.version++
		return nil
	})
}

// change makes a change, under mu, to offsets below end.
func (c *Cursor) change(ctx context.Context, end stream.Offset, change func() error) error {
	if err := c.reaches(ctx, end); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil {
		return c.ended
	}
	return change()
}

// durably waits for what acknowledge does to be stored.
func (c *Cursor) durably(ctx context.Context, acknowledge func() error) (err error) {
	defer c.timeAck(c.rec.Start(), &err)
	c.mu.Lock()
	since := c.version
	c.mu.Unlock()
	if err := acknowledge(); err != nil {
		return err
	}
	c.mu.Lock()
	version := c.version
	c.mu.Unlock()
	return c.flush(ctx, since, version)
}

func (c *Cursor) timeAck(start time.Time, err *error) {
	c.rec.Since(metrics.AckDuration, start, metrics.Labels{Outcome: outcome.Of(*err), Class: outcome.ClassOf(*err)})
}

// reaches refuses an end past the stream's, because entries appended there would be skipped.
func (c *Cursor) reaches(ctx context.Context, end stream.Offset) error {
	if end <= c.saw(0) || end <= c.Status().End {
		return nil
	}
	status, err := c.s.Status(ctx)
	if err == nil && end > c.saw(status.End) {
		return refuse(c.s, outcome.OutOfRange, "it ends at %d, so offset %d cannot be acknowledged", status.End, end-1)
	}
	return err
}

// saw notes that the stream has reached an end, and returns the highest known.
func (c *Cursor) saw(end stream.Offset) stream.Offset {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end = max(c.end, end)
	return c.end
}

func (c *Cursor) lock(ctx context.Context) error { return c.saving.Acquire(ctx, 1) }

func (c *Cursor) unlock() { c.saving.Release(1) }

// flush returns once the changes up to a version are durable. The caller's own come after since.
func (c *Cursor) flush(ctx context.Context, since, version uint64) error {
	err := c.lock(ctx)
	locked := err == nil
	if locked {
		err = c.save(ctx, version)
		defer c.unlock()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.saved >= version:
		return nil
	case locked && c.ended != nil && max(c.doubted, c.saved) <= since:
		return c.ended
	}
	return outcome.About(outcome.Restate(cmp.Or(c.ended, err), outcome.MayHaveCommitted), c.s.Name())
}

// save stores every change so far, unless those up to a version are durable. The caller holds saving.
func (c *Cursor) save(ctx context.Context, version uint64) error {
	if err := c.settle(ctx); err != nil {
		return err
	}
	c.passLosses(ctx, version)
	start := time.Now()
	c.mu.Lock()
	if err := c.ended; err != nil || c.saved >= version {
		c.mu.Unlock()
		return err
	}
	place := c.acks.place()
	version, taken := c.version, c.acks.summary()
	c.mu.Unlock()

	place.Loose = c.opts.Loose
	err := c.learn(start, c.bookmark.Save(ctx, place))
	c.rec.Since(metrics.SnapshotDuration, start, metrics.Labels{Class: outcome.ClassOf(err)})
	if err == nil {
		c.rec.Record(metrics.CursorSize, float64(len(place.State)), metrics.Labels{Kind: metrics.Word("snapshot")})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.saved, c.durable = version, taken
	} else if outcome.Of(err) == outcome.MayHaveCommitted {
		c.doubted = version
	}
	return err
}
