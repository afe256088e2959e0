package wal

import (
	"slices"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// This file has what happens to the appends in a lane: each joins it, is offered offsets, and is decided.
// The caller of everything but abandon holds Engine.mu.

// maxOffset is the highest end that a stream may have.
const maxOffset = 1 << 62

// enqueue has an admitted append join the lane. It was encoded outside the lock, so the lane may have changed since its admission.
func (w *Writer) enqueue(r *request) {
	r.traffic = w.traffic()
	w.e.pace.join(r.traffic, r.admittedAt)
	switch {
	case w.state == ended:
		w.decide(r, w.cause)
	case w.pipelineErr != nil:
		w.decide(r, w.pipelineErr)
	case w.state == stalled:
		w.pending = append(w.pending, r)
		w.fail(len(w.pending)-1, w.cause)
	default:
		w.pending = append(w.pending, r)
		w.schedule(int64(len(r.Data)))
	}
}

// offerResult is what became of the first append that had no offsets.
type offerResult uint8

const (
	// offerMade says that it has offsets now.
	offerMade offerResult = iota + 1
	// offerRefused says that it has failed and left the lane, or has gone to the back. Another append may be next.
	offerRefused
	// offerDeferred says that it must wait, and so must the appends behind it.
	offerDeferred
)

// offer gives the first append without offsets the range that follows those before it.
func (w *Writer) offer() offerResult {
	r := w.pending[w.offered]
	start, total, latest := w.head.End, w.head.Total, w.head.Latest
	if w.offered > 0 {
		last := w.pending[w.offered-1]
		start, total, latest = last.attempt.Range.End, last.total, last.latest
	}
	end := start + r.Offsets
	if r.hasExpectedEnd && r.expectedEnd != start {
		return w.conflict(r)
	}
	if end > maxOffset {
		w.fail(w.offered, outcome.Exceeds("the stream's end", int64(end), maxOffset))
		return offerRefused
	}
	if r.keys != nil && r.joint == nil { // a barrier's have been judged, with those of its other lanes
		if result := w.offerIfKeysHold(r); result != offerMade {
			return result
		}
	}
	if w.recent != nil {
		w.syncKeys()
	}
	r.attempt = stream.Attempt{Stream: w.id, Epoch: w.head.Epoch, Range: stream.Range{Start: start, End: end}}
	r.total = total + r.Payload
	r.latest = max(latest, r.Latest)
	w.offered++
	if w.recent != nil {
		w.recent.note(r, w.head.End)
	}
	return offerMade
}

// conflict handles an append that would not start where it expects to. OffsetConflict
// tells the caller where the stream ends, so it is said only once that is certain.
func (w *Writer) conflict(r *request) offerResult {
	if w.offered > 0 {
		return offerDeferred // the appends ahead of it may yet fail
	}
	if !r.headRead {
		w.suspend(nil) // another writer may have taken the stream and appended
		return offerDeferred
	}
	w.fail(0, catalog.OffsetConflict(w.head.End, r.expectedEnd))
	return offerRefused
}

// committed decides the offered appends that end at or below end. It returns how many are
// to be counted as committed: an exposed one has been counted already, as MayHaveCommitted. It follows a tick of the pace.
func (w *Writer) committed(end stream.Offset) (uncounted int64) {
	n := 0
	for ; n < w.offered && w.pending[n].attempt.Range.End <= end; n++ {
		if !w.pending[n].exposed {
			uncounted++
		}
		w.decide(w.pending[n], nil)
	}
	w.pending = slices.Delete(w.pending, 0, n)
	w.offered -= n
	w.grouped = max(w.grouped-n, 0)
	if n > 0 {
		w.suspensions, w.failures, w.lastFailure = 0, 0, nil
	}
	return uncounted
}

// fail decides pending[i], which has no offsets, as KnownNotCommitted. If it was pipelined, all behind it fail too.
func (w *Writer) fail(i int, cause error) {
	r := w.pending[i]
	w.decide(r, w.restate(cause, outcome.KnownNotCommitted))
	w.pending = slices.Delete(w.pending, i, i+1)
	if !r.pipelined {
		return
	}
	w.breakPipeline(cause)
	for _, behind := range w.pending[i:] {
		w.decide(behind, w.pipelineErr)
	}
	w.pending = slices.Delete(w.pending, i, len(w.pending))
	w.wakeNext()
}

func (w *Writer) breakPipeline(cause error) {
	w.pipelineErr = w.restate(outcome.Wrap(outcome.PipelineBroken, cause, "an earlier append failed"), outcome.KnownNotCommitted)
}

// failUnoffered fails every append that has no offsets.
func (w *Writer) failUnoffered(cause error) {
	for len(w.pending) > w.offered {
		w.fail(w.offered, cause)
	}
}

// failAll decides every pending append. Those that a transaction could still commit are MayHaveCommitted.
func (w *Writer) failAll(cause error) {
	for i, r := range w.pending {
		if i < w.offered && r.attempt.Range.End <= w.inDoubt {
			w.decide(r, w.restate(cause, outcome.MayHaveCommitted))
		} else {
			w.decide(r, w.restate(cause, outcome.KnownNotCommitted))
		}
	}
	w.pending, w.offered, w.grouped = nil, 0, 0
	w.wakeNext()
}

// takeBack takes the offsets from all the appends that have them. The caller has proof that no transaction can
// still commit those. The appends for which mustFail is true then fail. The others are offered new offsets later.
func (w *Writer) takeBack(cause error, mustFail func(*request) bool) {
	hadOffsets := w.offered
	w.offered, w.grouped = 0, 0
	for i := 0; i < min(hadOffsets, len(w.pending)); {
		if mustFail(w.pending[i]) {
			w.fail(i, cause)
			hadOffsets--
		} else {
			i++
		}
	}
}

// abandon is called when a caller stops waiting. An append without offsets is withdrawn. One that
// has them cannot be, because a transaction may be on its way: it stays undecided, and its attempt is returned.
func (w *Writer) abandon(r *request, cause error) (attempt stream.Attempt, undecided bool) {
	w.e.mu.Lock()
	defer w.e.unlock()
	if r.decided {
		return stream.Attempt{}, false
	}
	if i := slices.Index(w.pending, r); i >= w.offered {
		w.fail(i, cause)
		w.schedule(0) // the appends behind it may have been deferred because of it
		return stream.Attempt{}, false
	}
	if !r.exposed {
		r.exposed = true
		w.e.pace.tell(outcome.MayHaveCommitted)
		w.e.rec.Add(metrics.Appends, 1, metrics.Labels{Profile: w.head.Profile, Outcome: outcome.MayHaveCommitted, Class: outcome.ClassOf(cause)})
	}
	return r.attempt, true
}

// decide gives r its outcome, which is nil for a commit. The caller takes it out of pending.
func (w *Writer) decide(r *request, err error) {
	if r.joint != nil {
		w.e.blame(w.name, err)
		r.joint.decide(err, w)
		return
	}
	r.decided, r.err, r.profile = true, err, w.head.Profile
	if err == nil {
		w.e.pace.committed(r)
	} else {
		w.e.pace.tick()
		w.e.pace.leave(r.traffic)
	}
	if err != nil && !r.exposed {
		w.e.pace.tell(outcome.Of(err))
		w.e.rec.Add(metrics.Appends, 1, metrics.Labels{Profile: r.profile, Outcome: outcome.Of(err), Class: outcome.ClassOf(err)})
		w.e.blame(w.name, err)
	}
	r.stillLent = r.lent > 0
	if r.pipelined {
		if !r.stillLent {
			w.e.batches.put(r.Data)
		}
		r.Batch = format.Batch{} // a future may be kept for long
	}
	w.releaseKeys(r.keys)
	r.keys = nil
	w.e.decided.add(r)
	w.release(r.cost)
}
