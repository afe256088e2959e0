package gc_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

const decades = 50 * 365 * 24 * time.Hour

func dated(in time.Duration) stream.Entry { return stream.Entry{Time: time.Now().Add(in)} }

func TestAnEntryFromTheFutureIsReportedAndTrimmingPastItMendsRetention(t *testing.T) {
	for _, profile := range []stream.Profile{stream.LedgerOnly, stream.LedgerAsyncObject} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			s := n.Stream("s", stream.Config{Profile: profile, Retention: stream.Retention{Age: time.Hour}})
			for _, in := range []time.Duration{0, decades, 0, 0, 0} {
				s.MustAppend(dated(in))
				n.Retire()
			}
			check.Equal(w, n.Findings(diagnosis.WrongTime), []diagnosis.Finding{}, "findings while it holds nothing back")
			time.Sleep(2 * time.Hour)
			s.MustAppend(dated(0))
			n.MustCollect()
			check.Equal(w, s.MustStatus().Trim, 1, "the trim")
			found := w.Open().Findings(diagnosis.WrongTime)
			check.Equal(w, len(found), 1, "findings in another process")
			check.Equal(w, found[0].Stream, "s")
			check.True(w, strings.Contains(found[0].Evidence, "offset 1, which is dated 2049"), "whether it names the entry: "+found[0].Evidence)

			_, err := s.Trim(w.Context(), 2)
			check.OK(w, err)
			n.MustCollect()
			check.Equal(w, s.MustStatus().Trim, 5, "the trim after the remedy")
			check.Equal(w, n.Findings(diagnosis.WrongTime), []diagnosis.Finding{}, "findings after it")

			reads := func() int64 {
				objects, _ := n.Count(provider.ObjectRead)
				ledgers, _ := n.Count(provider.LedgerRead)
				return objects + ledgers
			}
			before := reads()
			n.Findings(diagnosis.WrongTime)
			check.Equal(w, reads()-before, 0, "reads to find again what is known")
			time.Sleep(2 * time.Hour)
			n.MustCollect()
			check.Equal(w, s.MustStatus().Trim, 6, "the trim once all has expired")
		})
	}
}

func TestAnEntryFromTheFutureThatOnlyTheCompactedViewHoldsIsKept(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{Retention: stream.Retention{Age: time.Hour}, Compaction: stream.Compaction{Enabled: true}})
		s.MustAppend(dated(decades), dated(0))
		n.Retire()
		_, err := s.TrimCommitted(w.Context(), 2)
		check.OK(w, err)
		s.MustAppend(dated(0))
		time.Sleep(2 * time.Hour)
		n.MustCollect()
		status, err := s.Status(w.Context())
		check.OK(w, err)
		check.Equal(w, status.Compacted.Start, 0, "the compacted view's start")
		check.Equal(w, len(n.Findings(diagnosis.WrongTime)), 1, "findings")
	})
}

func TestALossDoesNotExpireWhatTheCompactedViewStillHolds(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, ctx := w.Open(), w.Context()
		s := n.Stream("s", stream.Config{Retention: stream.Retention{Age: time.Hour}})
		s.MustTrim(s.MustAppend(dated(decades)).End)
		s.Set("a=1", "b=1")
		object := w.NewObjects(func() { n.Retire() })[0]
		check.OK(w, s.Reconfigure(ctx, stream.Config{Retention: stream.Retention{Age: time.Hour}, Compaction: stream.Compaction{Enabled: true}}))
		n.Retire()
		check.OK(w, w.Set.Objects.Delete(ctx, object))
		check.Must(s.Repair(ctx, materialize.RepairOptions{DeclareLost: storetest.Span(1, 3)}))(w)

		n.MustCollect()
		s.CheckCompacted("1:a=1", "2:b=1")
		time.Sleep(2 * time.Hour)
		n.MustCollect()
		check.Equal(w, s.MustStatus().Compacted.Start, 3)
	})
}

