package scrub

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/limit"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/read"
)

// These are the defaults of [Options], and the least that it takes.
const (
	DefaultInterval, MinInterval = 7 * 24 * time.Hour, time.Minute
	DefaultRate, MinRate         = 4 << 20, 64 << 10
)

// Options configures the engine. Zero takes each default.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Interval is the time from the start of one round to the start of the next. The default is 7 days.
	Interval time.Duration
	// Rate is the most bytes that are read in a second. The default is 4 MiB. A commit or generation counts
	// as 64 KiB more than its size, or 4 KiB more in a directory, so this also bounds the requests.
	Rate int64
	// Off makes no rounds. Stored findings are still watched, and cleared once they have ended.
	Off bool
	// Manual turns all background work off. A store sets it where GC does not run in the background.
	Manual bool

	// Recorder measures, traces and logs. It may be nil.
	Recorder *metrics.Recorder
}

func (o *Options) fill() error {
	o.Interval, o.Rate = cmp.Or(o.Interval, DefaultInterval), cmp.Or(o.Rate, DefaultRate)
	switch {
	case o.Interval < MinInterval:
		return outcome.New(outcome.Invalid, "the scrub interval is %v, and must be at least %v", o.Interval, MinInterval)
	case o.Rate < MinRate:
		return outcome.New(outcome.Invalid, "the scrub rate is %d bytes a second, and must be at least %d", o.Rate, MinRate)
	}
	return nil
}

// Engine scrubs one store. Any number of engines, in any processes, take turns at it. It is safe for concurrent use.
type Engine struct {
	opts   Options
	cat    *catalog.Catalog
	reader *read.Engine
	// id tells this engine's claim on a round from another's.
	id        uint64
	known     known
	unobserve func()

	// ctx ends at Close.
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	once   sync.Once
}

// New starts an engine, which verifies through a reader of the same store. ctx covers only the start.
func New(ctx context.Context, set provider.Set, reader *read.Engine, opts Options) (*Engine, error) {
	if reader == nil {
		return nil, outcome.New(outcome.Invalid, "scrubbing needs a read engine")
	}
	if err := opts.fill(); err != nil {
		return nil, err
	}
	cat, err := catalog.Open(ctx, set)
	if err != nil {
		return nil, err
	}
	e := &Engine{opts: opts, cat: cat, reader: reader, id: catalog.NewID()}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.unobserve = opts.Recorder.Observe(e.observe)
	if !opts.Manual {
		e.wg.Go(e.watch)
	}
	if !opts.Manual && !opts.Off {
		e.wg.Go(e.makeRounds)
	}
	return e, nil
}

// Close stores how far the round in progress has come, and ends the background work. It may be repeated.
func (e *Engine) Close(context.Context) error {
	e.once.Do(func() {
		e.cancel()
		e.wg.Wait()
		e.unobserve()
	})
	return nil
}

// Limits returns the options in force.
func (e *Engine) Limits() []diagnosis.Limit {
	return []diagnosis.Limit{limit.Duration("Scrub.Interval", e.opts.Interval), limit.Bytes("Scrub.Rate", e.opts.Rate)}
}
