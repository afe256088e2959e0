package topic

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/headwater-log/headwater/adapter/pulsar/internal/wire"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// HashRange is the slots from First to Last, of 0 to 65,535.
type HashRange struct{ First, Last int32 }

// ConsumerOptions says who consumes.
type ConsumerOptions struct {
	Subscription, Name string
	Type               Type
	// Durable keeps the subscription in a cursor. Otherwise it ends with its last consumer, as a reader's does.
	Durable bool
	// Start is where a subscription that does not exist yet begins.
	Start Position
	// Compacted reads the compacted view. It needs a subscription with a single consumer.
	Compacted bool
	// Priority puts those with a lower one first.
	Priority int32
	// Ranges, if set, are the keys that a Key_Shared consumer wants. OutOfOrder lets a key move before it is acknowledged.
	Ranges     []HashRange
	OutOfOrder bool
	// Epoch is given back with each delivery, until [Consumer.Redeliver] changes it.
	Epoch uint64
}

// Consumer is attached to a subscription until it is closed, or that moves or ends. It is safe for concurrent use, but for Receive.
type Consumer struct {
	s     *subscription
	opts  ConsumerOptions
	seed  uint64
	ctx   context.Context
	stop  context.CancelCauseFunc
	woken chan struct{}

	// The subscription's lock guards the rest, and opts.Epoch.
	permits int64
	unacked map[stream.Offset]*item
	// outbox is those of them that Receive has yet to return.
	outbox []assignment
	// told is whether it was last told that it is active, if it has been told.
	told *bool
}

type assignment struct {
	*item
	turn uint32
}

// Subscribe attaches a consumer, and creates its subscription if need be.
func (t *Topic) Subscribe(ctx context.Context, opts ConsumerOptions) (*Consumer, error) {
	invalid := func(r HashRange) bool { return r.First < 0 || r.Last < r.First || r.Last >= hashSlots }
	if opts.Type < Exclusive || opts.Type > KeyShared || (opts.Compacted && !opts.Type.single()) || len(opts.Name) > MaxNameBytes {
		return nil, refuse(wire.NotAllowedError, "the subscription's type is unknown or cannot read compacted, or the consumer's name is over %d bytes", MaxNameBytes)
	} else if len(opts.Ranges) > 1024 || slices.ContainsFunc(opts.Ranges, invalid) {
		return nil, refuse(wire.ConsumerAssignError, "a consumer has up to 1,024 hash ranges, within 0 to %d", hashSlots-1)
	}
	if err := t.subscribing.lock(ctx); err != nil {
		return nil, err
	}
	defer t.subscribing.unlock()
	for {
		s, _, err := t.ensure(ctx, opts.Subscription, opts.Durable, opts.Compacted, opts.Start)
		if err != nil {
			return nil, err
		} else if c, err := s.attach(opts); c != nil || err != nil {
			return c, err
		}
	}
}

// attach returns neither if the subscription has just ended.
func (s *subscription) attach(opts ConsumerOptions) (*Consumer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	overlaps := func(c *Consumer) bool {
		return slices.ContainsFunc(c.opts.Ranges, func(a HashRange) bool {
			return slices.ContainsFunc(opts.Ranges, func(b HashRange) bool { return a.First <= b.Last && b.First <= a.Last })
		})
	}
	switch sticky := len(opts.Ranges) > 0; {
	case s.t.subscription(s.name) != s:
		return nil, nil
	case opts.Durable != (s.cursor != nil):
		return nil, refuse(wire.NotAllowedError, "subscription %q exists, and differs in whether it is durable", s.name)
	case len(s.consumers) == 0:
		if s.compacted != opts.Compacted { // what it has read is of the other view
			s.rewind(s.watermark())
		}
		s.kind, s.compacted, s.sticky, s.outOfOrder = opts.Type, opts.Compacted, sticky, opts.OutOfOrder
	case s.kind == Exclusive || s.kind != opts.Type || s.compacted != opts.Compacted || s.sticky != sticky || len(s.consumers) >= maxAttached:
		return nil, refuse(wire.ConsumerBusy, "subscription %q has a consumer that is exclusive or of another kind, or too many", s.name)
	case slices.ContainsFunc(s.consumers, overlaps):
		return nil, refuse(wire.ConsumerAssignError, "another consumer has some of those hash ranges")
	}
	c := &Consumer{s: s, opts: opts, seed: rand.Uint64(), woken: make(chan struct{}, 1), unacked: map[stream.Offset]*item{}}
	c.ctx, c.stop = context.WithCancelCause(s.t.ctx)
	s.consumers = append(s.consumers, c)
	s.changed()
	return c, nil
}

