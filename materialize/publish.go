package materialize

import (
	"context"
	"fmt"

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
	if t.err = t.move(ctx, outcome.TaskPublishing); t.err != nil {
		return
	}
	jobs := make(map[stream.ID]*job, len(t.jobs))
	for _, j := range t.jobs {
		jobs[j.Stream] = j
	}
	parallel.Each(sideBySide, sections, func(section format.Section) {
		if j := jobs[section.Stream]; j != nil {
			j.err = t.p.publish(ctx, &j.Part, *root, &section)
		}
	})
}

// publish returns nil also if the stream no longer needs the section.
func (p *pass) publish(ctx context.Context, part *catalog.Part, root catalog.Root, section *format.Section) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	e := p.e
	var sent, published, found bool
	s, err := e.cat.Update(ctx, part.Stream, func(s *catalog.Snapshot, txn *provider.Txn) (err error) {
		var gens []catalog.Generation
		if sent || part.Work != catalog.Build {
			if gens, err = e.cat.Generations(ctx, s.ID, section.View, max(section.Start, s.Layout.TrimOf(section.View)), 2*catalog.MaxMerge); err != nil {
				return err
			}
		}
		for i := range gens {
			if found = gens[i].Root == root.ID(); found { // a reply was lost, ours or an earlier worker's
				published = true
				return nil
			}
		}
		now := e.cat.Now()
		if published = admit(&s.Layout, part, section, gens, now); !published {
			return nil
		}
		if sent { // GC may have marked the root, and may have let it go again
			roots, err := e.cat.Roots(ctx, root.ID())
			if err != nil {
				return err
			} else if root = roots[0]; root.State != outcome.RootActive {
				published = false
				return nil
			}
		}
		s.Layout.DueBy(now + int64(e.opts.FallbackWindow))
		s.Layout.Publish(txn, catalog.Generation{
			Source: catalog.Source{Extent: section.Extent, Written: now}, View: section.View, Merged: part.Work == catalog.Rewrite,
		}, &root)
		sent = true
		return nil
	})
	if err != nil {
		return err
	} else if !published {
		e.met(outcome.MaterializeConflict)
		return nil
	} else if found {
		e.met(outcome.MaterializeReplyLost)
	}
	labels := metrics.Labels{View: section.View, Profile: s.Head.Profile, Level: metrics.Built}
	if part.Work == catalog.Rewrite {
		labels.Level = metrics.Merged
	}
	e.rec.Add(metrics.MaterializedPayload, section.Payload, labels)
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
		for i := range gens {
			if g := &gens[i]; !g.Quarantined && g.Covers(stream.Range{Start: max(section.Start, trim), End: section.End}) {
				return false
			}
		}
		l.Tidy = min(l.Tidy, section.Start)
	case catalog.Compact:
		for i := range gens {
			if gens[i].Number > part.Base {
				return false
			}
		}
		grows := section.End > l.Coverage
		if part.Rules != rules(l) || section.End < l.Coverage || (grows && (!l.Compaction.Enabled || (l.Compaction.UseCeiling && section.End > l.Ceiling))) {
			return false
		}
		l.Coverage, l.CoveredTotal, l.Kept, l.CompactedAt = section.End, section.Total, section.Payload, now
		if !part.Tombstones {
			l.Horizon, l.HorizonSince = 0, 0
		} else if l.HorizonSince == 0 || part.DropBelow >= l.Horizon {
			l.Horizon, l.HorizonSince = section.End, now
		}
	}
	return true
}

// rules stands for the settings that decide what a compaction keeps.
func rules(l *catalog.Layout) uint32 {
	return format.Checksum(fmt.Appendf(nil, "%d %s", l.Compaction.TombstoneAge, l.Compaction.Codec))
}
