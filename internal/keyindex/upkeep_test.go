package keyindex_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/backup"
	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/keyindex"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

func runsOf(s *storetest.Handle) []catalog.KeyRun {
	w := s.World
	cat := check.Must(catalog.Open(w.Context(), w.Set))(w)
	return check.Must(catalog.Collect(cat.KeyRunsOf(w.Context(), s.ID(), s.ID())))(w)
}

func postingsOf(s *storetest.Handle) (total int64) {
	for _, run := range runsOf(s) {
		total += run.Postings
	}
	return total
}

// objectOf returns the key of the object of a stream's only run.
func objectOf(s *storetest.Handle) string {
	runs, objects := runsOf(s), s.World.Objects()
	check.Equal(s.World, len(runs), 1, "runs")
	return objects[slices.IndexFunc(objects, func(key string) bool { return storetest.RootOf(key) == runs[0].Root().String() })]
}

func TestRunsAreBuiltAndMergedInTheBackground(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background, func(o *headwater.Options) { o.Materialize.GenerationBytes = 1000 })
		s := n.Stream("s", storetest.Indexed)
		for range 150 {
			addKeys(s, 100, 100)
			time.Sleep(10 * time.Millisecond)
			check.True(w, len(runsOf(s)) <= 4)
		}
		check.Equal(w, s.MustStatus().Indexed, 15_000)
		check.Equal(w, postingsOf(s), 15_000)
		check.True(w, len(runsOf(s)) > 1)
		checkWhole(s, "key7")
	})
}

func TestAnIndexCanBeTurnedOnAndOff(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		writer := w.Open()
		s := writer.Stream("s", stream.Config{})
		addKeys(s, 70_000, 70_000)
		check.OK(w, s.Reconfigure(w.Context(), storetest.Indexed))
		check.True(w, check.Must(writer.List(w.Context(), headwater.ListRequest{}))(w).Streams[0].Config.IndexKeys)
		check.Equal(w, s.OffsetOf("key5"), 5, "before it is built")

		worker := w.Open(storetest.Background)
		time.Sleep(2 * time.Second)
		check.Equal(w, s.MustStatus().Indexed, 70_000, "once another process has found it")
		object := objectOf(s)
		check.OK(w, s.Reconfigure(w.Context(), stream.Config{}))
		check.False(w, s.MustStatus().Config.IndexKeys)
		time.Sleep(5 * time.Minute)
		worker.MustCollect()
		check.Equal(w, len(w.Records("X"))+len(w.Records("x")), 0)
		check.False(w, slices.Contains(w.Objects(), object))
	})
}

func TestALostOrDamagedIndexIsBuiltAgain(t *testing.T) {
	for name, harm := range map[string]func(*storetest.World, string){
		"a flipped row":       func(w *storetest.World, object string) { w.Flip(object, 3) },
		"a flipped page":      func(w *storetest.World, object string) { w.Flip(object, 30) },
		"a missing object":    func(w *storetest.World, object string) { check.OK(w, w.Set.Objects.Delete(w.Context(), object)) },
		"a spoilt record":     func(w *storetest.World, _ string) { w.Spoil(w.Records("x")[0]) },
		"a missing record":    func(w *storetest.World, _ string) { w.Wipe("x") },
		"a spoilt own record": func(w *storetest.World, _ string) { w.Spoil(w.Records("X")[0]) },
	} {
		for _, finder := range []string{"a read", "verify", "a merge", "a backup"} {
			t.Run(name+"/"+finder, func(t *testing.T) {
				storetest.Run(t, func(w *storetest.World) {
					w.Near()
					n := w.Open()
					s := n.Stream("s", storetest.Indexed)
					addKeys(s, 100, 10)
					n.Retire()
					harm(w, objectOf(s))
					switch finder {
					case "a read":
						checkWhole(s, "key3")
					case "verify":
						n.MustVerify()
					case "a merge":
						addKeys(s, 100, 10)
					case "a backup":
						s = backUpAndRestore(w, n)
						n, w = s.World.Open(), s.World
					}
					n.Retire()
					check.Equal(w, postingsOf(s), int64(s.MustStatus().End))
					check.Equal(w, s.MustStatus().Indexed, s.MustStatus().End)
					rebuilt := objectOf(s)
					checkWhole(w.Open().Stream("s", stream.Config{}), "key3")
					check.Equal(w, objectOf(s), rebuilt, "the new run is sound")
					check.Equal(w, n.Findings(diagnosis.Damage), []diagnosis.Finding{})
				})
			})
		}
	}
}

