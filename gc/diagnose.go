package gc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/limit"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Diagnose returns what keeps space from being given back. Ownership, holds and leases are read
// now; failures, hazards and orphans are as the last pass found them, dry or not. So are
// the missing roots that a dry run found. A real pass stores those, and package scrub reports them.
// After an error it returns what it has.
func (e *Engine) Diagnose(ctx context.Context) ([]diagnosis.Finding, error) {
	p := e.explainer(ctx)
	findings := append(e.refusals(), e.last.diagnose()...)
	// found takes the result of one check. A check that finds nothing returns the zero finding.
	found := func(f diagnosis.Finding, err error) {
		switch outcome.ClassOf(err) {
		case outcome.Conflict, outcome.Damaged, outcome.RolledBack:
			// These describe the store, and are no failure of the diagnosis.
		default:
			p.noteError(err)
		}
		if err == nil && f.Bottleneck != 0 {
			p.record(func(*Report) { findings = append(findings, f) })
		}
	}

	// A check takes several requests, so only the longest streams get one, after those
	// in which a pass has met a hold or an entry from the future.
	e.last.mu.Lock()
	wereHeld := maps.Clone(e.last.complete.held)
	e.last.mu.Unlock()
	length := func(s *catalog.Snapshot) int64 { return int64(s.Head.End - s.Layout.CompactedTrim) }
	withHolds := catalog.Suspects{Weight: func(s *catalog.Snapshot) int64 {
		if _, found := wereHeld[s.ID]; found {
			return math.MaxInt64
		}
		return length(s)
	}}
	now := e.cat.Now()
	withWrongTimes := catalog.Suspects{Weight: func(s *catalog.Snapshot) int64 {
		if f := e.frontiers.get(s.ID); f.found && catalog.Ahead(f.time, now) {
			return math.MaxInt64
		}
		return length(s)
	}}
	p.noteError(e.cat.VisitAll(ctx, func(s *catalog.Snapshot) {
		l := &s.Layout
		if l.Deleted {
			return
		}
		if l.Holds > 0 && l.Retention != (stream.Retention{}) {
			withHolds.Add(s)
		}
		if misdated(s, e.cat.Now()) {
			withWrongTimes.Add(s)
		}
	}, func(stream.ID, error) {}))
	parallel.Each(concurrency, withHolds.Worst(), func(s *catalog.Snapshot) { found(p.checkDespiteRaces(ctx, s, p.heldTrim)) })
	parallel.Each(concurrency, withWrongTimes.Worst(), func(s *catalog.Snapshot) { found(p.checkDespiteRaces(ctx, s, p.futureEntry)) })
	findings = append(findings, e.cat.Losses()...) // reading the streams may have shown a rollback

	missing, err := e.reviewMissing(ctx)
	p.noteError(err)
	findings = append(findings, missing...)

	held, err := e.leasedRoots(ctx)
	p.noteError(err)
	if len(held) > 0 {
		roots, err := e.cat.Roots(ctx, slices.Sorted(maps.Keys(held))...)
		found(diagnosis.Finding{}, err)
		for i := range roots {
			found(p.onlyLeased(ctx, &roots[i], held))
		}
	}
	return findings, p.err
}

// checkDespiteRaces runs a check of a stream, and again after each conflict that a change of the stream's layout explains.
// An erasure takes no finding to mean that nothing holds retention back, so a check that never wins fails the diagnosis.
func (p *pass) checkDespiteRaces(ctx context.Context, s *catalog.Snapshot, check func(context.Context, *catalog.Snapshot) (diagnosis.Finding, error)) (diagnosis.Finding, error) {
	for range maxRaces {
		f, err := check(ctx, s)
		if outcome.ClassOf(err) != outcome.Conflict {
			return f, err
		}
		fresh, readErr := p.e.cat.Snapshot(ctx, s.ID)
		switch {
		case outcome.ClassOf(readErr) == outcome.NotFound: // it has just been deleted
			return diagnosis.Finding{}, nil
		case readErr != nil:
			return diagnosis.Finding{}, readErr
		case fresh.Layout.Counter == s.Layout.Counter:
			return f, err
		}
		s = fresh
	}
	return diagnosis.Finding{}, s.Refuse(outcome.Unavailable, "its layout changed during each of %d checks of its retention", maxRaces)
}

