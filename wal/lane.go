package wal

import (
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// laneState is what a lane is doing.
//
//	          its transaction is built
//	┌─────────┐ ───────────────▶ ┌────────────┐
//	│ running │                  │ committing │
//	└─────────┘ ◀─────────────── └────────────┘
//	   ▲   │       it applied          │
//	   │   │ a write failed, or the    │ any other result, or
//	   │   ▼ head may have changed     │ mustReread is set
//	   │ ┌───────────┐ ◀───────────────┘
//	   ├─│ suspended │──────────────┐
//	   │ └───────────┘              │ recovery finds no space, or fails maxFailures
//	   │ resume                     ▼ times in a row with an error that is not transient
//	   │                       ┌─────────┐
//	   └───────────────────────│ stalled │
//	                           └─────────┘
//
// A lane resumes once the head that it has read is still its own, and nextStep has nothing left to do.
// The arrow from committing to suspended is two assignments under one hold of the lock: part.finish
// sets running, and then calls suspend. A transient failure of recovery leaves the state as it is.
//
// From any state a lane can come to ended, which is final. Recovery ends it if the stream has been
// taken, sealed or deleted, or the metadata has gone back or stopped. Close ends it too.
type laneState uint8

const (
	// running lanes put their appends into groups. Some of those groups may be being written.
	running laneState = iota
	// A committing lane has one transaction in flight. It may put more appends into groups meanwhile.
	committing
	// A suspended lane does not trust its head. It enters no group until a goroutine has recovered it. Its appends wait.
	suspended
	// A stalled lane is a suspended one that may not recover soon. Recovery goes on, but new appends are refused.
	stalled
	ended
)

// maxFailures is how many times in a row something may fail before the appends that wait for it fail too.
const maxFailures = 3

// lane is one stream's appends between admission and their outcome. Engine.mu guards it.
// A Writer embeds its lane. The Writer's methods in this file and in pending.go work on it, and do no I/O.
type lane struct {
	state laneState
	// cause is why the lane has stalled or ended, and what its appends are refused with. In the other states it is nil.
	cause error
	// mustReread says that suspend was called while the lane was committing or recovering.
	// The lane reads its head once more when that has finished.
	mustReread bool

	// head is the latest that is known to be stored. Every transaction is conditional on it.
	head catalog.Head
	// keys caches the metadata keys that each of the lane's transactions uses.
	keys catalog.AppendKeys
	// lastRoot is that of the lane's last acknowledged commit, or 0. If the head vanishes, this root tells a deletion from a rollback.
	lastRoot catalog.RootID

	// pending is the undecided appends, in order. Always grouped <= offered <= len(pending):
	//
	//	pending[:grouped]         are in groups that are being written or committed
	//	pending[grouped:offered]  have offsets, and wait to be written again after a suspension
	//	pending[offered:]         have no offsets yet, and so can still be withdrawn
	//
	// The offsets are contiguous, and begin at head.End.
	pending          []*request
	grouped, offered int
	// queued says that the lane is in a ready queue.
	queued bool
	// round rises at each suspension, and when the lane ends. A group's part from an earlier round is not committed.
	round uint64

	// inDoubt is the highest end that a transaction of unknown result could still commit, or 0.
	// Each such transaction is conditional on head, so the doubt passes when the stored head changes.
	inDoubt stream.Offset
	// mustRaiseEpoch says that offsets have been taken back, or are to be. Recovery raises the epoch before the lane runs again.
	mustRaiseEpoch bool

	// recent is nil unless an append with conditions on keys is under way. lookingUp says that a goroutine is renewing their lookups.
	recent    *recentKeys
	lookingUp bool

	// pipelineErr is set from the failure of a pipelined append until Resume. It is independent of the state.
	pipelineErr error

	// Since the last commit: suspensions counts those that an error caused, and sets the backoff.
	// failures counts the calls of groupFailed, so neither lost replies nor conflicts. lastFailure is the latest error of any kind.
	suspensions, failures int
	lastFailure           error
}

// recovering reports whether a goroutine is reading the lane's head.
func (l *lane) recovering() bool { return l.state == suspended || l.state == stalled }

// schedule puts the lane in its profile's ready queue, if it has something for a group. bytes is how much has just joined it.
func (w *Writer) schedule(bytes int64) {
	if j := w.barrier(); j != nil {
		j.advance()
		return
	}
	if w.recovering() || w.grouped == len(w.pending) {
		return
	}
	if w.head.Profile.UsesLedgers() {
		w.e.ledgers.add(w, bytes)
	} else {
		w.e.objects.add(w, bytes)
	}
}

// groupFailed handles a group that certainly did not commit, because of an error. The lane
// tries the same appends again, unless it has done so too often or the error will not pass.
func (w *Writer) groupFailed(cause error) {
	w.failures++
	if w.failures >= maxFailures || !worthRetrying(cause) {
		w.giveUpOffered(cause)
	}
	w.suspend(cause)
}

// giveUpOffered fails the appends that have offsets. If any is in doubt, it leaves that to enterEpoch.
func (w *Writer) giveUpOffered(cause error) {
	if w.offered > 0 {
		w.mustRaiseEpoch = true // other appends will get these offsets
	}
	if w.inDoubt != 0 {
		// An earlier transaction could still commit them. Only the raise rules that out, so recovery fails them after it.
		return
	}
	w.takeBack(cause, func(*request) bool { return true })
	w.failures, w.suspensions = 0, 0
}

// suspend stops the lane until its head has been read. cause is nil if nothing has failed, and the head has merely changed.
func (w *Writer) suspend(cause error) {
	e := w.e
	if cause != nil {
		w.lastFailure = cause
	}
	switch w.state {
	case ended:
		return
	case committing, suspended, stalled:
		// Whoever is already working on the lane will read the head when it has finished.
		w.mustReread = true
		return
	}
	w.mustReread = false
	if e.ctx.Err() != nil { // no goroutine may be started any more
		w.end(errClosed())
		return
	}

	// The groups that are being written will not be committed. Their appends keep their offsets, and are written again.
	w.state = suspended
	w.round++
	w.grouped = 0
	e.rec.Add(metrics.Suspensions, 1, metrics.Labels{Profile: w.head.Profile, Class: outcome.ClassOf(cause)})
	tries := 0
	if cause != nil {
		tries = w.suspensions
		w.suspensions++
	}
	traffic := w.traffic()
	e.pace.tick()
	traffic.recovering++
	e.wg.Go(func() {
		w.runRecovery(tries)
		e.recovered(traffic)
	})
}

// stall fails all of a recovering lane's appends, for a cause that they should not wait out. Those in doubt are MayHaveCommitted.
func (w *Writer) stall(cause error) {
	w.state, w.cause = stalled, cause
	if w.offered > 0 {
		w.mustRaiseEpoch = true
	}
	if slices.ContainsFunc(w.pending, func(r *request) bool { return r.pipelined }) {
		w.breakPipeline(cause)
	}
	w.failAll(cause)
}

// stallForSpace is stall for full storage. The appends that have offsets go on waiting for their outcome.
func (w *Writer) stallForSpace(cause error) {
	w.state, w.cause = stalled, cause
	w.failUnoffered(cause)
	w.wakeNext()
}

// resume lets a lane that has recovered run again.
func (w *Writer) resume() {
	w.state, w.cause = running, nil
	w.schedule(0)
	w.wakeNext()
}

// end stops the lane for good, and decides all its appends.
func (w *Writer) end(cause error) {
	if w.state == ended {
		return
	}
	w.state, w.cause = ended, w.restate(cause, outcome.KnownNotCommitted)
	w.failAll(cause)
	w.round++
	close(w.fenced)
	if w.e.writers.Get(w.id) == w {
		w.e.writers.Delete(w.id)
	}
	if outcome.ClassOf(cause) == outcome.Fenced {
		w.e.rec.Add(metrics.FencedWriters, 1, metrics.Labels{})
	}
}
