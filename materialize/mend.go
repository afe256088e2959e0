package materialize

import (
	"context"
	"errors"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/lease"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// To mend a group of damaged generations is to publish pieces in its range. A piece is either an ordinary
// generation, of entries that could be read or were restored, or a range that is declared lost. Each piece
// is right by itself, so a repair can stop anywhere. A damaged generation retires once pieces cover it.

// piece is neighbouring stretches that become one generation.
type piece struct {
	stream.Range
	stretches []stretch
	lost      bool
	// total is the stream's payload up to its end. Where that cannot be known it is too high, so retention keeps more.
	total   int64
	section format.Section
}

// mend publishes the pieces of a group, unless it has damage and the repair can do nothing about any of that.
func (r *repair) mend(ctx context.Context, g group) error {
	e := r.p.e
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout(8*g.payload)+sharedTimeout(g.count))
	defer cancel()
	// An erasure waits for the task, and so cannot miss a copy of what it is to erase.
	t := &task{Task: catalog.NewTask(e.lease.ID), p: r.p}
	t.Parts = []catalog.Part{{Stream: r.id, Work: catalog.Rewrite, Range: g.Range}}
	e.lease.Hold(lease.Alive)
	defer e.lease.Release(lease.Alive)
	e.running.Store(t.KV.Key, runningTask{})
	defer e.running.Delete(t.KV.Key)
	if err := e.lease.Sync(ctx); err != nil {
		return err
	}
	if err := t.move(ctx, outcome.TaskClaimed); err != nil {
		return err
	}
	defer func() { _ = t.move(ctx, outcome.TaskCancelled) }() // a pass ends one that is left

	var stretches []stretch
	x, err := e.examine(ctx, r.id, g.Range, func(s stretch) { stretches = append(stretches, s) })
	if err != nil {
		return err
	}
	worthwhile, err := r.decide(ctx, stretches)
	if err != nil || !worthwhile {
		return err
	}
	pieces := piecesOf(stretches, g.total)
	root, err := r.write(ctx, t, x, pieces, g.latest)
	if root != nil {
		defer e.lease.Release(root.ID())
	}
	if err != nil {
		return err
	}
	// This fails if an erasure has cancelled the task. A later erasure finds the object, and no longer needs the task.
	if err := t.move(ctx, outcome.TaskPublishing); err != nil {
		return err
	}
	for _, pc := range pieces {
		if err := r.publish(ctx, pc, root, x.snap.Layout.Generations, g.latest); err != nil {
			return err
		}
		for _, s := range pc.stretches {
			switch s.state {
			case restored:
				r.report.Restored = appendRange(r.report.Restored, s.Range)
			case declaredLost:
				r.report.Lost = appendRange(r.report.Lost, s.Range)
			}
		}
	}
	return nil
}

// decide restores the unreadable stretches, or declares them lost, where it may. It reports whether that leaves anything to gain.
func (r *repair) decide(ctx context.Context, stretches []stretch) (worthwhile bool, err error) {
	var mended, left bool
	for i := range stretches {
		s := &stretches[i]
		if s.state != unreadable {
			continue
		}
		if r.opts.From != nil {
			if err := r.restore(ctx, s); err != nil {
				return false, err
			}
		}
		if s.state == unreadable && r.opts.DeclareLost.Covers(s.Range) {
			s.state = declaredLost
		}
		if s.state == unreadable && overlap(s.Range, r.within) && !r.within.Covers(s.Range) {
			r.left = append(r.left, s.Range)
		}
		mended = mended || s.state != unreadable
		left = left || s.state == unreadable
	}
	return mended || !left, nil
}

// piecesOf joins stretches into the pieces that are to be published. total is the stream's payload up to the end of the last.
func piecesOf(stretches []stretch, total int64) (pieces []*piece) {
	for _, s := range stretches {
		total -= s.payload
	}
	for _, s := range stretches {
		total += s.payload
		if s.state == unreadable || s.state == alreadyLost {
			continue
		}
		lost := s.state == declaredLost
		if n := len(pieces) - 1; n < 0 || pieces[n].End != s.Start || pieces[n].lost != lost {
			pieces = append(pieces, &piece{Range: s.Range, lost: lost})
		}
		pc := pieces[len(pieces)-1]
		pc.End, pc.total = s.End, max(total, 0)
		pc.stretches = append(pc.stretches, s)
	}
	// What is all in healthy generations already needs no copy.
	return slices.DeleteFunc(pieces, func(pc *piece) bool {
		return !slices.ContainsFunc(pc.stretches, func(s stretch) bool {
			return s.state != readable || s.sources[0].gen == nil || s.sources[0].gen.Quarantined
		})
	})
}