// heldTrim finds the hold that keeps a stream longer than its retention would.
func (p *pass) heldTrim(ctx context.Context, s *catalog.Snapshot) (f diagnosis.Finding, err error) {
	l := &s.Layout
	before, _, err := p.retained(ctx, s)
	if err != nil || before <= l.CompactedTrim {
		return f, err
	}
	hold, err := p.e.cat.LowestHold(ctx, l)
	if err != nil || !hold.Exists() || hold.Offset >= before {
		return f, err
	}
	return diagnosis.Finding{
		Bottleneck: diagnosis.TrimHeld, Stream: l.Name, Hold: hold.Name(), Class: outcome.Held, Weight: int64(before - hold.Offset),
		Evidence: fmt.Sprintf("retention would trim up to offset %d, and the hold is at %d", before, hold.Offset),
	}, nil
}

// onlyLeased finds a dead root that a long read keeps. A writer's lease on its own is the normal state.
func (p *pass) onlyLeased(ctx context.Context, root *catalog.Root, held leaseByRoot) (f diagnosis.Finding, err error) {
	l := held[root.ID()]
	if root.State != outcome.RootActive || root.Owner == l.ID() {
		return f, nil
	}
	for reason, err := range p.reasons(ctx, root.ID(), nil) {
		if err != nil || reason.need != nil {
			return f, err
		}
	}
	return diagnosis.Finding{Bottleneck: diagnosis.GCVeto, Root: root.ID().String(), Evidence: "no stream needs it, but " + leaseReason(l).String()}, nil
}

// diagnose returns the failure, the hazards and the orphans that the latest passes found.
func (l *passResults) diagnose() (findings []diagnosis.Finding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil && !isRefusal(l.err) { // a refusal has a finding of its own
		f := diagnosis.Finding{Bottleneck: diagnosis.GCVeto, Class: outcome.ClassOf(l.err), Weight: 1, Evidence: "the last pass failed: " + l.err.Error()}
		if l.latest.doubted != 0 {
			f.Root = l.latest.doubted.String()
		}
		findings = append(findings, f)
	}
	if c := cmp.Or(l.latest.hazards, l.complete.hazards); c > 0 {
		findings = append(findings, diagnosis.Finding{
			Bottleneck: diagnosis.Hazard, Root: cmp.Or(l.latest.hazard, l.complete.hazard).String(), Weight: c,
			Evidence: fmt.Sprintf("ledgers that were reserved and never seen: %d, this among them", c),
		})
	}
	if l.orphans > 0 {
		findings = append(findings, diagnosis.Finding{
			Bottleneck: diagnosis.Orphans, Weight: l.orphans,
			Evidence: fmt.Sprintf("objects and ledgers that the catalog does not know: %d, of which %d are past GC.OrphanGrace", l.orphans, l.orphans-l.orphansInGrace),
		})
	}
	return findings
}

// Limits returns the options in force.
func (e *Engine) Limits() []diagnosis.Limit {
	o := &e.opts
	return []diagnosis.Limit{
		limit.Duration("GC.Interval", o.Interval), limit.Duration("GC.Grace", o.Grace),
		limit.Duration("GC.HazardGrace", o.HazardGrace), limit.Duration("GC.SettleWindow", o.SettleWindow),
		limit.Duration("GC.InventoryInterval", o.InventoryInterval), limit.Count("GC.InventoryRate", o.InventoryRate),
		limit.Duration("GC.OrphanGrace", o.OrphanGrace),
	}
}
