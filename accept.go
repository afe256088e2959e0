package headwater

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/memory"
)

// This file has what Open does so that all its refusals come before the first write to the directory.

const (
	// objectsMarker is the key of the object that names its store, and objectsMarkerFile is its place in a directory.
	objectsMarker     = "headwater.store"
	objectsMarkerFile = "objects/0c/headwater.store"

	putBack = "nothing was changed: put back what is missing or damaged, or else restore a backup, or salvage it to a new directory"
)

// rehearse finds the options that an engine would refuse. Each engine checks its own when it is built,
// so this builds them all once, on memory and unobserved.
func rehearse(ctx context.Context, opts Options) error {
	opts.MeterProvider, opts.TracerProvider, opts.Logger, opts.Wrappers = nil, nil, nil, nil
	opts.Materialize.Manual, opts.GC.Manual, opts.SnapshotInterval = true, true, -1
	s, err := start(ctx, memory.New(), opts, nil)
	if err != nil {
		return err
	}
	return s.Close(ctx)
}

// accept checks that a directory, whose providers cannot write yet, holds a store that goes with the options.
func accept(ctx context.Context, dir string, set provider.Set, opts Options) error {
	if opts.Objects != nil {
		set.Objects = opts.Objects
	}
	exists, err := catalog.Exists(ctx, set.Meta)
	if err != nil {
		return aboutStoreRecord(err, dir)
	}
	if !exists {
		if _, err := set.Ledgers.Marker(ctx); err == nil {
			return outcome.New(outcome.Damaged, "%s has lost the store's record; %s", filepath.Join(dir, "meta"), putBack)
		} else if opts.MustExist {
			return outcome.New(outcome.NotFound, "there is no store at %s", dir)
		}
	}
	_, err = catalog.Open(ctx, set)
	switch {
	case outcome.ClassOf(err) != outcome.WrongStore:
		return err
	case exists:
		return aboutMarkers(ctx, err, dir, set, opts.Objects != nil)
	}
	return advise(err, "nothing was changed: give the directory and the objects of one store, or empty ones for a new store")
}

// aboutStoreRecord adds the place and the next step to a failure to read the store's record.
func aboutStoreRecord(err error, dir string) error {
	switch outcome.ClassOf(err) {
	case outcome.NewerFormat:
		return advise(err, "nothing was changed: open "+dir+" with a later version")
	case outcome.Damaged:
		return advise(err, "the store's record cannot be read from "+filepath.Join(dir, "meta")+"; restore a backup or salvage the store, if that cannot be put right")
	}
	return err
}

// aboutMarkers explains why the catalog found that a store's providers do not belong together. Between a host's
// providers that is a mix-up, but within one directory it is damage.
func aboutMarkers(ctx context.Context, refusal error, dir string, set provider.Set, elsewhere bool) error {
	ledgersFile, objectsFile := filepath.Join(dir, "logs", "marker"), filepath.Join(dir, objectsMarkerFile)
	// The two markers have the same text. So the ledgers' one is sound if the catalog takes it for both.
	text, err := set.Ledgers.Marker(ctx)
	if err == nil {
		set.Objects = memory.New().Objects
		err = set.Objects.Put(ctx, objectsMarker, provider.Body(text))
	}
	if err == nil {
		_, err = catalog.Open(ctx, set)
	}
	if class := outcome.ClassOf(err); class == outcome.NotFound || class == outcome.WrongStore {
		return outcome.New(outcome.Damaged, "%s is missing or damaged (it has the same text as the object %s); %s", ledgersFile, objectsMarker, putBack)
	}
	if elsewhere {
		return advise(refusal, "nothing was changed: give the objects that this store was created with, which hold "+objectsMarker+", or none if it keeps them in its directory")
	}
	if shards, err := os.ReadDir(filepath.Join(dir, "objects")); err == nil && len(shards) == 0 {
		return advise(refusal, "nothing was changed: give the objects that this store was created with, or if it kept them in its directory, put back "+objectsFile+" and the rest")
	}
	return outcome.New(outcome.Damaged, "%s is missing or damaged (it has the same text as %s); %s", objectsFile, ledgersFile, putBack)
}

// advise adds to an error's text.
func advise(err error, advice string) error {
	advised := outcome.Restate(err, outcome.KnownNotCommitted)
	advised.Detail += "; " + advice
	return advised
}

// withGrace returns a context that ends some time after ctx does. It is for work that is better finished
// than given up, but that a bucket which has stopped answering must not hold for ever.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(grace):
			cancel()
		case <-longer.Done():
		}
	})
	return longer, func() {
		stop()
		cancel()
	}
}
