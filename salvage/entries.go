package salvage

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// carryShare carries over one worker's share of the streams.
func (s *salvaging) carryShare(ctx context.Context, worker int, ids []stream.ID) (err error) {
	pieces, out := newQueue(s.known.pieces[worker]), newOutput(s)
	defer pieces.stop()
	defer out.close()
	for _, id := range ids {
		if workerOf(id) != worker {
			continue
		}
		h := s.known.streams[id]
		c := carrying{
			salvaging: s, pieces: pieces, history: h, verdicts: map[uint64]verdict{},
			result: Stream{Name: h.name, ID: id, Unnamed: h.unnamed, Unconfigured: h.layout == nil, Certain: []stream.Range{}},
		}
		if h.layout != nil {
			c.layout = *h.layout
		}
		c.out = &generations{output: out, id: id, next: c.layout.Trim, latest: math.MinInt64}
		if err := c.carry(ctx); err != nil {
			return err
		}
	}
	return out.finish(ctx)
}

// carrying is one stream's turn.
type carrying struct {
	*salvaging
	pieces   *queue
	history  *history
	verdicts map[uint64]verdict // by epoch
	out      *generations
	// layout becomes the new store's.
	layout catalog.Layout
	result Stream
}

func (c *carrying) carry(ctx context.Context) error {
	if err := c.carryCommitted(ctx); err != nil {
		return err
	}
	if err := cmp.Or(c.carryCompacted(ctx), c.pieces.err); err != nil {
		return err
	}
	if err := c.holdBackTrims(ctx); err != nil {
		return err
	}
	h, l, out := c.history, &c.layout, c.out
	var head catalog.Head
	if h.head != nil {
		head = *h.head
	}
	staleState := len(head.State) > 0 && head.End != out.next
	stateAt := head.End
	config, _ := c.to.Resolve(stream.Config{}) // the default is valid
	head.Profile = cmp.Or(head.Profile, config.Profile)
	// No writer of the old store can reach the new one, and a host's terms may have been salvaged from an earlier moment.
	head.Epoch, head.Term = h.lastEpoch(), 0
	head.End, head.Total, head.Latest = out.next, out.total, out.latest
	l.Name, l.TrimPending, l.Holds, l.Generations = h.name, false, h.holds, out.count
	l.Swept, l.Checkpoint, l.Materialized, l.MaterializedTotal = head.End, head.End, head.End, head.Total
	l.Tidy, l.Due = l.Trim, 0
	if out.count > 0 {
		l.Due = c.to.Now()
	}
	name, headRecord, layout := catalog.StreamRecords(c.result.ID, head, *l)
	headRecord, err := c.to.Convert(headRecord)
	if err != nil {
		return err
	}
	if err := out.records.add(ctx, name, headRecord, layout); err != nil {
		return err
	}
	c.result.Range = stream.Range{Start: l.Trim, End: head.End}
	return c.advance(func() {
		c.progress.Done++
		c.report.Streams = append(c.report.Streams, c.result)
		if c.hasEarlierLayout() {
			c.report.LostRecords = append(c.report.LostRecords, fmt.Sprintf("the last settings and trim of stream %q (it has earlier ones)", h.name))
		}
		if h.headAt.before(h.headDamagedAt) {
			c.report.LostRecords = append(c.report.LostRecords, fmt.Sprintf("the last state of stream %q, and whether it was sealed (its head is damaged)", h.name))
		} else if staleState {
			c.report.LostRecords = append(c.report.LostRecords, fmt.Sprintf("the last state of stream %q (it has the one from offset %d)", h.name, stateAt))
		}
	})
}

