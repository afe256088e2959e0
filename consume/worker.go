package consume

import (
	"context"
	"slices"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Handler handles one entry. An error or a panic fails that entry alone, which comes again.
// ctx ends if the consumer gives up on the call, whose result then counts for nothing.
type Handler func(ctx context.Context, d Delivery) error

// Delivery is one offer of an entry to the handler. It may be kept and copied.
type Delivery struct {
	stream.Entry
	Stream *headwater.Stream
	// Attempt counts the deliveries of the entry, from 1. Across a restart it counts on only after [RetryAfter], or with [Options.DurableAttempts].
	Attempt int

	item *item
	turn uint64
	c    *Consumer
}

// Done finishes the entry, or with an error fails it, in a consumer that is [Options.ManualAck].
// Only the first answer to a delivery counts, and none after the consumer has given up on it.
func (d Delivery) Done(err error) {
	if c := d.c; c != nil && c.opts.ManualAck {
		err = judge(err)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.answer(d.item, d.turn, err)
		c.rouse()
	}
}

// worker is a goroutine that takes ready items. It holds nothing that a resize could lose.
type worker struct {
	ctx    context.Context
	cancel context.CancelFunc
	wake   chan struct{}

	// item and turn are what it is running, if anything.
	item *item
	turn uint64
	// A worker that is dismissed no longer counts. If it was running, stray is the shard that waits for it.
	dismissed bool
	stray     *shard
	// alone is the assignment of the suspect that it has run, until that one's result is stored. Only its own goroutine uses it.
	alone *assignment
}

// panicError is how a handler that did not return has failed. Its type tells it from an error that a handler returned.
type panicError struct{ error }

// handle calls the handler, and reports its panic.
func (c *Consumer) handle(ctx context.Context, d *Delivery) (err error) {
	caught := guard.Do("a consumer's handler", func() { err = c.handler(ctx, *d) })
	if caught != nil {
		return c.notePanic(d, caught)
	}
	return judge(err)
}

func (c *Consumer) notePanic(d *Delivery, err error) error {
	c.rec.Log().Error("a handler panicked", "stream", d.Stream.Name(), "cursor", c.name, "offset", d.Offset, "panic", err)
	c.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.HostPanic, Stream: d.Stream.Name(), Hold: c.name}, err)
	return panicError{err}
}

func (c *Consumer) hire() *worker {
	w := &worker{wake: make(chan struct{}, 1)}
	w.ctx, w.cancel = context.WithCancel(c.handling)
	c.workers[w] = struct{}{}
	c.alive++
	go c.work(w)
	return w
}

