package gc_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater/coord"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/erase"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

func TestTrimIsIdempotentAlsoAfterALostReply(t *testing.T) {
	for _, kind := range []faults.Kind{0, faults.Fail, faults.LoseReply, faults.LandLate} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			s := n.Stream("s", storetest.LedgerOnly)
			s.Add("a", "b", "c", "d")
			n.Once(storetest.Writing(storetest.LayoutKeys), faults.Fault{Kind: kind})
			check.Equal(w, s.MustTrim(2), 2)
			check.Equal(w, s.MustTrim(2), 2)
			check.Equal(w, s.MustTrim(1), 2)
			check.Equal(w, s.MustTrim(3), 3)
			check.Equal(w, n.Land(w.Context()), 0)
			check.Refused(w, check.ErrOf(s.Trim(w.Context(), 5)), outcome.OutOfRange)
			check.Refused(w, check.ErrOf(s.Trim(w.Context(), -1)), outcome.OutOfRange)
			n.MustCollect() // the commit straddles the trim, and must stay
			s.CheckValues("d")
		})
	}
}

func TestRetention(t *testing.T) {
	for _, profile := range storetest.Profiles {
		for name, keep := range map[string]stream.Retention{"age": {Age: 210 * time.Minute}, "bytes": {Bytes: 25}} {
			t.Run(profile.String()+"/"+name, func(t *testing.T) {
				storetest.Run(t, func(w *storetest.World) {
					n := w.Open()
					s := n.Stream("s", stream.Config{Profile: profile, Retention: keep})
					for i := range 8 {
						s.Add(fmt.Sprint("ten bytes", i))
						time.Sleep(time.Hour)
					}
					check.Equal(w, n.MustCollect().Trimmed, 1)
					s.CheckValues("ten bytes5", "ten bytes6", "ten bytes7")
					check.Equal(w, n.MustCollect().Trimmed, 0)
					n.Retire()
					n.MustCollect()
					s.CheckValues("ten bytes5", "ten bytes6", "ten bytes7")
					n.MustVerify()
				})
			})
		}
	}
}

