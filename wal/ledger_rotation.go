package wal

import (
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// The engine writes to one ledger at a time, for all its streams. It goes on to another when that one is
// full or old, when a write to it has failed, or when GC has taken it. Making a ledger is slow, so
// a spare is made in the background as soon as the current one is a quarter full.
// ledger_release.go has the ways in which the engine lets go of both.
//
// A ledger stays on the engine's lease until its last group has been committed. GC leaves it alone until then.

// Ledgers start at firstLedgerBytes and grow fourfold while they fill quickly, so that a quiet
// store does not pay for preparing large ones.
const firstLedgerBytes = 1 << 20

// ledger is one that is open for writing, or else the error that came of trying to make one.
type ledger struct {
	provider.LedgerWriter
	root catalog.Root
	size int64
	// since is when it became the current one.
	since time.Time
	// reviewedEnd is where it ended at its last review, and grew is when a review last found it longer.
	reviewedEnd int64
	grew        time.Time
	// lost says that its root's record has changed, as when GC takes it, so that no commit to it can apply.
	lost atomic.Bool
	err  error
}

// fits reports whether a frame can go into the ledger. One that is larger than any ledger overruns one that is still empty.
func (l *ledger) fits(size int64) bool {
	empty := l.Room() > l.size-1024
	return l.Room() >= size || empty
}

// rotation is a pipe's ledgers. It is guarded by ledgerPipe.writing.
type rotation struct {
	current *ledger
	// spare delivers the next ledger. It is nil unless one is being made, or is ready.
	spare    chan *ledger
	nextSize int64
	// reviews fires when the ledgers are next to be reviewed.
	reviews *time.Timer
	// released is closed once every ledger that the pipe has let go of is off the lease. It is nil before the first.
	released chan struct{}
}

// ensureLedger makes the current ledger one that can take size bytes.
func (p *ledgerPipe) ensureLedger(size int64) error {
	if l := p.current; l != nil {
		if l.lost.Load() {
			p.dropSpare() // it was reserved under the same lease
		} else if l.fits(size) {
			return nil
		}
		p.retire()
	}
	p.e.setPreparing(p.traffic, true)
	defer p.e.setPreparing(p.traffic, false)
	return p.e.retry(p.nextLedger)
}

// nextLedger makes the spare the current ledger.
func (p *ledgerPipe) nextLedger() error {
	madeEarlier := p.spare != nil
	l := p.takeSpare()
	if l.err != nil && madeEarlier { // that failure may be long past
		l = p.takeSpare()
	}
	if outcome.ClassOf(l.err) == outcome.NoSpace && p.nextSize > firstLedgerBytes {
		p.nextSize = firstLedgerBytes
		return outcome.Wrap(outcome.Unavailable, l.err, "a large ledger did not fit") // a class that is retried
	}
	if l.err != nil {
		return l.err
	}
	l.since = time.Now()
	l.reviewedEnd, l.grew = l.Next(), l.since
	p.current = l
	p.reviews.Reset(reviewEvery)
	return nil
}

// takeSpare waits for the spare, and first starts to make one if need be.
func (p *ledgerPipe) takeSpare() *ledger {
	p.prepareSpare()
	l := <-p.spare
	p.spare = nil
	return l
}

// prepareSpare starts to make the next ledger, off the path of appends.
func (p *ledgerPipe) prepareSpare() {
	if p.spare != nil {
		return
	}
	if p.current != nil && time.Since(p.current.since) < 10*time.Second {
		p.nextSize = min(4*p.current.size, p.e.opts.LedgerBytes)
	}
	spare, size := make(chan *ledger, 1), p.nextSize
	p.spare = spare
	p.e.wg.Go(func() { spare <- p.e.createLedger(size) })
}

// createLedger reserves a root, and only then creates the ledger, so that GC knows of every ledger that may exist.
func (e *Engine) createLedger(size int64) *ledger {
	if e.cat.Ledgers == nil {
		return &ledger{err: outcome.New(outcome.Unsupported, "the stream's profile needs a Ledgers provider")}
	}
	ctx, cancel := e.callContext()
	defer cancel()
	roots, err := e.lease.Reserve(ctx, catalog.Ledger, 1)
	if err != nil {
		return &ledger{err: err}
	}
	root := roots[0]
	writer, err := e.cat.Ledgers.Create(ctx, provider.LedgerID(root.ID()), size)
	if err == nil {
		return &ledger{LedgerWriter: writer, root: root, size: size}
	}
	if outcome.Of(err) == outcome.KnownNotCommitted {
		// Left behind, the record would look like a creation that may yet land, and be kept for days.
		_ = e.cat.Apply(ctx, provider.Txn{If: []provider.KV{root.KV}, Then: []provider.KV{root.Delete()}})
	}
	e.lease.Release(root.ID())
	return &ledger{err: err}
}
