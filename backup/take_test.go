package backup_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// shelf is a place for backups. Its world reaches the objects past the faults.
type shelf struct {
	*storetest.World
	faulty *faults.Faulty
}

func newShelf(w *storetest.World) shelf {
	set := memory.New()
	return shelf{w.On(set), faults.Wrap(set)}
}

func (s shelf) place() provider.Objects { return s.faulty.Objects }

func (s shelf) take(n *storetest.Node, opts backup.Options) backup.Report {
	s.Helper()
	return check.Must(n.BackupTo(s.Context(), s.place(), opts))(s)
}

// restore makes a store of a backup, and verifies it.
func (s shelf) restore(number uint64) *storetest.Node {
	s.Helper()
	return s.restoreTo(memory.New(), number)
}

func (s shelf) restoreTo(set provider.Set, number uint64) *storetest.Node {
	s.Helper()
	check.Must(backup.Restore(s.Context(), s.Set.Objects, set, backup.RestoreOptions{Number: number}))(s)
	n := s.On(set).Open()
	n.MustVerify()
	return n
}

func (s shelf) numbers() (numbers []uint64) {
	s.Helper()
	for _, b := range check.Must(backup.List(s.Context(), s.Set.Objects))(s) {
		numbers = append(numbers, b.Number)
	}
	return numbers
}

func (s shelf) keys(prefix string) []string {
	return slices.DeleteFunc(s.Objects(), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// before runs act ahead of the first call of the place that writes or deletes a key with a prefix.
func (s shelf) before(op provider.Op, prefix string, act func()) {
	var done atomic.Bool
	s.faulty.Inject(func(c faults.Call) faults.Fault {
		if c.Op == op && strings.HasPrefix(c.Key, prefix) && !done.Swap(true) {
			act()
		}
		return faults.Fault{}
	})
}

// failAt gives a fault to call number n, and reports whether there was such a call.
func failAt(f *faults.Faulty, n int64, kind faults.Kind) (reached func() bool) {
	var calls atomic.Int64
	f.Inject(func(faults.Call) faults.Fault {
		if calls.Add(1) == n {
			return faults.Fault{Kind: kind}
		}
		return faults.Fault{}
	})
	return func() bool {
		f.Inject(func(faults.Call) faults.Fault { return faults.Fault{} })
		return calls.Load() >= n
	}
}

// mixed gives a store a generation, a commit in an object and one in a ledger. checkMixed reads them.
func mixed(n *storetest.Node) {
	n.Stream("ledger", stream.Config{}).Add("a")
	n.Retire()
	n.Stream("ledger", stream.Config{}).Add("b")
	n.Stream("object", storetest.ObjectWAL).Add("c")
}

func checkMixed(n *storetest.Node) {
	n.World.Helper()
	n.Stream("ledger", stream.Config{}).CheckValues("a", "b")
	n.Stream("object", stream.Config{}).CheckValues("c")
}

func TestBackupsUnderLoadRestoreWhole(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background, func(o *headwater.Options) {
			o.Materialize.Interval, o.Materialize.FallbackWindow = time.Second, time.Second
			o.GC.Interval, o.Append.LedgerBytes = time.Second, 8<<10
		})
		value := func(offset stream.Offset) []byte { return storetest.Noise(byte(offset), 300) }
		load, stop := context.WithCancel(w.Context())
		var wg sync.WaitGroup
		defer wg.Wait()
		defer stop()
		var streams []*storetest.Handle
		for _, profile := range storetest.Profiles {
			s := n.Stream(profile.String(), stream.Config{Profile: profile, Retention: stream.Retention{Age: 5 * time.Second}})
			streams = append(streams, s)
			wg.Go(func() {
				for offset := stream.Offset(0); check.ErrOf(s.Append(load, stream.Entry{Value: value(offset)})) == nil; offset++ {
					time.Sleep(300 * time.Millisecond)
				}
			})
		}
		sh := newShelf(w)
		sh.faulty.Inject(func(faults.Call) faults.Fault { return faults.Fault{Delay: 200 * time.Millisecond} })
		for range 5 {
			time.Sleep(4 * time.Second)
			var acknowledged []stream.Offset
			for _, s := range streams {
				acknowledged = append(acknowledged, s.MustStatus().End)
			}
			sh.take(n, backup.Options{Keep: 2})
			for _, number := range sh.numbers() {
				sh.restore(number).MustClose()
			}
			restored := sh.restore(0)
			for i, s := range streams {
				back := restored.Stream(s.Name(), stream.Config{})
				status, entries := back.MustStatus(), back.All(stream.Committed)
				check.True(w, status.End >= acknowledged[i])
				check.Equal(w, len(entries), int(status.End-status.Trim))
				for _, entry := range entries {
					check.Equal(w, entry.Value, value(entry.Offset))
				}
			}
		}
		check.Equal(w, sh.numbers(), []uint64{4, 5})
		check.True(w, streams[0].MustStatus().Trim > 0 && n.Calls(provider.ObjectDelete) > 0 && n.Calls(provider.LedgerDelete) > 0)
	})
}

