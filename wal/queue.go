package wal

import "github.com/headwater-log/headwater/outcome"

// readyQueue is the lanes that have appends for one kind of primary WAL. The pipe that writes that kind forms its groups from them.
type readyQueue struct {
	e       *Engine
	traffic *traffic
	// groupBytes is the size at which a group is full.
	groupBytes int64
	// wake is signalled when the first lane comes, and again when there is enough for a full group.
	wake chan struct{}

	// The rest is guarded by Engine.mu.
	ready  []*Writer
	joints []*joint
	// jointsFirst says that the lanes left some joints out of the last group, so those go ahead in the next.
	jointsFirst bool
	// bytes is about how much those lanes have waiting, and appends counts the additions since the last group.
	bytes   int64
	appends int
	// callerLeads says that a caller is writing a group itself, so the pipe's goroutine need not be woken.
	callerLeads bool
}

func newReadyQueue(e *Engine, t *traffic, groupBytes int64) readyQueue {
	return readyQueue{e: e, traffic: t, groupBytes: groupBytes, wake: make(chan struct{}, 1)}
}

// add notes that a lane has some more bytes waiting. The caller holds Engine.mu.
func (q *readyQueue) add(w *Writer, bytes int64) {
	q.grow(bytes)
	if !w.queued {
		w.queued = true
		q.ready = append(q.ready, w)
	}
}

// addJoint is add for a joint commit that is first in all its lanes.
func (q *readyQueue) addJoint(j *joint) {
	var bytes int64
	for i := range j.members {
		bytes += int64(len(j.members[i].r.Data))
	}
	q.grow(bytes)
	q.joints = append(q.joints, j)
}

// grow counts an addition that is about to be made.
func (q *readyQueue) grow(bytes int64) {
	wasEmpty, wasFull := q.isEmpty(), q.full()
	q.appends++
	q.bytes += bytes
	if wasEmpty || (q.full() && !wasFull) {
		q.signal()
	}
}

func (q *readyQueue) isEmpty() bool { return len(q.ready)+len(q.joints) == 0 }

func (q *readyQueue) full() bool { return q.bytes >= q.groupBytes }

func (q *readyQueue) signal() {
	if q.callerLeads {
		return
	}
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// backlog returns what is waiting for a group.
func (q *readyQueue) backlog() (appends int, bytes int64) {
	q.e.mu.Lock()
	defer q.e.unlock()
	if q.isEmpty() {
		return 0, 0
	}
	return max(q.appends, 1), q.bytes
}

// refuse fails the waiting appends because there is nowhere to write them. It comes
// before a group is formed, so most have no offsets yet, and a full disk costs no epochs.
func (q *readyQueue) refuse(cause error) {
	q.e.mu.Lock()
	defer q.e.unlock()
	ready, joints := q.ready, q.joints
	q.ready, q.joints, q.bytes, q.appends = nil, nil, 0, 0
	for _, j := range joints {
		j.decide(outcome.Restate(cause, outcome.KnownNotCommitted), nil)
	}
	for _, w := range ready {
		w.queued = false
		if w.recovering() {
			continue
		}
		if w.offered > 0 && w.grouped == 0 { // it was waiting to write those appends again
			w.groupFailed(cause)
		}
		w.failUnoffered(cause)
	}
}
