package materialize

import (
	"cmp"
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A stream is compacted once its new payload is as large as what the last compaction kept.
// That bounds the rewriting to twice the payload. compactAfter is the longest that new entries wait.
const compactAfter = 24 * time.Hour

// compactionTarget is how far a stream may be compacted now.
func (p *pass) compactionTarget(s *catalog.Snapshot) stream.Offset {
	if l := &s.Layout; l.Compaction.UseCeiling {
		return min(p.targets[s.ID], l.Ceiling)
	}
	return p.targets[s.ID]
}

// tombstonesRipe reports whether the tombstones below a stream's horizon are old enough to go.
func (p *pass) tombstonesRipe(l *catalog.Layout) bool {
	return l.HorizonSince != 0 && p.e.tombstoneWait(l) <= 0
}

// tombstoneWait returns how much longer the tombstones below a stream's horizon must stay.
func (e *Engine) tombstoneWait(l *catalog.Layout) time.Duration {
	now := e.cat.Now()
	age := time.Duration(now - e.futureTimes.believe(l.ID(), storedTime{time: l.HorizonSince, horizon: l.Horizon}, now))
	return cmp.Or(l.Compaction.TombstoneAge, 24*time.Hour) - max(age, 0)
}

// wantsCompaction reports whether there is enough that is new, or there are tombstones to drop.
func (p *pass) wantsCompaction(s *catalog.Snapshot) bool {
	l := &s.Layout
	if !l.Compaction.Enabled {
		return false
	}
	return p.enoughNew(s, p.compactionTarget(s), s.Head.Total) || (p.tombstonesRipe(l) && l.Coverage > l.CompactedTrim)
}

// enoughNew reports whether compacting up to end, where the stream's payload is total, is worth a rewrite.
func (p *pass) enoughNew(s *catalog.Snapshot, end stream.Offset, total int64) bool {
	l, now := &s.Layout, p.e.cat.Now()
	// Compacting early does no harm, and replaces a time that came from a wrong clock.
	stale := now-l.CompactedAt >= int64(compactAfter) || catalog.Ahead(l.CompactedAt, now)
	return end > max(l.Coverage, l.CompactedTrim) && (p.scope == everything || total-l.CoveredTotal >= l.Kept || stale)
}

// planCompaction returns the job that extends the compacted view, drops its old tombstones, or rebuilds it.
func (p *pass) planCompaction(ctx context.Context, s *catalog.Snapshot, damaged []*catalog.Generation) (*job, error) {
	l := &s.Layout
	j := newJob(s, catalog.Compact, stream.Range{Start: l.CompactedTrim, End: l.Coverage})
	if !p.mayStart(j) {
		return nil, nil
	}
	for _, g := range damaged {
		if sound, err := p.recheck(ctx, s, g); sound || err != nil {
			return nil, err
		}
	}
	if name := l.Compaction.Codec; name != "" && p.e.codec(name) == nil {
		p.block(s, outcome.BlockedByCodec, 0)
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	gens, err := catalog.Collect(p.e.cat.AllGenerations(ctx, s.ID, stream.Compacted, l.CompactedTrim))
	if err != nil {
		return nil, err
	}
	// A tombstone goes only if every generation that a read could fall back to has compacted past it.
	if p.tombstonesRipe(l) {
		j.DropBelow = l.Horizon
	}
	j.Base = l.Generations
	var base *catalog.Generation
	for i := range gens {
		g := &gens[i]
		j.Base = max(j.Base, g.Number)
		j.DropBelow = min(j.DropBelow, g.End)
		if !g.Quarantined {
			base = g
		}
	}
	// The job reads the last healthy generation, and the committed entries from its end on.
	// before is the stream's payload up to there.
	from, before := l.CompactedTrim, int64(0)
	if base != nil {
		j.add(base.Source, base)
		from, before = base.End, base.Total
	}
	if from < l.Trim { // some of those entries are trimmed
		p.block(s, outcome.BlockedByNoFallback, p.e.cat.Now()+int64(damageRecheck))
		return nil, nil
	}

	j.Rules = rules(l)
	j.total = l.CoveredTotal
	end, total, err := p.compactionEnd(ctx, s)
	switch {
	case err != nil:
		return nil, err
	case l.Compaction.Enabled && p.enoughNew(s, end, total):
		j.End = end
		j.total = max(total, j.total)
	case damaged == nil && (j.DropBelow == 0 || j.DropBelow < l.Horizon):
		// There is nothing to add or to repair, and the tombstones below the horizon cannot all go yet.
		return nil, nil
	}
	if j.End <= j.Start {
		return nil, nil
	}
	j.bytes += max(j.total-before, 0)
	return j, nil
}

// compactionEnd returns the last entry boundary within the target, and about the stream's payload up to there.
func (p *pass) compactionEnd(ctx context.Context, s *catalog.Snapshot) (end stream.Offset, total int64, err error) {
	end = p.compactionTarget(s)
	if end >= s.Head.End || end <= s.Layout.Trim {
		return end, s.Head.Total, nil
	}
	res, err := p.e.read(ctx, s.ID, stream.ReadRequest{From: end, Until: end + 1, MaxEntries: 1})
	if err != nil {
		return 0, 0, err
	}
	source, err := p.e.cat.SourceAt(ctx, s, end)
	if len(res.Entries) > 0 { // otherwise the offset is lost, and as good a boundary as any
		end = res.Entries[0].Offset
	}
	return end, source.Total - source.Payload, err
}
