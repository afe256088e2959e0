package gc

import (
	"cmp"
	"context"
	"slices"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/findings"
	"github.com/headwater-log/headwater/outcome"
)

const (
	// maxExpected bounds the roots that one inventory looks out for, at 16 bytes each.
	maxExpected = 1 << 22
	// maxUnlisted bounds those that it asks about by name, in case a listing leaves out most of the store.
	maxUnlisted = 1000
)

// expected is a root that had a live ref before the storage was listed. Bytes are written before their refs, so the listing should show it.
type expected struct {
	root   catalog.RootID
	listed bool
}

// expect notes a root for the inventory, if its veto is a live ref. Roots come in rising order.
// A lease is no such veto, because its root may be still unwritten.
func (p *pass) expect(root catalog.RootID, veto outcome.Veto) {
	byRef := veto == outcome.VetoCommit || veto == outcome.VetoGeneration || veto == outcome.VetoBlob || veto == outcome.VetoHold
	if p.thorough && byRef && len(p.expected) < maxExpected {
		p.expected = append(p.expected, expected{root: root})
	}
}

func (p *pass) noteListed(page []catalog.Found) {
	for _, found := range page {
		i, ok := slices.BinarySearchFunc(p.expected, found.Root, func(e expected, root catalog.RootID) int { return cmp.Compare(e.root, root) })
		if ok {
			p.expected[i].listed = true
		}
	}
}

// findMissing asks about each root that a complete listing should have shown and did not, and stores what is missing.
func (p *pass) findMissing(ctx context.Context) (err error) {
	unlisted := slices.DeleteFunc(p.expected, func(e expected) bool { return e.listed })
	for _, e := range unlisted[:min(len(unlisted), maxUnlisted)] {
		err = cmp.Or(err, p.confirmMissing(ctx, e.root))
		if err != nil && outcome.ClassOf(err) != outcome.Damaged {
			break
		}
	}
	if p.DryRun {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if storeErr := findings.Add(ctx, p.e.cat, p.missing); storeErr != nil {
		return cmp.Or(err, storeErr)
	}
	p.missingStored = true
	return err
}

// confirmMissing reports a root that is absent, and that has a live ref after that. A dead ref never
// comes back to life, so no collector can have deleted the root.
func (p *pass) confirmMissing(ctx context.Context, root catalog.RootID) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	absent, err := findings.Absent(ctx, p.e.cat, root)
	if !absent {
		return err
	}
	counted := false
	for reason, err := range p.liveRefs(ctx, root, false) {
		if err != nil {
			return err
		}
		if !counted {
			counted = true
			p.report.Inventory.Missing++
		}
		if len(p.missing) == findings.Max {
			break
		}
		r, err := p.e.cat.RangeOf(ctx, root, reason.need)
		if err != nil {
			return err
		}
		p.missing = p.missing.With(findings.Entry{Stream: reason.need.Stream(), Root: root, Start: r.Start, End: r.End, Seen: p.e.cat.Now()})
	}
	return nil
}

// reviewMissing returns what still stands of the damage that the last inventory found and did not store.
func (e *Engine) reviewMissing(ctx context.Context) ([]diagnosis.Finding, error) {
	e.last.mu.Lock()
	missing := e.last.missing
	e.last.mu.Unlock()
	return findings.Review(ctx, e.cat, missing, findings.Glance())
}
