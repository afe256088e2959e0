package topic

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Receive is a loop that holds the subscription's lock, and does the first of these that applies:
// tell the consumer of a change, take its outbox, read ahead for the whole subscription, or wait.
//
// The lock is released for each read and each wait, and anything can happen meanwhile: an ack, a seek, another
// consumer's arrival. So each step checks again after a read, and the loop then starts from the top.

// Message is an entry for a consumer.
type Message struct {
	ID
	// Data is as its producer sent it, less what compaction has taken. Do not modify it.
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
	// End is set once, when the topic is terminated and the subscription has acknowledged all of it.
	End bool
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
		duePage, due := s.parking.next(due)
		mayRead := s.hasRoom(c) && !s.reading && s.waiting.Len() < maxWaiting && s.items.Len() < maxTracked
		switch end, grown := s.t.tail(); {
		case s.kind == Failover && (c.told == nil || *c.told != (s.active == c)):
			c.told = new(s.active == c)
			return Delivery{Active: c.told}, nil
		case !c.toldEnd && s.exhausted():
			c.toldEnd = true
			return Delivery{End: true}, nil
		case len(c.outbox) > 0:
			d.Messages, err = c.takeOutbox(ctx)
		case mayRead && duePage != nil:
			err = s.unpark(ctx, duePage)
		case mayRead && s.next < end:
			err = s.readMore(ctx, end)
		case s.hasRoom(c):
			err = c.awaitWork(ctx, grown, due)
		default: // it has no room, so new entries are no reason to wake
			err = c.awaitWork(ctx, nil, 0)
		}
	}
	d.Epoch = c.opts.Epoch
	s.wake() // this consumer may be slow to come back, and another can read ahead meanwhile
	return d, err
}

// awaitWork waits until the consumer is woken, grown is closed, or the time due has come, unless that is 0. It releases the lock meanwhile.
func (c *Consumer) awaitWork(ctx context.Context, grown <-chan struct{}, due int64) error {
	c.s.mu.Unlock()
	defer c.s.mu.Lock()
	var timeout <-chan time.Time
	if due != 0 {
		timeout = time.After(time.Until(time.UnixMilli(due)))
	}
	select {
	case <-c.woken:
	case <-grown:
	case <-timeout:
	case <-c.ctx.Done():
	case <-ctx.Done():
		return outcome.Restate(ctx.Err(), outcome.KnownNotCommitted)
	}
	return nil
}

// read reads the start of a range in the subscription's view, less its foreign entries. It releases the lock meanwhile.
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
	if err == nil {
		err = s.t.foreign.drop(ctx, &res)
	}
	return res, s.t.endIfFatal(err)
}

// readMore reads ahead from next, and tracks what it finds. It releases the lock meanwhile.
func (s *subscription) readMore(ctx context.Context, end stream.Offset) error {
	if s.cursor != nil {
		s.next = s.cursor.Pending(s.next)
		if s.next >= end {
			return nil
		}
	}
	epoch := s.epoch
	from := s.next
	s.reading = true
	res, err := s.read(ctx, stream.Range{Start: from, End: end})
	if epoch != s.epoch { // it has been rewound, which has cleared reading too
		return nil
	}
	s.reading = false
	if err == nil && s.next == from { // otherwise an ack has moved next, and the read is discarded
		err = s.track(ctx, &res)
	}
	s.wakeAll()
	return err
}

// takeOutbox returns the messages for the first assignments of the outbox, up to about readBytes.
// It reads again the entries whose bytes were not kept, and releases the lock meanwhile.
func (c *Consumer) takeOutbox(ctx context.Context) (messages []Message, err error) {
	s := c.s
	size := 0
	// fetched is the last read, which covers the offsets from fetchedFrom up to fetched.Next.
	var fetched stream.ReadResult
	var fetchedFrom stream.Offset
	for len(c.outbox) > 0 && size < readBytes && c.ctx.Err() == nil {
		a := c.outbox[0]
		data := a.data
		needsRead := !a.void() && data == nil
		if needsRead && (a.offset < fetchedFrom || a.offset >= fetched.Next) {
			if len(messages) > 0 { // these must not be sent after something that happens during the read
				break
			}
			fetchedFrom = a.offset
			fetched, err = s.read(ctx, stream.Range{Start: fetchedFrom, End: c.runEnd()})
			if err != nil {
				return nil, err
			}
			continue // the outbox may have changed
		}
		if needsRead {
			data, err = s.dataFrom(ctx, fetched.Entries, a.item)
			if err != nil {
				return messages, err
			}
		}

		c.outbox[0] = assignment{}
		c.outbox = c.outbox[1:]
		if a.void() {
			c.grant(int64(a.count))
			continue
		}
		s.uncache(a.item)
		wanted := int64(a.count)
		if a.unacked != nil { // the client spends permits only on the messages that it is to take
			wanted -= int64(len(a.unacked.lacking(a.count)))
			c.grant(int64(a.count) - wanted)
		}
		if wanted == 0 { // compaction has taken all that was not acknowledged, so no ack would come
			if err := s.acknowledge(ctx, stream.Range{Start: a.offset, End: a.offset + 1}); err != nil {
				return messages, err
			}
			continue
		}

		if c.opts.ResetChunks && a.chunked != noKey {
			reset, err := c.beforeChunk(ctx, a, data)
			if err != nil {
				return messages, err
			}
			messages = append(messages, reset...)
		}
		data, unacked := c.present(a.item, data)
		messages = append(messages, Message{ID: ID{s.t.Ledger(), int64(a.offset)}, Data: data, Redeliveries: a.redeliveries, Unacked: unacked})
		size += len(data)
		s.out.messages += wanted
		s.out.bytes += int64(len(data))
	}
	return messages, nil
}

// dataFrom returns an item's bytes from the entries of a read that covers its offset. If the entry is not among them,
// it has been compacted away or trimmed since it was first read. It is then acknowledged, which voids its assignment.
func (s *subscription) dataFrom(ctx context.Context, entries []stream.Entry, it *item) ([]byte, error) {
	i, found := slices.BinarySearchFunc(entries, it.offset, func(e stream.Entry, at stream.Offset) int { return cmp.Compare(e.Offset, at) })
	if !found {
		return nil, s.acknowledge(ctx, stream.Range{Start: it.offset, End: it.offset + 1})
	}
	it.narrow(keptOf(&entries[i]))
	return entries[i].Value, nil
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
	if kept != nil {
		it.kept = kept
	}
	if it.unacked == nil {
		it.unacked = slices.Clone(kept)
	} else if kept != nil {
		for _, part := range kept.lacking(it.count) {
			it.unacked.clear(int32(part))
		}
	}
}
