package salvage

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/internal/inside"
	"github.com/headwater-log/headwater/internal/snapshot"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/local"
)

// Source is what is left of a store. It needs one of the two, and no process may be using the store.
type Source struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Dir is its directory.
	Dir string
	// Objects is its bucket, if it kept its objects in one.
	Objects provider.Objects
}

// Options configures a salvage. The zero value works.
type Options struct {
	// IncludeUnproved also brings back the entries that cannot be proved committed. Some may have been refused, and sent again.
	IncludeUnproved bool
	// Objects is for [IntoDir], and keeps the new store's objects outside its directory, as the option of headwater.Open does.
	Objects provider.Objects
	// TempDir is where a large catalog is sorted. The default is the system's directory for temporary files. It must lie outside the source.
	TempDir string
	// OnProgress is given the totals now and then, one call at a time.
	OnProgress func(Progress)
}

// workers is how many streams are carried over at a time.
const workers = 6

// Into makes a new store of what is left of one, on providers that are empty. They do not open as a store until it
// has returned nil. Calling it again after a failure reads the source again, and keeps the objects that it had stored.
//
// An error's outcome says whether the store was made. Unless that is KnownNotCommitted, the report is returned too.
// Damage in the source is no error: the report tells of it. The new store has an ID of its own, so every
// attempt of the old one is class Expired there. Streams keep their IDs, and all their entries are in objects.
func Into(ctx context.Context, from Source, to provider.Set, opts Options) (Report, error) {
	if opts.Objects != nil {
		return Report{}, outcome.New(outcome.Invalid, "the option Objects is for IntoDir")
	}
	return run(ctx, from, opts, func(use func(provider.Set) error, _ bool) error { return use(to) })
}

// IntoDir is [Into] for a directory that is empty or missing, which headwater.Open then opens.
func IntoDir(ctx context.Context, from Source, dir string, opts Options) (Report, error) {
	if err := checkOutside(from, dir); err != nil {
		return Report{}, err
	}
	errSeen := errors.New("the destination has been looked at")
	return run(ctx, from, opts, func(use func(provider.Set) error, onlyLook bool) error {
		useWithObjects := func(set provider.Set) error {
			set.Objects = cmp.Or(opts.Objects, set.Objects)
			return use(set)
		}
		if onlyLook { // a refusal by Accept leaves the directory as it is, or missing
			_, err := local.Open(ctx, dir, local.Options{Accept: func(_ context.Context, set provider.Set) error {
				return cmp.Or(useWithObjects(set), errSeen)
			}})
			if errors.Is(err, errSeen) {
				return nil
			}
			return err
		}
		p, err := local.Open(ctx, dir, local.Options{})
		if err != nil {
			return err
		}
		return cmp.Or(useWithObjects(p.Set()), p.Close())
	})
}

// checkOutside refuses a directory that is to be written to, if it lies in the source.
func checkOutside(from Source, dir string) error {
	if from.Dir != "" && dir != "" && inside.Dir(from.Dir, dir) {
		return outcome.New(outcome.Invalid, "a salvage never writes to its source, and %s lies in %s", dir, from.Dir)
	}
	return nil
}

// destination calls use with the new store's providers. onlyLook says that use will not write.
type destination func(use func(provider.Set) error, onlyLook bool) error

// salvaging is one call.
type salvaging struct {
	opts  Options
	from  *source
	known *evidence
	to    *catalog.Restoration
	// result says whether the destination has become a store. No write but the last can make it one.
	result outcome.Outcome

	mu       sync.Mutex // guards all below
	report   Report
	progress Progress
	// made has the new store's objects.
	made map[catalog.RootID]bool
}

