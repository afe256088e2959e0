package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

func doctor(t *testing.T, wantCode int, args ...string) string {
	t.Helper()
	var out strings.Builder
	if code := run(t.Context(), append([]string{"doctor"}, args...), nil, &out, &out); code != wantCode {
		t.Fatalf("%q: status %d, %s", args, code, &out)
	}
	return out.String()
}

func TestDoctorNamesAMissingObjectUntilItIsPutBack(t *testing.T) {
	s := newShell(t)
	s.ok("a\nb\n", "append", "s")
	s.ok("", "materialize")
	s.ok("", "gc", "--no-grace")
	object := check.Must(filepath.Glob(filepath.Join(s.dir, "objects", "*", "*+object-*")))(t)[0]
	aside := filepath.Join(t.TempDir(), "aside")
	check.OK(t, os.Rename(object, aside))
	s.matches(doctor(t, 1, s.dir), `damage, stream s, root object-\w+\n +evidence: offsets \[0, 2\): .*`+regexp.QuoteMeta(filepath.Base(object))+" is missing")
	s.matches(s.ok("", "gc"), "needed and missing: 1 object or ledger")
	s.fails("", "is no backup", "backup", t.TempDir())
	check.OK(t, os.Rename(aside, object))
	s.matches(doctor(t, 0, s.dir), "is healthy")
}

func TestDoctorOnADirectoryAndOnAURL(t *testing.T) {
	s := newShell(t)
	s.matches(doctor(t, 1, s.dir), "not found")
	s.matches(doctor(t, 1), "name one store")
	s.ok("a\nb\n", "append", "s")
	s.matches(s.ok("", "doctor"), `^store \w{16} is healthy .*\nnothing is holding it back\n$`)
	s.matches(doctor(t, 0, s.dir, "--limits"), `Append.BufferBytes +128.0 MiB\n(?s:.*)GC.Grace +1m0s\n`)

	store, err := headwater.Open(t.Context(), s.dir, headwater.Options{})
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(err)
	held, err := store.Create(t.Context(), "two\nlines", stream.Config{Retention: stream.Retention{Age: 1}})
	must(err)
	must(held.Hold(t.Context(), "billing", 0))
	_, err = held.Append(t.Context(), stream.Entry{})
	must(err)
	_, err = held.NewWriter(t.Context(), wal.WriterOptions{})
	must(err)
	_, _ = held.Append(t.Context(), stream.Entry{})
	server := httptest.NewServer(store.Handler())
	defer server.Close()
	s.matches(doctor(t, 1, server.URL), `is degraded.*\n\n1. warning: fenced_writer, stream "two\\nlines"\n +evidence: .+\n +advice: .+\n\n2. notice: trim_held`)
	must(store.Close(t.Context()))
	s.matches(doctor(t, 1, server.URL+"/health"), "is down")

	var r diagnosis.Report
	must(json.Unmarshal([]byte(doctor(t, 0, s.dir, "--json")), &r))
	if len(r.Findings) != 1 || r.Findings[0].Hold != "billing" {
		t.Fatalf("%+v", r.Findings)
	}
}

func TestDoctorRefusesWhatIsNotAReport(t *testing.T) {
	for _, body := range []string{"", "<html>", "{}", `{"health":"healthy","findings":[{"bottleneck":"gremlins"}]}`} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }))
		out := doctor(t, 1, strings.Replace(server.URL, "//", "//me:HUSH@", 1)+"?token=HUSH")
		server.Close()
		if !strings.Contains(out, "not with a store's report") || strings.Contains(out, "HUSH") {
			t.Errorf("%q: %s", body, out)
		}
	}
}
