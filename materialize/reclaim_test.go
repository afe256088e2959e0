package materialize_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/catalog"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// stored returns the size of all objects and ledgers, as the providers have it.
func stored(w *storetest.World) (bytes int64) {
	for _, key := range w.Objects() {
		object, _ := w.Set.Objects.Stat(w.Context(), key) // GC may just have deleted it
		bytes += object.Size
	}
	for _, ledger := range w.Ledgers() {
		bytes += ledger.Size
	}
	return bytes
}

func vacateAll(n *storetest.Node) (materialize.Report, error) {
	opts := materialize.PassOptions{NoGrace: true}
	for _, key := range n.World.Objects() {
		opts.Vacate = append(opts.Vacate, storetest.RootOf(key))
	}
	return n.Materialize(n.World.Context(), opts)
}

// seldom spaces out the passes, for a test that spans days.
func seldom(o *headwater.Options) {
	o.GC.Interval = time.Minute
	o.Materialize.SurveyInterval = 20 * time.Minute
}

func TestRetentionFreesSpaceBesideAStreamThatKeepsEverything(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		audit, value := n.Stream("audit", plain), storetest.Noise(1, 20_000)
		for range 24 {
			for i := range 5 {
				n.Stream(fmt.Sprint(i), stream.Config{Retention: stream.Retention{Age: 20 * time.Minute}}).MustAppend(stream.Entry{Value: value})
			}
			audit.Add("a")
			time.Sleep(5 * time.Minute)
		}
		time.Sleep(2 * time.Hour)
		check.True(w, stored(w) < 4<<10, fmt.Sprint(stored(w)))
		check.Equal(w, len(audit.Values()), 24)
	})
}

// A census skips over a long run of commits in a ledger, and a joint commit can lie among those.
func TestAnObjectThatOnlyAJointCommitKeepsIsReclaimed(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		kept, doomed := n.Stream("kept", storetest.LedgerOnly), n.Stream("doomed", storetest.ObjectWAL)
		for range 70 {
			kept.Add("a")
		}
		object := w.NewObjects(func() {
			check.Must(n.Commit(w.Context(), headwater.Txn{Appends: []headwater.Append{
				{Stream: kept.Stream, Batch: storetest.BatchOf("joint")}, {Stream: doomed.Stream, Batch: stream.Batch{Entries: storetest.Kibibytes(1, 500)}},
			}}))(w)
		})[0]
		kept.Add("b")
		want := kept.All(stream.Committed)
		check.OK(w, doomed.Delete(w.Context()))
		n.MustClose()

		n = w.Open()
		n.Retire()
		n.MustCollect()
		check.False(w, slices.Contains(w.Objects(), object))
		storetest.CheckEntries(w, existing(n, "kept").All(stream.Committed), want)
	})
}

func TestMergesOfUnlikeLifetimesShareNoObject(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		for range 2 {
			for i, age := range []time.Duration{0, 0, 3 * time.Hour, 3 * time.Hour, 30 * 24 * time.Hour} {
				n.Stream(fmt.Sprint(i), stream.Config{Retention: stream.Retention{Age: age}}).Add("a")
			}
			n.Retire()
		}
		n.MustCollect()
		check.Equal(w, len(w.Objects()), 3)
	})
}

func TestTheBackgroundFreesLedgersThatALedgerOnlyStreamKeeps(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		n.Strand()
		time.Sleep(2 * time.Minute)
		check.True(w, stored(w) < 4<<10, fmt.Sprint(stored(w)))
		tiny := existing(n, "tiny")
		tiny.Add("t")
		check.Equal(w, strings.Join(tiny.Values(), ""), strings.Repeat("t", 19))
		check.Equal(w, tiny.MustStatus().Config.Profile, stream.LedgerOnly)
	})
}

func TestALedgerOnlyStreamStaysInLedgersThatItFills(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background, func(o *headwater.Options) { o.Append.LedgerBytes = 4 << 20 })
		s := n.Stream("s", storetest.LedgerOnly)
		for range 2000 {
			s.MustAppend(stream.Entry{Value: make([]byte, 8<<10)})
		}
		time.Sleep(3 * time.Hour)
		n.Retire()
		check.Equal(w, w.Objects(), nil)
		space := check.Must(n.Space(w.Context()))(w)
		check.Equal(w, space.Live(), stored(w))
	})
}

func TestALedgerOnlyStreamsSmallCommitsDoNotKeepTheirRecords(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		s := n.Stream("s", storetest.LedgerOnly)
		for range 5000 {
			s.Add("a")
		}
		time.Sleep(50 * time.Minute)
		check.Equal(w, w.Objects(), nil, "retention may yet take them")
		time.Sleep(30 * time.Minute)
		check.Equal(w, w.Records(storetest.CommitKeys), nil)
		check.Equal(w, w.Ledgers(), nil)
		check.Equal(w, len(s.Values()), 5000)
	})
}

