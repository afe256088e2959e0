package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/stream"
)

// shell runs commands on one store.
type shell struct {
	*testing.T
	dir string
}

func newShell(t *testing.T) shell { return shell{t, filepath.Join(t.TempDir(), "store")} }

func (s shell) run(input string, args ...string) (stdout, stderr string, code int) {
	var out, errs bytes.Buffer
	code = run(s.Context(), append(args, "--store", s.dir), strings.NewReader(input), &out, &errs)
	return out.String(), errs.String(), code
}

func (s shell) ok(input string, args ...string) string {
	s.Helper()
	out, errs, code := s.run(input, args...)
	if code != 0 || errs != "" {
		s.Fatalf("%q: status %d, %s", args, code, errs)
	}
	return out
}

func (s shell) fails(input, wantErr string, args ...string) string {
	s.Helper()
	out, errs, code := s.run(input, args...)
	if code == 0 || !strings.Contains(errs, wantErr) {
		s.Fatalf("%q: status %d, %.300s; want a failure with %q", args, code, errs, wantErr)
	}
	return out
}

func (s shell) same(got, want string) {
	s.Helper()
	if got != want {
		s.Fatalf("got %.300q, want %.300q", got, want)
	}
}

func (s shell) matches(got, pattern string) {
	s.Helper()
	if !regexp.MustCompile(pattern).MatchString(got) {
		s.Fatalf("%q does not match %q", got, pattern)
	}
}

func (a *app) withStream(ctx context.Context, name string, do func(*headwater.Stream) error) error {
	return a.withStore(ctx, existing(), func(store *headwater.Store) error {
		s, err := store.Open(ctx, name)
		if err != nil {
			return err
		}
		return do(s)
	})
}

func utf16LE(text string) (encoded string) {
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		encoded += string([]byte{byte(unit), byte(unit >> 8)})
	}
	return encoded
}

func TestOrdinaryFilesReadLikeCleanOnes(t *testing.T) {
	s, long := newShell(t), strings.Repeat("x", 5<<20)
	for name, c := range map[string][3]string{
		"clean":           {"lines", "a\né\n", "a\né\n"},
		"CRLF":            {"lines", "a\r\né\r\n", "a\né\n"},
		"BOM":             {"lines", "\ufeffa\né\n", "a\né\n"},
		"UTF-16":          {"lines", utf16LE("a\r\né\r\n"), "a\né\n"},
		"no last newline": {"lines", "a\né", "a\né\n"},
		"an empty value":  {"lines", "a\n\n\xff\n", "a\n\n\xff\n"},
		"only a BOM":      {"lines", "\ufeff", ""},
		"long":            {"lines", "a\n" + long + "\nb", "a\n" + long + "\nb\n"},
		"jsonl":           {"jsonl", "\ufeff{\"value\":\"a\"}\r\n\r\n  \n{\"value\":\"\\u00e9\\ud83d\\ude00\\\\ud800\"}", "a\né😀\\ud800\n"},
		"long jsonl":      {"jsonl", `{"value":"` + long + `"}`, long + "\n"},
		"any JSON value":  {"jsonl", `{"key":1,"value":{"a": [1]}}`, "{\"a\": [1]}\n"},
	} {
		s.ok(c[1], "append", name, "--format", c[0])
		s.same(s.ok("", "read", name), c[2])
	}
}

func TestRawLeavesBytesUntouched(t *testing.T) {
	s := newShell(t)
	small, large := "\ufeffa\r\n\x00\xff", strings.Repeat("\r\n", 9<<20)
	file := filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(file, []byte(small), 0o600); err != nil {
		t.Fatal(err)
	}
	s.same(s.ok("", "append", "../s", file, "--format", "raw"), "committed [0, 1) to ../s: 1 entry\n")
	s.same(s.ok(large, "append", "../s", "--format", "raw"), "committed [1, 3) to ../s: 2 entries\n")
	s.same(s.ok("", "read", "../s", "--format", "raw"), small+large)
}

