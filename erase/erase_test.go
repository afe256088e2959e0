package erase_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/remains"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wrap"
)

const secret = storetest.Secret

func mustErase(n *storetest.Node) erase.Report {
	n.World.Helper()
	report := check.Must(n.Erase(n.World.Context(), erase.PassOptions{}))(n.World)
	check.True(n.World, report.Complete)
	check.Equal(n.World, report.Obstacles, []erase.Obstacle{})
	check.Equal(n.World, report.Left, 0)
	return report
}

// obstacle returns the first obstacle of an erasure that must not be complete.
func obstacle(n *storetest.Node, class outcome.Class) erase.Obstacle {
	n.World.Helper()
	report, err := n.Erase(n.World.Context(), erase.PassOptions{})
	check.Refused(n.World, err, class)
	check.False(n.World, report.Complete)
	check.Equal(n.World, report.Obstacles[0].Class, class)
	return report.Obstacles[0]
}

// neighbours leaves a deleted stream's secret in one object with the live stream "kept".
func neighbours(n *storetest.Node) {
	doomed := n.Stream("doomed", stream.Config{})
	doomed.Add(secret)
	n.Stream("kept", stream.Config{}).Add("a")
	n.Retire()
	check.OK(n.World, doomed.Delete(n.World.Context()))
}

func TestNoFileOfADirectoryKeepsWhatWasDeleted(t *testing.T) {
	dir := t.TempDir()
	n := storetest.OpenDir(t, dir)
	planted := n.PlantSecrets(storetest.Profiles...)
	n.MustClose() // so that Pebble has tables

	n = storetest.OpenDir(t, dir, storetest.Background)
	late := n.Stream(secret, stream.Config{})
	late.Add(secret)
	check.OK(t, late.Delete(t.Context()))
	var places []string
	for _, path := range remains.InDir(t, dir, secret) {
		places = append(places, strings.Split(check.Must(filepath.Rel(dir, path))(t), string(filepath.Separator))[0])
	}
	check.Equal(t, slices.Compact(slices.Sorted(slices.Values(places))), []string{"logs", "meta", "objects"}, "the search finds it before")

	stop := n.KeepBusy(storetest.Profiles...)
	mustErase(n)
	stop()
	check.Equal(t, remains.InDir(t, dir, secret), nil)
	planted.Check(n)

	n.MustClose()
	check.Equal(t, remains.InDir(t, dir, secret), nil)
	planted.Check(storetest.OpenDir(t, dir))
}

func TestAnotherProcessErasesWhileTheWriterGoesOn(t *testing.T) {
	for _, busy := range []bool{true, false} {
		t.Run(fmt.Sprint("busy ", busy), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				info := w.Set.Meta.Info()
				info.Shared = true
				w.Set.Meta = storetest.WithInfo(w.Set.Meta, info)
				w.Set.Objects, w.Set.Ledgers = sharedObjects{w.Set.Objects}, sharedLedgers{w.Set.Ledgers}
				writer := w.Open()
				planted := writer.PlantSecrets(storetest.Profiles...)
				check.True(w, w.Remains(secret) != nil)
				if busy {
					defer writer.KeepBusy(stream.LedgerOnly, stream.ObjectAsync)()
				}
				eraser := w.Open()
				mustErase(eraser)
				check.Equal(w, w.Remains(secret), nil)
				planted.Check(writer)
			})
		})
	}
}

// Engines that are built alone share one process's providers, and an eraser among them cannot roll the writer's ledger.
func TestAnIdleWriterOnTheSameMachineLetsGoOfItsLedger(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		writer := w.Open()
		planted := writer.PlantSecrets(storetest.Profiles...)
		check.False(w, w.Set.Meta.Info().Shared)
		began := time.Now()
		mustErase(w.Open())
		check.True(w, time.Since(began) < 20*time.Second, "it waits for one review of the ledger")
		check.Equal(w, w.Remains(secret), nil)
		planted.Check(writer)
	})
}

type sharedObjects struct{ provider.Objects }

func (o sharedObjects) Info() provider.Info { return shared(o.Objects.Info()) }

type sharedLedgers struct{ provider.Ledgers }

func (l sharedLedgers) Info() provider.Info { return shared(l.Ledgers.Info()) }

func shared(info provider.Info) provider.Info {
	info.Shared = true
	return info
}