func run(ctx context.Context, from Source, opts Options, to destination) (_ Report, err error) {
	s := &salvaging{result: outcome.KnownNotCommitted, opts: opts, known: newEvidence(opts.TempDir), made: map[catalog.RootID]bool{}, report: Report{Streams: []Stream{}}}
	defer func() {
		if err != nil {
			err = outcome.Restate(err, s.result)
		}
	}()
	defer s.known.close()
	if err := checkOutside(from, cmp.Or(opts.TempDir, os.TempDir())); err != nil {
		return Report{}, err
	}
	s.from, err = openSource(from)
	if err != nil {
		return Report{}, err
	}
	defer s.from.close()
	// A wrong destination is refused before the long reading, and a wrong source before the first write.
	look := func() error { return to(func(set provider.Set) error { return s.prepare(ctx, set) }, true) }
	if err := look(); err != nil {
		return Report{}, err
	}
	if err := s.examine(ctx); err != nil {
		return Report{}, err
	}
	if err := look(); err != nil { // now that it is known which store the source is
		return Report{}, err
	}
	err = to(func(set provider.Set) error { return s.build(ctx, set) }, false)
	if s.result == outcome.KnownNotCommitted {
		return Report{}, err
	}
	slices.SortFunc(s.report.Streams, func(a, b Stream) int { return cmp.Compare(a.Name, b.Name) })
	return s.report, err
}

// prepare checks, without writing, that the destination is empty or holds an unfinished salvage.
func (s *salvaging) prepare(ctx context.Context, set provider.Set) (err error) {
	s.to, err = catalog.PrepareRestore(ctx, set)
	if err != nil {
		return err
	}
	if s.from.Store == 0 {
		return nil
	}
	if unfinished := s.to.Unfinished(); unfinished != 0 && unfinished != s.from.Store {
		return outcome.New(outcome.Exists, "the destination holds an unfinished restore or salvage of something else: finish that, or empty the destination")
	}
	// The source's own bucket may have lost its store marker.
	for _, prefix := range []string{s.from.ObjectPrefix(), snapshot.Prefix} {
		page, _, err := s.to.Objects.List(ctx, prefix, "", 1)
		if err != nil && outcome.ClassOf(err) != outcome.NotFound { // a directory that is yet to be made
			return err
		}
		if len(page) > 0 {
			return outcome.New(outcome.Exists, "the destination's object storage holds %s, and a salvage replaces nothing", page[0].Key)
		}
	}
	return nil
}

// build makes the new store.
func (s *salvaging) build(ctx context.Context, set provider.Set) error {
	if err := s.prepare(ctx, set); err != nil {
		return err
	}
	// An earlier try may have had other options, so only its objects are kept. Their names stand for their contents.
	if err := s.to.Begin(ctx, s.from.Store); err != nil {
		return err
	}
	if err := s.to.Clear(ctx); err != nil {
		return err
	}
	ids, deleted := s.known.survivors()
	s.report.Deleted, s.progress.Streams = deleted, int64(len(ids))
	if err := s.carryRecords(ctx); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	for worker := range workers {
		group.Go(func() error { return s.carryShare(groupCtx, worker, ids) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := s.removeUnused(ctx); err != nil {
		return err
	}
	err := s.to.Finish(ctx)
	s.result = outcome.Of(err)
	if err != nil {
		return err
	}
	snapshot.First(ctx, s.to.Catalog)
	return nil
}

// removeUnused deletes the objects that an earlier try stored, and this one has not needed.
func (s *salvaging) removeUnused(ctx context.Context) error {
	for at := (catalog.Listing{Kind: catalog.Object}); s.to.Unfinished() != 0 && !at.Done; {
		page, _, err := s.to.NextPage(ctx, &at)
		if err == nil {
			err = s.to.Confirm(ctx) // otherwise the page may be of a store that a later try has finished
		}
		if err != nil {
			return err
		}
		for _, found := range page {
			if s.made[found.Root] {
				continue
			}
			if err := s.to.Objects.Delete(ctx, s.to.ObjectKey(found.Root)); err != nil {
				return err
			}
		}
	}
	return nil
}

// advance changes what mu guards, and tells of the progress.
func (s *salvaging) advance(change func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	if s.opts.OnProgress == nil {
		return nil
	}
	return guard.Do("OnProgress", func() { s.opts.OnProgress(s.progress) })
}
