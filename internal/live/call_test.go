//go:build linux || darwin || freebsd

package live

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

func submit(ctx context.Context, c *Client, name string, entries []stream.Entry) (stream.Result, error) {
	w, err := c.Writer(ctx, Named(name))
	if err != nil {
		return stream.Result{}, err
	}
	wait, err := w.Submit(ctx, entries)
	if err != nil {
		return stream.Result{}, err
	}
	return wait()
}

func TestEntriesCrossAsTheyAre(t *testing.T) {
	host, c := hold(t, t.TempDir())
	s := host.Stream("s", stream.Config{})
	rng := rand.New(rand.NewPCG(1, 2))
	at := time.Unix(-5, 6).UTC()
	sent := []stream.Entry{
		{Time: at, Span: 1}, {Time: at, Span: 2, Key: []byte{}, Value: []byte{}, Headers: []stream.Header{{}, {Name: "\xff", Value: []byte{}}}},
		{Time: at, Span: 1, Value: storetest.Noise(1, 1<<20)},
	}
	for range 10 {
		sent = append(sent, storetest.RandomBatch(rng)...)
	}
	check.OK(t, check.ErrOf(submit(t.Context(), c, "s", sent)))
	storetest.CheckEntries(t, s.All(stream.Committed), storetest.Placed(sent, 0))

	var got []stream.Entry
	for entry, err := range c.Scan(t.Context(), Named("s"), stream.ScanRequest{}) {
		check.OK(t, err)
		got = append(got, entry)
	}
	storetest.CheckEntries(t, got, storetest.Placed(sent, 0))
}

func TestErrorsAndResultsCrossWhole(t *testing.T) {
	attempt := stream.Attempt{Stream: 1 << 63, Epoch: 2, Range: stream.Range{Start: 3, End: 4}}
	damaged := outcome.Wrap(outcome.Damaged, io.ErrUnexpectedEOF, "in \xff")
	damaged.Damage = &outcome.Damage{Start: 1, End: 2, Root: "ledger-1"}
	for _, want := range []error{
		outcome.About(damaged, "s"), outcome.New(outcome.NoSpace, "full"), outcome.Restate(context.DeadlineExceeded, outcome.MayHaveCommitted),
		outcome.Restate(outcome.Exceeds("it", 2, 1), outcome.KnownCommitted), fmt.Errorf("around: %w", outcome.New(outcome.Fenced, "inside")), io.EOF,
	} {
		dir := t.TempDir()
		impersonate(t, dir, simple(func(context.Context, none) (stream.Result, error) { return stream.Result{Attempt: attempt}, want }))
		result, got := tell[stream.Result](t.Context(), &Client{dir: dir}, "append", none{})
		check.Equal(t, result.Attempt, attempt)
		check.Equal(t, faultOf(got), faultOf(want))
		check.Equal(t, got.Error(), want.Error())
		check.Equal(t, outcome.Of(got), outcome.Of(want))
		check.Equal(t, outcome.Retryable(got), outcome.Retryable(want))
		check.True(t, errors.Is(got, outcome.ClassOf(want)))
	}
}

func TestALostAnswerLeavesOnlyAChangeThatWasSentInDoubt(t *testing.T) {
	dying := func(before func(http.ResponseWriter, *http.Request)) *Client {
		dir := t.TempDir()
		impersonate(t, dir, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			before(w, r)
			panic(http.ErrAbortHandler)
		}))
		return &Client{dir: dir}
	}
	checkGone := func(err error, o outcome.Outcome) {
		t.Helper()
		check.Fails(t, err, outcome.Unavailable, o)
		check.True(t, errors.Is(err, ErrGone))
	}
	entries := storetest.Texts("a")
	checkGone(check.ErrOf(submit(t.Context(), &Client{dir: t.TempDir()}, "s", entries)), outcome.KnownNotCommitted)
	checkGone(check.ErrOf(submit(t.Context(), dying(func(http.ResponseWriter, *http.Request) {}), "s", entries)), outcome.KnownNotCommitted)

	c := dying(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		emit(&reply{cancel: func(error) {}, w: w}, collectEvent{Progress: &gc.Report{Deleted: 3}})
	})
	checkGone(check.ErrOf(c.Status(t.Context(), Named("s"))), outcome.KnownNotCommitted)
	report, err := c.Collect(t.Context(), gc.PassOptions{})
	checkGone(err, outcome.MayHaveCommitted)
	check.Equal(t, report.Deleted, 3, "the last that was heard")

	w := check.Must(c.Writer(t.Context(), Named("s")))(t)
	checkGone(check.ErrOf(check.Must(w.Submit(t.Context(), entries))(t)()), outcome.MayHaveCommitted)
	check.Refused(t, check.ErrOf(w.Submit(t.Context(), entries)), outcome.PipelineBroken)
}

func TestCloseEndsFollowersAndDoesNotWaitForAStuckClient(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	host, c := hold(t, t.TempDir())
	s := host.Stream("s", stream.Config{})
	s.MustAppend(storetest.Kibibytes(1, 4<<10)...) // more than a socket buffers
	s.Add("last")
	following, ended := make(chan struct{}), make(chan error)
	go func() {
		for _, err := range c.Scan(t.Context(), Named("s"), stream.ScanRequest{From: 4 << 10, Follow: true}) {
			if err != nil {
				ended <- err
				return
			}
			close(following)
		}
	}()
	<-following
	var last error
	for entry, err := range c.Scan(t.Context(), Named("s"), stream.ScanRequest{}) {
		if err == nil && entry.Offset == 0 {
			hurried, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			check.OK(t, host.Close(hurried))
			cancel()
		}
		last = err
	}
	check.True(t, errors.Is(last, ErrGone), "a scan that was cut short says so")
	check.True(t, errors.Is(<-ended, ErrGone), "so does a follower")
}

