//go:build firstrelease

package integration

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

const firstReleaseCommit = "6459f3b"

// cursorProgram makes a cursor with a hole in it, which the first release's command cannot.
const cursorProgram = `package main

import (
	"context"
	"os"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/stream"
)

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	ctx := context.Background()
	store, err := headwater.Open(ctx, os.Args[1], headwater.Options{})
	must(err)
	s, err := store.Open(ctx, "orders")
	must(err)
	cursor, err := consume.Open(ctx, s, "billing", consume.CursorOptions{})
	must(err)
	must(cursor.Ack(ctx, stream.Range{Start: 1, End: 3}, stream.Range{Start: 4, End: 5}))
	cursor.Close()
	must(store.Close(ctx))
}
`

// releases has the source of the first release, and the paths of its command and today's.
type releases struct{ source, first, today string }

// TestTheFirstRelease needs the repository's history, and no services.
func TestTheFirstRelease(t *testing.T) {
	dir := cmp.Or(os.Getenv("HEADWATER_SCRATCH"), t.TempDir())
	r := releases{filepath.Join(dir, "old"), filepath.Join(dir, "headwater-first"), filepath.Join(dir, "headwater-today")}
	checkout, archive := user{T: t, dir: ".."}, filepath.Join(t.TempDir(), "first.tar")
	checkout.run("", "git", "archive", "--output", archive, firstReleaseCommit)
	check.OK(t, os.MkdirAll(r.source, 0o755))
	checkout.run("", "tar", "-xf", archive, "-C", r.source)
	checkout.run("", "go", "build", "-C", r.source, "-buildvcs=false", "-o", r.first, "./cmd/headwater")
	checkout.run("", "go", "build", "-o", r.today, "./cmd/headwater")
	for variable, tool := range map[string]string{"HEADWATER_TOOL_ETCD": "go.etcd.io/etcd/server/v3", "HEADWATER_TOOL_VERSITYGW": "versitygw"} {
		if os.Getenv(variable) == "" {
			t.Setenv(variable, user{T: t}.run("", "go", "tool", "-n", tool))
		}
	}

	t.Run("examples", r.examplesPass)
	t.Run("upgrade", func(t *testing.T) {
		t.Run("stopped", func(t *testing.T) { r.upgrades(t, (*pulsarServer).terminate) })
		t.Run("killed", func(t *testing.T) { r.upgrades(t, (*pulsarServer).kill) })
		t.Run("loss", r.refusesALoss)
	})
	t.Run("shared", func(t *testing.T) {
		t.Run("streams", r.shareStreams)
		t.Run("kafka", r.shareKafka)
		t.Run("pulsar", r.sharePulsar)
		t.Run("permissions", r.sharePermissions)
	})
}

// examplesPass makes a host's module of the first release's examples and requirements, with the checkout for its library.
func (r releases) examplesPass(t *testing.T) {
	host := user{T: t, dir: t.TempDir()}
	check.OK(t, os.CopyFS(filepath.Join(host.dir, "examples"), os.DirFS(filepath.Join(r.source, "examples"))))
	host.run("", "cp", filepath.Join(r.source, "go.mod"), filepath.Join(r.source, "go.sum"), ".")
	host.run("", "go", "mod", "edit", "-module=host", "-require="+modulePath+"@v0.0.0", "-replace="+modulePath+"="+check.Must(filepath.Abs(".."))(t))
	report := host.run("", "go", "test", "-mod=mod", "-count=1", "./...")
	examples := check.Must(os.ReadDir(filepath.Join(host.dir, "examples")))(t)
	check.Equal(t, strings.Count("\n"+report, "\nok "), len(examples), report)
}

// releaseCommand is one release's command, on one store.
type releaseCommand struct {
	*testing.T
	program, home string
	store         []string
}

func (r releases) on(t *testing.T, store ...string) (first, today releaseCommand) {
	home := t.TempDir()
	return releaseCommand{t, r.first, home, store}, releaseCommand{t, r.today, home, store}
}

