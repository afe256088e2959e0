package wal

import (
	"context"
	"runtime"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
)

// ledgerGroupBytes is the size at which a group for a ledger is full.
const ledgerGroupBytes = 4 << 20

// ledgerPipe writes groups to ledgers, as one frame each. A group is whatever has come while the one before
// was being written. Only billed ledgers, whose frames are objects, wait for a Linger too. It works in one of two ways.
//
// Where the ledgers and the metadata are the same embedded provider, that provider takes a
// frame and its transactions together, and makes both durable with one flush. A lone caller
// may then write its own group, without waking the pipe's goroutine.
//
// Otherwise there are two steps. A second goroutine, the committer, commits each group while
// the next is being written. There are two groups' worth of memory, so the writer is never further ahead than that.
type ledgerPipe struct {
	readyQueue
	oneFlush, billed bool
	// rolls has the requests of Engine.Roll. Each is a channel to close when it is done.
	rolls chan chan struct{}
	// rootChanged asks for a review, because a ledger has been found lost.
	rootChanged chan struct{}
	// steps is the committer's work, in order.
	steps chan func()
	// idle has the groups that are not in use.
	idle chan *group
	// lastGroup is when a billed group was last begun, and lingered fires when the next may be. Only run uses them.
	lastGroup time.Time
	lingered  <-chan time.Time

	// writing is a lock, which is held by whoever writes a group, and guards all the fields below.
	// It is a channel because a wait for a sync.Mutex stops the clock of package synctest.
	writing chan struct{}
	rotation
	gatherer
	// The writes that come close together share a context. See sharedContext.
	ctx     context.Context
	cancel  context.CancelFunc
	ctxMade time.Time
}

func startLedgerPipe(e *Engine) *ledgerPipe {
	p := &ledgerPipe{
		readyQueue:  newReadyQueue(e, &e.pace.ledgers, ledgerGroupBytes),
		oneFlush:    e.cat.OneFlush(),
		rolls:       make(chan chan struct{}),
		rootChanged: make(chan struct{}, 1),
		steps:       make(chan func(), 1),
		writing:     make(chan struct{}, 1),
		rotation:    rotation{nextSize: min(firstLedgerBytes, e.opts.LedgerBytes), reviews: time.NewTimer(reviewEvery)},
	}
	p.reviews.Stop()
	if e.cat.Ledgers != nil && e.cat.Ledgers.Info().Billed {
		p.billed, p.groupBytes = true, e.opts.ObjectBytes
	}
	groups := ledgerGroups(p.oneFlush)
	if !p.oneFlush {
		e.wg.Go(func() {
			for step := range p.steps {
				step()
			}
		})
	}
	p.idle = make(chan *group, groups)
	for range groups {
		p.idle <- &group{}
	}
	e.wg.Go(p.run)
	return p
}

// ledgerGroups returns how many groups can be between forming and commit.
func ledgerGroups(oneFlush bool) int {
	if oneFlush {
		return 1
	}
	return 2
}

func (p *ledgerPipe) lockWriting()   { p.writing <- struct{}{} }
func (p *ledgerPipe) unlockWriting() { <-p.writing }

func (p *ledgerPipe) run() {
	defer close(p.steps)
	for {
		select {
		case <-p.wake:
			p.writeWhenDue()
		case <-p.lingered:
			p.writeWhenDue()
		case <-p.reviews.C:
			p.lockWriting()
			p.review()
			p.unlockWriting()
		case <-p.rootChanged:
			p.lockWriting()
			p.review()
			p.unlockWriting()
		case done := <-p.rolls:
			p.lockWriting()
			p.roll(done)
			p.unlockWriting()
		case <-p.e.ctx.Done():
			p.lockWriting() // for good, so that Close also waits for a caller who is leading
			return
		}
	}
}

// writeWhenDue writes a group, unless the ledgers are billed and it is too soon for one that is not full.
func (p *ledgerPipe) writeWhenDue() {
	if p.billed {
		appends, bytes := p.backlog()
		if appends == 0 {
			return
		}
		if left := p.e.opts.Linger - time.Since(p.lastGroup); left > 0 && bytes < p.groupBytes {
			p.lingered = time.After(left)
			return
		}
		p.lastGroup = time.Now()
	}
	p.lockWriting()
	defer p.unlockWriting()
	p.writeGroup()
}

