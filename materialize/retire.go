package materialize

import (
	"context"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/parallel"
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
	if err == nil {
		pol.standIns, err = e.cat.StandIns(ctx, l, gens)
	}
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

// retirement is the retiring of what one stream no longer needs.
type retirement struct {
	s                    *catalog.Snapshot
	committed, compacted verdict
	err                  error
	// putOff says that it waits until the stream has no move left: see retiresLast.
	putOff bool
	// judged is the time of the verdicts.
	judged int64

	// advance is how far the checkpoint moves. changed says that the layout does, and unsaved that it has yet to be stored.
	advance          stream.Offset
	changed, unsaved bool
}

// retire applies the verdicts on both views of up to catalog.UpdatePage streams, and sweeps their commits.
// The streams share calls. Each has transactions of its own, which are conditional on its layout. Every
// quarantine changes that, so they are conditional on the replacements being healthy too.
func (p *pass) retire(ctx context.Context, all []*retirement) {
	parallel.Each(p.e.cat.Width(concurrency), all, func(r *retirement) { r.err = p.retireGenerations(ctx, r) })
	ctx, cancel := context.WithTimeout(ctx, sharedTimeout(len(all)))
	defer cancel()
	p.saveLayouts(ctx, slices.DeleteFunc(slices.Clone(all), func(r *retirement) bool { return !r.unsaved }))

	saved := slices.DeleteFunc(slices.Clone(all), func(r *retirement) bool { return r.err != nil })
	parallel.Each(concurrency, saved, func(r *retirement) {
		if r.changed {
			p.e.rec.Add(metrics.CheckpointAdvance, int64(r.advance), metrics.Labels{})
			p.e.track(ctx, r.s)
		}
		if due := r.s.Layout.Due; due > r.judged {
			p.e.remind(r.s.ID, due)
		}
	})
	snapshots := make([]*catalog.Snapshot, len(saved))
	for i, r := range saved {
		snapshots[i] = r.s
	}
	for i, err := range p.e.cat.SweepCommitsOfEach(ctx, snapshots) {
		saved[i].err = err
	}
}

// saveLayouts stores some streams' layouts with one call.
func (p *pass) saveLayouts(ctx context.Context, all []*retirement) {
	txns := make([]provider.Txn, len(all))
	for i, r := range all {
		r.s.Layout.Save(&txns[i])
	}
	for i, err := range p.e.cat.Commit(ctx, txns) {
		all[i].err = err
	}
}

// retireGenerations judges a stream, adjusts its layout, and retires its needless generations. If it has none, the layout
// is left unsaved. If one transaction is not enough, each is conditional on the layout that the last one stored,
// so the verdicts still hold, and the generations are read only once.
func (p *pass) retireGenerations(ctx context.Context, r *retirement) (err error) {
	s, l, pol := r.s, &r.s.Layout, p.policy()
	r.judged = pol.now
	step, cancel := context.WithTimeout(ctx, stepTimeout)
	r.committed, r.compacted, err = p.e.judgeStream(step, s, pol)
	cancel()
	if err != nil {
		return err
	}
	retiring := slices.Concat(r.committed.retire, r.compacted.retire)
	for ; len(retiring) > maxRetire; retiring = retiring[maxRetire:] {
		if err := p.saveRetiring(ctx, s, retiring[:maxRetire]); err != nil {
			return err
		}
	}
	was := *l
	l.Checkpoint = r.committed.checkpoint
	l.Tidy = r.committed.tidy
	l.Due = 0 // each reason to come back sets it again, below
	for _, v := range []*verdict{&r.committed, &r.compacted} {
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
	r.advance = l.Checkpoint - was.Checkpoint
	r.changed = len(retiring) > 0 || r.advance != 0 || l.Tidy != was.Tidy || l.Due != was.Due
	if len(retiring) > 0 {
		return p.saveRetiring(ctx, s, retiring)
	}
	r.unsaved = r.changed
	return nil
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
	if err := p.e.cat.Apply(ctx, txn); err != nil {
		return err
	}
	p.count(0, 0, int64(len(gens)))
	p.replan(s.ID)
	return nil
}
