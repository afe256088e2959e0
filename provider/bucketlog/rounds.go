package bucketlog

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// One goroutine advances the replica, a round at a time. A round writes all the commits that are waiting, or else catches up
// for the reads that are. The holder's reads need only a look for the next object, which runs beside the rounds and holds no commit up.

// maxLag bounds how long a read that may lag is answered with no request. It is not for safety: it keeps a long pass from planning in vain.
const maxLag = 10 * time.Second

// reads are counted as they come. Whatever finds the end of the log answers those that had come when it began.
type reads struct {
	// Those up to proved may see the replica, and the others up to failed get failure.
	asked, proved, failed uint64
	failure               error
	provedAt              time.Time
	// answered is closed, and replaced, when proved or failed rises.
	answered chan struct{}
	// looking says that a look is under way.
	looking bool
}

func (r *reads) waiting() bool { return r.asked > max(r.proved, r.failed) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func errClosed() error { return outcome.New(outcome.Closed, "the bucket's log is closed") }

// current returns the replica, once it has every commit that returned before the call, in any process.
func (p *Provider) current(ctx context.Context) (*replica, error) {
	if err := ctx.Err(); err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	p.mu.Lock()
	if provider.MayLag(ctx) && time.Since(p.reads.provedAt) < maxLag && p.ctx.Err() == nil {
		defer p.mu.Unlock()
		return p.replica.Load(), nil
	}
	p.mu.Unlock()
	if err := p.awaitEnd(ctx); err != nil {
		return nil, err
	}
	return p.replica.Load(), nil
}

// awaitEnd has the rounds bring the replica to where the log ended at some moment during the call.
func (p *Provider) awaitEnd(ctx context.Context) error {
	p.mu.Lock()
	p.reads.asked++
	ticket := p.reads.asked
	p.mu.Unlock()
	signal(p.wake)
	for {
		p.mu.Lock()
		now := p.reads
		p.mu.Unlock()
		switch {
		case now.proved >= ticket:
			return nil
		case p.ctx.Err() != nil:
			return errClosed()
		case now.failed >= ticket:
			return outcome.Restate(now.failure, outcome.KnownNotCommitted)
		}
		select {
		case <-now.answered:
		case <-p.ctx.Done():
		case <-ctx.Done():
			return outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
		}
	}
}

// lastRead returns the ticket of the latest read.
func (p *Provider) lastRead() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reads.asked
}

// answerReads ends the wait of the reads up to a ticket.
func (p *Provider) answerReads(ticket uint64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := &p.reads
	if err == nil {
		r.proved, r.provedAt = max(r.proved, ticket), time.Now()
	} else {
		r.failed, r.failure = max(r.failed, ticket), ofBucket(err)
	}
	close(r.answered)
	r.answered = make(chan struct{})
}

// submit waits for a commit to be decided. An error of its own stands for every transaction's result.
func (p *Provider) submit(ctx context.Context, c *commit) error {
	if err := ctx.Err(); err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	c.done = make(chan struct{})
	p.mu.Lock()
	p.commits = append(p.commits, c)
	p.mu.Unlock()
	signal(p.wake)
	var cause error
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		cause = ctx.Err()
	case <-p.ctx.Done():
		cause = errClosed()
	}
	// A round reads a commit only under mu, so the caller may now reuse its memory.
	p.mu.Lock()
	defer p.mu.Unlock()
	p.commits = slices.DeleteFunc(p.commits, func(other *commit) bool { return other == c })
	if c.sent {
		return outcome.Restate(cause, outcome.MayHaveCommitted)
	}
	return outcome.Restate(cause, outcome.KnownNotCommitted)
}

// decide ends the wait of some commits. With no error, each has its draft's result.
func (p *Provider) decide(commits []*commit, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range commits {
		c.err, c.decided = cmp.Or(err, c.err), true
		close(c.done)
	}
	p.commits = slices.DeleteFunc(p.commits, func(c *commit) bool { return c.decided })
}

// holds reports whether this process is the holder, as far as it knows. The caller holds mu.
func (p *Provider) holds() bool {
	r := p.replica.Load()
	return r.at.Seq > 0 && r.lastBy(p.writer) == r.at.Seq && r.at.Seq >= p.unsure && !p.logGone.Load()
}

// doubt notes that an object may exist, so that this process is not the holder until the replica has one with that number.
func (p *Provider) doubt(seq uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unsure = max(p.unsure, seq)
}

// install makes a replica the current one. headers are what it has taken in, or nil if it has been loaded.
func (p *Provider) install(r *replica, headers []*header) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replica.Store(r)
	if headers == nil {
		p.loggedAtFloor = 0
	}
	p.tellListeners(headers)
}

func (p *Provider) run() {
	for p.ctx.Err() == nil {
		if pause, idle := p.round(); idle {
			var due <-chan time.Time
			if pause > 0 {
				due = time.After(pause)
			}
			select {
			case <-p.wake:
			case <-due:
			case <-p.ctx.Done():
			}
		}
	}
}

// round does the next piece of work. If there is none, it says for how long commits are held back.
func (p *Provider) round() (pause time.Duration, idle bool) {
	p.mu.Lock()
	holds, r, reads := p.holds(), p.replica.Load(), p.reads
	commits, pause := len(p.commits) > 0, p.holdBack()
	writes := commits && pause <= 0
	looks := !writes && reads.waiting() && holds && !reads.looking
	p.reads.looking = reads.looking || looks
	p.mu.Unlock()
	switch {
	case writes && holds:
		p.write(p.ctx)
	case writes:
		p.takeOver(p.ctx)
	case looks:
		p.wg.Go(func() { p.look(r, reads.asked) })
	case reads.waiting() && !holds:
		_ = p.refresh(p.ctx) // the reads have been told
	default:
		return pause, true
	}
	return 0, false
}

// refresh catches up, and answers the reads that were waiting.
func (p *Provider) refresh(ctx context.Context) error {
	ticket := p.lastRead()
	err := p.catchUp(ctx)
	p.answerReads(ticket, err)
	return err
}

// look answers the reads up to a ticket if no object follows the holder's replica. One from another process would be a fence, and still there.
func (p *Provider) look(r *replica, ticket uint64) {
	var found bool
	err := p.vouched(p.ctx, r.log, func() (err error) {
		found, err = p.bucket.has(p.ctx, r.log.key(objectsFolder, r.at.Seq+1))
		return err
	})
	if found && err == nil {
		p.doubt(r.at.Seq + 1) // unless it is this process's own, the next round catches up
	} else {
		p.answerReads(ticket, err)
	}
	p.mu.Lock()
	p.reads.looking = false
	p.mu.Unlock()
	signal(p.wake)
}
