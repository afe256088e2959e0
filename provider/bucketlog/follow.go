package bucketlog

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// maxUnchecked bounds the objects that are fetched between two checks of the floor.
	maxUnchecked = 1024
	// A block is the objects whose names differ only in their last blockDigits.
	blockDigits  = 3
	blockObjects = 1 << (4 * blockDigits)
)

// catchUp brings the replica to where the log ended at some moment during the call.
func (p *Provider) catchUp(ctx context.Context) error {
	if p.replica.Load().log == 0 {
		if found, err := p.findLog(ctx); err != nil || !found {
			return err
		}
	}
	// A write rests on what this finds if an object is in doubt. A floor that was wrongly not found would then fork the log.
	p.mu.Lock()
	inDoubt := p.replica.Load().at.Seq < p.unsure
	p.mu.Unlock()
	check := p.checkFloor
	if inDoubt {
		check = p.confirmFloor
	}
	for {
		headers, atEnd, fetchErr := p.fetchOnward(ctx, p.replica.Load())
		// This comes even after a failure, because beneath the floor an object that is missing or foreign is no damage.
		loaded, err := p.takeIn(ctx, headers, check)
		if err != nil {
			return err
		}
		if !loaded && (atEnd || fetchErr != nil) {
			p.caughtUp = time.Time{}
			if inDoubt {
				p.caughtUp = time.Now()
			}
			return fetchErr
		}
	}
}

// findLog starts the replica from the latest floor, if the bucket has a log.
func (p *Provider) findLog(ctx context.Context) (found bool, err error) {
	log, err := p.bucket.findLog(ctx)
	if err != nil || log == 0 {
		return false, err
	}
	f, err := p.bucket.guessFloor(ctx, log, &floor{})
	if err != nil {
		return false, err
	}
	p.learnFloor(f)
	p.install(emptyReplica(log), nil)
	p.ahead = fanOut / 8
	_, err = p.takeIn(ctx, nil, p.checkFloor)
	return true, err
}

// fetchOnward returns the objects that follow a replica, as far as they chain. atEnd says that the next was not found.
// It fetches ever more at once, or it would never overtake a busy writer.
func (p *Provider) fetchOnward(ctx context.Context, r *replica) (headers []*header, atEnd bool, err error) {
	type fetch struct {
		seq    uint64
		header *header
		err    error
	}
	defer func() { p.ahead = min(len(headers), fanOut) }()
	last := r.at
	for width := 1 + p.ahead; len(headers) < maxUnchecked; width = min(4*width, fanOut) {
		wave := make([]*fetch, width)
		for i := range wave {
			wave[i] = &fetch{seq: last.Seq + 1 + uint64(i)}
		}
		err := p.vouched(ctx, r.log, func() error {
			parallel.Each(width, wave, func(f *fetch) { f.header, f.err = p.bucket.fetchHeader(ctx, r.log, f.seq) })
			return nil
		})
		if err != nil {
			return headers, false, err
		}
		for _, f := range wave {
			switch {
			case isAbsent(f.err):
				return headers, true, nil
			case f.err != nil:
				return headers, false, f.err
			case f.header.Previous != last.Hash:
				return headers, false, damaged(r.log.key(objectsFolder, f.seq), "does not follow the object before it")
			}
			headers, last = append(headers, f.header), f.header.position()
		}
	}
	return headers, false, nil
}

// takeIn checks the floor, and then adds to the replica some objects that follow it. If the floor
// has passed them, they may have been deleted and created again. It then loads the snapshot instead, and says so.
func (p *Provider) takeIn(ctx context.Context, headers []*header, check func(context.Context, logID) (*floor, error)) (loaded bool, err error) {
	r := p.replica.Load()
	f, err := check(ctx, r.log)
	if err != nil {
		return false, err
	}
	if f.At.Seq == r.at.Seq && f.At != r.at { // the replica's last object is not the log's own, so nothing may follow it
		return false, errRolledBack(r.log.key(objectsFolder, r.at.Seq))
	}
	// Those after the floor's own object had not been deleted, and its hash vouches for those before.
	if f.At.Seq > r.at.Seq && !slices.ContainsFunc(headers, func(h *header) bool { return h.position() == f.At }) {
		return true, p.loadAt(ctx, r.log, f)
	}
	if len(headers) == 0 {
		return false, nil
	}
	next := r.fork()
	for _, h := range headers {
		next.takeIn(h)
	}
	p.install(next, headers)
	return false, nil
}

