package keyindex

import (
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/stream"
)

const (
	// chunkPostings is how many go into one chunk. A tail gives memory back a chunk at a time.
	chunkPostings = 16 << 10
	// These are about the memory of a tail with nothing in it, of a posting, of a run's segment, and of a version beyond its key.
	tailCost, postingCost, segmentCost, versionCost = 1 << 10, 56, 96, 96
	// maxHintBytes bounds the time that a commit's hint takes. The next search reads a larger one.
	maxHintBytes = 1 << 20
)

// tail is what is in memory for one stream.
type tail struct {
	// used is when a search last had it.
	used atomic.Int64
	// reading is held to list the runs, and to read the stream into the tail.
	reading *semaphore.Weighted

	mu sync.RWMutex // guards all below, and the chunks' contents
	// runs are those that were listed while the index's record had the bytes listedAt. The slice is never modified.
	runs     []*catalog.KeyRun
	listedAt []byte
	// indexEra is that record's era.
	indexEra uint64
	// bad has the roots of the runs that have failed in this process. It may be unable to drop them.
	bad []catalog.RootID

	// end is the offset up to which the tail has seen the stream. The chunks follow each other up to there.
	end    stream.Offset
	chunks []*chunk
	// newer and older have the latest entry of some keys, as of end. newer wins.
	// era rises whenever they forget something.
	newer, older versions
	era          uint64

	// counted is its memory as total has it. total is nil once the engine has let go of the tail.
	limit, counted int64
	total          *atomic.Int64
}

type versions struct {
	byKey map[string]wiring.KeyVersion
	bytes int64
}

func (v *versions) set(key []byte, version wiring.KeyVersion) {
	if v.byKey == nil {
		v.byKey = map[string]wiring.KeyVersion{}
	}
	before := len(v.byKey)
	v.byKey[string(key)] = version
	if len(v.byKey) > before {
		v.bytes += int64(len(key)) + versionCost
	}
}

// chunk has the postings of a range. Those of one hash are linked, from the newest back.
type chunk struct {
	stream.Range
	// newest and link.previous are one more than an index of links, so that 0 is none.
	newest map[uint64]int32
	links  []link
}

type link struct {
	last     stream.Offset
	previous int32
}

func newTail(limit int64, total *atomic.Int64) *tail {
	return &tail{reading: semaphore.NewWeighted(1), limit: limit, total: total}
}

func versionOf(entry *stream.Entry) wiring.KeyVersion {
	return wiring.KeyVersion{Range: stream.Range{Start: entry.Offset, End: entry.End()}, Tombstone: entry.Value == nil}
}

