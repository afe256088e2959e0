package erase

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/keyindex"
	"github.com/headwater-log/headwater/internal/snapshot"
	"github.com/headwater-log/headwater/internal/space"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Collector is what an erasure needs of GC. A [gc.Engine] is one.
type Collector interface {
	gc.Collector
	Diagnose(ctx context.Context) ([]diagnosis.Finding, error)
}

// MinWithin is the shortest bound that an engine takes on.
const MinWithin = time.Minute

// Options configures the engine.
type Options struct {
	// Materializer and Collector are required, and must be of the same store.
	Materializer materialize.Materializer
	Collector    Collector
	// Roll ends the ledger that this process is writing. It may be nil: any writer lets go of its ledger within seconds when it is asked to.
	Roll func(context.Context) error
	// Store is set by a store, and a host cannot set it. Without it the engine replaces the catalog's snapshots
	// itself, and drops the stale parts of key indexes, which a store then builds again.
	Store *wiring.Erasing
	// Within is how long deleted data may stay. An erasure then runs in the background twice in that
	// time, and a diagnosis tells if the bound is missed. Zero is no bound. Such an erasure
	// keeps the fallback window of what it moves, but for no more than a sixteenth of Within.
	Within time.Duration
	// Manual leaves those erasures to other processes. This one still tells if the bound is missed.
	Manual bool

	// Recorder measures, traces and logs. It may be nil.
	Recorder *metrics.Recorder
}

// Engine erases from one store. Any number of engines, in any processes, can do so at once.
// It is safe for concurrent use.
type Engine struct {
	opts    Options
	cat     *catalog.Catalog
	counter *space.Counter
	// erasing is held for a whole erasure.
	erasing *semaphore.Weighted
	history history
	// These take the engine's gauge and finding off the recorder.
	unobserve, unexamine func()

	// ctx ends at Close.
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	once   sync.Once
}

// New starts an engine. ctx covers only the start.
func New(ctx context.Context, set provider.Set, opts Options) (*Engine, error) {
	switch {
	case opts.Materializer == nil || opts.Collector == nil:
		return nil, outcome.New(outcome.Invalid, "erasing needs a Materializer and a Collector")
	case opts.Within != 0 && opts.Within < MinWithin:
		return nil, outcome.New(outcome.Invalid, "Within is %v, and must be at least %v", opts.Within, MinWithin)
	}
	cat, err := catalog.Open(ctx, set)
	if err != nil {
		return nil, err
	}
	if opts.Store == nil {
		opts.Store = &wiring.Erasing{
			ReplaceSnapshots: snapshot.NewKeeper(cat, snapshot.DefaultInterval, opts.Recorder).Replace,
			CleanIndexes:     func(ctx context.Context) error { return keyindex.DropStale(ctx, cat) },
		}
	}
	e := &Engine{opts: opts, cat: cat, counter: space.NewCounter(cat), erasing: semaphore.NewWeighted(1)}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.history.started = time.Now()
	e.unobserve = opts.Recorder.Observe(e.observe)
	e.unexamine = opts.Recorder.Examine(e.Diagnose)
	if opts.Within != 0 {
		e.wg.Go(e.keepBound)
	}
	return e, nil
}

// Close abandons the erasure in progress, which loses nothing. It may be repeated.
func (e *Engine) Close(ctx context.Context) error {
	e.once.Do(func() {
		e.cancel()
		e.wg.Wait()
		_ = e.erasing.Acquire(context.WithoutCancel(ctx), 1) // waits for a caller's erasure, and cannot fail
		e.unobserve()
		e.unexamine()
	})
	return nil
}

// PassOptions configures one call of Erase.
type PassOptions struct {
	// Patience is how long to wait, with no progress, for a lease, a read or another worker's task
	// to end. The default is 90 s, which outlasts the lease of a process that has died.
	Patience time.Duration
	// OnProgress is given the totals so far, now and then. If it panics, that is an obstacle.
	OnProgress func(Report)
}

// Report says what an erasure did, and what it could not do.
type Report struct {
	// Complete says that nothing is left of what was deleted, trimmed or compacted away before Began.
	Complete bool      `json:"complete"`
	Began    time.Time `json:"began"`
	// Moved is the payload of the live entries that were copied elsewhere.
	Moved int64 `json:"moved_bytes"`
	// Suspects counts the objects and ledgers that had to go, and Left those that are still there.
	Suspects int64 `json:"suspects"`
	Left     int64 `json:"left"`
	// Obstacles is why it is not complete. It has at most 100.
	Obstacles []Obstacle `json:"obstacles"`
	// History names up to 100 compacted streams whose committed view still has the entries that
	// compaction dropped. Those can be read, and so are not erased, until that view is trimmed.
	History []string `json:"history"`
}

// maxListed bounds the lists of a report.
const maxListed = 100

// Obstacle is one thing that keeps deleted data in the store. Fields that do not apply are empty.
type Obstacle struct {
	// Class is Held for a hold, a lease, a read or an orphan, and otherwise that of a failure.
	Class outcome.Class `json:"class"`
	// Root is the object or ledger that is kept.
	Root   string `json:"root,omitempty"`
	Stream string `json:"stream,omitempty"`
	Hold   string `json:"hold,omitempty"`
	Lease  string `json:"lease,omitempty"`
	// Detail is for people, and says all the above.
	Detail string `json:"detail"`
}

// Erase returns nil once no byte of what was deleted, trimmed or compacted away before the call
// is left in any file or object of the store. It applies retention first. Otherwise it erases all
// that it can, the report has the obstacles, and the error is the first of them.
//
// It skips the fallback window of what it moves, and the time in which a deleted stream's attempts can be settled.
func (e *Engine) Erase(ctx context.Context, opts PassOptions) (Report, error) {
	if opts.Patience < 0 {
		return Report{}, outcome.New(outcome.Invalid, "the patience is negative")
	}
	opts.Patience = cmp.Or(opts.Patience, 3*catalog.LeaseTTL)
	return e.erase(ctx, &run{PassOptions: opts, noGrace: true})
}

func (e *Engine) erase(ctx context.Context, r *run) (Report, error) {
	if e.ctx.Err() != nil {
		return Report{}, outcome.New(outcome.Closed, "the store is closed")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	if err := e.erasing.Acquire(ctx, 1); err != nil {
		return Report{}, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer e.erasing.Release(1)

	rec := e.opts.Recorder
	ctx, span := rec.Span(ctx, "headwater.erase", "")
	r.e = e
	r.report = Report{Began: time.Unix(0, e.cat.Now()).UTC(), Obstacles: []Obstacle{}, History: []string{}}
	r.erase(ctx)
	err := r.result(ctx)
	r.report.Complete = err == nil
	e.remember(ctx, r.report.Began, err)
	rec.Add(metrics.Operations, 1, metrics.Labels{Kind: metrics.Word("erase"), Class: outcome.ClassOf(err)})
	span.End(err)
	return r.report, err
}
