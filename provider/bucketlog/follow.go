package bucketlog

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/outcome"
)

// maxUnchecked bounds the objects that are fetched between two checks of the floor.
const maxUnchecked = 1024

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
	var idErr error
	var wg sync.WaitGroup
	if log != p.newLog {
		wg.Go(func() { idErr = p.bucket.checkID(ctx, log) })
	}
	f, err := p.bucket.guessFloor(ctx, log, &floor{})
	wg.Wait()
	if err := cmp.Or(err, idErr); err != nil {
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
		if err == nil && latest.Number == f.Number {
			latest, err = p.bucket.floorPastLoss(ctx, log, f, loadErr)
		}
		if err != nil {
			return nil, nil, err
		}
		p.learnFloor(latest)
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
