package integration

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"gocloud.dev/blob"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/wait"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/blobstore"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

const (
	scribeEnv = "HEADWATER_TEST_SCRIBE"
	// commonStream is the one that the scribes take from each other. Each also has one with its own name.
	commonStream = "common"
)

type scribeConfig struct {
	Cloud, Address, Bucket, Prefix, User, Name string
	Profile                                    stream.Profile
}

// note is a line that a scribe prints.
type note struct {
	What       string // sending, answer or trimmed
	Stream, ID string
	Told       outcome.Outcome
	Offset     stream.Offset
	Attempt    *stream.Attempt
	Error      string
}

// scribe has a log and a store of its own. It appends until its input ends, whose lines say "trim" or "hurry".
// Stopping cancels no call, so that any error is the store's.
func scribe(config scribeConfig) error {
	ctx, cloud := context.Background(), bucketClouds[config.Cloud]
	driver, err := cloud.open(ctx, &testBucket{
		server: &bucketServer{address: config.Address}, name: config.Bucket, user: config.User, secret: bucketSecret, http: directClient(),
	})
	if err != nil {
		return err
	}
	objects, err := cloud.provide(ctx, blob.PrefixedBucket(driver, config.Prefix), blobstore.Options{})
	if err != nil {
		return err
	}
	log, err := bucketlog.Open(ctx, objects, bucketlog.Options{})
	if err != nil {
		return err
	}
	defer log.Close(ctx)
	store, err := headwater.New(ctx, log.Set(), headwater.Options{})
	if err != nil {
		return err
	}
	var mu sync.Mutex
	tell := func(n note) {
		mu.Lock()
		defer mu.Unlock()
		_ = json.NewEncoder(os.Stdout).Encode(n)
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	// It slows down until it is told to hurry, so that however slow the bucket is, the others get their turn.
	var appends atomic.Int64
	pace := func() time.Duration {
		n := appends.Add(1)
		return time.Duration(20+n*n) * time.Millisecond
	}
	var wg sync.WaitGroup
	for name, profile := range map[string]stream.Profile{config.Name: config.Profile, commonStream: stream.LedgerAsyncObject} {
		s, err := store.OpenOrCreate(ctx, name, stream.Config{Profile: profile})
		if err != nil {
			return err
		}
		wg.Go(func() { scribble(running, s, config.Name, pace, tell) })
	}
	for lines := bufio.NewScanner(os.Stdin); err == nil && lines.Scan(); {
		if lines.Text() == "hurry" {
			appends.Store(0)
		} else if err = log.Set().Meta.Info().Shrink(ctx); err == nil {
			tell(note{What: "trimmed"})
		}
	}
	stop()
	wg.Wait()
	return errors.Join(err, store.Close(ctx))
}

// scribble appends to a stream until running ends, and takes it back whenever it has been taken.
func scribble(running context.Context, s *headwater.Stream, by string, pace func() time.Duration, tell func(note)) {
	rest := time.Second
	for i := 0; running.Err() == nil; i++ {
		n, patience := note{What: "sending", Stream: s.Name(), ID: fmt.Sprint(by, ".", s.Name(), ".", i)}, time.Minute
		if i%3 == 2 {
			patience = rand.N(50 * time.Millisecond) // which leaves some in doubt
		}
		tell(n)
		call, cancel := context.WithTimeout(context.WithoutCancel(running), patience)
		res, err := s.Append(call, stream.Entry{Value: []byte(n.ID)})
		cancel()
		n.What, n.Told, n.Offset, n.Error = "answer", outcome.Of(err), res.Range.Start, fmt.Sprint(err)
		if n.Told == outcome.MayHaveCommitted {
			n.Attempt = &res.Attempt
		}
		tell(n)
		if !errors.Is(err, outcome.Fenced) {
			wait.Sleep(running, pace())
		} else if wait.Sleep(running, rand.N(rest)) {
			start := time.Now()
			_ = s.Reclaim(context.WithoutCancel(running)) // or the next append is fenced too
			rest = time.Second + 4*time.Since(start)      // so that a slow machine leaves the others time to append
		}
	}
}

// scribeProcess is a scribe, and all that it has printed.
type scribeProcess struct {
	t     *testing.T
	name  string
	cmd   *exec.Cmd
	input io.WriteCloser
	out   *printed
	ended chan struct{}
}

func startScribe(t *testing.T, b *testBucket, name string, profile stream.Profile) *scribeProcess {
	config := check.Must(json.Marshal(scribeConfig{b.server.cloud, b.server.address, b.name, b.prefix, b.user, name, profile}))(t)
	p, errs := &scribeProcess{t: t, name: name, cmd: exec.CommandContext(t.Context(), os.Args[0]), out: new(printed), ended: make(chan struct{})}, new(printed)
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = append(os.Environ(), scribeEnv+"="+string(config)), p.out, errs
	p.input = check.Must(p.cmd.StdinPipe())(t)
	check.OK(t, p.cmd.Start())
	go func() {
		defer close(p.ended)
		_ = p.cmd.Wait() // its state tells
	}()
	t.Cleanup(func() {
		<-p.ended
		if t.Failed() {
			t.Logf("%s ended with %v, and printed:\n%s%s", name, p.cmd.ProcessState, lastOf(p.out.String()), lastOf(errs.String()))
		}
	})
	return p
}

func (p *scribeProcess) notes() (notes []note) {
	for line := range strings.Lines(p.out.String()) {
		if strings.HasSuffix(line, "\n") {
			var n note
			check.OK(p.t, json.Unmarshal([]byte(line), &n))
			notes = append(notes, n)
		}
	}
	return notes
}

// await waits until the notes from some number on match.
func (p *scribeProcess) await(what string, from int, matches func([]note) bool) {
	p.t.Helper()
	eventually(p.t, p.name+" "+what, func() bool {
		select {
		case <-p.ended:
			p.t.Fatalf("%s has ended", p.name)
		default:
		}
		return matches(p.notes()[from:])
	})
}

// eachWrites waits until each scribe has had appends to its own stream acknowledged that it sent after the call.
func eachWrites(when string, scribes ...*scribeProcess) {
	from := map[*scribeProcess]int{}
	for _, p := range scribes {
		from[p] = len(p.notes())
		check.Must(io.WriteString(p.input, "hurry\n"))(p.t)
	}
	for _, p := range scribes {
		p.await("writes "+when, from[p], func(notes []note) bool {
			sent, acknowledged := map[string]bool{}, 0
			for _, n := range notes {
				if n.Told == outcome.KnownCommitted && n.Stream == p.name && sent[n.ID] {
					acknowledged++
				}
				sent[n.ID] = true
			}
			return acknowledged >= 5
		})
	}
}

func (p *scribeProcess) wroteInCommon() bool {
	return slices.ContainsFunc(p.notes(), func(n note) bool { return n.Stream == commonStream && n.Told == outcome.KnownCommitted })
}

func (p *scribeProcess) trim() {
	from := len(p.notes())
	check.Must(io.WriteString(p.input, "trim\n"))(p.t)
	p.await("trims the log", from, func(notes []note) bool {
		return slices.ContainsFunc(notes, func(n note) bool { return n.What == "trimmed" })
	})
}

// logNumbers returns those of the log's objects that are in the bucket.
func (b *testBucket) logNumbers(t *testing.T) (numbers []uint64) {
	for _, key := range b.keys(t) {
		if strings.Contains(key, "/log/") {
			numbers = append(numbers, check.Must(strconv.ParseUint(path.Base(key), 16, 64))(t))
		}
	}
	return numbers
}

func wholeProcesses(t *testing.T, b *testBucket) {
	// They also race to create the log, the store and the common stream.
	paused, killed := startScribe(t, b, "paused", stream.LedgerAsyncObject), startScribe(t, b, "killed", stream.LedgerAsyncObject)
	steady := startScribe(t, b, "steady", stream.ObjectAsync)
	eachWrites("beside the others", killed, steady, paused)

	check.OK(t, paused.cmd.Process.Signal(syscall.SIGSTOP))
	endAtPause := slices.Max(b.logNumbers(t))
	eachWrites("while one is paused", steady, killed)
	eventually(t, "the common stream changes hands", func() bool { return steady.wroteInCommon() && killed.wroteInCommon() })
	eventually(t, "objects that the paused one has yet to read are deleted", func() bool { // fences and frames are kept
		killed.trim()
		later := slices.DeleteFunc(b.logNumbers(t), func(n uint64) bool { return n <= endAtPause })
		return uint64(len(later)) < slices.Max(later)-endAtPause
	})

	check.OK(t, killed.cmd.Process.Kill())
	<-killed.ended
	heir := startScribe(t, b, "heir", stream.LedgerSyncObject)
	steady.trim()
	check.OK(t, paused.cmd.Process.Signal(syscall.SIGCONT))
	eachWrites("after the kill and the pause", paused, steady, heir)

	stopped := []*scribeProcess{paused, steady, heir}
	for _, p := range stopped {
		check.OK(t, p.input.Close())
	}
	for _, p := range stopped {
		<-p.ended
		check.Equal(t, p.cmd.ProcessState.ExitCode(), 0, p.name)
	}
	verifyScribes(t, b, append(stopped, killed))
}

// verifyScribes compares all that the scribes were told with what a process finds that has not had the log open before.
func verifyScribes(t *testing.T, b *testBucket, scribes []*scribeProcess) {
	ctx, store := t.Context(), openOn(t, b.log(t, bucketlog.Options{}).Set(), headwater.Options{MustExist: true})
	names, last, counts := []string{commonStream}, map[string]note{}, map[string]int{}
	for _, p := range scribes {
		names = append(names, p.name)
		for _, n := range p.notes() {
			if n.Attempt != nil {
				res, err := store.Settle(ctx, *n.Attempt)
				n.What, n.Told, n.Offset = "settled", outcome.Of(err), res.Range.Start
				check.True(t, n.Told != outcome.MayHaveCommitted, fmt.Sprint("settling ", n.ID, ": ", err))
			}
			if n.ID != "" {
				last[n.ID] = n
			}
		}
	}
	stored := map[string]bool{}
	for _, name := range names {
		for entry, err := range check.Must(store.Open(ctx, name))(t).Entries(ctx, 0) {
			check.OK(t, err)
			id := string(entry.Value)
			n := last[id]
			if told := n.Told == outcome.KnownCommitted && n.Offset == entry.Offset; stored[id] || n.Stream != name || !told && n.What != "sending" {
				t.Errorf("%s is at %d of %s, for the second time: %t, after %+v", id, entry.Offset, name, stored[id], n)
			}
			stored[id] = true
		}
	}
	for id, n := range last {
		counts[fmt.Sprint(n.What, " ", n.Told)]++
		if n.Told == outcome.KnownCommitted && !stored[id] {
			t.Errorf("%+v, but it is lost", n)
		}
	}
	check.Must(store.Verify(ctx, read.VerifyOptions{OnDamage: func(err *outcome.Error) { t.Error(err) }}))(t)
	t.Logf("%d stored; %v", len(stored), counts)
}
