package keyindex_test

import (
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

func TestNoProcessRemembersAnEntryThatIsDeclaredLost(t *testing.T) {
	for _, offMeanwhile := range []bool{false, true} {
		storetest.Run(t, func(w *storetest.World) {
			s, other := w.Open().Stream("s", storetest.Indexed), w.Open().Stream("s", storetest.Indexed)
			s.Set("a=1", "b=1")
			check.Equal(w, s.OffsetOf("a"), 0)
			storetest.Lose(w, w.Set, s.Stream, func() {
				s.Set("a=2", "b")
				check.Equal(w, other.OffsetOf("b"), stream.NoEntry)
				if offMeanwhile {
					check.OK(w, s.Reconfigure(w.Context(), stream.Config{}))
				}
			})
			check.OK(w, s.Reconfigure(w.Context(), storetest.Indexed))
			w.CheckConflict(check.ErrOf(s.AppendBatch(w.Context(), storetest.SetIf("a", 2))), "a", 0)
			check.Equal(w, other.OffsetOf("b"), 1, "its tombstone is lost")
		})
	}
}

func TestALaneDoesNotRememberAnEntryThatIsDeclaredLost(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.Indexed)
		s.Set("a=1")
		lost := n.Before(storetest.Op(provider.MetaGet), func() { // the lane notes its keys for the append below
			storetest.Lose(w, w.Set, s.Stream, func() { s.Set("a=2") })
		})
		check.Must(s.AppendBatch(w.Context(), storetest.SetIf("a", 0)))(w)
		check.True(w, lost.Load())
	})
}

func TestAnEntryThatOnlyTheCommittedViewHasLostIsStillFound(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.Compacting)
		s.Set("a=1")
		n.Retire()
		check.OK(w, s.Reconfigure(w.Context(), stream.Config{}))
		s.Set("a=2", "b=1")
		committed := w.NewObjects(func() { n.MustMaterialize() })
		check.OK(w, s.Reconfigure(w.Context(), storetest.Compacting))
		check.OK(w, n.Roll(w.Context()))
		n.MustMaterialize()
		check.Equal(w, s.MustStatus().Compacted.End, 3)
		n.MustClose()
		for _, object := range committed {
			check.OK(w, w.Set.Objects.Delete(w.Context(), object))
		}
		for _, ledger := range w.Ledgers() {
			check.OK(w, w.Set.Ledgers.Delete(w.Context(), ledger.ID))
		}
		n = w.Open()
		s = n.Stream("s", stream.Config{})
		lost := storetest.Span(1, 3)
		check.Equal(w, check.Must(s.Repair(w.Context(), materialize.RepairOptions{DeclareLost: lost}))(w).Lost, []stream.Range{lost})
		s.CheckCompacted("1:a=2", "2:b=1")

		check.OK(w, s.Reconfigure(w.Context(), compacting))
		for range 2 { // from the tail, and from a run
			cold := w.Open().Stream("s", compacting)
			checkWhole(cold, "a", "b")
			checkKey(cold, "a", stream.ScanRequest{From: stream.Oldest, View: stream.Committed})
			w.CheckConflict(check.ErrOf(cold.AppendBatch(w.Context(), storetest.SetIf("a", 0))), "a", 1)
			w.CheckConflict(check.ErrOf(cold.AppendBatch(w.Context(), storetest.SetIf("b", stream.NoEntry))), "b", 2)
			n.Retire()
		}
	})
}

func TestReadsByKeyNoticeThatTheMetadataHasGoneBack(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := w.Open().Stream("s", storetest.Indexed)
		s.Set("a=1")
		check.Equal(w, s.OffsetOf("a"), 0)
		rollBack := w.BackUp()
		s.Set("a")
		rollBack()
		_, _, err := s.Get(w.Context(), []byte("a"))
		check.Refused(w, err, outcome.RolledBack)
	})
}

func TestTheCommittedViewStepsOverALostTombstoneThatTheCompactedViewHasSeen(t *testing.T) {
	for _, dropped := range []bool{false, true} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open(func(o *headwater.Options) { o.Materialize.GenerationBytes = 1 << 20 })
			ctx, key := w.Context(), []byte("a")
			s := n.Stream("s", stream.Config{})
			s.MustAppend(append(storetest.Kibibytes(1, 1024), stream.Entry{Key: key, Value: []byte("old")})...) // too large to merge
			n.Retire()
			lost := s.MustAppend(stream.Entry{Key: key})
			object := w.NewObjects(func() { n.Retire() })[0]
			check.OK(w, s.Reconfigure(ctx, stream.Config{IndexKeys: true, Compaction: stream.Compaction{Enabled: true, TombstoneAge: time.Hour}}))
			n.Retire()
			if dropped {
				time.Sleep(2 * time.Hour)
				n.Retire()
			}
			check.OK(w, w.Set.Objects.Delete(ctx, object))
			check.Equal(w, check.Must(s.Repair(ctx, materialize.RepairOptions{DeclareLost: lost}))(w).Lost, []stream.Range{lost})

			for range 2 { // the second time, the process remembers the key
				check.Equal(w, s.OffsetOf("a"), stream.NoEntry, "in the compacted view")
				got, _, err := s.GetIn(ctx, stream.Committed, key)
				check.OK(w, err)
				check.Equal(w, string(got.Value), "old")
			}
		})
	}
}
