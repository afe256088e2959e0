package gc

import (
	"context"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// refPage is how many refs one scan reads for many roots. Once such a page
	// has served fewer than manyRoots, the later ones have largeRefPage.
	refPage, largeRefPage = 1024, 8192
	manyRoots             = 64
	// fewRoots is how many roots such a scan must serve to be worth its size.
	fewRoots = 8
	// maxKnownRefs is how many refs the step to Deleted can remove, beside comparing and writing the root's record.
	maxKnownRefs = provider.MaxTxnOps - 2
)

// findVetoes finds for each root the first reason to keep it, or else proves by a complete scan that there is none.
// The roots are Active or Marked, and in rising order.
//
// Their refs lie side by side, so one scan serves many of them. Any root that such a scan leaves in
// doubt is then scanned by itself. So a damaged record holds up only the roots that depend on it.
func (p *pass) findVetoes(ctx context.Context, roots []*rootWork, held leaseByRoot) {
	for _, r := range roots {
		r.deadRefs, r.refsKnown = nil, false
		r.facts.veto, r.err = p.inUse(r.ID(), held)
	}
	rest := those(roots, func(r *rootWork) bool { return r.facts.veto == 0 })
	var alone []*rootWork
	// Roots with very many refs leave a page room for few others, and a scan of one can stop at its first live
	// ref. So sharing ends once the pages that served few roots outnumber the rest by three.
	for credit, limit := 3, refPage; len(rest) > 1 && credit > 0; {
		covered, doubted := p.scanTogether(ctx, rest, limit)
		if covered < manyRoots {
			limit = largeRefPage
		}
		if covered < fewRoots {
			credit--
		} else {
			credit++
		}
		alone = append(alone, doubted...)
		rest = rest[covered:]
	}
	eachRoot(ctx, append(alone, rest...), func(ctx context.Context, r *rootWork) (err error) {
		r.facts.veto, err = p.scanAlone(ctx, r)
		return err
	})
}

// inUse returns the veto of a lease or a pin, or 0.
func (p *pass) inUse(root catalog.RootID, held leaseByRoot) (outcome.Veto, error) {
	if held[root] != nil {
		return outcome.VetoLease, nil
	}
	pinned, err := p.pinned(root)
	switch {
	case err != nil:
		return outcome.VetoDoubt, err
	case pinned:
		return outcome.VetoPin, nil
	}
	return 0, nil
}

// markStored reports whether the scan of a root's refs must reach the last key. A dry run has not stored its mark.
func (p *pass) markStored(r *rootWork) bool { return r.State == outcome.RootMarked && !p.DryRun }

// scanTogether reads one page of refs, and judges the first of some roots by it. It returns
// how many roots it has dealt with, at least one, and those of them that it could not judge.
func (p *pass) scanTogether(ctx context.Context, roots []*rootWork, limit int) (covered int, doubted []*rootWork) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	ids := make([]catalog.RootID, len(roots))
	for i, r := range roots {
		ids[i] = r.ID()
	}
	sets, err := p.e.cat.RefPage(ctx, ids, limit)
	if err != nil {
		return len(roots), roots
	}
	if len(sets) == 0 {
		return 1, roots[:1]
	}
	roots = roots[:len(sets)]
	var refs []catalog.Ref
	for _, set := range sets {
		refs = append(refs, set.Refs...)
	}
	needs, err := p.needs(ctx, refs)
	if err != nil {
		return len(roots), roots
	}
	for i, r := range roots {
		set := sets[i]
		own := needs[:len(set.Refs)]
		needs = needs[len(set.Refs):]
		first := slices.IndexFunc(own, func(n catalog.Need) bool { return live(&n) })
		switch {
		case set.Damaged:
			doubted = append(doubted, r)
		case first >= 0:
			r.facts.veto = p.vetoOf(&own[first])
		case p.markStored(r) && !set.Ended:
			doubted = append(doubted, r)
		case p.markStored(r) && len(set.Refs) <= maxKnownRefs:
			r.deadRefs, r.refsKnown = set.Refs, true
		}
	}
	return len(roots), doubted
}

// scanAlone returns the veto of a root's first live ref, or 0 if a complete scan finds none.
func (p *pass) scanAlone(ctx context.Context, r *rootWork) (outcome.Veto, error) {
	for reason, err := range p.liveRefs(ctx, r.ID(), p.markStored(r)) {
		if err != nil {
			return outcome.VetoDoubt, err
		}
		return p.vetoOf(reason.need), nil
	}
	return 0, nil
}

// vetoOf returns the veto of a live ref. If retention would have freed the ref but for a hold, the hold is the reason to report.
func (p *pass) vetoOf(n *catalog.Need) outcome.Veto {
	if n.Stream() != 0 && n.End <= p.census.held[n.Stream()].End {
		return outcome.VetoHold
	}
	return refReason(n).Veto
}
