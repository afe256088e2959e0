package materialize

import (
	"context"
	"fmt"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// publish makes a generation of each section, one stream at a time.
func (t *task) publish(ctx context.Context, root *catalog.Root, sections []format.Section) {
	t.err = t.move(ctx, outcome.TaskPublishing)
	if t.err != nil {
		return
	}
	jobs := make(map[stream.ID]*job, len(t.jobs))
	for _, j := range t.jobs {
		jobs[j.Stream] = j
	}
	parallel.Each(concurrency, sections, func(section format.Section) {
		if j := jobs[section.Stream]; j != nil {
			j.err = t.p.publish(ctx, &j.Part, *root, &section)
		}
	})
}

// publication is how the last try to publish a section ended.
type publication uint8

const (
	unwanted       publication = iota // the stream no longer needs the section, or GC has its root
	publishedNow                      // this try's transaction publishes it
	foundPublished                    // a transaction whose reply was lost has published it
)

// publish makes a generation of one section. It also returns nil if the section is no longer wanted.
//
// The transaction is conditional on the layout, against which admit has checked the section,
// and on the root's record, so it cannot add a ref to a root that GC has marked. After a lost
// race or a lost reply it is built again from a fresh snapshot. A generation that already has
// this root then shows that an earlier transaction did apply.
func (p *pass) publish(ctx context.Context, part *catalog.Part, root catalog.Root, section *format.Section) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	e := p.e
	var result publication
	retrying := false // an earlier try has sent a transaction
	s, err := e.cat.Update(ctx, part.Stream, func(s *catalog.Snapshot, txn *provider.Txn) (err error) {
		result = unwanted
		var gens []catalog.Generation
		if retrying || part.Work != catalog.Build { // admit needs only the layout for a build
			from := max(section.Start, s.Layout.TrimOf(section.View))
			gens, err = e.cat.Generations(ctx, s.ID, section.View, from, 2*catalog.MaxMerge)
			if err != nil {
				return err
			}
		}
		for i := range gens {
			if gens[i].Root == root.ID() {
				result = foundPublished
				return nil
			}
		}
		now := e.cat.Now()
		if !admit(&s.Layout, part, section, gens, now) {
			return nil
		}
		if retrying { // GC may have marked the root, and may have let it go again
			roots, err := e.cat.Roots(ctx, root.ID())
			if err != nil {
				return err
			}
			root = roots[0]
			if root.State != outcome.RootActive {
				return nil
			}
		}
		s.Layout.DueBy(now + int64(e.opts.FallbackWindow))
		s.Layout.Publish(txn, catalog.Generation{
			Source: catalog.Source{Extent: section.Extent, Written: now}, View: section.View, Merged: part.Work == catalog.Rewrite,
		}, &root)
		result = publishedNow
		retrying = true
		return nil
	})
	switch {
	case err != nil:
		return err
	case result == unwanted:
		e.countEvent(outcome.MaterializeConflict)
		return nil
	case result == foundPublished:
		e.countEvent(outcome.MaterializeReplyLost)
	}
	labels := metrics.Labels{View: section.View, Profile: s.Head.Profile, Level: metrics.Built}
	if part.Work == catalog.Rewrite {
		labels.Level = metrics.Merged
	}
	e.rec.Add(metrics.MaterializedPayload, section.Payload, labels)
	e.tasksRun.AddBytes(section.Payload)
	e.track(ctx, s)
	p.count(1, section.Payload, 0)
	return nil
}

// admit reports whether a stream still needs a section, and if so adjusts its layout
// for it. gens are the view's generations from the section's start on.
func admit(l *catalog.Layout, part *catalog.Part, section *format.Section, gens []catalog.Generation, now int64) bool {
	trim := l.TrimOf(section.View)
	if section.End <= trim {
		return false
	}
	switch part.Work {
	case catalog.Build:
		// It must go on from the last generation, or else from within what is trimmed.
		follows := section.Start == l.Materialized || max(section.Start, l.Materialized) <= trim
		if !follows || section.End <= l.Materialized {
			return false
		}
		l.Materialized, l.MaterializedTotal = section.End, section.Total
	case catalog.Rewrite:
		if !rewriteIsCurrent(part, stream.Range{Start: max(section.Start, trim), End: section.End}, gens) {
			return false
		}
		l.Tidy = min(l.Tidy, section.Start)
	case catalog.Compact:
		if !compactionIsCurrent(l, part, section.End, gens) {
			return false
		}
		if section.End > l.Coverage { // a move of the view must not put off the compaction of what is new
			l.CompactedAt = now
		}
		l.Coverage, l.CoveredTotal = section.End, section.Total
		l.Kept = section.Payload
		// The horizon moves only once the tombstones below it are gone. Otherwise their age would start again.
		if !part.Tombstones {
			l.Horizon, l.HorizonSince = 0, 0
		} else if l.HorizonSince == 0 || part.DropBelow >= l.Horizon {
			l.Horizon, l.HorizonSince = section.End, now
		}
	}
	return true
}

// rewriteIsCurrent reports whether no other worker has merged, moved or repaired any of a range since a rewrite of it was planned.
func rewriteIsCurrent(part *catalog.Part, r stream.Range, gens []catalog.Generation) bool {
	return !slices.ContainsFunc(gens, func(g catalog.Generation) bool {
		if part.Base == 0 { // the first release planned it, and never rewrites a range that one healthy generation holds
			return !g.Quarantined && g.Covers(r)
		}
		return !g.Quarantined && g.Number > part.Base && g.Start < r.End
	})
}

// compactionIsCurrent reports whether a compaction up to end still fits the stream as it now is.
func compactionIsCurrent(l *catalog.Layout, part *catalog.Part, end stream.Offset, gens []catalog.Generation) bool {
	for i := range gens {
		if gens[i].Number > part.Base { // another compaction has been published since this one was planned
			return false
		}
	}
	switch {
	case part.Rules != rules(l) || end < l.Coverage:
		return false
	case end == l.Coverage: // it only repairs the view or drops tombstones, which is always allowed
		return true
	default:
		return l.Compaction.Enabled && (!l.Compaction.UseCeiling || end <= l.Ceiling)
	}
}

// rules stands for the settings that decide what a compaction keeps.
func rules(l *catalog.Layout) uint32 {
	return format.Checksum(fmt.Appendf(nil, "%d %s", l.Compaction.TombstoneAge, l.Compaction.Codec))
}
