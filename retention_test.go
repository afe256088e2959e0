package headwater_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

func (h *handle) trim(before stream.Offset) stream.Offset {
	h.w.Helper()
	start, err := h.Trim(h.w.Context(), before)
	ok(h.w, err)
	return start
}

func TestTrimIsIdempotentAlsoAfterALostReply(t *testing.T) {
	for _, kind := range []faults.Kind{0, faults.Fail, faults.LoseReply, faults.LandLate} {
		bubble(t, func(w *world) {
			n := w.open()
			s := n.stream("s", ledgerOnly)
			s.add("a", "b", "c", "d")
			n.once(writing(layoutKeys), faults.Fault{Kind: kind})
			equal(w, []stream.Offset{s.trim(2), s.trim(2), s.trim(1), s.trim(3)}, []stream.Offset{2, 2, 2, 3})
			equal(w, n.Land(w.Context()), 0)
			refused(w, second(s.Trim(w.Context(), 5)), outcome.OutOfRange)
			refused(w, second(s.Trim(w.Context(), -1)), outcome.OutOfRange)
			n.collect() // the commit straddles the trim, and must stay
			s.holds("d")
		})
	}
}

func TestRetention(t *testing.T) {
	for _, profile := range profiles {
		for name, keep := range map[string]stream.Retention{"age": {Age: 210 * time.Minute}, "bytes": {Bytes: 25}} {
			t.Run(profile.String()+"/"+name, func(t *testing.T) {
				bubble(t, func(w *world) {
					n := w.open()
					s := n.stream("s", stream.Config{Profile: profile, Retention: keep})
					for i := range 8 {
						s.add(fmt.Sprint("ten bytes", i))
						time.Sleep(time.Hour)
					}
					equal(w, n.collect().Trimmed, 1)
					s.holds("ten bytes5", "ten bytes6", "ten bytes7")
					equal(w, n.collect().Trimmed, 0)
					n.retire()
					n.collect()
					s.holds("ten bytes5", "ten bytes6", "ten bytes7")
					n.verify()
				})
			})
		}
	}
}

func TestAStoreWithRetentionHoldsSteadyUnattended(t *testing.T) {
	for _, profile := range profiles {
		t.Run(profile.String(), func(t *testing.T) {
			bubble(t, func(w *world) {
				s := w.open(background).stream("s", stream.Config{Profile: profile, Retention: stream.Retention{Age: 3 * time.Hour}})
				var peaks [2]int
				for half := range peaks {
					for range 12 * 15 {
						s.add("x")
						time.Sleep(4 * time.Minute)
						peaks[half] = max(peaks[half], len(w.records(""))+len(w.objects())+len(w.ledgers()))
					}
				}
				if peaks[1] > peaks[0]+peaks[0]/5 {
					w.Fatalf("records, objects and ledgers peaked at %d in the first 12 hours and %d in the next", peaks[0], peaks[1])
				}
			})
		})
	}
}

func TestHolds(t *testing.T) {
	bubble(t, func(w *world) {
		n, ctx := w.open(), w.Context()
		s := n.stream("s", stream.Config{Profile: stream.LedgerOnly, Retention: stream.Retention{Bytes: 1}})
		for _, value := range []string{"a", "b", "c", "d"} {
			s.add(value)
		}
		ok(w, s.Hold(ctx, "slow/reader", 1))
		ok(w, s.Hold(ctx, "fast", 3))
		start, err := s.Trim(ctx, 4)
		equal(w, []any{start, refused(w, err, outcome.Held).Detail}, []any{stream.Offset(1), `hold "slow/reader" keeps it from offset 1 on`})
		refused(w, s.Hold(ctx, "late", 0), outcome.Trimmed)
		refused(w, s.Hold(ctx, "early", 5), outcome.OutOfRange)
		refused(w, s.Hold(ctx, "", 1), outcome.Invalid)
		ok(w, s.Hold(ctx, "slow/reader", 2))
		n.collect()
		s.holds("c", "d")

		x, err := n.Explain(ctx, fmt.Sprintf("ledger-%016x", w.ledgers()[0].ID))
		ok(w, err)
		equal(w, x.Reasons, []gc.Reason{{Veto: outcome.VetoCommit, Stream: "s", End: 4}, {Veto: outcome.VetoHold, Stream: "s", End: 2, Hold: "slow/reader"}})
		ok(w, s.ReleaseHold(ctx, "slow/reader"))
		ok(w, s.ReleaseHold(ctx, "slow/reader"))
		holds, err := s.Holds(ctx)
		equal(w, []any{holds, err}, []any{map[string]stream.Offset{"fast": 3}, nil})
		n.collect()
		s.holds("d")
	})
}