// tryLead lets a lone caller write its own group. That saves two thread wake-ups, which take a quarter
// as long as a fast flush. The caller holds Engine.mu. If this succeeds, it must release that and call lead.
func (p *ledgerPipe) tryLead() bool {
	if !p.oneFlush || p.billed || !p.isEmpty() {
		return false
	}
	select {
	case p.writing <- struct{}{}:
	default:
		return false
	}
	// Making a ledger, or gathering other callers, is left to the pipe's goroutine.
	if p.current == nil || p.expectsCompany() {
		p.unlockWriting()
		return false
	}
	p.callerLeads = true
	return true
}

// lead writes one group on the caller's goroutine, and hands back to the pipe's own.
func (p *ledgerPipe) lead() {
	defer p.unlockWriting()
	p.writeGroup()
	p.e.mu.Lock()
	defer p.e.unlock()
	p.callerLeads = false
	if !p.isEmpty() {
		p.signal()
	}
}

// afterCommits runs a step once all earlier groups have been committed.
func (p *ledgerPipe) afterCommits(step func()) {
	if p.oneFlush {
		step()
	} else {
		p.steps <- step
	}
}

// writeGroup forms a group from whatever is waiting, writes it, and commits it or hands it to the committer.
func (p *ledgerPipe) writeGroup() {
	if !p.gather(p.backlog, runtime.Gosched) {
		return
	}
	// Having no ledger at all is found out first, while the appends have no offsets to take back.
	if err := p.ensureLedger(0); err != nil {
		p.refuse(err)
		return
	}
	g := <-p.idle
	if !p.form(g, true) {
		p.idle <- g
		return
	}
	const recordBytesPerPart = 256 // about what a one-flush provider adds to the frame
	g.err = p.ensureLedger(int64(len(g.frame) + len(g.tables) + recordBytesPerPart*len(g.parts)))
	if g.err != nil {
		p.afterCommits(func() {
			p.e.commit(g) // which only tells the lanes of the failure
			p.idle <- g
		})
		return
	}

	l := p.current
	g.root, g.base = &l.root, l.Next()
	var err error
	if p.oneFlush {
		err = p.writeAndCommit(g, l)
	} else {
		err = p.writeThenCommit(g, l)
	}
	if err != nil {
		p.retire() // where a ledger ends after a failed write is not known
	} else if l.Room() < l.size*3/4 {
		p.prepareSpare()
	}
}

// writeAndCommit writes a frame and its transactions with one flush.
func (p *ledgerPipe) writeAndCommit(g *group, l *ledger) error {
	e := p.e
	ctx, start := g.span.Into(p.sharedContext()), time.Now()
	e.buildTransactions(g)
	results, err := l.AppendCommit(ctx, g.frame, g.batch.Txns)
	e.wrote(catalog.Ledger, start, err)

	arrived, _ := p.backlog()
	underWay, took := g.appends-g.extraMembers+arrived, time.Since(start)
	rootLost := e.finish(g, catalog.Results(len(g.batch.Txns), results, err))
	l.lost.Store(rootLost)
	p.flushed(underWay, took)
	p.idle <- g
	return err
}

// writeThenCommit writes a frame, and leaves its transactions to the committer.
func (p *ledgerPipe) writeThenCommit(g *group, l *ledger) error {
	ctx, start := g.span.Into(p.sharedContext()), time.Now()
	err := l.Append(ctx, g.frame)
	p.e.wrote(catalog.Ledger, start, err)
	g.err = err
	p.e.advance(g, awaitingCommit)
	p.afterCommits(func() {
		if rootLost := p.e.commit(g); rootLost {
			l.lost.Store(true)
		}
		p.idle <- g
	})
	return err
}

// sharedContext is Engine.callContext for the writes of groups. Those that come close
// together share a context, because starting a timer can take a tenth as long as a flush.
func (p *ledgerPipe) sharedContext() context.Context {
	if p.ctx == nil || time.Since(p.ctxMade) > p.e.opts.RequestTimeout/32 {
		if p.ctx != nil {
			p.cancel()
		}
		p.ctx, p.cancel = p.e.callContext()
		p.ctxMade = time.Now()
	}
	return p.ctx
}
