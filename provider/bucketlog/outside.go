package bucketlog

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// This file finds what has been done to the bucket from outside: an object or a floor that
// has been removed, and a rollback. No rule of the protocol needs it on a bucket that only the log changes.

// A block is the objects whose names differ only in their last blockDigits.
const (
	blockDigits  = 3
	blockObjects = 1 << (4 * blockDigits)
)

// checkID refuses an ID that names no log while the bucket holds another. The ID has no checksum, so a wrong digit would open an empty store.
// A log that has objects outweighs any other, because a process that outlives its store can leave some behind.
func (b *bucket) checkID(ctx context.Context, log logID) error {
	page, _, err := b.List(ctx, Prefix, "", 1) // the logs' folders come before the ID
	if err != nil || len(page) == 0 {
		return err
	}
	if first := logOf(page[0].Key); first == 0 || first == log {
		return nil
	}
	own, _, err := b.List(ctx, log.path(""), "", 1)
	if err != nil || len(own) > 0 {
		return err
	}
	return damaged(idKey, "does not name the log that has "+page[0].Key)
}

// checkForHole refuses a log that goes on beyond a missing object or floor, which would otherwise pass for its end.
// catchUp is the caller's way to bring the replica to the end of the log.
func (p *Provider) checkForHole(ctx context.Context, catchUp func(context.Context) error) error {
	r := p.replica.Load()
	if r.log == 0 {
		return nil
	}
	listed, err := p.bucket.listBeyond(ctx, r, p.floor.Load())
	if err != nil {
		return err
	}
	p.learnFloor(listed.floor)
	if listed.reach() <= r.at.Seq {
		return nil
	}
	if err := catchUp(ctx); err != nil { // a writer may have gone on
		return err
	}
	end := p.replica.Load().at.Seq
	if end >= listed.reach() {
		return nil
	}
	f, err := p.confirmFloor(ctx, r.log)
	if err != nil {
		return err
	}
	if f.At.Seq > end { // the object has been trimmed, so the check begins again from that floor
		return p.checkForHole(ctx, catchUp)
	}
	key := r.log.key(objectsFolder, end+1)
	hole := damaged(key, "is missing, and the log goes on after it")
	if listed.unpublished > end {
		hole = damaged(r.log.key(floorsFolder, listed.floor.Number+1), "is missing, and its snapshot is beyond "+key+", which is missing too")
	}
	return cmp.Or(p.bucket.checkUnlisted(ctx, key), hole)
}

// highestListed returns the highest number of an object that it sees, or 0. Ledgers can keep millions, so it lists only
// a few pages. If those are not all, it also lists the next object's block, and the block after that.
func (b *bucket) highestListed(ctx context.Context, r *replica) (highest uint64, err error) {
	const pages = 4
	note := func(key string) {
		if seq := numberOf(key); key == r.log.key(objectsFolder, seq) {
			highest = max(highest, seq)
		}
	}
	var token string
	for range pages {
		var page []provider.Object
		page, token, err = b.List(ctx, r.log.path(objectsFolder), token, listPage)
		for _, object := range page {
			note(object.Key)
		}
		if err != nil || token == "" {
			return highest, err
		}
	}
	for _, seq := range []uint64{r.at.Seq + 1, r.at.Seq + 1 + blockObjects} {
		next := r.log.key(objectsFolder, seq)
		keys, err := b.list(ctx, next[:len(next)-blockDigits])
		if err != nil {
			return 0, err
		}
		for _, key := range keys {
			note(key)
		}
	}
	return highest, nil
}

// survey is what listings showed of the log beyond a replica.
type survey struct {
	from *replica
	// floor is the latest that was found, and highest the number of the last object that was listed.
	floor   *floor
	highest uint64
	// unpublished is the last object in any snapshot that is meant for the floor after that, or 0.
	unpublished uint64
}

// reach returns the number of an object that the log has had.
func (s *survey) reach() uint64 { return max(s.highest, s.unpublished) }

// listBeyond lists the objects and the snapshots, side by side. known is the latest floor that has been read.
func (b *bucket) listBeyond(ctx context.Context, r *replica, known *floor) (*survey, error) {
	s := &survey{from: r}
	var group errgroup.Group
	group.Go(func() (err error) {
		s.highest, err = b.highestListed(ctx, r)
		return err
	})
	group.Go(func() error {
		snapshots, err := b.list(ctx, r.log.path(snapshotsFolder))
		if err != nil {
			return err
		}
		s.floor, err = b.floorAmong(ctx, r.log, known, snapshots)
		if err != nil {
			return err
		}
		s.unpublished, err = b.lastUnpublished(ctx, s.floor, snapshots)
		return err
	})
	return s, group.Wait()
}

