package partition

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// An append goes through three steps.
//
//  1. submit checks the batch against the state, gives it the state's end as its offset, and submits it to the writer.
//  2. submit then applies the batch to the state, without waiting for it to commit. So the producer's
//     next batch can be checked at once, and many batches share a group commit.
//  3. drain waits for the appends in order, and publishes the offsets of each one that has committed.
//
// If step 1 fails, as it does when one of the store's wrappers refuses the batch, the state is unchanged and the log goes on.
// If step 3 fails, the state holds a batch that the stream may lack, so the log ends.
//
// Each batch is submitted with its offset as the expected end. So the stream cannot store it at any other offset than its header's.

// ErrUnconfirmed refuses a batch that would begin a transaction here, and came with no serial.
var ErrUnconfirmed = refuse(kerr.InvalidTxnState, "no coordinator has confirmed the batch's transaction")

// Marker ends a producer's transaction.
type Marker struct {
	Producer int64
	Epoch    int16
	Commit   bool
	// Serial numbers the producer's transactions, rising from 1 by any steps. So a transaction marker that is
	// repeated or late cannot end the next transaction, and a late batch cannot reopen the last.
	Serial int64
}

// Append is a batch on its way into the log.
type Append struct {
	// The batch takes the offsets from offset up to end. stable is the last stable offset once it has committed.
	offset, end, stable int64
	// future is nil once it has been decided.
	future atomic.Pointer[wal.Future]
	// done is closed once result and err are final. It is nil for a batch that had committed already.
	done   chan struct{}
	result stream.Result
	err    error
}

// Wait returns the batch's offset once it is durable and can be fetched. If ctx ends first, it may still commit.
func (a *Append) Wait(ctx context.Context) (offset int64, err error) {
	if a.done != nil {
		select {
		case <-a.done:
		case <-ctx.Done():
			return -1, outcome.Restate(ctx.Err(), outcome.MayHaveCommitted)
		}
	}
	if a.err != nil {
		return -1, a.err
	}
	return a.offset, nil
}

// Result is Wait with the outcomes of a stream's append, so one that may have committed has an attempt to settle.
// If ctx ends before the batch has been given to the storage, it is withdrawn, and that ends the log.
func (a *Append) Result(ctx context.Context) (stream.Result, error) {
	if a.done == nil {
		return stream.Result{Range: stream.Range{Start: stream.Offset(a.offset), End: stream.Offset(a.end)}}, nil
	}
	select {
	case <-a.done:
	case <-ctx.Done():
		if future := a.future.Load(); future != nil {
			return future.Wait(ctx)
		}
		<-a.done
	}
	return a.result, a.err
}

// Submit gives a batch its place in the log, and returns once its bytes may be reused. A retry
// gets the append of its original, also from an earlier leader.
//
// A producer's first batch here, if it is not at sequence 0, is refused once with a code that
// clients retry. That keeps it from passing an earlier batch which is still to be retried. The log
// cannot know of one that failed before it came here: see [Batch.BehindFailed].
//
// A batch that begins a transaction on this partition needs the serial of that transaction, from a
// coordinator that will send its transaction marker here. Given 0, it is refused with [ErrUnconfirmed].
func (l *Log) Submit(ctx context.Context, b Batch, serial int64) (*Append, error) {
	if b.b == nil {
		return nil, outcome.New(outcome.Invalid, "the batch has not been validated")
	}
	a, err := l.submit(ctx, b.b, 0, func() (*Append, error) { return l.checkBatch(b, serial) })
	if outcome.ClassOf(err) == outcome.Invalid && !errors.Is(err, ErrUnconfirmed) {
		// Clients do not recover from most of these, so they must not come from a leader that is out of date.
		if _, err := l.confirmLeadership(ctx); err != nil {
			return nil, err
		}
	}
	return a, err
}

// checkBatch refuses a producer's batch, or returns the original append if the batch is a retry.
// It returns neither for a batch that is to be appended. The caller holds mu.
func (l *Log) checkBatch(b Batch, serial int64) (*Append, error) {
	original, err := l.state.admit(b, serial, l.firsts)
	if original == nil {
		return nil, err
	}
	if i := slices.IndexFunc(l.pending, func(a *Append) bool { return a.offset == original.offset }); i >= 0 {
		return l.pending[i], nil
	}
	return &Append{offset: original.offset, end: original.offset + int64(original.span)}, nil
}