func TestAHoldCannotRaceATrim(t *testing.T) {
	for _, rewinds := range []bool{false, true} {
		bubble(t, func(w *world) {
			trimmer, holder := w.open(), w.open()
			s, held := trimmer.stream("s", ledgerOnly), holder.stream("s", ledgerOnly)
			s.add("a", "b", "c")
			if rewinds {
				ok(w, held.Hold(w.Context(), "h", 3))
			}
			// After the trim has scanned the holds, and before it commits.
			trimmer.before(writing(layoutKeys), func() { ok(w, held.Hold(w.Context(), "h", 1)) })
			refused(w, second(s.Trim(w.Context(), 3)), outcome.Held)
			s.holds("b", "c")

			ok(w, held.Hold(w.Context(), "h", 3))
			holder.before(writing(holdKeys), func() { s.trim(3) })
			refused(w, held.Hold(w.Context(), "h", 2), outcome.Trimmed)
		})
	}
}

func TestDeleteAndCreateAgain(t *testing.T) {
	eachWAL(t, func(w *world, config stream.Config) {
		n, other := w.open(), w.open()
		old := n.stream("s", config)
		old.add("old")
		ok(w, old.Hold(w.Context(), "h", 0))
		doomed := other.stream("s", config)
		other.once(writing(layoutKeys), faults.Fault{Kind: faults.LoseReply})
		ok(w, doomed.Delete(w.Context()))

		s := other.stream("s", config)
		equal(w, s.add("new"), span(0, 1))
		ok(w, old.Delete(w.Context())) // which is not the new one
		refused(w, second(old.Append(w.Context(), texts("x")...)), outcome.NotFound)
		refused(w, second(old.Read(w.Context(), stream.ReadRequest{})), outcome.NotFound)
		equal(w, n.collect().Purged, 1)
		n.stream("s", config).holds("new")
		equal(w, []int{len(w.records(headKeys)), len(w.records(holdKeys))}, []int{1, 0})
	})
}

func TestRetentionDoesNotOutliveItsSetting(t *testing.T) {
	bubble(t, func(w *world) {
		collector := w.open()
		s := w.open().stream("s", stream.Config{Retention: stream.Retention{Age: time.Hour}})
		s.add("a")
		time.Sleep(2 * time.Hour)
		collector.before(writing(layoutKeys), func() { ok(w, s.Reconfigure(w.Context(), stream.Config{})) })
		collector.collect()
		s.holds("a")
	})
}

func TestAFencedWriterCannotBringBackAShorterRetention(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		old, s := n.stream("s", stream.Config{}).writer(1), w.open().stream("s", stream.Config{})
		ok(w, old.Reconfigure(w.Context(), stream.Config{Retention: stream.Retention{Age: time.Hour}}))
		n.before(writing(layoutKeys), func() { s.writer(2) })
		refused(w, old.Reconfigure(w.Context(), stream.Config{Retention: stream.Retention{Age: time.Second}}), outcome.Fenced)
		equal(w, s.status().Config.Retention.Age, time.Hour)
	})
}

func TestRetentionReachesWhatOnlyTheCompactedViewHolds(t *testing.T) {
	bubble(t, func(w *world) {
		n := w.open()
		s := n.stream("s", stream.Config{Compaction: compacting.Compaction, Retention: stream.Retention{Age: time.Hour}})
		s.set("a=1")
		n.retire()
		ok(w, second(s.TrimCommitted(w.Context(), 1)))
		n.collect()
		s.shows("0:a=1")
		time.Sleep(2 * time.Hour)
		n.collect()
		s.shows()
	})
}

func TestACallThatChangesNothingStillShutsOutAnEarlierOne(t *testing.T) {
	type call = func(s *handle) error
	hold := func(name string, at stream.Offset) call {
		return func(s *handle) error { return s.Hold(s.w.Context(), name, at) }
	}
	ceiling := func(at stream.Offset) call { return func(s *handle) error { return s.SetCeiling(s.w.Context(), at) } }
	config := stream.Config{Compaction: stream.Compaction{UseCeiling: true}}
	configure := func(c stream.Config) call { return func(s *handle) error { return s.Reconfigure(s.w.Context(), c) } }
	for _, calls := range [][2]call{
		{hold("h", 2), hold("h", 1)},
		{hold("new", 1), func(s *handle) error { return s.ReleaseHold(s.w.Context(), "new") }},
		{ceiling(2), ceiling(0)},
		{configure(stream.Config{Retention: stream.Retention{Bytes: 1}}), configure(config)},
	} {
		bubble(t, func(w *world) {
			n := w.open()
			s := n.stream("s", config)
			s.add("a", "b")
			ok(w, hold("h", 1)(s))
			n.always(op(provider.MetaCommit), faults.Fault{Kind: faults.LandLate})
			equal(w, outcome.Of(calls[0](s)), outcome.MayHaveCommitted)
			n.Inject(nil)
			ok(w, calls[1](s))
			equal(w, n.Land(w.Context()), 0)
		})
	}
}