// addCommit takes in a commit, if that is the next.
func (t *tail) addCommit(c *stream.Commit) {
	if c.Data == nil || len(c.Data) > maxHintBytes {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !c.Range.Contains(t.end) {
		return
	}
	decoder := format.NewDecoder(c.Data, c.Range, stream.Committed)
	var entry stream.Entry
	for decoder.Next(&entry) {
		t.add(&entry)
	}
	t.account()
}

// addRead takes in the result of a read that began at or before the tail's end. The
// tail starts afresh after a loss, because the compacted view may still have entries there.
func (t *tail) addRead(res *stream.ReadResult) {
	start := res.Next
	if len(res.Entries) > 0 {
		start = res.Entries[0].Offset
	}
	t.resume(start, start)
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range res.Entries {
		t.add(&res.Entries[i])
	}
	t.account()
}

func (t *tail) add(entry *stream.Entry) {
	if entry.End() <= t.end {
		return
	}
	c := t.advance(entry.End())
	if entry.Key == nil {
		return
	}
	hash := hashOf(entry.Key)
	c.links = append(c.links, link{entry.End() - 1, c.newest[hash]})
	c.newest[hash] = int32(len(c.links))
	t.newer.set(entry.Key, versionOf(entry))
}

// advance moves the tail's end on, and returns the chunk that has the new offsets.
func (t *tail) advance(end stream.Offset) *chunk {
	if n := len(t.chunks); n == 0 || len(t.chunks[n-1].links) == chunkPostings {
		t.chunks = append(t.chunks, &chunk{Range: stream.Range{Start: t.end}, newest: map[uint64]int32{}})
	}
	last := t.chunks[len(t.chunks)-1]
	t.end, last.End = end, end
	return last
}

// resume returns the offset from which the stream is to be read into the tail. If the tail's end is below floor, it starts afresh at restart.
func (t *tail) resume(floor, restart stream.Offset) stream.Offset {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.end < floor {
		t.end, t.chunks, t.newer, t.older = restart, nil, versions{}, versions{}
		t.era++
		t.account()
	}
	return t.end
}

// setRuns replaces the runs, and lets go of the chunks that they have replaced.
func (t *tail) setRuns(runs []*catalog.KeyRun, index *catalog.KeyIndex) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.indexEra != index.Era {
		t.indexEra, t.newer, t.older = index.Era, versions{}, versions{}
		t.era++
	}
	t.bad = slices.DeleteFunc(t.bad, func(root catalog.RootID) bool {
		return !slices.ContainsFunc(runs, func(r *catalog.KeyRun) bool { return r.Root() == root })
	})
	t.runs = slices.DeleteFunc(runs, func(r *catalog.KeyRun) bool { return slices.Contains(t.bad, r.Root()) })
	t.listedAt = index.KV.Value
	t.chunks = slices.DeleteFunc(t.chunks, func(c *chunk) bool { return c.End <= endOf(t.runs) })
	t.account()
}

// reject has the runs listed again, without one.
func (t *tail) reject(run *catalog.KeyRun) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.bad, t.listedAt = append(t.bad, run.Root()), nil
}

// version returns a key's, if it is remembered. The caller holds the lock.
func (t *tail) version(key []byte) (v wiring.KeyVersion, known bool) {
	v, known = t.newer.byKey[string(key)]
	if !known {
		v, known = t.older.byKey[string(key)]
	}
	return v, known
}

// remember keeps a version that a search has found as of an earlier end, in an era.
// Had the key been written since, the tail would know of it, unless it has forgotten something.
func (t *tail) remember(key []byte, v wiring.KeyVersion, era uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.version(key); !known && t.era == era {
		t.newer.set(key, v)
		t.account()
	}
}

// forget drops the version of a key whose entry cannot be read any more.
func (t *tail) forget(key []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.newer.byKey, string(key))
	delete(t.older.byKey, string(key))
	t.era++
}

// probe appends the offsets that one of the tail's chunks has for a probe.
func (t *tail) probe(c *chunk, p *probe, list []stream.Offset) []stream.Offset {
	var few [16]stream.Offset
	offsets := few[:0]
	t.mu.RLock()
	for i := c.newest[p.hash]; i != 0 && (!p.reverse || len(offsets) < p.limit); i = c.links[i-1].previous {
		if last := c.links[i-1].last; p.Contains(last) {
			offsets = append(offsets, last)
		}
	}
	t.mu.RUnlock()
	slices.Reverse(offsets)
	return p.take(list, offsets)
}

// account keeps the tail within its limit, and tells the total. The versions have up to half. The caller holds the lock.
func (t *tail) account() {
	if t.newer.bytes > t.limit/4 {
		t.older, t.newer = t.newer, versions{}
		t.era++
	}
	if t.older.bytes > t.limit/2 { // one read can overfill it
		t.older = versions{}
	}
	size := tailCost + t.newer.bytes + t.older.bytes
	for _, run := range t.runs {
		size += int64(len(run.Segments)+2) * segmentCost
	}
	for _, c := range t.chunks {
		size += int64(len(c.links)) * postingCost
	}
	for size > t.limit && len(t.chunks) > 0 { // which leaves a gap
		size -= int64(len(t.chunks[0].links)) * postingCost
		t.chunks = slices.Delete(t.chunks, 0, 1)
	}
	if t.total != nil {
		t.total.Add(size - t.counted)
		t.counted = size
	}
}

// leave takes the tail out of the total.
func (t *tail) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.total.Add(-t.counted)
	t.total = nil
}
