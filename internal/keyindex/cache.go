package keyindex

import (
	"container/list"
	"sync"

	"github.com/headwater-log/headwater/internal/catalog"
)

// cachedOverhead is about the memory of a cached piece beyond its bytes.
const cachedOverhead = 160

// place never goes stale, because roots are immutable and their names are not reused.
type place struct {
	root catalog.RootID
	pos  int64
}

type cached struct {
	place place
	data  []byte
}

// cache is an LRU cache of verified pieces of runs.
type cache struct {
	mu          sync.Mutex
	byPlace     map[place]*list.Element
	lru         list.List // of *cached, most recently used first
	used, limit int64
}

func (c *cache) init(limit int64) { c.byPlace, c.limit = map[place]*list.Element{}, limit }

func (c *cache) get(p place) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.byPlace[p]
	if element == nil {
		return nil
	}
	c.lru.MoveToFront(element)
	piece, _ := element.Value.(*cached)
	return piece.data
}

func (c *cache) put(p place, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byPlace[p] != nil {
		return
	}
	c.byPlace[p] = c.lru.PushFront(&cached{p, data})
	c.used += int64(len(data)) + cachedOverhead
	for c.used > c.limit {
		oldest, _ := c.lru.Remove(c.lru.Back()).(*cached)
		delete(c.byPlace, oldest.place)
		c.used -= int64(len(oldest.data)) + cachedOverhead
	}
}
