package local_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

var three = []string{"the first value", "the second value", "the third value"}

// written returns a directory that holds three entries, as a clean close or a kill -9 leaves it, and its ledger's name.
func written(t *testing.T, clean bool) (dir, ledger string) {
	live := t.TempDir()
	store := openDir(t, live)
	add(t, store, "s", three...)
	if clean {
		check.OK(t, store.Close(t.Context()))
	}
	dir = copyOf(t, live)
	for path, data := range files(t, dir) {
		if strings.Contains(data, three[0]) {
			ledger, _ = filepath.Rel(dir, path)
		}
	}
	return dir, ledger
}

func copyOf(t *testing.T, dir string) string {
	to := t.TempDir()
	check.OK(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

func rewrite(t *testing.T, path string, change func([]byte) []byte) {
	data, err := os.ReadFile(path)
	check.OK(t, err)
	check.OK(t, os.WriteFile(path, change(data), 0o600))
}

func TestAFlippedByteInAnEntryIsReportedWithItsStreamAndRange(t *testing.T) {
	for _, clean := range []bool{true, false} {
		for i, value := range three { // the last too, which must not pass for a torn tail
			dir, ledger := written(t, clean)
			rewrite(t, filepath.Join(dir, ledger), func(data []byte) []byte {
				data[bytes.Index(data, []byte(value))+5] ^= 1
				return data
			})
			store := openDir(t, dir)
			got, err := values(t.Context(), store, "s")
			found := check.Refused(t, err, outcome.Damaged)
			if d := found.Damage; !slices.Equal(got, three[:i]) || found.Stream != "s" || d.Start != int64(i) || d.End != int64(i+1) {
				t.Fatalf("read %q, then %v", got, err)
			}
			s, err := store.Open(t.Context(), "s")
			check.OK(t, err)
			if res, err := s.Append(t.Context(), stream.Entry{}); err != nil || res.Range.Start != 3 {
				t.Fatalf("the next append got %v, %v", res.Range, err)
			}
		}
	}
}

func TestNoFlippedByteInALedgerIsSilent(t *testing.T) {
	t.Parallel()
	original, ledger := written(t, false)
	data, err := os.ReadFile(filepath.Join(original, ledger))
	check.OK(t, err)
	ends := map[string]int{}
	for pos, used := 0, len(bytes.TrimRight(data, "\x00")); pos < used; pos += 5 * min(check.Stride, 3) {
		dir := copyOf(t, original)
		rewrite(t, filepath.Join(dir, ledger), func(data []byte) []byte {
			data[pos] ^= 0x20
			return data
		})
		var got []string
		store, err := headwater.Open(t.Context(), dir, manual())
		end := "open refuses"
		if err == nil {
			got, err = values(t.Context(), store, "s")
			if err != nil {
				end = "a read reports it"
			}
			check.OK(t, store.Close(t.Context()))
		}
		if err == nil && slices.Equal(got, three) { // a frame's own directory, or the last mark
			end = "harmless"
		} else if found := check.Refused(t, err, outcome.Damaged); found.Stream == "" || found.Damage == nil {
			t.Fatalf("byte %d: %v does not say where", pos, err)
		}
		ends[end]++
		check.OK(t, os.RemoveAll(dir))
	}
	t.Log(ends)
	if len(ends) != 3 {
		t.Fatal("not every kind of byte was flipped")
	}
}

func TestALogThatWasCutOrRemovedIsNotATornTail(t *testing.T) {
	original, ledger := written(t, false)
	for name, harm := range map[string]func(dir string){
		"removed": func(dir string) { check.OK(t, os.Remove(filepath.Join(dir, ledger))) },
		"emptied": func(dir string) { check.OK(t, os.Truncate(filepath.Join(dir, ledger), 0)) },
		"cut": func(dir string) {
			rewrite(t, filepath.Join(dir, ledger), func(data []byte) []byte { return data[:bytes.Index(data, []byte(three[1]))] })
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyOf(t, original)
			harm(dir)
			for range 2 { // refusing changes nothing
				check.Refused(t, check.ErrOf(headwater.Open(t.Context(), dir, manual())), outcome.Damaged)
			}
		})
	}
}

func TestDamagedMetadataLeavesTheHostAlive(t *testing.T) {
	dir, _ := written(t, true)
	tables, err := filepath.Glob(filepath.Join(dir, "meta", "*.sst"))
	check.OK(t, err)
	for _, table := range tables {
		rewrite(t, table, func(data []byte) []byte {
			data[20] ^= 1
			return data
		})
	}
	store, err := headwater.Open(t.Context(), dir, manual())
	if err == nil {
		_, err = values(t.Context(), store, "s")
		_ = store.Close(t.Context())
	}
	check.Refused(t, err, outcome.Damaged)
	if len(tables) == 0 {
		t.Fatal("there was no table to damage")
	}
}
