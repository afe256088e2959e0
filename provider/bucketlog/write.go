package bucketlog

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

const (
	// objectChangeBytes is how much of changes makes an object full.
	objectChangeBytes = 32 << 20
	// maxFrameWait bounds how long commits wait for the next frame, to share its PUT.
	maxFrameWait = 25 * time.Millisecond
)

// commit is one call that writes.
type commit struct {
	// draft adds its changes to an object. It is called again, on a later replica, if another process takes that object's
	// number. If it returns an error, it has added nothing. It is called only under Provider.mu, and while the caller waits.
	draft func(*draft) error
	// hasFrame says that it adds a frame, of which an object has one at most.
	hasFrame bool
	// deletes is the ledger that it deletes, if any. That cannot follow a frame of the ledger in
	// one object, because a frame is recorded after all the changes, and would then be kept for good.
	deletes *provider.LedgerID

	// sent says that it is in an object which may be stored. err is its draft's, unless that object fails. The caller reads it once done is closed.
	sent, decided bool
	err           error
	done          chan struct{}
}

// draft is the next object, and the replica as it will be if that is stored.
type draft struct {
	*replica
	header
	// frame is the caller's, and object all that is to be stored.
	frame, object []byte
	// limit is that on the replica's bytes, and size is that of the changes so far.
	limit, size int64
}

// canTake reports whether a commit may go into this object. Otherwise it waits for the next.
func (d *draft) canTake(c *commit) bool {
	clashesWithFrame := c.hasFrame || (c.deletes != nil && uint64(*c.deletes) == d.Ledger)
	return d.size < objectChangeBytes && (d.frame == nil || !clashesWithFrame)
}

func (d *draft) add(c change) {
	d.changes = append(d.changes, c)
	d.size += footprint(c.key, c.value) + int64(len(c.key)+len(c.end))
	d.apply(c)
}

// transact adds the changes of each transaction whose conditions hold, and returns a result for each.
func (d *draft) transact(txns []provider.Txn, mayUseReserve bool) []error {
	results := make([]error, len(txns))
	differs := func(want provider.KV) bool { return !bytes.Equal(d.get(recordKind+want.Key), want.Value) }
	for i, txn := range txns {
		switch err := txn.Check(); {
		case err != nil:
			results[i] = err
		case slices.ContainsFunc(txn.If, differs):
			results[i] = outcome.New(outcome.Conflict, "a condition failed")
		default:
			results[i] = d.admit(txn, mayUseReserve)
		}
		if results[i] != nil {
			continue
		}
		for _, write := range txn.Then { // the copies keep the replica from holding on to a caller's larger buffer
			d.add(change{key: recordKind + write.Key, value: bytes.Clone(write.Value)})
		}
	}
	return results
}

// holdBack returns how long the waiting commits should wait yet. The caller holds mu.
//
// A busy store's next frame comes just after the last has been stored. Commits that took that
// moment for a PUT of their own would make every append wait for two.
func (p *Provider) holdBack() time.Duration {
	if len(p.commits) == 0 {
		return 0
	}
	until := p.givingWayUntil
	expected := p.framedAt.Add(min(p.bucket.usualLatency()/2, maxFrameWait))
	if expected.After(until) && !slices.ContainsFunc(p.commits, func(c *commit) bool { return c.hasFrame }) {
		until = expected
	}
	return time.Until(until)
}

// form makes the next object of the commits that are waiting. It returns them, and the ticket of the last read that its PUT will answer.
func (p *Provider) form() (d *draft, commits []*commit, ticket uint64) {
	r := p.replica.Load()
	d = &draft{replica: r.fork(), limit: p.opts.MaxBytes}
	d.preamble = preamble{Seq: r.at.Seq + 1, Writer: p.writer, Previous: r.at.Hash}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.commits {
		if d.canTake(c) {
			c.err, c.sent = c.draft(d), true
			commits = append(commits, c)
		}
	}
	d.object = d.encode(d.frame)
	return d, commits, p.reads.asked
}

// write stores the waiting commits as the holder's next object, and decides them unless another process has taken its number.
// Even a refusal rests on the replica, and so stands only once the object is stored.
func (p *Provider) write(ctx context.Context) {
	d, commits, ticket := p.form()
	if len(commits) == 0 { // their callers have just given up
		return
	}
	err := p.bucket.put(ctx, d.log.key(objectsFolder, d.Seq), d.object)
	if err == nil {
		d.advance(&d.preamble)
		p.install(d.replica, []*header{&d.header})
		p.wrote(d)
		p.answerReads(ticket, nil)
		p.decide(commits, nil)
		return
	}
	// Even Exists proves nothing: a first try may have been stored, deleted, and created again by somebody else.
	p.doubt(d.Seq)
	refreshErr := p.refresh(ctx)
	switch r := p.replica.Load(); {
	case r.at.Seq < d.Seq:
		p.decide(commits, outcome.Restate(failure(err, refreshErr), outcome.MayHaveCommitted))
	case r.lastBy(p.writer) == d.Seq:
		p.decide(commits, nil)
	default:
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, c := range commits {
			c.sent = false
		}
	}
}

