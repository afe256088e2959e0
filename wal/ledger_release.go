package wal

import (
	"bytes"
	"context"
	"time"

	"github.com/headwater-log/headwater/outcome"
)

const (
	// ledgerLife bounds how long a ledger is written to, and so kept from GC.
	ledgerLife = 10 * time.Minute
	// largeLedgerIdle is how long a large ledger is kept without appends. Most of its space is then dead or unused.
	largeLedgerIdle = time.Minute
	// reviewEvery is how often an open ledger is checked against those two, and against its root's record.
	reviewEvery = 10 * time.Second
)

// review lets go of the ledgers if they are no longer worth keeping. The caller holds the writing lock.
func (p *ledgerPipe) review() {
	l := p.current
	if l == nil || l.lost.Load() {
		p.letGo() // after a failed write there may be only a spare
		return
	}
	if end := l.Next(); end != l.reviewedEnd {
		l.reviewedEnd, l.grew = end, time.Now()
	}
	large := l.size > firstLedgerBytes || l.Room() < 0
	switch {
	case large && time.Since(l.grew) >= largeLedgerIdle:
		p.expire(firstLedgerBytes)
	case time.Since(l.since) >= ledgerLife:
		p.expire(max(p.nextSize/4, firstLedgerBytes))
	default:
		p.reviews.Reset(reviewEvery)
		p.e.wg.Go(func() { p.checkRoot(l) })
	}
}

// checkRoot reads a ledger's root record, and has the ledger let go if that has changed. A busy engine finds that
// out from its next commit. This is for an idle one, so that an erasure can get a ledger released by touching its record.
// That holds for unshared metadata too, on which a host may have built other engines.
func (p *ledgerPipe) checkRoot(l *ledger) {
	ctx, cancel := context.WithTimeout(p.e.ctx, reviewEvery)
	defer cancel()
	roots, err := p.e.cat.Roots(ctx, l.root.ID())
	if err != nil || bytes.Equal(roots[0].KV.Value, l.root.KV.Value) {
		return // after an error, the next review tries again
	}
	l.lost.Store(true)
	select {
	case p.rootChanged <- struct{}{}:
	default:
	}
}

// expire lets go of a ledger that has not filled in time. The store is quiet then, so it
// goes back to smaller ledgers, and gives back the memory of its busiest moment.
func (p *ledgerPipe) expire(nextSize int64) {
	p.nextSize = min(nextSize, p.e.opts.LedgerBytes)
	p.letGo()
	for range cap(p.idle) {
		<-p.idle
		p.idle <- &group{}
	}
}

// letGo gives up the current ledger and the spare.
func (p *ledgerPipe) letGo() {
	p.reviews.Stop()
	p.retire()
	p.dropSpare()
}

// roll serves Engine.Roll, and closes done once no ledger from before is on the lease.
func (p *ledgerPipe) roll(done chan struct{}) {
	p.letGo()
	released := p.released
	p.e.wg.Go(func() {
		if released != nil {
			<-released
		}
		close(done)
	})
}

// retire stops writing to the current ledger.
func (p *ledgerPipe) retire() {
	if l := p.current; l != nil {
		p.current = nil
		p.release(func() *ledger { return l })
	}
}

func (p *ledgerPipe) dropSpare() {
	if spare := p.spare; spare != nil {
		p.spare = nil
		p.release(func() *ledger { return <-spare })
	}
}

// release takes a ledger off the lease in the background, once the groups so far are committed. await returns the ledger when it has been made.
func (p *ledgerPipe) release(await func() *ledger) {
	e, earlier, released := p.e, p.released, make(chan struct{})
	p.released = released
	p.afterCommits(func() {
		e.wg.Go(func() {
			defer close(released)
			e.releaseLedger(e.ctx, await())
			if earlier != nil {
				<-earlier
			}
		})
	})
}

// releaseLedger seals a ledger and leaves it to GC. Commits name exact positions, so a failed seal harms nothing.
func (e *Engine) releaseLedger(ctx context.Context, l *ledger) {
	if l == nil || l.err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, e.opts.RequestTimeout)
	defer cancel()
	_ = l.Seal(ctx)
	e.lease.Release(l.root.ID())
}

// close runs after the engine's goroutines have ended.
func (p *ledgerPipe) close(ctx context.Context) {
	p.reviews.Stop()
	p.e.releaseLedger(ctx, p.current)
	if p.spare != nil {
		p.e.releaseLedger(ctx, <-p.spare)
	}
}

// Roll ends the ledger that is being written, so that GC need not wait for it to fill or age.
// Once it has returned nil, the engine leases no ledger that existed before the call.
func (e *Engine) Roll(ctx context.Context) error {
	done := make(chan struct{})
	rolls := e.ledgers.rolls
	for {
		select {
		case rolls <- done:
			rolls = nil // the request is made, and now only its end is awaited
		case <-done:
			if err := e.lease.Sync(ctx); err != nil {
				return outcome.Restate(err, outcome.Of(err))
			}
			return nil
		case <-e.ctx.Done():
			return errClosed()
		case <-ctx.Done():
			return outcome.Restate(ctx.Err(), outcome.MayHaveCommitted)
		}
	}
}