func TestJSONLRoundTrips(t *testing.T) {
	s := newShell(t)
	lines := `{"offset":0,"time":"2026-01-02T03:04:05.000000006Z","key":"<k>","value":"","headers":[{"name":"h","value":"1"},{"name":"h","value":null}]}
{"offset":1,"span":3,"time":"1969-01-01T00:00:00Z","key_base64":"/w==","value_base64":"/gA=","headers":[{"name_base64":"/w==","value_base64":"/w=="}]}
{"offset":4,"time":"2026-01-02T03:04:05Z","key":"","value":null}
`
	s.ok(lines, "append", "s", "--format", "jsonl")
	s.same(s.ok("", "read", "s", "--format", "jsonl"), lines)
	s.ok(`{"value":"v","headers":{"b":"1","a":"2"},"time":"2026-01-02 04:04:05+0100"}`, "append", "s", "--format", "jsonl")
	s.same(s.ok("", "read", "s", "--format", "jsonl", "--from", "5"),
		`{"offset":5,"time":"2026-01-02T03:04:05Z","value":"v","headers":[{"name":"b","value":"1"},{"name":"a","value":"2"}]}`+"\n")
}

func TestABadLineIsReportedWithWhatWasCommitted(t *testing.T) {
	s := newShell(t)
	for name, bad := range map[string]string{
		"not JSON": `value`, "cut": `{"value":`, "two": `{"value":"a"} {"value":"b"}`, "unknown": `{"value":"a","id":1}`, "no value": `{"key":"k"}`,
		"both": `{"value":"a","value_base64":"YQ=="}`, "base64": `{"value_base64":"!"}`, "binary": "{\"value\":\"\xff\"}",
		"surrogate": `{"value":"\ud800"}`, "time": `{"value":"a","time":"yesterday"}`, "far": `{"value":"a","time":"9999-01-01T00:00:00Z"}`,
		"span": `{"value":"a","span":-1}`, "large": `{"value":"` + strings.Repeat("x", 16<<20+1) + `"}`,
	} {
		out := s.fails("{\"value\":\"a\"}\n\n{\"value\":\"b\"}\n"+bad+"\n{\"value\":\"c\"}\n", "line 4: ", "append", name, "--format", "jsonl", "--json")
		var got appended
		if err := json.Unmarshal([]byte(out), &got); err != nil || got != (appended{Stream: name, End: 2, Entries: 2}) {
			t.Fatalf("%s: %s", name, out)
		}
		s.same(s.ok("", "read", name), "a\nb\n")
	}
}

func TestMistakesCreateNothing(t *testing.T) {
	s := newShell(t)
	s.fails("", "the name is empty", "append", "")
	s.fails("", "no such file", "append", "s", filepath.Join(s.dir, "missing"))
	s.fails("", "is a directory", "append", "s", t.TempDir())
	s.fails("", "choose lines, jsonl or raw", "append", "s", "--format", "csv")
	s.fails("", "ledger-only", "append", "s", "--profile", "fast")
	s.fails("", "usage: ", "append")
	s.fails("", "--objects takes s3://", "append", "s", "--objects", "file:///somewhere")
	for _, command := range [][]string{{"read", "s"}, {"streams"}, {"gc"}, {"verify"}} {
		s.fails("", "there is no store at", command...)
	}
	if _, err := os.Stat(s.dir); !os.IsNotExist(err) {
		t.Fatalf("the store was created: %v", err)
	}
	s.ok("a\n", "append", "s")
	s.fails("", `stream "t": there is no such stream`, "read", "t")
	s.fails("", "offset 2 is outside [0, 1)", "read", "s", "--from", "2")
	s.fails("b\n", "other settings", "append", "s", "--compact")
	s.fails("", `"before" not set`, "trim", "s")
}

func TestTheLifeOfAStream(t *testing.T) {
	s := newShell(t)
	s.ok(`{"key":"a","value":"1"}`+"\n"+`{"key":"a","value":"2"}`, "append", "my\tstream", "--format", "jsonl", "--compact")
	s.ok("x\n", "append", "other", "--profile", "object-sync", "--retain-age", "1h")
	s.matches(s.ok("", "streams"), `(?m)^"my\\tstream" +ledger-async-object +0 +2 +4 B\nother +object-sync`)
	s.matches(s.ok("", "stat", "other"), `offsets +\[0, 1\)(?s:.*)retain for +1h`)
	s.matches(s.ok("", "materialize"), `^published 3 generations.*\nthe old copies of 2 streams`)
	s.matches(s.ok("", "gc", "explain"), `ledger-\w+ is active\n  stream "my\\tstream" has commits in it`)
	s.ok("", "materialize", "--no-grace")
	s.same(s.ok("", "read", "my\tstream", "--view", "compacted"), "2\n")

	listed := s.ok("", "gc", "--dry-run")
	s.matches(listed, `would delete ledger-`)
	s.same(strings.Split(s.ok("", "gc"), " of ")[0], strings.Split(strings.ReplaceAll(listed, "would delete", "deleted"), " of ")[0])
	s.same(s.ok("", "trim", "my\tstream", "--before", "1"), "\"my\\tstream\" starts at 1\n")
	s.fails("", "trimmed", "read", "my\tstream", "--from", "0")

	backup := newShell(t)
	s.ok("", "backup", backup.dir)
	s.ok("", "delete", "my\tstream")
	s.ok("", "delete", "other")
	s.matches(s.ok("", "gc", "--no-grace"), `inventory complete: 0 objects and 0 ledgers`)
	s.same(s.ok("", "streams", "--json"), "[]\n")
	s.same(backup.ok("", "read", "my\tstream"), "2\n")
	for _, command := range [][]string{{"stat", "other"}, {"streams"}, {"verify"}, {"materialize"}, {"gc"}, {"gc", "explain"}, {"delete", "other"}} {
		if out := backup.ok("", append(command, "--json")...); !json.Valid([]byte(out)) {
			t.Errorf("%q printed %s", command, out)
		}
	}
}

