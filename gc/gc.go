package gc

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/flow"
	"github.com/headwater-log/headwater/internal/lease"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Collector is the core of an [Engine], for a host to wrap or fake. It never gains a method.
type Collector interface {
	Collect(ctx context.Context, opts PassOptions) (Report, error)
	Explain(ctx context.Context, root string) (Explanation, error)
}

// Options configures the engine. Zero takes each default.
type Options struct {
	// Manual turns background work off.
	Manual bool
	// Interval is the pause between passes that find work. While there is none it
	// doubles, up to sixty times as long, and over 64 MiB of appends can cut it to a
	// sixteenth. A slow pass lengthens it, up to a minute. The default is 1 s.
	Interval time.Duration
	// Grace separates the checks for a late write under a deleted name, and is how long
	// the attempts of a deleted stream can still be settled. The default is 1 minute.
	Grace time.Duration
	// HazardGrace is how long a ledger whose creation had an unknown result is watched for. The default is 3 days.
	HazardGrace time.Duration
	// SettleWindow is how long after its epoch ended an attempt can be settled. The default is 7 days.
	SettleWindow time.Duration

	// InventoryInterval is how often storage is listed for orphans: bytes under the
	// store's names that have no root record. The default is 1 hour.
	InventoryInterval time.Duration
	// InventoryRate is the most pages of 1,000 names that are listed a second. The default is 20.
	InventoryRate int
	// DeleteOrphans deletes orphans older than OrphanGrace, by default 24 hours. Without
	// it they are only reported: after an old backup of the metadata is restored,
	// they are the only copy of everything written since.
	DeleteOrphans bool
	OrphanGrace   time.Duration

	// Pinned reports whether a read in this process is using the named root. If it panics, the root is kept.
	Pinned func(root string) bool
	// OnTrim is told of each stream that retention has trimmed.
	OnTrim func(context.Context, stream.ID)
	// Wrap is called for each pass, background ones included, and the pass goes through the Collector
	// that it returns. That must call next.Collect at most once, and before it returns. Package wrap has one.
	Wrap func(next Collector) Collector

	// Recorder measures, traces and logs. It may be nil.
	Recorder *metrics.Recorder
}

func (o *Options) fill() error {
	if min(o.Interval, o.Grace, o.HazardGrace, o.SettleWindow, o.InventoryInterval, o.OrphanGrace) < 0 || o.InventoryRate < 0 {
		return outcome.New(outcome.Invalid, "a GC option is negative")
	}
	const day = 24 * time.Hour
	o.Interval = cmp.Or(o.Interval, time.Second)
	o.Grace = cmp.Or(o.Grace, time.Minute)
	o.HazardGrace = cmp.Or(o.HazardGrace, 3*day)
	o.SettleWindow = cmp.Or(o.SettleWindow, 7*day)
	o.InventoryInterval = cmp.Or(o.InventoryInterval, time.Hour)
	o.InventoryRate = cmp.Or(o.InventoryRate, 20)
	o.OrphanGrace = cmp.Or(o.OrphanGrace, day)
	return nil
}

// Engine collects one store. Any number of engines, in any processes, can do so at
// once. It is safe for concurrent use.
type Engine struct {
	opts  Options
	cat   *catalog.Catalog
	rec   *metrics.Recorder
	lease *lease.Holder

	// passing is held for a whole pass, so an engine runs one pass at a time. It guards
	// the fields below it. Only background passes use cache.
	passing  *semaphore.Weighted
	cache    passCache
	silences silences
	// leasesCheckedAt is when a pass last looked for expired leases, and listingMissedAt
	// when a listing last left out an object that was there.
	leasesCheckedAt, listingMissedAt time.Time

	// appended counts the bytes that this process has committed. wake and flood cut short
	// the pause between background passes: see [pause].
	appended    atomic.Int64
	wake, flood chan struct{}

	// Each of these has a lock of its own.
	last        passResults
	ownerChecks [catalog.Ledger + 1]ownerCheck
	frontiers   streamMemo[frontier]
	cuts        streamMemo[cut]
	passes      *flow.Meter

	// These take the engine's gauges and findings off the recorder.
	unobserve, unexamine func()

	// ctx ends at Close.
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	once   sync.Once
}

var _ Collector = (*Engine)(nil)

// New starts an engine, and makes the metadata the owner of storage that has never had one.
// ctx covers only the start.
func New(ctx context.Context, set provider.Set, opts Options) (*Engine, error) {
	if err := opts.fill(); err != nil {
		return nil, err
	}
	cat, err := catalog.Open(ctx, set)
	if err != nil {
		return nil, err
	}
	cat.MakesRoom = true
	e := &Engine{
		opts:    opts,
		cat:     cat,
		rec:     opts.Recorder,
		passes:  flow.NewMeter(flow.Long),
		passing: semaphore.NewWeighted(1),
		wake:    make(chan struct{}, 1),
		flood:   make(chan struct{}, 1),
	}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.unobserve = e.rec.Observe(e.observe)
	e.unexamine = e.rec.Examine(e.refusals)
	for kind := range e.ownerChecks {
		e.ownerChecks[kind].asking = semaphore.NewWeighted(1)
	}
	for _, kind := range cat.RootKinds() {
		// The store works without this, and each pass tries again.
		if err := e.mayDelete(ctx, kind, catalog.Bind, 0); err != nil && ctx.Err() == nil {
			e.rec.Log().Warn("GC may not delete", "storage", kind.String(), "error", err)
		}
	}
	e.lease = lease.New(cat, nil)
	if !opts.Manual {
		e.lease.Offer(catalog.Collector)
		e.wg.Go(e.run)
	}
	return e, nil
}

// Close abandons the pass in progress, which any engine can take up. It may be repeated.
func (e *Engine) Close(ctx context.Context) error {
	e.once.Do(func() {
		e.cancel()
		e.wg.Wait()
		_ = e.passing.Acquire(context.WithoutCancel(ctx), 1) // waits for a caller's pass, and cannot fail
		e.lease.Close(ctx)
		e.unobserve()
		e.unexamine()
	})
	return nil
}

func errClosed() error { return outcome.New(outcome.Closed, "the store is closed") }
