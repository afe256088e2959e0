package materialize

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/flow"
	"github.com/headwater-log/headwater/internal/lease"
	"github.com/headwater-log/headwater/internal/space"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Materializer is the core of an [Engine], for a host to wrap or fake. It never gains a method.
type Materializer interface {
	Materialize(ctx context.Context, opts PassOptions) (Report, error)
}

// Source reads the committed view for compaction. The read engine is one.
type Source interface {
	Read(ctx context.Context, id stream.ID, req stream.ReadRequest) (stream.ReadResult, error)
}

// Options configures the engine. Zero takes each default.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Manual turns background work off, except for what sync appends wait for, and for
	// reading the streams' lag if there is a meter provider.
	Manual bool
	// Interval is the longest that a commit waits to be rewritten. A stream with half
	// a generation's worth does not wait. The default is 30 s.
	Interval time.Duration
	// GiveWayBytes is for a store with its ledgers in a directory, whose builds take disk and processors from its appends and reads. While those come
	// without a pause, no build starts before its Interval is over, until all the streams together have this much waiting.
	// A store's default is half of Append.MaxLagBytes. An engine that is built alone does not give way by default.
	GiveWayBytes int64
	// SurveyInterval is how often all streams are looked at, those that other processes
	// write and those that nobody has open. Dead bytes are looked for a fifth as often. The default is 1 minute.
	SurveyInterval time.Duration
	// GenerationBytes is the payload of a full generation. Those that store under an
	// eighth of it are merged. The default is 32 MiB.
	GenerationBytes int64
	// MergeAfter is how long small generations wait for more to be merged with. The default is 1 hour.
	MergeAfter time.Duration
	// FallbackWindow is how long a source outlives its replacement's publication. The default is 10 s.
	FallbackWindow time.Duration
	// StagingBytes is the memory for gathered sources, outputs and compaction's keys.
	// The rest spills to SpillDir. The default is 128 MiB, and the least is 1 MiB.
	StagingBytes int64
	// SpillDir is where to spill. The default is the system's temporary directory.
	SpillDir string
	// Workers is how many outputs a pass builds at once. The default is 2.
	Workers int

	// Source is required. If it panics, that fails the compaction which called it.
	Source Source
	// Wrap is called for each pass, background ones included, and the pass goes through the Materializer
	// that it returns. That must call next at most once, and before it returns. Package wrap has one.
	Wrap func(next Materializer) Materializer

	// Recorder measures, traces and logs. It may be nil.
	Recorder *metrics.Recorder
}

func (o *Options) fill() error {
	switch {
	case o.Source == nil:
		return outcome.New(outcome.Invalid, "the materializer needs a Source")
	case min(o.Interval, o.SurveyInterval, o.MergeAfter, o.FallbackWindow) < 0 || min(o.GiveWayBytes, o.GenerationBytes, o.StagingBytes) < 0 || o.Workers < 0:
		return outcome.New(outcome.Invalid, "a materialize option is negative")
	}
	o.Interval = cmp.Or(o.Interval, 30*time.Second)
	o.SurveyInterval = cmp.Or(o.SurveyInterval, time.Minute)
	o.GenerationBytes = cmp.Or(o.GenerationBytes, 32<<20)
	o.MergeAfter = cmp.Or(o.MergeAfter, time.Hour)
	o.FallbackWindow = cmp.Or(o.FallbackWindow, 10*time.Second)
	o.StagingBytes = max(cmp.Or(o.StagingBytes, 128<<20), 1<<20)
	o.Workers = cmp.Or(o.Workers, 2)
	return nil
}

// Engine materializes the streams of one store. Any number of engines, in any
// processes, can work on it at once. It is safe for concurrent use.
type Engine struct {
	opts    Options
	cat     *catalog.Catalog
	lease   *lease.Holder
	rec     *metrics.Recorder
	started time.Time
	// unobserve takes the engine's gauges off the recorder.
	unobserve func()

	// Each of these has a lock of its own. Engine.mu is that of the schedule.
	schedule
	stage        *stage
	progress     progress
	futureTimes  futureTimes
	planFailures planFailures
	refusals     refusals
	reclaimer    reclaimer
	quiet        quiet
	tasksRun     *flow.Meter
	codecs       sync.Map // of OpenCodec, by name
	running      sync.Map // of runningTask, by the keys of the tasks that this engine is working on

	// These are held for a whole pass, and taken in this order. Compacting and reclaiming
	// have their own locks, because they can take long.
	rewriting, compacting, reclaiming *semaphore.Weighted

	// ctx ends at Close, which waits for the background loops with wg, and for calls of
	// Materialize with life. Those hold life for reading.
	ctx    context.Context
	cancel context.CancelFunc
	life   sync.RWMutex
	wg     sync.WaitGroup
	once   sync.Once
}

