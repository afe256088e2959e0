package bucketlog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// A snapshot is due after one object for each bytesPerObject of the replica, within these
	// bounds. So a large one is stored less often, and an Open never has many objects to replay.
	minObjects, maxObjects, bytesPerObject = 256, 2048, 32 << 10
	// It is also due once it would let go of as many bytes as it takes, and at least minLogged.
	minLogged = 4 << 20
	// trimRest is the pause after a trim in the background, unless the next is overdue by overdueFactor. Each leaves a floor for good.
	trimRest, overdueFactor = time.Minute, 8
	// sweepDelay lets readers pass a new floor, so that they need not load its snapshot.
	sweepDelay = 5 * time.Second
	// keptPerSwept bounds the cost of listing: a sweep waits until there is a new object for every so many that are kept.
	keptPerSwept = 16
)

// trimIsDue reports whether the log has grown by some times what a snapshot is due after. The caller holds mu.
func (p *Provider) trimIsDue(times int64) bool {
	r := p.replica.Load()
	objects := int64(r.at.Seq - min(p.floor.Load().At.Seq, r.at.Seq))
	return objects >= min(times*max(r.bytes/bytesPerObject, minObjects), maxObjects) ||
		(objects > 0 && r.logged-p.loggedAtFloor >= times*max(r.bytes, minLogged))
}

// trimInBackground trims whenever this process's own writes make that due.
func (p *Provider) trimInBackground() {
	var restUntil time.Time
	var rested <-chan time.Time
	for {
		select {
		case <-p.trimDue:
		case <-rested:
		case <-p.ctx.Done():
			return
		}
		p.mu.Lock()
		due := p.trimErr != nil || p.trimIsDue(1)
		if time.Now().Before(restUntil) {
			due = p.trimErr == nil && p.trimIsDue(overdueFactor)
		}
		p.mu.Unlock()
		if due {
			_ = p.trim(p.ctx, sweepDelay, false) // a diagnosis tells of its failure
			restUntil, rested = time.Now().Add(trimRest), time.After(trimRest)
		}
	}
}

// compact leaves nothing in the bucket that was replaced or deleted before the call, except beside the frames of ledgers that exist.
func (p *Provider) compact(ctx context.Context) error {
	r, err := p.current(ctx)
	if err != nil || r.log == 0 {
		return err
	}
	if err := p.probe(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	err = p.trim(ctx, 0, true)
	if class := outcome.ClassOf(err); err == nil || class == outcome.RolledBack || class == outcome.Damaged {
		return err
	}
	if p.ctx.Err() != nil {
		err = errClosed()
	}
	return outcome.Restate(failure(err, nil), outcome.MayHaveCommitted)
}

// trim raises the floor to the replica, and after a delay deletes what is beneath it. Unless it is thorough, it may leave that to a later one.
func (p *Provider) trim(ctx context.Context, delay time.Duration, thorough bool) (err error) {
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if ctx.Err() == nil {
			p.trimErr = err
			signal(p.trimDue) // so that a failure is tried again
		}
	}()
	p.mu.Lock()
	holds := p.holds()
	p.mu.Unlock()
	if !holds { // behind a missing floor, a trim would take that one's number and delete its snapshot
		if err := p.checkForHole(ctx, p.awaitEnd); err != nil {
			return err
		}
	}
	if err := p.checkForRollback(ctx); err != nil {
		return err
	}
	forgetErr := p.forgetClosedWriters(ctx)
	for {
		r, f, err := p.raiseFloor(ctx)
		if err != nil {
			return err
		}
		p.unswept.Store(true)
		if !wait.Sleep(ctx, delay) {
			return ctx.Err()
		}
		err = p.sweep(ctx, r, f, thorough)
		p.unswept.Store(err != nil)
		if !errors.Is(err, errFloorSuperseded) {
			return cmp.Or(err, forgetErr)
		}
	}
}

// errFloorSuperseded says that a later floor covers less than the one to be swept, which has thus taken the number of a removed one.
// Processes start from the later floor and need the objects after it, so the floor must be raised again.
var errFloorSuperseded = errors.New("a later floor covers less of the log")

// forgetClosedWriters lets go of the fences of the writers that have said that they will write no more.
func (p *Provider) forgetClosedWriters(ctx context.Context) error {
	keys, err := p.bucket.list(ctx, p.replica.Load().log.path(leftFolder))
	if err != nil || len(keys) == 0 {
		return err
	}
	err = p.submit(ctx, &commit{draft: func(d *draft) error {
		for _, key := range keys {
			d.add(change{key: keyOf(writerKind, numberOf(key))})
		}
		return nil
	}})
	if err != nil {
		return err
	}
	return p.bucket.deleteAll(ctx, keys)
}

