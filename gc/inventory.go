package gc

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
)

// maxOrphans bounds the orphans that one pass keeps in mind to delete.
const maxOrphans = 100_000

// inventory lists the storage for orphans: bytes under the store's names that have no root record.
//
// An orphan comes from a write that landed after its root's record was removed, or from
// restoring an old backup of the metadata. In the second case it may be the only copy of its
// entries, so orphans are only reported unless the engine or the pass has DeleteOrphans.
//
// A listing can be stale or short. So it only suggests that a root is missing: see [pass.findMissing].
// The inventory deletes only after every page was listed and checked.
func (p *pass) inventory(ctx context.Context) error {
	inv := &p.report.Inventory
	defer func() {
		if !inv.Complete && p.e.ctx.Err() == nil {
			p.e.rec.Add(metrics.GCEvents, 1, metrics.Labels{Kind: outcome.GCInventoryIncomplete})
		}
	}()
	var toDelete []catalog.Found
	for _, kind := range p.e.cat.RootKinds() {
		for at := (catalog.Listing{Kind: kind}); !at.Done; {
			if inv.Pages > 1 && !wait.Sleep(ctx, time.Second/time.Duration(p.e.opts.InventoryRate)) {
				return ctx.Err()
			}
			var err error
			toDelete, err = p.checkNextPage(ctx, &at, toDelete)
			if err != nil {
				return err
			}
			p.e.rec.Add(metrics.InventoryPages, 1, metrics.Labels{Kind: kind})
			inv.Pages++
		}
	}
	inv.Complete = true
	p.noteError(p.findMissing(ctx))
	for _, orphan := range toDelete {
		if err := p.deleteOrphan(ctx, orphan); err != nil {
			return err
		}
	}
	return nil
}

// checkNextPage lists one page, and adds to toDelete those of its orphans that are to be deleted.
func (p *pass) checkNextPage(ctx context.Context, at *catalog.Listing, toDelete []catalog.Found) ([]catalog.Found, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	page, foreign, err := p.e.cat.NextPage(ctx, at)
	if err != nil {
		return nil, err
	}
	inv := &p.report.Inventory
	inv.Foreign += foreign
	p.noteListed(page)
	if at.Kind == catalog.Object {
		inv.Objects += int64(len(page))
	} else {
		inv.Ledgers += int64(len(page))
	}
	toDelete, err = p.findOrphans(ctx, page, toDelete)
	if err != nil || !at.Done {
		return toDelete, err
	}
	// Storage that is not there also gives an empty listing, which covers nothing.
	return toDelete, p.e.cat.Reachable(ctx, at.Kind)
}

// findOrphans reports those of a page that have no record, and adds the ones to delete to toDelete.
// A record is stored before its bytes, so one that is absent after the listing is not merely late.
func (p *pass) findOrphans(ctx context.Context, page, toDelete []catalog.Found) ([]catalog.Found, error) {
	ids := make([]catalog.RootID, len(page))
	for i := range page {
		ids[i] = page[i].Root
	}
	roots, err := p.e.cat.Roots(ctx, ids...)
	if err != nil {
		return toDelete, err
	}
	inv := &p.report.Inventory
	for i, found := range page {
		inv.Bytes += found.Size
		if roots[i].Exists() {
			continue
		}
		inv.Orphans++
		inv.OrphanBytes += found.Size
		wanted := (p.e.opts.DeleteOrphans || p.DeleteOrphans) && p.barred[found.Root.Kind()] == nil
		if wanted && over(p.waits.orphan, found.Modified.UnixNano(), p.e.cat.Now()) && len(toDelete) < maxOrphans {
			toDelete = append(toDelete, found)
			continue
		}
		if !over(int64(p.e.opts.OrphanGrace), found.Modified.UnixNano(), p.e.cat.Now()) {
			p.orphansInGrace++
		}
		p.reportItem(Item{Root: found.Root.String(), Size: found.Size, Orphan: true})
	}
	return toDelete, nil
}

// deleteOrphan deletes an orphan's bytes, once a commit has confirmed that it has no record.
// It needs no mark: without a root record, no ref can ever be added.
func (p *pass) deleteOrphan(ctx context.Context, orphan catalog.Found) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	// Any ref at all keeps the orphan, and so does a failure to scan for one.
	for _, err := range p.e.cat.Refs(ctx, orphan.Root, false) {
		if err == nil {
			err = outcome.New(outcome.Damaged, "%s has refs but no root record, and is kept", orphan.Root)
		}
		p.noteError(err)
		return nil
	}
	if !p.DryRun {
		if err := p.confirmOwner(ctx, orphan.Root); err != nil {
			return err
		}
		err := p.e.cat.ConfirmOrphan(ctx, orphan.Root)
		if outcome.ClassOf(err) == outcome.Conflict {
			p.noteError(outcome.New(outcome.Unavailable, "%s is kept: a read found no record of it, and a commit found one, so the metadata's reads are stale", orphan.Root))
			return nil
		}
		if err != nil {
			return err
		}
		if err := p.deleteBytes(ctx, orphan.Root); err != nil {
			return err
		}
		p.e.countDelete(orphan.Root, orphan.Size)
	}
	p.report.Inventory.OrphansDeleted++
	p.reportItem(Item{Root: orphan.Root.String(), Size: orphan.Size, Orphan: true, Deleted: true})
	return nil
}
