package gc

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// absencesPerMarker is how many roots share one read of the store marker, which should follow their absences closely.
	absencesPerMarker = 128
	// minListed is the fewest objects that a listing is made for. A bucket charges about as much for it as for 12 Stats.
	minListed = 12
)

// provePresence proves each root's bytes present or absent, or else gives it an error.
func (p *pass) provePresence(ctx context.Context, roots []*rootWork) {
	for some := range slices.Chunk(roots, absencesPerMarker) {
		eachRoot(ctx, some, func(ctx context.Context, r *rootWork) error {
			size, err := p.e.cat.Size(ctx, r.ID())
			r.facts = facts{present: err == nil}
			if err == nil {
				r.size = size
			}
			if outcome.ClassOf(err) == outcome.NotFound {
				return nil
			}
			return err
		})
		p.vouch(ctx, those(some, func(r *rootWork) bool { return !r.facts.present }))
	}
}

// vouch makes absences of the roots that were not found, if the store marker can be read
// through the same provider. It must be called after the requests that did not find them.
func (p *pass) vouch(ctx context.Context, notFound []*rootWork) {
	for _, kind := range []catalog.RootKind{catalog.Object, catalog.Ledger} {
		roots := those(notFound, func(r *rootWork) bool { return r.ID().Kind() == kind })
		if len(roots) == 0 {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		err := p.e.cat.Reachable(ctx, kind)
		cancel()
		for _, r := range roots {
			r.facts, r.err = facts{absent: err == nil}, err
		}
	}
}

// discover lists the families that many of some roots belong to, and notes as present the objects that it
// finds. It returns the roots that a listing covered and did not show, which proves nothing of them.
//
// A thorough pass lists nothing, and nor does one on local files, where a Stat costs far less than a listing.
func (p *pass) discover(ctx context.Context, roots []*rootWork) (unlisted []*rootWork) {
	if p.thorough || p.e.cat.Objects.Info().Cached {
		return nil
	}
	families := map[catalog.RootID][]*rootWork{}
	for _, r := range roots {
		if id := r.ID(); id.Kind() == catalog.Object {
			families[id.Family()] = append(families[id.Family()], r)
		}
	}
	maps.DeleteFunc(families, func(_ catalog.RootID, members []*rootWork) bool { return len(members) < minListed })
	parallel.Each(concurrency, slices.Sorted(maps.Keys(families)), func(family catalog.RootID) {
		ctx, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		sizes, err := p.e.cat.ListFamily(ctx, family)
		if err != nil { // the caller asks about each object instead
			return
		}
		for _, r := range families[family] {
			r.size, r.facts.present = sizes[r.ID()]
			if !r.facts.present {
				p.record(func(*Report) { unlisted = append(unlisted, r) })
			}
		}
	})
	return unlisted
}

// findBytes finds the bytes of roots that are about to be deleted, or else proves them absent.
func (p *pass) findBytes(ctx context.Context, roots []*rootWork) {
	unlisted := p.discover(ctx, roots)
	p.provePresence(ctx, those(roots, func(r *rootWork) bool { return !r.facts.present }))
	if slices.ContainsFunc(unlisted, func(r *rootWork) bool { return r.facts.present }) {
		p.e.listingMissedAt = time.Now()
	}
}

// findLateWrites checks whether the bytes of Deleted roots, which were proved absent, have come back.
//
// The write of a root that was never seen may still be on its way, so each is asked about by name. An
// object that was seen can come back only by a duplicate of its PUT, and a listing may look for that.
// If both listings miss it, the object becomes an orphan, as it does if it lands after the last check.
// So they are not used for this while the storage is known to leave objects out of them.
func (p *pass) findLateWrites(ctx context.Context, roots []*rootWork) {
	if p.DryRun {
		for _, r := range roots {
			r.facts.absent = r.deleted // a real pass would have deleted the bytes by now
		}
	}
	if time.Since(p.e.listingMissedAt) > p.e.opts.InventoryInterval {
		unlisted := p.discover(ctx, those(roots, func(r *rootWork) bool { return r.Seen && !r.facts.absent }))
		p.vouch(ctx, unlisted)
	}
	p.provePresence(ctx, those(roots, func(r *rootWork) bool { return !r.facts.absent }))
}