// carryCommitted takes each offset from the trim on, from the best piece that can be read there.
func (c *carrying) carryCommitted(ctx context.Context) error {
	var active []*piece // those that hold the offset at
	at := c.layout.Trim
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		// change is the next offset at which there is another piece to choose.
		var change stream.Offset
		active, change = c.piecesAt(active, at)
		best := choose(active, at)
		if best == nil && change == noLimit {
			break
		}
		if best == nil {
			c.result.Lost = addGap(c.result.Lost, stream.Range{Start: at, End: change}, c.whyLost(active))
			at = change
			continue
		}
		proved := at < best.sure
		wanted := stream.Range{Start: at, End: best.sure}
		if !proved {
			wanted.End = min(best.limit, change)
		}
		reached, err := c.take(ctx, best, wanted, proved || c.opts.IncludeUnproved)
		if err != nil {
			return err
		}
		c.account(best, stream.Range{Start: at, End: reached}, proved)
		at = reached
	}
	end := max(c.out.next, c.history.end)
	c.result.Lost = clip(addGap(c.result.Lost, stream.Range{Start: at, End: max(at, end)}, c.whyLost(nil)), end)
	if head := c.history.head; head != nil {
		c.out.total, c.out.latest = max(c.out.total, head.Total), max(c.out.latest, head.Latest)
	}
	c.out.latest = max(c.out.latest, c.history.latest)
	return c.out.skipTo(ctx, end)
}

// piecesAt brings the active pieces up to an offset, and returns the next offset at which one begins or can be read again.
func (c *carrying) piecesAt(active []*piece, at stream.Offset) (_ []*piece, change stream.Offset) {
	change = noLimit
	active = slices.DeleteFunc(active, func(p *piece) bool { return p.limit <= at })
	for p := c.pieces.peek(c.result.ID, stream.Committed); p != nil; p = c.pieces.peek(c.result.ID, stream.Committed) {
		c.weigh(p)
		if p.Start > at && p.limit > p.Start { // one that was refused may begin inside another's entry
			change = p.Start
			break
		}
		c.pieces.pop()
		if p.limit > max(at, p.Start) {
			active = append(active, p)
		}
	}
	for _, p := range active {
		if p.badUntil > at {
			change = min(change, p.badUntil, p.limit)
		}
	}
	return active, change
}

// weigh sets a piece's verdict and trust.
func (c *carrying) weigh(p *piece) {
	_, catalogued := c.known.roots[p.Root]
	_, listed := c.from.objects[p.Root]
	v := verdict{noLimit, noLimit}
	if p.epoch != 0 {
		if _, judged := c.verdicts[p.epoch]; !judged {
			c.verdicts[p.epoch] = c.history.judge(p.epoch)
		}
		v = c.verdicts[p.epoch]
	}
	if c.isOrphan(p) {
		v.sure = 0
	}
	if c.known.current && p.epoch != 0 {
		v.limit = min(v.limit, c.history.end)
	}
	p.limit = min(v.limit, p.End)
	p.sure = min(v.sure, p.limit)
	switch {
	case p.Lost:
		p.badUntil, p.why = p.End, "they were declared lost"
	case !listed && p.Root.Kind() == catalog.Object: // a listing can be short, so it is still tried
	case p.recorded || catalogued:
		p.trust = 2
	default:
		p.trust = 1
	}
}

// isOrphan reports whether a piece is in an object that the catalog is known to lack. A copy of the
// store may have written that, and a copy reaches the same epochs as its original.
func (c *carrying) isOrphan(p *piece) bool {
	_, catalogued := c.known.roots[p.Root]
	return c.known.current && !p.recorded && !catalogued && p.Root.Kind() == catalog.Object
}

// choose returns the piece to read at an offset, or nil. Of those that are proved it prefers the longest. Of the others
// it prefers the highest epoch, because an offset is offered again only after it was refused.
func choose(active []*piece, at stream.Offset) (best *piece) {
	better := func(a, b *piece) bool {
		order := cmp.Or(cmp.Compare(a.trust, b.trust), cmp.Compare(a.sure, b.sure))
		if (at < a.sure) != (at < b.sure) {
			return at < a.sure
		}
		if at >= a.sure {
			order = cmp.Or(cmp.Compare(a.epoch, b.epoch), cmp.Compare(a.limit, b.limit))
		}
		return cmp.Or(order, cmp.Compare(a.Root, b.Root), cmp.Compare(a.Pos, b.Pos)) > 0
	}
	for _, p := range active {
		if p.badUntil <= at && (best == nil || better(p, best)) {
			best = p
		}
	}
	return best
}

