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

// publish makes a generation of each section. A job gets no error if its section is no longer wanted.
func (t *task) publish(ctx context.Context, root *catalog.Root, sections []format.Section) {
	t.err = t.move(ctx, outcome.TaskPublishing)
	if t.err != nil {
		return
	}
	jobs := make(map[stream.ID]*job, len(t.jobs))
	for _, j := range t.jobs {
		jobs[j.Stream] = j
	}
	var all []*publication
	for i := range sections {
		if j := jobs[sections[i].Stream]; j != nil {
			all = append(all, &publication{job: j, root: *root, section: &sections[i]})
		}
	}
	for some := range slices.Chunk(all, catalog.UpdatePage) {
		t.p.publish(ctx, some)
	}
}

// publication is one section on its way to being a generation.
type publication struct {
	catalog.Change
	job     *job
	root    catalog.Root
	section *format.Section
	// retrying says that an earlier try has sent a transaction.
	retrying bool
	result   publishResult
}

// publishResult is how the last try to publish a section ended.
type publishResult uint8

const (
	unwanted       publishResult = iota // the stream no longer needs the section, or GC has its root
	publishedNow                        // this try's transaction publishes it
	foundPublished                      // a transaction whose reply was lost has published it
)

// publish publishes sections of different streams. They share calls, and each has its own transaction.
func (p *pass) publish(ctx context.Context, all []*publication) {
	ctx, cancel := context.WithTimeout(ctx, sharedTimeout(len(all)))
	defer cancel()
	changes := make([]*catalog.Change, len(all))
	for i, pub := range all {
		pub.Stream = pub.job.Stream
		pub.Build = func(s *catalog.Snapshot, txn *provider.Txn) error { return pub.try(ctx, p.e, s, txn) }
		changes[i] = &pub.Change
	}
	p.e.cat.UpdateEach(ctx, changes)
	parallel.Each(concurrency, all, func(pub *publication) {
		pub.job.err = pub.Err
		if pub.Err == nil {
			p.countPublication(ctx, pub)
		}
	})
}

// try builds the transaction that publishes the section, unless there is no need.
//
// The transaction is conditional on the layout, against which admit has checked the section,
// and on the root's record, so it cannot add a ref to a root that GC has marked. After a lost
// race or a lost reply it is built again from a fresh snapshot. A generation that already has
// this root then shows that an earlier transaction did apply.
func (pub *publication) try(ctx context.Context, e *Engine, s *catalog.Snapshot, txn *provider.Txn) (err error) {
	part, section := &pub.job.Part, pub.section
	pub.result = unwanted
	var gens []catalog.Generation
	if pub.retrying || part.Work != catalog.Build { // admit needs only the layout for a build
		from := max(section.Start, s.Layout.TrimOf(section.View))
		gens, err = e.cat.Generations(ctx, s.ID, section.View, from, 2*catalog.MaxMerge)
		if err != nil {
			return err
		}
	}
	for i := range gens {
		if gens[i].Root == pub.root.ID() {
			pub.result = foundPublished
			return nil
		}
	}
	if part.Work == catalog.Compact {
		if lost, err := e.lostSince(ctx, &s.Layout, part.Base, section.End); lost || err != nil {
			return err
		}
	}
	now := e.cat.Now()
	if !admit(&s.Layout, part, section, gens, now) {
		return nil
	}
	if pub.retrying { // GC may have marked the root, and may have let it go again
		roots, err := e.cat.Roots(ctx, pub.root.ID())
		if err != nil {
			return err
		}
		pub.root = roots[0]
		if pub.root.State != outcome.RootActive {
			return nil
		}
	}
	s.Layout.DueBy(now + int64(e.opts.FallbackWindow))
	s.Layout.Publish(txn, catalog.Generation{
		Source: catalog.Source{Extent: section.Extent, Written: now}, View: section.View, Merged: part.Work == catalog.Rewrite,
	}, &pub.root)
	pub.result = publishedNow
	pub.retrying = true
	return nil
}

// lostSince reports whether any offset from a stream's coverage up to end has been declared lost since generation base.
//
// A compaction that was planned before that may have read those entries, and must not bring them back.
// Retention and the key index have taken the range to be empty in both views.
func (e *Engine) lostSince(ctx context.Context, l *catalog.Layout, base uint64, end stream.Offset) (bool, error) {
	from := max(l.Coverage, l.Trim)
	if l.Generations == base || from >= end {
		return false, nil
	}
	for g, err := range e.cat.AllGenerations(ctx, l.ID(), stream.Committed, from) {
		switch {
		case err != nil:
			return false, err
		case g.Start >= end && !g.Quarantined: // a loss reaches back across no such generation
			return false, nil
		case g.Lost && g.Number > base:
			return true, nil
		}
	}
	return false, nil
}

// countPublication records how a publication has ended.
func (p *pass) countPublication(ctx context.Context, pub *publication) {
	e, s, section := p.e, pub.Snapshot, pub.section
	if pub.result == unwanted {
		e.countEvent(outcome.MaterializeConflict)
		return
	}
	if pub.result == foundPublished {
		e.countEvent(outcome.MaterializeReplyLost)
	}
	labels := metrics.Labels{View: section.View, Profile: s.Head.Profile, Level: metrics.Built}
	if pub.job.Work == catalog.Rewrite {
		labels.Level = metrics.Merged
	}
	e.rec.Add(metrics.MaterializedPayload, section.Payload, labels)
	e.tasksRun.AddBytes(section.Payload)
	e.track(ctx, s)
	p.count(1, section.Payload, 0)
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
