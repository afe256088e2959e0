package wal

import (
	"context"
	"math"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// WriterOptions configures a writer.
type WriterOptions struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Term is the host's leadership term. One below the highest that the stream has
	// seen is refused, so a paused ex-leader cannot take the stream back.
	Term uint64
	// Wrap is called for each Append, AppendBatch and Submit, and a copy of the batch goes through the BatchAppender
	// that it returns. That must call next at most once, before it returns, and be true to next's outcome.
	// Package wrap has one that checks all this. One that does not call next is a fake of the writer.
	Wrap func(next BatchAppender) BatchAppender
	// Guest fences no writer of this engine. If the engine has one for the stream, NewWriter is class Exists.
	Guest bool
	// Adapter says that the writer appends in the format of the protocol adapter whose stream this is.
	// Without it, a store refuses to take over a Kafka partition or a Pulsar topic.
	Adapter bool
}

// allTakeovers is the size of Engine.takeovers.
const allTakeovers = math.MaxInt32

// Writer is the one appender of a stream, until a newer one fences it. Its appends
// commit in the order of their admission. It is safe for concurrent use.
type Writer struct {
	e    *Engine
	id   stream.ID
	name string
	// token is a random number that the stream's head bears for as long as this writer has the stream.
	token uint64
	wrap  func(BatchAppender) BatchAppender
	// fenced is closed when the lane ends.
	fenced chan struct{}

	// The rest is guarded by Engine.mu.
	lane
	admission
	// watched says that the host has asked for the fenced channel.
	watched bool
	// exclusive says that the writer's owner counts on being the stream's only appender. See wired.Writer.
	exclusive bool
}

// Writer returns the writer that this engine has for a stream, or nil. exclusive says that its owner counts
// on being the only one to append: it has given a term other than as a guest, an expected end or caller state.
func (e wired) Writer(id stream.ID) (w *Writer, exclusive bool) {
	e.mu.Lock()
	defer e.unlock()
	w = e.writers.Get(id)
	return w, w != nil && w.exclusive
}

// NewWriter takes a stream over, fencing its previous writer in whatever process.
func (e *Engine) NewWriter(ctx context.Context, id stream.ID, opts WriterOptions) (*Writer, error) {
	if e.isClosed() {
		return nil, errClosed()
	}
	// A guest takes over alone, or it could miss a writer that has the head and is not in e.writers yet.
	weight := int64(1)
	if opts.Guest {
		weight = allTakeovers
	}
	if err := e.takeovers.Acquire(ctx, weight); err != nil {
		return nil, outcome.Restate(err, outcome.KnownNotCommitted)
	}
	defer e.takeovers.Release(weight)
	if present, _ := (wired{e}).Writer(id); present != nil && opts.Guest {
		return nil, present.restate(outcome.New(outcome.Exists, "it has a writer in this process"), outcome.KnownNotCommitted)
	}
	token := catalog.NewID()
	s, err := e.cat.Acquire(ctx, id, opts.Term, token)
	if err != nil {
		return nil, err
	}
	w := &Writer{e: e, id: id, name: s.Layout.Name, token: token, wrap: opts.Wrap, fenced: make(chan struct{})}
	w.head = s.Head
	w.exclusive = opts.Term > 0 && !opts.Guest
	w.materialized = s.Layout.MaterializedTotal

	e.mu.Lock()
	defer e.unlock()
	if e.closed {
		return nil, errClosed()
	}
	// Two takeovers may have raced to get here, so it is the epoch that says which writer has lost.
	loser := e.writers.Get(id)
	if loser != nil && loser.head.Epoch > w.head.Epoch {
		loser = w
	} else {
		e.writers.Set(id, w)
		e.rec.Resolved(w.name, diagnosis.FencedWriter)
	}
	if loser != nil {
		loser.suspend(nil) // it reads the head, and finds itself fenced
	}
	return w, nil
}

// Append commits entries as one batch, and returns once they are durable.
// The caller may reuse its buffers on return. See [outcome.Of] for errors.
//
// In an embedded store, a lone append without a deadline flushes on the caller's own
// goroutine, and so notices a cancellation only after that flush.
func (w *Writer) Append(ctx context.Context, entries ...stream.Entry) (stream.Result, error) {
	return w.AppendBatch(ctx, stream.Batch{Entries: entries})
}

// AppendBatch is Append with conditions or caller state. Its failure affects no other append.
func (w *Writer) AppendBatch(ctx context.Context, batch stream.Batch) (stream.Result, error) {
	if w.wrap != nil {
		return w.wrap(unwrapped{w}).AppendBatch(ctx, batch.Clone())
	}
	return w.appendBatch(ctx, batch)
}

func (w *Writer) appendBatch(ctx context.Context, batch stream.Batch) (stream.Result, error) {
	if len(batch.Entries) == 0 && batch.State != nil {
		return w.commitState(ctx, batch.Clone()) // the copy keeps other callers' batches off the heap
	}
	r, _ := w.e.requests.Get().(*request)
	if r == nil {
		r = &request{done: make(chan struct{}, 1)}
	}
	ctx, span := w.e.rec.Span(ctx, "headwater.append", w.name)
	if err := w.start(ctx, r, &batch, span); err != nil {
		return stream.Result{}, err
	}
	result, decided, err := w.await(ctx, r)
	span.End(err)
	if decided { // otherwise the lane still has the request
		w.e.recycle(r)
	}
	return result, err
}

