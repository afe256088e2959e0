package read

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/flow"
	"github.com/headwater-log/headwater/internal/lease"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// Resolver is the core of an [Engine], for a host to wrap or fake. It never gains a method.
type Resolver interface {
	Read(ctx context.Context, id stream.ID, req stream.ReadRequest) (stream.ReadResult, error)
}

// Options configures the engine. Zero takes each default.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// The four budgets below bound the memory that grows with use. Nobody waits
	// for one: a reader that finds it spent goes on in smaller steps.

	// CacheBytes bounds the cache of blocks and of where commits lie. A sequential reader
	// reads ahead into it, by up to a quarter of it. The default is 128 MiB.
	CacheBytes int64
	// TailBytes bounds the recent commits kept for watched streams. The default is 32 MiB.
	TailBytes int64
	// ScanBytes bounds what all scans and followers hold while their loops run. One that gets no
	// share holds up to 64 KiB, or the one entry that it yields if that is larger. The default is 64 MiB.
	ScanBytes int64
	// FetchBytes bounds the bytes that are being fetched and decompressed. Read-ahead keeps to half
	// of it. A read that gets no share fetches up to 64 KiB, or one block. The default is 256 MiB.
	FetchBytes int64
	// PollInterval is how often watches look for commits that this engine was not
	// told of, such as another process's. While the metadata gives hints, they look
	// 40 times less often. In a directory, an engine that has been told of a commit
	// waits at least 2 ms for each watched stream, up to a minute. The default is 250 ms.
	PollInterval time.Duration
	// MaxScans bounds the metadata scans of one read. The default is 64.
	MaxScans int

	// Recorder measures, traces and logs. It may be nil.
	Recorder *metrics.Recorder
}

// backgroundTimeout bounds each piece of work that no caller waits for.
const backgroundTimeout = 30 * time.Second

// Engine reads the streams of one store. It is safe for concurrent use.
type Engine struct {
	opts      Options
	cat       *catalog.Catalog
	rec       *metrics.Recorder
	unobserve func()
	// allNear says that every root is read through the page cache.
	allNear bool
	// told says that an append engine tells this one of its commits.
	told atomic.Bool

	// Each of these has its own lock.
	cache   cache
	commits knownSources
	scans   budget // of ScanBytes
	fetches budget // of FetchBytes
	pins    pins
	ahead   readAhead
	feeds   feeds
	repairs repairs
	paging  paging
	work    workspaces
	reads   *flow.Meter
	// decoded has the latest snapshots, by stream ID modulo its length. Readers share them, so none is ever modified.
	decoded [256]atomic.Pointer[catalog.Snapshot]

	// ctx ends when the engine is closed, and wg counts the goroutines that Close waits for.
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	// life is held for reading to add to wg, and for writing to end ctx. So no goroutine starts once Close is waiting.
	life sync.RWMutex
	once sync.Once
}

var _ Resolver = (*Engine)(nil)

// New starts an engine. ctx covers only the start.
func New(ctx context.Context, set provider.Set, opts Options) (*Engine, error) {
	if min(opts.CacheBytes, opts.TailBytes, opts.ScanBytes, opts.FetchBytes, int64(opts.PollInterval), int64(opts.MaxScans)) < 0 {
		return nil, outcome.New(outcome.Invalid, "a read option is negative")
	}
	opts.CacheBytes = cmp.Or(opts.CacheBytes, 128<<20)
	opts.TailBytes = cmp.Or(opts.TailBytes, 32<<20)
	opts.ScanBytes = cmp.Or(opts.ScanBytes, 64<<20)
	opts.FetchBytes = cmp.Or(opts.FetchBytes, 256<<20)
	opts.PollInterval = cmp.Or(opts.PollInterval, 250*time.Millisecond)
	opts.MaxScans = cmp.Or(opts.MaxScans, 64)
	cat, err := catalog.Open(ctx, set)
	if err != nil {
		return nil, err
	}
	e := &Engine{opts: opts, cat: cat, rec: opts.Recorder, reads: flow.NewMeter(flow.Short)}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	forCommits := opts.CacheBytes / 32
	e.allNear = set.Ledgers != nil && set.Ledgers.Info().Cached && set.Objects.Info().Cached
	if e.allNear { // few blocks are kept, so sources can have more of the cache
		forCommits = opts.CacheBytes / 4
	}
	e.cache.init(opts.CacheBytes - forCommits)
	e.commits.init(forCommits)
	e.scans.limit = opts.ScanBytes
	e.fetches.limit = opts.FetchBytes
	e.pins = pins{lease: lease.New(cat, e.pinFailed), held: map[catalog.RootID]pin{}}
	e.unobserve = e.rec.Observe(e.observe)
	return e, nil
}

// Close ends the watches and the background work. It may be repeated.
func (e *Engine) Close(ctx context.Context) error {
	e.once.Do(func() {
		e.life.Lock()
		e.cancel()
		e.life.Unlock()
		e.wg.Wait()
		e.pins.lease.Close(ctx)
		e.unobserve()
	})
	return nil
}

// spawn runs work in a goroutine that Close waits for, unless the engine is closed.
func (e *Engine) spawn(work func()) {
	e.life.RLock()
	defer e.life.RUnlock()
	if e.ctx.Err() == nil {
		e.wg.Go(work)
	}
}

func (e *Engine) checkOpen() error {
	if e.ctx.Err() != nil {
		return outcome.New(outcome.Closed, "the store is closed")
	}
	return nil
}

// Committed is the hint from an append engine in the same process. It never blocks on I/O.
func (e *Engine) Committed(c stream.Commit) {
	if !e.told.Load() {
		e.told.Store(true)
	}
	e.feedCommit(&c)
	if c.Profile == stream.ObjectAsync {
		e.noteCommit(&c)
	}
}

// Read returns a bounded run of entries at once. At the stream's end the error is
// class EndOfStream; before its start, Trimmed; past its end, OutOfRange. Where
// damage lies ahead, the entries before it are returned, and the next read reports it.
// A read that begins in a range which has been declared lost steps over it.
func (e *Engine) Read(ctx context.Context, id stream.ID, req stream.ReadRequest) (stream.ReadResult, error) {
	r := reading{e: e, id: id, req: req}
	b := req.Buffer
	if b == nil {
		return r.run(ctx)
	}
	r.room, r.memory = &b.Entries, (*arena)(&b.Bytes)
	res, err := r.run(ctx)
	trimBuffer(b, &r.req, res.Entries)
	return res, err
}

// run makes the read, and measures it. A read that fails returns no entries, but still has the bounds of the stream.
func (r *reading) run(ctx context.Context) (stream.ReadResult, error) {
	e := r.e
	start, piece := e.rec.Start(), e.reads.Begin()
	ctx, span := e.rec.Span(ctx, "headwater.read", "")
	err := r.do(ctx)
	if err != nil {
		failure := outcome.Restate(err, outcome.KnownNotCommitted)
		failure.Stream = cmp.Or(r.name(), failure.Stream)
		err = failure
		r.result.Entries, r.bytes = nil, 0
	}
	if r.room != nil {
		*r.room = refilled(*r.room, r.result.Entries)
	}
	e.reads.End(piece, r.bytes, isFailure(err))
	r.report(start, err)
	span.About(r.name())
	span.End(err)
	return r.result, err
}