// raiseFloor returns a floor that is not below the replica, and the replica as it is at that floor.
func (p *Provider) raiseFloor(ctx context.Context) (*replica, *floor, error) {
	if err := p.raising.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	defer p.raising.Release(1)
	r := p.replica.Load()
	var taken uint64 // the number of a floor that was found to exist
	for {
		f, err := p.checkFloor(ctx, r.log)
		switch {
		case err != nil || (r.at.Seq == 0 && f.Number == 0):
			return r, f, err
		case f.At.Seq >= r.at.Seq:
			return p.readBack(ctx, r, f)
		case f.Number < taken:
			return nil, nil, outcome.New(outcome.Unavailable, "the bucket refused %s, and does not show it", r.log.key(floorsFolder, taken))
		}
		next, err := p.bucket.publish(ctx, r, f.Number+1)
		if err == nil {
			p.learnFloor(next)
			return r, next, nil
		}
		if outcome.ClassOf(err) != outcome.Exists {
			return nil, nil, err
		}
		taken = f.Number + 1
	}
}

// readBack returns a floor that was published earlier, or a later one, and the replica at it. It fails unless both
// the floor and its snapshot can still be read, because otherwise the objects beneath may be all that is left.
func (p *Provider) readBack(ctx context.Context, r *replica, f *floor) (*replica, *floor, error) {
	var err error
	if f.At == r.at {
		_, err = p.bucket.fetchSnapshot(ctx, r.log, f)
	}
	// A replica that is not at the floor may be of another history, and would then let go of objects that are needed.
	if f.At != r.at || err != nil {
		r, f, err = p.loadLatest(ctx, r.log, f)
	}
	if err != nil {
		return nil, nil, err
	}
	key := r.log.key(floorsFolder, f.Number)
	_, err = p.bucket.fetchFloor(ctx, r.log, f.Number)
	return r, f, mustExist(key, p.bucket.confirmed(ctx, key, err))
}

// publish stores a snapshot, reads it back, and only then stores its floor. It is class Exists if another process has that number.
func (b *bucket) publish(ctx context.Context, r *replica, number uint64) (*floor, error) {
	data, err := encodeSnapshot(r)
	if err != nil {
		return nil, err
	}
	f := &floor{Number: number, At: r.at, Nonce: newID(), Size: int64(len(data)), Sum: sha256.Sum256(data)}
	key := f.snapshotKey(r.log)
	err = b.Put(ctx, key, provider.Body(data))
	if err == nil {
		_, err = b.fetchSnapshot(ctx, r.log, f)
	}
	if err != nil {
		_ = b.Delete(ctx, key) // or the sweep after the next floor does
		// Whoever has published this floor may have swept the snapshot away.
		floorKey := r.log.key(floorsFolder, number)
		taken, hasErr := b.has(ctx, floorKey)
		if taken {
			return nil, outcome.New(outcome.Exists, "another process has published floor %d", number)
		}
		if outcome.ClassOf(err) == outcome.Damaged { // that stands only if there is certainly no such floor
			err = cmp.Or(hasErr, b.checkUnlisted(ctx, floorKey), err)
		}
		return nil, err
	}
	return f, b.put(ctx, r.log.key(floorsFolder, number), sealed(*f))
}

// sweep deletes the snapshots that a floor has replaced, and the objects up to it that nothing needs. r is the replica at that floor.
func (p *Provider) sweep(ctx context.Context, r *replica, f *floor, thorough bool) error {
	dead, err := p.bucket.list(ctx, r.log.path(snapshotsFolder))
	if err != nil {
		return err
	}
	latest, err := p.bucket.floorAmong(ctx, r.log, f, dead) // this sends no request unless a later snapshot is listed
	if err != nil {
		return err
	}
	if latest.At.Seq < f.At.Seq {
		p.learnFloor(latest)
		return errFloorSuperseded
	}
	dead = slices.DeleteFunc(dead, func(key string) bool { return numberOf(key) > f.Number || key == f.snapshotKey(r.log) })
	kept := r.kept()
	if !thorough && uint64(len(kept)) > keptPerSwept*(r.at.Seq-min(p.swept.Load(), r.at.Seq)) && len(kept) >= int(p.keptAtSweep.Load()) {
		return p.bucket.deleteAll(ctx, dead)
	}
	objects, err := p.bucket.list(ctx, r.log.path(objectsFolder))
	if err != nil {
		return err
	}
	objects = slices.DeleteFunc(objects, func(key string) bool {
		seq := numberOf(key)
		return seq > r.at.Seq || kept[seq] || key != r.log.key(objectsFolder, seq)
	})
	if err := p.bucket.deleteAll(ctx, append(dead, objects...)); err != nil {
		return err
	}
	p.swept.Store(r.at.Seq)
	p.keptAtSweep.Store(int64(len(kept)))
	return nil
}

func (b *bucket) deleteAll(ctx context.Context, keys []string) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(fanOut / 4)
	for _, key := range keys {
		if groupCtx.Err() == nil {
			group.Go(func() error { return b.Delete(groupCtx, key) })
		}
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
