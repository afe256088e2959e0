package main

import (
	"path/filepath"
	"testing"
)

func TestBackupsAreAddedListedPrunedAndRestored(t *testing.T) {
	s := newShell(t)
	s.ok("a\n", "append", "s")
	s.eachWay(func(s shell) {
		place, before := filepath.Join(s.TempDir(), "backups"), s.ok("", "read", "s")
		s.matches(s.ok("", "backup", "--to", place), `^made backup 1 of \S+Z: 1 stream, \d+ B; copied [1-9]\d* B\n$`)
		s.matches(s.ok("", "backup", "--to", place, "--recheck"), `^made backup 2 .* copied 0 B\n$`)
		s.ok("b\n", "append", "s")
		s.matches(s.ok("", "backup", "--to", place, "--keep", "2"), `^made backup 3 .*\npruned 1 backup, \d+ B\n$`)
		s.matches(s.bare("backups", place), `^BACKUP +TIME +STREAMS +SIZE\n2 .*\n3 .*\n$`)

		newest, older := newShell(s.T), newShell(s.T)
		newest.matches(newest.ok("", "restore", "--from", place), `^restored backup 3 of `)
		newest.same(newest.ok("", "read", "s"), before+"b\n")
		older.matches(older.ok("", "restore", "--from", place, "--backup", "2", "--json"), `"number": 2`)
		older.same(older.ok("", "read", "s"), before)
		older.fails("", "a restore replaces nothing", "restore", "--from", place)
		older.fails("", "holds the backups of store", "backup", "--to", place)
	})
}

func TestMistakesWithBackupsAreRefused(t *testing.T) {
	s, place := newShell(t), t.TempDir()
	s.fails("", "holds no backups", "restore", "--from", place)
	s.fails("", "no store", "backup", "--to", place)
	s.ok("a\n", "append", "s")
	s.fails("", "--keep takes 1 or more", "backup", "--to", place, "--keep", "0")
	s.fails("", "go with --to", "backup", place, "--keep", "1")
	s.fails("", "accepts 0 arg", "backup", place, "--to", place)
	s.fails("", "--to takes a directory", "backup", "--to", "")
	s.fails("", "--to takes s3://", "backup", "--to", "nonsense://name")
	s.fails("", "inside its own store", "backup", "--to", filepath.Join(s.dir, "backups"))
	s.fails("", "is not empty", "backup", "--to", filepath.Dir(s.dir))
}
