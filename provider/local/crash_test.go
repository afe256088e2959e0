package local_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/local"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/stream"
)

// history is what a workload has been told. An entry's value is its key, padded.
type history struct {
	mu      sync.Mutex
	acked   map[string]stream.Offset
	refused map[string]bool
	// trimmed is the highest trim that has been asked for.
	trimmed stream.Offset
}

func newHistory() *history {
	return &history{acked: map[string]stream.Offset{}, refused: map[string]bool{}}
}

func (h *history) clone() *history {
	h.mu.Lock()
	defer h.mu.Unlock()
	return &history{acked: maps.Clone(h.acked), refused: maps.Clone(h.refused), trimmed: h.trimmed}
}

var profiles = []stream.Profile{stream.LedgerOnly, stream.LedgerAsyncObject, stream.ObjectAsync}

func padded(key string) string { return strings.Repeat(key, 9000/len(key)) } // several disk blocks, so that it can tear

// life takes a store through appends, rolled ledgers, materialization, trim, GC and a
// reopen. It carries on past errors, and returns the first.
func (h *history) life(ctx context.Context, fsys vfs.FS) (first error) {
	note := func(err error) bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		if first == nil {
			first = err
		}
		return err == nil
	}
	opts := manual()
	opts.Append.LedgerBytes, opts.Append.Linger = 64<<10, time.Millisecond
	for round := range 2 {
		store, shut, err := openOn(ctx, fsys, opts)
		if !note(err) {
			continue
		}
		var wg sync.WaitGroup
		for _, profile := range profiles {
			s, err := store.OpenOrCreate(ctx, profile.String(), stream.Config{Profile: profile})
			if !note(err) {
				continue
			}
			wg.Go(func() {
				for i := range 5 {
					key, batch := fmt.Sprint(profile, " ", round, i), stream.Batch{}
					batch.Entries = []stream.Entry{{Key: []byte(key), Value: []byte(padded(key))}}
					if i == 2 {
						batch.ExpectedEnd = new(stream.Offset(99))
					}
					res, err := s.AppendBatch(ctx, batch)
					h.mu.Lock()
					if o := outcome.Of(err); o == outcome.KnownCommitted {
						h.acked[key] = res.Range.Start
					} else if o == outcome.KnownNotCommitted {
						h.refused[key] = true
					}
					h.mu.Unlock()
				}
			})
		}
		wg.Wait()
		note(check.ErrOf(store.Materialize(ctx, materialize.PassOptions{NoGrace: true})))
		if s, err := store.Open(ctx, profiles[0].String()); round == 1 && note(err) {
			h.mu.Lock()
			h.trimmed = 5
			h.mu.Unlock()
			note(check.ErrOf(s.Trim(ctx, 5)))
		}
		note(check.ErrOf(store.Collect(ctx, gc.PassOptions{NoGrace: true})))
		note(shut())
	}
	return first
}

// recovered opens a file system, checks what h was told against it, and returns the keys that it holds.
func (h *history) recovered(ctx context.Context, fsys vfs.FS) (found map[string]bool, err error) {
	store, shut, err := openOn(ctx, fsys, manual())
	if err != nil {
		return nil, err
	}
	defer func() { _ = shut() }()
	found = map[string]bool{}
	for _, profile := range profiles {
		s, err := store.OpenOrCreate(ctx, profile.String(), stream.Config{Profile: profile})
		if err != nil {
			return nil, err
		}
		var last string
		for e, err := range s.Entries(ctx, stream.Oldest) {
			if err != nil {
				return nil, err
			}
			key := string(e.Key)
			if offset, acked := h.acked[key]; key <= last || h.refused[key] || (acked && offset != e.Offset) || string(e.Value) != padded(key) {
				return nil, fmt.Errorf("%q at %d is doubled, misplaced, wrong, or was refused", key, e.Offset)
			}
			found[key], last = true, key
		}
	}
	for key, offset := range h.acked {
		if !found[key] && (!strings.HasPrefix(key, profiles[0].String()) || offset >= h.trimmed) {
			return nil, fmt.Errorf("%q was acknowledged at %d, and is lost", key, offset)
		}
	}
	_, err = store.Verify(ctx, read.VerifyOptions{})
	return found, err
}

// counts says whether an operation is a write point. Of the zeros that prepare a file, only the first write is.
func counts(op errorfs.Op) bool {
	return op.Kind.ReadOrWrite() == errorfs.OpIsWrite && (op.Kind != errorfs.OpFileWriteAt || op.Offset == 0 || !strings.Contains(op.Path, "tmp/"))
}

