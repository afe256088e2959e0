package consume

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// The headers that an entry gains in a dead-letter stream, if it has room for them. Numbers are decimal.
const (
	StreamHeader   = "headwater-stream"
	CursorHeader   = "headwater-cursor"
	OffsetHeader   = "headwater-offset"
	AttemptsHeader = "headwater-attempts"
	ErrorHeader    = "headwater-error" // its first 1,000 characters, with credentials redacted
)

// letter is an entry on its way to the dead-letter stream. One worker has it at a time.
type letter struct {
	cause    error
	attempts int
	// doubt is an append of it that may have committed.
	doubt stream.Attempt
}

// checkWritable refuses a stream that takes no plain appends, because an adapter owns it.
func checkWritable(s *headwater.Stream) error {
	return s.Check(stream.Batch{Entries: []stream.Entry{{}}})
}

// post returns nil once the entry is in the dead-letter stream, or is an output that will commit with its acknowledgement.
func (c *Consumer) post(ctx context.Context, d *Delivery, l *letter) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	to := c.opts.DeadLetter
	if l.doubt.Valid() {
		_, err := to.Store().Settle(ctx, l.doubt)
		if outcome.Of(err) == outcome.KnownCommitted {
			return nil
		}
		if outcome.Of(err) == outcome.MayHaveCommitted && outcome.ClassOf(err) != outcome.Expired {
			return err
		}
		l.doubt = stream.Attempt{}
	}
	// It takes the time of this append, or retention by age could drop it at once.
	entry := stream.Entry{Span: d.Span, Key: d.Key, Value: d.Value, Headers: slices.Concat(d.Headers, []stream.Header{
		{Name: StreamHeader, Value: []byte(d.Stream.Name())},
		{Name: CursorHeader, Value: []byte(c.name)},
		{Name: OffsetHeader, Value: strconv.AppendInt(nil, int64(d.Offset), 10)},
		{Name: AttemptsHeader, Value: strconv.AppendInt(nil, int64(l.attempts), 10)},
		{Name: ErrorHeader, Value: []byte(describe(l.cause))},
	})}
	if to.Check(stream.Batch{Entries: []stream.Entry{entry}}) != nil {
		entry.Headers = d.Headers
	}
	if c.opts.ExactlyOnce {
		return d.Output(to, entry)
	}
	res, err := to.Append(ctx, entry)
	if outcome.ClassOf(err) == outcome.TooLarge { // a wrapper may have added to it
		entry.Headers = d.Headers
		res, err = to.Append(ctx, entry)
	}
	if outcome.ClassOf(err) == outcome.Fenced && outcome.Of(err) == outcome.KnownNotCommitted && to.Reclaim(ctx) == nil {
		res, err = to.Append(ctx, entry)
	}
	if outcome.Of(err) == outcome.KnownCommitted {
		return nil
	}
	if outcome.Of(err) == outcome.MayHaveCommitted {
		l.doubt = res.Attempt
	}
	return err
}

// describe returns a handler's error as bounded, valid text. fmt survives an Error method that panics.
func describe(err error) string {
	return strings.ToValidUTF8(fmt.Sprintf("%.1000s", metrics.Redact(fmt.Sprintf("%.10000v", err))), "?")
}