func TestWhatHasNoDeadByteIsNotCopied(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Stream("large", stream.Config{}).MustAppend(storetest.Kibibytes(1, 3000)...) // its table is stored apart
		for i := range 200 {                                                           // their number takes two bytes
			n.Stream(fmt.Sprint(i), stream.Config{}).Add("a")
		}
		spanned := n.Stream("spanned", stream.Config{})
		spanned.MustAppend(stream.Entry{Value: []byte("batch"), Span: 5})
		n.Stream("compacted", storetest.Compacting).Set("k=1", "k=2")
		check.Must(n.Namespace("n").Commit(w.Context(), coord.Txn{Changes: []coord.Change{{Old: coord.Record{Key: "k"}, Blob: []byte("b")}}}))(w)
		n.Retire()
		spanned.MustTrim(3)
		objects := w.Objects()

		report := mustErase(n)
		check.Equal(w, report.Moved, 0)
		check.Equal(w, w.Objects(), objects)
		check.Equal(w, w.Ledgers(), nil)
		check.Equal(w, report.History, []string{"compacted"})
	})
}

func TestAHoldOnExpiredEntriesIsNamedAndTheRestIsErased(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		neighbours(n)
		held := n.Stream("held", stream.Config{Retention: stream.Retention{Age: time.Hour}})
		held.Add("expired")
		check.OK(w, held.Hold(w.Context(), "audit", 0))
		time.Sleep(2 * time.Hour)

		found := obstacle(n, outcome.Held)
		check.Equal(w, []string{found.Stream, found.Hold}, []string{"held", "audit"})
		check.Equal(w, w.Remains(secret), nil)
		held.CheckValues("expired")

		check.OK(w, held.ReleaseHold(w.Context(), "audit"))
		mustErase(n)
		check.Equal(w, w.Remains("expired"), nil)
	})
}

// A diagnosis looks closely at only a thousand of the streams that have holds.
func TestAHoldIsNamedAmongManyThatKeepNothing(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, config := w.Open(), stream.Config{Retention: stream.Retention{Age: time.Hour}}
		held := n.Stream("held", config)
		held.Add(secret)
		check.OK(w, held.Hold(w.Context(), "audit", 0))
		time.Sleep(2 * time.Hour)
		for i := range 1000 {
			s := n.Stream(fmt.Sprint(i), config)
			check.OK(w, s.Hold(w.Context(), "reader", s.Add("a", "b").End))
		}
		check.Equal(w, obstacle(n, outcome.Held).Hold, "audit")
	})
}

func TestRetentionIsAppliedFirstAlthoughItRacesAMaterializer(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, worker := w.Open(), w.Open()
		n.Stream("expired", stream.Config{Retention: stream.Retention{Age: time.Hour}}).Add(secret)
		n.Stream("kept", stream.Config{}).Add("a")
		time.Sleep(2 * time.Hour)
		// GC has the stream's snapshot, and its commit is retired before GC reads that.
		raced := n.Before(func(c faults.Call) bool {
			return c.Op == provider.MetaScan && strings.HasPrefix(c.Key, storetest.CommitKeys)
		}, func() { worker.Retire() })
		mustErase(n)
		check.True(w, raced.Load())
		check.Equal(w, w.Remains(secret), nil)
		n.Stream("kept", stream.Config{}).CheckValues("a")
	})
}

// After an entry from the future, GC reads the entries' own times, and an ordinary pass reads only 4,096 commits.
func TestRetentionIsAppliedFirstHoweverManyEntriesItMustRead(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{Profile: stream.LedgerOnly, Retention: stream.Retention{Age: time.Hour}})
		s.MustTrim(s.MustAppend(stream.Entry{Time: time.Now().AddDate(50, 0, 0)}).End)
		for range 2 * 4096 {
			s.Add("a")
		}
		s.Add(secret)
		n.Stream("kept", storetest.LedgerOnly).Add("a")
		time.Sleep(2 * time.Hour)
		mustErase(n)
		check.Equal(w, w.Remains(secret), nil)
	})
}

func TestRetentionIsAppliedFirstAlthoughAReadOfEntriesFails(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{Retention: stream.Retention{Age: time.Hour}})
		for _, value := range []string{"a", "a", secret} {
			s.Add(value)
			n.Retire()
		}
		time.Sleep(2 * time.Hour)
		s.Add("b")
		n.Retire() // one merged generation has now expired, and half of another
		n.Once(storetest.Op(provider.ObjectRead), faults.Fault{Kind: faults.Fail, Class: outcome.Unavailable})
		mustErase(n)
		check.Equal(w, w.Remains(secret), nil)
		s.CheckValues("b")
	})
}

