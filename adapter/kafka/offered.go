package kafka

import (
	"context"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka/internal/encode"
	"github.com/headwater-log/headwater/adapter/kafka/partition"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// offered is one of the host's streams, as a partition that can only be read. It takes no writer and stores nothing.
//
// A fetch reads the compacted view, and writes each entry as one record at its first offset. It has no transactions,
// and no leader epochs, because its entries never change. It is safe for concurrent use.
type offered struct {
	s     *headwater.Stream
	watch *read.Watch
	// watched says that the stream is in the watch, which is from the first fetch on.
	watched atomic.Bool

	mu      sync.Mutex
	offsets partition.Offsets
	// current says that a read has set the offsets, and that the watch has told of no trouble since.
	current  bool
	watchers map[chan<- struct{}]struct{}
}

func newOffered(s *headwater.Stream, watch *read.Watch) *offered {
	return &offered{s: s, watch: watch, watchers: map[chan<- struct{}]struct{}{}}
}

// hear takes in what the watch has told.
func (o *offered) hear(change stream.Change) {
	o.mu.Lock()
	defer o.mu.Unlock()
	troubled := change.Err != nil || change.Deleted
	o.current = o.current && !troubled
	o.publish(0, change.End, troubled)
}

// saw takes in the bounds that a read has found, and returns the offsets.
func (o *offered) saw(start, end stream.Offset) partition.Offsets {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.current = true
	o.publish(start, end, false)
	return o.offsets
}

// publish needs the lock.
func (o *offered) publish(start, end stream.Offset, wake bool) {
	wake = wake || int64(end) > o.offsets.HighWatermark
	high := max(o.offsets.HighWatermark, int64(end))
	o.offsets = partition.Offsets{LogStart: max(o.offsets.LogStart, int64(start)), LastStable: high, HighWatermark: high}
	if !wake {
		return
	}
	for watcher := range o.watchers {
		select {
		case watcher <- struct{}{}:
		default:
		}
	}
}

func (o *offered) Notify(wake chan<- struct{}) (stop func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.watchers[wake] = struct{}{}
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.watchers, wake)
	}
}

func (o *offered) Offsets() partition.Offsets {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.offsets
}

func (o *offered) Refresh(ctx context.Context) (partition.Offsets, error) {
	status, err := o.s.Status(ctx)
	if err != nil {
		return o.Offsets(), err
	}
	return o.saw(status.Compacted.Start, status.End), nil
}

func (*offered) Epoch() int32        { return -1 }
func (*offered) EpochAt(int64) int32 { return -1 }

func (o *offered) EpochEnd(epoch int32) (found int32, end int64) {
	return epoch, o.Offsets().HighWatermark
}

// entryBuffers holds the memory that entries are read into, on their way to becoming batches.
var entryBuffers = sync.Pool{New: func() any { return new(stream.Buffer) }}

// Fetch is [partition.Log.Fetch].
func (o *offered) Fetch(ctx context.Context, req partition.FetchRequest) (partition.Fetched, error) {
	if !o.watched.Swap(true) {
		if err := o.watch.Add(ctx, o.s.ID(), 0); err != nil {
			o.watched.Store(false)
			return partition.Fetched{}, err
		}
	}
	o.mu.Lock()
	f, current := partition.Fetched{Offsets: o.offsets, Next: req.Offset}, o.current
	o.mu.Unlock()
	// Even a fetch with no room reads if the offsets are not current, or the partition would seem empty.
	if current && (req.Offset == f.HighWatermark || (req.MaxBytes <= 0 && req.Strict)) {
		return f, nil
	}
	buffer, _ := entryBuffers.Get().(*stream.Buffer)
	defer func() {
		if cap(buffer.Bytes) <= 4*maxFetchBytes {
			entryBuffers.Put(buffer)
		}
	}()
	// Compaction, a loss or a span may have left no record in what one read covers.
	for from := stream.Offset(max(req.Offset, -1)); ; {
		res, err := o.s.Read(ctx, stream.ReadRequest{From: from, View: stream.Compacted, MaxBytes: int64(max(req.MaxBytes, 1)), StrictBytes: req.Strict, Buffer: buffer})
		if class := outcome.ClassOf(err); class != 0 && class != outcome.EndOfStream && class != outcome.TooLarge {
			return f, consumersError(err)
		}
		f.Offsets = o.saw(res.Trim, res.End)
		if err != nil {
			return f, nil
		}
		f.Batches, f.Next = batchesOf(&req, &res)
		if len(f.Batches) > 0 || res.Next >= res.End || f.Next < int64(res.Next) {
			return f, nil
		}
		from, f.Next = res.Next, req.Offset
	}
}

