package gc

import (
	"context"
	"maps"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// rootPage is how many roots a pass holds at a time.
	rootPage = 1024
	// maxSteps bounds the steps of one root in one pass. A Deleted root whose bytes keep
	// coming back must not hold up the pass.
	maxSteps = 8
)

// rootWork is a root on its way through a pass.
type rootWork struct {
	catalog.Root
	// facts is what has been found out since the record was last read or written.
	facts facts
	// size is that of its bytes, when they were last found.
	size int64
	// deadRefs is all its refs, if refsKnown. They come from the scan that proved them dead.
	deadRefs  []catalog.Ref
	refsKnown bool
	// deleteErr is the reply to the request to delete its bytes.
	deleteErr error
	// err is the failure that ends the work on it in this pass.
	err error
	// veto is why the pass has stopped at it, and deleted says that the pass has deleted its bytes.
	veto    outcome.Veto
	deleted bool
}

// those returns the roots that have met no failure, and for which a test holds.
func those(roots []*rootWork, test func(*rootWork) bool) (chosen []*rootWork) {
	for _, r := range roots {
		if r.err == nil && test(r) {
			chosen = append(chosen, r)
		}
	}
	return chosen
}

func anyRoot(*rootWork) bool { return true }

// eachRoot calls do for some roots concurrently, each with a deadline of its own, and keeps its error.
func eachRoot(ctx context.Context, roots []*rootWork, do func(context.Context, *rootWork) error) {
	parallel.Each(concurrency, roots, func(r *rootWork) {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		r.err = do(ctx, r)
	})
}

// collectRoots works through all roots, a page at a time.
func (p *pass) collectRoots(ctx context.Context) error {
	for after := catalog.RootID(0); ; {
		page, last, held, err := p.readRootPage(ctx, after)
		if err != nil {
			return err
		}
		page = slices.DeleteFunc(page, func(root catalog.Root) bool { return !p.isAssigned(uint64(root.ID())) })
		p.collectPage(ctx, page, held)
		if p.OnProgress != nil {
			report := p.report
			report.Kept = maps.Clone(report.Kept)
			p.noteError(p.callHost("GC's OnProgress", func() { p.OnProgress(report) }))
		}
		if last == 0 {
			return ctx.Err()
		}
		after = last
	}
}

// readRootPage reads a page of roots, and the leases if some root is to be scanned for a veto.
// last is the ID to go on from, or 0 after the last page.
func (p *pass) readRootPage(ctx context.Context, after catalog.RootID) (page []catalog.Root, last catalog.RootID, held leaseByRoot, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	page, last, err = p.e.cat.RootPage(ctx, after, rootPage, p.noteError)
	uncached := func(root catalog.Root) bool { return root.State <= outcome.RootMarked && p.cache.veto(&root) == 0 }
	if err == nil && slices.ContainsFunc(page, uncached) {
		// The leases are read after the roots, so that they list a root that has just been reserved.
		held, err = p.e.leasedRoots(ctx)
	}
	return page, last, held, err
}

// collectPage takes each of some roots, which are in rising order, as far through its life cycle as it can go now.
//
// The roots take their steps together, so that they share requests. Each step has three parts: examine
// gathers facts, decide chooses the next state, and storeSteps stores it. The order is the safety argument.
// A root's facts are gathered after its record was read or written, and its step is conditional on that
// same record. So the scan that lets a root go from Marked to Deleting always comes after its mark.
func (p *pass) collectPage(ctx context.Context, page []catalog.Root, held leaseByRoot) {
	roots := make([]*rootWork, len(page))
	for i := range page {
		r := &rootWork{Root: page[i], veto: p.cache.veto(&page[i])}
		// Metadata that may not delete moves no root. It still examines the Active ones, so
		// that its report tells those that are needed from those that it would have deleted.
		if p.barred[r.ID().Kind()] != nil && r.State != outcome.RootActive {
			r.veto = outcome.VetoNotOwner
		}
		roots[i] = r
	}
	moving := roots
	for range maxSteps {
		moving = those(moving, func(r *rootWork) bool { return r.veto == 0 && r.Exists() })
		p.examine(ctx, moving, held)
		var moves []move
		for _, r := range moving {
			s := decide(r.Root, r.facts, p.waits, p.e.cat.Now())
			if p.barred[r.ID().Kind()] != nil && s.veto == 0 {
				s = step{veto: outcome.VetoNotOwner}
			}
			r.veto = s.veto
			if r.err == nil && (s.forget || s.next.State != 0) {
				moves = append(moves, p.newMove(r, s))
			}
		}
		p.storeSteps(ctx, moves)
	}
	for _, r := range roots {
		if r.err != nil {
			r.veto = p.noteRootError(r.ID(), r.err)
		}
		p.countRoot(&r.Root, r.veto, r.deleted)
	}
}

// examine gathers the facts that each root's state calls for. For a Deleting root that means deleting it.
func (p *pass) examine(ctx context.Context, roots []*rootWork, held leaseByRoot) {
	for _, r := range roots {
		r.facts = facts{}
	}
	p.findVetoes(ctx, those(roots, func(r *rootWork) bool { return r.State <= outcome.RootMarked }), held)
	p.deleteRoots(ctx, those(roots, func(r *rootWork) bool { return r.State == outcome.RootDeleting }))
	p.findLateWrites(ctx, those(roots, func(r *rootWork) bool {
		return r.State == outcome.RootDeleted && resting(&r.Root, p.waits, p.e.cat.Now()) == 0
	}))
}

// noteRootError records the error that has stopped the work on a root, and returns the veto that it amounts to.
func (p *pass) noteRootError(root catalog.RootID, err error) outcome.Veto {
	switch {
	case outcome.ClassOf(err) == outcome.Conflict: // another collector has moved the root, which is no failure
		p.countEvent(outcome.GCRootDrift)
	case isRefusal(err): // the metadata has lost its right to delete during the pass
		p.noteError(err)
		return outcome.VetoNotOwner
	default:
		p.noteError(err)
		p.record(func(*Report) { p.census.doubted = root })
	}
	return outcome.VetoDoubt
}

// countRoot records how the pass has left a root.
func (p *pass) countRoot(root *catalog.Root, veto outcome.Veto, deleted bool) {
	// A collector counts as kept only the roots of its own share, so that the gauges of all collectors add up.
	own := p.share.Has(uint64(root.ID()))
	p.record(func(r *Report) {
		r.Roots++
		p.expect(root.ID(), veto)
		switch {
		case !root.Exists():
			r.Forgotten++
		case veto != 0 && !deleted && own:
			r.Kept[veto]++
		}
		if own {
			p.census.count(root)
			p.cache.addVeto(root.ID(), veto)
		}
	})
}

func (p *pass) reportDeleted(root catalog.RootID, size int64) {
	p.record(func(r *Report) {
		r.Deleted++
		r.DeletedBytes += size
	})
	p.reportItem(Item{Root: root.String(), Size: size, Deleted: true})
	if !p.DryRun {
		p.e.countDelete(root, size)
	}
}
