package gc

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/findings"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Collect runs one whole pass: retention, roots, dead records and inventory. One
// failure does not hold up the rest; the first is returned at the end. If the metadata
// may not delete from its storage, the error is class NotOwner or RolledBack.
func (e *Engine) Collect(ctx context.Context, opts PassOptions) (Report, error) {
	opts.Background = false
	return e.runPass(ctx, opts, func(p *pass) {
		p.thorough = true
		p.cache = &passCache{}
	})
}

// collect takes the steps of a pass, which the package's comment lists.
func (e *Engine) collect(ctx context.Context, p *pass) (Report, error) {
	if e.ctx.Err() != nil {
		return Report{}, errClosed()
	}
	if err := e.passing.Acquire(ctx, 1); err != nil {
		return Report{}, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer e.passing.Release(1)
	if !p.DryRun {
		piece := e.passes.Begin()
		defer func() { e.passes.End(piece, 0, p.err != nil) }()
	}
	p.cache.beginPass(p.thorough)
	ctx, span := e.rec.Span(ctx, "headwater.gc.pass", "")
	if p.thorough {
		p.checkOwnership(ctx, 0)
	} else {
		p.checkOwnership(ctx, whileIdle)
	}

	streamsErr := p.collectStreams(ctx)
	p.noteError(streamsErr)
	rootsErr := p.collectRoots(ctx)
	p.noteError(rootsErr)
	sawAll := streamsErr == nil && rootsErr == nil
	p.cache.endPass(sawAll)
	p.noteError(p.removeDeadRecords(ctx))
	if p.thorough {
		p.noteError(p.removeUnheldLeases(ctx))
		p.noteError(p.pruneReceipts(ctx))
		p.noteError(p.inventory(ctx))
	}
	p.shrink(ctx)

	span.End(p.err)
	if ctx.Err() == nil {
		e.last.keep(p, sawAll)
	}
	if err := cmp.Or(p.barred[catalog.Object], p.barred[catalog.Ledger], p.err); err != nil {
		return p.report, outcome.Restate(err, outcome.Of(err))
	}
	return p.report, nil
}

const (
	// concurrency is how many streams or roots are worked on at once.
	concurrency = 16
	// stepTimeout bounds the work on one of them, or on one page.
	stepTimeout = 2 * time.Minute
)

// pass is one run over the store.
type pass struct {
	// These are set before the work on streams and roots begins, and do not change.
	PassOptions
	e     *Engine
	waits waits
	// thorough has the pass take every stream and root, and list the storage.
	thorough bool
	// share is the streams and roots that are assigned to this collector.
	share catalog.Share
	// barred is why this metadata may not delete a kind of root, or nil if it may.
	barred [catalog.Ledger + 1]error

	// The pass works on the streams or roots of a page concurrently, and they change the
	// fields below only with mu held: see [pass.record]. Between pages, and in the
	// inventory, the pass is one goroutine and needs no lock.
	mu     sync.Mutex
	cache  *passCache
	report Report
	err    error // the first failure
	census census
	// dryRunLayouts holds, in a dry run, the layouts as a real pass would have left them.
	dryRunLayouts map[stream.ID]catalog.Layout
	// orphansInGrace counts the orphans that are left and still within OrphanGrace.
	orphansInGrace int64
	// expected is the roots that the inventory should find, in rising order. missing is the damage
	// where it did not, and missingStored says that the store has a record of that.
	expected      []expected
	missing       findings.List
	missingStored bool
}

func (e *Engine) newPass(opts PassOptions) *pass {
	p := &pass{
		PassOptions:   opts,
		e:             e,
		report:        Report{Kept: map[outcome.Veto]int64{}},
		census:        census{held: map[stream.ID]heldTrim{}},
		dryRunLayouts: map[stream.ID]catalog.Layout{},
	}
	if !opts.NoGrace {
		p.waits = waits{grace: int64(e.opts.Grace), hazard: int64(e.opts.HazardGrace), orphan: int64(e.opts.OrphanGrace)}
	}
	return p
}

// isAssigned reports whether the pass works on a stream or root. A thorough pass takes them all,
// because the collector that one is assigned to may be alive and yet unable to reach the storage.
func (p *pass) isAssigned(id uint64) bool { return p.thorough || p.share.Has(id) }

// noteError keeps the pass's first error. It ignores nil.
func (p *pass) noteError(err error) { p.record(func(*Report) { p.err = cmp.Or(p.err, err) }) }

// record runs change with mu held. It may change the report, or any other field that mu guards.
func (p *pass) record(change func(*Report)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.report)
}

// reportItem calls the host's OnItem. It holds mu, so the host gets one item at a time.
func (p *pass) reportItem(item Item) {
	if p.OnItem != nil {
		p.noteError(p.callHost("GC's OnItem", func() {
			p.record(func(*Report) { p.OnItem(item) })
		}))
	}
}

// callHost runs one of the host's functions, and returns the error for its panic.
func (p *pass) callHost(what string, call func()) error {
	err := guard.Do(what, call)
	if err != nil {
		p.e.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.HostPanic}, err)
	}
	return err
}
