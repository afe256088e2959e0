package salvage

import (
	"context"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/stream"
)

// A source of carryFrom to carryUpTo bytes is copied as it is stored. The entries of a smaller one share blocks with their neighbours'.
const carryFrom, carryUpTo = 4 << 10, 64 << 20

// generations makes one stream's, in the order of their offsets. What it is not given becomes a loss.
type generations struct {
	*output
	id stream.ID
	// next is the offset after the last that it has. total and latest are the stream's up to there.
	// They may be too high, and never too low: retention would give up a generation that it should keep.
	// That goes for a loss too, because the compacted view is trimmed with it.
	next          stream.Offset
	total, latest int64
	// count is how many it has numbered, and begun says that a section is open.
	count uint64
	begun bool
}

// begin sees to it that a section is open at an offset. That lies before next only for an entry that spans the trim.
// total and latest are at least the stream's up to there.
func (g *generations) begin(ctx context.Context, at stream.Offset, total, latest int64) error {
	if g.begun && at == g.next && !g.isFull() {
		return nil
	}
	if err := g.skipTo(ctx, g.next); err != nil {
		return err
	}
	g.total, g.latest = max(g.total, total), max(g.latest, latest)
	if err := g.skipTo(ctx, at); err != nil {
		return err
	}
	g.open().Begin(g.id, stream.Committed, at)
	g.next, g.begun = at, true
	return nil
}

// skipTo ends the open section, and records as lost the offsets from there up to another.
func (g *generations) skipTo(ctx context.Context, at stream.Offset) error {
	if g.begun {
		if _, err := g.end(g.next, g.total, g.latest); err != nil {
			return err
		}
	}
	g.begun = false
	if g.isFull() {
		if err := g.store(ctx); err != nil {
			return err
		}
	}
	if at <= g.next {
		return nil
	}
	g.count++
	extent := format.Extent{Range: stream.Range{Start: g.next, End: at}, Total: g.total, Latest: g.latest, Lost: true}
	loss := catalog.Generation{Source: catalog.Source{Extent: extent, Written: g.s.to.Now()}, View: stream.Committed, Number: g.count}
	g.next = at
	return g.records.add(ctx, loss.Record(g.id))
}

// end makes a generation of the open section.
func (g *generations) end(at stream.Offset, total, latest int64) (format.Section, error) {
	section, err := g.writer.End(at, total, latest)
	g.count++
	g.sections, g.numbers = append(g.sections, section), append(g.numbers, g.count)
	return section, err
}

// add takes an entry. total and latest are at least the stream's up to its end.
func (g *generations) add(ctx context.Context, e *stream.Entry, total, latest int64) error {
	if err := g.begin(ctx, e.Offset, total-e.Size(), latest); err != nil {
		return err
	}
	g.next, g.total, g.latest = e.End(), max(g.total, total), max(g.latest, latest)
	return g.writer.Add(e)
}

// reach takes over the stream's figures at the end of a source, which count the entries that are trimmed or lost.
func (g *generations) reach(s *catalog.Source) {
	g.total, g.latest = max(g.total, s.Total), max(g.latest, s.Latest)
}

// carry copies a whole source without decoding it, and reports whether it did. It leaves one that has any damage.
func (g *generations) carry(ctx context.Context, s *catalog.Source) (bool, error) {
	if s.Size < carryFrom || s.Size+s.TableSize > carryUpTo {
		return false, nil
	}
	if g.begun && s.Start == g.next {
		g.writer.EndBlock()
	}
	if !g.begun || s.Start != g.next || g.isFull() { // a loss is recorded only once it is known where it ends
		if err := g.skipTo(ctx, g.next); err != nil {
			return false, err
		}
	}
	data := g.filling.room(s.Size + s.TableSize)
	if err := g.s.from.Fetch(ctx, s.Root, s.Pos, data); err != nil {
		if isDamage(err) {
			return false, nil
		}
		return false, err
	}
	table, sound := verify(s, data)
	if !sound {
		return false, nil
	}
	if err := g.begin(ctx, s.Start, s.Total-s.Payload, s.Latest); err != nil {
		return false, err
	}
	g.next = s.End
	g.reach(s)
	return true, g.writer.Carry(&s.Extent, table, data[:s.Size])
}

// verify checks all the stored bytes of a source, and returns its table of blocks.
func verify(s *catalog.Source, data []byte) (table []byte, sound bool) {
	table = s.Table
	if b, apart := s.TableBlock(); apart {
		table = data[s.Size:]
		if format.Checksum(table) != b.Sum {
			return nil, false
		}
	}
	for b, err := range s.Blocks(table) {
		if err != nil || format.Checksum(data[b.Pos-s.Pos:][:b.Size]) != b.Sum {
			return nil, false
		}
	}
	return table, true
}

// addCompacted makes the compacted view, of the entries that each gives from a source. It returns their payload.
func (g *generations) addCompacted(ctx context.Context, r stream.Range, from *catalog.Source, each func(add func(*stream.Entry) error) error) (int64, error) {
	// Its first entry may span the trim.
	g.open().Begin(g.id, stream.Compacted, min(r.Start, from.Start))
	if err := each(g.writer.Add); err != nil {
		return 0, err
	}
	section, err := g.end(r.End, from.Total, from.Latest)
	if err != nil {
		return 0, err
	}
	return section.Payload, g.skipTo(ctx, g.next)
}