// rulesOutHole reports whether a later replica has all that was listed, and ends where the listing looked.
func (s *survey) rulesOutHole(r *replica) bool {
	return r.log == s.from.log && r.at.Seq >= s.reach() && (r.at.Seq+1)/blockObjects == (s.from.at.Seq+1)/blockObjects
}

// survey looks for what has been removed from outside since the replica was made. It refuses a rollback,
// learns of a floor that follows a missing one, and lists the objects. All three are sent together.
func (p *Provider) survey(ctx context.Context) (*survey, error) {
	r := p.replica.Load()
	if r.log == 0 {
		return &survey{from: r}, nil
	}
	var s *survey
	var listErr error
	var wg sync.WaitGroup
	wg.Go(func() { s, listErr = p.bucket.listBeyond(ctx, r, p.floor.Load()) })
	err := p.checkForRollback(ctx)
	wg.Wait()
	if err := cmp.Or(err, listErr); err != nil {
		return nil, err
	}
	p.learnFloor(s.floor)
	return s, nil
}

// floorPastLoss follows the failure to load a floor that seems the latest. If the next floor has been removed, its trim has
// deleted this one's snapshot. So it returns a floor that is later still, or else an error that names what may be missing.
func (b *bucket) floorPastLoss(ctx context.Context, log logID, f *floor, loadErr error) (*floor, error) {
	if outcome.ClassOf(loadErr) != outcome.Damaged {
		return nil, loadErr
	}
	snapshots, err := b.list(ctx, log.path(snapshotsFolder))
	if err != nil {
		return nil, err
	}
	later, err := b.floorAmong(ctx, log, f, snapshots)
	if err != nil || later.Number > f.Number {
		return later, err
	}
	isLater := func(key string) bool { return numberOf(key) > f.Number }
	if slices.Contains(snapshots, f.snapshotKey(log)) || !slices.ContainsFunc(snapshots, isLater) {
		return nil, loadErr
	}
	// The later snapshot may also be of a trim that failed.
	return nil, damaged(log.key(floorsFolder, f.Number+1), "is missing (or, if it never existed, "+f.snapshotKey(log)+" is)")
}

// checkForRollback refuses a bucket that has lost the known floor, or has neither the replica's last object nor a floor that covers it.
// A claim would start a second log beyond the bucket's end, and a trim would replace all that others have written since.
func (p *Provider) checkForRollback(ctx context.Context) error {
	r, known := p.replica.Load(), p.floor.Load()
	if r.at.Seq == 0 {
		return nil
	}
	var last *header
	var lastErr error
	err := p.vouched(ctx, r.log, func() error {
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { last, lastErr = p.bucket.fetchHeader(ctx, r.log, r.at.Seq) })
		return p.bucket.checkStillStored(ctx, r.log, known)
	})
	switch {
	case err != nil:
		return err
	case outcome.ClassOf(lastErr) == outcome.Damaged, lastErr == nil && last.position() == r.at: // this replica's next snapshot mends damage
		return nil
	case lastErr != nil && !isAbsent(lastErr):
		return lastErr
	}
	if f, err := p.confirmFloor(ctx, r.log); err != nil || f.At.Seq > r.at.Seq || f.At == r.at {
		return err
	}
	key := r.log.key(objectsFolder, r.at.Seq)
	if isAbsent(lastErr) {
		return cmp.Or(p.bucket.checkUnlisted(ctx, key), errRolledBack(key))
	}
	return errRolledBack(key)
}

// checkStillStored is class RolledBack if a floor has been taken back. One that is damaged, or is
// missing while its snapshot is there, is left for the next to replace. A missing one that has been replaced is no rollback either.
func (b *bucket) checkStillStored(ctx context.Context, log logID, f *floor) error {
	if f.Number == 0 {
		return nil
	}
	key := log.key(floorsFolder, f.Number)
	stored, err := b.fetchFloor(ctx, log, f.Number)
	switch {
	case outcome.ClassOf(err) == outcome.Damaged, err == nil && *stored == *f:
		return nil
	case isAbsent(err):
		if found, err := b.has(ctx, f.snapshotKey(log)); err != nil || found {
			return err
		}
		if err := cmp.Or(b.checkUnlisted(ctx, key), b.checkUnlisted(ctx, f.snapshotKey(log))); err != nil {
			return err
		}
		if later, err := b.guessFloor(ctx, log, f); err != nil || later.Number > f.Number {
			return err
		}
		return errRolledBack(key)
	case err != nil:
		return err
	}
	return errRolledBack(key)
}

func errRolledBack(key string) error {
	return outcome.New(outcome.RolledBack, "the bucket no longer has %s as this process saw it, so it has been put back to an earlier state: restart this process", key)
}
