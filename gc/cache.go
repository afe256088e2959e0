package gc

import (
	"sync"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// maxCached bounds the roots, and the streams, that are remembered between passes.
const maxCached = 1 << 20

// passCache is what one background pass leaves for the next, so that an idle store costs
// a few scans, and not a request for each stream and root.
//
// It remembers the roots that a stream's ref kept. Such a ref dies only when the stream's
// layout changes. So each pass sums the counters of all layouts into a fingerprint, and skips
// those roots if the fingerprint is that of the last pass. It also remembers the streams on
// which retention had nothing to do.
//
// The cache must only ever make a pass skip work. A wrong entry then delays a deletion and
// cannot cause one, and each thorough pass starts without the roots.
type passCache struct {
	// A pass only reads previous, and fills current.
	previous, current passSummary
}

// passSummary is what one pass found that the next may skip.
type passSummary struct {
	fingerprint uint64
	keptRoots   map[catalog.RootID]outcome.Veto
	idleStreams idmap.Map[idle]
}

// idle says that retention has nothing to do until a time, unless the counter of the head or of the layout changes.
type idle struct {
	head, layout uint64
	until        int64
}

func (c *passCache) beginPass(thorough bool) {
	if thorough {
		c.previous.keptRoots = nil
	}
	c.current = passSummary{keptRoots: map[catalog.RootID]outcome.Veto{}}
}

// endPass keeps what the pass has found. Its roots count only if it saw every stream and root.
func (c *passCache) endPass(sawAll bool) {
	c.previous = c.current
	c.current = passSummary{}
	if !sawAll {
		c.previous.keptRoots = nil
	}
}

// addLayout adds a layout to the fingerprint. A pass adds them all before it asks for a veto.
func (c *passCache) addLayout(l *catalog.Layout) {
	c.current.fingerprint += uint64(l.ID()) * (2*l.Counter + 1)
}

// veto returns what kept a root in the last pass, if that still holds, and otherwise 0.
func (c *passCache) veto(root *catalog.Root) outcome.Veto {
	if c.previous.fingerprint != c.current.fingerprint || root.State != outcome.RootActive {
		return 0
	}
	return c.previous.keptRoots[root.ID()]
}

// addVeto remembers a root's veto, if only a change of a layout can end it.
func (c *passCache) addVeto(root catalog.RootID, veto outcome.Veto) {
	if (veto == outcome.VetoCommit || veto == outcome.VetoGeneration) && len(c.current.keptRoots) < maxCached {
		c.current.keptRoots[root] = veto
	}
}

// streamMemo remembers something of each stream, to spare a pass from reading what the last one did.
// It forgets everything when it is full. It is safe for concurrent use.
type streamMemo[T any] struct {
	mu       sync.Mutex
	byStream idmap.Map[T]
}

func (m *streamMemo[T]) get(id stream.ID) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.byStream.Get(id)
}

func (m *streamMemo[T]) set(id stream.ID, to T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byStream.Len() == maxCached {
		m.byStream = idmap.Map[T]{}
	}
	m.byStream.Set(id, to)
}

func (m *streamMemo[T]) forget(id stream.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.byStream.Delete(id)
}