func TestASlowStreamsObjectsGrowLogarithmically(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", plain)
		var most int
		const appends = 2200 / check.Stride
		for i := range appends { // each pass merges two entries, as an hour's wait would
			s.Add(fmt.Sprintf("%04d", i))
			n.Retire()
			most = max(most, len(w.Records(storetest.GenerationKeys)))
			if i%50 == 0 {
				n.MustCollect()
			}
		}
		n.MustCollect()
		check.True(w, most <= 2*32+2, fmt.Sprint(most))
		check.Equal(w, len(w.Objects()), len(w.Records(storetest.GenerationKeys)))
		check.Equal(w, len(s.Values()), appends)
		n.MustVerify()
	})
}

func TestTheBackgroundMergesTiers(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background, seldom)
		s := n.Stream("s", plain)
		for range 120 {
			s.Add("a")
			time.Sleep(30 * time.Minute)
		}
		check.True(w, len(w.Objects()) < 16, fmt.Sprint(len(w.Objects())))
		check.Equal(w, len(s.Values()), 120)
	})
}

// fullObjects refuses every Put that may not use the reserve, once it is full.
type fullObjects struct {
	provider.Objects
	full *atomic.Bool
}

func (o fullObjects) Put(ctx context.Context, key string, body *io.SectionReader) error {
	if o.full.Load() && !provider.MayUseReserve(ctx) && strings.Contains(key, "/") {
		return outcome.New(outcome.NoSpace, "the disk is full")
	}
	return o.Objects.Put(ctx, key, body)
}

func TestOnAFullDiskOnlyWorkThatFreesSpaceUsesTheReserve(t *testing.T) {
	for name, finish := range map[string]func(*storetest.Node){
		"background": func(n *storetest.Node) {
			n.World.Open(storetest.Background)
			time.Sleep(time.Minute)
		},
		"one call": func(n *storetest.Node) {
			check.Class(n.World, check.ErrOf(n.Materialize(n.World.Context(), materialize.PassOptions{NoGrace: true})), outcome.NoSpace)
			n.MustCollect()
		},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				var full atomic.Bool
				w.Set.Objects = fullObjects{w.Set.Objects, &full}
				n := w.Open()
				big, tiny, alone := n.Stream("big", plain), n.Stream("tiny", plain), n.Stream("alone", plain)
				big.MustAppend(storetest.Kibibytes(1, 4000)...)
				tiny.Add("t")
				check.OK(w, n.Roll(w.Context()))
				alone.MustAppend(storetest.Kibibytes(2, 1000)...)
				check.OK(w, n.Roll(w.Context()))
				full.Store(true)
				check.OK(w, big.Delete(w.Context()))

				finish(n)
				check.True(w, stored(w) < 1100<<10, fmt.Sprint(stored(w)))
				check.Equal(w, alone.MustStatus().Materialized, 0)
				tiny.CheckValues("t")
			})
		})
	}
}

func TestAMoveLeavesOutWhatIsTrimmed(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", plain)
		entries := append(storetest.Kibibytes(1, 200), stream.Entry{Value: []byte("batch"), Span: 5}, stream.Entry{Value: []byte("last")})
		s.MustAppend(entries...)
		n.Retire()
		s.MustTrim(202)
		n.Retire()
		n.MustCollect()
		check.True(w, stored(w) < 200, fmt.Sprint(stored(w)))
		s.CheckValues("batch", "last")
		check.Equal(w, s.All(stream.Committed)[0].Offset, 200)
		n.MustVerify()
	})
}

func TestAMovedCompactedViewKeepsItsTombstonesForTheirAgeAndNoLonger(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.Compacting)
		s.Set("trimmed=0", "a=1", "b=1", "a=2", "b")
		n.Retire()
		check.Must(s.TrimCommitted(w.Context(), 5))(w)
		s.MustTrim(1)
		n.MustCollect()
		time.Sleep(50 * time.Minute)

		old := w.Objects()
		check.Equal(w, check.Must(vacateAll(n))(w).Generations, 1)
		n.MustCollect()
		check.True(w, len(w.Objects()) == 1 && w.Objects()[0] != old[0])
		check.Equal(w, w.Remains("trimmed"), nil)
		n.Retire()
		s.CheckCompacted("3:a=2", "4:b")
		time.Sleep(11 * time.Minute)
		n.Retire()
		s.CheckCompacted("3:a=2")
	})
}

func TestAMoveThatLosesARaceIsNotPublished(t *testing.T) {
	for _, config := range []stream.Config{plain, storetest.Compacting} {
		storetest.Run(t, func(w *storetest.World) {
			n, rival := w.Open(), w.Open()
			s := n.Stream("s", config)
			s.Set("k=1")
			n.Retire()
			n.MustCollect()
			paused, resume := n.PauseAt(storetest.Op(provider.ObjectPut))
			go func() {
				<-paused
				w.Wipe(storetest.TaskKeys) // as if its lease had run out
				rival.Stream("s", config).Set("k=2")
				rival.Retire()
				resume()
			}()
			_, _ = vacateAll(n) // it may find its task gone
			n.Retire()
			s.CheckValues("1", "2")
			if config.Compaction.Enabled {
				s.CheckCompacted("1:k=2")
			}
			n.MustVerify()
		})
	}
}