// SubmitMarker is Submit for a transaction marker. One that is known already, or superseded, adds nothing.
func (l *Log) SubmitMarker(ctx context.Context, m Marker) (*Append, error) {
	if m.Producer < 0 || m.Epoch < 0 || m.Serial <= 0 {
		return nil, outcome.New(outcome.Invalid, "a marker needs a producer, its epoch and a serial")
	}
	return l.submit(ctx, newMarker(m, time.Now()), m.Serial, func() (*Append, error) { return l.checkMarker(m), nil })
}

// checkMarker returns nil for a transaction marker that is to be appended. For any other it returns
// the latest append, because the batch that makes this one needless may still be pending. The caller holds mu.
func (l *Log) checkMarker(m Marker) *Append {
	p := l.state.producers[m.Producer]
	switch {
	case p == nil || (m.Serial > p.serial && m.Epoch >= p.epoch):
		return nil
	case l.last != nil:
		return l.last
	default:
		return &Append{offset: l.state.end - 1, end: l.state.end}
	}
}

// submit appends b, unless check refuses it or returns an earlier append to stand for it.
// check runs under mu. serial is that of a transaction marker, and 0 for any other batch.
func (l *Log) submit(ctx context.Context, b batch, serial int64, check func() (*Append, error)) (*Append, error) {
	if err := acquire(ctx, l.submitting); err != nil {
		return nil, err
	}
	defer l.submitting.Release(1)

	l.mu.Lock()
	var earlier *Append
	err := l.err
	if err == nil {
		earlier, err = check()
	}
	offset := stream.Offset(l.state.end)
	epoch := l.epoch
	l.mu.Unlock()
	if earlier != nil || err != nil {
		return earlier, err
	}

	b.set64(atOffset, int64(offset))
	b.set32(atLeaderEpoch, epoch)
	entry := stream.Entry{Span: b.span(), Value: b, Time: timeOf(b.int64(atMaxTime))}
	if serial != 0 {
		entry.Headers = []stream.Header{{Name: "serial", Value: binary.AppendVarint(nil, serial)}}
	}
	future, err := l.w.Submit(ctx, stream.Batch{Entries: []stream.Entry{entry}, ExpectedEnd: &offset})
	if err != nil {
		return nil, l.endIfFatal(err)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.state.apply(b, serial, time.Now())
	delete(l.firsts, b.int64(atProducer))
	a := &Append{offset: int64(offset), end: l.state.end, stable: l.state.stable(), done: make(chan struct{})}
	a.future.Store(future)
	l.pending = append(l.pending, a)
	l.last = a
	if len(l.pending) == 1 {
		go l.drain(a)
	}
	l.addBacklog(len(b))
	return a, nil
}

// timeOf returns a Kafka timestamp as an entry's time. One that is absent becomes the time of the append.
func timeOf(millis int64) time.Time {
	const latest = 9e12 // in 2255, near the last that an entry can have
	if millis < 0 {
		return time.Time{}
	}
	return time.UnixMilli(min(millis, latest))
}

// drain waits for each pending append in turn, beginning with a, until there are none.
func (l *Log) drain(a *Append) {
	for a != nil {
		// This wait needs no deadline: the writer decides every append, at the latest when the store closes.
		result, err := a.future.Load().Wait(context.Background())
		a.result = result
		if outcome.Of(err) != outcome.KnownCommitted {
			a.err = err
			l.end(err)
		}
		a = l.finish(a)
	}
}

// finish answers the oldest pending append, which has been decided. It returns the next one, or nil.
func (l *Log) finish(a *Append) (next *Append) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.err == nil { // this comes before the answer, so that a producer can fetch what it was told is stored
		l.publish(Offsets{LastStable: a.stable, HighWatermark: a.end})
	}
	a.future.Store(nil)
	close(a.done)
	l.pending[0] = nil
	l.pending = l.pending[1:]
	if len(l.pending) == 0 {
		return nil
	}
	return l.pending[0]
}
