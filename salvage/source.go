package salvage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/format"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/internal/snapshot"
	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/local"
)

// source is the old store's bytes. Its catalog has no metadata, and serves only to read roots.
type source struct {
	*catalog.Catalog
	// wreck is nil for a bucket alone, and bucket if the objects are the directory's.
	wreck  wiring.DirWreck
	bucket provider.Objects
	// objects has the size of each object that the listing showed.
	objects map[catalog.RootID]int64
}

func openSource(from Source) (s *source, err error) {
	if from.Dir == "" && from.Objects == nil {
		return nil, outcome.New(outcome.Invalid, "a salvage needs a directory or a bucket to read")
	}
	s = &source{Catalog: &catalog.Catalog{}, bucket: from.Objects}
	if s.bucket != nil {
		s.Set, err = guard.Providers(provider.Set{Objects: from.Objects})
	}
	if err == nil && from.Dir != "" {
		s.wreck, err = local.OpenWreck(wiring.Key{}, from.Dir)
	}
	if err != nil {
		return nil, err
	}
	if s.wreck != nil {
		own := s.wreck.Set()
		s.Objects, s.Ledgers = cmp.Or(s.Objects, own.Objects), tolerantLedgers{own.Ledgers}
	}
	s.Objects = tolerantObjects{s.Objects}
	return s, nil
}

func (s *source) close() {
	if s.wreck != nil {
		s.wreck.Close()
	}
}

// The catalog takes missing bytes for damage only if it can read the store marker, which may be gone too.
type (
	tolerantObjects struct{ provider.Objects }
	tolerantLedgers struct{ provider.Ledgers }
)

func (o tolerantObjects) Read(ctx context.Context, key string, pos int64, p []byte) error {
	return asDamage(o.Objects.Read(ctx, key, pos, p))
}

func (l tolerantLedgers) Read(ctx context.Context, id provider.LedgerID, pos int64, p []byte) error {
	return asDamage(l.Ledgers.Read(ctx, id, pos, p))
}

func asDamage(err error) error {
	switch class := outcome.ClassOf(err); {
	case class == outcome.NotFound:
		return outcome.New(outcome.Damaged, "it is missing")
	case class == outcome.OutOfRange:
		return outcome.New(outcome.Damaged, "it has been cut short")
	case errors.Is(err, syscall.EIO):
		return outcome.New(outcome.Damaged, "the device cannot read it")
	}
	return err
}

func isDamage(err error) bool { return outcome.ClassOf(err) == outcome.Damaged }

// why says what is wrong with a root, given an error of class Damaged.
func why(root catalog.RootID, damage error) string {
	return fmt.Sprintf("%s: %s", root, outcome.Restate(damage, outcome.KnownNotCommitted).Detail)
}

func (s *salvaging) note(format string, args ...any) {
	s.report.Notes = append(s.report.Notes, fmt.Sprintf(format, args...))
}

// examine gathers all the evidence.
func (s *salvaging) examine(ctx context.Context) error {
	taken, superseded, err := s.readSnapshot(ctx)
	if err != nil {
		return err
	}
	var movedOn bool
	if s.from.wreck != nil {
		movedOn, err = s.readDirectory(ctx, taken)
	} else {
		movedOn, err = s.readBucketLog(ctx, taken)
	}
	if err != nil {
		return err
	}
	if err := s.identify(ctx, taken); err != nil {
		return err
	}
	if known := s.known; known.current && known.tables.Err == nil && !known.isStore {
		// A restore or a salvage writes that record last. Until then, what the metadata lacks has not been deleted.
		s.note("the metadata is not that of a complete store; if it is of an unfinished restore or salvage, run that again instead")
		known.current, known.tables.Covers = false, func(string) bool { return false }
	}
	if taken != nil && (!s.known.current || s.known.tables.Err != nil) {
		if err := s.learnSnapshot(ctx, taken); err != nil {
			return err
		}
	}
	if known := s.known; known.undated && known.snapshot != nil {
		later, err := known.showsLaterUse()
		if err != nil {
			return err
		}
		// A snapshot from a close is then no better than any other.
		movedOn, known.skipped = movedOn || later, known.skipped || later
	}
	s.report.Current = s.known.current
	if taken != nil && !s.known.current {
		for root := range s.from.objects {
			movedOn = movedOn || !s.known.roots[root].written
		}
		s.report.AsOf, s.report.Closed = time.Unix(0, taken.Time).UTC(), taken.Closed && !movedOn && !superseded
	}
	return s.readObjects(ctx)
}