func TestAFaultAtEachCallOfAMoveLosesNothing(t *testing.T) {
	for _, kind := range []faults.Kind{faults.Fail, faults.LoseReply, faults.LandLate} {
		for call, reached := int64(1), true; reached; call += check.Stride {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open()
				s := n.Stream("s", storetest.Compacting)
				s.Set("gone=0", "a=1", "a=2")
				n.Retire()
				s.MustTrim(1)
				var calls atomic.Int64
				n.Always(func(faults.Call) bool { return calls.Add(1) == call }, faults.Fault{Kind: kind})
				_, _ = vacateAll(n) // it may fail
				reached = calls.Load() >= call
				n.Inject(nil)
				n.MustCollect()
				for _, write := range n.Late() {
					_ = write(w.Context()) // it may no longer apply
				}
				s.CheckValues("1", "2")

				n.Retire()
				check.Must(vacateAll(n))(w)
				n.MustCollect()
				s.CheckValues("1", "2")
				s.CheckCompacted("2:a=2")
				check.Equal(w, w.Remains("gone"), nil)
				check.Equal(w, len(w.Records(storetest.GenerationKeys)), 2)
			})
		}
	}
}

func TestVacateRefusesANameThatIsNoRoots(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		check.Refused(w, check.ErrOf(w.Open().Materialize(w.Context(), materialize.PassOptions{Vacate: []string{"../x"}})), outcome.Invalid)
	})
}

func TestDeadSpaceThatCannotBeReclaimedIsAFindingWhileThatLasts(t *testing.T) {
	for _, op := range []provider.Op{provider.ObjectPut, provider.LedgerList} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open(storetest.Background)
			n.Always(storetest.Op(op), storetest.Denial)
			n.Strand()
			time.Sleep(20 * time.Minute)
			check.Equal(w, finding(n, diagnosis.DeadSpace, "").Class, outcome.Denied)
			n.Inject(nil)
			time.Sleep(10 * time.Minute)
			check.Equal(w, finding(n, diagnosis.DeadSpace, ""), nil)
			check.True(w, stored(w) < 4<<10)
		})
	}
}

func TestSpaceTellsAStreamWhatItKeeps(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		small, large, apart := n.Stream("small", plain), n.Stream("large", plain), n.Stream("apart", plain)
		small.MustAppend(storetest.Kibibytes(1, 100)...)
		large.MustAppend(storetest.Kibibytes(2, 500)...)
		apart.MustAppend(storetest.Kibibytes(3, 2000)...)
		n.Retire()
		n.MustCollect()
		check.Equal(w, check.Must(n.Space(w.Context()))(w), stream.Space{Objects: stream.Usage{Count: 2, Live: stored(w)}})

		check.OK(w, large.Delete(w.Context()))
		small.MustTrim(30)
		inKiB := func(s *storetest.Handle) []int64 {
			space := check.Must(s.Space(w.Context()))(w)
			return []int64{space.Objects.Count, space.Live() >> 10, space.Dead() >> 10}
		}
		check.Equal(w, inKiB(small), []int64{1, 70, 531})
		check.Equal(w, inKiB(apart), []int64{1, 2006, 0})
		check.Refused(w, check.ErrOf(large.Space(w.Context())), outcome.NotFound)
	})
}

func TestAQuietStoreTakesNoCensus(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(inBackground)
		n.Stream("s", plain).Add("a")
		time.Sleep(30 * time.Minute)
		before := n.Calls(provider.ObjectList)
		time.Sleep(3 * time.Hour)
		check.True(w, n.Calls(provider.ObjectList)-before <= 3, "one an hour")
	})
}

func TestRetentionKeepsUpWithALedgerOnlyStreamThatHasBeenMoved(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{Profile: stream.LedgerOnly, Retention: stream.Retention{Age: 10 * time.Hour}})
		for range 10 {
			s.Add("a")
			time.Sleep(time.Hour)
		}
		opts := materialize.PassOptions{NoGrace: true}
		for _, ledger := range w.Ledgers() {
			opts.Vacate = append(opts.Vacate, catalog.RootID(ledger.ID).String())
		}
		check.Equal(w, check.Must(n.Materialize(w.Context(), opts))(w).Generations, 1)
		time.Sleep(4*time.Hour + time.Minute)
		n.MustCollect()
		check.Equal(w, s.MustStatus().Trim, 5)
	})
}

// fullLedgers says that it is full, and refuses nothing.
type fullLedgers struct{ provider.Ledgers }

func (l fullLedgers) Info() provider.Info {
	info := l.Ledgers.Info()
	info.Check = func(context.Context) []*outcome.Error { return []*outcome.Error{outcome.New(outcome.NoSpace, "full")} }
	return info
}

func TestAProcessThatHasWrittenNothingLearnsThatTheDiskIsFull(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", plain)
		s.MustAppend(storetest.Kibibytes(1, 1000)...)
		n.Retire()
		s.MustTrim(500)
		check.Equal(w, n.Retire().Generations, 0, "it is within the budget")
		w.Set.Ledgers = fullLedgers{w.Set.Ledgers}
		check.Equal(w, w.Open().Retire().Bytes, 500<<10)
	})
}
