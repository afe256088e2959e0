package wal

import (
	"context"
	"sync"

	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/stream"
)

// request is one admitted append. Engine.mu guards it from when it joins its lane until its caller is woken.
type request struct {
	// Batch is the entries, encoded. They carry no offsets, so the same bytes serve every try.
	format.Batch
	// cost is what it has taken from the buffer.
	cost int64
	// expectedEnd is the offset at which it must start, if hasExpectedEnd.
	hasExpectedEnd bool
	expectedEnd    stream.Offset
	// keys is its conditions on keys, or nil. entries counts its entries.
	keys    *keyConditions
	entries int
	// state is the caller state that it commits, or nil.
	state []byte
	// pipelined says that it came from Submit.
	pipelined bool
	// joint is set if it is one lane's part of a joint commit. It is then offered and decided only through that.
	joint *joint
	// copied says that a wrapper holds a copy of it. See [Writer.chargeCopy].
	copied     bool
	admittedAt int64
	span       metrics.Span

	// calledAt is before admittedAt if it had to wait. traffic is where it is counted until it is decided.
	calledAt int64
	traffic  *traffic
	// placed and completed say that its first group, and the last step of a sync profile, have been measured.
	placed, completed bool

	// attempt is set when it is offered offsets. total and latest are what the head's
	// Total and Latest will be once it has committed.
	attempt       stream.Attempt
	total, latest int64
	// headRead says that the lane has begun to read its head since this append joined it.
	headRead bool
	// exposed says that its caller has stopped waiting, and has been given the attempt.
	exposed bool

	// lent counts the groups that are copying its bytes. stillLent says that one was when it was decided, so its memory must not be used again.
	lent      int
	stillLent bool

	// decided says that err is its final outcome. profile is the stream's at that time.
	decided bool
	err     error
	profile stream.Profile
	// done wakes the caller. It is closed if the append is pipelined. Otherwise it is sent to, so that the request can be used again.
	done chan struct{}
	next *request // in a requestList
}

// fill encodes a batch into r. size is at least its encoded size.
func (r *request) fill(batch *stream.Batch, size, now int64) {
	r.Encode(batch.Entries, size, now)
	r.entries = len(batch.Entries)
	if batch.ExpectedEnd != nil {
		r.hasExpectedEnd, r.expectedEnd = true, *batch.ExpectedEnd
	}
	if batch.State != nil {
		r.state = append([]byte{}, batch.State...)
	}
}

// awaitDecision reports whether the append was decided before ctx ended.
func (r *request) awaitDecision(ctx context.Context) bool {
	ended := ctx.Done()
	if ended == nil { // a select costs three times as much
		<-r.done
		return true
	}
	select {
	case <-r.done:
		return true
	case <-ended:
		return false
	}
}

// requestList links requests through their own field, so that deciding an append allocates nothing.
type requestList struct{ first, last *request }

func (l *requestList) add(r *request) {
	if l.first == nil {
		l.first = r
	} else {
		l.last.next = r
	}
	l.last = r
}

// wakeAll wakes the requests' callers, in order.
func (l *requestList) wakeAll() {
	for r := l.first; r != nil; {
		next := r.next // once its caller is awake, r may be reused
		r.next = nil
		if r.pipelined {
			r.span.End(r.err)
			close(r.done)
		} else {
			r.done <- struct{}{}
		}
		r = next
	}
}

// recycle keeps a decided request and its memory for another append, unless that memory is large.
func (e *Engine) recycle(r *request) {
	if cap(r.Data) <= 1<<20 && !r.stillLent {
		*r = request{Batch: r.Batch, done: r.done}
		e.requests.Put(r)
	}
}

// batchPool has the memory of large pipelined batches. Their requests live in futures, and so cannot be recycled whole.
type batchPool struct{ pool sync.Pool }

const minPooledBytes, maxPooledBytes = 16 << 10, 4 << 20

// get returns memory of at least size bytes and at most four times that, or nil.
func (p *batchPool) get(size int64) []byte {
	if size < minPooledBytes {
		return nil
	}
	data, ok := p.pool.Get().(*[]byte)
	if !ok || int64(cap(*data)) < size || int64(cap(*data)) > 4*size {
		return nil
	}
	return *data
}

func (p *batchPool) put(data []byte) {
	if cap(data) >= minPooledBytes && cap(data) <= maxPooledBytes {
		p.pool.Put(new(data))
	}
}
