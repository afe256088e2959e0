// Package coord gives a host what it needs to run on several machines, in the store's
// own metadata: records that change by compare-and-swap, leases with rising terms, and
// blobs that GC keeps for as long as their record does. They suit topic bindings,
// elections and snapshots, and behave the same in an embedded store. Bookmarks keep
// such state with one stream, and hold back its trim.
package coord

import (
	"context"
	"sync"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/lease"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// The limits. A namespace, a key and a lease's name are any bytes, but not none.
const (
	MaxNamespaceBytes = 255
	MaxKeyBytes       = 512
	MaxValueBytes     = 32 << 10
	MaxBlobBytes      = 1 << 30
)

// Options configures the engine.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// ReadOnly refuses commits and leases.
	ReadOnly bool
	// Alone says that no other process can have the store open, so that leases from before are free at once.
	Alone bool
	// Recorder measures, traces and logs. It may be nil.
	Recorder *metrics.Recorder
}

// Engine serves the namespaces of one store. It is safe for concurrent use.
type Engine struct {
	opts  Options
	cat   *catalog.Catalog
	roots *lease.Holder
	// id is the upper half of this engine's holders' nonces.
	id uint64

	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	once   sync.Once

	mu sync.Mutex // guards all below, and adding to wg
	// watches maps what wakes each to its namespace.
	watches           map[chan struct{}]string
	listening, hinted bool
	// inUse has the ownerships that [Bookmark.Use] has been called on.
	inUse map[bookmarkName]*Bookmark
}

// New starts an engine. ctx covers only the start.
func New(ctx context.Context, set provider.Set, opts Options) (*Engine, error) {
	cat, err := catalog.Open(ctx, set)
	if err != nil {
		return nil, err
	}
	e := &Engine{opts: opts, cat: cat, roots: lease.New(cat, nil), id: catalog.NewID() >> 31, watches: map[chan struct{}]string{}}
	e.inUse = map[bookmarkName]*Bookmark{}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	return e, nil
}

// Close cuts commits short, with true outcomes, ends the watches and releases the leases. It may be repeated.
func (e *Engine) Close(ctx context.Context) error {
	e.once.Do(func() {
		e.mu.Lock()
		e.cancel()
		e.mu.Unlock()
		e.wg.Wait()
		e.roots.Close(ctx)
	})
	return nil
}

// begin starts a call that writes. Close cancels it, and waits for done.
func (e *Engine) begin(ctx context.Context) (_ context.Context, done func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil { // the call's own check refuses it
		return ctx, func() {}
	}
	e.wg.Add(1)
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(e.ctx, cancel)
	return ctx, func() { stop(); cancel(); e.wg.Done() }
}

// Namespace is a set of records and leases, apart from all others. It needs no creating or closing.
type Namespace struct {
	e    *Engine
	name string
}

// Namespace returns the one with a name.
func (e *Engine) Namespace(name string) *Namespace { return &Namespace{e, name} }

func errClosed() error { return outcome.New(outcome.Closed, "the store is closed") }

func (e *Engine) check(writes bool) error {
	if e.ctx.Err() != nil {
		return errClosed()
	}
	if writes && e.opts.ReadOnly {
		return outcome.New(outcome.Unsupported, "this process is not a writer")
	}
	return nil
}

// check refuses a call that cannot be made with some keys.
func (n *Namespace) check(writes bool, keys ...string) error {
	switch err := n.e.check(writes); {
	case err != nil:
		return err
	case n.name == "":
		return outcome.New(outcome.Invalid, "the namespace's name is empty")
	case len(n.name) > MaxNamespaceBytes:
		return outcome.Exceeds("the namespace's length", int64(len(n.name)), MaxNamespaceBytes)
	}
	for _, key := range keys {
		if key == "" {
			return outcome.New(outcome.Invalid, "a key or name is empty")
		}
		if len(key) > MaxKeyBytes {
			return outcome.Exceeds("a key's or name's length", int64(len(key)), MaxKeyBytes)
		}
	}
	return nil
}

// rolledBack reports a record that has gone back in time, and returns the error for it.
func (e *Engine) rolledBack(stream, format string, args ...any) error {
	err := outcome.About(outcome.New(outcome.RolledBack, format, args...), stream)
	e.opts.Recorder.Note(diagnosis.Finding{Bottleneck: diagnosis.RolledBack, Stream: stream}, err)
	return err
}