func (s *subscription) changed() {
	s.elect()
	for _, c := range s.consumers {
		signal(c.woken)
	}
}

// Close detaches the consumer. What it has not acknowledged goes to the others. It may be repeated.
func (c *Consumer) Close() {
	s := c.s
	s.mu.Lock()
	c.stop(outcome.New(outcome.Closed, "the consumer is closed"))
	i := slices.Index(s.consumers, c)
	if i >= 0 {
		for _, it := range c.unacked {
			s.requeue(it)
		}
		s.consumers, s.alone = slices.Delete(s.consumers, i, i+1), time.Now()
		if s.changed(); len(s.consumers) == 0 && s.cursor != nil {
			s.waiting.Scan(func(_ stream.Offset, it *item) bool { s.uncache(it); return s.cached > 0 })
		}
	}
	if s.mu.Unlock(); i >= 0 {
		s.dropIfUnused()
	}
}

// Flow lets the consumer be given some more messages. An entry goes whole while any permit is left.
func (c *Consumer) Flow(permits uint32) {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	c.grant(int64(permits))
}

func (c *Consumer) grant(permits int64) {
	if c.permits <= 0 {
		c.s.blocked = 0
	}
	c.permits = min(c.permits+permits, 1<<32)
	signal(c.woken)
}

// Message is an entry for a consumer.
type Message struct {
	ID
	// Data is as its producer sent it. Do not modify it.
	Data         []byte
	Redeliveries uint32
	// Unacked, unless it is nil, has a bit set for each message of the batch that is wanted.
	Unacked []uint64
}

// Delivery is what a consumer is to be sent.
type Delivery struct {
	Messages []Message
	Epoch    uint64
	// Active is set when a Failover consumer is to be told whether it is the active one.
	Active *bool
}

// Receive waits for something to send, and takes one caller at a time. After an error, close the consumer.
func (c *Consumer) Receive(ctx context.Context) (d Delivery, err error) {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	for err == nil && len(d.Messages) == 0 {
		if err := context.Cause(c.ctx); err != nil {
			return Delivery{}, err
		}
		due := s.assign()
		switch end, grown := s.t.tail(); {
		case s.kind == Failover && (c.told == nil || *c.told != (s.active == c)):
			c.told = new(s.active == c)
			return Delivery{Active: c.told}, nil
		case len(c.outbox) > 0:
			d.Messages, err = c.unload(ctx)
		case s.hungry(c) && !s.reading && s.next < end && s.waiting.Len() < maxWaiting && s.items.Len() < maxTracked:
			err = s.readMore(ctx, end)
		case s.hungry(c):
			err = c.rest(ctx, grown, due)
		default:
			err = c.rest(ctx, nil, 0)
		}
	}
	d.Epoch = c.opts.Epoch
	s.wake() // this one may be slow to come back
	return d, err
}

// rest, readMore and unload release the lock meanwhile.
func (c *Consumer) rest(ctx context.Context, grown <-chan struct{}, due int64) error {
	c.s.mu.Unlock()
	defer c.s.mu.Lock()
	var ripe <-chan time.Time
	if due != 0 {
		ripe = time.After(time.Until(time.UnixMilli(due)))
	}
	select {
	case <-c.woken:
	case <-grown:
	case <-ripe:
	case <-c.ctx.Done():
	case <-ctx.Done():
		return outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
	}
	return nil
}

