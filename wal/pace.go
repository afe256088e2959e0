package wal

import (
	"slices"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/flow"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// pace measures where the time of appends goes. Engine.mu guards it.
//
// At each moment, each undecided append is waiting for one stage. If it is in a group, that is the stage
// which the group has reached. If not, it is whatever keeps its pipe from forming a group: see [traffic.holdup].
// So appends that queue behind a slow flush are charged to the WAL, and a call that hangs is charged for its time so far.
//
// Who waits for what changes only when a group moves on. So tick is called before each such change, and charges
// the time since the last one. An append that joins in between brings the time of its admission, and so costs no clock and no lock.
type pace struct {
	// clock is the one that dates admissions. A jump of it spoils the figures for one window.
	clock  func() int64
	window flow.Window[figures]
	// now is the time of the last tick, and current the window's slot for that.
	now     int64
	current *figures

	ledgers, objects traffic
	// completing counts the appends that wait for each stage outside a pipe: those of sync profiles that have committed, and those of lagging streams.
	completing byStage
}

type byStage [diagnosis.Collect + 1]int64

// figures is what happened in some span of time.
type figures struct {
	appends flow.Tally
	stages  [diagnosis.Commit + 1]flow.Tally
	// told counts the appends by what their callers were told.
	told struct{ committed, notCommitted, mayHaveCommitted int64 }
	// waited is the nanoseconds that all appends together have waited for each stage.
	waited byStage
}

// traffic is the undecided appends of one pipe.
type traffic struct {
	// The pipe forms no group while it writes maxWriting, or has maxGroups.
	maxWriting, maxGroups int
	groups                []*group

	// appends counts them, from the wait for admission to the decision. late sums how long after the last tick they came.
	appends, late int64
	// movedAt is when an append last left, or came to an empty pipe.
	movedAt int64

	// preparing says that the pipe waits for a ledger or a root to write to.
	preparing bool
	// recovering counts the lanes that are reading their heads, and writeFailed says that the last group was not written.
	recovering  int
	writeFailed bool
}

// phase is how far a group has come.
type phase uint8

const (
	beingWritten phase = iota
	// awaitingCommit is a group that is written, and waits for those before it.
	awaitingCommit
	beingCommitted
	phases
)

// passage is a group's way through its pipe. Engine.mu guards it.
type passage struct {
	traffic *traffic
	phase   phase
	since   int64
}

func (p *pace) init(clock func() int64, oneFlush bool) {
	p.clock, p.now = clock, clock()
	p.window.Init(flow.Short, p.now)
	p.current = p.window.At(p.now)
	p.ledgers = traffic{maxWriting: 1, maxGroups: ledgerGroups(oneFlush)}
	p.objects = traffic{maxWriting: objectsInFlight, maxGroups: objectsInFlight}
}

// traffic returns that of the pipe which the writer's next append takes.
func (w *Writer) traffic() *traffic {
	if w.head.Profile.UsesLedgers() {
		return &w.e.pace.ledgers
	}
	return &w.e.pace.objects
}

// tick brings the figures up to the present.
func (p *pace) tick() {
	now := p.clock()
	elapsed := now - p.now
	p.now, p.current = now, p.window.At(now)
	p.ledgers.charge(&p.current.waited, elapsed)
	p.objects.charge(&p.current.waited, elapsed)
	for stage, n := range p.completing {
		p.current.waited[stage] += n * max(elapsed, 0)
	}
}

func (t *traffic) charge(waited *byStage, elapsed int64) {
	queued := t.appends*elapsed - t.late
	t.late = 0
	if t.appends == 0 || elapsed < 0 {
		return
	}
	holdup, ahead := t.holdup()
	for _, g := range t.groups {
		stage := ahead
		if g.phase == beingWritten {
			stage = diagnosis.WAL
		}
		waited[stage] += int64(g.appends) * elapsed
		queued -= int64(g.appends) * elapsed
	}
	waited[holdup] += max(queued, 0) // a group may still hold appends that have been failed
}

// holdup returns what the appends that are in no group wait for, and what the groups that are written wait for.
func (t *traffic) holdup() (ofQueue, ofWritten diagnosis.Stage) {
	var in [phases]int
	for _, g := range t.groups {
		in[g.phase]++
	}
	ofWritten = diagnosis.WAL
	if in[beingCommitted] > 0 {
		ofWritten = diagnosis.Commit
	}
	switch {
	case t.preparing, in[beingWritten] >= t.maxWriting:
		return diagnosis.WAL, ofWritten
	case len(t.groups) >= t.maxGroups:
		return ofWritten, ofWritten
	case t.recovering > 0 && t.writeFailed:
		return diagnosis.WAL, ofWritten
	case t.recovering > 0:
		return diagnosis.Commit, ofWritten
	}
	return diagnosis.Admit, ofWritten // the pipe is free: it lingers, gathers, or has yet to be given a processor
}

// join counts an append that has been waiting since some time.
func (p *pace) join(t *traffic, since int64) {
	if t.appends == 0 {
		t.movedAt = since
	}
	t.appends++
	t.late += since - p.now
}

// leave is the end of join. It follows a tick.
func (p *pace) leave(t *traffic) {
	t.appends--
	t.movedAt = p.now
}

// placed counts an append that has got its first place in a group. It follows a tick.
func (p *pace) placed(r *request) {
	if !r.placed {
		r.placed = true
		p.current.stages[diagnosis.Admit].Add(time.Duration(p.now-r.calledAt), r.Payload, false)
	}
}

// committed counts an append. It follows a tick. One of a sync profile is timed later, by [Engine.awaitCompletion].
func (p *pace) committed(r *request) {
	p.leave(r.traffic)
	p.current.appends.Count(r.Payload, false)
	if !r.profile.Sync() {
		p.current.appends.Time(time.Duration(p.now - r.calledAt))
	}
}

// tell counts a caller who is given an error.
func (p *pace) tell(o outcome.Outcome) {
	p.tick()
	if o == outcome.KnownNotCommitted {
		p.current.told.notCommitted++
	} else {
		p.current.told.mayHaveCommitted++
	}
}

// formed begins a group's passage. It follows a tick.
func (p *pace) formed(t *traffic, g *group) {
	g.passage = passage{t, beingWritten, p.now}
	t.groups = append(t.groups, g)
}

// endPhase counts a group's write or commit, whichever is under way.
func (p *pace) endPhase(g *group, failed bool) {
	p.tick()
	took := time.Duration(p.now - g.since)
	switch g.phase {
	case beingWritten:
		p.current.stages[diagnosis.WAL].Add(took, int64(len(g.frame)), failed)
		g.traffic.writeFailed = failed
	case beingCommitted:
		p.current.stages[diagnosis.Commit].Add(took, g.payload, failed)
	default:
	}
	g.since = p.now
}

// finished ends a group's passage.
func (p *pace) finished(g *group, failed bool) {
	p.endPhase(g, failed)
	if g.phase == beingWritten && !failed { // one flush has committed it too
		p.current.stages[diagnosis.Commit].Count(g.payload, false)
	}
	g.traffic.groups = slices.DeleteFunc(g.traffic.groups, func(other *group) bool { return other == g })
}

// The methods of Engine below take Engine.mu themselves.

// advance moves a group on to its next phase.
func (e *Engine) advance(g *group, next phase) {
	e.mu.Lock()
	defer e.unlock()
	e.pace.endPhase(g, g.err != nil)
	g.phase = next
}

// dropGroup ends the passage of a group that has nothing to commit.
func (e *Engine) dropGroup(g *group) {
	e.mu.Lock()
	defer e.unlock()
	e.pace.finished(g, g.err != nil)
}

// setPreparing says whether a pipe waits for something to write to.
func (e *Engine) setPreparing(t *traffic, preparing bool) {
	e.mu.Lock()
	defer e.unlock()
	e.pace.tick()
	t.preparing = preparing
}

// recovered says that a lane's recovery has ended.
func (e *Engine) recovered(t *traffic) {
	e.mu.Lock()
	defer e.unlock()
	e.pace.tick()
	t.recovering--
}

// awaitCompletion charges the time until done is called to the last step of a sync profile.
func (e *Engine) awaitCompletion(r *request) (done func()) {
	stage := diagnosis.Commit // an index page is one more write of the metadata
	if r.profile == stream.LedgerSyncObject {
		stage = diagnosis.Materialize
	}
	p := &e.pace
	e.mu.Lock()
	defer e.unlock()
	if r.completed { // a future can be waited for again
		return func() {}
	}
	r.completed = true
	p.tick()
	p.completing[stage]++
	return func() {
		e.mu.Lock()
		defer e.unlock()
		p.tick()
		p.completing[stage]--
		p.current.appends.Time(time.Duration(p.now - r.calledAt))
	}
}
