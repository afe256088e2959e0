package local

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// TempDir returns a directory on the store's disk that each Open empties.
func (p *Provider) TempDir() string { return p.dir.at(tempDir) }

// Backup copies the store, as it is at one moment, to a directory that is empty or
// missing. Writes go on meanwhile, and deletes wait. The copy opens as a store only
// once it is complete.
func (p *Provider) Backup(ctx context.Context, path string) error {
	return wired{p}.CheckedBackup(ctx, path, nil)
}

// CheckedBackup is [Provider.Backup] that first shows the copy to check, through providers that only read and
// that work only during the call. If check fails, so does the backup, and the copy does not open as a store.
// A ledger that has vanished from the store is left out of the copy, for check to say whether it is needed.
func (p wired) CheckedBackup(ctx context.Context, path string, check func(context.Context, provider.Set) error) error {
	if err := p.enter(ctx); err != nil {
		return err
	}
	defer p.leave()
	inside := func(path string) bool {
		return strings.HasPrefix(path+string(filepath.Separator), p.dir.path+string(filepath.Separator))
	}
	abs, err := filepath.Abs(path)
	if err == nil && !inside(abs) {
		abs, err = resolve(path, true)
	}
	if err != nil {
		return outcome.Restate(err, outcome.KnownNotCommitted)
	}
	if inside(abs) {
		return outcome.New(outcome.Invalid, "a backup cannot go inside its own store")
	}
	return p.backup(ctx, &directory{fs: p.dir.fs, path: abs}, check)
}

// backup copies the store, has it checked, and writes the label last.
func (p *Provider) backup(ctx context.Context, to *directory, check func(context.Context, provider.Set) error) error {
	if err := p.copyAll(ctx, to, check != nil); err != nil {
		return err
	}
	var err error
	if check != nil {
		err = p.showCopy(ctx, to, check)
	}
	if err == nil {
		err = to.writeLabel()
	}
	return unfinished(err, to)
}

// unfinished says what a failure has left of a backup, and keeps the place of any damage. It returns nil for nil.
func unfinished(err error, to *directory) error {
	if err == nil {
		return nil
	}
	failed := failure(err, "backing up to "+to.path+", which now holds an incomplete copy")
	if failed.Class != outcome.Damaged {
		return failed
	}
	damage := outcome.Restate(err, outcome.KnownNotCommitted)
	damage.Class = outcome.Damaged // which Pebble's own error does not say
	damage.Detail = cmp.Or(damage.Detail, "the store cannot be copied whole") + "; " + to.path + " is no backup and does not open, so remove it and keep your earlier backups; " +
		"run verify for all the damage, put those files back or run repair on each stream, and back up again"
	return damage
}

// copyAll copies the metadata, and then the ledgers and objects. If lenient, it passes over the ledgers that have vanished.
func (p *Provider) copyAll(ctx context.Context, to *directory, lenient bool) error {
	// Bytes are stored before the metadata that names them, so with deletes held off,
	// the files that exist after a snapshot of Pebble include all that it needs.
	p.deleting.Lock()
	defer p.deleting.Unlock()
	// This is under the lock, because a backup that has just had it may have gone to the same place.
	labelled, err := to.identify(true)
	if labelled || outcome.ClassOf(err) == outcome.WrongStore {
		return outcome.New(outcome.Exists, "%s is not empty", to.path)
	}
	if err != nil {
		return err
	}
	if err := p.index.awaitAbsorbed(ctx); err != nil {
		return err
	}
	snapshot := p.index.db.NewSnapshot()
	defer func() { _ = snapshot.Close() }() // it was only read
	w, err := readAppliedPosition(snapshot)
	if err != nil {
		return err
	}
	to.salt = p.dir.salt
	for _, step := range []func() error{
		func() error { return p.copyMeta(ctx, to, snapshot, w) },
		func() error { return p.copyLedgers(ctx, to, w, lenient) },
		func() error { return p.copyObjects(ctx, to) },
	} {
		if err := step(); err != nil {
			return unfinished(err, to)
		}
	}
	return nil
}

func (p *Provider) copyMeta(ctx context.Context, to *directory, from *pebble.Snapshot, w appliedPosition) (err error) {
	if err := makeDir(to.fs, to.at(metaDir)); err != nil {
		return err
	}
	x, err := openIndex(to, newHalt(p.halt.log), &space{dir: to})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, x.close()) }()
	iter, err := from.NewIter(&pebble.IterOptions{LowerBound: []byte{recordPrefix}, UpperBound: []byte{recordPrefix + 1}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, iter.Close()) }()
	// With no file open, the copy replays nothing, and so nothing from after the snapshot.
	w.open = map[uint64]int64{}
	for more := iter.First(); ; {
		var changes []provider.KV
		for size := 0; more && size < 8<<20; more = iter.Next() {
			changes = append(changes, provider.KV{Key: string(iter.Key()[1:]), Value: bytes.Clone(iter.Value())})
			size += len(iter.Key()) + len(iter.Value()) + 64
		}
		// Only the whole copy has the applied position, so that a MANIFEST which loses its end does not pass for it.
		if more {
			x.load(changes, appliedPosition{})
		} else {
			x.load(changes, w)
		}
		if err := x.makeDurable(ctx); err != nil || !more {
			return err
		}
	}
}

// copyLedgers copies the ledgers as far as they went at an applied position. The copy needs no journal.
func (p *Provider) copyLedgers(ctx context.Context, to *directory, w appliedPosition, lenient bool) error {
	if err := makeDir(to.fs, to.at(logsDir)); err != nil {
		return err
	}
	for _, file := range p.logs.all() {
		if file.number > w.lastFile || file.isJournal() || (lenient && p.dir.lacks(logsDir, file.name)) {
			continue
		}
		size := int64(math.MaxInt64)
		if end, open := w.open[file.number]; open {
			size = end + headerSize // the header there shows Erase that the record before it is not torn
		}
		if err := p.copyFile(ctx, to, size, logsDir, file.name); err != nil {
			return err
		}
	}
	if err := p.copyFile(ctx, to, math.MaxInt64, logsDir, storeMarkerName); err != nil && failure(err, "").Class != outcome.NotFound {
		return err
	}
	if err := to.writeFile(to.at(logsDir, logName(w.lastFile, latestSuffix)), strings.NewReader("")); err != nil {
		return err
	}
	return to.sync(logsDir)
}

func (p *Provider) copyObjects(ctx context.Context, to *directory) error {
	o := objects{p}
	shards, err := o.shardNames()
	if err != nil {
		return err
	}
	for _, shard := range shards {
		names, err := o.sorted(objectsDir, shard)
		if err == nil && len(names) > 0 {
			err = makeDir(to.fs, to.at(objectsDir, shard))
			for i := 0; i < len(names) && err == nil; i++ {
				err = p.copyFile(ctx, to, math.MaxInt64, objectsDir, shard, names[i])
			}
			err = errors.Join(err, to.sync(objectsDir, shard))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copyFile copies up to size bytes of a file to the same place in another directory.
func (p *Provider) copyFile(ctx context.Context, to *directory, size int64, names ...string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	f, err := p.dir.fs.Open(p.dir.at(names...))
	if err != nil {
		return err
	}
	return errors.Join(to.writeFile(to.at(names...), io.LimitReader(f, size)), f.Close())
}
