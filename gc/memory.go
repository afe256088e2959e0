package gc

import (
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/outcome"
)

// maxRemembered bounds the roots, and the streams, that are remembered.
const maxRemembered = 1 << 20

// memory is what one pass leaves for the next, so that an idle store costs a few scans
// and not a request for each stream and root. It only ever makes a pass skip something,
// and each thorough pass starts without the roots.
type memory struct {
	// kept is the roots that a stream's ref kept in the last pass, and keeping those of this one.
	// A stream's ref dies only when its layout changes, so kept holds while the layouts' sum does.
	kept, keeping map[catalog.RootID]outcome.Veto
	sum, summing  uint64
	// was and is are the streams on which retention had nothing to do in the last pass, and in this.
	was, is idmap.Map[idle]
}

// idle says that retention has nothing to do until a time, unless the head or layout changes.
type idle struct {
	head, layout uint64
	until        int64
}

func (m *memory) begin(thorough bool) {
	if thorough {
		m.kept = nil
	}
	m.keeping, m.summing, m.is = map[catalog.RootID]outcome.Veto{}, 0, idmap.Map[idle]{}
}

func (m *memory) end(whole bool) {
	if m.kept, m.keeping, m.sum, m.was = m.keeping, nil, m.summing, m.is; !whole {
		m.kept = nil
	}
}

func (m *memory) add(l *catalog.Layout) { m.summing += uint64(l.ID()) * (2*l.Counter + 1) }

// keeper returns what kept a root in the last pass, if that still holds.
func (m *memory) keeper(root *catalog.Root) outcome.Veto {
	if m.sum != m.summing || root.State != outcome.RootActive {
		return 0
	}
	return m.kept[root.ID()]
}

func (m *memory) keep(root catalog.RootID, veto outcome.Veto) {
	if (veto == outcome.VetoCommit || veto == outcome.VetoGeneration) && len(m.keeping) < maxRemembered {
		m.keeping[root] = veto
	}
}
