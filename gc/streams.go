package gc

import (
	"context"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// maxRetire keeps a retiring transaction within the limit on operations.
const maxRetire = 90

// maxRaces bounds how often work on one stream begins again because its layout has changed.
const maxRaces = 8

// collectStreams works through all streams, a page at a time. What it trims and purges
// makes refs dead, which the same pass then finds when it comes to the roots.
func (p *pass) collectStreams(ctx context.Context) error {
	ctx = p.e.cat.FromNow(ctx)
	for after := stream.ID(0); ; {
		layouts, snapshots, err := p.readStreamPage(ctx, after)
		parallel.Each(p.e.cat.Width(concurrency), snapshots, func(s *catalog.Snapshot) {
			if err := p.collectDespiteRaces(ctx, s); outcome.ClassOf(err) != outcome.NotFound { // it has just been deleted
				p.noteError(outcome.About(err, s.Layout.Name))
			}
		})
		if err != nil || len(layouts) < catalog.StreamPage {
			return err
		}
		after = layouts[len(layouts)-1].ID()
	}
}

// collectDespiteRaces is collectStream. A conflict is a lost race if a change of the stream's layout explains it, and
// is otherwise a failure. After a lost race the next pass tries again, or with PurgeNow this one does.
func (p *pass) collectDespiteRaces(ctx context.Context, s *catalog.Snapshot) error {
	for races := 0; ; races++ {
		counter := s.Layout.Counter
		err := p.collectStream(ctx, s)
		if outcome.ClassOf(err) != outcome.Conflict || races == maxRaces {
			return err
		}
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		fresh, readErr := p.e.cat.Snapshot(step, s.ID)
		cancel()
		switch {
		case readErr != nil:
			return readErr
		case fresh.Layout.Counter == counter:
			return err
		case !p.PurgeNow:
			return nil
		}
		s = fresh
	}
}

// readStreamPage reads a page of layouts, and the snapshots of those streams that the pass
// may have work on. After an error it returns the snapshots that it has.
func (p *pass) readStreamPage(ctx context.Context, after stream.ID) (layouts []catalog.Layout, snapshots []*catalog.Snapshot, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	layouts, err = p.e.cat.Layouts(ctx, after, catalog.StreamPage)
	var ids []stream.ID
	for i := range layouts {
		l := &layouts[i]
		p.cache.addLayout(l)
		if (p.thorough || mayHaveWork(l)) && p.isAssigned(uint64(l.ID())) {
			ids = append(ids, l.ID())
		}
	}
	if err != nil {
		return layouts, nil, err
	}
	err = p.e.cat.Visit(ctx, ids,
		func(s *catalog.Snapshot) { snapshots = append(snapshots, s) },
		func(_ stream.ID, damage error) { p.noteError(damage) })
	return layouts, snapshots, err
}

// mayHaveWork reports whether a stream's layout makes it worth reading its snapshot.
func mayHaveWork(l *catalog.Layout) bool {
	return l.Err != nil || l.Deleted || l.TrimPending || l.Swept < l.Checkpoint || l.Retention != (stream.Retention{})
}

// collectStream purges a stream if it is deleted. Otherwise it trims the stream, and
// removes the records of its dead commits and old epochs.
func (p *pass) collectStream(ctx context.Context, s *catalog.Snapshot) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if s.Layout.Deleted {
		return p.purge(ctx, s)
	}
	if err := p.trim(ctx, s); err != nil {
		return err
	}
	if p.DryRun {
		return nil
	}
	cat := p.e.cat
	prune := p.prunesEpochs(s)
	if err := cat.SweepCommits(ctx, s); err != nil {
		return err
	}
	if !prune {
		return nil
	}
	return cat.PruneEpochs(ctx, s.ID, cat.Now()-int64(p.e.opts.SettleWindow))
}

// prunesEpochs reports whether this pass removes a stream's old epochs. That takes a scan,
// so in the background each stream has its turn in one thorough pass of 24.
func (p *pass) prunesEpochs(s *catalog.Snapshot) bool {
	if !p.thorough || s.Head.Epoch == 0 {
		return false
	}
	// Only background passes use the engine's cache. PassOptions.Background is not asked, because a wrapper can change it.
	if p.cache != &p.e.cache {
		return true
	}
	turn := uint64(p.e.cat.Now() / int64(p.e.opts.InventoryInterval))
	return (uint64(s.ID)+turn)%24 == 0
}

