package materialize_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// copied is a backup of a stream from its start.
type copied []stream.Entry

func (c copied) Read(_ context.Context, _ stream.ID, req stream.ReadRequest) (stream.ReadResult, error) {
	i := slices.IndexFunc(c, func(e stream.Entry) bool { return e.End() > req.From })
	if i < 0 {
		return stream.ReadResult{}, outcome.New(outcome.EndOfStream, "it ends")
	}
	return stream.ReadResult{Entries: c[i : i+1], Next: c[i].End()}, nil
}

func declare(s *storetest.Handle, start, end stream.Offset) (materialize.RepairReport, error) {
	return s.Repair(s.World.Context(), materialize.RepairOptions{DeclareLost: storetest.Span(start, end)})
}

func lostRanges(s *storetest.Handle) (ranges []stream.Range) {
	for _, loss := range check.Must(s.Losses(s.World.Context(), 0, 0))(s.World) {
		ranges = append(ranges, loss.Range)
	}
	return ranges
}

// generationBlocks returns n entries that each fill a block of a generation.
func generationBlocks(n int) (entries []stream.Entry) {
	for i := range n {
		entries = append(entries, stream.Entry{Value: storetest.Noise(byte(i), 70_000)})
	}
	return entries
}

// twoHoles leaves a stream of 5 entries in one commit or generation, in which offsets 1 and 3 are damaged.
func twoHoles(w *storetest.World, materialized bool) (n *storetest.Node, s *storetest.Handle, object string, all []stream.Entry) {
	entries := blocks(5)
	if materialized {
		entries = generationBlocks(5)
	}
	n = w.Open()
	s = n.Stream("s", storetest.ObjectWAL)
	object = w.NewObjects(func() { s.MustAppend(entries...) })[0]
	if materialized {
		object = w.NewObjects(func() { n.Retire() })[0]
	}
	all = s.All(stream.Committed)
	flipTwo(w, object, all)
	n.MustClose()
	n = w.Open()
	return n, existing(n, "s"), object, all
}

// flipTwo flips a bit in the middle of the entries at offsets 1 and 3.
func flipTwo(w *storetest.World, object string, all []stream.Entry) {
	size := len(all[0].Value)
	w.Flip(object, size*3/2)
	w.Flip(object, size*7/2)
}

func inCommitAndGeneration(t *testing.T, test func(w *storetest.World, materialized bool)) {
	for name, materialized := range map[string]bool{"commit": false, "generation": true} {
		t.Run(name, func(t *testing.T) { storetest.Run(t, func(w *storetest.World) { test(w, materialized) }) })
	}
}

// An erasure cancels the task of a process that has lost its lease, and does not wait for it.
func TestARepairThatIsPausedPastItsLeaseDoesNotUndoAnErasure(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, repairer := w.Open(), w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		// Two generations that are too large to be merged, in an object each.
		var objects []string
		for i, value := range []string{storetest.Secret, "a"} {
			s.MustAppend(stream.Entry{Value: storetest.Noise(byte(i), 4<<20)}, storetest.Texts(value)[0])
			objects = append(objects, w.NewObjects(func() { n.Retire() })...)
		}
		backup := copied(s.All(stream.Committed))
		n.MustCollect()
		for _, object := range objects {
			w.Flip(object, 1000)
		}

		paused, resume := repairer.PauseAt(storetest.Writing(storetest.RootKeys))
		repaired := make(chan error)
		go func() {
			_, err := existing(repairer, "s").Repair(w.Context(), materialize.RepairOptions{From: backup})
			repaired <- err
		}()
		<-paused
		s.MustTrim(2)
		check.OK(w, check.ErrOf(n.Erase(w.Context(), erase.PassOptions{})))
		check.Equal(w, w.Remains(storetest.Secret), nil)

		resume()
		err := <-repaired
		time.Sleep(time.Minute)
		n.MustCollect() // takes only what nothing refers to
		check.Equal(w, w.Remains(storetest.Secret), nil)
		check.Class(w, err, outcome.Conflict)
		check.Must(s.Repair(w.Context(), materialize.RepairOptions{From: backup}))(w)
		storetest.CheckEntries(w, s.All(stream.Committed), backup[2:])
	})
}

