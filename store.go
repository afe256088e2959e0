package headwater

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/internal/idmap"
	"github.com/headwater-log/headwater/internal/keyindex"
	"github.com/headwater-log/headwater/internal/snapshot"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/local"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/scrub"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
	"github.com/headwater-log/headwater/wrap"
)

// Store is a set of streams. It is safe for concurrent use.
type Store struct {
	cat          *catalog.Catalog
	rec          *metrics.Recorder
	appender     *wal.Engine
	resolver     *read.Engine
	materializer *materialize.Engine
	indexer      *keyindex.Engine
	collector    *gc.Engine
	eraser       *erase.Engine
	scrubber     *scrub.Engine
	coordinator  *coord.Engine
	snapshots    *snapshot.Keeper
	chain        wrap.Chain
	// wrapsAppends says that a wrapper has an Append function, and lendsWriters that one has a NewWriter function as well.
	wrapsAppends, lendsWriters bool

	hooks hooks
	roles Roles
	dir   *local.Provider // nil unless the store opened it
	// selfContained says that the directory holds the objects too.
	selfContained bool

	mu     sync.Mutex
	shared idmap.Map[*sharedWriter]
	// Close calls beforeClose first and afterClose last. closing says that it has begun, after which neither changes.
	beforeClose, afterClose []func(context.Context)
	closing                 bool

	closed    atomic.Bool
	closeOnce sync.Once
	closeErr  error
}

// Open opens the store in a directory, creating both if need be. One process at a
// time can have it open. An Open that refuses has changed nothing. ctx covers only the opening.
func Open(ctx context.Context, dir string, opts Options) (*Store, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	if err := rehearse(ctx, opts); err != nil {
		return nil, opts.failedOpen(err)
	}
	p, err := local.Open(ctx, dir, local.Options{
		MustExist: opts.MustExist,
		Logger:    metrics.Redacting(opts.Logger),
		Accept:    func(ctx context.Context, set provider.Set) error { return accept(ctx, dir, set, opts) },
	})
	if err != nil {
		return nil, opts.failedOpen(locate(err))
	}
	set := p.Set()
	if opts.Objects != nil {
		set.Objects = opts.Objects
	}
	// No other process can commit, so watches need hardly poll.
	opts.Read.PollInterval = cmp.Or(opts.Read.PollInterval, 5*time.Second)
	opts.Materialize.SpillDir = cmp.Or(opts.Materialize.SpillDir, p.TempDir())
	ctx, cancel := withGrace(ctx, 5*time.Second) // the directory has been written to
	defer cancel()
	s, err := start(ctx, set, opts, p)
	if err != nil {
		_ = p.Close() // the first error is the one to report
	}
	return s, err
}

// locate adds to an unreadable commit record the streams and ranges that its frame
// carried. The names are not to be had, so it gives IDs.
func locate(err error) error {
	record, ok := errors.AsType[*local.RecordError](err)
	if !ok {
		return err
	}
	located := outcome.Restate(err, outcome.KnownNotCommitted)
	dir, _ := format.FindDirectory(record.Bytes)
	for i, s := range dir.Sections {
		if i == 0 {
			located.Stream, located.Damage = "ID "+s.Stream.String(), &outcome.Damage{Start: int64(s.Start), End: int64(s.End), Root: record.File}
		} else {
			located.Detail += fmt.Sprintf("; also stream ID %s %v", s.Stream, s.Range)
		}
	}
	return located
}

// New opens the store on a host's providers, creating it if they are all empty. It
// refuses providers that do not belong together before it writes anything. The host
// closes them, after the store.
func New(ctx context.Context, set provider.Set, opts Options) (*Store, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	if opts.Objects != nil {
		return nil, outcome.New(outcome.Invalid, "the option Objects is for Open")
	}
	if opts.MustExist && set.Meta != nil {
		if found, err := catalog.Exists(ctx, set.Meta); err != nil || !found {
			return nil, opts.failedOpen(cmp.Or[error](err, outcome.New(outcome.NotFound, "the metadata holds no store")))
		}
	}
	return start(ctx, set, opts, nil)
}

