//go:build linux || darwin || freebsd

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/control"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/servertest"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
	"github.com/headwater-log/headwater/wrap"
)

// hold opens the store as a program would that serves commands.
func (s shell) hold(options ...storetest.Option) *storetest.Node {
	host := storetest.OpenDir(s.T, s.dir, options...)
	check.OK(s, control.Serve(host.Store, control.Options{}))
	return host
}

// eachWay runs a test on a store that nobody has open, and then through a holder.
func (s shell) eachWay(test func(s shell)) {
	s.Run("directly", func(t *testing.T) { test(shell{t, s.dir}) })
	s.Run("through a holder", func(t *testing.T) {
		held := shell{t, s.dir}
		held.hold()
		test(held)
	})
}

// running is a command in the background. Its standard output and error come as one.
type running struct {
	shell
	stdin     io.WriteCloser
	lines     *bufio.Scanner
	interrupt func()
	status    chan int
}

func (s shell) start(args ...string) *running {
	ctx, interrupt := context.WithTimeout(s.Context(), time.Minute)
	stdin, input := io.Pipe()
	output, stdout := io.Pipe()
	r := &running{s, input, bufio.NewScanner(output), interrupt, make(chan int, 1)}
	go func() {
		status := run(ctx, append(args, "--store", s.dir), stdin, stdout, stdout)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			status = -1 // it has hung
		}
		r.status <- status
		_ = stdout.Close()
	}()
	s.Cleanup(func() {
		interrupt()
		_ = input.Close()
		_, _ = io.Copy(io.Discard, output)
	})
	return r
}

func (r *running) send(text string) { check.OK(r, check.ErrOf(io.WriteString(r.stdin, text))) }

// expect takes a line for each pattern.
func (r *running) expect(patterns ...string) {
	r.Helper()
	for _, pattern := range patterns {
		check.True(r, r.lines.Scan(), "a line like "+pattern)
		r.matches(r.lines.Text(), pattern)
	}
}

func (r *running) ends(status int) {
	r.Helper()
	check.False(r, r.lines.Scan(), "more output")
	check.Equal(r, <-r.status, status)
}

const awkwardEntries = `{"key":"a","value":"1","time":"2026-01-02T03:04:05.000000006Z"}
{"key":"","value":"","time":"1969-01-01T00:00:00Z","span":3,"headers":[{"name":"","value":""},{"name_base64":"/w==","value":null}]}
{"key_base64":"/w==","value":null,"time":"2026-01-02T03:04:06Z"}
{"key":"a","value_base64":"/gA=","time":"2026-01-02T03:04:07Z"}
`

func TestEachCommandAnswersTheSameThroughAHolder(t *testing.T) {
	t.Parallel()
	original, direct, held := newShell(t), newShell(t), newShell(t)
	original.ok(awkwardEntries, "append", "my\tstream", "--format", "jsonl", "--compact", "--retain-bytes", "4096")
	original.ok("precious\n", "append", "damaged", "--profile", "ledger-only")
	check.OK(t, (&app{dir: original.dir}).withStream(t.Context(), "my\tstream", func(s *headwater.Stream) error {
		return check.ErrOf(consume.Open(t.Context(), s, "c", consume.CursorOptions{}))
	}))
	for _, s := range []shell{direct, held} {
		original.ok("", "backup", s.dir)
		for _, path := range check.Must(filepath.Glob(filepath.Join(s.dir, "logs", "0*")))(t) {
			data := string(check.Must(os.ReadFile(path))(t))
			check.OK(t, os.WriteFile(path, []byte(strings.ReplaceAll(data, "precious", "previous")), 0o600))
		}
	}
	held.hold()

	// New objects have random names, and a report may tell the time.
	varying := regexp.MustCompile(`object-\w+|before \S+\n|"(began|until)": ".*"|again in \S+`)
	for _, line := range []string{
		"0 streams", "0 streams --json --prefix my", "0 streams --prefix \xff", "0 stat my\tstream", "0 stat my\tstream --json", "0 stat", "0 stat --json",
		"1 stat none", "1 stat \xff", "0 read my\tstream --format jsonl", "0 read my\tstream --format raw --from 2", "1 read my\tstream --from 9", "1 read damaged",
		"1 verify", "1 verify --json", "0 gc explain", "0 gc explain --json", "1 gc explain \xff", "0 gc --dry-run", "0 gc --dry-run --json", "0 adopt",
		"0 cursors list my\tstream", "0 cursors list damaged --json", "1 trim my\tstream --before 1", "0 cursors reset my\tstream c --to newest --json",
		"0 cursors reset my\tstream c --to 2026-01-02T03:04:06Z", "0 cursors reset my\tstream c --to oldest", "1 cursors reset my\tstream c --to 99",
		"0 redrive my\tstream", "0 cursors delete my\tstream headwater-redrive", "1 redrive absent", "0 cursors delete my\tstream c", "1 cursors delete my\tstream c", "0 trim my\tstream --before 1 --json", "1 read my\tstream --from 0",
		"0 delete damaged", "1 delete damaged", "0 materialize --no-grace", "0 materialize --json", "0 read my\tstream --view compacted --format jsonl",
		"0 verify", "1 backup DIR/inside", "0 backup DIR\xff", "1 backup DIR\xff",
		"0 append new --format jsonl --profile object-sync", "0 append new --format jsonl --json", "1 append new --compact", "0 read new --format jsonl",
		"1 streams --ledgers bookkeeper://unused",
	} {
		answer := func(s shell) string {
			out, errs, status := s.run(awkwardEntries, strings.Split(strings.ReplaceAll(line[2:], "DIR", s.dir), " ")...)
			text := strings.ReplaceAll(fmt.Sprintf("%d\n%s\n%s", status, out, errs), filepath.Base(filepath.Dir(s.dir))+"/store", "DIR")
			return varying.ReplaceAllString(text, "")
		}
		if runtime.GOOS == "darwin" && strings.Contains(line, "DIR\xff") {
			continue // its file names must be UTF-8
		}
		want := answer(direct)
		check.Equal(t, want[:1], line[:1], line, want)
		check.Equal(t, answer(held), want, line)
	}
}

