package wal

import (
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/metrics"
)

const (
	// maxPartBlocks keeps a commit's block table within a metadata value.
	maxPartBlocks = 2048
	// maxLinks is how many appends' traces a group's span is tied to.
	maxLinks = 16
	// directoryBytesPerLane is about what each lane adds to a frame's directory.
	directoryBytesPerLane = 96
	// copyLockedBytes is how much of a frame is copied under Engine.mu. The rest is worth taking that lock once more.
	copyLockedBytes = 128 << 10
)

// group is the unit of group commit: one write to the primary WAL, and one batch of
// transactions. The goroutine that is writing or committing it owns it.
type group struct {
	// frame is what is written: the appends of each lane in turn, and then dir, which says whose they are.
	frame []byte
	dir   format.Directory
	// While the group is being formed, size is that of all its appends. Those in loans are not in frame yet.
	size  int64
	loans []loan
	// parts has one element for each of dir's sections.
	parts []part
	// joints are the joint commits among them. Their parts are extraMembers more than they.
	joints       []*joint
	extraMembers int
	// tables is the memory of the sections' block tables.
	tables []byte

	// appends counts those in the group, oldest is when the first was admitted, and traced holds the spans of some.
	appends int
	oldest  int64
	traced  []metrics.Span
	span    metrics.Span
	payload int64
	passage

	// After the write, either root and base say where the frame is, or err says why it is not there.
	root *catalog.Root
	base int64
	err  error

	// batch has a transaction for each part that is sent, in the order of the parts, and then one for each joint commit.
	batch *catalog.Appends
}

// part is one lane's share of a group.
type part struct {
	w *Writer
	// round is the lane's at the time when the group was formed.
	round uint64
	// state is the caller state of the last of its appends that has any.
	state []byte

	// isJoint says that it is of a joint commit, which has one transaction for all its parts.
	isJoint bool

	// sent says that a transaction is built for it, which writes head and commit. applied says that this succeeded.
	sent, applied bool
	head          catalog.Head
	commit        catalog.Commit
}

// loan is the bytes of an append, which are read outside Engine.mu. The append may be decided meanwhile.
type loan struct {
	from *request
	data []byte
}

// reset empties g for another use. It keeps g's memory, unless one huge append has inflated that.
func (g *group) reset(q *readyQueue) {
	if cap(g.frame) > 4*int(q.groupBytes) {
		*g = group{}
	}
	clear(g.parts)
	*g = group{
		frame: g.frame[:0], tables: g.tables[:0], parts: g.parts[:0], loans: g.loans[:0], batch: g.batch,
		dir: format.Directory{Store: q.e.cat.Store, Sections: g.dir.Sections[:0]},
	}
}

// form fills g from the ready lanes, and reports whether it holds anything. forLedger says which pipe is asking.
func (q *readyQueue) form(g *group, forLedger bool) bool {
	g.reset(q)
	q.e.mu.Lock()
	q.e.pace.tick()
	q.serve(g, forLedger)
	if len(g.parts) > 0 {
		q.e.pace.formed(q.traffic, g)
	}
	q.e.unlock()
	if len(g.parts) == 0 {
		return false
	}
	if len(g.loans) > 0 {
		g.copyLoans(q.e)
	}
	g.frame = g.dir.AppendTo(g.frame)
	g.span = q.e.rec.Shared("headwater.append.group", g.traced)
	return true
}

// copyLoans puts the rest of the appends into the frame, and gives their bytes back.
func (g *group) copyLoans(e *Engine) {
	g.frame = slices.Grow(g.frame, int(g.size)-len(g.frame)+g.directoryBytes())
	for _, l := range g.loans {
		g.frame = append(g.frame, l.data...)
	}
	e.mu.Lock()
	for _, l := range g.loans {
		l.from.lent--
	}
	e.unlock()
	clear(g.loans)
}

func (g *group) directoryBytes() int { return len(g.tables) + directoryBytesPerLane*len(g.parts) }

// serve takes lanes from the front of the queue until g is full. The caller holds Engine.mu.
func (q *readyQueue) serve(g *group, forLedger bool) {
	g.frame = slices.Grow(g.frame, int(min(q.bytes+directoryBytesPerLane*int64(len(q.ready)), copyLockedBytes)))
	if q.jointsFirst {
		q.serveJoints(g)
	}
	var served int
	var unfinished []*Writer
	for ; served < len(q.ready) && g.size < q.groupBytes; served++ {
		w := q.ready[served]
		w.queued = false
		if w.recovering() {
			continue // it is scheduled again when it resumes
		}
		if w.head.Profile.UsesLedgers() != forLedger { // its profile has changed since it was queued
			unfinished = append(unfinished, w)
			continue
		}
		if more := g.addPart(w, q.groupBytes); more {
			unfinished = append(unfinished, w)
		}
	}

	if !q.jointsFirst {
		q.serveJoints(g)
	}
	q.jointsFirst = !q.jointsFirst && len(q.joints) > 0

	left := q.bytes - g.size
	q.ready = slices.Delete(q.ready, 0, served)
	q.bytes, q.appends = 0, 0
	for _, w := range unfinished { // they go to the back, so that a busy lane starves no other
		w.schedule(0)
	}
	if !q.isEmpty() {
		q.bytes = max(left, 0)
		q.signal()
	}
}

// addPart adds a lane's next appends to g, and offers offsets to those that have none.
// It reports whether some appends were left out for lack of room.
func (g *group) addPart(w *Writer, limit int64) (more bool) {
	section := format.Section{Stream: w.id, Epoch: w.head.Epoch, Extent: format.Extent{Pos: g.size}}
	tableStart := len(g.tables)
	var blocks int
	var state []byte
	for w.grouped < len(w.pending) {
		r := w.pending[w.grouped]
		if j := w.barrier(); j != nil {
			j.advance()
			break
		}
		if r.joint != nil {
			break
		}
		if g.size >= limit || blocks+r.Blocks > maxPartBlocks {
			more = true
			break
		}
		if w.grouped == w.offered {
			result := w.offer()
			if result == offerRefused {
				continue
			}
			if result == offerDeferred {
				break
			}
		}
		if blocks == 0 {
			section.Start = r.attempt.Range.Start
		}
		section.End, section.Total, section.Latest = r.attempt.Range.End, r.total, r.latest
		section.Payload += r.Payload
		blocks += r.Blocks
		if r.state != nil {
			state = r.state
		}
		g.addAppend(r)
		w.e.pace.placed(r)
		w.grouped++
	}
	if blocks > 0 {
		section.Size = g.size - section.Pos
		section.Table = g.tables[tableStart:]
		g.dir.Sections = append(g.dir.Sections, section)
		g.parts = append(g.parts, part{w: w, round: w.round, state: state})
	}
	return more
}

func (g *group) addAppend(r *request) {
	g.size += int64(len(r.Data))
	if g.size <= copyLockedBytes {
		g.frame = append(g.frame, r.Data...)
	} else {
		g.loans = append(g.loans, loan{r, r.Data})
		r.lent++
	}
	g.tables = append(g.tables, r.Table...)
	if g.appends == 0 || r.admittedAt < g.oldest {
		g.oldest = r.admittedAt
	}
	g.appends++
	g.payload += r.Payload
	if r.span.Recording() && len(g.traced) < maxLinks {
		g.traced = append(g.traced, r.span)
	}
}
