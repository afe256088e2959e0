package local

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// Wreck is a store's directory that is read as far as it can be, whatever is missing or damaged in it.
// It changes nothing there, and works on a read-only mount. It is for package salvage.
type Wreck struct {
	p *Provider
	// salted says that the label could be read.
	salted bool
	locks  []io.Closer
}

// OpenWreck refuses a directory that is open (class Locked), shows no sign of a store (NotFound), or
// was written by a later version (NewerFormat). Where the file system can lock, nobody opens the store until Close.
func OpenWreck(path string) (_ *Wreck, err error) {
	path, err = resolve(path, false)
	if err != nil {
		return nil, err
	}
	system := osFS{FS: vfs.Default}
	w := &Wreck{p: newProvider(system, path, Options{})}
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
	return w, err
}

// lock takes those of the store's locks that can be had without a write.
func (w *Wreck) lock(system osFS) error {
	ofDirectory, dirErr := system.lockDirectory(w.p.dir.path)
	ofFile, _, fileErr := system.lockFile(w.p.dir.at(lockName), os.O_RDONLY)
	w.locks = slices.DeleteFunc([]io.Closer{ofDirectory, ofFile}, func(lock io.Closer) bool { return lock == nil })
	if err := errors.Join(dirErr, fileErr); errors.Is(err, errHeld) {
		return w.p.storeLock.refusal(err)
	}
	return nil
}

// Close releases the directory. Call it once, after all reading.
func (w *Wreck) Close() {
	if w.p.logs != nil {
		w.p.logs.close()
	}
	for _, lock := range w.locks {
		_ = lock.Close() // nothing was written
	}
}

// Set returns the objects and the ledgers, which refuse every write. It has no Meta.
func (w *Wreck) Set() provider.Set {
	return provider.Set{Objects: previewObjects{objects{w.p}}, Ledgers: previewLedgers{ledgers{w.p}}}
}
