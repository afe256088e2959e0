package read

import (
	"container/list"
	"sync"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
)

// slotOverhead is about the memory of a slot beyond its bytes.
const slotOverhead = 320

// blockKey never goes stale, because roots are immutable and their names are not reused.
type blockKey struct {
	root      catalog.RootID
	pos, size int64
}

// slot is a verified block, or the promise of one. Whoever claimed it fetches the block, and others wait for done.
type slot struct {
	key  blockKey
	done chan struct{}
	// data, marks and ok are set before done is closed. Only a block table has marks. ok is false if the fetch failed.
	data  []byte
	marks format.Marks
	ok    bool
	// inLRU is nil until the slot is filled and kept. cache.mu guards it.
	inLRU *list.Element
}

// cache is an LRU cache of blocks. It also turns concurrent fetches of one block into one.
type cache struct {
	mu sync.Mutex // guards all below
	// slots has the filled slots and those being fetched. lru has only the filled ones, most recently used first.
	slots map[blockKey]*slot
	lru   list.List
	// used is the cost of the slots in lru, and is at most limit.
	used, limit int64
}

func (c *cache) init(limit int64) {
	c.slots = map[blockKey]*slot{}
	c.limit = limit
}

// claim returns a block's slot. If claimed is true, the caller must fill it.
func (c *cache) claim(key blockKey) (s *slot, claimed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s = c.slots[key]
	if s == nil {
		s = &slot{key: key, done: make(chan struct{})}
		c.slots[key] = s
		return s, true
	}
	if s.inLRU != nil {
		c.lru.MoveToFront(s.inLRU)
	}
	return s, false
}

// filled returns a block's slot if it has been filled and kept, or else nil.
func (c *cache) filled(key blockKey) *slot {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.slots[key]
	if s == nil || s.inLRU == nil {
		return nil
	}
	c.lru.MoveToFront(s.inLRU)
	return s
}

// fill ends the fetch of a claimed slot, and wakes its waiters. A failed or very large block is not kept.
func (c *cache) fill(s *slot, data []byte, ok bool) {
	s.data, s.ok = data, ok
	defer close(s.done) // after a failed slot has made way for a new one
	c.mu.Lock()
	defer c.mu.Unlock()
	if !ok || s.cost() > c.limit/4 {
		delete(c.slots, s.key)
		return
	}
	s.inLRU = c.lru.PushFront(s)
	c.used += s.cost()
	for c.used > c.limit {
		oldest, _ := c.lru.Remove(c.lru.Back()).(*slot)
		delete(c.slots, oldest.key)
		c.used -= oldest.cost()
	}
}

func (s *slot) cost() int64 { return int64(cap(s.data)+cap(s.marks)*format.MarkBytes) + slotOverhead }

func (c *cache) usage() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.used
}

func (c *cache) has(key blockKey) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.slots[key] != nil
}
