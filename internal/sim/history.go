package sim

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

type kind string

const (
	appending   kind = "append"
	settling    kind = "settle"
	takingOver  kind = "take over"
	reading     kind = "read"
	following   kind = "follow"
	getting     kind = "get"
	scanning    kind = "scan"
	configuring kind = "reconfigure"
	trimming    kind = "trim"
	holding     kind = "hold"
	releasing   kind = "release"
	sealing     kind = "seal"
	deleting    kind = "delete"
	rushing     kind = "collect with no grace"
	erasing     kind = "erase"
	remark      kind = "--"
)

// op is one call and its answer. Its kind says which fields are set.
type op struct {
	kind   kind
	node   *node
	stream stream.ID
	name   string
	// call and back order it among all ops, and call identifies it.
	call, back int64
	from, to   time.Duration
	err        error

	batch  stream.Batch
	result stream.Result
	// of is the append that a settle asks about, or the takeover that made an append's explicit writer.
	of *op
	// behind is the append before this one in its pipeline.
	behind *op
	term   uint64

	request stream.ReadRequest
	read    stream.ReadResult
	// key is a get's or a scan's, and is nil for a scan of all keys. limit, unless it is 0, stops a scan. Their entries are in read.
	key    []byte
	scan   stream.ScanRequest
	limit  int
	config stream.Config
	// offset is a trim's, a hold's, or what a get found. start is where the trim left the stream.
	offset, start stream.Offset
	// view is Committed for a trim that spares the compacted view. A get or a scan reads in it.
	view stream.View
	text string
}

func (o *op) String() string {
	var what string
	switch o.kind {
	case appending:
		var dates []float64
		var written []string
		for _, e := range o.batch.Entries {
			written = append(written, describe(&e))
			dates = append(dates, e.Time.Sub(o.node.r.began).Seconds())
		}
		what = fmt.Sprintf("entries %v dated %.3f → %v", written, dates, o.result.Attempt)
		for _, c := range o.batch.ExpectedKeys {
			what = fmt.Sprintf("expecting %q at %d, %s", c.Key, c.Offset, what)
		}
		if o.batch.ExpectedEnd != nil {
			what = fmt.Sprint("expecting ", *o.batch.ExpectedEnd, ", ", what)
		}
		if o.behind != nil {
			what = fmt.Sprint("behind #", o.behind.call, ", ", what)
		}
	case takingOver:
		what = fmt.Sprint("in term ", o.term)
	case reading, following:
		what = fmt.Sprintf("%v from %d → %d entries to %d of [%d, %d), compacted to %d",
			o.request.View, max(o.request.From, -1), len(o.read.Entries), o.read.Next, o.read.Trim, o.read.End, o.read.Coverage)
	case getting:
		what = fmt.Sprintf("%v %q → %d", o.view, o.key, o.offset)
	case scanning:
		var offsets []stream.Offset
		for _, e := range o.read.Entries {
			offsets = append(offsets, e.Offset)
		}
		what = fmt.Sprintf("%+v, limit %d → %v", o.scan, o.limit, offsets)
		if o.key != nil {
			what = fmt.Sprintf("%q %s", o.key, what)
		}
	case configuring:
		what = fmt.Sprintf("to %v, index %t", o.config.Profile, o.config.IndexKeys)
	case trimming:
		what = fmt.Sprintf("%v before %d → %d", o.view, o.offset, o.start)
	case holding:
		what = fmt.Sprint("at ", o.offset)
	default:
		what = o.text
	}
	if o.of != nil {
		what = fmt.Sprintf("(#%d) %s", o.of.call, what)
	}
	if o.err != nil {
		what += fmt.Sprintf(": %v: %v", outcome.Of(o.err), o.err)
	}
	return fmt.Sprintf("#%d–%d %.3f–%.3f %s %s/%.4s %s %s", o.call, o.back, o.from.Seconds(), o.to.Seconds(), o.node.name, o.name, o.stream, o.kind, what)
}

// describe gives an entry's key and span, and marks a tombstone.
func describe(e *stream.Entry) string {
	switch {
	case e.Key == nil:
		return fmt.Sprint("nil×", e.Span)
	case e.Value == nil:
		return fmt.Sprintf("%q×%d(tombstone)", e.Key, e.Span)
	}
	return fmt.Sprintf("%q×%d", e.Key, e.Span)
}

// history is every op, in the order of their calls.
type history struct {
	began time.Time

	opsMu    sync.Mutex
	clock    int64
	ops      []*op
	attempts []*op // the appends that have come back with one
}

func (h *history) begin(o *op) *op {
	h.opsMu.Lock()
	defer h.opsMu.Unlock()
	h.clock++
	o.call, o.from, h.ops = h.clock, time.Since(h.began), append(h.ops, o)
	return o
}

func (h *history) end(o *op, err error) *op {
	h.opsMu.Lock()
	defer h.opsMu.Unlock()
	h.clock++
	o.back, o.to, o.err = h.clock, time.Since(h.began), err
	if o.kind == appending && o.result.Attempt.Valid() {
		h.attempts = append(h.attempts, o)
	}
	return o
}

// tick returns a reading of the clock that orders the ops.
func (h *history) tick() int64 {
	h.opsMu.Lock()
	defer h.opsMu.Unlock()
	h.clock++
	return h.clock
}

func (h *history) remark(n *node, format string, args ...any) {
	h.end(h.begin(&op{kind: remark, node: n, text: fmt.Sprintf(format, args...)}), nil)
}

// recentAttempt returns one of the last few appends with an attempt, or nil.
func (h *history) recentAttempt(d dice) *op {
	h.opsMu.Lock()
	defer h.opsMu.Unlock()
	if len(h.attempts) == 0 {
		return nil
	}
	return pick(d, h.attempts[max(len(h.attempts)-6, 0):]...)
}

func (h *history) String() string {
	var text strings.Builder
	for _, o := range h.ops {
		fmt.Fprintln(&text, o)
	}
	return text.String()
}