var _ Materializer = (*Engine)(nil)

// New starts an engine. ctx covers only the start.
func New(ctx context.Context, set provider.Set, opts Options) (*Engine, error) {
	if err := opts.fill(); err != nil {
		return nil, err
	}
	cat, err := catalog.Open(ctx, set)
	if err != nil {
		return nil, err
	}
	cat.MakesRoom = true
	e := &Engine{opts: opts, cat: cat, rec: opts.Recorder, tasksRun: flow.NewMeter(flow.Long)}
	e.rewriting, e.compacting, e.reclaiming = semaphore.NewWeighted(1), semaphore.NewWeighted(1), semaphore.NewWeighted(1)
	e.reclaimer.counter, e.reclaimer.wake = space.NewCounter(cat), make(chan struct{}, 1)
	e.reclaimer.last.levels = space.Levels{}
	e.stage = &stage{free: opts.StagingBytes, dir: opts.SpillDir, rec: e.rec}
	e.lease = lease.New(cat, nil)
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.started = time.Now()
	e.unobserve = e.rec.Observe(e.observe)
	e.startLoops()
	return e, nil
}

// Close abandons the work in progress, which any engine can take over. It may be repeated.
func (e *Engine) Close(ctx context.Context) error {
	e.once.Do(func() {
		e.cancel()
		e.wg.Wait()
		e.life.Lock()
		defer e.life.Unlock()
		e.lease.Close(ctx)
		e.unobserve()
	})
	return nil
}

func errClosed() error { return outcome.New(outcome.Closed, "the store is closed") }

// PassOptions configures one call of Materialize.
type PassOptions struct {
	// NoGrace retires sources without waiting out the fallback window.
	NoGrace bool
	// Vacate names objects and ledgers. If it has any, the pass does nothing but rewrite what is live
	// in them, however much that is, so that GC can delete them.
	Vacate []string
	// OnProgress is given the totals so far, now and then. If it panics it is not called
	// again: the pass goes on, and ends with an error of class Panicked.
	OnProgress func(Report)
	// Background tells a wrapper that the engine started the pass by itself, and that no
	// sync append waits for it. Materialize ignores it.
	Background bool
}

// Report says what a pass did, and what it could not do.
type Report struct {
	// Generations were published, holding Bytes of payload. Retired were dropped for their replacements.
	Generations int64     `json:"generations"`
	Bytes       int64     `json:"bytes"`
	Retired     int64     `json:"retired"`
	Blocked     []Blocked `json:"blocked"`
}

// Blocked is work on a stream that cannot proceed yet.
type Blocked struct {
	Stream  string          `json:"stream"`
	Blocker outcome.Blocker `json:"blocker"`
	// Until is when it is tried again, if that is known.
	Until time.Time `json:"until,omitzero"`
}

// Materialize runs until all that was committed when it began is rewritten, merged
// and compacted, or is blocked. It then vacates the objects and ledgers that are mostly dead.
// One stream's failure does not hold up the others; the first is returned at the end.
func (e *Engine) Materialize(ctx context.Context, opts PassOptions) (Report, error) {
	e.life.RLock()
	defer e.life.RUnlock()
	if e.ctx.Err() != nil {
		return Report{}, errClosed()
	}
	opts.Background = false
	roots := make([]catalog.RootID, len(opts.Vacate))
	for i, name := range opts.Vacate {
		root, err := catalog.ParseRootID(name)
		if err != nil {
			return Report{}, err
		}
		roots[i] = root
	}
	p := e.newPass(everything)
	if len(roots) > 0 {
		p.scope = reclaiming
	}
	return p.execute(ctx, opts, func(ctx context.Context) error {
		// So that GC sees at once what has been let go; otherwise it will shortly.
		defer func() { _ = e.lease.Sync(ctx) }()
		if p.scope == reclaiming {
			p.useReserve = e.storageIsFull()
			return p.vacate(ctx, roots)
		}
		if err := p.survey(ctx); err != nil {
			return err
		}
		return p.reclaimAll(ctx)
	})
}