func TestAStoreWithRetentionHoldsSteadyUnattended(t *testing.T) {
	for i := 0; i < len(storetest.Profiles); i += min(check.Stride, 3) { // which meets both kinds of WAL
		profile := storetest.Profiles[i]
		t.Run(profile.String(), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				s := w.Open(storetest.Background).Stream("s", stream.Config{Profile: profile, Retention: stream.Retention{Age: 3 * time.Hour}})
				var peaks [2]int
				for half := range peaks {
					for range 12 * 15 {
						s.Add("x")
						time.Sleep(4 * time.Minute)
						peaks[half] = max(peaks[half], len(w.Records(""))+len(w.Objects())+len(w.Ledgers()))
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
	storetest.Run(t, func(w *storetest.World) {
		n, ctx := w.Open(), w.Context()
		s := n.Stream("s", stream.Config{Profile: stream.LedgerOnly, Retention: stream.Retention{Bytes: 1}})
		for _, value := range []string{"a", "b", "c", "d"} {
			s.Add(value)
		}
		check.OK(w, s.Hold(ctx, "slow/reader", 1))
		check.OK(w, s.Hold(ctx, "fast", 3))
		start, err := s.Trim(ctx, 4)
		check.Equal(w, start, 1)
		check.Equal(w, check.Refused(w, err, outcome.Held).Detail, `hold "slow/reader" keeps it from offset 1 on`)
		check.Refused(w, s.Hold(ctx, "late", 0), outcome.Trimmed)
		check.Refused(w, s.Hold(ctx, "early", 5), outcome.OutOfRange)
		check.Refused(w, s.Hold(ctx, "", 1), outcome.Invalid)
		check.OK(w, s.Hold(ctx, "slow/reader", 2))
		n.MustCollect()
		s.CheckValues("c", "d")

		x, err := n.Explain(ctx, fmt.Sprintf("ledger-%016x", w.Ledgers()[0].ID))
		check.OK(w, err)
		check.Equal(w, x.Reasons, []gc.Reason{{Veto: outcome.VetoCommit, Stream: "s", End: 4}, {Veto: outcome.VetoHold, Stream: "s", End: 2, Hold: "slow/reader"}})
		check.OK(w, s.ReleaseHold(ctx, "slow/reader"))
		check.OK(w, s.ReleaseHold(ctx, "slow/reader"))
		holds, err := s.Holds(ctx)
		check.OK(w, err)
		check.Equal(w, holds, map[string]stream.Offset{"fast": 3})
		n.MustCollect()
		s.CheckValues("d")
	})
}

func TestALostHoldThatStopsRetentionIsReported(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		s := n.Stream("s", stream.Config{Retention: stream.Retention{Age: time.Hour}})
		check.OK(w, s.Hold(w.Context(), "h", s.Add("a").End))
		w.Wipe(storetest.HoldKeys)
		time.Sleep(2 * time.Hour)
		s.CheckValues("a")
		found := n.Findings(diagnosis.GCVeto)
		check.Equal(w, len(found), 1)
		check.True(w, strings.Contains(found[0].Evidence, "0 of 1 holds"), found[0].Evidence)
		check.Equal(w, check.Refused(w, check.ErrOf(n.CollectNow()), outcome.Conflict).Stream, "s")
	})
}

func TestAHoldCannotRaceATrim(t *testing.T) {
	for _, rewinds := range []bool{false, true} {
		storetest.Run(t, func(w *storetest.World) {
			trimmer, holder := w.Open(), w.Open()
			s, held := trimmer.Stream("s", storetest.LedgerOnly), holder.Stream("s", storetest.LedgerOnly)
			s.Add("a", "b", "c")
			if rewinds {
				check.OK(w, held.Hold(w.Context(), "h", 3))
			}
			// After the trim has scanned the holds, and before it commits.
			trimmer.Before(storetest.Writing(storetest.LayoutKeys), func() { check.OK(w, held.Hold(w.Context(), "h", 1)) })
			check.Refused(w, check.ErrOf(s.Trim(w.Context(), 3)), outcome.Held)
			s.CheckValues("b", "c")

			check.OK(w, held.Hold(w.Context(), "h", 3))
			holder.Before(storetest.Writing(storetest.HoldKeys), func() { s.MustTrim(3) })
			check.Refused(w, held.Hold(w.Context(), "h", 2), outcome.Trimmed)
		})
	}
}

func TestDeleteAndCreateAgain(t *testing.T) {
	storetest.EachWAL(t, func(w *storetest.World, config stream.Config) {
		n, other := w.Open(), w.Open()
		old := n.Stream("s", config)
		old.Add("old")
		check.OK(w, old.Hold(w.Context(), "h", 0))
		doomed := other.Stream("s", config)
		other.Once(storetest.Writing(storetest.LayoutKeys), faults.Fault{Kind: faults.LoseReply})
		check.OK(w, doomed.Delete(w.Context()))

		s := other.Stream("s", config)
		check.Equal(w, s.Add("new"), storetest.Span(0, 1))
		check.OK(w, old.Delete(w.Context())) // which is not the new one
		check.Refused(w, check.ErrOf(old.Append(w.Context(), storetest.Texts("x")...)), outcome.NotFound)
		check.Refused(w, check.ErrOf(old.Read(w.Context(), stream.ReadRequest{})), outcome.NotFound)
		check.Equal(w, n.MustCollect().Purged, 1)
		n.Stream("s", config).CheckValues("new")
		check.Equal(w, len(w.Records(storetest.HeadKeys)), 1)
		check.Equal(w, len(w.Records(storetest.HoldKeys)), 0)
	})
}

func TestRetentionDoesNotOutliveItsSetting(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		collector := w.Open()
		s := w.Open().Stream("s", stream.Config{Retention: stream.Retention{Age: time.Hour}})
		s.Add("a")
		time.Sleep(2 * time.Hour)
		collector.Before(storetest.Writing(storetest.LayoutKeys), func() { check.OK(w, s.Reconfigure(w.Context(), stream.Config{})) })
		collector.MustCollect()
		s.CheckValues("a")
	})
}

func TestAFencedWriterCannotBringBackAShorterRetention(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		old, s := n.Stream("s", stream.Config{}).Writer(1), w.Open().Stream("s", stream.Config{})
		check.OK(w, old.Reconfigure(w.Context(), stream.Config{Retention: stream.Retention{Age: time.Hour}}))
		n.Before(storetest.Writing(storetest.LayoutKeys), func() { s.Writer(2) })
		check.Refused(w, old.Reconfigure(w.Context(), stream.Config{Retention: stream.Retention{Age: time.Second}}), outcome.Fenced)
		check.Equal(w, s.MustStatus().Config.Retention.Age, time.Hour)
	})
}