// write stores and verifies one object with the pieces that have entries. The root, if there is one, is held by the lease.
func (r *repair) write(ctx context.Context, t *task, x *examiner, pieces []*piece, latest int64) (*catalog.Root, error) {
	out := r.p.e.stage.spool()
	defer out.close()
	w := r.p.e.newWriter(out)
	var sections []format.Section
	var digests []uint64
	for _, pc := range pieces {
		if pc.lost {
			continue
		}
		var sum digest
		err := pc.each(ctx, x, func(entry *stream.Entry) error {
			if sum.hash == nil { // the trim may lie inside the first entry
				w.Begin(r.id, stream.Committed, entry.Offset)
			}
			sum.add(entry)
			return w.Add(entry)
		})
		if err == nil {
			pc.section, err = w.End(pc.End, pc.total, latest)
		}
		if err != nil {
			return nil, err
		}
		sections, digests = append(sections, pc.section), append(digests, sum.value())
	}
	if err := w.Close(); err != nil || len(sections) == 0 {
		return nil, err
	}
	return t.store(ctx, out, sections, digests)
}

// each visits a piece's entries.
func (pc *piece) each(ctx context.Context, x *examiner, visit func(*stream.Entry) error) error {
	for _, s := range pc.stretches {
		if s.state == readable {
			if err := x.each(ctx, &s.sources[0], s.Range, visit); err != nil {
				return err
			}
		}
		for i := range s.entries {
			if err := visit(&s.entries[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// publish makes a generation of a piece. base is the count of generations that the examination knew of.
func (r *repair) publish(ctx context.Context, pc *piece, root *catalog.Root, base uint64, latest int64) error {
	cat := r.p.e.cat
	_, err := cat.Update(ctx, r.id, func(s *catalog.Snapshot, txn *provider.Txn) error {
		l := &s.Layout
		if pc.End <= l.Trim {
			return nil
		}
		gens, err := cat.Generations(ctx, r.id, stream.Committed, max(pc.Start, l.Trim), 2*replacementReach)
		if err != nil || slices.ContainsFunc(gens, func(g catalog.Generation) bool { return pc.is(&g, root) }) {
			return err
		}
		if !pc.isCurrent(gens, base) {
			return errMovedOn
		}
		l.Tidy = min(l.Tidy, pc.Start)
		l.DueBy(cat.Now())
		if pc.lost {
			l.DeclareLost(txn, pc.Range, pc.total, latest, r.began)
			return cat.ForgetKeys(ctx, r.id, txn)
		}
		l.Publish(txn, catalog.Generation{Source: catalog.Source{Extent: pc.section.Extent, Written: cat.Now()}, View: stream.Committed, Merged: true}, root)
		return nil
	})
	if errors.Is(err, errMovedOn) {
		return outcome.New(outcome.Conflict, "the generations of offsets %v have changed during the repair", pc.Range)
	}
	if err == nil && pc.lost {
		r.p.e.rec.Log().Warn("offsets are declared lost", "stream", "ID "+r.id.String(), "range", pc.String())
	}
	return err
}

// is reports whether a generation is this piece, which a transaction whose reply was lost has published.
func (pc *piece) is(g *catalog.Generation, root *catalog.Root) bool {
	if pc.lost {
		return g.Lost && g.Range == pc.Range
	}
	return g.Root == root.ID() && g.End == pc.End
}

// isCurrent reports whether a piece's range is still damaged, and nobody else has mended any of it.
// A loss must also overlap no healthy generation, such as one whose quarantine has just been lifted.
func (pc *piece) isCurrent(gens []catalog.Generation, base uint64) bool {
	damaged := false
	for i := range gens {
		switch g := &gens[i]; {
		case !overlap(g.Range, pc.Range):
		case g.Quarantined:
			damaged = damaged || g.End >= pc.End
		case pc.lost || g.Lost || g.Number > base:
			return false
		}
	}
	return damaged
}
