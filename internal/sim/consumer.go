package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

const workStream, cursorName = "work", "workers"

// work is a stream that consumers take from each other. A store with no faults fills and trims it.
type work struct {
	*run
	source *node
	s      *headwater.Stream
	// stamps counts the saves of a bookmark on it, and stamped is the last that was acknowledged.
	stamps, stamped int64

	mu      sync.Mutex
	entries map[stream.Offset]*job
	last    map[string]*job // by key
	owners  []*owner
}

// job is an entry, and what has become of it.
type job struct {
	stream.Offset
	before           *job // of the same key
	handled, durable bool
}

// owner is one consumer.
type owner struct {
	*consume.Consumer
	n *node
	d dice
	// acked were durably acknowledged before it started. It is known to have taken in the finish of counted.
	acked, counted map[*job]bool
	latest         map[string]*job
	running        map[string]int
}

func (r *run) newWork() *work {
	w := &work{run: r, source: r.start(auditor), entries: map[stream.Offset]*job{}, last: map[string]*job{}}
	var err error
	w.s, err = w.source.Create(r.ctx, workStream, stream.Config{})
	if err == nil {
		var first *consume.Cursor
		first, err = consume.Open(r.ctx, w.s, cursorName, consume.CursorOptions{})
		if err == nil {
			first.Close()
		}
	}
	if err != nil {
		r.fail("the work stream was not made: %w", err)
		return nil
	}
	return w
}

// produce appends, and trims as far as the cursor allows.
func (w *work) produce(d dice) {
	status, err := w.s.Status(w.ctx)
	batch := stream.Batch{ExpectedEnd: new(status.End)}
	w.mu.Lock()
	for range 1 + d.IntN(6) {
		e := stream.Entry{Offset: status.End, Key: fmt.Append(nil, d.IntN(4)), Span: pick[int64](d, 1, 1, 3)}
		j := &job{Offset: e.Offset, before: w.last[string(e.Key)]}
		w.entries[e.Offset], w.last[string(e.Key)], batch.Entries, status.End = j, j, append(batch.Entries, e), e.End()
	}
	w.mu.Unlock()
	if err == nil {
		_, err = w.s.AppendBatch(w.ctx, batch)
	}
	if err != nil {
		w.fail("an append with no faults failed: %w", err)
	}
	start, _ := w.s.Trim(w.ctx, status.End) // the cursor holds it back
	w.passed(start, "a trim")
	w.watermark()
}

func (w *work) watermark() (status consume.Status) {
	list, err := consume.List(w.ctx, w.s)
	if i := slices.IndexFunc(list, func(s consume.Status) bool { return s.Name == cursorName }); i < 0 {
		w.fail("the cursor is gone: %w", err)
	} else {
		status = list[i]
	}
	w.passed(status.Watermark, "the watermark")
	return status
}

// passed checks the entries that something durable has left behind.
func (w *work) passed(offset stream.Offset, what string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, j := range w.entries {
		j.durable = j.durable || j.Offset < offset
		if j.durable && !j.handled {
			w.fail("%s passed the unfinished entry %d, to %d", what, j.Offset, offset)
		}
	}
}

// takeOver starts a consumer, and leaves the one before to find out.
func (w *work) takeOver(ctx context.Context, d dice) {
	o := &owner{
		n: w.nodes[d.IntN(len(w.nodes))].Load(), d: w.dice(d.Uint64()),
		acked: map[*job]bool{}, counted: map[*job]bool{}, latest: map[string]*job{}, running: map[string]int{},
	}
	w.mu.Lock()
	for _, j := range w.entries {
		o.acked[j] = j.durable
	}
	w.mu.Unlock()
	s, err := o.n.Open(ctx, workStream)
	if second := w.scale(time.Second); err == nil {
		o.Consumer, err = consume.Start(ctx, cursorName, []*headwater.Stream{s}, func(ctx context.Context, e consume.Delivery) error { return w.handle(ctx, o, e) }, consume.Options{
			Workers: 1 + d.IntN(5), MaxEntries: pick(d, 3, 100), Backoff: second / 4, CommitInterval: second / 2, StopTimeout: pick(d, second/10, 2*second),
		})
	}
	w.remark(o.n, "starts a consumer: %v", err)
	if err == nil {
		w.owners = append(w.owners, o)
	}
}

