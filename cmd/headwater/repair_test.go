package main

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/control"
	"github.com/headwater-log/headwater/internal/check"
)

// contents returns every file beneath a directory, by path.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	check.OK(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = string(check.Must(os.ReadFile(path))(t))
		}
		return err
	}))
	return files
}

func TestRepairRestoresWhatABackupHasAndLosesTheRestOnlyWhenTold(t *testing.T) {
	for name, held := range map[string]bool{"closed": false, "through its holder": true} {
		t.Run(name, func(t *testing.T) {
			s, backup := newShell(t), newShell(t)
			s.ok("first\n", "append", "s")
			s.ok("precious 1\n", "append", "s")
			s.ok("", "backup", backup.dir)
			s.ok("precious 2\n", "append", "s")
			s.ok("last\n", "append", "s")
			s.same(s.ok("", "repair", "s"), "no damage was found\n")
			backup.ok("an other 2\n", "append", "s")
			for path, data := range contents(t, filepath.Join(s.dir, "logs")) {
				check.OK(t, os.WriteFile(path, bytes.ReplaceAll([]byte(data), []byte("precious"), []byte("previous")), 0o600))
			}
			if held {
				store := check.Must(headwater.Open(t.Context(), s.dir, existing()))(t)
				defer func() { check.OK(t, store.Close(t.Context())) }()
				check.OK(t, control.Serve(store, control.Options{}))
			}

			s.matches(s.fails("", "nothing was changed", "repair", "s"), `(?s)^offsets \[1, 2\) are damaged, in ledger-.*--from BACKUP.*--declare-lost 1:3,`)
			s.fails("", "START:END", "repair", "s", "--declare-lost", "2")
			s.fails("", "no offset in [0, 1) is damaged", "repair", "s", "--declare-lost", "0:1")
			s.fails("", "opening the backup", "repair", "s", "--from", filepath.Join(t.TempDir(), "absent"))
			stranger := newShell(t)
			stranger.ok("first\nprecious 1\n", "append", "s")
			s.fails("", "the backup has no stream with ID", "repair", "s", "--from", stranger.dir)

			before := contents(t, backup.dir)
			s.matches(s.fails("", "still cannot be read", "repair", "s", "--from", backup.dir),
				`^restored offsets \[1, 2\) from the backup\nthe backup's entries at offsets \[2, 3\) do not match`)
			check.True(t, maps.Equal(contents(t, backup.dir), before))
			s.same(s.fails("", "damaged", "read", "s"), "first\nprecious 1\n")

			s.same(s.ok("", "repair", "s", "--declare-lost", "0:4"), "declared offsets [2, 3) lost\n")
			s.same(s.ok("", "read", "s"), "first\nprecious 1\nlast\n")
			s.matches(s.ok("", "stat", "s"), `\nlost +\[2, 3\), declared at 2`)
			s.matches(s.ok("", "verify"), ": 0 damaged")
		})
	}
}

func TestARepairEndsTheDamageForEveryCommand(t *testing.T) {
	for name, want := range map[string]string{"--declare-lost": "first\nlast\n", "--from": "first\nprecious\nlast\n"} {
		t.Run(name, func(t *testing.T) {
			s, earlier, later := newShell(t), newShell(t), newShell(t)
			for _, line := range []string{"first\n", "precious\n", "last\n"} {
				s.ok(line, "append", "s")
			}
			s.ok("", "backup", earlier.dir)
			for path, data := range contents(t, filepath.Join(s.dir, "logs")) {
				if strings.Contains(data, "precious") {
					check.OK(t, os.Remove(path))
				}
			}
			s.fails("", "damaged", "materialize")
			s.matches(s.ok("", "gc", "--no-grace"), "needed and missing: 1 ")
			s.matches(doctor(t, 1, s.dir), `damage, stream s, root ledger-`)
			s.fails("", "run repair", "backup", t.TempDir())

			s.ok("", "repair", "s", name, map[string]string{"--declare-lost": "0:3", "--from": earlier.dir}[name])
			s.matches(doctor(t, 0, s.dir), "is healthy")
			check.False(t, strings.Contains(s.ok("", "gc", "--erase"), "missing"))
			s.ok("", "backup", later.dir)
			s.same(later.ok("", "read", "s"), want)
			s.matches(later.ok("", "verify"), ": 0 damaged")
		})
	}
}
