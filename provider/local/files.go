package local

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/headwater-log/headwater/outcome"
)

// makeDir creates a directory and any missing parents, durably.
func makeDir(fsys vfs.FS, path string) error {
	if _, err := fsys.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := fsys.PathDir(path)
	if parent != path {
		if err := makeDir(fsys, parent); err != nil {
			return err
		}
	}
	if err := fsys.MkdirAll(path, 0o750); err != nil {
		return err
	}
	return syncDir(fsys, parent)
}

func syncDir(fsys vfs.FS, path string) error {
	f, err := fsys.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (d *directory) sync(names ...string) error { return syncDir(d.fs, d.at(names...)) }

// writeFile writes and flushes a file, but not its name.
func (d *directory) writeFile(path string, body io.Reader) error {
	f, err := d.fs.Create(path, noCategory)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(&steadyWriter{file: f}, body, make([]byte, 256<<10))
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// steadyWriter sends a file to the disk as it grows, so that an append's flush never queues behind much of it.
type steadyWriter struct {
	file          vfs.File
	written, sent int64
	// flushes says that the file system cannot start a write without waiting for a whole flush.
	flushes bool
}

func (w *steadyWriter) Write(p []byte) (int, error) {
	sendEvery := int64(1 << 20)
	if w.flushes {
		sendEvery = 8 << 20
	}
	n, err := w.file.Write(p)
	w.written += int64(n)
	if err == nil && w.written-w.sent >= sendEvery {
		w.sent = w.written
		w.flushes, err = w.file.SyncTo(w.written)
	}
	return n, err
}

func (d *directory) openToRead(path string) (readerAtCloser, error) {
	if d.onDisk {
		return openBare(path)
	}
	return d.fs.Open(path)
}

// readFile reads a small file.
func (d *directory) readFile(path string) ([]byte, error) {
	f, err := d.fs.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, 64<<10))
	return data, errors.Join(err, f.Close())
}

// temp returns a fresh path in a directory that each Open empties. Erase leaves the file alone until finished is called.
func (d *directory) temp() (path string, finished func()) {
	d.keepTemp()
	name := tempPrefix + rand.Text()
	d.writing.Store(name, true)
	return d.at(tempDir, name), func() { d.writing.Delete(name) }
}

// keepTemp makes tmp/ again, if a cleaner has removed it.
func (d *directory) keepTemp() {
	if d.lacks(tempDir) {
		_ = d.fs.MkdirAll(d.at(tempDir), 0o750) // whoever wants to write there reports the failure
	}
}

// putOnce makes a file appear whole and durably, and never replaces one.
func (d *directory) putOnce(path string, body *io.SectionReader) error {
	temp, finished := d.temp()
	defer finished()
	defer func() { _ = d.fs.Remove(temp) }() // the next Open removes one that stays
	source := &io.LimitedReader{R: io.NewSectionReader(body, 0, body.Size()), N: body.Size()}
	if err := d.writeFile(temp, source); err != nil {
		return failure(err, "writing an object")
	}
	if source.N != 0 {
		return failure(io.ErrUnexpectedEOF, "reading an object's body")
	}
	renamed, err := d.nameOnce(temp, path)
	switch {
	case errors.Is(err, fs.ErrExist):
		// The same bytes again are a success. Their name may not be durable yet, so it is flushed all the same.
		same, err := d.sameFiles(temp, path)
		if err != nil {
			return unsure(err, "comparing objects")
		}
		if !same {
			return outcome.New(outcome.Exists, "%s holds other bytes", d.fs.PathBase(path))
		}
	case err != nil:
		return failure(err, "naming an object")
	}
	err = syncDir(d.fs, d.fs.PathDir(path))
	if err == nil && renamed {
		// Links are not counted here, so removing an old name that outlived a power loss would free the file's blocks.
		err = d.sync(tempDir)
	}
	if err != nil {
		return unsure(err, "naming an object")
	}
	return nil
}

// nameOnce gives a file in tmp/ its name, or fails with fs.ErrExist. A link does that by itself. Where there are
// no links it takes a stat and a rename, and nobody can come between those: other processes
// are kept out by the store's lock, and this one's other calls by naming.
func (d *directory) nameOnce(temp, path string) (renamed bool, err error) {
	d.naming.Lock()
	defer d.naming.Unlock()
	if err := d.fs.Link(temp, path); !lacksLinks(err) {
		return false, err
	}
	_, err = d.fs.Stat(path)
	if err == nil {
		return false, fs.ErrExist
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return true, d.fs.Rename(temp, path)
}

func (d *directory) sameFiles(a, b string) (bool, error) {
	var sums [2][]byte
	for i, path := range []string{a, b} {
		f, err := d.fs.Open(path)
		if err != nil {
			return false, err
		}
		hash := sha256.New()
		_, err = io.Copy(hash, f)
		err = errors.Join(err, f.Close())
		if err != nil {
			return false, err
		}
		sums[i] = hash.Sum(nil)
	}
	return bytes.Equal(sums[0], sums[1]), nil
}
