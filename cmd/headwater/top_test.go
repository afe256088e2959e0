package main

import (
	"encoding/json"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

func TestTopAndDoctorShowARunningStoresStages(t *testing.T) {
	s := newShell(t)
	store, err := headwater.Open(t.Context(), s.dir, headwater.Options{})
	check.OK(t, err)
	defer func() { check.OK(t, store.Close(t.Context())) }()
	hostile, err := store.Create(t.Context(), "a\x1b[2Jb", stream.Config{Retention: stream.Retention{Age: 1}})
	check.OK(t, err)
	cursor, err := consume.Open(t.Context(), hostile, "c\td", consume.CursorOptions{})
	check.OK(t, err)
	defer cursor.Close()
	check.OK(t, check.ErrOf(hostile.Append(t.Context(), storetest.Texts("ab", "cd", "ef")...)))
	server := httptest.NewServer(store.Handler())
	defer server.Close()
	command := func(args ...string) string {
		t.Helper()
		var out strings.Builder
		if code := run(t.Context(), args, nil, &out, &out); code != 0 {
			t.Fatalf("%q: status %d, %s", args, code, &out)
		}
		return out.String()
	}

	frames := command("top", server.URL, "--count", "2", "--interval", "100ms")
	check.Equal(t, strings.Count(frames, "is healthy"), 2)
	for _, text := range []string{frames, command("doctor", server.URL)} {
		s.matches(text, `\n  wal +[\d.]+ +- +\d+ B +[\d.]+[µm]?s +[\d.]+[µm]?s +\d+%`)
		s.matches(text, `\n  commit .* in the wal's flush\n`)
		s.matches(text, `slowest stage: +(wal|admit), with \d+%`)
		s.matches(text, `not materialized: +3 offsets, 6 B`)
		s.matches(text, `\n\d +cursor "c\\td" +stream "a\\x1b\[2Jb"\n`)
		s.matches(text, `1. notice: trim_held`) // which only a full diagnosis finds
		check.Equal(t, strings.Contains(text, "\x1b"), false)
	}

	lines := strings.Split(strings.TrimSpace(command("top", server.URL, "--count", "2", "--interval", "100ms", "--json")), "\n")
	check.Equal(t, len(lines), 2)
	for _, text := range append(lines, command("doctor", server.URL, "--json")) {
		var r diagnosis.Report
		check.OK(t, json.Unmarshal([]byte(text), &r))
		check.True(t, r.Activity.Of(diagnosis.WAL).P99 > 0 && r.Activity.Slowest != 0)
	}
}

func TestTopAndDoctorReachServeByItsDirectoryAndByEachURL(t *testing.T) {
	s := newShell(t)
	at, stop := s.serve(2, "--kafka", "127.0.0.1:0", "--http", "127.0.0.1:0")
	defer stop()
	outputs := []string{s.ok("", "top", "--count", "1"), s.ok("", "doctor")}
	for _, path := range []string{"", "/diagnosis", "/health"} {
		var out strings.Builder
		check.Equal(t, run(t.Context(), []string{"top", "--count", "1", "http://" + at["http"] + path}, nil, &out, &out), 0)
		outputs = append(outputs, out.String())
	}
	for _, text := range outputs {
		s.matches(text, `(?s)\nLAST \d+s .*\n  wal .*not materialized: `)
	}
}

func TestAStoreThatIsNotRunningHasNoRates(t *testing.T) {
	s := newShell(t)
	s.fails("", "not found", "top")
	s.ok("a\n", "append", "s")
	s.fails("", "nothing to watch", "top")
	s.fails("", "at least 100ms", "top", "--interval", "0")
	s.matches(s.ok("", "doctor"), `not running, so it has no rates`)
	check.Equal(t, strings.Contains(s.ok("", "doctor", "--json"), "activity"), false)
}

func TestTopGoesOnWhileTheMetadataHangs(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		s.Add("a")
		n.Always(storetest.Op(provider.MetaGet, provider.MetaScan, provider.MetaCommit), faults.Fault{Delay: time.Hour})
		_, _ = s.Append(w.Within(time.Second), storetest.Texts("b")...)
		var out strings.Builder
		start := time.Now()
		check.OK(w, (&top{app: &app{stdout: &out}, interval: time.Second, count: 4}).watch(w.Context(), ownStore{n.Store}))
		check.Equal(w, time.Since(start), firstSurveyWait+3*time.Second)
		sh := shell{T: t}
		sh.matches(out.String(), `is degraded(?s:.*)\n> commit .* 6s +100% #{10}\n(?s:.*)limiting stage: +commit\n(?s:.*)slow_metadata(?s:.*)still being read`)
		n.Inject(nil)
		synctest.Wait()
	})
}

func TestARedrawFitsTheScreen(t *testing.T) {
	check.Equal(t, redraw("a\nb\nc\nd\ne\n", 4, false), "\x1b[H\x1b[?7la\x1b[K\nb\x1b[K\n(3 more lines: doctor shows all)\x1b[K\n\x1b[J\x1b[?7h")
	check.Equal(t, wrapLines("   advice:   one two three\nnext\n", 22), "   advice:   one two \n             three\nnext\n")
}
