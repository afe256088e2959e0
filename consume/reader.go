package consume

import (
	"cmp"
	"context"
	"hash/maphash"
	"time"

	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const (
	// maxReaders is how many streams are read at once.
	maxReaders = 64
	// maxHeldReads is how many of them may keep a read in memory while they wait for room in the queue.
	maxHeldReads = 16
	// An idle stream is read again after recheckAfter, or recheckEach for each stream that the consumer has if that is
	// longer, because a watch does not tell of an end that has fallen.
	recheckAfter, recheckEach = time.Minute, 50 * time.Millisecond
)

// readState is what an assignment's reader is doing.
type readState uint8

const (
	// readIdle waits to be woken.
	readIdle readState = iota
	readQueued
	readRunning
	// readAgain is running, and has been woken since it began.
	readAgain
	// readResting waits out a failure, whatever news comes.
	readResting
)

// reading is the state of an assignment's reads.
type reading struct {
	readState readState
	readAlarm *alarm
	// readTrouble is the failure of the last read. Every one of the last readFailures has failed, since unreadSince.
	readTrouble  error
	readFailures int
	unreadSince  time.Time
	// ended says that no new entries will be read, and cause why, unless the stream is sealed.
	ended bool
	cause error
}

// listen wakes the readers of the streams that have news, until the consumer stops.
func (c *Consumer) listen() {
	for c.reads.Err() == nil {
		c.mu.Lock()
		period := max(recheckAfter, recheckEach*time.Duration(len(c.byStream)))
		c.mu.Unlock()
		ctx, cancel := context.WithTimeout(c.reads, period)
		for ctx.Err() == nil {
			changes, err := c.news.Next(ctx)
			c.mu.Lock()
			for _, change := range changes {
				if a := c.byStream[change.Stream]; a != nil {
					a.wake()
				}
			}
			if err != nil && ctx.Err() == nil {
				c.stop(err)
			}
			c.mu.Unlock()
		}
		cancel()
		c.mu.Lock()
		for _, a := range c.byStream {
			a.wake()
		}
		c.mu.Unlock()
	}
}

// wake has the stream read once more. The caller holds mu.
func (a *assignment) wake() {
	switch {
	case a.leaving || a.cause != nil:
	case a.readState == readIdle:
		a.readState = readQueued
		a.c.readers.add(a)
	case a.readState == readRunning:
		a.readState = readAgain
	}
}

func (a *assignment) rested() {
	a.readState = readIdle
	a.wake()
}

// read makes one step of the stream's reader, and queues the next if there is more to read.
func (a *assignment) read() {
	c := a.c
	c.mu.Lock()
	a.readState = readRunning
	ended := a.ended
	c.mu.Unlock()

	more, sealed, err := a.reader.step(c.reads, ended)

	c.mu.Lock()
	defer c.mu.Unlock()
	more = more || a.readState == readAgain
	a.readState, a.readTrouble = readIdle, nil
	switch {
	case c.stopping || a.leaving:
		return
	case mayPass(err):
		if a.readFailures == 0 {
			a.unreadSince = time.Now()
		}
		a.readFailures++
		a.readState, a.readTrouble = readResting, err
		a.after(&a.readAlarm, wait.Backoff(3*a.readFailures), (*assignment).rested)
		return
	case sealed || outcome.ClassOf(err) == outcome.Trimmed: // what was read before is still good
		if !a.ended {
			c.unended--
		}
		a.ended, a.cause = true, err
		c.checkDrained(a)
	case err != nil:
		a.fail(err)
	case more:
		a.wake()
	}
	a.readFailures = 0
	a.setDueAlarm()
}

// reader is what only the goroutine that is reading an assignment uses.
type reader struct {
	*assignment
	next stream.Offset
	// heldAt is the stream's end when a read last found nothing. That is past next while a decoder waits for more.
	heldAt stream.Offset
	// passed is the bytes that were read and left out, which the queue has yet to count.
	passed int64
	// crowded says that the last read met a full queue, and holding that this one has a place among the held reads.
	crowded, holding bool
}

// step reads some entries that have come due, and then some new ones unless the stream has ended.
func (r *reader) step(ctx context.Context, ended bool) (more, sealed bool, err error) {
	defer r.letGo()
	if r.crowded { // a read that could not be kept would be wasted, so it waits its turn first
		select {
		case r.c.heldReads <- struct{}{}:
			r.crowded, r.holding = false, true
		case <-ctx.Done():
			return false, false, ctx.Err()
		}
	}
	if err := r.readDue(ctx); err != nil || ended {
		return false, false, err
	}
	if r.crowded && !r.holding { // it has dropped entries that are due, and must wait its turn to read them again
		return true, false, nil
	}
	caughtUp, sealed, err := r.readNew(ctx)
	if err != nil || !caughtUp || sealed {
		return !caughtUp, sealed, err
	}
	r.crowded = false
	call, cancel := context.WithTimeout(ctx, callTimeout) // the read's may have passed in a wait for room
	defer cancel()
	return false, false, r.c.news.Add(call, r.cursor.s.ID(), max(r.next, r.heldAt))
}

func (r *reader) readNew(ctx context.Context) (caughtUp, sealed bool, err error) {
	cursor := r.cursor
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	r.next = cursor.Pending(r.next)
	res, err := cursor.s.Read(ctx, stream.ReadRequest{From: r.next, MaxEntries: 4096, MaxBytes: min(r.c.opts.MaxBytes, 1<<20)})
	cursor.saw(res.End)
	switch outcome.ClassOf(err) {
	case 0:
	case outcome.EndOfStream:
		r.heldAt = res.End
		return true, res.Sealed, nil
	case outcome.OutOfRange:
		return false, false, cmp.Or(cursor.checkEnd(ctx, r.next), err)
	case outcome.Trimmed:
		_, err := r.skipTrimmed(ctx, r.next)
		return false, false, err
	default:
		return false, false, err
	}
	if err := cursor.confirm(ctx, trustFor); err != nil {
		return false, false, err
	}
	if err := r.finishLosses(ctx, r.next, &res); err != nil {
		return false, false, err
	}
	entries, notes := r.unacknowledged(res.Entries)
	if left := r.track(entries, notes); len(left) > 0 {
		r.next = left[0].Offset
		return false, false, nil
	}
	r.next = res.Next
	return res.Next >= res.End, res.Next >= res.End && res.Sealed, nil
}

// skipTrimmed goes on past a trim that has overtaken an offset, if the cursor's options allow that. It returns where.
func (r *reader) skipTrimmed(ctx context.Context, wanted stream.Offset) (stream.Offset, error) {
	skipped, err := r.cursor.overtaken(ctx, wanted)
	if err != nil || skipped.End <= wanted {
		return wanted, err
	}
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	r.skip(stream.Range{Start: min(skipped.Start, r.forgetDelaysBelow(skipped.End)), End: skipped.End})
	r.next = max(r.next, skipped.End)
	return skipped.End, nil
}

// tryHold takes a place among the held reads if one is free, and reports whether the reader has one.
func (r *reader) tryHold() bool {
	if !r.holding {
		select {
		case r.c.heldReads <- struct{}{}:
			r.holding = true
		default:
		}
	}
	return r.holding
}

func (r *reader) letGo() {
	if r.holding {
		<-r.c.heldReads
		r.holding = false
	}
}

// unacknowledged leaves out what an earlier owner has finished. It returns that owner's notes on the rest, or nil if there are none.
func (r *reader) unacknowledged(entries []stream.Entry) (wanted []stream.Entry, notes []note) {
	c := r.cursor
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted = entries
	if len(entries) > 0 && !c.acks.above.IsEmpty() && c.acks.above.Maximum() >= uint64(entries[0].Offset) {
		wanted = make([]stream.Entry, 0, len(entries))
		for i := range entries {
			if e := &entries[i]; !c.acks.covers(stream.Range{Start: e.Offset, End: e.End()}) {
				wanted = append(wanted, *e)
			} else {
				r.passed += e.Size() + entryCost
			}
		}
	}
	for i := 0; i < len(wanted) && len(c.acks.notes) > 0; i++ {
		notes = append(notes, c.acks.notes[wanted[i].Offset])
	}
	return wanted, notes
}

// keysOf returns the key by which each entry is ordered, or 0.
func (r *reader) keysOf(entries []stream.Entry) []uint64 {
	keys := make([]uint64, len(entries))
	for i := range entries {
		if order := r.c.opts.Order; order == ByStream {
			keys[i] = uint64(r.cursor.s.ID())
		} else if order == ByKey && entries[i].Key != nil {
			keys[i] = maphash.Bytes(r.seed, entries[i].Key) | 1
		}
	}
	return keys
}

// track queues entries as room allows. It gives up if the consumer stops. If too many
// readers are waiting for room already, it returns the entries that are left, to be read again.
// notes is nil, or has one for each entry.
func (r *reader) track(entries []stream.Entry, notes []note) (left []stream.Entry) {
	c := r.c
	keys := r.keysOf(entries)
	notes = withDueHeaders(entries, notes)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue.read, r.passed = c.queue.read+r.passed, 0
	for i := 0; i < len(entries) && !c.stopping && !r.leaving; {
		if c.full() {
			r.crowded = true
			if !r.tryHold() {
				for _, e := range entries[i:] { // those that were queued keep these in memory too
					c.queue.read += e.Size() + entryCost
				}
				c.queue.detach(c.opts.sharedBytes())
				return entries[i:]
			}
			c.cramped = true
			c.room.Wait()
			continue
		}
		for now := time.Now().UnixMilli(); i < len(entries) && !c.full(); i++ {
			var n note
			if notes != nil {
				n = notes[i]
			}
			r.admit(&entries[i], keys[i], n, now)
		}
		c.queue.detach(c.opts.sharedBytes())
		r.begin()
		c.rouse()
	}
	return nil
}

// admit queues an entry, unless it is for later or for another consumer. The caller holds mu.
func (r *reader) admit(e *stream.Entry, key uint64, n note, now int64) {
	c := r.c
	switch {
	case isForAnother(e, c.name):
		r.finish(stream.Range{Start: e.Offset, End: e.End()})
	case n.due > now:
		r.delay(e.Offset, n)
	default:
		it := c.queue.add(r.assignment, e, key)
		if _, found := header(e, ForHeader); found { // or an output or a dead letter that is made of it would be passed over too
			it.entry.Headers = withoutHeaders(e.Headers, ForHeader)
		}
		r.link(it)
		if n.attempts > 0 {
			c.recall(it, n)
		}
		return
	}
	c.queue.read += e.Size() + entryCost
}
