package wal

import (
	"context"
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// One try of a joint commit is a barrier in each of its members' lanes. It joins them all under one hold of
// Engine.mu, so all lanes have their barriers in the same order, and no two can wait for each other.
//
//	        it is first in every lane,      a group takes it, and
//	        and they are all running        its lanes are committing
//	waiting ─────────────────────────▶ queued ─────────────────────▶ started ──▶ decided
//	   ▲────────────────────────────────┘ a lane has been suspended since
//
// It can be decided from any state, and is then taken out of all its lanes. Nothing behind it is offered offsets before that.
// Any number of barriers whose lanes differ can share a group, beside plain appends. One with no entries needs no group.
//
// A lane keeps no doubt about a barrier. After any failure of one that had started, the lane reads its head
// and raises its epoch. That stops a transaction which is still on its way, and lets the offsets be offered again.
//
// The caller of everything here holds Engine.mu, except where a comment says otherwise.

// joint is one try of a joint commit.
type joint struct {
	e       *Engine
	members []member
	// with is the caller's own conditions and writes. counting is those that leave receipt stored.
	with, counting provider.Txn
	receipt        catalog.Receipt

	queued, started, decided bool
	// err is its outcome once it is decided, which closes done.
	err  error
	done chan struct{}
}

// member is a barrier in one lane.
type member struct {
	w *Writer
	r request
	// head is what the transaction writes. part is the index of its entries in their group, and root where that is.
	head catalog.Head
	part int
	root catalog.RootID
}

func (m *member) hasEntries() bool { return m.r.Offsets > 0 }

// queue returns that of the pipe which is to write the entries, or nil if there are none.
// Any root serves any stream. But a stream of an object profile counts on its entries being in the bucket.
func (j *joint) queue() (q *readyQueue) {
	for i := range j.members {
		m := &j.members[i]
		switch {
		case !m.hasEntries():
		case m.w.head.Profile.UsesLedgers():
			q = &j.e.ledgers.readyQueue
		default:
			return &j.e.objects.readyQueue
		}
	}
	return q
}

// enqueue puts the barrier into its lanes. The first has taken its cost already.
func (j *joint) enqueue() {
	var refusal error
	if j.e.closed {
		refusal = errClosed()
	}
	for i := range j.members {
		w, r := j.members[i].w, &j.members[i].r
		if i > 0 {
			w.take(r.cost)
		}
		w.exclusive = w.exclusive || r.hasExpectedEnd || r.state != nil
		r.traffic = w.traffic()
		j.e.pace.join(r.traffic, r.admittedAt)
		w.pending = append(w.pending, r)
		if err := w.refusal(); err != nil && refusal == nil {
			refusal = w.restate(err, outcome.KnownNotCommitted)
		}
	}
	if refusal != nil {
		j.decide(refusal, nil)
	}
	j.advance()
}

// barrier returns the joint commit that is first in a lane, or nil.
func (l *lane) barrier() *joint {
	if len(l.pending) == 0 {
		return nil
	}
	return l.pending[0].joint
}

func (j *joint) isReady() bool {
	for i := range j.members {
		if w := j.members[i].w; w.state != running || w.barrier() != j {
			return false
		}
	}
	return !j.started && !j.decided
}

// advance queues the barrier if it is ready. It decides nothing, so it can be called in the middle of any change to a lane.
func (j *joint) advance() {
	e := j.e
	if j.queued || !j.isReady() || e.ctx.Err() != nil { // Close ends its lanes
		return
	}
	j.queued = true
	if q := j.queue(); q != nil {
		q.addJoint(j)
	} else {
		e.wg.Go(j.commitAlone)
	}
}

// start takes a queued barrier further, and reports whether it has started.
func (j *joint) start() bool {
	j.queued = false
	if !j.isReady() {
		return false
	}
	for i := range j.members {
		w, r := j.members[i].w, &j.members[i].r
		unexpected := r.hasExpectedEnd && r.expectedEnd != w.head.End
		switch {
		case unexpected && !r.headRead:
			w.suspend(nil) // another writer may have taken the stream and appended
		case unexpected:
			j.decide(w.restate(catalog.OffsetConflict(w.head.End, r.expectedEnd), outcome.KnownNotCommitted), nil)
		case w.head.End+r.Offsets > maxOffset:
			j.decide(w.restate(outcome.Exceeds("the stream's end", int64(w.head.End+r.Offsets), maxOffset), outcome.KnownNotCommitted), nil)
		case r.keys != nil && !j.keysHold(w, r.keys):
		default:
			continue
		}
		return false
	}
	j.started = true
	for i := range j.members {
		m := &j.members[i]
		m.w.offer()
		m.w.state, m.w.grouped = committing, 1
		m.head, m.r.profile = m.w.head, m.w.head.Profile
		j.e.pace.placed(&m.r)
	}
	return true
}

// keysHold reports whether a member's conditions on keys hold. If not, the barrier is decided, or waits for that lane.
func (j *joint) keysHold(w *Writer, c *keyConditions) bool {
	holds, err := w.judgeKeys(c)
	if err != nil {
		j.decide(w.restate(err, outcome.KnownNotCommitted), nil)
	}
	return holds
}

// serveJoints adds queued barriers to g until it is full.
func (q *readyQueue) serveJoints(g *group) {
	queued := q.joints
	q.joints = nil
	for _, j := range queued {
		switch {
		case j.queue() != q: // a profile has changed since it was queued
			j.queued = false
			j.advance()
		case g.size >= q.groupBytes || slices.ContainsFunc(g.joints, j.clashesWith):
			q.joints = append(q.joints, j)
		case j.start():
			g.addJoint(j)
		}
	}
}

// clashesWith reports whether one of two writes a key that the other compares or writes. No batch may have both.
func (j *joint) clashesWith(other *joint) bool {
	shares := func(a, b []provider.KV) bool {
		return slices.ContainsFunc(a, func(x provider.KV) bool {
			return slices.ContainsFunc(b, func(y provider.KV) bool { return x.Key == y.Key })
		})
	}
	return shares(j.with.Then, other.with.If) || shares(j.with.Then, other.with.Then) || shares(j.with.If, other.with.Then)
}

func (g *group) addJoint(j *joint) {
	g.joints = append(g.joints, j)
	appends := g.appends
	for i := range j.members {
		m, r := &j.members[i], &j.members[i].r
		if !m.hasEntries() {
			continue
		}
		m.part = len(g.parts)
		extent := format.Extent{Range: r.attempt.Range, Pos: g.size, Size: int64(len(r.Data)), Payload: r.Payload, Total: r.total, Latest: r.latest, Table: r.Table}
		g.dir.Sections = append(g.dir.Sections, format.Section{Stream: m.w.id, Epoch: m.head.Epoch, Extent: extent})
		g.parts = append(g.parts, part{w: m.w, isJoint: true})
		g.addAppend(r)
	}
	g.extraMembers += g.appends - appends - 1
}

// build adds the transaction to g's batch. It needs no lock, because its lanes are committing.
func (j *joint) build(g *group, now int64) {
	for i := range j.members {
		m := &j.members[i]
		if m.r.state != nil {
			m.head.State = m.r.state
		}
		if !m.hasEntries() {
			g.batch.AddState(&m.head)
			continue
		}
		p := &g.parts[m.part]
		g.addCommit(m.part, &m.head, now)
		p.head, m.root = m.head, g.root.ID()
	}
	g.batch.Join(len(j.members), g.root, provider.Txn{If: slices.Concat(j.with.If, j.counting.If), Then: slices.Concat(j.with.Then, j.counting.Then)})
}

// commitAlone commits a barrier that has no entries. It takes Engine.mu itself.
func (j *joint) commitAlone() {
	e := j.e
	e.mu.Lock()
	e.pace.tick()
	started := j.start()
	e.unlock()
	if !started {
		return
	}
	g := &group{batch: new(catalog.Appends)}
	j.build(g, e.cat.Now())
	ctx, cancel := e.callContext()
	defer cancel()
	err := e.cat.Apply(ctx, g.batch.Txns[0])
	e.mu.Lock()
	defer e.unlock()
	j.decide(err, nil)
}

// finishJoints gives each barrier of a group the result of its transaction.
func (g *group) finishJoints(results []error, t *tally) {
	for i, j := range g.joints {
		j.decide(results[i], nil)
		if outcome.ClassOf(results[i]) == outcome.Conflict {
			t.conflicts++
		}
		for k := range j.members {
			if m := &j.members[k]; m.hasEntries() {
				g.parts[m.part].applied = results[i] == nil
			}
		}
	}
}

// decide gives the barrier its outcome, and takes it out of its lanes. leaving, if it is not nil, is a lane that is failing it, and takes it out itself.
func (j *joint) decide(err error, leaving *Writer) {
	if j.decided {
		return
	}
	if j.started && leaving != nil { // its lane has ended, with the transaction on its way
		err = outcome.Restate(err, outcome.MayHaveCommitted)
	}
	j.decided, j.err = true, err
	pace := &j.e.pace
	pace.tick()
	for i := range j.members {
		w, r := j.members[i].w, &j.members[i].r
		if err == nil {
			pace.committed(r)
		} else {
			pace.leave(r.traffic)
		}
		if w != leaving {
			w.pending = slices.DeleteFunc(w.pending, func(other *request) bool { return other == r })
		}
		w.release(r.cost)
	}
	if err == nil {
		j.countPayload()
	}
	for i := range j.members {
		m := &j.members[i]
		if m.w == leaving {
			continue
		}
		if j.started {
			m.finish(err)
		}
		m.w.schedule(0)
	}
	close(j.done)
}

func (j *joint) countPayload() {
	for i := range j.members {
		r := &j.members[i].r
		j.e.rec.Add(metrics.AppendPayload, r.Payload, metrics.Labels{Profile: r.profile})
	}
}

// finish takes a lane out of the state committing, by the result of its barrier.
func (m *member) finish(err error) {
	w := m.w
	w.state, w.offered, w.grouped = running, 0, 0
	if err == nil {
		w.head = m.head
		w.suspensions, w.failures, w.lastFailure = 0, 0, nil
		if m.hasEntries() {
			w.lastRoot = m.root
		}
		if w.mustReread {
			w.suspend(nil)
		}
		return
	}
	w.mustRaiseEpoch = m.hasEntries() || outcome.Of(err) == outcome.MayHaveCommitted
	if outcome.ClassOf(err) == outcome.Conflict { // as a rule it is the caller's record that is stale, and the lane is well
		err = nil
	}
	w.suspend(err)
}

// await returns the barrier's outcome. If ctx ends first it withdraws the barrier, unless that has started. It takes Engine.mu itself.
func (j *joint) await(ctx context.Context) error {
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
	}
	j.e.mu.Lock()
	defer j.e.unlock()
	if j.started && !j.decided {
		return outcome.Restate(ctx.Err(), outcome.MayHaveCommitted)
	}
	j.decide(outcome.Restate(ctx.Err(), outcome.KnownNotCommitted), nil)
	return j.err
}
