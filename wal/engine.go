package wal

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/internal/lease"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

// BatchAppender appends to one stream. A [Writer] is one, and so is a headwater.Stream, so code
// that takes this interface can be given a fake. It never gains a method.
type BatchAppender interface {
	AppendBatch(ctx context.Context, batch stream.Batch) (stream.Result, error)
}

// Appender is what an [Engine] does besides appending, for a host to wrap. It never gains a method.
type Appender interface {
	NewWriter(ctx context.Context, id stream.ID, opts WriterOptions) (*Writer, error)
	Settle(ctx context.Context, attempt stream.Attempt) (stream.Result, error)
}

var (
	_ Appender      = (*Engine)(nil)
	_ BatchAppender = (*Writer)(nil)
)

// Engine appends to the streams of one store. It is safe for concurrent use.
type Engine struct {
	opts Options
	cat  *catalog.Catalog
	// lease lists the roots that the engine has reserved or is writing, which keeps GC away from them.
	lease     *lease.Holder
	rec       *metrics.Recorder
	ledgers   *ledgerPipe
	objects   *objectPipe
	requests  sync.Pool // of *request
	batches   batchPool
	unobserve func()
	// takeovers is held by each NewWriter: one part of it, or by a guest the whole.
	takeovers *semaphore.Weighted

	// ctx is that of the engine's goroutines, which wg counts. Close ends it after the drain.
	ctx       context.Context
	cancel    context.CancelFunc
	wg        sync.WaitGroup
	closeOnce sync.Once
	closeErr  error

	// mu guards the fields below, every lane, and both ready queues. Nobody does I/O
	// while holding it. Release it with unlock, never with mu.Unlock.
	mu sync.Mutex
	// closed says that admission has stopped.
	closed bool
	// writers has the newest writer of each stream, until that writer ends.
	writers idmap.Map[*Writer]
	// watchingFences says that watchFences is running.
	watchingFences bool
	// usage is the sum of all the lanes' own.
	usage
	// waiting counts the appends that wait for admission.
	waiting int64
	// starved is the lanes that wait for room in the whole buffer, in order.
	starved []*Writer
	// decided is the appends whose callers are to be woken once mu is released.
	decided requestList
	pace    pace
	// receipts are those that no joint commit is using.
	receipts []catalog.Receipt
}

// New starts an engine. ctx covers only the start.
func New(ctx context.Context, set provider.Set, opts Options) (*Engine, error) {
	if err := opts.fill(); err != nil {
		return nil, err
	}
	cat, err := catalog.Open(ctx, set)
	if err != nil {
		return nil, err
	}
	e := &Engine{opts: opts, cat: cat, rec: opts.Recorder, takeovers: semaphore.NewWeighted(allTakeovers)}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.lease = lease.New(cat, nil)
	e.pace.init(cat.Now, cat.OneFlush())
	e.ledgers = startLedgerPipe(e)
	e.objects = startObjectPipe(e)
	e.wg.Go(e.watchIdle)
	e.unobserve = e.rec.Observe(e.observe)
	return e, nil
}

// Close stops admission, then waits for what was admitted until ctx ends or
// RequestTimeout passes. Appends still undecided get a true outcome, and Close an
// error. It may be repeated.
func (e *Engine) Close(ctx context.Context) error {
	e.closeOnce.Do(func() {
		ctx, cancel := context.WithTimeout(ctx, e.opts.RequestTimeout)
		defer cancel()
		e.closeErr = e.drainAndStop(ctx)
		e.wg.Wait()

		// No transaction is in flight any more, so each lane knows which of its appends are in doubt.
		e.mu.Lock()
		for _, w := range e.writers.All() {
			w.end(errClosed())
		}
		e.unlock()
		e.ledgers.close(ctx)
		e.lease.Close(ctx)
		e.unobserve()
	})
	return e.closeErr
}

// drainAndStop refuses new appends, waits for those that were admitted, and then tells the engine's goroutines to stop.
func (e *Engine) drainAndStop(ctx context.Context) error {
	e.mu.Lock()
	defer e.unlock()
	// This runs under mu, so whoever holds mu and finds e.ctx live may still add to wg.
	defer e.cancel()
	e.closed = true
	for _, w := range e.writers.All() {
		w.wakeNext()
	}
	if err := e.awaitEmpty(ctx, e); err != nil {
		return outcome.Wrap(outcome.ClassOf(err), err, "closed with appends undecided")
	}
	return nil
}

func (e *Engine) isClosed() bool {
	e.mu.Lock()
	defer e.unlock()
	return e.closed
}

func errClosed() error { return outcome.New(outcome.Closed, "the store or the writer is closed") }

// unlock releases mu, and wakes the callers whose appends were decided while it was held.
// Woken any sooner, they would only queue for the lock.
func (e *Engine) unlock() {
	decided := e.decided
	e.decided = requestList{}
	e.mu.Unlock()
	decided.wakeAll()
}

// callHost runs a function from the options. If it panics, that is an error and a finding.
func (e *Engine) callHost(name, stream string, call func() error) error {
	var result error
	if err := guard.Do(name, func() { result = call() }); err != nil {
		e.rec.Note(diagnosis.Finding{Bottleneck: diagnosis.HostPanic, Stream: stream}, err)
		return err
	}
	return result
}

// tellCommit calls OnCommit. That is only a hint, so its failure does not touch the append.
func (e *Engine) tellCommit(c stream.Commit) {
	if e.opts.OnCommit != nil {
		_ = e.callHost("OnCommit", c.Name, func() error { e.opts.OnCommit(c); return nil })
	}
}

// tellDelete calls OnDelete, which is a hint too.
func (e *Engine) tellDelete(w *Writer) {
	if e.opts.OnDelete != nil {
		_ = e.callHost("OnDelete", w.name, func() error { e.opts.OnDelete(w.id); return nil })
	}
}

// callContext returns the context for one provider call that is made on the engine's behalf.
func (e *Engine) callContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(e.ctx, e.opts.RequestTimeout)
}

// worthRetrying reports whether a failure may pass within a few tries. A full disk
// may pass too, but not so soon that appends should wait for it.
func worthRetrying(err error) bool {
	class := outcome.ClassOf(err)
	return class.Transient() && class != outcome.NoSpace
}

// retry tries something up to maxFailures times, for as long as its failure is worth retrying.
func (e *Engine) retry(try func() error) error {
	for n := 1; ; n++ {
		err := try()
		if worthRetrying(err) && n < maxFailures && wait.Sleep(e.ctx, wait.Backoff(3*n)) {
			continue
		}
		if err != nil && e.ctx.Err() != nil {
			return errClosed()
		}
		return err
	}
}