func TestALaterBackupCopiesOnlyWhatIsNew(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, sh := w.Open(), newShelf(w)
		ledger, object := n.Stream("ledger", storetest.LedgerOnly), n.Stream("object", storetest.ObjectWAL)
		for i := range byte(10) { // more than one copy of a ledger takes, and than one window of an object
			ledger.MustAppend(storetest.Kibibytes(i, 1024)...)
			object.MustAppend(storetest.Kibibytes(i, 1024)...)
		}
		n.Retire()
		var last backup.Report
		first := sh.take(n, backup.Options{OnProgress: func(r backup.Report) { last = r }})
		check.True(w, first.Copied > 20<<20 && first.Copied < 21<<20)
		check.Equal(w, last, backup.Report{Done: first.Backup.Bytes, Total: first.Backup.Bytes, Copied: first.Copied})

		reads := n.Calls(provider.ObjectRead, provider.LedgerRead)
		check.Equal(w, sh.take(n, backup.Options{}).Copied, 0)
		check.Equal(w, n.Calls(provider.ObjectRead, provider.LedgerRead)-reads, 1) // the store marker
		_, read := sh.faulty.Count(provider.ObjectRead)
		check.True(w, read < 1<<10)

		ledger.Add("new")
		ledger.MustTrim(2048)
		n.Retire()
		n.MustCollect()
		later := sh.take(n, backup.Options{})
		check.True(w, later.Backup.Bytes < first.Backup.Bytes && later.Copied > 0 && later.Copied < 1<<10, fmt.Sprint(later))
		restored := sh.restore(0)
		for _, s := range []*storetest.Handle{ledger, object} {
			storetest.CheckEntries(w, restored.Stream(s.Name(), stream.Config{}).All(stream.Committed), s.All(stream.Committed))
		}
		check.Equal(w, len(sh.restore(1).Stream("ledger", stream.Config{}).Values()), 10<<10)
	})
}

func TestABackupThatFailsAtAnyCallIsNotListedBrokenAndResumes(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		mixed(n)
		for _, kind := range []faults.Kind{faults.Fail, faults.LoseReply} {
			for call := int64(1); ; call++ {
				sh := newShelf(w)
				reached := failAt(sh.faulty, call, kind)
				_, err := n.BackupTo(w.Context(), sh.place(), backup.Options{})
				if !reached() {
					check.True(w, err == nil && call > 10)
					break
				}
				if len(sh.keys("manifests/")) > 0 {
					check.True(w, outcome.Of(err) != outcome.KnownNotCommitted)
					checkMixed(sh.restore(0))
				}
				had := len(sh.keys("copies/"))
				report := sh.take(n, backup.Options{})
				check.Equal(w, len(sh.keys("copies/")), 3)
				check.Equal(w, report.Copied == 0, had == 3)
				checkMixed(sh.restore(0))
			}
		}
	})
}

