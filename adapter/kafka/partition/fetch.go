package partition

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A fetch notes the offsets, reads the compacted view up to the visible offset, and joins the entries into one run of batches.
// The compacted view goes on with the committed entries past its coverage, so the same read serves any topic.
//
// No lock is held during the read, and upkeep may meanwhile prune the aborted transactions that compaction or retention
// has passed. A read_committed fetch that has read from before that point could return aborted batches without naming
// them. So it checks afterwards how far the state has been pruned, and starts again if it was overtaken.

// FetchRequest asks for the batches from the one that holds an offset.
type FetchRequest struct {
	Offset int64
	// MaxBytes bounds them, but for a first batch that is larger, unless Strict is set.
	MaxBytes int
	Strict   bool
	// ReadCommitted stops at the last stable offset, and not at the high watermark.
	ReadCommitted bool
	// Into, if it is large enough, is the memory that the batches are put in.
	Into []byte
}

// readBuffers holds the memory that entries are read into, on their way to becoming batches.
var readBuffers = sync.Pool{New: func() any { return new(stream.Buffer) }}

const maxPooledBytes = 16 << 20

// Fetched is what a fetch returns. Its offsets are set beside an error too.
type Fetched struct {
	Offsets
	// Batches are whole, and one after another. Next is the offset after them.
	Batches []byte
	Next    int64
	// Aborted has, if asked for, the transactions among them that a consumer must skip.
	Aborted []Aborted
}

// Fetch returns at once. Use [Log.Notify] to wait for more. Below the visible offset it returns
// at least one batch, unless Strict forbids that, and the last batch there ends with a record at
// the last offset. Where compaction has removed that record, a transaction marker of no producer stands in for it.
func (l *Log) Fetch(ctx context.Context, req FetchRequest) (Fetched, error) {
	l.keepTail(ctx)
	for overtaken := 0; ; {
		f, err := l.fetch(ctx, req)
		switch {
		case errors.Is(err, errOvertaken) && overtaken < maxOvertaken:
			overtaken++
		case err == nil && len(f.Batches) == 0 && f.Next > req.Offset: // compaction, a loss or a foreign entry has left nothing there
			req.Offset = f.Next
		default:
			return f, err
		}
	}
}

// keepTail has the store keep the stream's recent entries in memory. If that fails, the next fetch tries again.
func (l *Log) keepTail(ctx context.Context) {
	if l.tailing.Swap(true) {
		return
	}
	if err := l.tail.Add(ctx, l.s.ID(), math.MaxInt64); err != nil {
		l.tailing.Store(false)
	}
}

// errOvertaken says that aborted transactions were pruned during a read which may have needed them.
// The next read sees the compaction or the trim that allowed this, and so does not need them.
var errOvertaken = outcome.New(outcome.Conflict, "compaction or retention overtook the fetch")

// maxOvertaken is how often a fetch may be overtaken before its client is told to try again.
const maxOvertaken = 3

// fetch makes one read.
func (l *Log) fetch(ctx context.Context, req FetchRequest) (Fetched, error) {
	l.mu.Lock()
	f := Fetched{Offsets: l.offsets, Next: req.Offset}
	end := l.state.end
	err := l.err
	l.mu.Unlock()
	until := f.Visible(req.ReadCommitted)
	switch {
	case err != nil:
		return f, err
	case req.Offset < f.LogStart || req.Offset > end:
		// A consumer resets its position at this refusal, so it must not come from a leader that is out of date.
		if _, err := l.confirmLeadership(ctx); err != nil {
			return f, err
		}
		return f, refuse(kerr.OffsetOutOfRange, "offset %d is outside [%d, %d]", req.Offset, f.LogStart, end)
	case req.Offset >= until || (req.MaxBytes <= 0 && req.Strict):
		return f, nil
	}
	buffer, _ := readBuffers.Get().(*stream.Buffer)
	defer func() {
		if cap(buffer.Bytes) <= maxPooledBytes {
			readBuffers.Put(buffer)
		}
	}()
	res, err := l.s.Read(ctx, stream.ReadRequest{
		From: stream.Offset(req.Offset), Until: stream.Offset(until), View: stream.Compacted,
		MaxBytes: int64(max(req.MaxBytes, 1)), StrictBytes: req.Strict, Buffer: buffer,
	})
	if outcome.ClassOf(err) == outcome.TooLarge { // the first batch is over a strict limit
		return f, nil
	}
	if err == nil {
		err = l.dropForeign(ctx, &res)
	}
	if err == nil {
		f.Batches, f.Next, err = l.join(&req, &res, until)
	}
	err = l.endIfFatal(readError(err))

	l.mu.Lock()
	defer l.mu.Unlock()
	l.publish(Offsets{LogStart: int64(res.Trim)})
	f.LogStart = l.offsets.LogStart
	if err == nil && req.ReadCommitted {
		// Compaction drops aborted batches and all transaction markers, so a consumer must not wait for those.
		from := max(req.Offset, int64(res.Coverage))
		if len(res.Entries) > 0 { // nor for a marker in a lost range that the read has stepped over
			from = max(from, int64(res.Entries[0].Offset))
		}
		f.Aborted = l.state.abortedIn(from, f.Next)
		if int64(res.Coverage) < l.state.pruned {
			return Fetched{Offsets: f.Offsets, Next: req.Offset}, errOvertaken
		}
	}
	return f, err
}

// join returns the batches of a read that was to stop at until, and the offset after them.
//
// Some consumers move on only by records, and not by the offsets in a batch's header. So a gap that
// compaction has left at the end is closed by a transaction marker,
// which is a record that applications do not see.
func (l *Log) join(req *FetchRequest, res *stream.ReadResult, until int64) (batches []byte, next int64, err error) {
	size := 0
	for i := range res.Entries {
		size += len(res.Entries[i].Value)
	}
	batches = slices.Grow(req.Into[:0], size)
	next = req.Offset
	reachedEnd := int64(res.Next) >= until
	for i := range res.Entries {
		e := &res.Entries[i]
		start := len(batches)
		end := int64(e.End())
		batches = append(batches, e.Value...)
		// Only the last batch can leave a consumer short: of the end, or of any record that is new to it.
		if i == len(res.Entries)-1 && (reachedEnd || int64(e.Offset) < req.Offset) {
			end, err = batch(batches[start:]).endAtLastRecord()
			if err != nil {
				return nil, req.Offset, err
			}
		}
		if end <= req.Offset { // the consumer has all that is left of it
			batches = batches[:start]
			break
		}
		next = end
	}
	if len(batches) == 0 && !reachedEnd {
		return batches, int64(res.Next), nil
	}
	if next >= until || !reachedEnd {
		return batches, next, nil
	}
	// The read has reached until, and the last record has not.
	marker := newMarker(Marker{Producer: -1, Epoch: -1, Commit: true}, time.UnixMilli(-1))
	if len(batches) > 0 && len(batches)+len(marker) > req.MaxBytes {
		return batches, next, nil
	}
	marker.set64(atOffset, until-1)
	marker.set32(atLeaderEpoch, l.EpochAt(until-1))
	return append(batches, marker...), until, nil
}
