package salvage

import (
	"cmp"
	"context"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/stream"
)

// carryCompacted carries over the compacted view, and sets the layout's fields for it. Below the
// committed view's trim it is the only copy. From there on, the new store can make it again.
func (c *carrying) carryCompacted(ctx context.Context) error {
	l := &c.layout
	best, damage, err := c.chooseCompacted(ctx)
	if err != nil {
		return err
	}
	old := *l
	l.Coverage, l.CoveredTotal, l.Kept, l.CompactedAt, l.Horizon, l.HorizonSince = 0, 0, 0, 0, 0, 0
	if best == nil || (len(damage) > 0 && c.neededUpTo(best) <= l.CompactedTrim) {
		if l.CompactedTrim < l.Trim {
			c.result.LostCompacted = []Gap{{stream.Range{Start: l.CompactedTrim, End: l.Trim}, "nothing that is left holds its compacted view"}}
		}
		l.CompactedTrim = l.Trim
		return nil
	}
	// The view ends at the first damage from which the committed view can stand in.
	end, needed := best.End, c.neededUpTo(best)
	if i := slices.IndexFunc(damage, func(g Gap) bool { return g.Range.End > needed }); i >= 0 {
		end = max(damage[i].Range.Start, needed)
	}
	damage = clip(damage, end)
	c.result.LostCompacted = damage
	if best.End < l.Trim {
		c.result.LostCompacted = addGap(damage, stream.Range{Start: best.End, End: l.Trim}, "only an earlier compacted view is left")
	}
	l.Coverage, l.CoveredTotal, l.CompactedAt = max(end, l.Trim), best.Total, old.CompactedAt
	l.Horizon, l.HorizonSince = old.Horizon, old.HorizonSince
	if l.Coverage != old.Coverage { // the age of its tombstones is not known, and starts again
		l.Horizon, l.HorizonSince = l.Coverage, c.to.Now()
	}
	if l.Compaction.UseCeiling {
		l.Ceiling = max(l.Ceiling, l.Coverage)
	}
	// Retention goes by the view's total and time. An earlier view takes the stream's, so that it stays as long as the last would have.
	view := best.Source
	if best.End < max(old.Coverage, l.Trim) {
		view.Total, view.Latest = c.out.total, c.out.latest
	}
	l.Kept, err = c.out.addCompacted(ctx, stream.Range{Start: l.CompactedTrim, End: l.Coverage}, &view, func(add func(*stream.Entry) error) error {
		_, err := c.eachCompacted(ctx, &best.Source, func(e *stream.Entry) error {
			if e.End() > end {
				return nil
			}
			return add(e)
		})
		return err
	})
	return err
}

// neededUpTo returns the offset from which the committed view can stand in for all the rest of a compacted generation.
func (c *carrying) neededUpTo(p *piece) stream.Offset {
	needed := c.layout.Trim
	for _, gap := range slices.Concat(c.result.Lost, c.result.Unproved) {
		if gap.Range.Start < p.End {
			needed = max(needed, min(gap.Range.End, p.End))
		}
	}
	return needed
}

// chooseCompacted returns the latest compacted generation of which anything can be read, or nil, and what of it cannot.
// A sound one that is earlier comes before a damaged one, if the committed view has all that lies between their ends.
func (c *carrying) chooseCompacted(ctx context.Context) (best *piece, damage []Gap, err error) {
	h := c.history
	knowsCoverage := c.known.current && h.layout != nil && !h.layoutAt.before(h.layoutDamagedAt)
	var all []*piece
	for p := c.pieces.peek(c.result.ID, stream.Compacted); p != nil; p = c.pieces.peek(c.result.ID, stream.Compacted) {
		c.pieces.pop()
		c.weigh(p)
		published := !knowsCoverage || p.End <= c.layout.Coverage
		if published && p.sure > c.layout.CompactedTrim && p.End <= c.out.next {
			all = append(all, p)
		}
	}
	// Two that end at one offset differ only in their tombstones. A section has no time, so a record comes first.
	slices.SortFunc(all, func(a, b *piece) int {
		return cmp.Or(cmp.Compare(b.End, a.End), cmp.Compare(b.Written, a.Written), cmp.Compare(b.trust, a.trust), cmp.Compare(a.Size, b.Size))
	})
	for _, p := range all {
		if best != nil && (len(damage) == 0 || p.End < min(best.End, c.neededUpTo(best))) {
			break
		}
		var entries int64
		gaps, err := c.eachCompacted(ctx, &p.Source, func(*stream.Entry) error {
			entries++
			return nil
		})
		if err != nil {
			return nil, nil, err
		}
		if len(gaps) == 0 || (best == nil && entries > 0) {
			best, damage = p, gaps
		}
	}
	return best, damage, nil
}

// eachCompacted calls visit with the untrimmed entries of a compacted generation, and returns where it cannot be read.
func (c *carrying) eachCompacted(ctx context.Context, from *catalog.Source, visit func(*stream.Entry) error) (damage []Gap, err error) {
	trim := c.layout.CompactedTrim
	var entry stream.Entry
	for block, err := range c.from.Walk(ctx, from, trim, c.from.Fetch) {
		if err != nil && !isDamage(err) {
			return nil, err
		}
		decoder := format.NewDecoder(block.Data, block.Range, stream.Compacted)
		for decoder.Next(&entry) {
			if entry.End() <= trim {
				continue
			}
			if err := visit(&entry); err != nil {
				return nil, err
			}
		}
		if err := cmp.Or(err, decoder.Err()); err != nil {
			damage = addGap(damage, stream.Range{Start: max(block.Start, trim), End: block.End}, why(from.Root, err))
		}
	}
	return damage, nil
}