func TestAHoldThatMovesOnDuringAnErasureHidesNothing(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{Retention: stream.Retention{Age: time.Hour}})
		s.Add(secret)
		check.OK(w, s.Hold(w.Context(), "reader", 0))
		n.Stream("kept", stream.Config{}).Add("a")
		n.Retire()
		time.Sleep(2 * time.Hour)
		report, _ := n.Erase(w.Context(), erase.PassOptions{OnProgress: func(erase.Report) { check.OK(w, s.Hold(w.Context(), "reader", 1)) }})
		check.True(w, w.Remains(secret) != nil)
		check.False(w, report.Complete)
		check.Equal(w, len(report.Obstacles), 1)
		check.Equal(w, report.Obstacles[0].Hold, "reader")
		mustErase(n)
		check.Equal(w, w.Remains(secret), nil)
	})
}

func TestAHoldIsAnObstacleAlthoughTheSearchForItLosesARace(t *testing.T) {
	for scan := int64(1); scan <= 4; scan++ {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			s := w.Open().Stream("s", stream.Config{Retention: stream.Retention{Age: time.Hour}})
			s.Add(secret)
			check.OK(w, s.Hold(w.Context(), "reader", 0))
			time.Sleep(2 * time.Hour)
			var scans atomic.Int64
			raced := n.Before(func(c faults.Call) bool {
				return c.Op == provider.MetaScan && strings.HasPrefix(c.Key, storetest.HoldKeys) && scans.Add(1) == scan
			}, func() { check.OK(w, s.Hold(w.Context(), "other", 1)) })
			report, _ := n.Erase(w.Context(), erase.PassOptions{})
			check.True(w, raced.Load() && w.Remains(secret) != nil)
			check.False(w, report.Complete)
			check.Equal(w, report.Obstacles[0].Hold, "reader")
		})
	}
}

func TestRetentionThatCannotBeAppliedIsAnObstacle(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{Retention: stream.Retention{Age: time.Hour}})
		check.OK(w, s.Hold(w.Context(), "h", s.Add(secret).End))
		w.Wipe(storetest.HoldKeys) // no scan of the holds can be proved complete
		time.Sleep(2 * time.Hour)
		check.Equal(w, obstacle(n, outcome.Conflict).Stream, "s")
	})
}

func TestAnotherProcesssLongReadIsNamedByItsLease(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, reader := w.Open(), w.Open()
		neighbours(n)
		reader.Always(storetest.Op(provider.ObjectRead), faults.Fault{Delay: time.Hour})
		ctx, endRead := context.WithTimeout(w.Context(), time.Hour)
		go func() { _, _ = reader.Stream("kept", stream.Config{}).Read(ctx, stream.ReadRequest{}) }()
		time.Sleep(time.Minute)

		found := obstacle(n, outcome.Held)
		check.True(w, found.Lease != "" && strings.Contains(found.Detail, found.Lease))
		check.Equal(w, w.Remains(secret), []string{found.Root})

		time.AfterFunc(time.Minute, endRead)
		mustErase(n)
		check.Equal(w, w.Remains(secret), nil)
	})
}

func TestAFailureIsNamedAndALaterErasureCompletes(t *testing.T) {
	for _, op := range []provider.Op{provider.ObjectPut, provider.ObjectRead, provider.ObjectDelete, provider.ObjectList, provider.LedgerDelete, provider.MetaCommit, provider.MetaScan} {
		t.Run(op.String(), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open()
				neighbours(n)
				n.Always(storetest.Op(op), storetest.Denial)
				obstacle(n, outcome.Denied)
				n.Inject(nil)
				mustErase(n)
				check.Equal(w, w.Remains(secret), nil)
				n.Stream("kept", stream.Config{}).CheckValues("a")
			})
		})
	}
}

func TestAProviderThatCannotEraseIsAnObstacle(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		info := w.Set.Meta.Info()
		info.Erase = func(context.Context) error { return outcome.New(outcome.Stopped, "the disk is gone") }
		w.Set.Meta = storetest.WithInfo(w.Set.Meta, info)
		check.True(w, strings.Contains(obstacle(w.Open(), outcome.Stopped).Detail, "the disk is gone"))
	})
}

