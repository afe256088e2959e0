package sim

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

// client makes calls on one stream through one node, and records them.
type client struct {
	n *node
	s *headwater.Stream
}

// writer is an explicit writer, and the takeover that made it.
type writer struct {
	*wal.Writer
	client
	made *op
}

// open returns a client of the stream that has a name now, which it creates if need be.
func (n *node) open(ctx context.Context, plan *streamPlan) (c client, ok bool) {
	n.mu.Lock()
	s := n.handles[plan.name]
	n.mu.Unlock()
	if s == nil {
		s, _ = n.OpenOrCreate(ctx, plan.name, plan.config) // the caller tries again
		n.mu.Lock()
		n.handles[plan.name] = s
		n.mu.Unlock()
		if s != nil && n.watch != nil {
			_ = n.watch.Add(ctx, s.ID(), 0) // if it fails, this stream's reads go to the providers
		}
	}
	return client{n, s}, s != nil
}

func (c client) begin(o op) *op {
	o.node, o.stream, o.name = c.n, c.s.ID(), c.s.Name()
	return c.n.r.begin(&o)
}

func (c client) end(o *op, err error) *op {
	if outcome.ClassOf(err) == outcome.NotFound {
		c.n.mu.Lock()
		if c.n.handles[o.name] == c.s {
			delete(c.n.handles, o.name)
		}
		c.n.mu.Unlock()
	}
	return c.n.r.end(o, err)
}

// beginAppend makes up a batch in which each value names its op and its place.
func (c client) beginAppend(d dice, o op) *op {
	o.kind, o.batch.Entries = appending, make([]stream.Entry, 1+d.IntN(3))
	o.batch.ExpectedKeys = c.sight().conditions(d)
	begun := c.begin(o)
	for i := range o.batch.Entries {
		e := stream.Entry{
			Key: someKey(d), Value: bytes.Repeat([]byte{byte(d.Uint32())}, d.IntN(pick(d, 20, 20, 400))), Span: pick[int64](d, 1, 1, 1, 3),
			Time: time.Unix(0, time.Now().Add(-d.upTo(5*time.Second)).UnixNano()).UTC(), Headers: []stream.Header{{Name: "op", Value: fmt.Append(nil, begun.call, " ", i)}},
		}
		if d.chance(8) {
			e.Value = nil
		} else if d.chance(8) {
			e.Key = nil
		}
		o.batch.Entries[i] = e
	}
	return begun
}

func (c client) append(ctx context.Context, d dice, expected *stream.Offset) *op {
	o := c.beginAppend(d, op{batch: stream.Batch{ExpectedEnd: expected}})
	var err error
	o.result, err = c.s.AppendBatch(ctx, o.batch)
	c.sight().learn(d, c.end(o, err))
	return o
}

func (c client) takeOver(ctx context.Context, term uint64) *writer {
	o := c.begin(op{kind: takingOver, term: term})
	w, err := c.s.NewWriter(ctx, wal.WriterOptions{Term: term})
	c.end(o, err)
	if err != nil {
		return nil
	}
	c.n.mu.Lock()
	defer c.n.mu.Unlock()
	c.n.writers = append(c.n.writers, &writer{w, c, o})
	return c.n.writers[len(c.n.writers)-1]
}

// pipeline submits some appends, and then waits for each.
func (w *writer) pipeline(ctx context.Context, d dice, n int, expected *stream.Offset) (last *op) {
	futures := map[*op]*wal.Future{}
	var joined []*op
	var behind *op
	// Some pipelines make their conditions on the entries that are still on their way.
	seen, guess := w.sight(), stream.NoEntry
	if seen != nil && d.chance(2) {
		guess = stream.Offset(seen.end.Load())
	}
	w.Resume()
	for range n {
		last, expected = w.beginAppend(d, op{of: w.made, behind: behind, batch: stream.Batch{ExpectedEnd: expected}}), nil
		if future, err := w.Submit(ctx, last.batch); err != nil {
			seen.learn(d, w.end(last, err))
		} else {
			futures[last], joined, behind = future, append(joined, last), last
		}
		if guess != stream.NoEntry {
			guess = seen.expect(d, &last.batch, guess)
		}
		w.n.r.sleep(d.upTo(10 * time.Millisecond))
	}
	for _, o := range joined {
		var err error
		o.result, err = futures[o].Wait(ctx)
		seen.learn(d, w.end(o, err))
	}
	return last
}

func (n *node) settle(ctx context.Context, of *op) *op {
	o := n.r.begin(&op{kind: settling, node: n, stream: of.stream, name: of.name, of: of})
	var err error
	o.result, err = n.Settle(ctx, of.result.Attempt)
	return n.r.end(o, err)
}

func (c client) read(ctx context.Context, request stream.ReadRequest) *op {
	o := c.begin(op{kind: reading, request: request})
	var err error
	o.read, err = c.s.Read(ctx, request)
	return c.end(o, err)
}

// readAll reads a view to its end, and returns the last read.
func (c client) readAll(ctx context.Context, view stream.View) *op {
	for from := stream.Oldest; ; {
		o := c.read(ctx, stream.ReadRequest{From: from, View: view})
		if o.err != nil || o.read.Next <= from || o.read.Next >= o.read.End {
			return o
		}
		from = o.read.Next
	}
}

func (c client) follow(ctx context.Context, from stream.Offset) *op {
	o := c.begin(op{kind: following, request: stream.ReadRequest{From: from, View: stream.Committed}})
	o.read.Next = from
	for entry, err := range c.s.Follow(ctx, from) {
		if err != nil {
			return c.end(o, err)
		}
		o.read.Entries, o.read.Next = append(o.read.Entries, entry), entry.End()
	}
	return c.end(o, nil)
}

func (c client) trim(ctx context.Context, before stream.Offset, view stream.View) *op {
	o, trim := c.begin(op{kind: trimming, offset: before, view: view}), c.s.Trim
	if view == stream.Committed {
		trim = c.s.TrimCommitted
	}
	var err error
	o.start, err = trim(ctx, before)
	return c.end(o, err)
}

// Each stream has one hold, which one goroutine moves.
const holdName = "cursor"

func (c client) hold(ctx context.Context, offset stream.Offset) *op {
	o := c.begin(op{kind: holding, offset: offset})
	return c.end(o, c.s.Hold(ctx, holdName, offset))
}

func (c client) release(ctx context.Context) *op {
	o := c.begin(op{kind: releasing})
	return c.end(o, c.s.ReleaseHold(ctx, holdName))
}

func (c client) seal(ctx context.Context) *op {
	o := c.begin(op{kind: sealing})
	return c.end(o, c.s.Seal(ctx))
}

func (c client) delete(ctx context.Context) *op {
	o := c.begin(op{kind: deleting})
	return c.end(o, c.s.Delete(ctx))
}