func start(ctx context.Context, set provider.Set, opts Options, dir *local.Provider) (_ *Store, err error) {
	opts.Materialize.Manual = opts.Materialize.Manual || !opts.Roles.has(RoleMaterializer)
	opts.GC.Manual = opts.GC.Manual || !opts.Roles.has(RoleCollector)
	s := &Store{roles: opts.Roles, hooks: hooks{opts.Append.OnCommit, opts.Append.OnDelete, opts.GC.OnTrim}}
	defer func() {
		if err != nil {
			_ = s.Close(ctx) // the first error is the one to report
			err = opts.failedOpen(err)
		}
	}()
	ctx = catalog.WithWitness(ctx)
	// Beneath the recorder's wrapper, so that it counts a panic as that call's failure.
	if set, err = guard.Providers(set); err != nil {
		return nil, err
	}
	if set.Meta != nil && set.Meta.Info().Billed { // its calls take as long as a bucket's
		slow := cmp.Or(opts.Metrics.SlowObjects, time.Second)
		opts.Metrics.SlowLedger, opts.Metrics.SlowMetadata = cmp.Or(opts.Metrics.SlowLedger, slow), cmp.Or(opts.Metrics.SlowMetadata, slow)
	}
	if opts.Metrics.Name == "" { // the ID takes a few calls to find, which go unmetered
		if s.cat, err = catalog.Open(ctx, set); err != nil {
			return nil, err
		}
		opts.Metrics.Name = fmt.Sprintf("%016x", s.cat.Store)
	}
	if s.rec, err = opts.recorder(); err != nil {
		return nil, err
	}
	set = s.rec.Wrap(set)
	if s.cat, err = catalog.Open(ctx, set); err != nil {
		return nil, err
	}
	if dir != nil {
		// The directory's lock proves that their holders are gone. Left alone, they would only run out later.
		_ = s.cat.DropLeases(ctx)
	}
	s.chain = wrap.Chain{Wrappers: slices.Clone(opts.Wrappers), Recorder: s.rec}
	s.wrapsAppends = slices.ContainsFunc(opts.Wrappers, func(w wrap.Wrapper) bool { return w.Append != nil })
	s.lendsWriters = s.wrapsAppends && slices.ContainsFunc(opts.Wrappers, func(w wrap.Wrapper) bool { return w.NewWriter != nil })
	if len(opts.Wrappers) > 0 {
		opts.Materialize.Wrap, opts.GC.Wrap = s.chain.Materializer, s.chain.Collector
	}
	opts.Read.Recorder = s.rec
	if s.resolver, err = read.New(ctx, set, opts.Read); err != nil {
		return nil, err
	}
	opts.Materialize.Recorder, opts.Materialize.Source = s.rec, s.resolver
	opts.Materialize.GiveWayBytes = cmp.Or(opts.Materialize.GiveWayBytes, max(cmp.Or(opts.Append.MaxLagBytes, wal.DefaultMaxLagBytes)/2, 0))
	if s.materializer, err = materialize.New(ctx, set, opts.Materialize); err != nil {
		return nil, err
	}
	s.indexer = keyindex.New(s.cat, s.resolver, keyindex.Options{
		Bytes: opts.IndexBytes, Manual: opts.Materialize.Manual, RunBytes: opts.Materialize.GenerationBytes / 2,
		SurveyInterval: opts.Materialize.SurveyInterval, SpillDir: opts.Materialize.SpillDir, Recorder: s.rec,
	})
	opts.Append.LookUp = s.indexer.LookUp
	opts.Append.Recorder, opts.Append.OnCommit, opts.Append.OnDelete, opts.Append.Complete = s.rec, s.committed, s.forget, s.complete
	if s.appender, err = wal.New(ctx, set, opts.Append); err != nil {
		return nil, err
	}
	if s.coordinator, err = coord.New(ctx, set, coord.Options{ReadOnly: !opts.Roles.has(RoleWriter), Alone: dir != nil, Recorder: s.rec}); err != nil {
		return nil, err
	}
	opts.Scrub.Recorder, opts.Scrub.Manual = s.rec, opts.Scrub.Manual || opts.GC.Manual
	if s.scrubber, err = scrub.New(ctx, set, s.resolver, opts.Scrub); err != nil {
		return nil, err
	}
	// Last, because it binds the storage to this metadata, which a refused Open must not do.
	opts.GC.Recorder, opts.GC.Pinned, opts.GC.OnTrim = s.rec, s.resolver.Pinned, s.trimmed
	if s.collector, err = gc.New(ctx, set, opts.GC); err != nil {
		return nil, err
	}
	snapshots := snapshot.NewKeeper(s.cat, cmp.Or(opts.SnapshotInterval, snapshot.DefaultInterval), s.rec)
	if s.eraser, err = erase.New(ctx, set, erase.Options{
		Materializer: s.materializer, Collector: s.collector, Roll: s.appender.Roll,
		Store:  &wiring.Erasing{ReplaceSnapshots: snapshots.Replace, CleanIndexes: s.indexer.Clean},
		Within: opts.EraseWithin, Manual: opts.Materialize.Manual || opts.GC.Manual, Recorder: s.rec,
	}); err != nil {
		return nil, err
	}
	s.snapshots = snapshots
	if !opts.GC.Manual {
		snapshots.Start()
	}
	s.dir, s.selfContained = dir, dir != nil && opts.Objects == nil
	s.rec.Add(metrics.Operations, 1, metrics.Labels{Kind: metrics.Word("open")})
	return s, nil
}