// failure explains a PUT whose number the replica has not reached after catching up.
func failure(putErr, refreshErr error) error {
	if seemsAnAnswer(putErr) {
		return cmp.Or[error](ofBucket(refreshErr), outcome.New(outcome.Unavailable, "the bucket refused an object of the log that it does not show: %v", putErr))
	}
	return putErr
}

// seemsAnAnswer reports whether callers would take an error of the bucket for an answer about their records.
func seemsAnAnswer(err error) bool {
	class := outcome.ClassOf(err)
	return class == outcome.Exists || class == outcome.NotFound || class == outcome.Conflict
}

// ofBucket returns an error of the bucket as callers may see it.
func ofBucket(err error) error {
	if seemsAnAnswer(err) {
		return outcome.New(outcome.Unavailable, "the bucket refused a request for the log: %v", err)
	}
	return err
}

// wrote starts what is due after the holder has stored an object.
func (p *Provider) wrote(d *draft) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if d.frame != nil {
		p.framedAt = time.Now()
	}
	p.listenForKnock(d.log)
	if p.trimIsDue(1) {
		signal(p.trimDue)
	}
}

// takeOver makes one try to become the holder. If the bucket fails, so do the commits that are waiting.
func (p *Provider) takeOver(ctx context.Context) {
	p.mu.Lock()
	waiting := slices.Clone(p.commits)
	p.mu.Unlock()
	won, err := p.claim(ctx)
	if err != nil {
		p.decide(waiting, outcome.Restate(ofBucket(err), outcome.KnownNotCommitted))
		p.mu.Lock()
		reads := p.reads.waiting()
		p.mu.Unlock()
		if reads { // commits come first in a round, and more may be waiting already
			_ = p.refresh(ctx)
		}
		return
	}
	p.contend(ctx, won)
}

// claim stores an empty object at the end of the log, which it first creates if need be. It reports false if another process was quicker.
func (p *Provider) claim(ctx context.Context) (won bool, err error) {
	if err := p.prepare(ctx); err != nil {
		return false, err
	}
	r := p.replica.Load()
	h := &header{preamble: preamble{Seq: r.at.Seq + 1, Writer: p.writer, Previous: r.at.Hash}}
	object := h.encode(nil)
	p.doubt(h.Seq)
	p.claimed.Store(true)
	putErr := p.bucket.put(ctx, r.log.key(objectsFolder, h.Seq), object)
	if putErr == nil {
		_, err = p.takeIn(ctx, []*header{h}, p.confirmFloor)
	} else {
		err = p.refresh(ctx)
	}
	if putErr != nil && p.replica.Load().at.Seq < h.Seq {
		err = failure(putErr, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.holds(), err
}

// prepare makes sure that the server keeps the condition of a PUT, that there is
// a log which has not gone back and has no hole, and that the replica is likely to be at its end.
func (p *Provider) prepare(ctx context.Context) error {
	if err := p.probe(ctx); err != nil {
		return err
	}
	if time.Since(p.retryAt) < listenEvery { // a try that follows a lost one is in a race, and must be quick
		return p.findEnd(ctx)
	}
	if p.replica.Load().log == 0 { // another process may have created a log since, and if its ID is missing, a new ID would hide it
		if err := p.refresh(ctx); err != nil {
			return err
		}
	}
	listed, err := p.survey(ctx)
	if err != nil {
		return err
	}
	if err := p.findEnd(ctx); err != nil || listed.rulesOutHole(p.replica.Load()) {
		return err
	}
	if err := p.checkForHole(ctx, p.catchUp); err != nil {
		return err
	}
	return p.findEnd(ctx) // that check may have caught up without confirming the floor
}

// findEnd creates the log if need be, and catches up unless that has just been done.
func (p *Provider) findEnd(ctx context.Context) error {
	if p.replica.Load().log == 0 {
		if err := p.bucket.put(ctx, idKey, p.newLog.text()); err != nil && outcome.ClassOf(err) != outcome.Exists {
			return err
		}
	} else if time.Since(p.caughtUp) < p.bucket.usualLatency() && !p.logGone.Load() {
		return nil
	}
	p.doubt(p.replica.Load().at.Seq + 1) // that is the claim or another's object, and the doubt has the floor confirmed
	if err := p.refresh(ctx); err != nil {
		return err
	}
	if p.replica.Load().log == 0 {
		return outcome.New(outcome.Unavailable, "the bucket does not show %s, which has just been stored", idKey)
	}
	return nil
}