// backUpAndRestore returns the stream "s" of a copy of a store.
func backUpAndRestore(w *storetest.World, n *storetest.Node) *storetest.Handle {
	place, restored := memory.New().Objects, w.On(memory.New())
	check.Must(n.BackupTo(w.Context(), place, backup.Options{}))(w)
	check.Must(backup.Restore(w.Context(), place, restored.Set, backup.RestoreOptions{}))(w)
	return restored.Open().Stream("s", stream.Config{})
}

func TestAnIndexIsBackedUpWithItsStream(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.Indexed)
		addKeys(s, 10_000, 100)
		n.Stream("keyless", storetest.Indexed).Add("v")
		n.Retire()
		restored := backUpAndRestore(w, n)
		restored.World.Open().MustCollect()
		object := objectOf(restored)
		checkWhole(restored, "key3")
		check.Equal(w, objectOf(restored), object, "it did not have to be dropped")
	})
}

func TestAnIndexShrinksWithItsStreamAndGoesWithIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", compacting)
		addKeys(s, 1000, 10)
		n.Retire()
		s.MustTrim(600)
		n.Retire()
		check.Equal(w, postingsOf(s), 400)
		check.Must(s.TrimCommitted(w.Context(), 1000))(w)
		n.Retire()
		check.Equal(w, postingsOf(s), 10)
		checkWhole(s, "key3")
		n.MustCollect()
		check.Equal(w, check.Must(n.Space(w.Context()))(w).Objects.Dead, 0, "a run is live")
		n.MustClose()
		w.CheckDrainsToEmpty()
	})
}

func TestAnErasureRemovesThePostingsOfWhatIsGone(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		trimmed, compacted := n.Stream("trimmed", storetest.Indexed), n.Stream("compacted", compacting)
		addKeys(trimmed, 100, 100)
		addKeys(compacted, 100, 100)
		compacted.Set("key0")
		n.Retire()
		trimmed.MustTrim(1)
		check.Must(compacted.TrimCommitted(w.Context(), 101))(w)
		n.Retire()
		check.Equal(w, []int64{postingsOf(trimmed), postingsOf(compacted)}, []int64{100, 100})
		time.Sleep(25 * time.Hour) // for the tombstone
		n.Retire()
		old := []string{objectOf(trimmed), objectOf(compacted)}

		check.Must(n.Erase(w.Context(), erase.PassOptions{}))(w)
		check.Equal(w, []int64{postingsOf(trimmed), postingsOf(compacted)}, []int64{99, 99})
		check.False(w, slices.ContainsFunc(w.Objects(), func(key string) bool { return slices.Contains(old, key) }))
		checkWhole(trimmed, "key0", "key1")
		checkWhole(compacted, "key0", "key1")

		trimmed.MustTrim(2)
		check.OK(w, keyindex.DropStale(w.Context(), check.Must(catalog.Open(w.Context(), w.Set))(w)))
		check.Equal(w, postingsOf(trimmed), 0, "an eraser that is built alone drops the run")
	})
}

func TestAnErasureRemovesARunThatTheIndexHasLost(t *testing.T) {
	for name, lost := range map[string][]string{"its record": {"x"}, "the index's record": {"X"}, "both": {"x", "X"}} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open()
				s := n.Stream("s", storetest.Indexed)
				addKeys(s, 100, 100)
				n.Retire()
				checkWhole(s, "key1")
				object := objectOf(s)
				// A bookmark's state has a ref like a run's, and this one even ends as a run does.
				const padding = 100 << 10
				state := make([]byte, padding+runsOf(s)[0].Size)
				check.OK(w, w.Set.Objects.Read(w.Context(), object, 0, state[padding:]))
				bookmark := check.Must(s.Bookmarks().Take(w.Context(), "b", coord.TakeOptions{Create: new(stream.Offset(100))}))(w)
				check.OK(w, bookmark.Save(w.Context(), coord.Place{Offset: 100, State: state}))
				for _, prefix := range lost {
					w.Wipe(prefix)
				}
				s.MustTrim(1)

				check.Must(n.Erase(w.Context(), erase.PassOptions{}))(w)
				check.False(w, slices.Contains(w.Objects(), object))
				check.Equal(w, check.Must(s.Bookmarks().Load(w.Context(), "b"))(w).State, state)
				check.OK(w, s.Reconfigure(w.Context(), storetest.Indexed))
				checkWhole(s, "key0", "key1")
			})
		})
	}
}

