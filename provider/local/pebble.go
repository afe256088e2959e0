package local

import (
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// database is Pebble, made fit to live in someone else's process.
//
// Pebble ends the process when it cannot write its MANIFEST, and carries on as if
// nothing had happened if its logger lets it. So a fatal error stops the provider
// and parks the goroutine that met it; the database is then abandoned, with its
// goroutines and memory, and may no longer change its files.
type database struct {
	*pebble.DB
	// halt stops the provider. fatal is set as well if the database has been abandoned.
	halt  *halt
	fatal *halt
	// full is signalled when a flush finds no space, or no descriptor. Pebble keeps trying.
	full chan error
	// manifest is the number of the MANIFEST in use, once this database has made one.
	manifest atomic.Uint64

	dir     *directory
	filesMu sync.Mutex
	files   map[string]struct{} // the tables and marker files that should be in meta/
}

func openDatabase(d *directory, h *halt, readOnly bool) (*database, error) {
	db := &database{halt: h, fatal: newHalt(h.log), full: make(chan error, 1), dir: d, files: map[string]struct{}{}}
	names, err := d.list(metaDir)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		db.track(name, true)
	}
	opts := &pebble.Options{
		FS:       fencedFS{d.fs, db},
		Logger:   db,
		ReadOnly: readOnly,
		// An inspection checks the tables itself, so as to name the one at fault.
		DisableConsistencyCheck: true,
		DisableWAL:              true,
		FormatMajorVersion:      pebble.FormatWALSyncChunks,
		CacheSize:               64 << 20, // the memtables come out of this
		MemTableSize:            16 << 20,
		// A write stall would hold up scans, which wait for Pebble to absorb.
		MemTableStopWritesThreshold: 4,
		L0StopWritesThreshold:       1000,
		// Most commit records are swept within seconds, and need never be compacted.
		L0CompactionThreshold: 24,
		// A MANIFEST has keys of every table that it ever listed, and Erase has no other way to get a new one.
		// Pebble still keeps each until its edits outnumber the tables.
		MaxManifestFileSize: 1,
		EventListener: &pebble.EventListener{
			BackgroundError: db.backgroundError,
			FlushEnd:        db.flushEnd,
			ManifestCreated: db.manifestCreated,
			DataCorruption:  func(info pebble.DataCorruptionInfo) { db.Errorf("%s", info) },
		},
	}
	// The default scheduler wakes ten times a second, to notice a change in the number of compactions allowed. Ours never changes.
	opts.Experimental.CompactionScheduler = pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest()
	opts.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.NoCompression }
	opts.Levels[0].FilterPolicy = bloom.FilterPolicy(10) // later levels inherit it
	opts.Levels[1].Compression = func() *sstable.CompressionProfile { return sstable.SnappyCompression }
	var opened *pebble.DB
	if err := db.guard(func() (err error) {
		opened, err = pebble.Open(d.at(metaDir), opts)
		if err == nil && !readOnly {
			// Pebble removes the last opening's files in the background. A copy of the directory would race with that.
			opened.TestOnlyWaitForCleaning()
		}
		return err
	}); err != nil {
		return nil, failure(err, "opening the metadata")
	}
	db.DB = opened
	return db, nil
}

// guard runs a call that could be parked or panic, and returns even then.
func (db *database) guard(call func() error) error {
	result := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				db.fail(fmt.Errorf("the metadata engine gave up: %v", cause))
			}
		}()
		result <- call()
	}()
	select {
	case err := <-result:
		return err
	case <-db.fatal.done:
		return db.fatal.cause
	}
}

func (db *database) close() error {
	if err := db.fatal.err(); err != nil {
		return err
	}
	return db.guard(db.Close)
}

func (db *database) flushEnd(info pebble.FlushInfo) {
	if isFull(info.Err) || isScarce(info.Err) {
		select {
		case db.full <- info.Err:
		default:
		}
	}
}

// manifestCreated is called once the marker file that names the MANIFEST is durable.
func (db *database) manifestCreated(info pebble.ManifestCreateInfo) {
	if info.Err == nil {
		db.manifest.Store(uint64(info.FileNum))
	}
}

func (db *database) backgroundError(err error) {
	db.Errorf("%v", err)
	if !isFull(err) && !isScarce(err) && !pebble.IsCorruptionError(err) {
		db.halt.stop(err)
	}
	time.Sleep(20 * time.Millisecond) // Pebble tries again at once
}

func (*database) Infof(string, ...any) {}

func (db *database) Errorf(format string, args ...any) {
	db.halt.warn("metadata engine", "error", fmt.Sprintf(format, args...))
}

func (db *database) Fatalf(format string, args ...any) {
	db.fail(fmt.Errorf(format, args...))
	select {}
}

func (db *database) fail(cause error) {
	db.halt.stop(cause)
	db.fatal.stop(cause)
}

// fencedFS keeps an abandoned database away from the files of its successor.
type fencedFS struct {
	vfs.FS
	db *database
}

// Lock does nothing: the provider holds the lock, and can let go of it when Pebble cannot.
func (fencedFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func (f fencedFS) OpenDir(name string) (vfs.File, error) {
	dir, err := f.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return fatalDir{dir, f.db}, nil
}

// fatalDir never returns a failed flush to Pebble, which would panic.
type fatalDir struct {
	vfs.File
	db *database
}

func (d fatalDir) Sync() error {
	if err := d.File.Sync(); err != nil {
		d.db.Fatalf("flushing the metadata's directory: %w", err)
	}
	return nil
}

// before comes before a change to a name. Pebble creates a MANIFEST, creates the marker file
// that names it, and removes the old marker file with no flush between, trusting the file
// system to keep them in order. A flush before each change to a marker file makes sure.
func (f fencedFS) before(name string) error {
	if f.db.fatal.err() != nil {
		return fs.ErrClosed
	}
	if strings.HasPrefix(f.PathBase(name), markerPrefix) {
		if err := f.patiently(func() error { return syncDir(f.FS, f.PathDir(name)) }); err != nil {
			f.db.Fatalf("flushing the metadata's directory: %w", err)
		}
	}
	return nil
}

// patiently waits out a shortage of descriptors, because Pebble gives up for good if it cannot create a MANIFEST or its marker file.
func (f fencedFS) patiently(call func() error) error {
	const pause, tries = 20 * time.Millisecond, 500
	err := call()
	for try := 1; try < tries && isScarce(err) && f.db.halt.err() == nil; try++ {
		time.Sleep(pause)
		err = call()
	}
	return err
}

func (f fencedFS) Create(name string, category vfs.DiskWriteCategory) (file vfs.File, err error) {
	if err := f.before(name); err != nil {
		return nil, err
	}
	err = f.patiently(func() error {
		file, err = f.FS.Create(name, category)
		return err
	})
	f.db.track(f.PathBase(name), err == nil)
	return file, err
}

func (f fencedFS) Remove(name string) error {
	if err := f.before(name); err != nil {
		return err
	}
	f.db.track(f.PathBase(name), false)
	return f.FS.Remove(name)
}

func (f fencedFS) Rename(from, to string) error {
	if err := f.before(to); err != nil {
		return err
	}
	return f.FS.Rename(from, to)
}
