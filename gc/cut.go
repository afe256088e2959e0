package gc

import (
	"context"
	"math"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Retention gives up whole sources, which takes no read of their bytes. But a merged generation can span
// any length of time, and any share of Retention.Bytes. So can any generation of a LedgerOnly stream, whose
// commits may have waited for months to be built. Once the oldest entry of such a generation is overdue, by
// more than a quarter of either limit, GC reads its entries and trims up to the first that retention keeps.
// The quarter keeps those reads and trims rare.

// limits is a stream's retention at one moment.
type limits struct {
	stream.Retention
	// An entry whose time is before cutoff is too old. total is the stream's payload.
	cutoff, total int64
}

// entryPlace is what retention needs to know of an entry.
type entryPlace struct {
	time int64
	// before and after are the stream's payload up to its start and its end. They count only under a limit on bytes.
	before, after int64
}

// givesUp reports whether retention trims an entry, if it trims all that come before.
func (l limits) givesUp(e entryPlace) bool {
	return (l.Age > 0 && e.time < l.cutoff) || (l.Bytes > 0 && l.total-e.after >= l.Bytes)
}

// overdue reports whether a stream that begins with an entry is over a limit by more than a quarter, and can lose it.
func (l limits) overdue(e entryPlace) bool {
	tooOld := l.Age > 0 && l.dueAt(e) < l.cutoff+int64(l.Age)
	tooLong := l.Bytes > 0 && l.total-e.before-l.Bytes > l.Bytes/4
	return (tooOld || tooLong) && l.givesUp(e)
}

// dueAt returns the time after which an entry is overdue by its age.
func (l limits) dueAt(e entryPlace) int64 {
	expires := e.time + int64(l.Age)
	due := expires + int64(l.Age/4)
	if l.Age == 0 || expires < e.time || due < expires {
		return math.MaxInt64
	}
	return due
}

// cut is how far the entries of a stream's oldest generation have been read.
type cut struct {
	// Under limits, retention gives up every entry from start up to offset.
	limits        limits
	start, offset stream.Offset
	// found says that entry is the one at offset. Otherwise there is nothing
	// to read there for as long as the layout's counter is layout.
	found  bool
	entry  entryPlace
	layout uint64
}

// holdsUnder reports whether what a cut gives up is still given up, in a stream that is kept from an offset on.
func (c *cut) holdsUnder(now limits, from stream.Offset) bool {
	was := c.limits
	return was.Retention == now.Retention && was.cutoff <= now.cutoff && was.total <= now.total && c.start <= from && from <= c.offset
}

// retainedInside returns the offset from which retention keeps the generation that holds from, or 0 if it is
// to be left whole. Retention is known to give up all below from. until is when time alone could change the answer.
func (p *pass) retainedInside(ctx context.Context, s *catalog.Snapshot, from stream.Offset) (before stream.Offset, until int64, err error) {
	l := &s.Layout
	// Below the trim lies a prefix that only the compacted view holds, and from the checkpoint on the sources are commits.
	if withinLimits(s) || from < l.Trim || from >= l.Checkpoint {
		return 0, math.MaxInt64, nil
	}
	now := limits{Retention: l.Retention, cutoff: p.e.cat.Now() - int64(l.Retention.Age), total: s.Head.Total}
	c := p.e.cuts.get(s.ID)
	if !c.holdsUnder(now, from) {
		c = cut{start: from, offset: from}
	}
	c.limits = now
	mustRead := c.layout != l.Counter || p.PurgeNow // an earlier pass may have stopped at damage
	if c.found {
		mustRead = now.overdue(c.entry)
	}
	if mustRead {
		err = p.advanceCut(ctx, s, &c)
	}
	if outcome.ClassOf(err) == outcome.Damaged {
		c.found, err = false, p.stopAtDamage(ctx, s, err)
	}
	if err != nil {
		return 0, 0, err
	}
	c.layout = l.Counter
	p.e.cuts.set(s.ID, c)

	until = math.MaxInt64
	if c.found {
		until = now.dueAt(c.entry)
	}
	if c.offset > from {
		before = c.offset
	}
	return before, until, nil
}

// stopAtDamage deals with a generation whose entries retention could not read. That is kept until it can go
// whole, and reads and Verify report it. With PurgeNow the pass fails too, but still trims what lies before.
func (p *pass) stopAtDamage(ctx context.Context, s *catalog.Snapshot, damage error) error {
	if !p.PurgeNow {
		return nil
	}
	fresh, err := p.e.cat.Snapshot(ctx, s.ID)
	if err != nil {
		return err
	}
	if fresh.Layout.Counter != s.Layout.Counter { // the generation may just have been retired and deleted
		return s.Refuse(outcome.Conflict, "its layout has changed")
	}
	p.noteError(outcome.About(damage, s.Layout.Name))
	return nil
}

// advanceCut reads the entry at a cut, if a generation that can span long holds it. If that entry is
// overdue, the cut moves on to the first one that retention keeps, or to the generation's end.
func (p *pass) advanceCut(ctx context.Context, s *catalog.Snapshot, c *cut) error {
	counted := c.found
	c.found = false
	if c.offset >= s.Layout.Checkpoint {
		return nil
	}
	g, err := p.e.cat.GenerationAt(ctx, s, c.offset)
	spansLong := g.Merged || s.Head.Profile == stream.LedgerOnly
	if err != nil || !spansLong {
		return err
	}
	if g.Quarantined {
		return s.Refuse(outcome.Damaged, "retention cannot read the quarantined generation of offsets %v", g.Range)
	}
	table, err := p.blockTable(ctx, &g.Source)
	if err != nil {
		return err
	}
	// The table does not give a block's payload. So under a limit on bytes, the entries
	// are counted from the generation's start, or from the last cut if that is known.
	countFrom, total := g.Start, g.Total-g.Payload
	if c.limits.Bytes == 0 || counted {
		countFrom, total = c.offset, c.entry.before
	}
	moved := false
	for b, err := range g.Blocks(table) {
		if err != nil {
			return err
		}
		if b.End <= countFrom {
			continue
		}
		if moved && c.limits.Bytes == 0 && b.Latest < c.limits.cutoff {
			c.offset = b.End
			continue
		}
		data, err := p.e.cat.FetchBlock(ctx, &g.Source, b)
		if err != nil {
			return err
		}
		var e stream.Entry
		decoder := format.NewDecoder(data, b.Range, stream.Committed)
		for decoder.Next(&e) {
			if e.End() <= countFrom {
				continue
			}
			place := entryPlace{time: e.Time.UnixNano(), before: total, after: total + e.Size()}
			total = place.after
			if e.End() <= c.offset {
				continue
			}
			if !c.limits.givesUp(place) || (!moved && !c.limits.overdue(place)) {
				c.found, c.entry = true, place
				return nil
			}
			c.offset, moved = e.End(), true
		}
		if err := decoder.Err(); err != nil {
			return err
		}
	}
	return nil
}
