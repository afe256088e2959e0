package gc_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

func TestNoTimeFromAWrongClockHoldsGCBack(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		wrong := w.OpenSkewed(decades)
		kept, gone := wrong.Stream("kept", stream.Config{}), wrong.Stream("gone", stream.Config{})
		_, err := kept.NewWriter(w.Context(), wal.WriterOptions{}) // an epoch
		check.OK(w, err)
		gone.MustAppend(stream.Entry{})
		check.OK(w, wrong.Roll(w.Context()))
		gone.MustAppend(stream.Entry{})       // a lease on its ledger
		check.OK(w, gone.Delete(w.Context())) // a deletion
		report, err := wrong.Collect(w.Context(), gc.PassOptions{})
		check.OK(w, err)
		check.Equal(w, report.Deleted, 1, "deleted roots whose records wait")
		wrong.Crash()

		right := w.Open(storetest.Background, func(o *headwater.Options) { o.GC.SettleWindow, o.GC.HazardGrace = time.Minute, time.Minute })
		_, err = right.Stream("kept", stream.Config{}).NewWriter(w.Context(), wal.WriterOptions{})
		check.OK(w, err)
		bindings := w.Records("B")
		time.Sleep(2 * time.Hour)
		right.MustCollect() // epochs are pruned only daily in the background
		for _, kind := range []string{"r", "p", "e"} {
			check.Equal(w, len(w.Records(kind)), 0, "records of kind "+kind)
		}
		check.Equal(w, roots(w), nil, "roots in storage")
		check.True(w, string(w.Records("B")[0].Value) != string(bindings[0].Value), "whether the claim is still renewed")
	})
}

func TestWaitsDatedByAWrongClockEndInTheBackground(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		wrong := w.OpenSkewed(decades)
		s := wrong.Stream("s", stream.Config{})
		s.MustAppend(stream.Entry{})
		check.OK(w, s.Delete(w.Context()))
		check.OK(w, wrong.Roll(w.Context()))
		_, err := wrong.Collect(w.Context(), gc.PassOptions{})
		check.OK(w, err)
		wrong.MustClose()

		w.Open(storetest.Background)
		time.Sleep(30 * time.Second)
		check.Equal(w, len(w.Records("l")), 1, "layouts within the grace")
		check.Equal(w, len(w.Records("r")), 1, "roots within the grace")
		time.Sleep(10 * time.Minute)
		check.Equal(w, len(w.Records("l")), 0, "layouts after it")
		check.Equal(w, len(w.Records("r")), 0, "roots after it")
	})
}

func TestALiveLeaseFromAWrongClockIsRespected(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		wrong, right := w.OpenSkewed(decades), w.Open(storetest.Background)
		s := wrong.Stream("s", stream.Config{})
		s.MustAppend(stream.Entry{})
		check.OK(w, s.Delete(w.Context()))
		time.Sleep(8 * time.Minute)
		report, err := right.CollectNow()
		check.OK(w, err)
		check.Equal(w, report.Kept[outcome.VetoLease], 1, "roots kept for a lease")
	})
}

func TestAPanicOfTheHostsIsAnErrorAndAFinding(t *testing.T) {
	for name, c := range map[string]struct {
		engine  gc.Options
		pass    gc.PassOptions
		deleted int64
	}{
		"OnItem":     {pass: gc.PassOptions{OnItem: func(gc.Item) { panic("host") }}, deleted: 1},
		"OnProgress": {pass: gc.PassOptions{OnProgress: func(gc.Report) { panic("host") }}, deleted: 1},
		"OnTrim":     {engine: gc.Options{OnTrim: func(context.Context, stream.ID) { panic("host") }}, deleted: 1},
		"Pinned":     {engine: gc.Options{Pinned: func(string) bool { panic("host") }}},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				n := w.Open()
				n.Stream("s", stream.Config{Retention: stream.Retention{Age: time.Hour}}).MustAppend(dated(-2 * time.Hour))
				n.MustClose()
				recorder, err := metrics.New(metrics.Sinks{}, metrics.Options{})
				check.OK(w, err)
				c.engine.Manual, c.engine.Recorder = true, recorder
				engine, err := gc.New(w.Context(), w.Set, c.engine)
				check.OK(w, err)
				defer func() { check.OK(w, engine.Close(w.Context())) }()

				report, err := engine.Collect(w.Context(), c.pass)
				check.Class(w, err, outcome.Panicked, "the pass")
				check.Equal(w, report.Deleted, c.deleted, "roots deleted")
				check.Equal(w, recorder.Diagnose()[0].Bottleneck, diagnosis.HostPanic, "the finding")
			})
		})
	}
}

func TestAFaultAtEachStepOfGC(t *testing.T) {
	for _, kind := range []faults.Kind{faults.Fail, faults.LoseReply, faults.LandLate, faults.Corrupt} {
		for at, struck := int64(1), true; struck; at += check.Stride {
			storetest.Run(t, func(w *storetest.World) {
				garbage(w)
				n := w.Open()
				var calls atomic.Int64
				n.Inject(func(faults.Call) faults.Fault {
					if n := calls.Add(1); n == at {
						return faults.Fault{Kind: kind}
					} else if n > at && at%2 == 0 {
						return faults.Fault{Kind: faults.Fail, Class: outcome.Stopped}
					}
					return faults.Fault{}
				})
				_, _ = n.Collect(w.Context(), gc.PassOptions{NoGrace: true})
				struck = calls.Load() >= at
				n.Crash()
				heir := w.Open()
				heir.MustCollect()
				n.Land(w.Context())
				heir.MustCollect()
				heir.Stream("live", storetest.ObjectWAL).CheckValues("a", "b")
				heir.MustVerify()
				check.Equal(w, len(w.Objects()), 3)
				check.Equal(w, len(w.Ledgers()), 0)
				check.Equal(w, len(w.Records(storetest.RootKeys)), 3)
				check.Equal(w, len(w.Records(storetest.RefKeys)), 3)
			})
		}
	}
}