func (w *work) handle(ctx context.Context, o *owner, e consume.Delivery) error {
	w.mu.Lock()
	j, key := w.entries[e.Offset], string(e.Key)
	switch latest := o.latest[key]; {
	case o.acked[j]:
		w.fail("entry %d was delivered again after a durable acknowledgement", j.Offset)
	case j.before != nil && !j.before.handled, latest != nil && latest != j && (latest.Offset > j.Offset || o.running[key] > 0):
		w.fail("entry %d was delivered out of key order", j.Offset)
	case latest != nil && latest != j:
		o.counted[latest] = true
	}
	o.latest[key] = j
	o.running[key]++
	takes, heeds, fails := w.scale(o.d.upTo(pick(o.d, time.Millisecond, time.Second, 4*time.Second))), o.d.chance(2), o.d.IntN(12)
	w.mu.Unlock()

	var cancelled <-chan struct{}
	if heeds {
		cancelled = ctx.Done()
	}
	var err error
	select {
	case <-time.After(takes):
	case <-cancelled:
		err = ctx.Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	o.running[key]--
	switch {
	case err != nil: // one that gives up and says that it has finished must not be believed
		return nil
	case fails == 0:
		panic("the dice say so")
	case fails == 1:
		return errors.New("the dice say so")
	}
	j.handled = true
	return nil
}

// steer resizes, commits, closes or replaces a consumer, which may be one that has been fenced.
func (w *work) steer(d dice) {
	ctx, cancel := w.deadline(d)
	defer cancel()
	w.owners = slices.DeleteFunc(w.owners, w.hasEnded)
	roll := d.IntN(16)
	if roll < 2 || len(w.owners) == 0 {
		w.takeOver(ctx, d)
		return
	}
	switch o := pick(d, w.owners...); {
	case roll < 3:
		_ = o.Close(ctx) // hasEnded judges the error
	case roll < 10:
		_ = o.Resize(pick(d, 1, 1, 2, 6)) // it may have stopped
	default:
		w.mu.Lock()
		counted := maps.Clone(o.counted)
		w.mu.Unlock()
		if o.Commit(ctx) == nil {
			w.mu.Lock()
			defer w.mu.Unlock()
			for j := range counted {
				j.durable = true
			}
		}
	}
}

func (w *work) hasEnded(o *owner) bool {
	now, cancel := context.WithCancel(w.ctx) // not a deadline, because a last commit that times out ends a consumer with one
	cancel()
	err := o.Wait(now)
	switch class := outcome.ClassOf(err); {
	case errors.Is(err, context.Canceled):
		return false
	case err == nil, class == outcome.Fenced, class.Transient(), isClosed(o.n.down), class == outcome.Damaged && w.lies:
	default:
		w.fail("a consumer on %s ended for no reason: %w", o.n.name, err)
	}
	return true
}

// finish demands that every entry is handled, and deletes the stream.
func (w *work) finish(d dice, nodes []*node) {
	if w == nil {
		return
	}
	w.eventually("the consumer does not catch up", nodes, func() error {
		if status := w.watermark(); status.Lag > 0 {
			w.owners = slices.DeleteFunc(w.owners, w.hasEnded)
			if len(w.owners) == 0 {
				w.takeOver(w.ctx, d)
			}
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
	w.close()
	if err := w.s.Delete(w.ctx); err != nil {
		w.fail("the work stream was not deleted: %w", err)
	}
	w.source.stop()
}

func (w *work) close() {
	if w != nil {
		for _, o := range w.owners {
			_ = o.Close(w.ctx) // hasEnded judges the error
			w.hasEnded(o)
		}
		w.sleep(4 * time.Second) // for the handlers that heed nothing
	}
}