// loadAt replaces the replica by the snapshot of a floor, or of a later one.
func (p *Provider) loadAt(ctx context.Context, log logID, f *floor) error {
	r, _, err := p.loadLatest(ctx, log, f)
	if err == nil {
		p.install(r, nil)
	}
	return err
}

// loadLatest returns a floor and its snapshot, or a later pair if that snapshot has been deleted meanwhile.
func (p *Provider) loadLatest(ctx context.Context, log logID, f *floor) (*replica, *floor, error) {
	for {
		r, loadErr := p.bucket.load(ctx, log, f)
		if loadErr == nil {
			return r, f, nil
		}
		latest, err := p.confirmFloor(ctx, log)
		if err != nil || latest.Number == f.Number {
			return nil, nil, cmp.Or(err, loadErr)
		}
		f = latest
	}
}

// checkFloor returns a floor that was the latest at some moment during the call.
func (p *Provider) checkFloor(ctx context.Context, log logID) (*floor, error) {
	for steps := 1; ; steps++ {
		known := p.floor.Load()
		var next *floor
		err := p.vouched(ctx, log, func() (err error) {
			next, err = p.bucket.fetchFloor(ctx, log, known.Number+1)
			return err
		})
		if isAbsent(err) {
			return known, nil
		}
		switch {
		case outcome.ClassOf(err) == outcome.Damaged: // a later floor replaces it
			later, laterErr := p.bucket.guessFloor(ctx, log, known)
			if laterErr != nil || later.Number > known.Number {
				next, err = later, laterErr
			}
		case err == nil && steps%8 == 2: // it may be far behind
			next, err = p.bucket.guessFloor(ctx, log, next)
		}
		if err != nil {
			return nil, err
		}
		p.learnFloor(next)
	}
}

// confirmFloor is checkFloor, and fails if a listing shows a later floor than a read does. The two requests are sent together.
func (p *Provider) confirmFloor(ctx context.Context, log logID) (*floor, error) {
	for {
		known := p.floor.Load()
		var listErr error
		var wg sync.WaitGroup
		wg.Go(func() { listErr = p.bucket.checkUnlisted(ctx, log.key(floorsFolder, known.Number+1)) })
		f, err := p.checkFloor(ctx, log)
		wg.Wait()
		if err == nil && listErr != nil { // that floor may have been published between the read and the listing
			f, err = p.checkFloor(ctx, log)
		}
		if err != nil || f.Number == known.Number {
			return f, cmp.Or(err, listErr)
		}
	}
}

// vouched makes some requests that rest on an absence, and beside them reads the log's ID. While
// that is missing the provider writes nothing either: the bucket has been emptied, or is not the same.
func (p *Provider) vouched(ctx context.Context, log logID, do func() error) error {
	var vouchErr error
	var wg sync.WaitGroup
	wg.Go(func() { vouchErr = p.bucket.vouch(ctx, log) })
	err := do()
	wg.Wait()
	if vouchErr == nil || isLogGone(vouchErr) {
		p.logGone.Store(vouchErr != nil)
	}
	return cmp.Or(vouchErr, err)
}

func (p *Provider) learnFloor(f *floor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.Number > p.floor.Load().Number {
		p.floor.Store(f)
		p.loggedAtFloor = p.replica.Load().logged
	}
}

// guessFloor skips from a floor to the latest that a snapshot is listed for.
func (b *bucket) guessFloor(ctx context.Context, log logID, f *floor) (*floor, error) {
	snapshots, err := b.list(ctx, log.path(snapshotsFolder))
	if err != nil {
		return nil, err
	}
	return b.floorAmong(ctx, log, f, snapshots)
}

// floorAmong returns the latest floor that one of some snapshots belongs to, unless f is later.
func (b *bucket) floorAmong(ctx context.Context, log logID, f *floor, snapshots []string) (*floor, error) {
	if len(snapshots) == 0 {
		return f, nil
	}
	// A snapshot is stored before its floor, and after the floor before that.
	highest := numberOf(slices.Max(snapshots))
	for number := highest; number > f.Number; number-- {
		found, err := b.fetchFloor(ctx, log, number)
		if number < highest || !isAbsent(err) {
			key := log.key(floorsFolder, number)
			return found, mustExist(key, b.confirmed(ctx, key, err))
		}
	}
	return f, nil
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
