package salvage_test

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/salvage"
	"github.com/headwater-log/headwater/stream"
)

var span = storetest.Span

// small makes a store's files quick to write and to copy.
func small(o *headwater.Options) { o.Append.LedgerBytes, o.Append.Linger = 64<<10, time.Millisecond }

// hashTree returns every name beneath a directory, with a hash of each file's bytes.
func hashTree(dir string) (map[string][sha256.Size]byte, error) {
	hashes := map[string][sha256.Size]byte{}
	return hashes, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && entry.Type().IsRegular() && entry.Name() != "RESERVE" { // which is large, and holds nothing
			data, err = os.ReadFile(filepath.Join(dir, name))
		}
		hashes[name] = sha256.Sum256(data)
		return err
	})
}

// crashed returns a copy of an open store, as a kill would leave it.
func crashed(t testing.TB, dir string) string {
	to := t.TempDir()
	for {
		before, errBefore := hashTree(dir)
		check.OK(t, os.RemoveAll(to))
		errCopy := os.CopyFS(to, os.DirFS(dir))
		after, errAfter := hashTree(dir)
		err := errors.Join(errBefore, errCopy, errAfter)
		if err == nil && maps.Equal(before, after) {
			return to
		}
		if !errors.Is(err, fs.ErrNotExist) {
			check.OK(t, err)
		}
	}
}

// remove removes what some patterns match in a directory. Each must match something.
func remove(t testing.TB, dir string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		paths := check.Must(filepath.Glob(filepath.Join(dir, pattern)))(t)
		check.True(t, len(paths) > 0, pattern)
		for _, path := range paths {
			check.OK(t, os.RemoveAll(path))
		}
	}
}

const snapshots = "objects/*/headwater.catalog*"

// rescue salvages a source, which must stay as it is, and opens the new store, which must be sound.
func rescue(t testing.TB, from salvage.Source, opts salvage.Options) (*storetest.Node, salvage.Report) {
	t.Helper()
	var before map[string][sha256.Size]byte
	if from.Dir != "" {
		before = check.Must(hashTree(from.Dir))(t)
	}
	w := &storetest.World{TB: t, Set: memory.New()}
	report := check.Must(salvage.Into(t.Context(), from, w.Set, opts))(t)
	if from.Dir != "" {
		check.True(t, maps.Equal(check.Must(hashTree(from.Dir))(t), before), "the source is unchanged")
	}
	n := w.Open(small)
	check.OK(t, check.ErrOf(n.Verify(t.Context(), read.VerifyOptions{})))
	return n, report
}

func rescueDir(t testing.TB, dir string) (*storetest.Node, salvage.Report) {
	t.Helper()
	return rescue(t, salvage.Source{Dir: dir}, salvage.Options{})
}

func names(report salvage.Report) (names []string) {
	for _, s := range report.Streams {
		names = append(names, s.Name)
	}
	return names
}

func ranges(gaps []salvage.Gap) (ranges []stream.Range) {
	for _, gap := range gaps {
		ranges = append(ranges, gap.Range)
	}
	return ranges
}

func open(n *storetest.Node, name string) *storetest.Handle {
	n.World.Helper()
	return &storetest.Handle{Stream: check.Must(n.Open(n.World.Context(), name))(n.World), World: n.World}
}
