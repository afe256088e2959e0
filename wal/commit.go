package wal

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Committing a group takes one batch of transactions, one for each stream in it. Each transaction requires that
//
//   - the stream's head is the one that its lane knows,
//   - there is no yield record, which asks the writer to stand still (see recovery.go), and
//   - the root's record is as it was when the root was reserved, so GC has not begun to delete the root.
//
// It writes the new head, a commit record that says where the entries are, and a ref, which tells GC that the stream needs the root.
//
// The transactions are independent, so some may apply and others not. A pipe commits its groups one after
// another, in the order in which they were formed. So a lane has at most one transaction in flight, and
// that one is built on the result of the one before.

// commit sends the transactions of a group whose frame has been written. If the write failed, it tells the lanes that.
// An embedded store's ledgers take a shorter way: see ledgerPipe.writeAndCommit.
// It reports whether GC has taken the root, which must then be written to no more.
func (e *Engine) commit(g *group) (rootLost bool) {
	e.buildTransactions(g)
	if len(g.batch.Txns) == 0 {
		e.dropGroup(g)
		e.releaseObject(g)
		g.span.End(g.err)
		return false
	}
	e.advance(g, beingCommitted)
	ctx, cancel := e.callContext()
	defer cancel()
	start := e.rec.Start()
	results := e.cat.Commit(g.span.Into(ctx), g.batch.Txns)
	e.rec.Since(metrics.CommitDuration, start, metrics.Labels{})
	e.releaseObject(g)
	return e.finish(g, results)
}

// buildTransactions fills g.batch, and makes its lanes committing. If the group was not written, it tells its lanes so instead.
func (e *Engine) buildTransactions(g *group) {
	e.mu.Lock()
	for i := range g.parts {
		p := &g.parts[i]
		switch {
		case p.isJoint:
		case p.round != p.w.round: // the lane has been suspended since, and writes these appends again
		case g.err != nil:
			p.w.groupFailed(g.err)
		default:
			p.w.state = committing
			p.sent = true
			p.head = p.w.head
		}
	}
	if g.err != nil {
		for _, j := range g.joints {
			j.decide(outcome.Restate(g.err, outcome.KnownNotCommitted), nil)
		}
		g.joints = nil
	}
	e.unlock()

	// While a lane is committing nothing else touches its keys, so this needs no lock.
	if g.batch == nil {
		g.batch = new(catalog.Appends)
	}
	g.batch.Reset(len(g.parts), len(g.tables))
	now := e.cat.Now()
	for i := range g.parts {
		p := &g.parts[i]
		if !p.sent {
			continue
		}
		if p.state != nil {
			p.head.State = p.state
		}
		g.addCommit(i, &p.head, now)
	}
	for _, j := range g.joints {
		j.build(g, now)
	}
}

// addCommit adds the transaction of one part to the batch, and makes head the one that it writes.
func (g *group) addCommit(part int, head *catalog.Head, now int64) {
	p := &g.parts[part]
	p.commit.Source = catalog.Source{Extent: g.dir.Sections[part].Extent, Root: g.root.ID(), Written: now}
	p.commit.Pos += g.base
	g.batch.Add(&p.w.keys, head, g.root, &p.commit)
}

// releaseObject leaves a group's WAL object to GC. It comes before the group's callers are woken, so that
// one who goes on to trim and collect does not find the object still leased. A ledger is held for later groups.
func (e *Engine) releaseObject(g *group) {
	if g.root != nil && g.root.ID().Kind() == catalog.Object {
		e.lease.Release(g.root.ID())
	}
}

// tally sums a group's results, so that each instrument is added to once.
type tally struct {
	// appends and payload are what has committed, by profile.
	appends, payload [stream.ObjectSync + 1]int64
	conflicts        int64
}

// finish hands each lane the result of its transaction. It reports whether GC has taken the root.
func (e *Engine) finish(g *group, results []error) (rootLost bool) {
	g.span.End(cmp.Or(results...))
	var t tally
	failed := slices.ContainsFunc(results, func(err error) bool { return err != nil && outcome.ClassOf(err) != outcome.Conflict })
	e.mu.Lock()
	e.pace.finished(g, failed)
	for i := range g.parts {
		if p := &g.parts[i]; p.sent {
			p.finish(results[0], &t)
			results = results[1:]
		}
	}
	g.finishJoints(results, &t)
	e.count(g, &t) // before unlock wakes the callers, so that an append which has returned has been counted
	e.unlock()

	for i := range g.parts {
		if p, s := &g.parts[i], &g.dir.Sections[i]; p.applied {
			e.tellCommit(stream.Commit{
				Stream: s.Stream, Name: p.w.name, Profile: p.head.Profile, Range: s.Range,
				Bytes: s.Payload, Total: s.Total, Data: g.frame[s.Pos:][:s.Size],
			})
		}
	}
	// A conflict does not say which condition failed, and it may have been the one on the root.
	if t.conflicts > 0 {
		rootLost, _ = e.anyLost(*g.root) // after an error, the next conflict asks again
	}
	return rootLost
}

// finish takes a lane out of the state committing, by the result of its transaction. The caller holds Engine.mu.
func (p *part) finish(err error, t *tally) {
	w := p.w
	if w.state == committing {
		w.state = running
	}
	switch {
	case err == nil:
		p.applied = true
		w.head, w.lastRoot = p.head, p.commit.Root
		w.inDoubt = 0 // the head has changed, so no earlier transaction can apply
		t.appends[p.head.Profile] += w.committed(p.head.End)
		t.payload[p.head.Profile] += p.commit.Payload
		if w.mustReread {
			w.suspend(nil)
		}
		if !w.queued || w.barrier() != nil {
			w.schedule(0)
		}
	case outcome.Of(err) != outcome.KnownNotCommitted:
		// The reply was lost. The transaction may have applied, or may still.
		w.inDoubt = max(w.inDoubt, p.head.End)
		w.suspend(err)
	case outcome.ClassOf(err) == outcome.Conflict:
		// Somebody else has acted, or an earlier transaction of our own has applied after all. Neither is a failure of the group.
		t.conflicts++
		w.suspend(err)
	default:
		w.groupFailed(err)
	}
}

func (e *Engine) count(g *group, t *tally) {
	if e.rec.Metering() && slices.Max(t.appends[:]) > 0 {
		took := time.Duration(max(e.cat.Now()-g.oldest, 0))
		e.rec.Record(metrics.AppendDuration, took.Seconds(), metrics.Labels{Kind: g.root.ID().Kind()})
	}
	for profile := range t.appends {
		e.countCommitted(stream.Profile(profile), t.appends[profile], t.payload[profile])
	}
	e.rec.Add(metrics.CommitConflicts, t.conflicts, metrics.Labels{})
}

// anyLost reports whether GC has taken one of some roots, as it may while the engine's lease has lapsed.
func (e *Engine) anyLost(roots ...catalog.Root) (bool, error) {
	ctx, cancel := e.callContext()
	defer cancel()
	ids := make([]catalog.RootID, len(roots))
	for i := range roots {
		ids[i] = roots[i].ID()
	}
	stored, err := e.cat.Roots(ctx, ids...)
	if err != nil {
		return false, err
	}
	sameRecord := func(a, b catalog.Root) bool { return bytes.Equal(a.KV.Value, b.KV.Value) }
	return !slices.EqualFunc(stored, roots, sameRecord), nil
}
