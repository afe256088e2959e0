package consume

import (
	"cmp"
	"context"
	"hash/maphash"
	"time"

	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

const (
	// callTimeout bounds a call that the consumer makes for itself.
	callTimeout = 30 * time.Second
	// trustFor is how long proof that a consumer still has its cursor spares its reads and commits a check.
	trustFor = time.Second
	// recheckAfter is when an idle reader reads again, because a watch does not tell of an end that has fallen.
	recheckAfter = time.Minute
	// maxHeldReads is how many streams may keep a read in memory while they wait for room in the queue.
	maxHeldReads = 16
)

// mayPass reports whether a consumer waits for an error's cause to go. Damage may be to one transfer, or be mended,
// and credentials may be renewed.
func mayPass(err error) bool {
	class := outcome.ClassOf(err)
	return class.Transient() || class == outcome.Damaged || class == outcome.Denied
}

// assignment is a consumer's hold on one stream. One goroutine reads it, and one commits it.
type assignment struct {
	c      *Consumer
	cursor *Cursor
	seed   maphash.Seed
	busy   chan struct{} // wakes the committer

	// The rest is guarded by the consumer's lock.
	tracked int
	// finished is what the cursor has yet to be told, and tally what the metrics have.
	finished []stream.Range
	tally    [endings]int64
	// While it has work, moved is when that began or its watermark last moved. Otherwise it is zero.
	moved     time.Time
	watermark stream.Offset
	// failure is that of the lowest entry known to be failing, and commitTrouble that of the last commit.
	failure       failure
	commitTrouble error
	// readTrouble is the failure of the last read. Every read has failed since unreadSince.
	readTrouble error
	unreadSince time.Time
	// ended says that no more will be read, and cause why, unless the stream is sealed.
	ended bool
	cause error
}

type failure struct {
	offset stream.Offset
	times  int
	err    error
}

// finish notes offsets that need no more handling.
func (a *assignment) finish(r stream.Range) {
	if n := len(a.finished) - 1; n >= 0 && a.finished[n].End == r.Start {
		a.finished[n].End = r.End
	} else {
		a.finished = append(a.finished, r)
	}
}

// begin wakes the committer.
func (a *assignment) begin() {
	if a.moved.IsZero() {
		a.moved = time.Now()
		select {
		case a.busy <- struct{}{}:
		default:
		}
	}
}

// read feeds the queue until the stream or ctx ends.
func (a *assignment) read(ctx context.Context) {
	c, r := a.c, reader{assignment: a, watch: a.cursor.s.Store().Watch()}
	defer r.watch.Close()
	for failures := 0; wait.Sleep(ctx, wait.Backoff(3*failures)); {
		sealed, err := r.step(ctx)
		failures++
		if err == nil {
			failures = 0
		}
		c.mu.Lock()
		a.readTrouble = nil
		switch {
		case ctx.Err() != nil:
		case mayPass(err):
			a.readTrouble = err
			if failures == 1 {
				a.unreadSince = time.Now()
			}
		case sealed || outcome.ClassOf(err) == outcome.Trimmed: // what was read before is still good
			a.ended, a.cause = true, err
			c.reading--
			c.checkDrained(a)
			c.mu.Unlock()
			return
		case err != nil:
			c.stop(err)
		}
		c.mu.Unlock()
	}
}

type reader struct {
	*assignment
	watch *read.Watch
	next  stream.Offset
	// caughtUp says that the last read reached the stream's end.
	caughtUp bool
	keys     []uint64
	// passed is the bytes that were read and left out, which the queue has yet to count.
	passed int64
	// crowded says that the last read met a full queue, and holding that this one has a place among the held reads.
	crowded, holding bool
}

func (r *reader) step(ctx context.Context) (sealed bool, err error) {
	cursor, opts := r.cursor, &r.c.opts
	defer r.letGo()
	if r.crowded && !r.caughtUp { // a read that could not be kept would be wasted, so it waits its turn first
		select {
		case r.c.heldReads <- struct{}{}:
			r.crowded, r.holding = false, true
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if r.caughtUp {
		err = r.watch.Add(call, cursor.s.ID(), r.next)
		if err == nil {
			err = r.awaitMore(ctx)
		}
		r.caughtUp, r.crowded = false, false
		return false, err
	}
	r.next = cursor.Pending(r.next)
	res, err := cursor.s.Read(call, stream.ReadRequest{From: r.next, MaxEntries: 4096, MaxBytes: min(opts.MaxBytes, 1<<20)})
	cursor.saw(res.End)
	switch outcome.ClassOf(err) {
	case 0:
	case outcome.EndOfStream:
		r.caughtUp = true
		return res.Sealed, nil
	case outcome.OutOfRange:
		return false, cmp.Or(cursor.checkEnd(call, r.next), err)
	case outcome.Trimmed:
		skipped, err := cursor.overtaken(call, r.next)
		if err == nil && skipped.End > r.next {
			r.c.mu.Lock()
			defer r.c.mu.Unlock()
			r.finish(skipped)
			r.begin()
			r.next = skipped.End
		}
		return false, err
	default:
		return false, err
	}
	if err := cursor.confirm(call, trustFor); err != nil {
		return false, err
	}
	if err := r.finishLosses(call, &res); err != nil {
		return false, err
	}
	left := r.track(r.unacknowledged(res.Entries))
	if len(left) > 0 {
		r.next = left[0].Offset
	} else {
		r.next, r.caughtUp = res.Next, res.Next >= res.End && !res.Sealed
	}
	return false, nil
}

// awaitMore waits for the stream to grow, but no longer than recheckAfter.
func (r *reader) awaitMore(ctx context.Context) error {
	wait, cancel := context.WithTimeout(ctx, recheckAfter)
	defer cancel()
	_, err := r.watch.Next(wait)
	if wait.Err() != nil {
		return ctx.Err()
	}
	return err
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

// unacknowledged leaves out what an earlier owner has finished.
func (r *reader) unacknowledged(entries []stream.Entry) []stream.Entry {
	c := r.cursor
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(entries) == 0 || c.acks.above.IsEmpty() || c.acks.above.Maximum() < uint64(entries[0].Offset) {
		return entries
	}
	wanted := make([]stream.Entry, 0, len(entries))
	for i := range entries {
		if e := &entries[i]; !c.acks.covers(stream.Range{Start: e.Offset, End: e.End()}) {
			wanted = append(wanted, *e)
		} else {
			r.passed += e.Size() + entryCost
		}
	}
	return wanted
}

// track queues entries as room allows. It gives up if the consumer stops. If too many
// readers are waiting for room already, it returns the entries that are left, to be read again.
func (r *reader) track(entries []stream.Entry) (left []stream.Entry) {
	c := r.c
	r.keys = r.keys[:0]
	for i := range entries {
		var key uint64
		if c.opts.Order == ByStream {
			key = uint64(r.cursor.s.ID())
		} else if c.opts.Order == ByKey && entries[i].Key != nil {
			key = maphash.Bytes(r.seed, entries[i].Key) | 1
		}
		r.keys = append(r.keys, key)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue.read, r.passed = c.queue.read+r.passed, 0
	for i := 0; i < len(entries) && !c.stopping; {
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
		for ; i < len(entries) && !c.full(); i++ {
			c.queue.add(r.assignment, &entries[i], r.keys[i])
			r.tracked++
		}
		c.queue.detach(c.opts.sharedBytes())
		r.begin()
		c.rouse()
	}
	return nil
}

// keepCommitting commits at each interval for as long as there is work, and rests between.
func (a *assignment) keepCommitting(ctx context.Context) {
	for {
		select {
		case <-a.busy:
		case <-ctx.Done():
			return
		}
		for working := true; working && wait.Sleep(ctx, a.c.opts.CommitInterval); {
			call, cancel := context.WithTimeout(ctx, callTimeout)
			err := a.commit(call)
			if err == nil { // an owner with nothing to store learns no other way that it is fenced
				err = a.cursor.confirm(call, trustFor)
			}
			cancel()
			working = a.committed(err)
		}
	}
}

// commit makes durable what has finished so far.
func (a *assignment) commit(ctx context.Context) (err error) {
	c, cursor := a.c, a.cursor
	// The cursor's lock goes first, so that a concurrent commit cannot return before it has these ranges.
	cursor.mu.Lock()
	c.mu.Lock()
	finished, tally := a.finished, a.tally
	a.finished, a.tally = make([]stream.Range, 0, len(finished)), [endings]int64{}
	c.mu.Unlock()
	cursor.add(finished)
	cursor.consumed = true
	version, saved := cursor.version, cursor.saved
	cursor.mu.Unlock()
	for e, n := range tally {
		c.rec.Add(metrics.Deliveries, n, metrics.Labels{Kind: endingNames[e]})
	}
	if version == saved {
		return nil
	}
	defer cursor.timeAck(c.rec.Start(), &err)
	return cursor.flush(ctx, saved, version)
}

// committed takes in the result of a commit, and reports whether there is more to do.
func (a *assignment) committed(err error) (working bool) {
	c, cursor := a.c, a.cursor
	cursor.mu.Lock()
	defer cursor.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	// A call of Commit may have taken ranges meanwhile, and given up.
	watermark, unsaved := cursor.durable.watermark, cursor.saved < cursor.version
	a.commitTrouble = err
	if err != nil && !mayPass(err) {
		c.stop(err)
	}
	working = err != nil || unsaved || a.tracked > 0 || len(a.finished) > 0
	if !working {
		a.moved = time.Time{}
	} else if watermark != a.watermark || c.paused || a.moved.IsZero() {
		a.moved = time.Now()
	}
	a.watermark = watermark
	return working
}
