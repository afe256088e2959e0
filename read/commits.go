package read

import (
	"bytes"
	"math/rand/v2"
	"sync"

	"github.com/tidwall/btree"

	"github.com/headwater-log/headwater/stream"
)

// commitOverhead is about the memory of a known commit beyond its block table.
const commitOverhead = 256

// knownSources spares point reads a scan. A commit never changes, and is listed until the
// checkpoint passes it, so what is here holds for every snapshot whose checkpoint has not.
//
// It also keeps healthy generations of the committed view. Every change to one changes the layout, so each holds for one layout.
type knownSources struct {
	mu          sync.RWMutex
	tree        *btree.BTreeG[knownSource]
	used, limit int64
}

type knownSource struct {
	id stream.ID
	// layout is 0 for a commit, and for a generation the counter of the layout that listed it.
	layout uint64
	end    stream.Offset
	source *source
}

func (k *knownSources) init(limit int64) {
	k.limit = limit
	// A generation takes the place of one that an earlier layout had at the same end.
	k.tree = btree.NewBTreeGOptions(func(a, b knownSource) bool {
		switch {
		case a.id != b.id:
			return a.id < b.id
		case (a.layout == 0) != (b.layout == 0):
			return a.layout == 0
		}
		return a.end < b.end
	}, btree.Options{NoLocks: true})
}

// find returns the generation of a layout that holds an offset, or with a layout of 0 the commit. It may return nil.
func (k *knownSources) find(id stream.ID, layout uint64, at stream.Offset) (found *source) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	k.tree.Ascend(knownSource{id: id, layout: layout, end: at + 1}, func(c knownSource) bool {
		if c.id == id && c.layout == layout && c.source.Contains(at) {
			found = c.source
		}
		return false
	})
	return found
}

// add keeps a source. At the limit it drops others at random, so reads slow down gradually as they range further.
func (k *knownSources) add(id stream.ID, layout uint64, s *source) {
	cost := knownCost(s)
	if cost > k.limit {
		return
	}
	// It is copied, or it would keep the whole page that it came in.
	own := &source{}
	if s.gen != nil {
		own.gen = new(*s.gen)
		own.Source = &own.gen.Source
	} else {
		own.Source = new(*s.Source)
		own.Table = bytes.Clone(own.Table)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for k.used+cost > k.limit {
		evicted, _ := k.tree.DeleteAt(rand.IntN(k.tree.Len()))
		k.used -= knownCost(evicted.source)
	}
	k.used += cost
	if old, replaced := k.tree.Set(knownSource{id, layout, own.End, own}); replaced {
		k.used -= knownCost(old.source)
	}
}

func knownCost(s *source) int64 {
	if s.gen != nil { // its table is part of its record
		return int64(len(s.gen.KV.Value)) + 2*commitOverhead
	}
	return int64(len(s.Table)) + commitOverhead
}

func (k *knownSources) usage() int64 {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.used
}
