//go:build linux || darwin || freebsd

package main

import (
	"context"
	"fmt"
	"io"
	"iter"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/live"
	"github.com/headwater-log/headwater/stream"
)

func (s shell) checkReads(name string, cases map[string]string) {
	s.eachWay(func(s shell) {
		for flags, want := range cases {
			got := s.ok("", append([]string{"read", name}, strings.Fields(flags)...)...)
			check.Equal(s, strings.ReplaceAll(got, "\n", ""), want, flags)
		}
	})
}

// daily returns entries of January 2026, one a day from the first. Each has a key, a value and a span.
func daily(entries ...string) (lines string) {
	for i, e := range entries {
		lines += fmt.Sprintf(`{"key":"%c","value":"%c","span":%s,"time":"2026-01-%02dT00:00:00Z"}`+"\n", e[0], e[1], e[2:], i+1)
	}
	return lines
}

func TestReadSelectsEntriesAmongSpansAndAfterATrim(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	// The offsets are a 0, b 1, c 2 to 1001, d 1002, e 1003 to 1005, and f 1006.
	s.ok(daily("ka1", "kb1", "kc1000", "kd1", "ke3", "kf1"), "append", "s", "--format", "jsonl")
	s.ok("", "trim", "s", "--before", "1")
	s.checkReads("s", map[string]string{
		"--tail 0": "", "--tail 1": "f", "--tail 2": "ef", "--tail 4": "cdef", "--tail 5": "bcdef", "--tail 9223372036854775807": "bcdef",
		"--limit 0": "", "--limit 2": "bc", "--tail 4 --limit 2": "cd", "--from 500 --limit 1": "c", "--from 1002 --tail 9": "def",
		"--until 0": "", "--until 2": "b", "--until 3": "bc", "--until 9999": "bcdef", "--until 1004 --tail 2": "de", "--from 1003 --until 5": "",
		"--since 2026-01-04T00:00:00Z": "def", "--since 2001-01-01": "bcdef", "--since 2101-01-01": "", "--since 36500d --limit 1": "b",
		"--until 2026-01-04T00:00:00Z": "bc", "--until 2001-01-01": "", "--until 2101-01-01": "bcdef",
		"--since 2026-01-03T00:00:00Z --until 2026-01-05T00:00:01Z --tail 2": "de",
		"--follow --limit 2": "bc", "--follow --until 1007": "bcdef", "--follow --tail 1 --until 2026-01-06T00:00:01Z": "f",
	})
	for flags, want := range map[string]string{
		"--tail -1": "negative", "--limit -1": "negative", "--since 5": "--from takes an offset", "--until soon": "an offset or a time",
		"--from 1 --since 1h": "give one", "--from 0 --tail 1": "trimmed",
	} {
		s.fails("", want, append([]string{"read", "s"}, strings.Fields(flags)...)...)
	}
}

func TestReadSelectsEntriesOfACompactedViewThatBeginsBeforeTheCommittedOne(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.ok(daily("xa1", "yb1", "zc1", "zd1", "ze1", "zf1"), "append", "s", "--format", "jsonl", "--compact")
	host := s.hold()
	host.Retire()
	compacted := host.Stream("s", stream.Config{})
	check.Equal(t, check.Must(compacted.TrimCommitted(t.Context(), 6))(t), 6)
	host.MustClose()
	s.checkReads("s", map[string]string{
		"--tail 2": "", "--view compacted --tail 2": "bf", "--view compacted --tail 9": "abf", "--view compacted --until 5 --tail 1": "b",
		"--view compacted --since 2026-01-02T00:00:00Z": "bf", "--view compacted --until 2026-01-03T00:00:00Z --tail 1": "b",
	})
}

// growing is a store whose stream gains an entry just before each scan.
type growing struct {
	live.Store
	grow func()
}

func (g growing) Scan(ctx context.Context, s live.Ref, req stream.ScanRequest) iter.Seq2[stream.Entry, error] {
	g.grow()
	return g.Store.Scan(ctx, s, req)
}

func TestTailPrintsNoMoreThanItsNumberOfAStreamThatGrows(t *testing.T) {
	t.Parallel()
	host := newShell(t).hold()
	s := host.Stream("s", stream.Config{})
	s.Add("a", "b", "c")
	var out strings.Builder
	a := &app{stdout: &out, stderr: io.Discard}
	flags := a.readCommand().Flags()
	check.OK(t, flags.Set("tail", "2"))
	r := check.Must((&readFlags{format: formatLines, view: stream.Committed, tail: 2}).reader(flags, time.Now()))(t)
	r.app, r.stream = a, live.Named("s")
	check.OK(t, r.catchUp(t.Context(), growing{direct(host.Store), func() { s.Add("late") }}))
	check.Equal(t, out.String(), "b\nc\n")
}

func TestAFollowerEndsAtItsBound(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.ok("", "append", "s")
	s.eachWay(func(s shell) {
		s.ok("old\n", "append", "s")
		soon := time.Now().Add(200 * time.Millisecond).Format(time.RFC3339Nano)
		s.same(s.ok("", "read", "s", "--follow", "--tail", "0", "--until", soon), "")

		limited := s.start("read", "s", "--follow", "--tail", "1", "--limit", "2")
		limited.expect("^old$")
		timed := s.start("read", "s", "--follow", "--since", "2101-01-01", "--until", "2103-01-01")
		s.ok("new\nnewer\n", "append", "s")
		limited.expect("^new$")
		limited.ends(0)
		s.ok(`{"value":"within","time":"2102-01-01T00:00:00Z"}`+"\n"+`{"value":"past","time":"2104-01-01T00:00:00Z"}`, "append", "s", "--format", "jsonl")
		timed.expect("^within$")
		timed.ends(0)
		s.ok("", "delete", "s")
	})
}