func TestOnlyWhatCannotBeReadIsDeclaredLost(t *testing.T) {
	inCommitAndGeneration(t, func(w *storetest.World, materialized bool) {
		n, s, object, all := twoHoles(w, materialized)
		records, root := w.Records(""), storetest.RootOf(object)
		check.Equal(w, check.Must(s.Damaged(w.Context()))(w), []materialize.DamagedRange{{Range: storetest.Span(1, 2), Root: root}, {Range: storetest.Span(3, 4), Root: root}})
		for _, sound := range []stream.Range{{Start: 2, End: 3}, {Start: 4, End: 99}, {Start: 3, End: 1}, {Start: -1, End: 2}} {
			check.Refused(w, check.ErrOf(declare(s, sound.Start, sound.End)), outcome.Invalid)
		}
		check.Equal(w, w.Records(""), records)

		check.Equal(w, check.Must(declare(s, 0, 3))(w).Lost, []stream.Range{storetest.Span(1, 2)})
		check.Equal(w, unreadable(w, "s"), []stream.Offset{3})
		n.Retire()
		first := time.Now().UTC()
		time.Sleep(time.Hour)
		check.Equal(w, check.Must(declare(s, 0, 5))(w).Lost, []stream.Range{storetest.Span(3, 4)})
		check.Equal(w, len(check.Must(declare(s, 0, 5))(w).Lost), 0)
		want := []stream.Loss{{Range: storetest.Span(1, 2), Declared: first}, {Range: storetest.Span(3, 4), Declared: time.Now().UTC()}}
		n.MustVerify()

		for range 3 {
			s.Add("later")
			n.Retire()
		}
		check.OK(w, check.ErrOf(n.Erase(w.Context(), erase.PassOptions{})))
		check.False(w, slices.Contains(w.Objects(), object))
		s = existing(w.Open(), "s")
		check.Equal(w, check.Must(s.Losses(w.Context(), 0, 0))(w), want)
		storetest.CheckEntries(w, s.All(stream.Committed)[:3], []stream.Entry{all[0], all[2], all[4]})
		check.Equal(w, check.Must(s.OffsetAt(w.Context(), first.Add(time.Second)))(w), 5)
		check.Equal(w, len(n.Diagnosis().Findings), 0)

		s.MustTrim(2)
		n.MustCollect()
		check.Equal(w, lostRanges(s), []stream.Range{storetest.Span(3, 4)})
	})
}

func TestALossIsFinal(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, s, object, all := twoHoles(w, true)
		check.OK(w, check.ErrOf(declare(s, 1, 2)))
		flipTwo(w, object, all)
		n.Retire()
		check.OK(w, check.ErrOf(s.Repair(w.Context(), materialize.RepairOptions{From: copied(all)})))
		storetest.CheckEntries(w, s.All(stream.Committed), slices.Delete(all, 1, 2))
		check.Equal(w, len(n.Diagnosis().Findings), 0)
	})
}

func TestHalfABlockIsNotDeclaredLost(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", storetest.ObjectWAL)
		w.Flip(w.NewObjects(func() { s.Add("a", "b", "c") })[0], 3)
		report, err := declare(s, 1, 2)
		check.Class(w, err, outcome.Damaged)
		check.Equal(w, report.Damaged[0].Range, storetest.Span(0, 3))
		check.Equal(w, len(lostRanges(s)), 0)
	})
}

func TestAFailingProviderProvesNoLoss(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, s, _, _ := twoHoles(w, true)
		n.Always(storetest.Op(provider.ObjectRead), faults.Fault{Kind: faults.Fail})
		check.Class(w, check.ErrOf(declare(s, 0, 5)), outcome.Unavailable)
		check.Equal(w, len(lostRanges(s)), 0)
	})
}

func TestARepairCanFailAtAnyCall(t *testing.T) {
	for _, kind := range []faults.Kind{faults.Fail, faults.LoseReply} {
		for at, reached := 0, true; reached; at += check.Stride {
			storetest.Run(t, func(w *storetest.World) {
				n, s, _, all := twoHoles(w, false)
				opts := materialize.RepairOptions{From: copied(all[:2]), DeclareLost: storetest.Span(0, 5)}
				var calls atomic.Int64
				n.Always(func(faults.Call) bool { return calls.Add(1) == int64(at+1) }, faults.Fault{Kind: kind})
				_, _ = s.Repair(w.Context(), opts)
				reached = calls.Load() > int64(at)
				n.Inject(nil)
				check.OK(w, check.ErrOf(s.Repair(w.Context(), opts)), fmt.Sprint(kind, " at ", at))
				n.MustCollect()
				storetest.CheckEntries(w, s.All(stream.Committed), slices.Delete(all, 3, 4))
				n.MustVerify()
			})
		}
	}
}

