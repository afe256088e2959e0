package topic

import (
	"context"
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
	// Pack sends a batch that compaction has thinned with only the messages that are left, numbered from 0,
	// and takes acks by those numbers. Without it they keep their numbers, and [Message.Unacked] hides the others.
	Pack bool
	// ResetChunks is for a client that discards a chunked message if it has part of another with the same UUID, as the C++ client
	// does. Where that may be so, the message is preceded by a [Message] with the entry -1, which makes the client drop that part.
	ResetChunks bool
	// Priority puts those with a lower one first.
	Priority int32
	// Ranges, if set, are the keys that a Key_Shared consumer wants. OutOfOrder lets a key move before it is acknowledged.
	Ranges     []HashRange
	OutOfOrder bool
	// Epoch is given back with each delivery, until [Consumer.Redeliver] changes it.
	Epoch uint64
	// Client is shown in the stats.
	Client *Client
}

// Consumer is attached to a subscription until it is closed, or that moves or ends. It is safe for concurrent use, but for Receive.
type Consumer struct {
	s    *subscription
	opts ConsumerOptions
	// seed is its identity in the rendezvous hashing of Key_Shared slots.
	seed uint64
	ctx  context.Context
	stop context.CancelCauseFunc
	// woken has Receive look for work again.
	woken chan struct{}

	// The subscription's lock guards the rest, and opts.Epoch.
	// permits is how many more messages its client has asked for. It goes below 0 when a batch is larger than what was left.
	permits int64
	// unacked has the items that it holds.
	unacked map[stream.Offset]*item
	// outbox has the assignments that Receive has yet to return, in order. Some may be void.
	outbox []assignment
	// joining has, by UUID, the chunks that it has been sent of each unfinished message. Only ResetChunks fills it.
	joining map[string][]assignment
	// told is whether it was last told that it is active, if it has been told.
	told *bool
	// toldEnd is whether it has been told that a terminated topic has no more.
	toldEnd bool
}

// assignment is an item in an outbox, with the version that the item had when it was put there.
type assignment struct {
	*item
	version uint32
}

// void reports whether the item has since been acknowledged or taken back, and so must not be sent.
func (a assignment) void() bool { return a.version != a.item.version }

// Subscribe attaches a consumer, and creates its subscription if need be.
func (t *Topic) Subscribe(ctx context.Context, opts ConsumerOptions) (*Consumer, error) {
	invalid := func(r HashRange) bool { return r.First < 0 || r.Last < r.First || r.Last >= hashSlots }
	if opts.Type < Exclusive || opts.Type > KeyShared || (opts.Compacted && !opts.Type.single()) || len(opts.Name) > MaxNameBytes {
		return nil, refuse(wire.NotAllowedError, "the subscription's type is unknown or cannot read compacted, or the consumer's name is over %d bytes", MaxNameBytes)
	}
	if len(opts.Ranges) > 1024 || slices.ContainsFunc(opts.Ranges, invalid) {
		return nil, refuse(wire.ConsumerAssignError, "a consumer has up to 1,024 hash ranges, within 0 to %d", hashSlots-1)
	}
	if err := acquire(ctx, t.subscribing); err != nil {
		return nil, err
	}
	defer t.subscribing.Release(1)
	for {
		s, _, err := t.ensure(ctx, opts.Subscription, opts.Durable, opts.Compacted, opts.Start)
		if err != nil {
			return nil, err
		}
		if c, err := s.attach(opts); c != nil || err != nil {
			return c, err
		}
	}
}

// attach adds a consumer. It returns no consumer and no error if the subscription has just ended, and is to be created again.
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
	case len(s.consumers) == 0: // the first consumer decides how the subscription delivers
		if s.compacted != opts.Compacted { // what it has read is of the other view
			s.rewind(s.firstUnacked())
		}
		wasSingle := s.kind.single()
		s.kind = opts.Type
		s.compacted = opts.Compacted
		s.sticky = sticky
		s.outOfOrder = opts.OutOfOrder
		if wasSingle != s.kind.single() {
			s.retype()
		}
	case s.kind == Exclusive || s.kind != opts.Type || s.compacted != opts.Compacted || s.sticky != sticky || s.outOfOrder != opts.OutOfOrder || len(s.consumers) >= maxAttached:
		return nil, refuse(wire.ConsumerBusy, "subscription %q has a consumer that is exclusive or of another kind, or too many", s.name)
	case slices.ContainsFunc(s.consumers, overlaps):
		return nil, refuse(wire.ConsumerAssignError, "another consumer has some of those hash ranges")
	}
	c := &Consumer{s: s, opts: opts, seed: rand.Uint64(), woken: make(chan struct{}, 1), unacked: map[stream.Offset]*item{}, joining: map[string][]assignment{}}
	c.ctx, c.stop = context.WithCancelCause(s.t.ctx)
	s.consumers = append(s.consumers, c)
	s.consumersChanged()
	return c, nil
}

