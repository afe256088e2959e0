package gc

import (
	"context"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// deleteRoots removes the bytes of Deleting roots, and then their refs. It may be repeated, by any
// collector. Only a root whose bytes are then proved absent gets that as a fact, so any other stays Deleting.
func (p *pass) deleteRoots(ctx context.Context, roots []*rootWork) {
	p.findBytes(ctx, roots)
	present := those(roots, func(r *rootWork) bool { return r.facts.present })
	p.noteSeen(ctx, present)
	if !p.DryRun {
		p.deletePresent(ctx, present)
		// Refs that are known go with the step to Deleted.
		eachRoot(ctx, those(roots, func(r *rootWork) bool { return !r.refsKnown }), func(ctx context.Context, r *rootWork) error {
			return p.e.cat.SweepRefs(ctx, r.ID())
		})
	}
	for _, r := range present {
		if r.err == nil {
			r.facts = facts{absent: true}
			r.deleted = true
			p.reportDeleted(r.ID(), r.size)
		}
	}
}

// noteSeen sets Seen in roots whose bytes have just been found, for their next step to store. A hazard's is
// stored at once: after a crash, a ledger that is gone and was never seen would be watched for days.
func (p *pass) noteSeen(ctx context.Context, roots []*rootWork) {
	var moves []move
	for _, r := range roots {
		if !hazard(&r.Root) {
			r.Seen = true
			continue
		}
		seen := step{next: r.Root}
		seen.next.Seen = true
		moves = append(moves, p.newMove(r, seen))
	}
	p.storeSteps(ctx, moves)
}

// deletePresent deletes bytes that have just been found. A root is left without an error only if they are then proved absent.
func (p *pass) deletePresent(ctx context.Context, roots []*rootWork) {
	eachRoot(ctx, those(roots, anyRoot), func(ctx context.Context, r *rootWork) error {
		if err := p.confirmOwner(ctx, r.ID()); err != nil {
			return err
		}
		// The reply to the delete may be wrong or lost, so only the check that follows counts.
		r.deleteErr = p.deleteBytes(ctx, r.ID())
		return nil
	})
	p.provePresence(ctx, those(roots, anyRoot))
	for _, r := range those(roots, func(r *rootWork) bool { return !r.facts.absent }) {
		class := outcome.Unavailable
		if outcome.ClassOf(r.deleteErr) == outcome.Denied {
			class = outcome.Denied
		}
		r.err = outcome.Wrap(class, r.deleteErr, "%s is still there after its deletion", r.ID())
	}
}

// deleteBytes is the only place where the package deletes data. The caller has just confirmed ownership.
func (p *pass) deleteBytes(ctx context.Context, root catalog.RootID) (err error) {
	if cat := p.e.cat; root.Kind() == catalog.Ledger {
		err = cat.Ledgers.Delete(ctx, provider.LedgerID(root))
	} else {
		err = cat.Objects.Delete(ctx, cat.ObjectKey(root))
	}
	if outcome.Of(err) == outcome.MayHaveCommitted && p.e.ctx.Err() == nil {
		p.countEvent(outcome.GCReplyLost)
	}
	return err
}
