package topic

import (
	"cmp"
	"context"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/btree"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// A subscription reads ahead of its consumers, and tracks each entry that it has read as an item until that is acknowledged.
//
//	       admit             assign                 ack
//	read ────────→ waiting ─────────→ with a holder ─────→ forgotten
//	  │             ↑   ↑                  │
//	  └→ delayed ───┘   └──────────────────┘ requeue: the holder has left, or has asked for it again
//	       (or parked)
//
// An ack can come in any state. assign puts an item in its holder's outbox, from which [Consumer.Receive] takes it.
// The subscription has no goroutine: the consumers read and assign for each other, inside Receive.
//
// Two rules keep the order that clients rely on. Waiting items are assigned in the order of their offsets. And while a consumer
// holds an entry with some key, no other consumer gets one with that key, unless the subscription allows delivery out of order.
// A key is a Key_Shared slot, or the identity of a chunked message.

const (
	// A subscription reads no further while this many entries wait for a consumer, or it tracks so many in all.
	maxWaiting, maxTracked = 10_000, 1_000_000
	// A consumer that shares its subscription gets nothing while it has this many entries unacknowledged.
	maxUnacked = 50_000
	// maxCached bounds the bytes that a subscription keeps of entries that it has read, within the budget. It reads the rest again.
	maxCached = 16 << 20
	readBytes = 1 << 20
)

// item is an entry that has been read and is not acknowledged. It is waiting, delayed, or with a holder.
type item struct {
	offset stream.Offset
	// count is the number of its messages, as its producer sent it.
	count int32
	// unacked has the messages that are still wanted. It is nil while they all are.
	unacked bits
	// kept has the messages that compaction has left. It is nil if compaction has taken none.
	kept bits

	// These say how its messages were numbered for consumers, which an ack of part of it depends on. See pack.go.
	// sent says that it has gone to a consumer, and packed that it last went with only its kept messages.
	sent, packed bool
	// numbered is how many messages it had when it was last sent. renumbered says that it has also been sent with another number of them.
	numbered   int32
	renumbered bool

	// These are its keys. slot is its Key_Shared slot. chunked identifies its
	// chunked message and is above every slot, or is noKey if it is not a chunk.
	slot    uint32
	chunked uint64
	// due is when it may be delivered, in Unix milliseconds, or 0.
	due          int64
	redeliveries uint32

	// data is its bytes if the budget had room for them. Otherwise it is nil, and they are read again.
	data []byte
	// holder is the consumer that it is assigned to, or nil.
	holder *Consumer
	// version rises each time that it is taken back from a holder, which voids what is left of it in an outbox.
	version uint32
}

const noKey = 1<<32 - 1

// dispatcher decides who gets what. It does no I/O, and the subscription's lock guards it.
type dispatcher struct {
	// next is the first offset that has not been read.
	next stream.Offset
	// reading says that a consumer is reading ahead, with the lock released. One does so at a time.
	reading bool
	// epoch rises with each rewind, so that a read which was under way is discarded.
	epoch int
	// cached is the size of the items' data.
	cached int

	// items has every item. waiting and delayed have those in these states, and the rest have holders.
	items, waiting *btree.Map[stream.Offset, *item]
	delayed        *btree.BTreeG[*item]
	// parking has the delayed entries that are not items, for lack of room.
	parking parking
	// The items that wait below blocked are known to have no consumer now, so assign skips them.
	// Whatever could give one of them a consumer must set blocked to 0.
	blocked stream.Offset
	// held has the consumer of each key that is in use, and how many entries with that key it holds.
	held map[uint64]holding
	// active is the consumer that gets everything, in an Exclusive or a Failover subscription.
	active *Consumer
	// round is the round-robin position of a Shared subscription.
	round int
	// sought is the entry that a seek has named, until it is sent. Otherwise it is noOffset.
	sought stream.Offset
}

type holding struct {
	by      *Consumer
	entries int
}

// rewind forgets all that has been read, and reads on from an offset. The subscription must have no consumers.
func (d *dispatcher) rewind(to stream.Offset) {
	earlier := func(a, b *item) bool { return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.offset, b.offset)) < 0 }
	*d = dispatcher{
		next:    to,
		epoch:   d.epoch + 1,
		items:   btree.NewMap[stream.Offset, *item](0),
		waiting: btree.NewMap[stream.Offset, *item](0),
		delayed: btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true}),
		parking: newParking(),
		held:    map[uint64]holding{},
		sought:  noOffset,
	}
}

// firstUnacked returns the first offset that is not acknowledged. Pulsar's mark-delete position is the one before it.
func (s *subscription) firstUnacked() stream.Offset {
	if s.cursor != nil {
		return s.cursor.Pending(0)
	}
	first := s.next
	if at, _, found := s.items.Min(); found {
		first = at
	}
	if _, p, found := s.parking.pages.Min(); found {
		first = min(first, p.span(p.first).Start)
	}
	return first
}

// track takes in a read that began at next.
func (s *subscription) track(ctx context.Context, res *stream.ReadResult) error {
	for i := range res.Entries {
		stored := &res.Entries[i]
		it, err := s.itemOf(stored)
		if err != nil {
			return err
		}
		if err := s.acknowledge(ctx, stream.Range{Start: s.next, End: stored.Offset}); err != nil { // the entries before it are compacted away, lost or foreign
			return err
		}
		s.next = stored.End()
		s.admit(it, stored.Value)
	}
	gap := stream.Range{Start: s.next, End: res.Next}
	s.next = max(s.next, res.Next)
	return s.acknowledge(ctx, gap)
}

// itemOf returns the item for an entry that has been read. Its two sets are apart, because acks change unacked.
func (s *subscription) itemOf(stored *stream.Entry) (*item, error) {
	e, ok := parseEntry(stored.Value)
	if !ok {
		return nil, outcome.New(outcome.Damaged, "the entry at offset %d is not one of Pulsar's", stored.Offset)
	}
	it := &item{offset: stored.Offset, count: e.count(), unacked: keptOf(stored), kept: keptOf(stored), slot: e.slot(), chunked: noKey, due: e.DeliverAt}
	if e.Chunks > 1 {
		it.chunked = (xxhash.Sum64String(e.UUID) ^ uint64(it.slot)) | 1<<63
	}
	return it, nil
}

// admit has an entry that has been read wait for a consumer or for its time, unless it is acknowledged.
func (s *subscription) admit(it *item, data []byte) {
	if s.cursor != nil {
		if s.acknowledged(it.offset) {
			return
		}
		for _, part := range s.cursor.Parts(it.offset) {
			if it.unacked == nil {
				it.unacked = allBits(it.count)
			}
			it.unacked.clear(int32(part))
		}
	}
	if s.early(it) {
		s.delay(it)
		return
	}
	s.items.Set(it.offset, it)
	s.waiting.Set(it.offset, it)
	s.cache(it, data)
}

// forget drops the items of a range that is acknowledged.
func (s *subscription) forget(r stream.Range) {
	var gone []*item
	s.items.Ascend(r.Start, func(at stream.Offset, it *item) bool {
		if at < r.End {
			gone = append(gone, it)
		}
		return at+1 < r.End
	})
	for _, it := range gone {
		s.takeBack(it)
		s.uncache(it)
		s.items.Delete(it.offset)
		s.waiting.Delete(it.offset)
		s.undelay(it)
	}
	s.parking.remove(r)
	if r.Start <= s.next {
		s.next = max(s.next, r.End)
	}
}