func (s *subscription) read(ctx context.Context, r stream.Range) (stream.ReadResult, error) {
	req := stream.ReadRequest{From: r.Start, Until: r.End, MaxEntries: 1000, MaxBytes: readBytes}
	if s.compacted {
		req.View = stream.Compacted
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	res, err := s.t.s.Read(ctx, req)
	if outcome.ClassOf(err) == outcome.Trimmed { // only a reader, which holds nothing back, is overtaken
		return stream.ReadResult{Next: min(res.Trim, r.End)}, nil
	}
	return res, s.t.note(err)
}

func (s *subscription) readMore(ctx context.Context, end stream.Offset) error {
	if s.cursor != nil {
		if s.next = s.cursor.Pending(s.next); s.next >= end {
			return nil
		}
	}
	epoch, from := s.epoch, s.next
	s.reading = true
	res, err := s.read(ctx, stream.Range{Start: from, End: end})
	if epoch != s.epoch {
		return nil
	}
	if s.reading = false; err == nil && s.next == from { // or an ack has moved it
		err = s.track(ctx, &res)
	}
	for _, c := range s.consumers { // any that is resting may have to wait for a delayed one, or read on
		if s.hungry(c) {
			signal(c.woken)
		}
	}
	return err
}

// unload returns the first of the outbox. It reads again those whose bytes were not kept.
func (c *Consumer) unload(ctx context.Context) (messages []Message, err error) {
	s, size := c.s, 0
	var fetched stream.ReadResult
	var from stream.Offset
	for len(c.outbox) > 0 && size < readBytes && c.ctx.Err() == nil {
		a := c.outbox[0]
		data := a.data
		if a.turn == a.item.turn && data == nil {
			if a.offset < from || a.offset >= fetched.Next {
				if len(messages) > 0 { // which must not be sent after something that happens during the read
					break
				}
				from = a.offset
				if fetched, err = s.read(ctx, stream.Range{Start: from, End: c.runEnd()}); err != nil {
					return nil, err
				}
				continue
			} else if i, found := slices.BinarySearchFunc(fetched.Entries, a.offset, func(e stream.Entry, at stream.Offset) int { return cmp.Compare(e.Offset, at) }); found {
				data = fetched.Entries[i].Value
				a.narrow(keptOf(&fetched.Entries[i]))
			} else if err := s.settle(ctx, stream.Range{Start: a.offset, End: a.offset + 1}); err != nil { // it has been compacted or trimmed since
				return messages, err
			}
		}
		c.outbox[0], c.outbox = assignment{}, c.outbox[1:]
		if a.turn != a.item.turn {
			c.grant(int64(a.count))
			continue
		}
		s.uncache(a.item)
		wanted := int64(a.count)
		if a.unacked != nil {
			wanted -= int64(len(a.unacked.lacking(a.count)))
			c.grant(int64(a.count) - wanted)
		}
		messages, size = append(messages, Message{ID{s.t.Ledger(), int64(a.offset)}, data, a.redeliveries, slices.Clone(a.unacked)}), size+len(data)
		s.out = traffic{s.out.messages + wanted, s.out.bytes + int64(len(data))}
	}
	return messages, nil
}

// runEnd returns the end of the first few in the outbox that lie close together.
func (c *Consumer) runEnd() stream.Offset {
	end := c.outbox[0].offset + 1
	for _, a := range c.outbox[1:min(len(c.outbox), 1000)] {
		if a.offset < end || a.offset > end+16 {
			break
		}
		end = a.offset + 1
	}
	return end
}

// narrow leaves wanted only those of the item's messages that are also in a set, unless that is nil.
func (it *item) narrow(kept bits) {
	if it.unacked == nil {
		it.unacked = kept
	} else if kept != nil {
		for _, part := range kept.lacking(it.count) {
			it.unacked.clear(int32(part))
		}
	}
}

// Ack acknowledges entries, or if cumulative all up to one. They are stored within 100 ms, or by [Consumer.Flush].
func (c *Consumer) Ack(ctx context.Context, cumulative bool, acks ...Ack) error {
	return c.s.ack(ctx, c, cumulative, acks)
}

// Flush returns once the subscription's acks so far are durable.
func (c *Consumer) Flush(ctx context.Context) error { return c.s.flush(ctx) }

// Redeliver has some of the consumer's entries delivered again, or with none all of them, and counts that.
func (c *Consumer) Redeliver(epoch uint64, ids ...ID) {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	var returned []*item
	for _, id := range ids {
		if id.Ledger == s.t.Ledger() {
			returned = append(returned, c.unacked[stream.Offset(id.Entry)])
		}
	}
	if c.opts.Epoch = max(c.opts.Epoch, epoch); len(ids) == 0 {
		returned = slices.Collect(maps.Values(c.unacked))
	}
	for i := 0; i < len(returned); i++ {
		if it := returned[i]; it != nil && it.holder == c {
			it.redeliveries++
			if s.requeue(it); it.chunked != noKey && len(ids) > 0 { // a client may name only the last chunk
				for _, other := range c.unacked {
					if other.chunked == it.chunked {
						other.redeliveries++
						s.requeue(other)
					}
				}
			}
		}
	}
	s.wake()
}

// Seek moves the subscription, and ends all of its consumers, this one too. If the position is in a batch, wanted is as an [Ack]'s Unacked.
func (c *Consumer) Seek(ctx context.Context, to Position, wanted []uint64) error {
	if err := context.Cause(c.ctx); err != nil {
		return err
	}
	return c.s.seek(ctx, to, wanted)
}

// Unsubscribe deletes the subscription. Without force it refuses one that has other consumers.
func (c *Consumer) Unsubscribe(ctx context.Context, force bool) error {
	if err := context.Cause(c.ctx); err != nil {
		return err
	}
	return c.s.t.unsubscribe(ctx, c.s.name, force, c)
}

// Last is the end of a topic as a consumer can see it.
type Last struct {
	// ID has the entry -1 if there is no message. BatchIndex is -1 unless it is in a batch.
	ID
	BatchIndex int32
	// Acked is the entry up to which the subscription has acknowledged all.
	Acked ID
}

// Last returns the last message that the consumer can be given.
func (c *Consumer) Last(ctx context.Context) (Last, error) {
	t := c.s.t
	c.s.mu.Lock()
	last := Last{ID{t.Ledger(), -1}, -1, ID{t.Ledger(), int64(c.s.watermark()) - 1}}
	c.s.mu.Unlock()
	status, err := t.confirm(ctx)
	scan, first := stream.ScanRequest{Until: status.End}, status.Trim
	if c.opts.Compacted {
		scan.View, first = stream.Compacted, status.Compacted.Start
	}
	for width := stream.Offset(1); err == nil && last.Entry < 0 && scan.Until > first; width, scan.Until = 8*width, scan.From {
		scan.From = max(scan.Until-width, first)
		for stored, err := range t.s.Scan(ctx, scan) {
			if err != nil {
				return last, outcome.New(outcome.Unavailable, "the last entry cannot be read: %v", err)
			}
			e, _ := parseEntry(stored.Value)
			if last.Entry, last.BatchIndex = int64(stored.Offset), -1; e.Count != nil {
				for last.BatchIndex = *e.Count - 1; last.BatchIndex > 0 && keptOf(&stored) != nil && !keptOf(&stored).has(last.BatchIndex); {
					last.BatchIndex--
				}
			}
		}
	}
	return last, err
}
