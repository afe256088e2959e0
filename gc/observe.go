package gc

import (
	"maps"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/findings"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// census is how a pass left the roots and streams.
type census struct {
	// roots counts the roots by their state.
	roots [outcome.RootDeleted + 1]int64
	// hazards counts the Deleted ledgers that were never seen, and hazard is one of them.
	hazards int64
	hazard  catalog.RootID
	// doubted is one of the roots that an error kept.
	doubted catalog.RootID
	// held has the streams in which a hold stopped retention short.
	held map[stream.ID]heldTrim
}

// heldTrim is the offsets that retention would trim but for a hold.
type heldTrim struct {
	name string
	stream.Range
}

func (c *census) count(root *catalog.Root) {
	if !root.Exists() || int(root.State) >= len(c.roots) {
		return
	}
	c.roots[root.State]++
	if root.State == outcome.RootDeleted && hazard(root) {
		c.hazards++
		c.hazard = root.ID()
	}
}

// passResults is what the latest passes found, so that gauges and diagnoses need no I/O.
type passResults struct {
	mu sync.Mutex // guards all fields
	// complete and kept are from the last real pass that saw every stream and root.
	complete census
	kept     map[outcome.Veto]int64
	// latest and err are from the last pass of any kind.
	latest census
	err    error
	// candidates is how many roots and orphans the last dry run would have deleted.
	candidates int64
	// These are from the last complete inventory. orphans counts those that it left,
	// and orphansInGrace those of them that were within OrphanGrace.
	inventoryAt             time.Time
	inventory               Inventory
	orphans, orphansInGrace int64
	// missing is the damage that it found and did not store. It is replaced, and never modified.
	missing findings.List
}

// keep records the results of a pass, which may or may not have seen every stream and root.
func (l *passResults) keep(p *pass, sawAll bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	inv := p.report.Inventory
	l.latest = p.census
	l.err = p.err
	switch {
	case p.DryRun:
		l.candidates = p.report.Deleted + inv.OrphansDeleted
	case sawAll:
		l.complete = p.census
		l.kept = maps.Clone(p.report.Kept)
	}
	if inv.Complete {
		l.inventoryAt = time.Now()
		l.inventory = inv
		l.missing = p.missing
		if p.missingStored {
			l.missing = nil
		}
		l.orphans, l.orphansInGrace = inv.Orphans, p.orphansInGrace
		if !p.DryRun {
			l.orphans -= inv.OrphansDeleted
		}
	}
}

// fail records the error of a pass that did not start.
func (l *passResults) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = err
}

func (e *Engine) observe(g *metrics.Gauges) {
	l := &e.last
	l.mu.Lock()
	defer l.mu.Unlock()
	g.Set(metrics.DryRunCandidates, l.candidates, metrics.Labels{})
	if l.kept != nil { // zeros before the first pass would be a guess
		for _, state := range outcome.All[outcome.RootState]() {
			g.Set(metrics.Roots, l.complete.roots[state], metrics.Labels{Kind: state})
		}
		for _, veto := range outcome.All[outcome.Veto]() {
			g.Set(metrics.KeptRoots, l.kept[veto], metrics.Labels{Kind: veto})
		}
		g.Set(metrics.Hazards, l.complete.hazards, metrics.Labels{})
		g.Stream(metrics.TrimHeld, "", 0)
		for _, held := range l.complete.held {
			g.Stream(metrics.TrimHeld, held.name, int64(held.End-held.Start))
		}
	}
	if !l.inventoryAt.IsZero() {
		g.Set(metrics.InventoryAge, int64(time.Since(l.inventoryAt)), metrics.Labels{})
		g.Set(metrics.InventoryCoverage, l.inventory.Objects, metrics.Labels{Kind: catalog.Object})
		g.Set(metrics.InventoryCoverage, l.inventory.Ledgers, metrics.Labels{Kind: catalog.Ledger})
		g.Set(metrics.Orphans, l.orphansInGrace, metrics.Labels{Kind: metrics.Word("in_grace")})
		g.Set(metrics.Orphans, l.orphans-l.orphansInGrace, metrics.Labels{Kind: metrics.Word("past_grace")})
	}
}

func (p *pass) countEvent(event outcome.GCEvent) {
	if !p.DryRun {
		p.e.rec.Add(metrics.GCEvents, 1, metrics.Labels{Kind: event})
	}
}

// Activity returns the figures of the passes of about the last 2 minutes, without I/O. The bytes are those freed.
func (e *Engine) Activity() diagnosis.Flow { return e.passes.Flow() }

func (e *Engine) countDelete(root catalog.RootID, size int64) {
	e.passes.AddBytes(size)
	e.rec.Add(metrics.Deletes, 1, metrics.Labels{Kind: root.Kind()})
	e.rec.Add(metrics.Freed, size, metrics.Labels{Kind: root.Kind()})
}

// Forget drops what the engine remembers of a stream that has been deleted.
func (e *Engine) Forget(id stream.ID) {
	e.frontiers.forget(id)
	e.cuts.forget(id)
	e.last.mu.Lock()
	defer e.last.mu.Unlock()
	delete(e.last.complete.held, id)
}