func TestAMissingLedgerIsOneLoss(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.LedgerOnly)
		for range 600 {
			s.Add("gone")
		}
		check.OK(w, n.Roll(w.Context()))
		for _, ledger := range w.Ledgers() {
			check.OK(w, w.Set.Ledgers.Delete(w.Context(), ledger.ID))
		}
		check.OK(w, check.ErrOf(declare(s, 0, 600)))
		check.Equal(w, lostRanges(s), []stream.Range{storetest.Span(0, 600)})
		check.Equal(w, len(w.Records(storetest.GenerationKeys)), 3)

		s = existing(w.Open(func(o *headwater.Options) { o.Read.MaxScans = 2 }), "s")
		check.Equal(w, len(s.Values()), 0)
		go func() { time.Sleep(time.Second); s.Add("next") }()
		for entry, err := range s.Follow(w.Context(), 0) {
			check.OK(w, err)
			check.Equal(w, entry.Offset, 600)
			break
		}
	})
}

func TestACommitWithADamagedRecordCanBeDeclaredLost(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		for _, value := range []string{"a", "b", "c"} {
			s.Add(value)
		}
		w.Spoil(w.Records(storetest.CommitKeys)[1])
		check.Equal(w, check.Must(s.Damaged(w.Context()))(w), []materialize.DamagedRange{{Range: storetest.Span(1, 2)}})
		check.OK(w, check.ErrOf(declare(s, 0, 3)))
		s.CheckValues("a", "c")
		n.MustVerify()
	})
}

func TestCompactionStepsOverALoss(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{Compaction: stream.Compaction{Enabled: true, UseCeiling: true}})
		s.Set("a=1", "b=1")
		storetest.Lose(w, w.Set, s.Stream, func() { s.Set("a=2", "c=2") })
		s.Set("b=3")
		for _, ceiling := range []stream.Offset{3, 5} {
			check.OK(w, s.SetCeiling(w.Context(), ceiling))
			n.Retire()
			check.Equal(w, s.MustStatus().Compacted.End, ceiling)
		}
		compacted := s.All(stream.Compacted)
		check.Equal(w, []stream.Offset{compacted[0].Offset, compacted[1].Offset}, []stream.Offset{0, 4})
		check.Equal(w, len(compacted), 2)
	})
}

func TestABackupSuppliesOnlyTheSameEntries(t *testing.T) {
	inCommitAndGeneration(t, func(w *storetest.World, materialized bool) {
		n, s, object, all := twoHoles(w, materialized)
		forked := slices.Clone(all)
		forked[3].Value = storetest.Noise(99, len(all[3].Value))
		report, err := s.Repair(w.Context(), materialize.RepairOptions{From: copied(forked)})
		check.Class(w, err, outcome.Damaged)
		check.Equal(w, report.Restored, []stream.Range{storetest.Span(1, 2)})
		check.Equal(w, report.Differs, []stream.Range{storetest.Span(3, 4)})
		check.Equal(w, unreadable(w, "s"), []stream.Offset{3})

		report = check.Must(s.Repair(w.Context(), materialize.RepairOptions{From: copied(all)}))(w)
		check.Equal(w, report.Restored, []stream.Range{storetest.Span(3, 4)})
		n.MustVerify()
		n.MustCollect()
		check.False(w, slices.Contains(w.Objects(), object))
		storetest.CheckEntries(w, existing(w.Open(), "s").All(stream.Committed), all)
	})
}

func TestAMissingCompressedObjectIsRestored(t *testing.T) {
	for name, count := range map[string]int{"with its table in the catalog": 100, "with its table gone too": 3000} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open()
				s := n.Stream("s", stream.Config{})
				s.MustAppend(storetest.RandomBatch(rand.New(rand.NewPCG(1, 2)))...)
				s.MustAppend(slices.Repeat([]stream.Entry{{Value: make([]byte, 1000), Span: 2}}, count)...)
				object := w.NewObjects(func() { n.Retire() })[0]
				all := s.All(stream.Committed)
				check.OK(w, w.Set.Objects.Delete(w.Context(), object))
				last := all[len(all)-10]
				s.MustTrim(all[20].Offset + 1)

				forked := slices.Clone(all)
				forked[len(all)-10].Time = last.Time.Add(1)
				report, err := s.Repair(w.Context(), materialize.RepairOptions{From: copied(forked)})
				check.Class(w, err, outcome.Damaged)
				check.True(w, report.Differs[0].Contains(last.Offset))
				check.OK(w, check.ErrOf(s.Repair(w.Context(), materialize.RepairOptions{From: copied(all)})))
				storetest.CheckEntries(w, existing(w.Open(), "s").All(stream.Committed), all[20:])
				n.MustVerify()
			})
		})
	}
}