func TestAListingThatMissesAnObjectDoesNotHideIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		neighbours(n)
		n.Always(func(c faults.Call) bool { // only a listing can find the catalog's snapshots
			return storetest.Op(provider.ObjectList, provider.LedgerList)(c) && !strings.HasPrefix(c.Key, "headwater.")
		}, faults.Fault{Kind: faults.Vanish})
		mustErase(n)
		check.Equal(w, w.Remains(secret), nil)
	})
}

// By itself GC would look again only after its grace, and at a ledger that it has never seen after six hours.
func TestAWriteThatLandsAfterItsRootWasDeletedIsErasedAtOnce(t *testing.T) {
	for write, config := range map[provider.Op]stream.Config{provider.ObjectPut: storetest.ObjectWAL, provider.LedgerCreate: storetest.LedgerOnly} {
		t.Run(write.String(), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				writer := w.Open()
				writer.Once(storetest.Op(write), faults.Fault{Kind: faults.LandLate})
				s := writer.Stream("s", config)
				s.Add(secret)
				check.OK(w, s.Delete(w.Context()))
				writer.MustClose()
				n := w.Open()
				mustErase(n)
				check.Equal(w, writer.Land(w.Context()), 1)
				check.Equal(w, len(w.Objects())+len(w.Ledgers()), 1)

				began := time.Now()
				check.Equal(w, mustErase(n).Suspects, 1)
				check.True(w, time.Since(began) < time.Second, "it waits for no grace")
				check.Equal(w, len(w.Objects())+len(w.Ledgers()), 0)
			})
		})
	}
}

func TestAnOrphanIsAnObstacleAndKeepsItsGrace(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(func(o *headwater.Options) { o.GC.DeleteOrphans = true })
		neighbours(n)
		orphan := w.NewObjects(func() { w.Orphan(w.Objects()[0], 1) })[0]
		check.Equal(w, obstacle(n, outcome.Held).Root, storetest.RootOf(orphan))
		time.Sleep(25 * time.Hour)
		mustErase(n)
	})
}

func TestADamagedNeighbourIsKeptAndNamed(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		kept := n.Stream("kept", stream.Config{})
		kept.Add(secret, "a")
		n.Retire()
		kept.MustTrim(1)
		object := w.Objects()[0]
		w.Flip(object, 3)

		found := obstacle(n, outcome.Held)
		check.Equal(w, []string{found.Root, found.Stream}, []string{storetest.RootOf(object), "kept"})
		w.Flip(object, 3)
		n.Retire() // lifts the quarantine
		mustErase(n)
		check.Equal(w, w.Remains(secret), nil)
		kept.CheckValues("a")
	})
}

func TestACopyOfTheMetadataErasesNothing(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		neighbours(w.Open())
		copied := w.On(provider.Set{Meta: memory.New().Meta, Objects: w.Set.Objects, Ledgers: w.Set.Ledgers})
		copied.Restore(w.Records(""))
		objects := w.Objects()
		obstacle(copied.Open(), outcome.NotOwner)
		check.Equal(w, w.Objects(), objects)
	})
}

// A task can copy a stream's entries just before the stream is deleted, and store them at any later time.
func TestATaskThatBeganBeforeADeletionLeavesNothing(t *testing.T) {
	for _, row := range []struct {
		name  string
		at    storetest.Matcher
		pause time.Duration
	}{
		{"before its record is stored", storetest.Writing(storetest.TaskKeys), time.Second},
		{"before its output is stored", storetest.Op(provider.ObjectPut), 10 * time.Second},
		{"for longer than its lease", storetest.Op(provider.ObjectPut), 100 * time.Second},
	} {
		t.Run(row.name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n, worker := w.Open(), w.Open()
				doomed, trimmed := n.Stream("doomed", stream.Config{}), n.Stream("trimmed", stream.Config{})
				doomed.Add(secret)
				trimmed.Add(secret, "a")
				paused, resume := worker.PauseAt(row.at)
				go func() { _, _ = worker.Materialize(w.Context(), materialize.PassOptions{}) }()
				<-paused
				check.OK(w, doomed.Delete(w.Context()))
				trimmed.MustTrim(1)

				time.AfterFunc(row.pause, resume)
				mustErase(n)
				check.Equal(w, w.Remains(secret), nil)
				time.Sleep(2 * row.pause)
				n.MustCollect() // takes only what nothing refers to
				check.Equal(w, w.Remains(secret), nil)
				trimmed.CheckValues("a")
			})
		})
	}
}