func TestWhatALimitOnBytesGaveUpIsNotTakenForExpired(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		config := stream.Config{Profile: stream.LedgerOnly, Retention: stream.Retention{Age: time.Hour, Bytes: 1}}
		s := n.Stream("s", config)
		check.OK(w, s.Hold(w.Context(), "h", 0))
		for _, in := range []time.Duration{0, decades, 0} {
			s.MustAppend(stream.Entry{Time: time.Now().Add(in), Value: []byte("x")})
		}
		n.MustCollect()
		config.Retention.Bytes = 0
		check.OK(w, s.Reconfigure(w.Context(), config))
		check.OK(w, s.ReleaseHold(w.Context(), "h"))
		n.MustCollect()
		check.Equal(w, s.MustStatus().Trim, 0, "the trim")
	})
}

// Retention never passes an entry that is young, and in the end stops only at one from the future.
func TestRetentionByAgeWithAnyTimes(t *testing.T) {
	for seed := range uint64(25 / check.Stride) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				rng, n := rand.New(rand.NewPCG(seed, 0)), w.Open()
				config := stream.Config{Profile: stream.Profile(1 + rng.IntN(5)), Retention: stream.Retention{Age: time.Hour}}
				s := n.Stream("s", config)
				var times []time.Time
				collect := func() stream.Offset {
					from := s.MustStatus().Trim
					n.MustCollect()
					to := s.MustStatus().Trim
					for i, at := range times[from:to] {
						if time.Since(at) <= config.Retention.Age {
							w.Fatalf("offset %d, dated %v, was trimmed at %v", int(from)+i, at, time.Now())
						}
					}
					return to
				}
				for range 40 {
					switch rng.IntN(8) {
					case 0:
						n.Retire()
					case 1:
						time.Sleep(time.Duration(rng.IntN(90)) * time.Minute)
					case 2:
						_, err := s.Trim(w.Context(), min(s.MustStatus().Trim+stream.Offset(rng.IntN(4)), stream.Offset(len(times))))
						check.OK(w, err)
					case 3:
						config.Retention.Age = time.Duration(1+rng.IntN(3)) * time.Hour
						check.OK(w, s.Reconfigure(w.Context(), config))
					default:
						var batch []stream.Entry
						for range 1 + rng.IntN(3) {
							e := dated([]time.Duration{decades, -decades / 2, -2 * time.Hour, 0, 0, 0, 0, 0, 20 * time.Minute}[rng.IntN(9)])
							e.Value = make([]byte, rng.IntN(2)*70_000) // some fill a block
							batch, times = append(batch, e), append(times, e.Time)
						}
						s.MustAppend(batch...)
					}
					collect()
				}
				time.Sleep(4 * time.Hour)
				for collect() < stream.Offset(len(times)) {
					found := n.Findings(diagnosis.WrongTime)
					check.Equal(w, len(found), 1, "findings while retention stands still")
					at := stream.Offset(len(times)) - stream.Offset(found[0].Weight)
					check.True(w, times[at].After(time.Now()), "whether the entry that it names is from the future")
					_, err := s.Trim(w.Context(), at+1)
					check.OK(w, err)
				}
			})
		})
	}
}

// Retention and the key index both take a lost range above the coverage to be empty in either view.
func TestACompactionDoesNotBringBackWhatWasDeclaredLostWhileItRan(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n, worker, ctx := w.Open(), w.Open(), w.Context()
		config := stream.Config{Retention: stream.Retention{Age: time.Hour}}
		s := n.Stream("s", config)
		s.MustTrim(s.MustAppend(dated(decades)).End)
		check.OK(w, s.Hold(ctx, "h", 1))
		s.Set("a=1", "b=1")
		object := w.NewObjects(func() { n.Retire() })[0]
		config.Compaction.Enabled = true
		check.OK(w, s.Reconfigure(ctx, config))
		raced := worker.Before(storetest.Op(provider.ObjectPut), func() {
			check.OK(w, w.Set.Objects.Delete(ctx, object))
			check.Must(s.Repair(ctx, materialize.RepairOptions{DeclareLost: storetest.Span(1, 3)}))(w)
			n.MustCollect()
		})
		worker.MustMaterialize()
		check.True(w, raced.Load())

		young := len(s.All(stream.Compacted))
		check.OK(w, s.ReleaseHold(ctx, "h"))
		n.MustCollect()
		check.Equal(w, len(s.All(stream.Compacted)), young, "entries of the compacted view after retention")
		s.Set("c=1")
		worker.MustMaterialize()
		s.CheckCompacted("3:c=1")
		check.Equal(w, s.MustStatus().Compacted.End, 4, "the coverage")
	})
}
