package materialize

import (
	"context"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// maxRetire keeps a retiring transaction within the limit on operations.
const maxRetire = 90

// policy returns the limits by which this pass judges generations, as of now.
func (p *pass) policy() policy {
	o := &p.e.opts
	pol := policy{now: p.e.cat.Now(), window: int64(o.FallbackWindow), mergeAfter: int64(o.MergeAfter), generationBytes: o.GenerationBytes}
	if p.NoGrace {
		pol.window = 0
	}
	if p.scope == everything {
		pol.mergeAfter = 0
	}
	return pol
}

// judgeStream reads the generations that are not final, and gives the verdict on each view.
func (e *Engine) judgeStream(ctx context.Context, s *catalog.Snapshot, pol policy) (committed, compacted verdict, err error) {
	l := &s.Layout
	gens, err := catalog.Collect(e.cat.AllGenerations(ctx, s.ID, stream.Committed, max(l.Tidy, l.Trim)))
	wrongTime := e.futureTimes.correct(s.ID, gens, e.cat.Now())
	committed = judgeCommitted(pol, gens, l)
	committed.wrongTime = wrongTime
	if err == nil && l.Coverage > l.CompactedTrim {
		gens, err = catalog.Collect(e.cat.AllGenerations(ctx, s.ID, stream.Compacted, l.CompactedTrim))
		wrongTime = e.futureTimes.correct(s.ID, gens, e.cat.Now())
		compacted, _ = judge(pol, gens, l.CompactedTrim)
		compacted.wrongTime = wrongTime
	}
	return committed, compacted, err
}

// retire applies the verdicts on both views. Each transaction is conditional on the layout, which every
// quarantine changes, and so on the replacements being healthy. If one is not enough, each is conditional on
// the layout that the last one stored, so the verdicts still hold, and the generations are read only once.
func (p *pass) retire(ctx context.Context, s *catalog.Snapshot) (committed, compacted verdict, err error) {
	cat, l, pol := p.e.cat, &s.Layout, p.policy()
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	committed, compacted, err = p.e.judgeStream(step, s, pol)
	cancel()
	if err != nil {
		return committed, compacted, err
	}
	retiring := slices.Concat(committed.retire, compacted.retire)
	for ; len(retiring) > maxRetire; retiring = retiring[maxRetire:] {
		if err := p.saveRetiring(ctx, s, retiring[:maxRetire]); err != nil {
			return committed, compacted, err
		}
	}
	ctx, cancel = context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	was := *l
	l.Checkpoint = committed.checkpoint
	l.Tidy = committed.tidy
	l.Due = 0 // each reason to come back sets it again, below
	for _, v := range []*verdict{&committed, &compacted} {
		for _, blocker := range v.blockers {
			if blocker == outcome.BlockedByWindow {
				p.block(s, blocker, v.due)
			} else {
				p.block(s, blocker, 0)
			}
		}
		if v.due != 0 {
			l.DueBy(v.due)
		}
		if v.damaged != nil || v.merge != nil {
			l.DueBy(min(was.Due, pol.now)) // it stays due until that work is done
		}
	}
	if l.Checkpoint < l.Materialized && l.Due == 0 { // the verdicts do not explain the gap, so judge again later
		l.DueBy(pol.now + int64(damageRecheck))
	}
	if len(retiring) > 0 || l.Checkpoint != was.Checkpoint || l.Tidy != was.Tidy || l.Due != was.Due {
		if err := p.saveRetiring(ctx, s, retiring); err != nil {
			return committed, compacted, err
		}
		p.e.rec.Add(metrics.CheckpointAdvance, int64(l.Checkpoint-was.Checkpoint), metrics.Labels{})
		p.e.track(ctx, s)
	}
	if l.Due > pol.now {
		p.e.remind(s.ID, l.Due)
	}
	return committed, compacted, cat.SweepCommits(ctx, s)
}

// saveRetiring stores a stream's layout, and retires some generations in the same transaction.
func (p *pass) saveRetiring(ctx context.Context, s *catalog.Snapshot, gens []*catalog.Generation) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var txn provider.Txn
	for _, g := range gens {
		txn.Then = append(txn.Then, g.Delete())
	}
	s.Layout.Save(&txn)
	if err := p.e.cat.Apply(ctx, txn); err != nil || len(gens) == 0 {
		return err
	}
	p.count(0, 0, int64(len(gens)))
	p.replan(s.ID)
	return nil
}