func TestGCThroughAHolderErasesAndDeletesOrphansOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	// A wrapper that was written before a pass could ask for orphans passes on only what it knows.
	older := wrap.Wrapper{Collect: func(ctx context.Context, opts gc.PassOptions, next gc.Collector) (gc.Report, error) {
		return next.Collect(ctx, gc.PassOptions{DryRun: opts.DryRun, NoGrace: opts.NoGrace, PurgeNow: opts.PurgeNow})
	}}
	s.hold(func(o *headwater.Options) { o.Wrappers = []wrap.Wrapper{older} })
	s.ok("a secret\n", "append", "s", "--profile", "object-sync")
	s.ok("kept\n", "append", "other")
	object := check.Must(filepath.Glob(filepath.Join(s.dir, "objects", "*", "*object-*")))(t)[0]
	content := check.Must(os.ReadFile(object))(t)
	s.ok("", "delete", "s")
	s.matches(s.ok("", "gc", "--erase"), "erased all that was deleted")
	check.OK(t, filepath.WalkDir(s.dir, func(path string, file os.DirEntry, err error) error {
		if err == nil && file.Type().IsRegular() {
			data, _ := os.ReadFile(path) // the store may have removed it since
			check.False(t, strings.Contains(string(data), "a secret"), path)
		}
		return err
	}))
	s.same(s.ok("", "read", "other"), "kept\n")

	s.ok("", "gc", "--no-grace")
	s.ok("", "gc", "--no-grace") // by now the object's record has gone too
	check.OK(t, os.WriteFile(object, content, 0o600))
	s.matches(s.ok("", "gc", "--no-grace"), "kept orphan object-")
	s.matches(s.ok("", "gc", "--no-grace", "--delete-orphans"), "deleted orphan object-")

	s.ok("more\n", "append", "other")
	s.ok("", "delete", "other")
	s.matches(s.ok("", "gc", "--no-grace"), "inventory complete: 0 objects and 0 ledgers")
}

func TestAnAppendFencesNoWriterOfTheHosts(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	host := s.hold()
	shared, explicit, leader := host.Stream("shared", stream.Config{}), host.Stream("explicit", stream.Config{}), host.Stream("leader", stream.Config{})
	for name, w := range map[string]wal.BatchAppender{"shared": shared.Stream, "explicit": explicit.Writer(0), "leader": leader.Writer(7)} {
		check.OK(t, check.ErrOf(w.AppendBatch(t.Context(), storetest.BatchOf("before"))))
		want := "before\ncommand\nafter\n"
		if name == "leader" {
			s.fails("command\n", fmt.Sprintf("only one to append; have process %d", os.Getpid()), "append", name)
			want = "before\nafter\n"
		} else {
			s.same(s.ok("command\n", "append", name), "committed [1, 2) to "+name+": 1 entry\n")
		}
		check.OK(t, check.ErrOf(w.AppendBatch(t.Context(), storetest.BatchOf("after"))))
		s.same(s.ok("", "read", name), want)
	}

	follower, appender := s.start("read", "shared", "--follow", "--from", "2"), s.start("append", "shared")
	appender.send("one\n")
	follower.expect("after", "one")
	shared.Add("between")
	appender.send("two\n")
	follower.expect("between", "two")
	check.OK(t, appender.stdin.Close())
	appender.expect(`^committed \[3, 6\) to shared: 2 entries, with others' in between$`)
	check.OK(t, shared.Seal(t.Context()))
	follower.ends(0)
}