func TestEraseRefusesWhatItCannotDo(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		for _, roles := range []headwater.Roles{headwater.RoleMaterializer, headwater.RoleCollector} {
			n := w.Open(func(o *headwater.Options) { o.Roles = roles })
			check.Refused(w, check.ErrOf(n.Erase(w.Context(), erase.PassOptions{})), outcome.Unsupported)
		}
		for _, within := range []time.Duration{-1, time.Second} {
			check.Refused(w, check.ErrOf(headwater.New(w.Context(), w.Set, headwater.Options{EraseWithin: within})), outcome.Invalid)
		}
		n := w.Open()
		check.Refused(w, check.ErrOf(n.Erase(w.Context(), erase.PassOptions{Patience: -1})), outcome.Invalid)
		check.Refused(w, check.ErrOf(n.Erase(w.Context(), erase.PassOptions{OnProgress: func(erase.Report) { panic("host") }})), outcome.Panicked)

		neighbours(n)
		n.Delay(map[provider.Op]time.Duration{provider.ObjectPut: time.Minute})
		check.Refused(w, check.ErrOf(n.Erase(w.Within(time.Second), erase.PassOptions{})), outcome.Timeout)
		time.AfterFunc(time.Second, n.MustClose)
		check.True(w, check.ErrOf(n.Erase(w.Context(), erase.PassOptions{})) != nil)
		check.Refused(w, check.ErrOf(n.Erase(w.Context(), erase.PassOptions{})), outcome.Closed)
		time.Sleep(time.Minute) // Close is still waiting for the slow PUT of its snapshot
	})
}

func withinAnHour(o *headwater.Options) { o.EraseWithin = time.Hour }

func TestTheBoundHoldsWheneverDataIsDeletedAndAcrossRestarts(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		for _, before := range []time.Duration{0, 6 * time.Second, 29 * time.Minute} {
			n := w.Open(storetest.Background, withinAnHour)
			time.Sleep(before)
			neighbours(n)
			for range 6 {
				n.MustClose()
				n = w.Open(storetest.Background, withinAnHour)
				time.Sleep(10 * time.Minute)
				check.Equal(w, n.Findings(diagnosis.EraseOverdue), []diagnosis.Finding{})
			}
			check.Equal(w, w.Remains(secret), nil)
			n.MustClose()
		}
	})
}

func TestARestartSoonAfterAnErasureStartsNoOther(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		mustErase(w.Open())
		n := w.Open(storetest.Background, withinAnHour)
		neighbours(n)
		time.Sleep(29 * time.Minute)
		check.True(w, w.Remains(secret) != nil)
		time.Sleep(2 * time.Minute)
		check.Equal(w, w.Remains(secret), nil)
	})
}

func TestAProcessThatDoesNotEraseTellsWhetherAnotherDoes(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		watcher := w.Open(withinAnHour)
		time.Sleep(61 * time.Minute)
		check.Equal(w, len(watcher.Findings(diagnosis.EraseOverdue)), 1)
		mustErase(w.OpenSkewed(50 * 365 * 24 * time.Hour))
		time.Sleep(2 * time.Minute)
		check.Equal(w, len(watcher.Findings(diagnosis.EraseOverdue)), 1, "a time from the future proves nothing")
		w.Open(storetest.Background, withinAnHour)
		time.Sleep(2 * time.Minute)
		check.Equal(w, watcher.Findings(diagnosis.EraseOverdue), []diagnosis.Finding{})
	})
}

// sizelessLedgers gives no size for a ledger, as BookKeeper does for an open one whose bookies are slow to answer.
type sizelessLedgers struct{ provider.Ledgers }

func (l sizelessLedgers) List(ctx context.Context, after provider.LedgerID, limit int) ([]provider.Ledger, error) {
	page, err := l.Ledgers.List(ctx, after, limit)
	for i := range page {
		page[i].Size = 0
	}
	return page, err
}

func TestALedgerThatIsListedAsEmptyIsErasedToo(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		set := w.Set
		set.Ledgers = sizelessLedgers{set.Ledgers}
		n := w.On(set).Open()
		doomed, kept := n.Stream("doomed", stream.Config{}), n.Stream("kept", stream.Config{})
		doomed.Add(secret)
		kept.Add("a")
		check.OK(w, doomed.Delete(w.Context()))
		mustErase(n)
		check.Equal(w, w.Remains(secret), nil)
		kept.CheckValues("a")
	})
}