func TestAnAppendWaitsForAHolderThatLags(t *testing.T) {
	host, c := hold(t, t.TempDir(), func(o *headwater.Options) { o.Append.MaxLagBytes = 1 << 10 })
	s := host.Stream("s", stream.Config{})
	s.MustAppend(storetest.Kibibytes(1, 2)...)
	done := make(chan error)
	go func() { done <- check.ErrOf(submit(t.Context(), c, "s", storetest.Texts("a"))) }()
	for len(host.Health().Findings) == 0 { // until it has been refused
		time.Sleep(time.Millisecond)
	}
	host.MustMaterialize()
	check.OK(t, <-done)
	check.Equal(t, s.MustStatus().End, 3)
}

func TestAnInterruptEndsTheWaitForAHolderThatDoesNotAnswer(t *testing.T) {
	for want, hear := range map[outcome.Outcome]func(io.Reader){
		outcome.KnownNotCommitted: func(io.Reader) {},
		outcome.MayHaveCommitted:  func(body io.Reader) { _, _ = io.Copy(io.Discard, body) },
	} {
		dir := t.TempDir()
		ctx, interrupt := context.WithCancel(t.Context())
		impersonate(t, dir, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			hear(r.Body)
			interrupt()
			<-t.Context().Done()
		}))
		w := &guestWriter{c: &Client{dir: dir}, grace: time.Millisecond}
		check.Equal(t, outcome.Of(check.ErrOf(w.append(ctx, storetest.Texts("a")))), want)
	}

	host, c := hold(t, t.TempDir())
	host.Stream("s", stream.Config{})
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	w := &guestWriter{c: c, stream: Named("s"), grace: time.Hour}
	check.OK(t, check.ErrOf(w.append(interrupted, storetest.Texts("a"))), "a holder that answers in time is heard")
}

func TestAPanicIsReportedAndTheHolderGoesOn(t *testing.T) {
	host := storetest.OpenDir(t, t.TempDir())
	check.OK(t, Serve(Local{Store: host.Store, Prepare: func(context.Context, *headwater.Store) error { panic("the host's") }}, Resident))
	c := check.Must(Dial(t.Context(), host.Dir()))(t)
	check.Fails(t, c.PrepareErase(t.Context()), outcome.Panicked, outcome.MayHaveCommitted)
	check.OK(t, check.ErrOf(c.Health(t.Context())))
}

func TestABackupThatTheCommandCannotSeeIsAnError(t *testing.T) {
	host, _ := hold(t, t.TempDir())
	dir := t.TempDir()
	impersonate(t, dir, simple(func(ctx context.Context, _ Text) (none, error) { return none{}, host.Backup(ctx, t.TempDir()) }))
	for _, dest := range []string{filepath.Join(t.TempDir(), "missing"), t.TempDir(), host.Dir()} {
		check.Class(t, (&Client{dir: dir}).Backup(t.Context(), dest), outcome.NotFound)
	}
}

func TestOnlyOneOfManyBackupsToOnePlaceIsMade(t *testing.T) {
	host, c := hold(t, t.TempDir())
	host.Stream("s", stream.Config{}).Add("a")
	dest, results := t.TempDir(), make(chan error)
	const backups = 8
	for range backups {
		go func() { results <- c.Backup(t.Context(), dest) }()
	}
	classes := map[outcome.Class]int{}
	for range backups {
		classes[outcome.ClassOf(<-results)]++
	}
	check.Equal(t, classes, map[outcome.Class]int{outcome.ClassOf(nil): 1, outcome.Exists: backups - 1})
}

func FuzzEntries(f *testing.F) {
	whole := appendEntry(nil, &stream.Entry{Span: 2, Key: []byte{}, Headers: []stream.Header{{Name: "h", Value: []byte("v")}}})
	for n := range len(whole) + 1 {
		f.Add(whole[:n])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := decodeEntries(nil, data)
		if err != nil {
			check.Refused(t, err, outcome.Invalid)
		}
		var again []byte
		for i := range entries {
			again = appendEntry(again, &entries[i])
		}
		check.Equal(t, check.Must(decodeEntries(nil, again))(t), entries)
	})
}

func TestAppendsLeaveAHostsPipelineWholeAndInOrder(t *testing.T) {
	host, c := hold(t, t.TempDir())
	s := host.Stream("s", stream.Config{})
	const guests = 20
	done := make(chan error, guests)
	for range guests { // some come before the host's writer, and some after
		go func() { done <- check.ErrOf(submit(t.Context(), c, "s", storetest.Texts("guest"))) }()
	}
	check.OK(t, <-done)
	w := s.Writer(0)
	var futures []*wal.Future
	for range guests - 1 {
		futures = append(futures, check.Must(w.Submit(t.Context(), storetest.BatchOf("host")))(t))
		check.OK(t, <-done)
	}
	var end stream.Offset
	for _, future := range futures {
		result := check.Must(future.Wait(t.Context()))(t)
		check.True(t, result.Range.Start >= end, "in order")
		end = result.Range.End
	}
	check.Equal(t, s.MustStatus().End, 2*guests-1)
}
