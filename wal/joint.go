package wal

import (
	"context"
	"slices"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/nest"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// A joint commit appends to several streams, and changes other records, with one transaction. This file has its
// caller's side, which makes tries until one commits or none can. barrier.go has one try's way through the lanes.
//
// A try that has been written and has failed is over. Its lanes raise their epochs, and the next try gets new offsets.
// It is made only after proof that the last one cannot apply, and only while the caller's own conditions still hold.
//
// No lane is asked whether a try has committed, because its stream may have been taken or deleted since. The
// transaction also raises the count in a receipt, which is a record of the engine's own. That settles it: see [catalog.Receipt].

const (
	// maxJointRaces bounds the tries that lose to a takeover, a Settle or GC.
	maxJointRaces = 20
	// maxReceipts bounds those that are kept for later commits.
	maxReceipts = 1024
	// receiptLife is how long one is kept unused. GC counts from a receipt's last write, so
	// the time in which an attempt that has not committed can be settled is shorter by up to this much.
	receiptLife = 10 * time.Minute
)

type jointMember = wiring.Member[*Writer]

func needsWrap(m jointMember) bool { return m.Writer != nil && m.Writer.wrap != nil && !m.Wrapped }

// Commit appends each member's batch and applies with, all or nothing. It is the engine of a store's Commit, which builds
// with from cursors and records. If a condition of with fails, the error is class Conflict. The batches go through their writers' wrappers.
func (e wired) Commit(ctx context.Context, members []jointMember, with provider.Txn) (stream.JointResult, error) {
	if !slices.ContainsFunc(members, needsWrap) {
		return e.commitJointly(ctx, members, with)
	}
	members = slices.Clone(members)
	batches := make([]stream.Batch, len(members))
	for i := range members {
		batches[i] = members[i].Batch
	}
	wrap := func(i int, next nest.Append) nest.Append {
		if m := members[i]; needsWrap(m) {
			return m.Writer.wrap(next).AppendBatch
		}
		return nil
	}
	return nest.Through(ctx, batches, wrap, func(ctx context.Context, batches []stream.Batch) (stream.JointResult, error) {
		for i := range members {
			members[i].Batch = batches[i]
		}
		return e.commitJointly(ctx, members, with)
	})
}

// commitState commits a batch that has no entries. It has no offsets to be settled by, so it takes a receipt.
func (w *Writer) commitState(ctx context.Context, batch stream.Batch) (stream.Result, error) {
	joint, err := w.e.commitJointly(ctx, []jointMember{{Writer: w, Batch: batch}}, provider.Txn{})
	result := stream.Result{Attempt: joint.Attempt}
	if joint.Ranges != nil {
		result.Range = joint.Ranges[0]
	}
	return result, outcome.About(err, w.name)
}

// jointCall is one call of Commit.
type jointCall struct {
	e       *Engine
	members []jointMember
	with    provider.Txn
	// sizes bound the members' batches when encoded. requests has them encoded, once they have first been admitted.
	sizes    []int64
	requests []request
	span     metrics.Span
}

func (e *Engine) commitJointly(ctx context.Context, members []jointMember, with provider.Txn) (result stream.JointResult, err error) {
	c := jointCall{e: e, members: members, with: with}
	ctx, c.span = e.rec.Span(ctx, "headwater.commit", "")
	defer func() { c.finish(err) }()
	if err := c.check(); err != nil {
		return result, err
	}
	for races, failures := 0, 0; ; {
		j, err := c.try(ctx)
		switch told := outcome.Of(err); {
		case told == outcome.KnownCommitted:
			return c.complete(ctx, j)
		case told == outcome.MayHaveCommitted:
			return stream.JointResult{Attempt: j.receipt.Attempt()}, err
		case j == nil || !j.started: // it was refused
			return result, err
		case outcome.ClassOf(err) == outcome.Conflict:
			races++
			if stale := c.checkConditions(ctx); stale != nil {
				return result, stale
			}
		case worthRetrying(err):
			failures++
		default:
			return result, err
		}
		if races == maxJointRaces || failures == maxFailures || !wait.Sleep(ctx, wait.Backoff(races+3*failures)) {
			return result, err
		}
	}
}

// finish counts the call as one append.
func (c *jointCall) finish(err error) {
	e := c.e
	c.span.End(err)
	e.rec.Add(metrics.Appends, 1, metrics.Labels{Outcome: outcome.Of(err), Class: outcome.ClassOf(err)})
	e.mu.Lock()
	defer e.unlock()
	if outcome.Of(err) == outcome.KnownCommitted {
		e.pace.current.told.committed++
	} else {
		e.pace.tell(outcome.Of(err))
	}
}

// check refuses what no waiting would let in.
func (c *jointCall) check() error {
	batches := make([]stream.Batch, len(c.members))
	for i, m := range c.members {
		switch {
		case m.Writer == nil || m.Writer.e != c.e:
			return outcome.New(outcome.Invalid, "a writer is nil, or of another store")
		case slices.ContainsFunc(c.members[:min(i, stream.MaxJointStreams)], func(other jointMember) bool { return other.Writer.id == m.Writer.id }):
			return m.Writer.restate(outcome.New(outcome.Invalid, "it is in the commit twice"), outcome.KnownNotCommitted)
		}
		batches[i] = m.Batch
	}
	var err error
	c.sizes, err = c.e.opts.measureJoint(batches, c.with)
	return err
}

// checkConditions follows a conflict, which does not say which condition failed. It returns nil if the caller's own all hold.
// Their records never have the same bytes twice, so another try is of no use if one does not.
func (c *jointCall) checkConditions(ctx context.Context) error {
	if len(c.with.If) == 0 {
		return nil
	}
	changed, err := c.e.cat.Changed(ctx, c.with.If)
	if changed >= 0 {
		return outcome.New(outcome.Conflict, "a record or a cursor is no longer as it was")
	}
	return err
}

// try returns the outcome of one try, which it settles if need be. The joint is nil if the try was not admitted.
func (c *jointCall) try(ctx context.Context) (*joint, error) {
	e := c.e
	// The conditions are needed until the try has started or is decided, and await waits for one of those.
	keys := make([]*keyConditions, len(c.members))
	defer func() {
		for i, m := range c.members {
			m.Writer.dropKeys(keys[i])
		}
	}()
	for i, m := range c.members {
		var err error
		keys[i], err = m.Writer.prepareKeys(ctx, m.Batch.ExpectedKeys)
		if err != nil {
			return nil, c.refused(m.Writer, err)
		}
	}
	before, err := e.takeReceipt(ctx)
	if err != nil {
		return nil, err
	}
	j := &joint{e: e, with: c.with, done: make(chan struct{})}
	j.receipt = before.Next(&j.counting, e.cat.Now())
	if err := c.submit(ctx, j, keys); err != nil {
		e.keepReceipt(before)
		return nil, err
	}
	err = j.await(ctx)
	switch told := outcome.Of(err); {
	case told == outcome.KnownCommitted:
		e.keepReceipt(j.receipt)
	case told == outcome.MayHaveCommitted:
		err = e.settleTry(ctx, j, err)
	case outcome.ClassOf(err) != outcome.Conflict || e.isCurrent(ctx, &before):
		e.keepReceipt(before) // nobody was given the attempt, and its transaction cannot apply
	default:
		e.dropReceipts()
	}
	return j, err
}

// settleTry finds out whether a try has committed. It returns doubt if it cannot.
func (e *Engine) settleTry(ctx context.Context, j *joint, doubt error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	for tries := 0; e.ctx.Err() == nil && wait.Sleep(ctx, wait.Backoff(tries)); tries++ {
		call, cancel := context.WithTimeout(ctx, e.opts.RequestTimeout)
		committed, err := e.cat.SettleJoint(call, j.receipt.Attempt())
		cancel()
		switch {
		case err == nil && committed:
			e.mu.Lock()
			j.countPayload()
			e.unlock()
			return nil
		case err == nil:
			return outcome.Wrap(outcome.Aborted, doubt, "the commit was given up before it applied")
		case !worthRetrying(err):
			return doubt
		}
	}
	return doubt
}

// submit admits the batches, and has a try join their lanes.
func (c *jointCall) submit(ctx context.Context, j *joint, keys []*keyConditions) error {
	e := c.e
	costs, waited, err := c.admit(ctx)
	if err != nil {
		return err
	}
	now := e.cat.Now()
	if c.requests == nil {
		c.encode(now)
	}
	j.members = make([]member, len(c.members))
	for i := range j.members {
		m := &j.members[i]
		m.w, m.r = c.members[i].Writer, c.requests[i]
		m.r.keys = keys[i]
		m.r.joint, m.r.cost, m.r.calledAt, m.r.admittedAt = j, costs[i], now, now
	}

	_, hasDeadline := ctx.Deadline()
	e.mu.Lock()
	leads := !hasDeadline && j.queue() == &e.ledgers.readyQueue && e.ledgers.tryLead()
	j.enqueue()
	if waited {
		j.members[0].w.passTurn()
	}
	e.unlock()
	if leads {
		e.ledgers.lead()
	}
	return nil
}

// admit takes the members' costs from the buffer. Only the first member waits, and for all the bytes, because
// commits that each held a part of the buffer could wait for one another. If it has waited, the caller must pass its turn.
func (c *jointCall) admit(ctx context.Context) (costs []int64, waited bool, err error) {
	e := c.e
	if len(c.members) == 0 {
		return nil, false, nil
	}
	costs = slices.Repeat([]int64{requestCost}, len(c.members))
	e.mu.Lock()
	for i, m := range c.members {
		costs[0] += c.sizes[i] + int64(len(m.Batch.State))
		if i > 0 && err == nil {
			err = c.refused(m.Writer, m.Writer.gate(ctx))
		}
	}
	e.unlock()
	if err != nil {
		return nil, false, err
	}
	first := c.members[0].Writer
	waited, err = first.admit(ctx, &request{cost: costs[0]})
	return costs, waited, c.refused(first, err)
}

// refused counts a member's refusal, and names its stream. It passes nil on.
func (c *jointCall) refused(w *Writer, err error) error {
	if err == nil {
		return nil
	}
	err = w.restate(err, outcome.KnownNotCommitted)
	c.e.rec.Add(metrics.Refusals, 1, metrics.Labels{Class: outcome.ClassOf(err)})
	c.e.blame(w.name, err)
	return err
}

func (c *jointCall) encode(now int64) {
	c.requests = make([]request, len(c.members))
	for i := range c.requests {
		c.requests[i].span = c.span
		c.requests[i].fill(&c.members[i].Batch, c.sizes[i], now)
	}
}

// complete takes a try that has committed through the last step of its sync profiles.
func (c *jointCall) complete(ctx context.Context, j *joint) (stream.JointResult, error) {
	result := stream.JointResult{Attempt: j.receipt.Attempt(), Ranges: make([]stream.Range, len(j.members))}
	var err error
	for i := range j.members {
		m := &j.members[i]
		result.Ranges[i] = m.r.attempt.Range
		if err == nil && m.r.profile.Sync() && m.hasEntries() {
			done := c.e.awaitCompletion(&m.r)
			_, err = c.e.complete(ctx, m.r.attempt, m.r.profile)
			done()
			err = outcome.About(err, m.w.name)
		}
	}
	return result, err
}

// takeReceipt returns one that no other commit is using.
func (e *Engine) takeReceipt(ctx context.Context) (catalog.Receipt, error) {
	oldest := e.cat.Now() - int64(receiptLife)
	e.mu.Lock()
	for len(e.receipts) > 0 && e.receipts[len(e.receipts)-1].Used < oldest {
		e.receipts = e.receipts[:len(e.receipts)-1]
	}
	closed, last := e.closed, len(e.receipts)-1
	var receipt catalog.Receipt
	if last >= 0 {
		receipt, e.receipts = e.receipts[last], e.receipts[:last]
	}
	e.unlock()
	switch {
	case closed:
		return receipt, errClosed()
	case last >= 0:
		return receipt, nil
	}
	ctx, cancel := context.WithTimeout(ctx, e.opts.RequestTimeout)
	defer cancel()
	return e.cat.NewReceipt(ctx)
}

func (e *Engine) keepReceipt(receipt catalog.Receipt) {
	e.mu.Lock()
	defer e.unlock()
	if len(e.receipts) < maxReceipts {
		e.receipts = append(e.receipts, receipt)
	}
}

// dropReceipts follows the loss of one. The others may be gone too, and each would cost some commit a try.
func (e *Engine) dropReceipts() {
	e.mu.Lock()
	defer e.unlock()
	e.receipts = nil
}

// isCurrent reports whether a receipt is known to be stored as it is. GC removes one that has long been unused.
func (e *Engine) isCurrent(ctx context.Context, receipt *catalog.Receipt) bool {
	changed, err := e.cat.Changed(ctx, []provider.KV{receipt.KV})
	return err == nil && changed < 0
}