func TestDamageFailsABackupAndPrunesNothing(t *testing.T) {
	for name, spoil := range map[string]func(w *storetest.World, n *storetest.Node, object string){
		"a flipped bit": func(w *storetest.World, _ *storetest.Node, object string) { w.Flip(object, 3) },
		"a missing object": func(w *storetest.World, _ *storetest.Node, o string) {
			check.OK(w, w.Set.Objects.Delete(w.Context(), o))
		},
		"a missing record": func(w *storetest.World, _ *storetest.Node, _ string) { w.Wipe(storetest.CommitKeys) },
		"a missing ledger": func(w *storetest.World, n *storetest.Node, _ string) {
			check.OK(w, n.Stream("s", stream.Config{}).Reconfigure(w.Context(), storetest.LedgerOnly))
			n.Stream("s", stream.Config{}).Add("b")
			for _, ledger := range w.Ledgers() {
				check.OK(w, w.Set.Ledgers.Delete(w.Context(), ledger.ID))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n, sh := w.Open(), newShelf(w)
				sh.take(n, backup.Options{})
				spoil(w, n, w.NewObjects(func() { n.Stream("s", storetest.ObjectWAL).Add("a") })[0])
				failure := check.Refused(w, check.ErrOf(n.BackupTo(w.Context(), sh.place(), backup.Options{Keep: 1})), outcome.Damaged)
				check.Equal(w, failure.Stream, "s")
				check.Equal(w, failure.Damage.End-failure.Damage.Start, 1)
				check.Equal(w, sh.numbers(), []uint64{1})
			})
		})
	}
}

func TestADamagedCommitInALedgerIsNotCopied(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Stream("s", storetest.LedgerOnly).Add("a")
		n.Always(storetest.Op(provider.LedgerRead), faults.Fault{Kind: faults.Corrupt})
		sh := newShelf(w)
		check.Refused(w, check.ErrOf(n.BackupTo(w.Context(), sh.place(), backup.Options{})), outcome.Damaged)
		check.Equal(w, len(sh.keys("copies/")), 0)
	})
}

func TestRecheckMendsDamagedCopies(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, sh := w.Open(), newShelf(w)
		mixed(n)
		first := sh.take(n, backup.Options{})
		for _, key := range sh.keys("copies/") {
			sh.Flip(key, 3)
		}
		check.Equal(w, sh.take(n, backup.Options{Recheck: true}).Copied, first.Copied)
		check.Equal(w, sh.take(n, backup.Options{Recheck: true}).Copied, 0)
		checkMixed(sh.restore(1))
	})
}

func TestGCWaitsOnlyUntilARootIsCopied(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, sh := w.Open(), newShelf(w)
		s := n.Stream("s", storetest.ObjectWAL)
		object := w.NewObjects(func() { s.Add("a") })[0]
		var kept bool
		sh.before(provider.ObjectPut, "copies/", func() {
			s.MustTrim(1)
			n.MustCollect()
			kept = slices.Contains(w.Objects(), object)
		})
		sh.take(n, backup.Options{OnProgress: func(backup.Report) {
			time.Sleep(time.Second)
			n.MustCollect()
			check.False(w, slices.Contains(w.Objects(), object))
		}})
		check.True(w, kept)
		sh.restore(0).Stream("s", stream.Config{}).CheckValues("a")
	})
}

