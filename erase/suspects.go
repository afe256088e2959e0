package erase

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/internal/space"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// rootPage is how many roots' records are read at a time, and concurrency how many roots' bytes are looked for.
	rootPage    = 500
	concurrency = 16
)

// findSuspects finds every ledger, and every object that is not clean. A listing can be short, so a
// root that has a record and was not listed is looked for by name. One that has no bytes yet is
// no suspect: whatever is written to it from now on is new, or comes from a task that began too late to hold deleted data.
func (r *run) findSuspects(ctx context.Context) error {
	cat := r.e.cat
	census, err := r.e.counter.Take(ctx, space.Options{})
	if err != nil {
		return err
	}
	var unlisted []catalog.RootID
	for after, more := catalog.RootID(0), true; more; more = after != 0 {
		var page []catalog.Root
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		page, after, err = cat.RootPage(step, after, rootPage, func(error) {}) // GC reports a damaged one
		cancel()
		if err != nil {
			return err
		}
		for i := range page {
			if id := page[i].ID(); census.Roots[id] == nil {
				unlisted = append(unlisted, id)
			}
		}
	}
	r.suspects, err = r.present(ctx, unlisted)
	for id, root := range census.Roots {
		// A ledger's size proves nothing: that of an open one may be given as 0.
		if id.Kind() == catalog.Ledger || !root.Clean() {
			r.suspects = append(r.suspects, id)
		}
	}
	slices.Sort(r.suspects)
	r.report.Suspects = int64(len(r.suspects))
	r.report.Left = r.report.Suspects
	return err
}

// present returns those of some roots that are not proved absent.
func (r *run) present(ctx context.Context, roots []catalog.RootID) (found []catalog.RootID, err error) {
	cat := r.e.cat
	var mu sync.Mutex
	absentKinds := map[catalog.RootKind]bool{}
	parallel.Each(concurrency, roots, func(root catalog.RootID) {
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		defer cancel()
		_, sizeErr := cat.Size(step, root)
		mu.Lock()
		defer mu.Unlock()
		if outcome.ClassOf(sizeErr) == outcome.NotFound {
			absentKinds[root.Kind()] = true
			return
		}
		found = append(found, root)
		err = cmp.Or(err, sizeErr)
	})
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for kind := range maps.Keys(absentKinds) {
		if err := cat.Reachable(ctx, kind); err != nil { // an unmounted disk finds nothing either
			return roots, err
		}
	}
	return found, err
}

// endLedgers has every writer let go of the ledgers among the suspects. Another process's
// writer does so when it finds that its ledger's record has changed, at its next commit or within seconds.
func (r *run) endLedgers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	cat := r.e.cat
	if roll := r.e.opts.Roll; roll != nil {
		if err := roll(ctx); err != nil {
			return err
		}
	}
	leases, err := cat.Leases(ctx)
	if err != nil {
		return err
	}
	for i := range leases {
		open := slices.DeleteFunc(leases[i].Roots, func(id catalog.RootID) bool {
			_, suspect := slices.BinarySearch(r.suspects, id)
			return !suspect || id.Kind() != catalog.Ledger
		})
		if err := r.touch(ctx, open, leases[i].ID()); err != nil {
			return err
		}
	}
	return nil
}

// touch rewrites the records of those of some roots that a lease has reserved and may still write to.
func (r *run) touch(ctx context.Context, ids []catalog.RootID, lease uint64) error {
	if len(ids) == 0 {
		return nil
	}
	cat := r.e.cat
	roots, err := cat.Roots(ctx, ids...)
	if err != nil {
		return err
	}
	for i := range roots {
		if root := &roots[i]; root.State == outcome.RootActive && root.Owner == lease {
			var txn provider.Txn
			root.Save(&txn, cat.Now())
			if err := cat.Apply(ctx, txn); err != nil && outcome.ClassOf(err) != outcome.Conflict { // any change will do
				return err
			}
		}
	}
	return nil
}

// dropAbsent keeps only the suspects that are not proved absent. It looks for the bytes of those that GC is done with.
func (r *run) dropAbsent(ctx context.Context) error {
	var left, done []catalog.RootID
	deleted := map[catalog.RootID]*catalog.Root{}
	for some := range slices.Chunk(r.suspects, rootPage) {
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		roots, err := r.e.cat.Roots(step, some...)
		cancel()
		if err != nil && outcome.ClassOf(err) != outcome.Damaged { // a damaged record keeps only its own root
			return err
		}
		for i := range roots {
			switch root := &roots[i]; {
			case !root.Exists():
				done = append(done, some[i])
			case root.State == outcome.RootDeleted:
				done, deleted[some[i]] = append(done, some[i]), root
			default:
				left = append(left, some[i])
			}
		}
	}
	present, err := r.present(ctx, done)
	r.suspects = append(left, present...)
	slices.Sort(r.suspects)
	if err != nil {
		return err
	}
	for _, id := range present {
		if root := deleted[id]; root != nil && root.Err == nil {
			err = cmp.Or(err, r.deleteAgain(ctx, root))
		}
	}
	return err
}

// deleteAgain hands back to GC a Deleted root whose write has landed late. GC takes the same step
// when it next looks, but that may be hours away. It needs no new proof, because such a root can gain no ref.
func (r *run) deleteAgain(ctx context.Context, root *catalog.Root) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var txn provider.Txn
	root.State = outcome.RootDeleting
	root.Move(&txn, outcome.RootDeleted, r.e.cat.Now())
	if err := r.e.cat.Apply(ctx, txn); outcome.ClassOf(err) != outcome.Conflict { // the next turn reads the record afresh
		return err
	}
	return nil
}

// explain finds out why the first suspects are kept. It drops those that are live blobs: a
// blob fills its object, and one that was stored during the census was not found clean.
// A run that its key index has lost looks like one too. It lets go of that, for the next turn to delete.
func (r *run) explain(ctx context.Context, t *turn) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for i := 0; i < len(r.suspects) && len(t.kept) < maxListed; {
		root := r.suspects[i].String()
		x, err := r.e.opts.Collector.Explain(ctx, root)
		switch {
		case outcome.ClassOf(err) == outcome.NotFound:
			t.kept = append(t.kept, Obstacle{Class: outcome.Held, Root: root, Detail: root + " is an orphan, which may hold anything and goes only with GC.DeleteOrphans"})
		case err != nil:
			return err
		case slices.ContainsFunc(x.Reasons, func(reason gc.Reason) bool { return reason.Veto == outcome.VetoBlob }):
			stray, err := r.e.cat.DropStrayKeyRun(ctx, r.suspects[i])
			if err != nil {
				return err
			}
			if !stray {
				r.suspects = slices.Delete(r.suspects, i, i+1)
				r.report.Suspects--
				continue
			}
		case len(x.Reasons) == 0:
			t.kept = append(t.kept, Obstacle{Class: outcome.Unavailable, Root: root, Detail: fmt.Sprintf("%s is %s, and GC has not deleted it", root, x.State)})
		default:
			reason := x.Reasons[0] // a lease or a pin comes first
			t.kept = append(t.kept, Obstacle{Class: outcome.Held, Root: root, Stream: reason.Stream, Lease: reason.Lease, Detail: fmt.Sprintf("%s is kept: %s", root, reason)})
			t.waiting = t.waiting || slices.Contains([]outcome.Veto{outcome.VetoLease, outcome.VetoPin, outcome.VetoGrace}, reason.Veto)
		}
		i++
	}
	return nil
}