func TestPowerLossAtEveryWrite(t *testing.T) {
	t.Parallel()
	disk, h, rng := newDisk(t), newHistory(), rand.New(rand.NewPCG(1, 2))
	var mu sync.Mutex
	var points int
	everSeen := map[string]bool{}
	cut := func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if !counts(op) || t.Failed() {
			return nil
		}
		points++
		if points%check.Stride != 0 {
			return nil
		}
		// Once with every unsynced byte dropped, and once with some of the blocks kept.
		for _, percent := range []int{0, 30 + rng.IntN(60)} {
			told := h.clone()
			clone := disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: rng})
			told.trimmed = h.clone().trimmed
			found, err := told.recovered(t.Context(), clone)
			if err != nil {
				t.Errorf("power lost at write %d (%v %s), keeping %d%%: %v", points, op.Kind, op.Path, percent, err)
			}
			maps.Copy(everSeen, found)
		}
		return nil
	}
	check.OK(t, h.life(t.Context(), errorfs.Wrap(disk, errorfs.InjectorFunc(cut))))
	for key := range h.refused {
		if everSeen[key] {
			t.Errorf("%q was refused later, but a recovery showed it", key)
		}
	}
	t.Logf("%d write points", points)
	if points < 300 || len(h.acked) != 24 || len(h.refused) != 6 {
		t.Fatalf("%d were acknowledged and %d refused", len(h.acked), len(h.refused))
	}
}

// A flush fails, and the kernel keeps showing what it failed to write. The store is
// reopened on that, and only then is the power lost.
func TestAFailureOfEachFlush(t *testing.T) {
	t.Parallel()
	for at, struck := int64(1), true; struck; at += check.Stride {
		disk, h := newDisk(t), newHistory()
		var flushes atomic.Int64
		faulty := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) && flushes.Add(1) == at {
				return []error{syscall.EIO, syscall.ENOSPC}[at%2]
			}
			return nil
		}))
		_ = h.life(t.Context(), faulty) // whether it ends in an error depends on which flush it was
		struck = flushes.Load() >= at
		shown, err := h.recovered(t.Context(), disk)
		if err != nil {
			t.Fatalf("flush %d: %v", at, err)
		}
		kept, err := h.recovered(t.Context(), disk.CrashClone(vfs.CrashCloneCfg{}))
		if err != nil || !maps.Equal(shown, kept) {
			t.Fatalf("flush %d, after power loss: %v; %d entries were shown, and %d kept", at, err, len(shown), len(kept))
		}
	}
}

func TestAFailedFlushStopsTheProviderUntilItIsReopened(t *testing.T) {
	disk := newDisk(t)
	var failing atomic.Bool
	store, shut, err := openOn(t.Context(), errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && failing.Swap(false) {
			return syscall.EIO
		}
		return nil
	})), manual())
	check.OK(t, err)
	add(t, store, "s", "a")
	s, err := store.Open(t.Context(), "s")
	check.OK(t, err)
	failing.Store(true)
	res, err := s.Append(t.Context(), stream.Entry{Value: []byte("b")})
	check.Fails(t, err, outcome.Stopped, outcome.MayHaveCommitted)
	check.Refused(t, check.ErrOf(s.Append(t.Context(), stream.Entry{})), outcome.Stopped)
	check.Refused(t, check.ErrOf(s.Status(t.Context())), outcome.Stopped)
	check.Refused(t, shut(), outcome.Stopped)

	for fsys, want := range map[vfs.FS][]string{disk.CrashClone(vfs.CrashCloneCfg{}): {"a"}, disk: {"a", "b"}} {
		store, shut, err := openOn(t.Context(), fsys, manual())
		check.OK(t, err)
		if committed := check.ErrOf(store.Settle(t.Context(), res.Attempt)) == nil; committed != slices.Contains(want, "b") {
			t.Fatalf("Settle says %v of %q", committed, want)
		}
		holds(t, store, "s", want...)
		check.OK(t, shut())
	}
}

func TestOldFramesInARecycledFileNeverPass(t *testing.T) {
	disk := newDisk(t)
	var recycled atomic.Int64
	opts := manual()
	opts.Append.LedgerBytes = 1 << 20
	opts.GC.Grace = time.Nanosecond // a pass with NoGrace would empty the pool
	store, shut, err := openOn(t.Context(), errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpRename && strings.HasSuffix(op.Path, "-free") {
			recycled.Add(1)
		}
		return nil
	})), opts)
	check.OK(t, err)
	defer func() { check.OK(t, shut()) }()
	value := strings.Repeat("v", 100_000)
	for round := range 3 {
		name := fmt.Sprint("s", round)
		for i := range 14 {
			add(t, store, name, value)
			after, shut, err := openOn(t.Context(), disk.CrashClone(vfs.CrashCloneCfg{}), headwater.Options{})
			check.OK(t, err)
			holds(t, after, name, slices.Repeat([]string{value}, i+1)...)
			check.OK(t, shut())
		}
		s, err := store.Open(t.Context(), name)
		check.OK(t, err)
		check.OK(t, s.Delete(t.Context()))
		check.OK(t, check.ErrOf(store.Collect(t.Context(), gc.PassOptions{})))
	}
	if recycled.Load() == 0 {
		t.Fatal("no file was recycled")
	}
}

