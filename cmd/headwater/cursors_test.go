package main

import (
	"errors"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/stream"
)

func TestCursorsAreListedResetAndDeleted(t *testing.T) {
	s := newShell(t)
	s.ok("a\nb\nc\nd\n", "append", "s")
	s.same(s.ok("", "cursors", "list", "s", "--json"), "[]\n")
	err := (&app{dir: s.dir}).withStream(t.Context(), "s", func(found *headwater.Stream) error {
		c, err := consume.Open(t.Context(), found, "my\tcursor", consume.CursorOptions{})
		if err != nil {
			return err
		}
		return errors.Join(c.AckBefore(t.Context(), 1), c.Ack(t.Context(), stream.Range{Start: 2, End: 3}))
	})
	if err != nil {
		t.Fatal(err)
	}
	s.matches(s.ok("", "cursors", "list", "s"), `\n"my\\tcursor" +1 +2 +1 +true\n$`)
	s.fails("", "held", "trim", "s", "--before", "3")
	for to, want := range map[string]string{"oldest": "1", "newest": "4", "2": "2", "2001-01-01T00:00:00Z": "1", "2101-01-01T00:00:00+01:00": "4"} {
		s.matches(s.ok("", "cursors", "reset", "s", "my\tcursor", "--to", to), "is at offset "+want+"\n")
		s.matches(s.ok("", "cursors", "list", "s", "--json"), `"watermark": `+want)
	}
	for to, want := range map[string]string{"": "--to takes", "-1": "--to takes", "0": "trimmed", "5": "out of range"} {
		s.fails("", want, "cursors", "reset", "s", "my\tcursor", "--to="+to)
	}
	s.ok("", "cursors", "delete", "s", "my\tcursor")
	s.fails("", "not found", "cursors", "delete", "s", "my\tcursor")
}
