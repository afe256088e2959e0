package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

func TestSalvageSaysWhatHasComeBackAndFailsUnlessAllHas(t *testing.T) {
	s := newShell(t)
	s.ok("a\nb\n", "append", "my stream")
	s.ok("c\n", "append", "gone")
	s.ok("", "delete", "gone")
	s.fails("", "never writes to its source", "salvage", filepath.Join(s.dir, "new"))
	s.fails("", "DEST is a directory", "salvage", "--to-objects", "s3://other", "s3://bucket")
	check.OK(t, os.RemoveAll(filepath.Join(s.dir, "meta")))
	s.fails("", "salvage it to a new directory", "streams")

	to := newShell(t)
	s.matches(s.ok("", "salvage", to.dir), `\n"my stream": \[0, 2\) certain\nleft out 1 deleted stream\n.*was closed at .*\nmade .*, with 1 stream and 2 certain offsets\n$`)
	to.same(to.ok("", "read", "my stream"), "a\nb\n")
	s.fails("", "not empty", "salvage", to.dir)

	check.OK(t, os.RemoveAll(filepath.Join(s.dir, "logs")))
	var result salvaged
	check.OK(t, json.Unmarshal([]byte(s.fails("", "not all has come back", "salvage", newShell(t).dir, "--json")), &result))
	check.False(t, result.Whole)
	lost := result.Streams[0].Lost[0]
	check.True(t, lost.Start == 0 && lost.End == 2 && lost.Why != "")
}

func TestSalvageOfAnIndexedStreamLeavesNoDoubt(t *testing.T) {
	s := newShell(t)
	s.ok(`{"key":"a","value":"1"}`+"\n"+`{"key":"b","value":"2"}`, "append", "s", "--format", "jsonl", "--index-keys")
	s.ok("", "materialize")
	for range 2 { // with meta/, and then without
		to := newShell(t)
		s.matches(s.ok("", "salvage", to.dir), `s: \[0, 2\) certain\n`)
		to.same(to.ok("", "read", "s", "--key", "b"), "2\n")
		check.OK(t, os.RemoveAll(filepath.Join(s.dir, "meta")))
	}
}
