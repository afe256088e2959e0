//go:build linux || darwin || freebsd

package main

import (
	"context"
	"io"
	"iter"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
)

func TestReadByKeyAndInReverseTakeTheOtherFlags(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	// The offsets are a 0, b 1, c 2 to 1001, d 1002, e 1003 to 1005, f 1006, g 1007 and h 1008.
	const odd = `{"key":"","value":"g","time":"2026-02-01T00:00:00Z"}` + "\n" + `{"value":"h","time":"2026-02-02T00:00:00Z"}`
	s.ok(daily("xa1", "yb1", "xc1000", "yd1", "xe3", "xf1")+odd, "append", "s", "--format", "jsonl", "--index-keys", "--compact")
	s.ok("", "materialize")
	s.checkReads("s", map[string]string{
		"--key x": "acef", "--key=": "g", "--key z": "", "--key \xff": "", "--key x --limit 2": "ac", "--key x --from 500 --until 1004": "ce",
		"--key y --tail 1": "d", "--key x --tail 3 --limit 2": "ce", "--key x --tail 0": "", "--key= --tail 5": "g", "--key y --view compacted": "d",
		"--key x --since 2026-01-02T00:00:00Z --until 2026-01-06T00:00:00Z": "ce", "--key y --follow --until 1009": "bd",
		"--reverse": "hgfedcba", "--reverse --limit 2": "hg", "--reverse --tail 3 --limit 2": "hg", "--reverse --until 0": "",
		"--reverse --from 500 --until 1004": "edc", "--reverse --view compacted": "hgfd", "--reverse --since 2101-01-01": "",
		"--reverse --since 2026-01-02T00:00:00Z --until 2026-01-05T00:00:00Z": "dcb", "--reverse --key x --format raw": "feca",
		"--reverse --key x --until 1006 --tail 2": "ec", "--reverse --key y --limit 1": "d",
	})
	s.matches(s.ok("", "read", "s", "--key", "x", "--reverse", "--limit", "1", "--format", "jsonl"), `^\{"offset":1006,.*"key":"x","value":"f".*\}\n$`)
	s.fails("", "cannot --follow", "read", "s", "--reverse", "--follow")
	s.ok("", "trim", "s", "--before", "1006")
	s.same(s.fails("", "trimmed", "read", "s", "--reverse", "--from", "0"), "h\ng\nf\n")
}

func TestIndexKeysChangesNothingElseAndStaysOn(t *testing.T) {
	t.Parallel()
	newShell(t).eachWay(func(s shell) {
		s.ok(daily("xa1", "yb1"), "append", "s", "--format", "jsonl", "--compact", "--retain-bytes", "4096", "--profile", "ledger-only")
		s.fails("", "other settings", "append", "s", "--index-keys", "--retain-bytes", "1")
		s.fails("", "append --index-keys", "read", "s", "--key", "x")
		before := s.ok("", "stat", "s", "--json")

		s.ok("", "append", "s", "--index-keys")
		s.same(s.ok("", "read", "s", "--key", "x"), "a\n")
		s.ok(daily("xc1"), "append", "s", "--format", "jsonl", "--compact")
		s.ok("", "materialize")
		s.same(s.ok("", "read", "s", "--key", "x"), "a\nc\n")
		for _, report := range []string{before, s.ok("", "stat", "s", "--json")} {
			s.matches(report, `(?s)"profile": "ledger-only".*"compaction": true.*"retain_bytes": 4096`)
		}
		s.matches(s.ok("", "stat", "s"), `\nkey index +stored to 3\n`)
		s.matches(s.ok("", "streams", "--json"), `"index_keys": true,\s+"indexed": 3,`)
		s.ok("", "append", "t")
		s.matches(s.ok("", "streams"), `INDEXED\ns .* 3\nt .* -\n$`)

		s.fails("", "inside its entries", "append", "kafka/topics/t", "--index-keys")
		s.ok("", "delete", "s")
		s.ok("", "delete", "t")
	})
}

func TestAFollowerOfAKeyPrintsOnlyItsEntries(t *testing.T) {
	t.Parallel()
	newShell(t).eachWay(func(s shell) {
		s.ok(daily("xa1", "xb1", "yc1"), "append", "s", "--format", "jsonl", "--index-keys")
		follower := s.start("read", "s", "--key", "x", "--follow", "--tail", "1", "--limit", "2")
		follower.expect("^b$")
		s.ok(daily("yd1", "xe1"), "append", "s", "--format", "jsonl")
		follower.expect("^e$")
		follower.ends(0)
		s.ok("", "delete", "s")
	})
}

func readerOf(name string, out io.Writer) *reader {
	return &reader{
		app: &app{stdout: out, stderr: io.Discard}, format: formatLines, stream: live.Named(name), left: 100,
		wanted: live.Selection{Bounds: live.Bounds{From: stream.Oldest, Until: live.NoEnd}},
	}
}

func TestAFollowerOfAKeyOutlastsATrimOfWhatItHasPassed(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		host := w.Open()
		s := host.Stream("s", stream.Config{IndexKeys: true})
		var out strings.Builder
		r := readerOf("s", &out)
		r.follow, r.wanted.Key = true, []byte("x")
		s.Set("x=1", "y=2", "y=3")
		check.OK(w, r.catchUp(w.Context(), direct(host.Store)))
		s.MustTrim(3)
		s.Set("x=4")
		check.OK(w, r.catchUp(w.Context(), direct(host.Store)))
		check.Equal(w, out.String(), "1\n4\n")
	})
}

// leaving is a holder that exits after the first entry of a scan.
type leaving struct{ live.Store }

func (l leaving) Scan(ctx context.Context, s live.Ref, req stream.ScanRequest) iter.Seq2[stream.Entry, error] {
	return func(yield func(stream.Entry, error) bool) {
		for entry, err := range l.Store.Scan(ctx, s, req) {
			if yield(entry, err) {
				yield(stream.Entry{}, live.ErrGone)
			}
			return
		}
	}
}

func TestAReverseReadGoesOnWhereItsHolderLeftIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		host := w.Open()
		host.Stream("s", stream.Config{}).Add("a", "b", "c")
		var out strings.Builder
		r := readerOf("s", &out)
		r.reverse = true
		for range 3 {
			check.True(w, r.catchUp(w.Context(), leaving{direct(host.Store)}) != nil)
		}
		check.OK(w, r.catchUp(w.Context(), direct(host.Store)))
		check.Equal(w, out.String(), "c\nb\na\n")
	})
}
