package integration

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

const tracedDir = "HEADWATER_TEST_TRACED"

// traced appends from 64 writers to 64 streams, and prints how many groups that took.
func traced(dir string) {
	exitOn := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, meters := context.Background(), sdk.NewManualReader()
	store, err := headwater.Open(ctx, dir, headwater.Options{MeterProvider: sdk.NewMeterProvider(sdk.WithReader(meters))})
	exitOn(err)
	var wg sync.WaitGroup
	for i := range 64 {
		s, err := store.Create(ctx, fmt.Sprint(i), stream.Config{Profile: stream.LedgerOnly})
		exitOn(err)
		exitOn(s.Reclaim(ctx))
		wg.Go(func() {
			for range 1500 {
				exitOn(check.ErrOf(s.Append(ctx, stream.Entry{Value: make([]byte, 1024)})))
			}
		})
	}
	wg.Wait()
	exitOn(store.Close(ctx))
	var data metricdata.ResourceMetrics
	exitOn(meters.Collect(ctx, &data))
	for _, m := range data.ScopeMetrics[0].Metrics {
		if m.Name == "headwater.append.wal.duration" {
			fmt.Print(m.Data.(metricdata.Histogram[float64]).DataPoints[0].Count)
		}
	}
}

func TestOneFlushPerGroup(t *testing.T) {
	if _, err := exec.LookPath("strace"); err != nil {
		t.Skip("strace is not installed")
	}
	trace := filepath.Join(t.TempDir(), "trace")
	// -C is -c together with the calls themselves, which -y gives their files.
	cmd := exec.CommandContext(t.Context(), "strace", "-f", "-y", "-C", "-e", "trace=fsync,fdatasync", "-o", trace, os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), tracedDir+"="+t.TempDir()), os.Stderr
	out, err := cmd.Output()
	check.OK(t, err)
	groups, err := strconv.Atoi(string(out))
	check.OK(t, err)
	text, err := os.ReadFile(trace)
	check.OK(t, err)
	count := func(pattern string) int { return len(regexp.MustCompile(`sync\(\d+<[^>]*`+pattern).FindAll(text, -1)) }
	ledgers, preparing, all := count(`/logs/\d+-[0-9a-f]{16}>`), count(`/tmp/headwater-[A-Z0-9]{26}>`), count(`>`)
	t.Logf("96,000 appends in %d groups: %d flushes of ledgers, %d of files being prepared, %d others\n%s",
		groups, ledgers, preparing, all-ledgers-preparing, text[strings.Index(string(text), "% time"):])
	// The others are for creating the store and its streams, rolling ledgers, and checkpoints.
	if ledgers != groups || all-ledgers-preparing > 300 {
		t.Fail()
	}
}

func TestARealFullDisk(t *testing.T) {
	for _, profile := range []stream.Profile{stream.LedgerOnly, stream.LedgerAsyncObject, stream.ObjectAsync} {
		t.Run(profile.String(), func(t *testing.T) { fullDisk(t, profile) })
	}
}

func fullDisk(t *testing.T, profile stream.Profile) {
	disk, ctx := t.TempDir(), t.Context()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=128m"); err != nil {
		t.Skipf("a small file system cannot be mounted, which takes root: %v", err)
	}
	defer func() { check.OK(t, syscall.Unmount(disk, syscall.MNT_DETACH)) }()
	var store *headwater.Store
	open := func(name string) *headwater.Stream {
		s, err := store.OpenOrCreate(ctx, name, stream.Config{Profile: profile})
		check.OK(t, err)
		return s
	}
	reopen := func() {
		if store != nil {
			check.OK(t, store.Close(ctx))
		}
		var err error
		store, err = headwater.Open(ctx, filepath.Join(disk, "store"), headwater.Options{})
		check.OK(t, err)
	}
	reopen()
	defer func() { check.OK(t, store.Close(ctx)) }()
	value := make([]byte, 512<<10)
	_, _ = rand.Read(value)
	// fill appends until it is refused, and returns how many were acknowledged.
	fill := func(s *headwater.Stream) (acked stream.Offset) {
		for ; ; acked++ {
			if _, err := s.Append(ctx, stream.Entry{Value: value}); outcome.ClassOf(err) == outcome.NoSpace && outcome.Retryable(err) {
				return acked
			} else if err != nil {
				t.Fatal(err)
			}
		}
	}
	check.OK(t, check.ErrOf(open("doomed").Append(ctx, stream.Entry{Value: value})))
	for round := range 2 {
		s := open("s")
		before, err := s.Status(ctx)
		check.OK(t, err)
		end := before.End + fill(s)
		if end < before.End+40 {
			t.Fatalf("round %d: only %d appends fitted", round, end-before.End)
		}
		// Somebody else takes the last byte, and in the second round the store is restarted on that.
		junk := filepath.Join(disk, "junk")
		if err := os.WriteFile(junk, make([]byte, 128<<20), 0o600); err == nil {
			t.Fatal("the disk is not full")
		}
		if round == 1 {
			reopen()
			s = open("s")
		} else {
			check.OK(t, open("doomed").Delete(ctx))
		}
		check.OK(t, check.ErrOf(store.Verify(ctx, read.VerifyOptions{})))
		if status, err := s.Status(ctx); err != nil || status.End != end {
			t.Fatalf("%d were acknowledged, and it ends at %d, %v", end, status.End, err)
		}
		check.OK(t, check.ErrOf(s.Trim(ctx, end)))
		check.OK(t, store.Roll(ctx))
		check.OK(t, check.ErrOf(store.Collect(ctx, gc.PassOptions{NoGrace: true})))
		time.Sleep(500 * time.Millisecond) // the longest that a refusal asks its caller to wait
		check.OK(t, check.ErrOf(s.Append(ctx, stream.Entry{Value: value})))
		check.OK(t, os.Remove(junk))
	}
}