// at is the same command on another store.
func (c releaseCommand) at(store string) releaseCommand {
	c.store = []string{"--store", store}
	return c
}

func (c releaseCommand) command(line string) *exec.Cmd {
	cmd := exec.CommandContext(patiently(c), c.program, append(strings.Fields(line), c.store...)...)
	// With static credentials in its environment, the SDK looks no further.
	cmd.Env = []string{
		"AWS_ACCESS_KEY_ID=" + bucketAdmin, "AWS_SECRET_ACCESS_KEY=" + bucketSecret, "AWS_REGION=us-east-1", "AWS_EC2_METADATA_DISABLED=true", "HOME=" + c.home,
	}
	cmd.Dir = c.home
	return cmd
}

// run checks a command's exit status, and returns what it printed to each output.
func (c releaseCommand) run(line, input string, status int) (stdout, stderr string) {
	c.Helper()
	var errs strings.Builder
	cmd := c.command(line)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &errs
	out, _ := cmd.Output() // the status tells
	if cmd.ProcessState.ExitCode() != status {
		c.Fatalf("%s %s: %v, want %d: %s%s", filepath.Base(c.program), line, cmd.ProcessState, status, lastOf(string(out)), &errs)
	}
	return string(out), errs.String()
}

// do runs a command that must succeed, with some lines for its input.
func (c releaseCommand) do(line string, input ...string) string {
	c.Helper()
	out, _ := c.run(line, strings.Join(input, "\n"), 0)
	return out
}

// prints checks the words of a command's output.
func (c releaseCommand) prints(line string, want ...string) {
	c.Helper()
	check.Equal(c, strings.Join(strings.Fields(c.do(line)), " "), strings.Join(want, " "), filepath.Base(c.program), line)
}

// refuses checks that a command fails, and that its error matches a pattern.
func (c releaseCommand) refuses(line, pattern string) {
	c.Helper()
	_, errs := c.run(line, "", 1)
	check.True(c, regexp.MustCompile(pattern).MatchString(errs), line, errs)
	c.Logf("%s %s: %s", filepath.Base(c.program), line, errs)
}

// isKeptOutOf checks that the first release's server does not start for a protocol.
func (c releaseCommand) isKeptOutOf(protocol string) {
	c.Helper()
	c.refuses("serve --node 9 --"+protocol+" 127.0.0.1:0", "the "+protocol+" cluster has format 2; this version understands up to 1")
}

// serve starts a server of both protocols, on new addresses.
func (c releaseCommand) serve(flags string) wholeServer {
	address := func() string { return fmt.Sprint("127.0.0.1:", steadyPort(c)) }
	return c.serveInPlaceOf(wholeServer{&pulsarServer{url: "pulsar://" + address(), httpURL: "http://" + address()}, address()}, flags)
}

// serveInPlaceOf starts a server on the addresses of one that has ended.
func (c releaseCommand) serveInPlaceOf(former wholeServer, flags string) wholeServer {
	s := wholeServer{&pulsarServer{url: former.url, httpURL: former.httpURL}, former.kafka}
	line := fmt.Sprintf("serve --kafka %s --pulsar %s --http %s %s", s.kafka, strings.TrimPrefix(s.url, "pulsar://"), strings.TrimPrefix(s.httpURL, "http://"), flags)
	s.daemon = &daemon{
		t: c.T, name: filepath.Base(c.program), stopsCleanly: true,
		command: func() *exec.Cmd {
			s.cmd = c.command(line)
			return s.cmd
		},
		ready: regexp.MustCompile(`http listening on`),
	}
	s.start()
	return s
}

// keyedLines makes a line of jsonl of each value, with its first letter for a key.
func keyedLines(values ...string) (lines []string) {
	for _, value := range values {
		lines = append(lines, fmt.Sprintf(`{"key":%q,"value":%q,"headers":{"source":"test"}}`, value[:1], value))
	}
	return lines
}