// readSnapshot reads the newest one that is sound. It returns nil if there is none. superseded says that a later one is damaged.
func (s *salvaging) readSnapshot(ctx context.Context) (_ *snapshot.Snapshot, superseded bool, err error) {
	names, err := snapshot.List(ctx, s.from.Objects)
	if err != nil && !s.from.lacksObjects(err) {
		return nil, false, err
	}
	for i, name := range names {
		taken, err := snapshot.Read(ctx, s.from.Objects, name)
		if isDamage(err) {
			s.note("the snapshot %s cannot be read: %v", name.Key(), err)
			continue
		}
		return taken, i > 0, err
	}
	return nil, false, nil
}

func (s *salvaging) learnSnapshot(ctx context.Context, taken *snapshot.Snapshot) error {
	s.known.snapshot = taken
	for kv, err := range taken.Records() {
		if err == nil {
			err = s.learn(kv, moment{taken.From, fromSnapshot})
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// lacksObjects reports whether a listing has failed because the directory's objects/ is gone.
func (s *source) lacksObjects(err error) bool {
	return s.bucket == nil && outcome.ClassOf(err) == outcome.NotFound
}

// learn adds a record to the evidence, and counts it.
func (s *salvaging) learn(kv provider.KV, at moment) error {
	const tellEvery = 1 << 14
	if err := s.known.learn(kv, at); err != nil || s.known.learnt%tellEvery != 0 {
		return err
	}
	return s.advance(func() { s.progress.Examined += tellEvery })
}

// readDirectory reads the tables and the logs, and reports whether they show, or may hide, a change after the snapshot.
func (s *salvaging) readDirectory(ctx context.Context, taken *snapshot.Snapshot) (movedOn bool, err error) {
	known := s.known
	read, err := s.from.wreck.ReadTables(ctx, func(sequence uint64, kv provider.KV) error {
		return s.learn(kv, moment{sequence, fromTables})
	})
	if err != nil {
		return false, err
	}
	known.tables = read
	known.undated = read.Sequence == 0 && known.learnt > 0
	var since, logged uint64 // logged counts the writes after since
	if taken != nil {
		since = taken.From
	}
	logs, err := s.from.wreck.ReadLogs(ctx, func(r *wiring.LogRecord) error {
		if r.Sequence > since {
			logged++
		}
		for _, change := range r.Changes {
			if err := s.learn(change, moment{r.Sequence, fromLogs}); err != nil {
				return err
			}
		}
		if dir, found := format.LeadingDirectory(r.Remains); found {
			return known.addSections(catalog.RootID(r.Ledger), r.Pos, dir.Sections)
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	known.skipped = since+logged < logs.Sequence || (known.undated && taken != nil && !taken.Closed)
	tables := known.tables
	switch {
	case tables.Err != nil:
		cause, _, _ := strings.Cut(tables.Err.Error(), "\n") // Pebble's later lines say nothing to a person
		s.note("the metadata cannot all be read: %.300s", cause)
	case logs.Err != nil:
		s.note("%v", logs.Err)
	case taken != nil && taken.From > logs.Sequence:
		s.note("the snapshot among the objects is later than the directory")
	}
	if taken == nil {
		known.current = logs.Err == nil && tables.Err == nil
		return true, nil
	}
	known.current = logs.Err == nil && taken.From <= logs.Sequence && (tables.Err == nil || taken.From >= tables.Sequence)
	return logs.Sequence > taken.To || (tables.Err == nil && logs.Err != nil), nil
}

// identify lists the objects, and finds out which store this is.
func (s *salvaging) identify(ctx context.Context, taken *snapshot.Snapshot) error {
	from := s.from
	listed, err := from.list(ctx)
	if err != nil {
		return err
	}
	var ofObjects, ofLedgers uint64
	if taken != nil {
		ofObjects = taken.Store
	} else if len(listed) == 1 {
		ofObjects = slices.Collect(maps.Keys(listed))[0]
	} else {
		ofObjects, err = from.MarkedStore(ctx, catalog.Object)
	}
	if from.wreck == nil && from.Ledgers != nil { // its log is among the objects, and may be all that there is
		ofObjects = cmp.Or(s.known.store, ofObjects, 1)
	}
	if err == nil && from.wreck != nil {
		ofLedgers, err = from.MarkedStore(ctx, catalog.Ledger)
	}
	ofDirectory := cmp.Or(s.known.store, ofLedgers)
	from.Store = cmp.Or(s.known.store, ofObjects, ofLedgers)
	from.objects = listed[from.Store]
	switch {
	case err != nil:
		return err
	case ofObjects == 0 && len(listed) > 1 && from.objects == nil:
		return outcome.New(outcome.WrongStore, "the objects are those of %d stores, and nothing says which is meant", len(listed))
	case ofObjects == 0 && from.bucket != nil:
		return outcome.New(outcome.NotFound, "there is nothing of a store in the bucket")
	case from.bucket != nil && ofDirectory != 0 && ofDirectory != ofObjects:
		return outcome.New(outcome.WrongStore, "the directory is of store %016x, and the bucket of store %016x", ofDirectory, ofObjects)
	case from.Store == 0 && len(s.known.streams) == 0:
		return outcome.New(outcome.NotFound, "there is nothing of a store in the directory")
	case ofObjects == 0:
		s.note("the directory has no objects; if the store kept them in a bucket, salvage again with that too")
	}
	from.Store = cmp.Or(from.Store, 1)
	return nil
}

// list returns the sizes of the objects, by store.
func (s *source) list(ctx context.Context) (map[uint64]map[catalog.RootID]int64, error) {
	listed := map[uint64]map[catalog.RootID]int64{}
	for token := ""; ; {
		page, next, err := s.Objects.List(ctx, "", token, 1000)
		if err != nil && !s.lacksObjects(err) {
			return nil, err
		}
		for _, object := range page {
			prefix, name, _ := strings.Cut(object.Key, "/")
			store, storeErr := strconv.ParseUint(prefix, 16, 64)
			root, rootErr := catalog.ParseRootID(name)
			if storeErr != nil || rootErr != nil || root.Kind() != catalog.Object {
				continue
			}
			if listed[store] == nil {
				listed[store] = map[catalog.RootID]int64{}
			}
			listed[store][root] = object.Size
		}
		if next == "" {
			return listed, nil
		}
		token = next
	}
}

// readObjects reads the directory of each object.
func (s *salvaging) readObjects(ctx context.Context) error {
	const atOnce = 16
	var mu sync.Mutex // guards the evidence and unreadable
	var unreadable []catalog.RootID
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for root, size := range s.from.objects {
		if s.known.blobs[root] || groupCtx.Err() != nil {
			continue
		}
		group.Go(func() error {
			dir, err := format.ReadDirectory(size, func(pos int64, p []byte) error { return s.from.Fetch(groupCtx, root, pos, p) })
			mu.Lock()
			defer mu.Unlock()
			if isDamage(err) {
				unreadable = append(unreadable, root)
				return nil
			}
			if err != nil {
				return err
			}
			return cmp.Or(s.known.addSections(root, 0, dir.Sections), s.advance(func() { s.progress.Examined++ }))
		})
	}
	if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
		return err
	}
	if len(unreadable) > 0 && !s.known.current {
		s.note("%d of the objects do not say what they hold, such as %s; each is damaged, or is a blob", len(unreadable), slices.Min(unreadable))
	}
	return nil
}
