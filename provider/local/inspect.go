package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/headwater-log/headwater/outcome"
)

// The names of Pebble's files.
const (
	markerPrefix   = "marker."
	manifestMarker = "marker.manifest."
	formatMarker   = "marker.format-version."
	manifestPrefix = "MANIFEST-"
	tableSuffix    = ".sst"
)

func tableName(table pebble.SSTableInfo) string { return table.BackingSSTNum.String() + tableSuffix }

// markedManifest returns the file that "marker.manifest.<count>.<file>" names.
func markedManifest(marker string) string { return marker[strings.LastIndexByte(marker, '.')+1:] }

// inspection is a directory's metadata, opened for reading only.
//
// Opened for writing, Pebble takes a directory without its marker file for a new database, takes a MANIFEST up to its
// first bad record, and then deletes the tables that it does not know. An inspection finds all that out first. An
// older version of the metadata is not damage in itself, since a crash leaves one too: it is sound if the logs
// that it needs are all there, which the replay decides.
type inspection struct {
	db       *database       // nil in a store that has no metadata yet
	manifest string          // the path of the MANIFEST in use
	from     appliedPosition // where a replay begins
}

func inspect(ctx context.Context, d *directory) (*inspection, error) {
	names, err := d.list(metaDir)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	in := &inspection{}
	var hasFormat, hasTables bool
	for _, name := range names {
		if strings.HasPrefix(name, manifestMarker) {
			in.manifest = d.at(metaDir, markedManifest(name))
		}
		hasFormat = hasFormat || strings.HasPrefix(name, formatMarker)
		hasTables = hasTables || strings.HasSuffix(name, tableSuffix)
	}
	if in.manifest == "" || !hasFormat {
		// A crash while the store was being created leaves this too, but then nothing has been stored.
		used, err := d.used()
		switch {
		case err != nil:
			return nil, err
		case !used && !hasTables:
			return &inspection{}, nil
		case len(names) == 0:
			return nil, damaged(nil, "%s is missing or empty, and the store has been used", d.at(metaDir))
		case in.manifest == "":
			return nil, damaged(nil, "the empty file %s is missing", d.at(metaDir, manifestMarker+"*"))
		}
		return nil, damaged(nil, "the empty file %s is missing", d.at(metaDir, formatMarker+"*"))
	}
	if d.lacks(logsDir) {
		return nil, damaged(nil, "%s is missing", d.at(logsDir))
	}

	// Pebble's errors do not all say which file they are about, but it reads one at a time.
	noting := &notingFS{FS: d.fs}
	noting.last.Store(&in.manifest)
	quiet := newHalt(slog.New(slog.DiscardHandler))
	in.db, err = openDatabase(&directory{fs: noting, path: d.path}, quiet, true)
	if err != nil {
		return nil, unsound(err, *noting.last.Load())
	}
	err = in.checkTables(ctx, d)
	if err == nil {
		in.from, err = readAppliedPosition(in.db)
	}
	if err != nil {
		in.close()
		return nil, in.explain(err)
	}
	return in, nil
}

// checkTables makes sure that each table is there, whole, and can be opened. A table's other blocks are checked when they are read.
func (in *inspection) checkTables(ctx context.Context, d *directory) error {
	levels, err := in.db.SSTables()
	if isAbsent(err) {
		// Pebble gives the table's number only in its text. A MANIFEST that has lost its end lists tables that were merged since.
		number := cmp.Or(regexp.MustCompile(`\d{6,}`).FindString(err.Error()), "*")
		return damaged(nil, "%s is missing, or %s is cut short or damaged", d.at(metaDir, number+tableSuffix), in.manifest)
	}
	if err != nil {
		return unsound(err, in.manifest)
	}
	for _, table := range slices.Concat(levels...) {
		if err := ctx.Err(); err != nil {
			return outcome.Restate(err, outcome.KnownNotCommitted)
		}
		path := d.at(metaDir, tableName(table))
		info, err := d.fs.Stat(path)
		if err == nil && !table.Virtual && uint64(info.Size()) != table.Size {
			return damaged(nil, "%s has %d bytes, and should have %d", path, info.Size(), table.Size)
		}
		if err == nil {
			err = in.db.guard(func() error { return openTable(ctx, d.fs, path) })
		}
		if err != nil {
			return unsound(err, path)
		}
	}
	return nil
}

func openTable(ctx context.Context, fsys vfs.FS, path string) error {
	f, err := fsys.Open(path)
	if err != nil {
		return err
	}
	readable, err := sstable.NewSimpleReadable(f)
	if err != nil {
		return errors.Join(err, f.Close())
	}
	opts := pebble.DefaultOptions()
	table, err := sstable.NewReader(context.WithoutCancel(ctx), readable, opts.MakeReaderOptions())
	if err != nil {
		return errors.Join(err, readable.Close())
	}
	return table.Close()
}

// explain names the table of an error that Pebble met in reading one.
func (in *inspection) explain(err error) error {
	if info := pebble.ExtractDataCorruptionInfo(err); info != nil {
		return damaged(info.Details, "%s is damaged", info.Path)
	}
	return err
}

func (in *inspection) close() {
	if in.db != nil {
		_ = in.db.close() // it was only read
	}
}

// unsound classes a failure to read one of Pebble's files. It is damage, unless the system refused to read it.
func unsound(err error, path string) error {
	if isAbsent(err) {
		return damaged(nil, "%s is missing", path)
	}
	if _, refused := errors.AsType[syscall.Errno](err); refused {
		return failure(err, "reading "+path)
	}
	// Only the text is kept, so that the error has no second class.
	return damaged(fmt.Errorf("%.500s", err.Error()), "%s is cut short or damaged", path)
}

// notingFS remembers the last file that was opened.
type notingFS struct {
	vfs.FS
	last atomic.Pointer[string]
}

func (f *notingFS) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	f.last.Store(&name)
	return f.FS.Open(name, opts...)
}