func TestAdaptersStreamsAreNotChangedUnderAProgram(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	host := s.hold()
	for name, remedy := range map[string]string{"kafka/groups/0": "Kafka", "pulsar/topics/t": "Pulsar"} {
		servertest.AppendAsAdapter(host.Stream(name, stream.Config{}), "record")
		s.fails("x\n", remedy, "append", name)
		for _, args := range [][]string{
			{"append", name + "-new"}, {"delete", name}, {"trim", name, "--before", "1"},
			{"cursors", "reset", name, "c", "--to", "0", "--force"}, {"cursors", "delete", name, "c"},
		} {
			s.fails("x\n", "belongs to the "+remedy+" server", args...)
		}
		s.same(s.ok("", "read", name), "record\n")
	}
	check.Equal(t, strings.Count(s.ok("", "streams"), "\n"), 3)
	s.matches(s.fails("", "control.Options.PrepareErase", "gc", "--erase"), "not erased: ")
}

func TestACursorInUseIsMovedOnlyByForce(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	orders := s.hold().Stream("s", stream.Config{})
	orders.Add("a", "b", "c")
	c := check.Must(consume.Open(t.Context(), orders.Stream, "c", consume.CursorOptions{}))(t)
	s.fails("", "--force", "cursors", "reset", "s", "c", "--to", "newest")
	moved := check.Must(c.Seek(t.Context(), consume.At(1)))(t)
	c.Close() // that is not the end of its successor
	s.fails("", "--force", "cursors", "delete", "s", "c")
	check.OK(t, moved.AckBefore(t.Context(), 2))

	s.same(s.ok("", "cursors", "reset", "s", "c", "--to", "0", "--force"), "c is at offset 0\n")
	s.same(s.ok("", "cursors", "reset", "s", "c", "--to", "1"), "c is at offset 1\n") // its consumer is fenced already
	moved.Close()
	check.Must(consume.Open(t.Context(), orders.Stream, "c", consume.CursorOptions{}))(t).Close()
	s.same(s.ok("", "cursors", "delete", "s", "c"), "deleted c\n")
}

func TestABackupThroughAHolderGoesWhereTheCommandIs(t *testing.T) {
	s := newShell(t)
	s.hold().Stream("s", stream.Config{}).Add("a")
	t.Chdir(t.TempDir())
	s.same(s.ok("", "backup", "copy"), "backed up to copy\n")
	s.same(shell{t, "copy"}.ok("", "read", "s"), "a\n")
	s.same(s.bare("__complete", "read", "--store", s.dir, ""), "s\n:4\n")
}

func TestWithoutTheOptInTheRefusalNamesTheProcessAndTheLine(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	host := storetest.OpenDir(t, s.dir)
	host.Stream("s", stream.Config{}).Add("a")
	process := "already open in "
	if runtime.GOOS == "linux" {
		process += fmt.Sprintf(`process %d \("%s"\)`, os.Getpid(), filepath.Base(os.Args[0]))
	}
	list, follower := s.start("streams"), s.start("read", "s", "--follow")
	for _, command := range []*running{list, follower} {
		command.expect(process, "does not serve commands", `control\.Serve\(store, control\.Options\{\}\)`)
	}
	list.ends(1)
	follower.expect("waiting until")
	check.OK(t, control.Serve(host.Store, control.Options{}))
	follower.expect("^a$")
}

func TestWhatNeedsTheStoreToItselfSaysSo(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.hold()
	for _, command := range []*running{s.start("serve", "--kafka", "127.0.0.1:0"), s.start("bench")} {
		command.expect("already open in", "runs the store in its own process")
		command.ends(1)
	}
}

func TestAFollowerOutlastsAProgramAndAnAppendDoesNot(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	first := s.hold()
	first.Stream("s", stream.Config{}).Add("a")
	follower, appender := s.start("read", "s", "--follow"), s.start("append", "s")
	appender.send("b\n")
	follower.expect("^a$", "^b$")
	first.MustClose()
	follower.expect("it has exited, or closed the store; still following")
	appender.send("lost\n")
	appender.expect(`^committed \[1, 2\) to s: 1 entry$`, "^headwater: unavailable: .*it has exited")
	appender.ends(1)

	var second *headwater.Store
	for err := io.EOF; err != nil && t.Context().Err() == nil; { // on a slow machine the follower may be having a turn
		second, err = headwater.Open(t.Context(), s.dir, headwater.Options{})
	}
	check.OK(t, control.Serve(second, control.Options{}))
	s.ok("c\n", "append", "s")
	follower.expect("^c$")
	s.ok("", "delete", "s")
	follower.expect("not found")
	follower.ends(1)
	check.OK(t, second.Close(t.Context()))
}

func TestAnAppendFromAPipeServesTheOtherCommands(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	first := s.start("append", "s")
	first.send("a\n") // it has the directory once it reads
	follower, second := s.start("read", "s", "--follow"), s.start("append", "s")
	follower.expect("^a$")
	second.send("b\n")
	follower.expect("^b$")

	// The second append takes the directory over, and the follower finds it there.
	check.OK(t, first.stdin.Close())
	first.expect(`^committed \[0, 1\) to s: 1 entry$`)
	second.send("c\n")
	check.OK(t, second.stdin.Close())
	follower.expect("^c$")
	second.expect(`^committed \[1, 3\) to s: 2 entries$`)
	second.ends(0)
	follower.interrupt()
	follower.ends(0)
}