func TestAReadThatEndsJustAfterAPassOfGCIsNoObstacle(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		ctx, endRead := context.WithCancel(w.Context())
		defer endRead()
		passes, reader := 0, w.Open()
		n := w.Open(func(o *headwater.Options) {
			o.Wrappers = []wrap.Wrapper{{Collect: func(ctx context.Context, opts gc.PassOptions, next gc.Collector) (gc.Report, error) {
				report, err := next.Collect(ctx, opts)
				passes++
				if passes == 8 {
					endRead()
					time.Sleep(40 * time.Second) // the reader's lease lets go
				}
				return report, err
			}}}
		})
		neighbours(n)
		reader.Always(storetest.Op(provider.ObjectRead), faults.Fault{Delay: time.Hour})
		go func() { _, _ = reader.Stream("kept", stream.Config{}).Read(ctx, stream.ReadRequest{}) }()
		time.Sleep(time.Minute)

		mustErase(n)
		check.True(w, passes > 8)
		check.Equal(w, w.Remains(secret), nil)
	})
}

func TestTheBoundHoldsOnABusyStoreWhateverTheFallbackWindow(t *testing.T) {
	for within, window := range map[time.Duration]time.Duration{erase.MinWithin: 0, time.Hour: 2 * time.Hour} {
		t.Run(within.String(), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open(storetest.Background, func(o *headwater.Options) { o.EraseWithin, o.Materialize.FallbackWindow = within, window })
				busy := n.Stream("busy", stream.Config{})
				for i := range 60 {
					if i == 30 {
						busy.MustTrim(busy.Add(secret).End)
					}
					busy.Add("a")
					time.Sleep(within / 30)
					check.Equal(w, n.Findings(diagnosis.EraseOverdue), []diagnosis.Finding{})
				}
				check.Equal(w, w.Remains(secret), nil)
			})
		})
	}
}

func TestRestartsDoNotHideThatNoErasureHasEverCompleted(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		neighbours(w.Open())
		for _, overdue := range []int{0, 1} {
			n := w.Open(storetest.Background, withinAnHour)
			n.Always(storetest.Op(provider.ObjectDelete), storetest.Denial)
			time.Sleep(31 * time.Minute)
			check.Equal(w, len(n.Findings(diagnosis.EraseOverdue)), overdue)
			n.MustClose()
		}
	})
}

// A diagnosis looks closely at only a thousand of the streams that have had an entry from the future.
func TestAnEntryFromTheFutureIsNamedAmongManyThatKeepNothing(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, config := w.Open(), stream.Config{Retention: stream.Retention{Age: time.Hour}}
		future := stream.Entry{Time: time.Now().AddDate(50, 0, 0)}
		stopped := n.Stream("stopped", config)
		stopped.MustAppend(future)
		stopped.Add(secret)
		time.Sleep(2 * time.Hour)
		for i := range 1000 {
			n.Stream(fmt.Sprint(i), config).MustAppend(append(storetest.Texts("a", "b"), future)...)
		}
		check.Equal(w, obstacle(n, outcome.Held).Stream, "stopped")
	})
}

func TestDamageThatStopsRetentionInsideAGenerationIsAnObstacle(t *testing.T) {
	for _, quarantined := range []bool{false, true} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			s := n.Stream("s", stream.Config{})
			s.Add(secret)
			n.Retire()
			time.Sleep(2 * time.Hour)
			s.Add("b")
			n.Retire()
			n.MustCollect()
			check.OK(w, s.Reconfigure(w.Context(), stream.Config{Retention: stream.Retention{Age: time.Hour}}))
			check.Equal(w, len(w.Objects()), 1, "objects")
			merged := w.Objects()[0]
			w.Flip(merged, 3)
			if quarantined {
				check.Equal(w, len(check.Must(w.Open().Stream("s", stream.Config{}).Damaged(w.Context()))(w)), 1)
			}
			n.MustCollect() // an ordinary pass leaves the generation until it can go whole

			check.Equal(w, obstacle(n, outcome.Damaged).Stream, "s")
			w.Flip(merged, 3)
			n.Retire() // lifts the quarantine
			mustErase(n)
			check.Equal(w, w.Remains(secret), nil)
			s.CheckValues("b")
		})
	}
}
