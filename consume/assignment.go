package consume

import (
	"errors"
	"hash/maphash"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// callTimeout bounds a call that the consumer makes for itself.
	callTimeout = 30 * time.Second
	// trustFor is how long proof that a consumer still has its cursor spares its reads and commits a check.
	trustFor = time.Second
)

// mayPass reports whether a consumer waits for an error's cause to go. Damage may be to one transfer, or be mended,
// and credentials may be renewed.
func mayPass(err error) bool {
	class := outcome.ClassOf(err)
	return class.Transient() || class == outcome.Damaged || class == outcome.Denied
}

// assignment is a consumer's hold on one stream. It has no goroutine: the consumer's pools read it and commit it, one call of each at a time.
type assignment struct {
	c      *Consumer
	cursor *Cursor
	seed   maphash.Seed
	reader reader
	// committing is held while outputs are committed.
	committing *semaphore.Weighted

	// The rest is guarded by the consumer's lock.
	reading
	commits
	delays
	// tracked counts its items, which are linked from first to last in the order of their arrival.
	tracked     int
	first, last *item
	// failure is that of the lowest entry known to be failing.
	failure failure
	// leaving says that it delivers no more, and is dropped once what has finished is committed. gone says that it has been.
	leaving, gone bool
	// keptAt is the last look that found the stream to be this consumer's.
	keptAt uint64
}

type failure struct {
	offset stream.Offset
	times  int
	err    error
}

// adopt makes an assignment of a cursor that has just been opened.
func (c *Consumer) adopt(cursor *Cursor) *assignment {
	a := &assignment{c: c, cursor: cursor, seed: maphash.MakeSeed(), committing: semaphore.NewWeighted(1)}
	a.reader.assignment = a
	a.watermark = cursor.Status().Watermark
	return a
}

// hold has the consumer work on an assignment. The caller holds mu.
func (c *Consumer) hold(a *assignment) {
	c.assignments = append(c.assignments, a)
	c.byStream[a.cursor.s.ID()] = a
	c.unended++
	a.wake()
}

func (a *assignment) link(it *item) {
	it.previous = a.last
	if a.last == nil {
		a.first = it
	} else {
		a.last.next = it
	}
	a.last = it
	a.tracked++
}

// untrack forgets an item that has finished, waits for its time, or is not to be delivered.
func (a *assignment) untrack(it *item) {
	if it.previous == nil {
		a.first = it.next
	} else {
		it.previous.next = it.next
	}
	if it.next == nil {
		a.last = it.previous
	} else {
		it.next.previous = it.previous
	}
	a.tracked--
	if a.failure.offset == it.entry.Offset {
		a.failure.err = nil
	}
	a.c.queue.remove(it)
	a.c.offerRoom()
	a.c.checkDrained(a)
}

// fail acts on an error that will not pass. The caller holds mu.
func (a *assignment) fail(err error) {
	if a.isTaken(err) {
		a.leave()
	} else {
		a.c.stop(err)
	}
}

// isTaken reports whether an error only says that the stream is no longer this consumer's, which goes on without it.
func (a *assignment) isTaken(err error) bool {
	ours, ok := errors.AsType[*outcome.Error](err)
	if !ok || !a.c.roams || ours.Stream != a.cursor.s.Name() {
		return false
	}
	return ours.Class == outcome.NotFound || (ours.Class == outcome.Fenced && a.c.opts.Share)
}

// leave begins to give the stream up. Handlers that are running finish, and its other items are dropped as workers come to them.
func (a *assignment) leave() {
	c := a.c
	if a.leaving {
		return
	}
	a.leaving = true
	c.news.Remove(a.cursor.s.ID())
	a.forgetDelays()
	for it := a.first; it != nil; it = it.next {
		if timer := c.retries[it]; timer != nil {
			timer.cancel()
			delete(c.retries, it)
			c.queue.ready(it)
		}
	}
	c.rouse()
	a.begin()
}

// drop ends an assignment that has left. The caller then closes its cursor.
func (a *assignment) drop() {
	a.gone = true
	a.cancelAlarms()
	a.dropResults(len(a.results))
	a.c.dropped++
	if 2*a.c.dropped > len(a.c.assignments) {
		a.c.heldLocked() // which forgets them
	}
}

func (a *assignment) cancelAlarms() {
	for _, timer := range []*alarm{a.readAlarm, a.commitAlarm, a.dueAlarm} {
		if timer != nil {
			timer.cancel()
		}
	}
}

// after has ring called under the consumer's lock, after a time and in place of any earlier setting. Each alarm always has the same ring.
func (a *assignment) after(timer **alarm, d time.Duration, ring func(*assignment)) {
	c := a.c
	switch {
	case c.stopping || a.gone:
	case *timer != nil:
		(*timer).reset(d)
	default:
		*timer = newAlarm(d, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			ring(a)
		})
	}
}