// pruneReceipts does for joint commits what pruning epochs does for appends.
func (p *pass) pruneReceipts(ctx context.Context) error {
	if p.DryRun {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return p.e.cat.PruneReceipts(ctx, p.e.cat.Now()-int64(p.e.opts.SettleWindow))
}

// purge removes the records of a deleted stream once the grace has passed. Until then its attempts can be settled.
func (p *pass) purge(ctx context.Context, s *catalog.Snapshot) error {
	cat := p.e.cat
	p.e.frontiers.forget(s.ID)
	p.e.cuts.forget(s.ID)
	now := cat.Now()
	deletedAt := s.Layout.Due
	if !p.PurgeNow && !over(p.waits.grace, deletedAt, now) {
		if p.DryRun || !catalog.Ahead(deletedAt, now) {
			return nil
		}
		// A wrong clock dated the deletion, so its grace begins now.
		var txn provider.Txn
		s.Layout.Due = now
		s.Layout.Save(&txn)
		return cat.Apply(ctx, txn)
	}
	if !p.DryRun {
		if err := cat.Purge(ctx, s); err != nil {
			return err
		}
	}
	p.record(func(r *Report) { r.Purged++ })
	return nil
}

// trim applies retention to a stream, and retires what any trim has freed, a host's too.
// It leaves s as it has stored it.
func (p *pass) trim(ctx context.Context, s *catalog.Snapshot) error {
	before, err := p.cachedRetained(ctx, s)
	if err != nil {
		return err
	}
	if before <= s.Layout.CompactedTrim && !s.Layout.TrimPending {
		return nil
	}

	trimmed := false
	retention := s.Layout.Retention
	// change runs on a fresh snapshot for each transaction, and again after a lost race.
	change := func(s *catalog.Snapshot, txn *provider.Txn) error {
		if s.Layout.Retention != retention { // the stream has been reconfigured, so before means nothing
			before = 0
		}
		hold, changed, err := p.e.cat.ApplyTrim(ctx, s, before, false)
		if hold.Exists() {
			p.record(func(*Report) {
				p.census.held[s.ID] = heldTrim{s.Layout.Name, stream.Range{Start: hold.Offset, End: before}}
			})
		}
		trimmed = trimmed || changed
		if err != nil || !s.Layout.TrimPending {
			return err
		}
		return p.retire(ctx, s, txn)
	}
	if p.DryRun {
		err = change(s, &provider.Txn{})
		p.record(func(*Report) { p.dryRunLayouts[s.ID] = s.Layout })
	} else {
		err = p.updateWhileTrimPending(ctx, s, change)
		if outcome.ClassOf(err) == outcome.Conflict { // it has outlasted many fresh snapshots, so it is no mere race
			p.noteError(outcome.About(err, s.Layout.Name))
		}
	}
	if err != nil || !trimmed {
		return err
	}

	p.record(func(r *Report) { r.Trimmed++ })
	if p.e.opts.OnTrim == nil || p.DryRun {
		return nil
	}
	return p.callHost("GC's OnTrim", func() { p.e.opts.OnTrim(ctx, s.ID) })
}

// updateWhileTrimPending applies change at least once, and until nothing is left to retire.
// One transaction can retire only maxRetire generations.
func (p *pass) updateWhileTrimPending(ctx context.Context, s *catalog.Snapshot, change func(*catalog.Snapshot, *provider.Txn) error) error {
	for {
		fresh, err := p.e.cat.Update(ctx, s.ID, change)
		if err != nil {
			return err
		}
		*s = *fresh
		if !s.Layout.TrimPending {
			return nil
		}
	}
}

// retire builds the transaction that moves the checkpoint up to the last commit
// boundary within the trim, and drops the generations that lie wholly beneath it.
func (p *pass) retire(ctx context.Context, s *catalog.Snapshot, txn *provider.Txn) error {
	cat, l := p.e.cat, &s.Layout
	if l.Trim > l.Checkpoint {
		boundary, total := s.Head.End, s.Head.Total
		if l.Trim < s.Head.End {
			commit, err := cat.SourceAt(ctx, s, l.Trim)
			if err != nil {
				return err
			}
			boundary, total = commit.Start, commit.Total-commit.Payload
		}
		l.Checkpoint = max(l.Checkpoint, boundary) // a repair can leave it inside a commit
		if boundary > l.Materialized {             // what is trimmed need not be materialized
			l.Materialized, l.MaterializedTotal = boundary, total
		}
	}
	for _, view := range []stream.View{stream.Committed, stream.Compacted} {
		deletes, err := cat.TrimmedGenerations(ctx, l, view, maxRetire-len(txn.Then))
		if err != nil {
			return err
		}
		txn.Then = append(txn.Then, deletes...)
	}
	l.TrimPending = len(txn.Then) == maxRetire // a full transaction may have left some behind
	l.Save(txn)
	return nil
}
