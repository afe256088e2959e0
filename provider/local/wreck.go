package local

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/headwater-log/headwater/internal/wiring"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// wreck is a [wiring.DirWreck].
type wreck struct {
	p *Provider
	// salted says that the label could be read.
	salted bool
	locks  []io.Closer
	// tables is what ReadTables has found.
	tables wreckTables
}

// OpenWreck is for package salvage, and a host cannot call it.
//
// It refuses a directory that is open (class Locked), shows no sign of a store (NotFound), or
// was written by a later version (NewerFormat). Where the file system can lock, nobody opens the store until Close.
func OpenWreck(_ wiring.Key, path string) (_ wiring.DirWreck, err error) {
	path, err = resolve(path, false)
	if err != nil {
		return nil, err
	}
	system := osFS{FS: vfs.Default}
	w := &wreck{p: newProvider(system, path, Options{})}
	defer func() {
		if err != nil {
			w.Close()
		}
	}()
	d := &directory{fs: system, path: path, onDisk: true}
	w.p.dir = d
	text, labelErr := d.readFile(d.at(labelName))
	if labelErr == nil {
		d.salt, labelErr = parseLabel(string(text))
	}
	w.salted = labelErr == nil
	switch {
	case outcome.ClassOf(labelErr) == outcome.NewerFormat:
		return nil, labelErr
	case errors.Is(labelErr, fs.ErrPermission):
		return nil, failure(labelErr, "reading "+d.at(labelName))
	case d.lacks(labelName) && d.lacks(logsDir) && d.lacks(objectsDir):
		return nil, outcome.New(outcome.NotFound, "there is nothing of a store in %s", path)
	}
	if err := w.lock(system); err != nil {
		return nil, err
	}
	w.p.logs, err = listLogs(d, appliedPosition{}, w.p.space)
	if err != nil {
		return nil, err
	}
	return w, nil
}

// lock takes those of the store's locks that can be had without a write.
func (w *wreck) lock(system osFS) error {
	ofDirectory, dirErr := system.lockDirectory(w.p.dir.path)
	ofFile, _, fileErr := system.lockFile(w.p.dir.at(lockName), os.O_RDONLY)
	w.locks = slices.DeleteFunc([]io.Closer{ofDirectory, ofFile}, func(lock io.Closer) bool { return lock == nil })
	if err := errors.Join(dirErr, fileErr); errors.Is(err, errHeld) {
		return w.p.storeLock.refusal(err)
	}
	return nil
}

func (w *wreck) Close() {
	if w.p.logs != nil {
		w.p.logs.close()
	}
	for _, lock := range w.locks {
		_ = lock.Close() // nothing was written
	}
}

func (w *wreck) Set() provider.Set {
	return provider.Set{Objects: previewObjects{objects{w.p}}, Ledgers: previewLedgers{ledgers{w.p}}}
}
