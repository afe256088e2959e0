package consume

import (
	"bytes"
	"container/heap"
	"context"
	"slices"

	"github.com/headwater-log/headwater/stream"
)

// item is an entry that has been read and is not finished. It belongs to its
// assignment, whatever becomes of the workers. The consumer's lock guards it.
type item struct {
	entry stream.Entry
	size  int64
	from  *assignment
	shard *shard // nil if it has no order

	// turn identifies the delivery that may finish it, and is 0 while there is none.
	turn               uint64
	attempts, failures int
	cancel             context.CancelFunc // of a manual delivery
	letter             *letter            // set once it is bound for the dead-letter stream
	// suspect says that it was running when its last owner ended.
	suspect bool
	// outputs are those of the delivery under way, and outputStreams where they go.
	outputs       []output
	outputStreams []stream.ID

	// previous and next are its neighbours in its assignment.
	previous, next *item

	behind, nextReady *item
	// Until it has bytes of its own it is in the ring of those that share a read's, from readAt on.
	older, newer *item
	readAt       int64
}

// shard is the unfinished entries that have one key. Only the first is ever delivered.
// Keys are known by their hash: a collision orders more than it must, and nothing less.
type shard struct {
	key         uint64
	first, last *item
	size        int
	// strays counts the abandoned handlers that are still running. Until they return, their own
	// entry may be delivered again but no later one, and blocked says that one would have been.
	strays  int
	blocked bool
}

// queue holds the items, and keeps its figures as it goes, so that nothing ever walks them.
type queue struct {
	entries int
	bytes   int64
	shards  map[uint64]*shard
	// sized counts the shards of each size, and largest is the highest size that has any.
	sized   []int
	largest int

	// Ready items go oldest first, which keeps the watermark moving and a busy key from waiting behind all
	// the others. Those that were ready when they were added are in that order already; the rest are a heap.
	firstFresh, lastFresh *item
	waited                byAge
	// sharing is the ring's own link, and read counts all the bytes ever read.
	sharing item
	read    int64

	spareItems  *item
	spareShards []*shard
}

func (q *queue) init() {
	q.shards, q.sized = map[uint64]*shard{}, []int{0}
	q.sharing.older, q.sharing.newer = &q.sharing, &q.sharing
}

// add tracks an entry. A key of 0 is no order.
func (q *queue) add(from *assignment, entry *stream.Entry, key uint64) *item {
	it := q.spareItems
	if it == nil {
		it = new(item)
	} else {
		q.spareItems, it.behind = it.behind, nil
	}
	it.entry, it.size, it.from, it.readAt = *entry, entry.Size(), from, q.read
	q.entries, q.bytes, q.read = q.entries+1, q.bytes+it.size, q.read+it.size+entryCost
	it.older, it.newer = q.sharing.older, &q.sharing
	it.older.newer, q.sharing.older = it, it
	if key == 0 {
		q.fresh(it)
		return it
	}
	s := q.shards[key]
	if s == nil {
		if n := len(q.spareShards) - 1; n >= 0 {
			s, q.spareShards = q.spareShards[n], q.spareShards[:n]
		} else {
			s = new(shard)
		}
		s.key, q.shards[key] = key, s
	}
	it.shard = s
	if s.first != nil {
		s.last.behind = it
	} else {
		s.first = it
		if !s.blocked {
			q.fresh(it)
		}
	}
	s.last = it
	q.resize(s, +1)
	return it
}

// entryCost is about what an entry takes in a read's buffer beyond its size.
const entryCost = 16

func (q *queue) resize(s *shard, by int) {
	q.sized[s.size]--
	s.size += by
	if s.size == len(q.sized) {
		q.sized = append(q.sized, 0)
	}
	q.sized[s.size]++
	if s.size > q.largest || q.sized[q.largest] == 0 {
		q.largest = s.size
	}
}

func (q *queue) fresh(it *item) {
	if q.firstFresh == nil {
		q.firstFresh = it
	} else {
		q.lastFresh.nextReady = it
	}
	q.lastFresh = it
}

func (q *queue) ready(it *item) { heap.Push(&q.waited, it) }

func (q *queue) hasReady() bool { return q.firstFresh != nil || len(q.waited) > 0 }

// take returns the oldest item that is ready. There must be one.
func (q *queue) take() *item {
	it := q.firstFresh
	if len(q.waited) > 0 && (it == nil || q.waited[0].readAt < it.readAt) {
		it, _ = heap.Pop(&q.waited).(*item)
	} else {
		q.firstFresh, it.nextReady = it.nextReady, nil
	}
	return it
}

type byAge []*item

func (h byAge) Len() int           { return len(h) }
func (h byAge) Less(i, j int) bool { return h[i].readAt < h[j].readAt }
func (h byAge) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }

func (h *byAge) Push(x any) {
	it, _ := x.(*item)
	*h = append(*h, it)
}

func (h *byAge) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// remove forgets a finished item, and readies the next of its key.
func (q *queue) remove(it *item) {
	q.entries, q.bytes = q.entries-1, q.bytes-it.size
	if s := it.shard; s != nil {
		s.first, s.blocked = it.behind, true
		q.resize(s, -1)
		q.unblock(s)
	}
	it.unlink()
	*it = item{behind: q.spareItems}
	q.spareItems = it
}

func (q *queue) unblock(s *shard) {
	if !s.blocked || s.strays > 0 {
		return
	}
	s.blocked = false
	if s.first != nil {
		q.ready(s.first)
	} else {
		delete(q.shards, s.key)
		q.spareShards = append(q.spareShards, s)
	}
}

func (it *item) unlink() {
	if it.older != nil {
		it.older.newer, it.newer.older = it.newer, it.older
		it.older, it.newer = nil, nil
	}
}

// detach copies the entries that have stayed while more than some bytes went by.
// Otherwise each small entry of a stuck key would keep a whole read in memory.
func (q *queue) detach(after int64) {
	for it := q.sharing.newer; it != &q.sharing && q.read-it.readAt > after; it = q.sharing.newer {
		e := &it.entry
		e.Key, e.Value, e.Headers = bytes.Clone(e.Key), bytes.Clone(e.Value), slices.Clone(e.Headers)
		for i := range e.Headers {
			e.Headers[i].Value = bytes.Clone(e.Headers[i].Value)
		}
		it.unlink()
	}
}