func TestABackupThatLosesARaceWithGCStartsAgain(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, sh := w.Open(), newShelf(w)
		s := n.Stream("s", storetest.ObjectWAL)
		object := w.NewObjects(func() { s.Add("a") })[0]
		source := faults.Wrap(w.Set)
		var raced atomic.Bool
		source.Inject(func(c faults.Call) faults.Fault {
			if c.Op == provider.MetaCommit { // so it has no lease
				return faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace}
			}
			if c.Key == object && !raced.Swap(true) {
				s.Add("b")
				n.Retire()
				n.MustCollect()
			}
			return faults.Fault{}
		})
		check.Must(backup.Take(w.Context(), source.Set, sh.place(), backup.Options{}))(w)
		check.False(w, slices.Contains(w.Objects(), object))
		sh.restore(0).Stream("s", stream.Config{}).CheckValues("a", "b")
	})
}

func TestABackupRefusesWhatItCannotUse(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		ctx, n, sh := w.Context(), w.Open(), newShelf(w)
		sh.take(n, backup.Options{})
		other := w.On(memory.New()).Open()
		check.Refused(w, check.ErrOf(other.BackupTo(ctx, sh.place(), backup.Options{})), outcome.WrongStore)
		check.Refused(w, check.ErrOf(n.BackupTo(ctx, w.Set.Objects, backup.Options{})), outcome.Exists)
		check.Refused(w, check.ErrOf(n.BackupTo(ctx, nil, backup.Options{})), outcome.Invalid)
		check.Refused(w, check.ErrOf(n.BackupTo(ctx, sh.place(), backup.Options{Keep: -1})), outcome.Invalid)
		check.Refused(w, check.ErrOf(backup.Take(ctx, memory.New(), sh.place(), backup.Options{})), outcome.NotFound)
		plain := w.Set
		plain.Meta = storetest.WithInfo(plain.Meta, provider.Info{Name: "plain"})
		check.Refused(w, check.ErrOf(backup.Take(ctx, plain, sh.place(), backup.Options{})), outcome.Unsupported)
		n.Stream("s", stream.Config{}).Add("a")
		panics := backup.Options{OnProgress: func(backup.Report) { panic("the host's bug") }}
		check.Refused(w, check.ErrOf(n.BackupTo(ctx, sh.place(), panics)), outcome.Panicked)
		check.Equal(w, sh.numbers(), []uint64{1})
	})
}

func TestEveryWindowOfALargeObjectIsVerified(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(func(o *headwater.Options) { o.Append.MaxEntryBytes, o.Append.MaxBatchBytes = 8<<20, 16<<20 })
		s := n.Stream("s", storetest.ObjectWAL)
		large := []stream.Entry{{Value: storetest.Noise(1, 5<<20)}} // one block, larger than a window
		object := w.NewObjects(func() {
			s.MustAppend(slices.Concat(storetest.Kibibytes(2, 64), large, storetest.Kibibytes(3, 5<<10))...)
		})[0]
		sh := newShelf(w)
		for _, pos := range []int{3, 4<<20 + 100, 9<<20 + 60<<10, 10 << 20} {
			w.Flip(object, pos)
			check.Refused(w, check.ErrOf(n.BackupTo(w.Context(), sh.place(), backup.Options{})), outcome.Damaged, fmt.Sprint(pos))
			w.Flip(object, pos)
		}
		check.Equal(w, len(sh.keys("copies/")), 0)
		sh.take(n, backup.Options{})
		storetest.CheckEntries(w, sh.restore(0).Stream("s", stream.Config{}).All(stream.Committed), s.All(stream.Committed))
	})
}

func TestAMissingGenerationRecordFailsABackup(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		for i := range byte(3) {
			s.MustAppend(storetest.Kibibytes(i, 2)...)
			n.Retire()
		}
		for _, record := range w.Records(storetest.GenerationKeys) {
			w.Put(provider.KV{Key: record.Key})
			failure := check.Refused(w, check.ErrOf(n.BackupTo(w.Context(), newShelf(w).place(), backup.Options{})), outcome.Damaged)
			check.Equal(w, failure.Damage.Root, "the catalog")
			w.Put(record)
		}
		check.True(w, len(w.Records(storetest.GenerationKeys)) > 1)
	})
}