func TestAProviderThatFindsNothing(t *testing.T) {
	for name, lies := range map[string]storetest.Matcher{
		"objects and ledgers": func(c faults.Call) bool { return !strings.HasPrefix(string(c.Op), "meta.") },
		"listings":            storetest.Op(provider.ObjectList, provider.LedgerList),
		"deletes":             storetest.Op(provider.ObjectDelete, provider.LedgerDelete),
		"metadata gets":       storetest.Op(provider.MetaGet),
		"metadata scans":      storetest.Op(provider.MetaScan),
		"everything":          func(faults.Call) bool { return true },
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				garbage(w)
				n := w.Open(deleteOrphans)
				n.Always(lies, faults.Fault{Kind: faults.Vanish})
				for range 3 {
					_, _ = n.Collect(w.Context(), gc.PassOptions{NoGrace: true})
				}
				honest := w.Open()
				honest.Stream("live", storetest.ObjectWAL).CheckValues("a", "b")
				honest.MustVerify()
				check.Equal(w, honest.MustCollect().Inventory.Orphans, 0)
				check.Equal(w, len(w.Objects()), 3)
				check.Equal(w, len(w.Ledgers()), 0)
			})
		})
	}
}

func TestALateWriteUnderADeletedName(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		n.Once(storetest.Op(provider.ObjectPut), faults.Fault{Kind: faults.LandLate})
		n.Stream("s", storetest.ObjectWAL).Add("a")
		n.MustClose()
		collector := w.Open()
		pass := func() gc.Report {
			report, err := collector.Collect(w.Context(), gc.PassOptions{})
			check.OK(w, err)
			return report
		}
		pass()
		check.Equal(w, pass().Kept, map[outcome.Veto]int64{outcome.VetoCommit: 1, outcome.VetoGrace: 11})
		time.Sleep(time.Minute)
		check.Equal(w, pass().Forgotten, 0) // one absence is not enough
		check.Equal(w, n.Land(w.Context()), 1)
		time.Sleep(time.Minute)
		report := pass()
		check.Equal(w, report.Deleted, 1)
		check.Equal(w, report.Forgotten, 10)
		check.Equal(w, len(w.Objects()), 1)
	})
}

func TestALedgerThatMayYetBeCreatedIsWatchedForDays(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open(storetest.Background)
		n.Once(storetest.Op(provider.LedgerCreate), faults.Fault{Kind: faults.LandLate})
		n.Stream("s", stream.Config{}).Add("a")
		time.Sleep(48 * time.Hour)
		var hazards int
		for x, err := range n.ExplainAll(w.Context()) {
			check.OK(w, err)
			if x.State == outcome.RootDeleted && x.Reasons[0].Veto == outcome.VetoHazard {
				hazards++
			}
		}
		check.Equal(w, hazards, 1)
		check.Equal(w, len(w.Ledgers()), 0)
		check.Equal(w, n.Land(w.Context()), 1)
		check.Equal(w, len(w.Ledgers()), 1)
		time.Sleep(7 * time.Hour)
		check.Equal(w, len(w.Ledgers()), 0)
		check.Equal(w, len(w.Records(storetest.RootKeys)), 1)
	})
}

func TestRecordsThatNothingNeedsHoldUpNothingWhenDamaged(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", stream.Config{})
		s.Add("a")
		n.Retire()
		s.Add("b")
		w.Spoil(w.Records(storetest.GenerationKeys)[0])
		w.Spoil(provider.KV{Key: storetest.LeaseKeys + "12345678"})
		w.Spoil(provider.KV{Key: storetest.TaskKeys + "12345678"})
		s.MustTrim(2)
		n.MustCollect()
		n.Retire()
		check.Equal(w, len(w.Objects())+len(w.Ledgers())+len(w.Records(storetest.GenerationKeys))+len(w.Records(storetest.LeaseKeys))+len(w.Records(storetest.TaskKeys)), 0)
	})
}

// The scans of refs and of holds are the two that deletion rests on.
func TestAScanThatComesBackEmptyIsNoProof(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := n.Stream("s", storetest.ObjectWAL)
		s.Add("a", "b")
		check.OK(w, s.Hold(w.Context(), "h", 1))
		time.Sleep(time.Second)
		n.Always(func(c faults.Call) bool {
			return c.Op == provider.MetaScan && strings.ContainsAny(c.Key[:1], storetest.RefKeys+storetest.HoldKeys)
		}, faults.Fault{Kind: faults.Vanish})
		check.True(w, outcome.Retryable(check.ErrOf(s.Trim(w.Context(), 2))))
		check.Equal(w, n.MustCollect().Kept[outcome.VetoDoubt], 1)
		n.Inject(nil)
		check.Equal(w, n.MustCollect().Kept[outcome.VetoCommit], 1)
		s.CheckValues("a", "b")
		check.Equal(w, len(w.Records(storetest.RefKeys)), 1)
	})
}

func TestADeniedDeleteIsReported(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.DeadObject()
		n := w.Open()
		n.Always(storetest.Op(provider.ObjectDelete), storetest.Denial)
		check.Class(w, check.ErrOf(n.Collect(w.Context(), gc.PassOptions{NoGrace: true})), outcome.Denied)
		n.CheckReportsDenial(provider.ObjectDelete)
		n.Inject(nil)
		check.Equal(w, n.MustCollect().Deleted, 1)
	})
}
