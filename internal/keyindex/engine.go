package keyindex

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/internal/lease"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// Options configures the engine. Zero takes each default.
type Options struct {
	// Bytes bounds the memory of searches. Half is for the tails, and half for what is read from runs. The default is 64 MiB.
	Bytes int64
	// Manual turns background work off.
	Manual bool
	// RunBytes is the payload that may wait for a run. The default is 16 MiB.
	RunBytes int64
	// SurveyInterval is how often all indexed streams are looked at. The default is 1 minute.
	SurveyInterval time.Duration
	// SpillDir is where large runs are put together. The default is the system's temporary directory.
	SpillDir string
	// Recorder may be nil.
	Recorder *metrics.Recorder
}

// Engine searches and keeps the key indexes of one store. Any number of engines can do so at once. It is safe for concurrent use.
type Engine struct {
	opts   Options
	cat    *catalog.Catalog
	reader *read.Engine
	lease  *lease.Holder
	cache  cache

	// mu guards tails, and is taken before a tail's own lock. tailCount is its length, so that
	// the commits of a store that nobody searches take no lock.
	mu        sync.RWMutex
	tails     idmap.Map[*tail]
	tailCount atomic.Int64
	// tailBytes is the memory of all the tails.
	tailBytes atomic.Int64

	schedule schedule
	// working is held for each change to some stream's runs.
	working *semaphore.Weighted

	// ctx ends at Close.
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

// New starts an engine.
func New(cat *catalog.Catalog, reader *read.Engine, opts Options) *Engine {
	opts.Bytes = cmp.Or(opts.Bytes, 64<<20)
	opts.RunBytes = cmp.Or(opts.RunBytes, 16<<20)
	opts.SurveyInterval = cmp.Or(opts.SurveyInterval, time.Minute)
	e := &Engine{opts: opts, cat: cat, reader: reader, lease: lease.New(cat, nil), working: semaphore.NewWeighted(1)}
	e.cache.init(opts.Bytes / 2)
	e.schedule.wake = make(chan struct{}, 1)
	e.ctx, e.cancel = context.WithCancel(context.Background())
	if !opts.Manual {
		e.wg.Go(e.keepUp)
	}
	return e
}

// Close abandons the work in progress, and settles the indexes that this process has added much to. Call it once.
func (e *Engine) Close(ctx context.Context) {
	e.cancel()
	e.wg.Wait()
	e.settleWritten(ctx)
	_ = e.working.Acquire(context.WithoutCancel(ctx), 1) // waits for a caller's change, and cannot fail
	e.lease.Close(ctx)
}

func (e *Engine) checkOpen() error {
	if e.ctx.Err() != nil {
		return outcome.New(outcome.Closed, "the store is closed")
	}
	return nil
}

// Committed is the hint from an append engine in the same process. It does no I/O.
func (e *Engine) Committed(c stream.Commit) {
	e.schedule.committed(&c)
	if e.tailCount.Load() == 0 {
		return
	}
	e.mu.RLock()
	t := e.tails.Get(c.Stream)
	e.mu.RUnlock()
	if t != nil {
		t.addCommit(&c)
		e.keepBudget()
	}
}

// Forget drops what is in memory for a stream.
func (e *Engine) Forget(id stream.ID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.dropTail(id)
}

// dropTail needs e.mu. A search that has the tail goes on with it.
func (e *Engine) dropTail(id stream.ID) {
	if t := e.tails.Get(id); t != nil {
		e.tails.Delete(id)
		e.tailCount.Add(-1)
		t.leave()
	}
}

// tailOf returns a stream's tail, and notes that it is in use.
func (e *Engine) tailOf(id stream.ID) *tail {
	e.mu.RLock()
	t := e.tails.Get(id)
	e.mu.RUnlock()
	if t == nil {
		t = e.addTail(id)
		e.discover(id)
	}
	t.used.Store(e.cat.Now())
	return t
}

func (e *Engine) addTail(id stream.ID) *tail {
	e.mu.Lock()
	defer e.mu.Unlock()
	t := e.tails.Get(id)
	if t == nil {
		t = newTail(e.tailLimit(), &e.tailBytes)
		e.tails.Set(id, t)
		e.tailCount.Add(1)
	}
	return t
}

func (e *Engine) tailLimit() int64 { return e.opts.Bytes / 2 }

// keepBudget drops the tails that have gone unused the longest, if all together are over the limit. Each keeps within it by itself.
func (e *Engine) keepBudget() {
	if e.tailBytes.Load() <= e.tailLimit() {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	type use struct {
		id   stream.ID
		time int64
	}
	uses := make([]use, 0, e.tails.Len())
	for id, t := range e.tails.All() {
		uses = append(uses, use{id, t.used.Load()})
	}
	slices.SortFunc(uses, func(a, b use) int { return cmp.Compare(a.time, b.time) })
	for i := 0; i < len(uses)-1 && e.tailBytes.Load() > e.tailLimit()*3/4; i++ {
		e.dropTail(uses[i].id)
	}
}

// dropIdleTails spares the commits of streams that nobody searches any more.
func (e *Engine) dropIdleTails() {
	const idle = 10 * time.Minute
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, id := range e.tails.IDs() {
		if e.cat.Now()-e.tails.Get(id).used.Load() > int64(idle) {
			e.dropTail(id)
		}
	}
}