// batchesOf returns the batches for a read's entries, and the offset after them.
func batchesOf(req *partition.FetchRequest, res *stream.ReadResult) (batches []byte, next int64) {
	entries := res.Entries
	if len(entries) > 0 && int64(entries[0].Offset) < req.Offset { // the consumer is inside its span
		entries = entries[1:]
	}
	into := req.Into[:0]
	if size := encodedSize(entries); size > cap(into) {
		into = make([]byte, 0, size)
	}
	batch, added := encode.Begin(into), 0
	for added < len(entries) && batch.Add(&entries[added], entries[added].Offset, req.MaxBytes) {
		added++
	}
	batches, next = batch.End(), req.Offset
	if added > 0 {
		next = int64(entries[added-1].Offset) + 1
	}
	switch {
	case req.Strict && len(batches) > req.MaxBytes:
		return nil, req.Offset
	case added == 0 && res.Next < res.End:
		return nil, int64(res.Next)
	case added < len(entries) || res.Next < res.End || next >= int64(res.End):
		return batches, next
	case len(batches)+encode.GapBytes > req.MaxBytes && (added > 0 || req.Strict):
		return batches, next
	}
	// The read has reached the end, and the last record has not.
	return encode.AppendGap(batches, res.End-1), int64(res.End)
}

// encodedSize is about that of some entries as a batch.
func encodedSize(entries []stream.Entry) int {
	size := int64(encode.HeaderBytes + encode.GapBytes)
	for i := range entries {
		size += entries[i].Size() + 16
	}
	return int(size)
}

// consumersError gives a wrapper's refusal a code that consumers report to their applications.
func consumersError(err error) error {
	if outcome.ClassOf(err) != outcome.Refused {
		return err
	}
	return outcome.Wrap(outcome.Refused, kerr.TopicAuthorizationFailed, "%v", err)
}

// Search is [partition.Log.Search].
func (o *offered) Search(ctx context.Context, millis, until int64) (partition.Found, error) {
	none := partition.Found{Offset: -1, Time: -1, LeaderEpoch: -1}
	status, err := o.s.Status(ctx)
	if err != nil {
		return none, err
	}
	indexed, err := o.s.OffsetAt(ctx, time.UnixMilli(millis))
	if err != nil {
		return none, err
	}
	// Only the committed view is indexed by time. So what compaction has left before that view is searched whole, and first.
	for _, r := range []stream.Range{{Start: status.Compacted.Start, End: status.Trim}, {Start: indexed, End: stream.Offset(until)}} {
		if r.Start >= r.End {
			continue
		}
		for e, err := range o.s.Scan(ctx, stream.ScanRequest{From: r.Start, Until: r.End, View: stream.Compacted, Borrow: true}) {
			switch {
			case outcome.ClassOf(err) == outcome.Trimmed:
				return none, outcome.Wrap(outcome.Conflict, err, "retention overtook the search")
			case err != nil:
				return none, consumersError(err)
			case encode.Millis(e.Time) >= millis && e.Offset >= status.Compacted.Start:
				return partition.Found{Offset: int64(e.Offset), Time: encode.Millis(e.Time), LeaderEpoch: -1}, nil
			}
		}
	}
	return none, nil
}

// Latest is [partition.Log.Latest]. It finds the latest time by bisection, so it costs some 45 searches.
func (o *offered) Latest(ctx context.Context, until int64) (partition.Found, error) {
	const lastMillis = math.MaxInt64 / int64(time.Millisecond)
	latest := partition.Found{Offset: -1, Time: -1, LeaderEpoch: -1}
	for low, high := int64(0), lastMillis; low <= high; {
		middle := low + (high-low)/2
		found, err := o.Search(ctx, middle, until)
		switch {
		case err != nil:
			return found, err
		case found.Offset < 0:
			high = middle - 1
		default:
			latest, low = found, found.Time+1
		}
	}
	return latest, nil
}

// configs describes the stream's settings as a topic's, none of which can be altered.
func (o *offered) configs(ctx context.Context) ([]kmsg.DescribeConfigsResponseResourceConfig, error) {
	status, err := o.s.Status(ctx)
	limit := func(n int64) string {
		if n == 0 {
			return "-1"
		}
		return strconv.FormatInt(n, 10)
	}
	retention, compaction := status.Config.Retention, status.Config.Compaction
	configs := map[string]string{"retention.ms": limit(retention.Age.Milliseconds()), "retention.bytes": limit(retention.Bytes), "cleanup.policy": "delete"}
	if compaction.Enabled {
		configs["cleanup.policy"] = "compact"
		if retention != (stream.Retention{}) {
			configs["cleanup.policy"] = "compact,delete"
		}
		if compaction.TombstoneAge != 0 {
			configs["delete.retention.ms"] = strconv.FormatInt(compaction.TombstoneAge.Milliseconds(), 10)
		}
	}
	list := describe(configs)
	for i := range list {
		list[i].ReadOnly = true
	}
	return list, err
}