// Submit is the pipelined form of AppendBatch: it returns once the batch is admitted,
// and ctx covers only that. An error means that the batch did not join the pipeline.
// If a batch that did join fails, every append behind it fails too, as class
// PipelineBroken, and so does every later one until Resume.
func (w *Writer) Submit(ctx context.Context, batch stream.Batch) (*Future, error) {
	if w.wrap != nil {
		return w.submitWrapped(ctx, batch.Clone())
	}
	return w.submit(ctx, batch, false)
}

func (w *Writer) submit(ctx context.Context, batch stream.Batch, copied bool) (*Future, error) {
	f := &Future{w: w, r: request{done: make(chan struct{}), pipelined: true, copied: copied}}
	ctx, span := w.e.rec.Span(ctx, "headwater.append", w.name)
	if err := w.start(ctx, &f.r, &batch, span); err != nil {
		return nil, err
	}
	return f, nil
}

// Resume lets a broken pipeline take appends again.
func (w *Writer) Resume() {
	w.e.mu.Lock()
	defer w.e.unlock()
	w.pipelineErr = nil
}

// Reconfigure replaces the stream's settings, unless another writer has taken it: so
// a paused ex-leader cannot bring back a shorter retention. A zero profile keeps the present one.
func (w *Writer) Reconfigure(ctx context.Context, config stream.Config) error {
	err := w.e.cat.Reconfigure(ctx, w.id, config, w.token)
	if config.Profile != 0 {
		w.e.Refresh(w.id)
	}
	return outcome.About(err, w.name)
}

// Future is a submitted batch. It is safe for concurrent use.
type Future struct {
	w *Writer
	r request
	// wrapped is set in place of those if the writer has a wrapper.
	wrapped *wrappedSubmit
}

// Done is closed once the commit is decided. Wait then blocks only for a sync profile's last step.
// If the writer has a wrapper, Done is closed later: when the wrapper has returned, which is after that step.
func (f *Future) Done() <-chan struct{} {
	if f.wrapped != nil {
		return f.wrapped.returned
	}
	return f.r.done
}

// Wait returns what Append would have. If ctx ends first, a batch that has no
// offsets yet is withdrawn, which breaks the pipeline; one that has them is
// MayHaveCommitted, and can be waited for again.
func (f *Future) Wait(ctx context.Context) (stream.Result, error) {
	if f.wrapped != nil {
		return f.wrapped.wait(ctx)
	}
	result, _, err := f.w.await(ctx, &f.r)
	return result, err
}

// await waits for the outcome of r. It is not decided if ctx has ended first, and r may yet commit.
func (w *Writer) await(ctx context.Context, r *request) (result stream.Result, decided bool, err error) {
	if !r.awaitDecision(ctx) {
		attempt, undecided := w.abandon(r, ctx.Err())
		if undecided {
			return stream.Result{Attempt: attempt}, false, w.restate(ctx.Err(), outcome.MayHaveCommitted)
		}
		<-r.done
	}
	if r.err != nil {
		return stream.Result{Attempt: r.attempt}, true, r.err
	}
	if r.profile.Sync() {
		defer w.e.awaitCompletion(r)()
	}
	result, err = w.e.complete(ctx, r.attempt, r.profile)
	return result, true, outcome.About(err, w.name)
}

// complete takes a committed attempt through its profile's last step, if it has one.
func (e *Engine) complete(ctx context.Context, a stream.Attempt, profile stream.Profile) (stream.Result, error) {
	result := stream.Result{Range: a.Range, Attempt: a}
	if !profile.Sync() {
		return result, nil
	}
	if e.opts.Complete == nil {
		return result, outcome.Restate(errNoCompleter(profile), outcome.KnownCommitted)
	}
	start := e.rec.Start()
	err := e.callHost("Complete", "", func() error { return e.opts.Complete(ctx, a.Stream, profile, a.Range) })
	labels := metrics.Labels{Profile: profile, Level: metrics.Commit, Class: outcome.ClassOf(err)}
	if profile.UsesLedgers() {
		labels.Level = metrics.Built
	}
	e.rec.Since(metrics.CompletionDuration, start, labels)
	if err != nil {
		return result, outcome.Restate(err, outcome.KnownCommitted)
	}
	return result, nil
}

func errNoCompleter(profile stream.Profile) *outcome.Error {
	return outcome.New(outcome.Unsupported, "this engine cannot complete profile %s", profile)
}

// restate returns a cause as an error of this stream, with an outcome.
func (w *Writer) restate(cause error, o outcome.Outcome) error {
	err := outcome.Restate(cause, o)
	err.Stream = w.name
	return err
}

// Err returns why the writer can append no more, or nil.
func (w *Writer) Err() error {
	w.e.mu.Lock()
	defer w.e.unlock()
	if w.state != ended {
		return nil
	}
	return w.cause
}

// Close stops admission and waits for what was admitted. If ctx ends first, those
// appends go on by themselves, and Close can be called again.
func (w *Writer) Close(ctx context.Context) error {
	w.e.mu.Lock()
	defer w.e.unlock()
	w.closing = true
	w.wakeNext()
	if err := w.awaitEmpty(ctx, w.e); err != nil {
		return w.restate(err, outcome.MayHaveCommitted)
	}
	w.end(errClosed())
	return nil
}
