package local

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/headwater-log/headwater/provider"
)

// The keys of records follow recordPrefix, and lie between Pebble's two keys of our own. lowestKey has no value: see [index.flushSpanning].
const (
	lowestKey    = "q"
	appliedKey   = "w"
	recordPrefix = 'r'
)

// index is the visible state of the metadata: Pebble, beneath the flushed changes that it has yet to absorb.
//
// A change moves through four places, and a read takes the newest value that it finds:
//
//	fresh ──catchUp──▶ active ──freeze──▶ frozen ──give──▶ Pebble
//
// fresh is a plain list, so that publishing costs the sequencer one append. Whoever reads or absorbs next
// moves it into active. That is a map, so many changes to one key, such as a stream's head, reach Pebble as one.
type index struct {
	db    *database
	halt  *halt
	space *space

	// mu guards what the sequencer touches, and is never held for long.
	mu    sync.Mutex
	fresh []provider.KV
	// now is the applied position that Pebble will have once it has absorbed fresh.
	// durable is one that it is sure to have after a crash.
	now, durable appliedPosition
	// moved says that now has changed since the last freeze, and backlog is the bytes of changes since then.
	moved   bool
	backlog int64
	// replayCost is the cost of replaying all that has come since the last flush of Pebble began.
	replayCost int64
	// deletions counts the keys that Pebble was told to delete since then. A range counts as manyDeletions.
	deletions int
	// written is the size of all records since Open.
	written int64

	// mapping guards the maps, and is taken before mu. A nil value is a deletion.
	mapping   sync.Mutex
	active    map[string][]byte
	swept     [][]byte          // the ranges that go with active; reads do not see them until Pebble has them
	frozen    map[string][]byte // nil unless a batch is being absorbed
	spare     []provider.KV     // to be the next fresh
	readCache readCache

	order order // only the absorber uses it

	// nudge and demands wake the absorber, and stop ends it. It closes stopped.
	nudge   chan struct{}
	demands chan demand
	stop    chan struct{}
	stopped chan struct{}
}

func openIndex(d *directory, h *halt, s *space) (*index, error) {
	db, err := openDatabase(d, h, false)
	if err != nil {
		return nil, err
	}
	x := &index{
		db: db, halt: h, space: s, active: map[string][]byte{}, order: order{emptied: map[string][]byte{}},
		nudge: make(chan struct{}, 1), demands: make(chan demand),
		stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	x.durable, err = readAppliedPosition(db)
	if err != nil {
		_ = db.close()
		return nil, err
	}
	x.now = appliedPosition{seq: x.durable.seq, lastFile: x.durable.lastFile, open: map[uint64]int64{}}
	a := &absorber{x: x}
	go a.run()
	return x, nil
}

func (x *index) close() error {
	close(x.stop)
	select {
	case <-x.stopped:
	case <-x.db.fatal.done:
	}
	return x.db.close()
}

// publish shows the changes of a flushed record. end is where its file goes on.
func (x *index) publish(h header, changes []provider.KV, file uint64, end int64) {
	x.mu.Lock()
	x.fresh = append(x.fresh, changes...)
	x.now.seq = h.seq
	x.now.open[file] = end
	x.moved = true
	x.backlog += int64(h.changesLen)
	x.written += h.size()
	x.replayCost += recordCost + int64(h.frameLen) + changeCost*int64(h.changesLen)
	due := x.backlog >= absorbAt || x.replayCost >= maxReplayCost
	x.mu.Unlock()
	if due {
		x.wake()
	}
}

// catchUp moves the fresh changes into active. The caller holds mapping. If freeze is
// set it also returns their applied position, and whether Pebble has yet to be given it.
func (x *index) catchUp(freeze bool) (w appliedPosition, moved bool) {
	x.mu.Lock()
	fresh := x.fresh
	x.fresh = x.spare
	if freeze {
		w, moved = x.now, x.moved
		w.open = maps.Clone(w.open)
		x.moved, x.backlog = false, 0
	}
	x.mu.Unlock()
	for _, change := range fresh {
		if change.Key == sweepKey {
			x.swept = append(x.swept, change.Value)
		} else {
			x.active[change.Key] = change.Value
		}
	}
	clear(fresh)
	x.spare = fresh[:0]
	return w, moved
}

// load shows changes that did not come through the sequencer, and sets their applied position.
func (x *index) load(changes []provider.KV, w appliedPosition) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.fresh = append(x.fresh, changes...)
	x.now = w
	x.moved = true
}