func TestARunFromBeforeAnErasureIsNotPublishedAfterIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		slow, eraser := w.Open(), w.Open()
		s := eraser.Stream("s", stream.Config{IndexKeys: true, Profile: stream.LedgerOnly})
		addKeys(s, 100, 100)
		erased := slow.Before(storetest.Writing("r"), func() { // it has read the entries, and reserves the run's root
			s.MustTrim(1)
			check.Must(eraser.Erase(w.Context(), erase.PassOptions{}))(w)
		})
		slow.Retire()
		check.True(w, erased.Load())
		check.Equal(w, postingsOf(s), 99)
	})
}

func TestAnErasureWaitsForItsOwnProcesssRunOfADeletedStream(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{IndexKeys: true, Profile: stream.LedgerOnly})
		addKeys(s, 100, 100)
		n.Once(storetest.Op(provider.ObjectPut), faults.Fault{Delay: 10 * time.Second}) // the run's
		go func() { _, _ = n.Materialize(w.Context(), materialize.PassOptions{}) }()
		time.Sleep(time.Second)
		check.OK(w, s.Delete(w.Context()))
		check.Must(n.Erase(w.Context(), erase.PassOptions{}))(w)
		time.Sleep(time.Minute)
		check.Equal(w, w.Objects(), nil)
	})
}

func TestAnIndexThatAnEarlierReleaseLeftBehindIsPurged(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.Indexed)
		s.Set("a=1")
		n.Retire()
		left := slices.Concat(w.Records("X"), w.Records("x"))
		n.DeleteStreams()
		n.MustCollect()
		w.Put(left...)
		n.Retire()
		check.Equal(w, len(w.Records("X"))+len(w.Records("x")), 0)
	})
}

func TestAFailingBuildIsAFindingUntilItSucceeds(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		s := n.Stream("s", storetest.Indexed)
		n.Always(storetest.Writing("x"), faults.Fault{Kind: faults.Fail, Class: outcome.NoSpace})
		addKeys(s, 40_000, 10)
		for range 3 {
			time.Sleep(90 * time.Second)
			check.Equal(w, n.Findings(diagnosis.Unindexed)[0].Class, outcome.NoSpace)
		}
		n.Inject(nil)
		time.Sleep(90 * time.Second)
		check.Equal(w, n.Findings(diagnosis.Unindexed), []diagnosis.Finding{})
		check.Equal(w, s.MustStatus().Indexed, 40_000)
	})
}

func TestAStreamThatNobodyIndexesIsStillSearchedWithinTheBudget(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(func(o *headwater.Options) { o.IndexBytes = 1 << 20 })
		s := n.Stream("s", storetest.Indexed)
		addKeys(s, 100_000, 100_000)
		check.Equal(w, s.OffsetOf("key1"), 1)
		check.Equal(w, n.Findings(diagnosis.Unindexed)[0].Stream, "s")
	})
}

func TestAnIdleIndexWritesNothing(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		for i := range 3 {
			addKeys(n.Stream(fmt.Sprint(i), storetest.Indexed), 40_000>>(4*i), 10)
		}
		time.Sleep(10 * time.Minute)
		written := n.Before(storetest.Writing("X"), func() {})
		time.Sleep(time.Hour)
		check.False(w, written.Load())
	})
}

func TestManyLostRunsDoNotFailABackup(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		var streams []*storetest.Handle
		for _, name := range "abcdefghijklmnopqrst" {
			s := n.Stream(string(name), storetest.Indexed)
			s.Set("k=v")
			streams = append(streams, s)
		}
		n.Retire()
		for _, s := range streams {
			check.OK(w, w.Set.Objects.Delete(w.Context(), objectOf(s)))
		}
		check.Equal(w, backUpAndRestore(w, n).OffsetOf("k"), 0)
	})
}

func TestABadRunDoesNotFailTheVerifyOfAProcessThatMayNotWrite(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.Indexed)
		s.Set("k=v")
		n.Retire()
		w.Flip(objectOf(s), 3)
		n.Always(storetest.Op(provider.MetaCommit), storetest.Denial)
		n.MustVerify()
		check.Equal(w, s.OffsetOf("k"), 0)
	})
}

func TestCloseSettlesAnIndexThatTheProcessHasAddedMuchTo(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		for _, step := range []struct{ appended, indexed int }{{40_000, 40_000}, {1000, 41_000}, {10, 41_000}, {500, 41_510}} {
			n := w.Open(storetest.Background)
			s := n.Stream("s", storetest.Indexed)
			time.Sleep(2 * time.Second) // for the first survey
			addKeys(s, step.appended, step.appended)
			check.OK(w, n.Close(w.Context()))
			s = w.Open().Stream("s", storetest.Indexed)
			check.Equal(w, int(s.MustStatus().Indexed), step.indexed)
			check.True(w, len(runsOf(s)) <= 2)
		}
	})
}
