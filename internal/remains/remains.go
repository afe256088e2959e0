// Package remains finds a marker in stored bytes, for tests of erasing. It does not go by the
// catalog, or by a file's name or structure, so it also finds what nothing refers to any more.
package remains

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/klauspost/compress/zstd"

	"github.com/headwater-log/headwater/internal/check"
)

// InBytes reports whether some bytes hold a marker, as it is or in any Zstandard frame among them.
func InBytes(t testing.TB, data []byte, marker string) bool {
	const frameMagic = "\x28\xb5\x2f\xfd"
	if bytes.Contains(data, []byte(marker)) {
		return true
	}
	decoder := check.Must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)))(t)
	defer decoder.Close()
	for at := bytes.Index(data, []byte(frameMagic)); at >= 0; at = bytes.Index(data, []byte(frameMagic)) {
		// The decoder fails at whatever follows the frame, and returns what it has until there.
		plain, _ := decoder.DecodeAll(data[at:], nil)
		if bytes.Contains(plain, []byte(marker)) {
			return true
		}
		data = data[at+len(frameMagic):]
	}
	return false
}

// InDir returns the files beneath a directory that hold a marker in their names, their bytes, or the blocks of a Pebble table.
func InDir(t testing.TB, dir, marker string) []string { return InFS(t, vfs.Default, dir, marker) }

// InFS is [InDir] on any file system. It passes over a file that a running store removes meanwhile.
func InFS(t testing.TB, fsys vfs.FS, dir, marker string) (paths []string) {
	for _, name := range check.Must(fsys.List(dir))(t) {
		path := fsys.PathJoin(dir, name)
		f, err := fsys.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		check.OK(t, err)
		if check.Must(f.Stat())(t).IsDir() {
			check.OK(t, f.Close())
			paths = append(paths, InFS(t, fsys, path, marker)...)
			continue
		}
		data, err := io.ReadAll(f)
		check.OK(t, errors.Join(err, f.Close()))
		if strings.HasSuffix(name, ".sst") {
			data = append(data, table(t, data)...)
		}
		if strings.Contains(name, marker) || InBytes(t, data, marker) {
			paths = append(paths, path)
		}
	}
	return paths
}

// table returns every key and value of a Pebble table, those of its tombstones and old versions too.
func table(t testing.TB, data []byte) (text []byte) {
	reader := check.Must(sstable.NewMemReader(data, pebble.DefaultOptions().MakeReaderOptions()))(t)
	points := check.Must(reader.NewIter(sstable.NoTransforms, nil, nil, sstable.AssertNoBlobHandles))(t)
	for kv := points.First(); kv != nil; kv = points.Next() {
		value, _, err := kv.Value(nil)
		check.OK(t, err)
		text = append(append(text, kv.K.UserKey...), value...)
	}
	check.OK(t, points.Close())
	ranges := check.Must(reader.NewRawRangeDelIter(t.Context(), sstable.NoFragmentTransforms, sstable.NoReadEnv))(t)
	if ranges != nil {
		for span := check.Must(ranges.First())(t); span != nil; span = check.Must(ranges.Next())(t) {
			text = append(append(text, span.Start...), span.End...)
		}
		ranges.Close()
	}
	check.OK(t, reader.Close())
	return text
}