// consumersChanged elects the active consumer again, and wakes them all. The caller holds mu.
func (s *subscription) consumersChanged() {
	s.elect()
	for _, c := range s.consumers {
		signal(c.woken)
	}
}

// Close detaches the consumer. What it has not acknowledged goes to the others. It may be repeated.
func (c *Consumer) Close() {
	if c.detach() {
		c.s.dropIfUnused(0)
	}
}

// detach ends the consumer, and reports whether it was still attached.
func (c *Consumer) detach() bool {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	c.stop(outcome.New(outcome.Closed, "the consumer is closed"))
	i := slices.Index(s.consumers, c)
	if i < 0 {
		return false
	}
	c.noteDeparture()
	for _, it := range c.unacked {
		s.requeue(it)
	}
	s.consumers = slices.Delete(s.consumers, i, i+1)
	s.emptySince = time.Now()
	s.consumersChanged()
	if len(s.consumers) == 0 {
		s.releaseBudget()
	}
	return true
}

// Flow lets the consumer be given some more messages. An entry goes whole while any permit is left.
func (c *Consumer) Flow(permits uint32) {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	c.grant(int64(permits))
}

// grant adds permits, and wakes the consumer. The caller holds the subscription's lock.
func (c *Consumer) grant(permits int64) {
	if c.permits <= 0 {
		c.s.blocked = 0
	}
	c.permits = min(c.permits+permits, 1<<32)
	signal(c.woken)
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
	c.opts.Epoch = max(c.opts.Epoch, epoch)
	redeliver := func(it *item) { // this removes it from c.unacked
		it.redeliveries++
		s.requeue(it)
	}
	if len(ids) == 0 {
		for _, it := range c.unacked {
			redeliver(it)
		}
	}
	for _, id := range ids {
		it := c.unacked[stream.Offset(id.Entry)]
		if it == nil || id.Ledger != s.t.Ledger() {
			continue
		}
		redeliver(it)
		if it.chunked == noKey {
			continue
		}
		// A client may name only the last chunk of a message, and needs them all again.
		for _, other := range c.unacked {
			if other.chunked == it.chunked {
				redeliver(other)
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
	last := Last{ID: ID{t.Ledger(), -1}, BatchIndex: -1, Acked: ID{t.Ledger(), int64(c.s.firstUnacked()) - 1}}
	c.s.mu.Unlock()
	status, err := t.confirmOwnership(ctx)
	if err != nil {
		return last, err
	}
	scan := stream.ScanRequest{Until: status.End}
	first := status.Trim
	if c.opts.Compacted {
		scan.View = stream.Compacted
		first = status.Compacted.Start
	}
	// Compaction or foreign entries may have left a gap of any length at the end. So ever wider ranges are scanned, going back, until one has an entry.
	for width := stream.Offset(1); last.Entry < 0 && scan.Until > first; width *= 8 {
		scan.From = max(scan.Until-width, first)
		for stored, err := range t.s.Scan(ctx, scan) {
			var isForeign bool
			if err == nil {
				isForeign, err = t.foreign.has(ctx, &stored)
			}
			if err != nil {
				return last, outcome.New(outcome.Unavailable, "the last entry cannot be read: %v", err)
			}
			if !isForeign {
				last.Entry = int64(stored.Offset)
				last.BatchIndex = c.lastIndex(&stored)
			}
		}
		scan.Until = scan.From
	}
	return last, nil
}

// lastIndex returns the index of an entry's last message as the consumer would be sent it, or -1 if the entry is not a batch.
func (c *Consumer) lastIndex(stored *stream.Entry) int32 {
	e, _ := parseEntry(stored.Value)
	if e.Count == nil {
		return -1
	}
	index := *e.Count - 1
	kept := keptOf(stored)
	if kept == nil {
		return index
	}
	if c.opts.Pack && pack(stored.Value, kept) != nil {
		return int32(len(kept.members(*e.Count))) - 1
	}
	for index > 0 && !kept.has(index) {
		index--
	}
	return index
}