// opened notes a log file that exists durably and may take records.
func (x *index) opened(file uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.now.open[file] = 0
	x.now.lastFile = max(x.now.lastFile, file)
	x.moved = true
}

// sealed notes that a log file will take no more records.
func (x *index) sealed(file uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.now.open, file)
	x.moved = true
	x.replayCost += fileCost
}

// needs reports whether recovery from a crash now would read a file.
func (x *index) needs(file uint64) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.durable.needs(file)
}

// replayStart returns where recovery from a crash now would begin in a file, if it needs the file.
func (x *index) replayStart(file uint64) (pos int64, needed bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.durable.open[file], x.durable.needs(file)
}

// activity returns the fields written and deletions.
func (x *index) activity() (written int64, deletions int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.written, x.deletions
}

// progress returns the last record's seq, and the bytes of changes that wait for Pebble.
func (x *index) progress() (seq uint64, backlog int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.now.seq, x.backlog
}

// get returns the values that some keys have at one moment. Pebble is read outside the lock.
func (x *index) get(keys ...string) (values [][]byte, err error) {
	values = make([][]byte, len(keys))
	var misses []int
	var iter *pebble.Iterator
	x.mapping.Lock()
	x.catchUp(false)
	for i, key := range keys {
		var found bool
		values[i], found = x.inMemory(key)
		if !found {
			misses = append(misses, i)
		}
	}
	version := x.readCache.version
	if len(misses) > 0 {
		iter, err = x.db.NewIter(nil) // opened under the lock, so that it shows the same moment
	}
	x.mapping.Unlock()
	if iter != nil {
		var key []byte
		for _, i := range misses {
			// A prefix seek stops at the key: a plain one would wade through the deleted keys after it.
			key = append(append(key[:0], recordPrefix), keys[i]...)
			if iter.SeekPrefixGE(key) {
				values[i] = bytes.Clone(iter.Value())
			}
			err = iter.Error()
			if err != nil {
				break
			}
		}
		err = errors.Join(err, iter.Close())
	}
	if err != nil {
		return nil, failure(err, "reading metadata")
	}
	if n := len(misses); n > 0 && n <= 4 { // a read of many keys would only push the rest out
		x.mapping.Lock()
		for _, i := range misses {
			x.readCache.keep(version, keys[i], values[i])
		}
		x.mapping.Unlock()
	}
	return values, nil
}

// inMemory looks a key up in the maps, newest first. The caller holds mapping.
func (x *index) inMemory(key string) (value []byte, found bool) {
	for _, layer := range [...]map[string][]byte{x.active, x.frozen, x.readCache.values} {
		if value, found := layer[key]; found {
			return value, true
		}
	}
	return nil, false
}

// scan returns up to limit records of a range, in order.
func (x *index) scan(ctx context.Context, start, end string, limit int) ([]provider.KV, error) {
	if start >= end {
		return nil, nil
	}
	// The maps have no order, so Pebble must have caught up.
	if x.pending(start, end) {
		if err := x.awaitAbsorbed(ctx); err != nil {
			return nil, err
		}
	}
	iter, err := x.db.NewIter(&pebble.IterOptions{
		LowerBound: append([]byte{recordPrefix}, start...),
		UpperBound: append([]byte{recordPrefix}, end...),
	})
	if err != nil {
		return nil, failure(err, "scanning metadata")
	}
	var page []provider.KV
	for ok := iter.First(); ok && len(page) < limit; ok = iter.Next() {
		page = append(page, provider.KV{Key: string(iter.Key()[1:]), Value: bytes.Clone(iter.Value())})
		if len(page) == limit {
			break // one more step could wade through many deleted keys
		}
	}
	if err := iter.Close(); err != nil {
		return nil, failure(err, "scanning metadata")
	}
	return page, nil
}

// pending reports whether a range may have changes that Pebble lacks.
func (x *index) pending(start, end string) bool {
	const worthSearching = 256
	x.mapping.Lock()
	defer x.mapping.Unlock()
	x.catchUp(false)
	if len(x.frozen)+len(x.swept) > 0 || len(x.active) > worthSearching {
		return true
	}
	for key := range x.active {
		if start <= key && key < end {
			return true
		}
	}
	return false
}