func TestRetentionReachesWhatOnlyTheCompactedViewHolds(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{Compaction: storetest.Compacting.Compaction, Retention: stream.Retention{Age: time.Hour}})
		s.Set("a=1")
		n.Retire()
		check.OK(w, check.ErrOf(s.TrimCommitted(w.Context(), 1)))
		n.MustCollect()
		s.CheckCompacted("0:a=1")
		time.Sleep(2 * time.Hour)
		n.MustCollect()
		s.CheckCompacted()
	})
}

// A ceiling can end the compacted view inside a source, where the catalog does not have the stream's payload.
func TestRetentionLeavesItsBytesAfterWhatOnlyTheCompactedViewHolds(t *testing.T) {
	for _, moved := range []bool{false, true} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			s := n.Stream("s", stream.Config{Compaction: stream.Compaction{Enabled: true, UseCeiling: true}, Retention: stream.Retention{Bytes: 6}})
			s.Set("a=1", "b=1", "c=1", "d=1")
			check.OK(w, s.SetCeiling(w.Context(), 3))
			n.Retire()
			check.Must(s.TrimCommitted(w.Context(), 3))(w)
			if moved { // the committed view's first source then begins at the trim
				check.Must(n.Erase(w.Context(), erase.PassOptions{}))(w)
			}
			n.MustCollect()
			s.CheckCompacted("0:a=1", "1:b=1", "2:c=1", "3:d=1")

			s.Set("e=1", "f=1", "g=1")
			n.MustCollect()
			s.CheckCompacted("4:e=1", "5:f=1", "6:g=1")
		})
	}
}

func TestABookmarkKeepsWhatOnlyTheCompactedViewHolds(t *testing.T) {
	for _, by := range []string{"trim", "retention"} {
		t.Run(by, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open()
				s := n.Stream("s", stream.Config{Compaction: storetest.Compacting.Compaction, Retention: stream.Retention{Age: time.Hour}})
				s.Set("a=1", "b=1", "c=1")
				n.Retire()
				check.Must(s.TrimCommitted(w.Context(), 3))(w)
				bookmark := check.Must(s.Bookmarks().Take(w.Context(), "reader", coord.TakeOptions{Create: new(stream.Offset(1))}))(w)

				var err error
				if by == "trim" {
					_, err = s.Trim(w.Context(), 3)
				} else {
					time.Sleep(2 * time.Hour)
				}
				n.MustCollect()
				s.CheckCompacted("1:b=1", "2:c=1")
				if by == "trim" {
					check.Refused(w, err, outcome.Held)
				}
				check.Equal(w, n.Findings(diagnosis.TrimHeld)[0].Hold, "reader")

				check.OK(w, bookmark.Delete(w.Context()))
				time.Sleep(2 * time.Hour)
				n.MustCollect()
				s.CheckCompacted()
			})
		})
	}
}

func TestACallThatChangesNothingStillShutsOutAnEarlierOne(t *testing.T) {
	type call = func(s *storetest.Handle) error
	hold := func(name string, at stream.Offset) call {
		return func(s *storetest.Handle) error { return s.Hold(s.World.Context(), name, at) }
	}
	ceiling := func(at stream.Offset) call {
		return func(s *storetest.Handle) error { return s.SetCeiling(s.World.Context(), at) }
	}
	config := stream.Config{Compaction: stream.Compaction{UseCeiling: true}}
	configure := func(c stream.Config) call {
		return func(s *storetest.Handle) error { return s.Reconfigure(s.World.Context(), c) }
	}
	for _, calls := range [][2]call{
		{hold("h", 2), hold("h", 1)},
		{hold("new", 1), func(s *storetest.Handle) error { return s.ReleaseHold(s.World.Context(), "new") }},
		{ceiling(2), ceiling(0)},
		{configure(stream.Config{Retention: stream.Retention{Bytes: 1}}), configure(config)},
	} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			s := n.Stream("s", config)
			s.Add("a", "b")
			check.OK(w, hold("h", 1)(s))
			n.Always(storetest.Op(provider.MetaCommit), faults.Fault{Kind: faults.LandLate})
			check.Equal(w, outcome.Of(calls[0](s)), outcome.MayHaveCommitted)
			n.Inject(nil)
			check.OK(w, calls[1](s))
			check.Equal(w, n.Land(w.Context()), 0)
		})
	}
}
