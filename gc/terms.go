package gc

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
)

// A host's lease that nobody holds is removed, so that its name and value do not stay for ever.
//
// A lease that has been released is free, whatever the clocks say. One that only looks expired may have a
// live holder whose clock differs, and removing it would let a rival in before that holder knows. So GC asks
// for the same proof as a rival does: it must see the same renewal for a whole TTL, on its own monotonic clock.

const (
	// unheldFor is how long a lease's records outlast its last renewal. Until they go,
	// Holder still tells who had it, and the first release can still continue its terms.
	unheldFor = 7 * 24 * time.Hour
	// maxWatch is the longest that a pass with NoGrace or PurgeNow waits for that proof. Other passes wait behind it.
	maxWatch = time.Minute
)

// silences says, by its nonce, when GC first saw the last renewal of each lease that looks expired.
type silences map[uint64]time.Time

// removeUnheldLeases removes the leases of package coord that nobody holds.
func (p *pass) removeUnheldLeases(ctx context.Context) error {
	owner := p.barred[catalog.Object] == nil && p.barred[catalog.Ledger] == nil
	if p.DryRun || !owner {
		return nil
	}
	unproved, err := p.sweepLeases(ctx)
	if unproved == 0 || err != nil {
		return err
	}
	p.e.rec.Log().Info("GC is waiting to see that nobody renews a host's lease", "wait", unproved)
	if !wait.Sleep(ctx, unproved) {
		return outcome.Wrap(outcome.ClassOf(ctx.Err()), ctx.Err(), "a host's lease looks expired, and it takes %v to prove that", unproved)
	}
	_, err = p.sweepLeases(ctx)
	return err
}

// sweepLeases removes the leases that are known to be unheld. It returns how long this pass should wait to know of the others.
func (p *pass) sweepLeases(ctx context.Context) (unproved time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	cat := p.e.cat
	hurried := p.NoGrace || p.PurgeNow
	watched := silences{}
	skipped, err := cat.RemoveHostLeases(ctx, func(l *catalog.HostLease) bool {
		ttl := time.Duration(l.Term.TTL)
		idle := cat.SinceRenewal(l.Beat.KV, l.Beat.At)
		switch {
		case !hurried && idle < unheldFor:
			return false
		case l.Term.Holder == 0:
			return true
		case idle < ttl && !catalog.Ahead(l.Beat.At, cat.Now()):
			return false
		}
		since, seen := p.e.silences[l.Beat.Nonce]
		if !seen {
			since = time.Now()
		}
		watched[l.Beat.Nonce] = since
		left := ttl - time.Since(since)
		if hurried && left <= maxWatch {
			unproved = max(unproved, left)
		}
		return left <= 0
	})
	p.e.silences = watched
	if p.PurgeNow { // its caller must learn that a name may be left
		p.noteError(skipped)
	}
	return unproved, err
}