// work runs until the worker is dismissed. If the handler ends its goroutine, a new goroutine takes over.
func (c *Consumer) work(w *worker) {
	var d Delivery
	defer func() {
		cause := recover()
		var err error
		if d.item != nil {
			err = c.notePanic(&d, outcome.New(outcome.Panicked, "the delivery of offset %d did not return: %v", d.Offset, cause))
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if d.item != nil {
			c.returned(w, err, false)
			go c.work(w)
			return
		}
		w.cancel()
		c.alive--
		c.changed.Broadcast()
	}()
	c.mu.Lock()
	for c.endAlone(w); c.await(w); c.endAlone(w) {
		it := c.queue.take()
		if it.from.leaving {
			it.from.untrack(it)
			continue
		}
		c.turns++
		c.running++
		it.turn, it.attempts, w.item, w.turn = c.turns, it.attempts+1, it, c.turns
		d = Delivery{it.entry, it.from.cursor.s, it.attempts, it, it.turn, c}
		ctx, letter, from, suspect := w.ctx, it.letter, it.from, it.suspect
		if c.opts.ManualAck && letter == nil { // the work may outlive the worker
			ctx, it.cancel = context.WithCancel(c.handling)
		}
		c.rouse()
		if !c.queue.hasReady() && c.spare() > 0 { // a busy key's worker never rests, so it asks for the others
			c.offerRoom()
		}
		c.mu.Unlock()

		var err error
		if letter == nil && c.opts.DurableAttempts {
			err = c.announce(ctx, w, &d, from, suspect)
		}
		if letter != nil {
			err = c.post(ctx, &d, letter)
		} else if err == nil {
			err = c.handle(ctx, &d)
		}
		d = Delivery{} // or an idle worker would keep the entry, and its whole read, in memory
		c.mu.Lock()
		c.returned(w, err, c.opts.ManualAck && letter == nil)
	}
	c.mu.Unlock()
}

// await waits for a ready item, and reports false if the worker is to end. It releases mu meanwhile.
func (c *Consumer) await(w *worker) bool {
	for {
		if c.rousing == w {
			c.rousing = nil
		}
		switch {
		case w.dismissed:
			c.rouse()
			return false
		case len(c.workers) > c.wanted:
			c.dismiss(w)
		case c.queue.hasReady() && !c.paused:
			return true
		default:
			c.offerRoom()
			c.idle = append(c.idle, w)
			c.mu.Unlock()
			<-w.wake
			c.mu.Lock()
		}
	}
}

// rouse wakes or hires a worker if there is work. Each rouses the next, so fast handlers
// are not spread over all of them, and the garbage collector has no idle stacks to scan.
func (c *Consumer) rouse() {
	switch n := len(c.idle) - 1; {
	case c.rousing != nil || !c.queue.hasReady() || c.paused:
	case n >= 0:
		c.rousing, c.idle = c.idle[n], c.idle[:n]
		c.rousing.wake <- struct{}{}
	case len(c.workers) < c.wanted:
		c.rousing = c.hire()
	}
}

// spare counts the workers that have nothing to do, those not yet hired included.
func (c *Consumer) spare() int { return len(c.idle) + max(c.wanted-len(c.workers), 0) }

func (c *Consumer) dismiss(w *worker) {
	w.dismissed = true
	delete(c.workers, w)
}

func (c *Consumer) returned(w *worker, err error, manual bool) {
	if s := w.stray; s != nil {
		w.stray = nil
		s.strays--
		c.queue.unblock(s)
	} else if w.item != nil && (err != nil || !manual) {
		c.answer(w.item, w.turn, err)
	}
	w.item = nil
}

// answer ends a delivery, unless it has ended.
func (c *Consumer) answer(it *item, turn uint64, err error) {
	if it.turn != turn || c.deaf {
		return
	}
	a := it.from
	if err == nil {
		err = c.checkOutputs(it.outputs)
	}
	if err != nil {
		c.endTurn(it)
		c.retry(it, err)
		return
	}
	if it.letter != nil {
		a.tally[deadLetter]++
	} else {
		a.tally[done]++
	}
	a.succeed(it)
	c.endTurn(it)
	a.untrack(it)
}

// retry has an item that has failed delivered again, or sent to the dead letters.
func (c *Consumer) retry(it *item, err error) {
	a := it.from
	it.failures++
	if a.failure.err == nil || it.entry.Offset <= a.failure.offset {
		a.failure = failure{it.entry.Offset, it.failures, err}
	}
	wanted, _ := err.(*request) //nolint:errorlint // unwrapping would run the handler's code under mu
	if it.letter == nil {
		if _, ok := err.(panicError); ok { //nolint:errorlint // likewise
			a.tally[panicked]++
		} else {
			a.tally[failed]++
		}
		it.suspect = false
		if c.opts.DurableAttempts {
			a.note(it, 0, notRunning)
		}
		if c.opts.DeadLetter != nil && (it.failures >= c.opts.MaxAttempts || (wanted != nil && wanted.final)) {
			it.letter = &letter{cause: err, attempts: it.failures}
			c.queue.ready(it)
			return
		}
	}
	switch {
	case wanted != nil && wanted.delay > 0:
		due := dueOf(time.Now().Add(wanted.delay))
		a.note(it, due, notRunning)
		a.delay(it.entry.Offset, note{due: due, attempts: uint32(it.attempts)})
		a.setDueAlarm()
		a.untrack(it)
	case a.leaving:
		a.untrack(it)
	default:
		c.backOff(it)
	}
}

func (c *Consumer) backOff(it *item) {
	var timer *alarm
	timer = newAlarm(c.opts.backoff(it.failures), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.retries[it] == timer { // its assignment may have left as the timer fired
			delete(c.retries, it)
			c.queue.ready(it)
			c.rouse()
		}
	})
	c.retries[it] = timer
}

func (c *Consumer) endTurn(it *item) {
	it.turn, it.outputs, it.outputStreams = 0, nil, it.outputStreams[:0]
	if it.cancel != nil {
		it.cancel()
		it.cancel = nil
	}
	c.running--
	if c.running == 0 && c.stopping {
		c.changed.Broadcast()
	}
}

// Resize changes the number of workers, and returns at once. Idle workers go first, then those
// that finish first. Any still too many after [Options.StopTimeout] are abandoned: their contexts end and
// their entries are delivered again. Later entries of those keys wait until the abandoned calls return.
func (c *Consumer) Resize(workers int) error {
	if err := checkWorkers(workers); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopping {
		return errClosed()
	}
	if workers < c.wanted {
		c.abandonAt = time.Now().Add(c.opts.StopTimeout)
		c.patience.reset(c.opts.StopTimeout)
	}
	c.resize(workers)
	return nil
}

func (c *Consumer) resize(workers int) {
	c.wanted = workers
	for n := len(c.idle) - 1; n >= 0 && len(c.workers) > c.wanted; n-- {
		c.dismiss(c.idle[n])
		c.idle[n].wake <- struct{}{}
		c.idle = c.idle[:n]
	}
	c.rouse()
}

// abandon dismisses the workers that are too many, those that have been running longest.
func (c *Consumer) abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopping || time.Now().Before(c.abandonAt) {
		return
	}
	var busy []*worker
	for w := range c.workers {
		if w.item != nil {
			busy = append(busy, w)
		}
	}
	slices.SortFunc(busy, func(a, b *worker) int { return int(a.turn - b.turn) })
	for _, w := range busy[:max(len(busy)-c.wanted, 0)] {
		c.dismiss(w)
		w.cancel()
		if it := w.item; it.turn == w.turn {
			w.stray = it.shard
			if w.stray != nil {
				w.stray.strays++
			}
			if it.letter != nil { // the abandoned call still has the old one
				it.letter = &letter{cause: it.letter.cause, attempts: it.letter.attempts}
			}
			it.from.tally[abandoned]++
			c.endTurn(it)
			c.queue.ready(it)
		}
		w.item = nil
	}
	c.rouse()
}