func TestAFullDiskIsAnOrdinaryRefusal(t *testing.T) {
	for name, fill := range map[string]func(disk *memDisk, writesFail *atomic.Bool, full bool){
		"the file system says so": func(disk *memDisk, _ *atomic.Bool, full bool) {
			disk.TestingSetDiskUsage(vfs.DiskUsage{TotalBytes: 1 << 40, AvailBytes: map[bool]uint64{true: 10 << 20, false: 1 << 39}[full]})
		},
		"a write finds out": func(_ *memDisk, writesFail *atomic.Bool, full bool) { writesFail.Store(full) },
	} {
		t.Run(name, func(t *testing.T) {
			disk := newDisk(t)
			var writesFail atomic.Bool
			store, shut, err := openOn(t.Context(), errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if writesFail.Load() && strings.Contains(op.Path, "tmp/") && (op.Kind == errorfs.OpFileWriteAt || op.Kind == errorfs.OpFileWrite) {
					return syscall.ENOSPC
				}
				return nil
			})), manual())
			check.OK(t, err)
			defer func() { check.OK(t, shut()) }()
			for _, profile := range []stream.Profile{stream.LedgerOnly, stream.ObjectAsync} {
				s, err := store.Create(t.Context(), profile.String(), stream.Config{Profile: profile})
				check.OK(t, err)
				entry := stream.Entry{Value: make([]byte, 200<<10)}
				check.OK(t, check.ErrOf(s.Append(t.Context(), entry)))
				fill(disk, &writesFail, true)
				acked, last := 1, error(nil)
				for refusals := 0; refusals < 20; {
					_, err := s.Append(t.Context(), entry)
					if err == nil && acked < 10 {
						acked++
						continue
					}
					check.Refused(t, err, outcome.NoSpace)
					check.True(t, outcome.Retryable(err))
					refusals++
					last = err
				}
				fill(disk, &writesFail, false)
				time.Sleep(check.Refused(t, last, outcome.NoSpace).RetryAfter + 50*time.Millisecond)
				add(t, store, s.Name(), "after")
				holds(t, store, s.Name(), append(slices.Repeat([]string{string(entry.Value)}, acked), "after")...)
			}
		})
	}
}

// A lone append may flush on its caller's goroutine, but never when that could outlast a deadline.
func TestADeadlineHoldsWhileAFlushHangs(t *testing.T) {
	var hanging atomic.Bool
	hung, release := make(chan struct{}), make(chan struct{})
	store, shut, err := openOn(t.Context(), errorfs.Wrap(newDisk(t), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && !strings.HasSuffix(op.Path, "journal") && hanging.Swap(false) {
			close(hung)
			<-release
		}
		return nil
	})), manual())
	check.OK(t, err)
	add(t, store, "s", "a", "b")
	s, err := store.Open(t.Context(), "s")
	check.OK(t, err)
	hanging.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	go func() {
		<-hung
		cancel()
	}()
	res, err := s.Append(ctx, stream.Entry{Value: []byte("c")})
	check.Fails(t, err, outcome.Canceled, outcome.MayHaveCommitted)
	close(release)
	add(t, store, "s", "d")
	check.OK(t, check.ErrOf(store.Settle(t.Context(), res.Attempt)))
	holds(t, store, "s", "a", "b", "c", "d")
	check.OK(t, shut())
}

// Names that were not flushed can survive in any combination. Opening changes the most of them.
func TestPowerLossWhileOpening(t *testing.T) {
	t.Parallel()
	disk, rng := newDisk(t), rand.New(rand.NewPCG(3, 4))
	var mu sync.Mutex
	faulty := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		for i := 0; i < 8 && counts(op) && strings.Contains(op.Path, "marker.") && !t.Failed(); i += check.Stride {
			p, err := local.OpenFS(t.Context(), disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rng}), "store", local.Options{})
			if err != nil || p.Close() != nil {
				t.Errorf("power lost at %s: %v", op.Path, err)
			}
		}
		return nil
	}))
	for range 2 {
		p, err := local.OpenFS(t.Context(), faulty, "store", local.Options{})
		check.OK(t, err)
		check.OK(t, p.Close())
	}
}
