package consume

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A cursor stores its whole set of acknowledgements at each write. That has two consequences for those
// which belong to a joint commit. They must stay out of the set until they have committed, or another write
// would store them without the rest of their commit. And once they may have committed, nothing more is
// written until that is settled, or a write would take them back.

// doubt is a joint commit that may have acknowledged some ranges.
type doubt struct {
	attempt stream.Attempt
	ranges  []stream.Range
}

// Part returns an Ack as a part of a store's Commit. If any of the offsets is acknowledged already, the commit fails as class
// Conflict. So whatever else it does is done once for them. Commits that acknowledge on one cursor take turns.
//
// After MayHaveCommitted, the cursor settles that commit before its next write.
func (c *Cursor) Part(ranges ...stream.Range) coord.Part {
	p := &part{c: c, ranges: slices.Clone(ranges)}
	return c.bookmark.Part(p.begin, p.end)
}

// part is one use of [Cursor.Part]. It holds saving from a begin that succeeds until end.
type part struct {
	c      *Cursor
	ranges []stream.Range
	// began is when its write did, and version and taken are what that has.
	began   time.Time
	version uint64
	taken   summary
}

func (p *part) begin(ctx context.Context) (place coord.Place, err error) {
	c := p.c
	end, err := c.endOf(p.ranges)
	if err == nil {
		err = c.reaches(ctx, end)
	}
	if err == nil {
		err = c.lock(ctx)
	}
	if err != nil {
		return place, err
	}
	err = c.settle(ctx)
	if err == nil {
		place, err = p.place()
	}
	if err != nil {
		c.unlock()
	}
	return place, err
}

// place returns what the cursor has, and the part's ranges too.
func (p *part) place() (coord.Place, error) {
	c := p.c
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil {
		return coord.Place{}, c.ended
	}
	with := c.acks.clone()
	for _, r := range p.ranges {
		if c.acks.overlaps(r) {
			return coord.Place{}, refuse(c.s, outcome.Conflict, "cursor %q has acknowledged some of %v already", c.name, r)
		}
		with.add(r)
	}
	place := with.place()
	place.Loose = c.opts.Loose
	p.began, p.version, p.taken = time.Now(), c.version, with.summary()
	return place, nil
}

func (p *part) end(attempt stream.Attempt, err error) {
	c := p.c
	defer c.unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch outcome.Of(err) {
	case outcome.KnownCommitted:
		for _, r := range p.ranges {
			c.acks.add(r)
		}
		c.saved, c.durable, c.confirmed = p.version, p.taken, p.began
	case outcome.MayHaveCommitted:
		c.doubt, c.doubted = &doubt{attempt, p.ranges}, p.version
	default: // the error may be of any part, so it says nothing of the ownership
	}
}

// settle ends the doubt about a joint commit, if there is one. The caller holds saving.
func (c *Cursor) settle(ctx context.Context) error {
	if c.doubt == nil {
		return nil
	}
	_, err := c.s.Store().Settle(ctx, c.doubt.attempt)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch class := outcome.ClassOf(err); {
	case outcome.Of(err) == outcome.KnownCommitted:
		c.add(c.doubt.ranges)
	case outcome.Of(err) == outcome.KnownNotCommitted:
	case class == outcome.Expired, class == outcome.Invalid: // only the stored cursor can tell
		c.ended = cmp.Or(c.ended, outcome.About(outcome.Wrap(class, err, "cursor %q must be opened again", c.name), c.s.Name()))
		return c.ended
	default:
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	c.doubt = nil
	return nil
}

// settleNow is settle for a caller that does not hold saving.
func (c *Cursor) settleNow(ctx context.Context) error {
	if err := c.lock(ctx); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer c.unlock()
	return c.settle(ctx)
}