func TestVerifyNamesAllDamage(t *testing.T) {
	s := newShell(t)
	s.ok("precious\n", "append", "a", "--profile", "ledger-only")
	s.ok("precious\n", "append", "b", "--profile", "ledger-only")
	s.matches(s.ok("", "verify"), `^checked 2 streams, 2 commits .*: 0 damaged\n$`)
	logs, _ := filepath.Glob(filepath.Join(s.dir, "logs", "0*"))
	for _, path := range logs {
		data, err := os.ReadFile(path)
		if err != nil || os.WriteFile(path, bytes.ReplaceAll(data, []byte("precious"), []byte("previous")), 0o600) != nil {
			t.Fatal(path, err)
		}
	}
	out := s.fails("", "found in 2 places", "verify")
	s.matches(out, `stream "a": offsets \[0, 1\) in ledger-`)
	s.matches(out, `stream "b": offsets \[0, 1\) in ledger-`)
	s.same(s.fails("", `damaged: stream "a"`, "read", "a"), "")
}

func TestFollowSeesOtherCommandsAppend(t *testing.T) {
	s := newShell(t)
	s.ok("a\n", "append", "s")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r, w := io.Pipe()
	code := make(chan int, 1)
	go func() {
		code <- run(ctx, []string{"read", "s", "--follow", "--store", s.dir}, nil, w, w)
		_ = w.Close()
	}()
	lines := bufio.NewScanner(r)
	for _, next := range []string{"a", "b", "c"} {
		if next != "a" {
			s.ok(next, "append", "s")
		}
		lines.Scan()
		s.same(lines.Text(), next)
	}
	interrupt()
	if more, status := lines.Scan(), <-code; more || status != 0 {
		t.Fatalf("status %d after %q", status, lines.Text())
	}
}

func TestASlowPipeIsCommittedAsItComesAndAnInterruptReportsIt(t *testing.T) {
	s := newShell(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r, w := io.Pipe()
	defer func() { _ = w.Close() }()
	var out bytes.Buffer
	code := make(chan int)
	go func() { code <- run(ctx, []string{"append", "s", "--store", s.dir}, r, &out, io.Discard) }()
	// The third is taken only once the second has been handed on, and so the first submitted.
	for _, line := range []string{"a\n", "b\n", "half a li"} {
		_, _ = io.WriteString(w, line)
	}
	interrupt()
	if <-code == 0 {
		t.Fatal("an interrupted append succeeded")
	}
	want := map[string]string{"committed [0, 1) to s: 1 entry\n": "a\n", "committed [0, 2) to s: 2 entries\n": "a\nb\n"}[out.String()]
	s.matches(want, "^a")
	s.same(s.ok("", "read", "s"), want)
}

func FuzzJSONL(f *testing.F) {
	f.Add([]byte(`{"key":"k\ud83d\ude00","value_base64":"/w==","headers":{"a":1},"time":"2026-01-02T03:04:05Z","span":2}`))
	f.Fuzz(func(t *testing.T, input []byte) {
		_ = formatJSONL.parse(bytes.NewReader(input), func(entries []stream.Entry) bool {
			for _, entry := range entries {
				line, err := json.Marshal(encodeEntry(&entry))
				if err != nil {
					t.Fatal(err)
				}
				again, err := parseJSON(line)
				again.Span = entry.Span
				if err != nil || !again.Time.Equal(entry.Time) {
					t.Fatalf("%s: %v", line, err)
				}
				again.Time = entry.Time
				if !reflect.DeepEqual(again, entry) {
					t.Fatalf("%+v became %+v", entry, again)
				}
			}
			return true
		})
	})
}