// Close stops admission, gives every admitted append a true outcome, and ends all
// background work. ctx bounds the wait for appends. If the store has changed, Close then takes up to 3 s to index the keys that it has
// appended, and up to 10 s to store a snapshot of the catalog, for a salvage. It may be repeated; other calls then fail as class Closed.
func (s *Store) Close(ctx context.Context) error {
	s.closeOnce.Do(func() {
		s.mu.Lock()
		s.closing = true
		s.mu.Unlock()
		s.callAtClose(ctx, "BeforeClose", s.beforeClose)
		s.closed.Store(true)
		note := func(err error) { s.closeErr = cmp.Or(s.closeErr, err) }
		if s.eraser != nil { // first, because it drives the others
			note(s.eraser.Close(ctx))
		}
		if s.scrubber != nil {
			note(s.scrubber.Close(ctx))
		}
		if s.appender != nil {
			note(s.appender.Close(ctx))
		}
		if s.coordinator != nil { // after the appends that its leases guard
			note(s.coordinator.Close(ctx))
		}
		if s.collector != nil {
			note(s.collector.Close(ctx))
		}
		if s.indexer != nil {
			s.indexer.Close(ctx)
		}
		if s.materializer != nil {
			note(s.materializer.Close(ctx))
		}
		if s.resolver != nil {
			note(s.resolver.Close(ctx))
		}
		if s.snapshots != nil { // last, so that it sees all that the others have stored
			ctx, cancel := withGrace(ctx, time.Second)
			s.snapshots.Close(ctx)
			cancel()
		}
		note(s.rec.Close())
		if s.dir != nil {
			note(s.dir.Close())
		}
		s.callAtClose(ctx, "AfterClose", s.afterClose)
	})
	return s.closeErr
}

// BeforeClose has Close call stop first, while the store still works, so that something which is built on
// the store ends with it. The last to be added is called first. stop must not call Close.
// It is class Closed once Close has begun.
func (s *Store) BeforeClose(stop func(context.Context)) error {
	return s.addAtClose(&s.beforeClose, stop)
}

// AfterClose is BeforeClose for what the store is built on, such as its providers. Close calls stop last.
func (s *Store) AfterClose(stop func(context.Context)) error {
	return s.addAtClose(&s.afterClose, stop)
}

func (s *Store) addAtClose(stops *[]func(context.Context), stop func(context.Context)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing {
		return outcome.New(outcome.Closed, "the store is closed")
	}
	*stops = append(*stops, stop)
	return nil
}

func (s *Store) callAtClose(ctx context.Context, name string, stops []func(context.Context)) {
	for _, stop := range slices.Backward(stops) {
		if err := guard.Do(name, func() { stop(ctx) }); err != nil {
			s.closeErr = cmp.Or[error](s.closeErr, err)
		}
	}
}

// Dir returns the absolute path of the directory that [Open] opened, or "" for a store from [New].
func (s *Store) Dir() string {
	if s.dir == nil {
		return ""
	}
	return s.dir.Dir()
}

func (s *Store) open() error {
	if s.closed.Load() {
		return outcome.New(outcome.Closed, "the store is closed")
	}
	return nil
}

// Settle gives the final outcome of an append that may have committed. Any process
// can ask, at any later time. See [wal.Engine.Settle].
func (s *Store) Settle(ctx context.Context, attempt stream.Attempt) (stream.Result, error) {
	return s.chain.Appender(wrap.Stream{}, s.appender).Settle(ctx, attempt)
}

// Watch returns a watch, to which any number of streams can be added.
func (s *Store) Watch() *read.Watch { return s.resolver.Watch() }

// Namespace returns a set of the host's own records, leases and blobs.
func (s *Store) Namespace(name string) *coord.Namespace { return s.coordinator.Namespace(name) }
