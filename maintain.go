package headwater

import (
	"cmp"
	"context"
	"iter"

	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/inspect"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// Materialize runs until caught up, instead of leaving it to the background. See [materialize.Engine.Materialize].
// If that succeeds, it brings the key indexes up to date.
func (s *Store) Materialize(ctx context.Context, opts materialize.PassOptions) (materialize.Report, error) {
	if err := s.may(RoleMaterializer, "materializer"); err != nil {
		return materialize.Report{}, err
	}
	report, err := s.materializer.Materialize(ctx, opts)
	if err == nil && len(opts.Vacate) == 0 {
		err = s.indexer.Update(ctx)
	}
	return report, err
}

// RegisterCodec adds a codec for compaction, under the name that streams give in their settings. open is
// called for each compaction of a stream, once its end has been chosen, so the codec can depend on that stream's state.
func (s *Store) RegisterCodec(name string, open func(context.Context, *Stream) (materialize.Codec, error)) {
	s.materializer.RegisterCodec(name, func(ctx context.Context, id stream.ID, name string) (materialize.Codec, error) {
		compacted := &Stream{store: s, id: id, name: name}
		codec, err := open(ctx, compacted)
		if err != nil || codec == nil {
			return nil, err
		}
		return s.chain.Codec(compacted.identity(), codec), nil
	})
}

// Collect runs one pass of retention and GC now. See [gc.Engine.Collect].
func (s *Store) Collect(ctx context.Context, opts gc.PassOptions) (gc.Report, error) {
	if err := s.may(RoleCollector, "collector"); err != nil && !opts.DryRun {
		return gc.Report{}, err
	}
	return s.collector.Collect(ctx, opts)
}

// Erase returns nil once no byte of what was deleted, trimmed or compacted away before the call is left
// in any file or object of the store. Appends and reads go on meanwhile. See [erase.Engine.Erase].
func (s *Store) Erase(ctx context.Context, opts erase.PassOptions) (erase.Report, error) {
	if err := cmp.Or(s.may(RoleMaterializer, "materializer"), s.may(RoleCollector, "collector")); err != nil {
		return erase.Report{}, err
	}
	return s.eraser.Erase(ctx, opts)
}

// Space counts the live and dead bytes of the store's objects and ledgers. See [materialize.Engine.Space].
func (s *Store) Space(ctx context.Context) (stream.Space, error) { return s.materializer.Space(ctx, 0) }

// Space counts the stream's own live bytes, and the dead ones in the objects and ledgers that it needs.
// That takes as long as [Store.Space].
func (s *Stream) Space(ctx context.Context) (stream.Space, error) {
	if _, err := s.Status(ctx); err != nil {
		return stream.Space{}, err
	}
	space, err := s.store.materializer.Space(ctx, s.id)
	return space, s.about(err)
}

// Inspect returns what answers a tool's questions about the whole store. Do not use it after Close.
func (s *Store) Inspect() *inspect.Inspector { return inspect.New(s.cat.Set) }

// Adopt makes this store the owner of its bucket and ledgers, after a move or a restore. Until
// then a copy deletes nothing from them. Never call it on a copy that shares them with a store
// still in use. See [gc.Engine.Adopt].
func (s *Store) Adopt(ctx context.Context) error {
	return s.operate(ctx, "adopt", "", s.collector.Adopt)
}

// Roll ends the ledger that this store is writing, and lets go of its spare. GC must otherwise leave that
// ledger alone until it is full or ten minutes old, or if it is over 1 MiB, has had no append for a minute.
func (s *Store) Roll(ctx context.Context) error { return s.appender.Roll(ctx) }

// Explain says why the named object or ledger is still kept.
func (s *Store) Explain(ctx context.Context, root string) (gc.Explanation, error) {
	return s.collector.Explain(ctx, root)
}

// ExplainAll is Explain for every object and ledger.
func (s *Store) ExplainAll(ctx context.Context) iter.Seq2[gc.Explanation, error] {
	return s.collector.ExplainAll(ctx)
}

// Verify checks the catalog against the stored bytes. See [read.Engine.Verify].
func (s *Store) Verify(ctx context.Context, opts read.VerifyOptions) (read.VerifyReport, error) {
	return s.resolver.Verify(ctx, opts)
}

// Backup copies the store, as it is at one moment, to an empty or missing directory,
// which then opens as a store. Appends and reads go on meanwhile. It is class
// Unsupported unless everything is in the store's own directory. [Store.BackupTo] works for any store.
//
// It checks the copy. If that lacks or has wrong any byte that it needs, the error is class
// Damaged and names the place, and the copy does not open.
func (s *Store) Backup(ctx context.Context, dir string) error {
	return s.operate(ctx, "backup", "", func(ctx context.Context) error {
		if !s.selfContained {
			return outcome.New(outcome.Unsupported, "only a store that is wholly in one directory can be backed up")
		}
		verify := s.resolver.Wiring(wiring.Key{}).VerifyCopy
		return s.snapshots.Without(ctx, func() error { return s.dir.Wiring(wiring.Key{}).CheckedBackup(ctx, dir, verify) })
	})
}
