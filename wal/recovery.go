package wal

import (
	"context"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Recovery is how a suspended lane finds out where it stands. One path serves every reason for a
// suspension: a lost reply, a failed write, a root that GC has taken, a changed profile, a takeover.
// The lane does not ask what went wrong. It reads its head, and believes that.
//
// Each turn of the loop reads the head and catches up with it: appends that turn out to have committed
// are acknowledged, and the lane ends if the stream is no longer its own. If the lane lives, it
// resumes, unless one of these comes first:
//
//   - It has taken offsets back, and must raise its epoch before it offers them again.
//   - Somebody has stored a yield record. A busy writer always has a commit in flight, so nobody else
//     could win a race for its head. The record asks the writer to stand still. Whoever stored it
//     removes it. In case they have died, the lane removes it itself after maxYield.
//
// A transient failure is retried for as long as the engine runs. handleFailure says which others stall or end the lane.
//
// Recovery never relies on the result of its own writes. After each one it reads the head again.

// maxYield is how long a writer stands still for somebody who wants to change its head.
const maxYield = time.Second

// recovery is the state of one lane's recovering goroutine.
type recovery struct {
	w *Writer
	// yieldingSince is when it first found a yield record, or zero.
	yieldingSince time.Time
	// lastingFailures counts the failures in a row that are not of a transient class.
	lastingFailures int
}

// runRecovery returns when the lane has resumed or ended. tries is where its backoff starts.
func (w *Writer) runRecovery(tries int) {
	r := recovery{w: w}
	for ; wait.Sleep(w.e.ctx, wait.Backoff(tries)); tries++ {
		finished, err := r.try()
		if finished {
			return
		}
		if r.handleFailure(err) {
			return
		}
	}
	r.handleFailure(errClosed())
}

// try is one turn of the loop. It reports whether the lane has resumed or ended.
func (r *recovery) try() (finished bool, err error) {
	w, e := r.w, r.w.e
	ctx, cancel := e.callContext()
	defer cancel()
	standing, err := w.readStanding(ctx)
	if err != nil {
		return false, err
	}

	e.mu.Lock()
	found := w.catchUp(standing)
	txn, finished := r.nextStep(standing)
	e.unlock()

	if found.Range.End > found.Range.Start {
		e.tellCommit(found)
	}
	if standing.Head.Gone() {
		e.tellDelete(w)
	}
	if len(txn.Then) > 0 {
		return false, e.cat.Apply(ctx, txn)
	}
	return finished, nil
}

// readStanding reads three records at once: the stream's head, the start of the epoch after the lane's, and the yield record. Any may be absent.
func (w *Writer) readStanding(ctx context.Context) (*catalog.Standing, error) {
	e := w.e
	e.mu.Lock()
	known, lastRoot := w.head, w.lastRoot
	// The read begins after this moment, so it serves every reason to read that has come up to now.
	w.mustReread = false
	for _, r := range w.pending {
		r.headRead = true
	}
	e.unlock()

	e.cat.Remember(&known) // so that a head from before it is class RolledBack
	standing, err := e.cat.Standing(ctx, w.id, known.Epoch)
	if err == nil && !standing.Head.Exists() && lastRoot != 0 {
		err = e.cat.CheckVanished(ctx, &known, w.name, lastRoot)
	}
	return standing, err
}

// catchUp brings the lane up to a head that has just been read, and returns what turned out to have committed.
func (w *Writer) catchUp(s *catalog.Standing) (found stream.Commit) {
	if w.state == ended {
		return found
	}
	head := &s.Head
	ours := head.Exists() && head.Token == w.token
	found = w.acknowledgeCommitted(s, ours)
	switch {
	case head.Gone():
		w.end(outcome.New(outcome.NotFound, "it has been deleted"))
	case head.Sealed:
		w.end(outcome.New(outcome.Sealed, "it takes no more appends"))
	case !ours:
		w.end(outcome.New(outcome.Fenced, "a newer writer has it, in epoch %d and term %d", head.Epoch, head.Term))
	case head.Epoch != w.head.Epoch:
		w.enterEpoch(head)
	default:
		w.head = *head
	}
	return found
}

// acknowledgeCommitted decides the appends that the stored head shows to have committed. ours says that it bears the lane's token.
func (w *Writer) acknowledgeCommitted(s *catalog.Standing, ours bool) (found stream.Commit) {
	stored, known := &s.Head, &w.head
	end := stored.End // while the head is ours, nobody else has appended
	if !ours {
		epochEnd, recorded := s.Boundary(known.Epoch)
		if !recorded {
			return found // the stream's records are gone, so what is in doubt stays so
		}
		// After a rollback another writer can have had this epoch too, and its commits are not ours.
		end = min(epochEnd, max(known.End, w.inDoubt))
	}

	found = stream.Commit{Stream: w.id, Name: w.name, Profile: known.Profile, Range: stream.Range{Start: known.End, End: end}}
	for _, r := range w.pending[:w.offered] {
		if r.attempt.Range.End <= end {
			found.Bytes += r.Payload
			found.Total = r.total
		}
	}
	w.e.pace.tick()
	appends := w.committed(end)
	w.e.countCommitted(known.Profile, appends, found.Bytes)
	if ours { // a lane that has stalled no longer has the appends, but the heads tell as much
		found.Bytes = stored.Total - known.Total
		found.Total = stored.Total
	}
	if stored.Counter != known.Counter {
		w.inDoubt = 0 // every transaction that was sent is conditional on the old head
	}
	return found
}

// enterEpoch goes on in a later epoch that is still the lane's own: either it raised the epoch itself, or
// a Settle did. The old epoch has ended, which proves that the appends still pending did not commit in it.
func (w *Writer) enterEpoch(head *catalog.Head) {
	cause := outcome.Wrap(outcome.Aborted, w.lastFailure, "epoch %d ended before the append committed", w.head.Epoch)
	givenUp := w.mustRaiseEpoch
	// An exposed append must fail, because Settle says so of its attempt. The others can be tried in the new epoch.
	w.takeBack(cause, func(r *request) bool { return r.exposed || givenUp })
	w.head = *head
	w.mustRaiseEpoch = false
	w.failures = 0
}

// nextStep resumes a lane that has caught up, or else returns what it must write first, which may be nothing.
func (r *recovery) nextStep(s *catalog.Standing) (txn provider.Txn, finished bool) {
	w := r.w
	switch {
	case w.state == ended:
		return txn, true
	case w.mustRaiseEpoch:
		head := w.head // which bears our token, or catchUp would have ended the lane
		head.Raise(&txn, w.e.cat.Now())
		return txn, false
	case s.Yield.Exists():
		return r.yield(&s.Yield), false
	case w.mustReread:
		return txn, false
	}
	w.resume()
	return txn, true
}

// yield returns the transaction that removes a yield record, once the lane has stood still for long enough.
func (r *recovery) yield(record *catalog.Yield) provider.Txn {
	if r.yieldingSince.IsZero() {
		r.yieldingSince = time.Now()
	}
	if time.Since(r.yieldingSince) < maxYield {
		return provider.Txn{}
	}
	return provider.Txn{If: []provider.KV{record.KV}, Then: []provider.KV{record.Delete()}}
}

// handleFailure acts on the error of a turn that did not finish, which may be nil. It reports whether the lane has ended.
func (r *recovery) handleFailure(err error) (finished bool) {
	w, class := r.w, outcome.ClassOf(err)
	if err == nil || class.Transient() {
		r.lastingFailures = 0
	} else {
		r.lastingFailures++
	}
	w.e.mu.Lock()
	defer w.e.unlock()
	switch {
	case w.state == ended:
	case class == outcome.Closed, class == outcome.Stopped, class == outcome.RolledBack:
		w.end(err)
	case r.lastingFailures >= maxFailures: // such as a head that reads as damaged, which may yet pass or be mended
		w.stall(err)
	case class == outcome.NoSpace:
		w.stallForSpace(err)
	case err != nil:
		w.lastFailure = err
	}
	return w.state == ended
}