// whyLost says why none of some pieces can be read.
func (c *carrying) whyLost(active []*piece) string {
	switch {
	case slices.ContainsFunc(active, func(p *piece) bool { return p.Lost }):
		return "they were declared lost"
	case len(active) > 0:
		return slices.MaxFunc(active, func(a, b *piece) int { return cmp.Compare(a.trust, b.trust) }).why
	case c.known.current:
		return "nothing that is left holds them"
	case c.from.Ledgers == nil:
		return "no object holds them: they were only in ledgers, or were trimmed, or their object is gone"
	}
	return "nothing that is left holds them: they were trimmed, or their file is gone"
}

// account adds to the report some offsets that were read from a piece.
func (c *carrying) account(p *piece, r stream.Range, proved bool) {
	certain := c.result.Certain
	switch n := len(certain) - 1; {
	case r.Start == r.End:
	case proved && n >= 0 && certain[n].End == r.Start:
		certain[n].End = r.End
	case proved:
		c.result.Certain = append(certain, r)
	case c.isOrphan(p):
		c.result.Unproved = addGap(c.result.Unproved, r, "the catalog does not know their object, which a copy of the store may have written")
	default:
		c.result.Unproved = addGap(c.result.Unproved, r, fmt.Sprintf("they were written in epoch %d, and no record that is left says that they committed", p.epoch))
	}
}

// clip drops what lies past an end, where nothing is known to have committed.
func clip(gaps []Gap, end stream.Offset) []Gap {
	for i := range gaps {
		gaps[i].Range.End = min(gaps[i].Range.End, end)
	}
	gaps = slices.DeleteFunc(gaps, func(g Gap) bool { return g.Range.Start >= g.Range.End })
	if len(gaps) == 0 {
		return nil
	}
	return gaps
}

// take reads a range from a piece, and if keep is set carries it over. It returns how far it
// has come. If that is short of the end, the piece says for how long it cannot be read.
func (c *carrying) take(ctx context.Context, p *piece, r stream.Range, keep bool) (reached stream.Offset, err error) {
	if keep && r == p.Range {
		carried, err := c.out.carry(ctx, &p.Source)
		if carried || err != nil {
			return r.End, err
		}
	}
	reached = r.Start
	// The stream's total is known only at a piece's two ends. So entries are counted from its start, or else take the total at its end.
	total := p.Total
	if r.Start == p.Start {
		total -= p.Payload
	}
	var entry stream.Entry
	for block, damage := range c.from.Walk(ctx, &p.Source, r.Start, c.from.Fetch) {
		if damage != nil && !isDamage(damage) {
			return reached, damage
		}
		if reached == r.End || (damage == nil && p.badUntil > reached) {
			break
		}
		decoder := format.NewDecoder(block.Data, block.Range, stream.Committed)
		for damage == nil && reached < r.End && decoder.Next(&entry) {
			switch {
			case entry.End() <= reached:
				continue
			// Only a trim can lie inside an entry.
			case entry.End() > r.End || (entry.Offset < reached && reached != c.layout.Trim):
				damage = outcome.New(outcome.Damaged, "its entries do not line up with the stream's others")
				continue
			case keep:
				total = min(total+entry.Size(), p.Total)
				err = c.out.add(ctx, &entry, total, p.Latest)
			}
			if err != nil {
				return reached, err
			}
			reached = entry.End()
		}
		if damage := cmp.Or(damage, decoder.Err()); damage != nil {
			p.badUntil, p.why = max(block.End, reached+1), why(p.Root, damage)
		}
	}
	if keep && reached == p.End {
		c.out.reach(&p.Source)
	}
	return reached, nil
}
