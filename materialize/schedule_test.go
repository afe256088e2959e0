package materialize_test

import (
	"context"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wrap"
)

// busyStream is a stream of which every append is enough for a build.
func busyStream(w *storetest.World, options ...storetest.Option) *storetest.Handle {
	small := func(o *headwater.Options) { o.Materialize.GenerationBytes = 2 << 10 }
	n := w.Open(append(options, storetest.Background, small)...)
	time.Sleep(2 * time.Second) // past the first survey
	return n.Stream("s", stream.Config{})
}

// appendFor appends a kibibyte ten times a second.
func appendFor(s *storetest.Handle, d time.Duration) {
	for range d / (100 * time.Millisecond) {
		s.MustAppend(storetest.Kibibytes(1, 1)...)
		time.Sleep(100 * time.Millisecond)
	}
}

func TestBuildsGiveWayToAppendsAndReadsUntilTheyPause(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Near()
		s := busyStream(w)
		appendFor(s, 5*time.Second)
		for range 50 {
			check.Equal(w, len(s.Values()), 50)
			time.Sleep(100 * time.Millisecond)
		}
		check.Equal(w, s.MustStatus().Materialized, 0)
		time.Sleep(time.Second)
		check.Equal(w, s.MustStatus().Materialized, 50)
	})
}

func TestBuildsGiveWayForNoLongerThanTheInterval(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Near()
		s := busyStream(w)
		appendFor(s, 31*time.Second)
		check.True(w, s.MustStatus().Materialized >= 300)
	})
}

func TestGivingWayNeverGetsAnAppendRefused(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Near()
		s := busyStream(w, func(o *headwater.Options) { o.Append.MaxLagBytes, o.Append.FailFast = 20<<10, true })
		appendFor(s, 10*time.Second)
		check.True(w, s.MustStatus().Materialized >= 90)
	})
}

func TestGivingWayGetsNoAppendRefusedAfterARestartWithABacklog(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		w.Near()
		limits := func(o *headwater.Options) { o.Append.MaxLagBytes, o.Materialize.GenerationBytes = 40<<10, 2<<10 }
		before := w.Open(limits)
		before.Stream("s", stream.Config{}).MustAppend(storetest.Kibibytes(1, 25)...)
		before.MustClose()
		appendFor(w.Open(storetest.Background, limits).Stream("s", stream.Config{}), 10*time.Second)
	})
}

func TestBuildsDoNotGiveWayToLedgersOnOtherMachines(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := busyStream(w)
		appendFor(s, time.Second)
		check.True(w, s.MustStatus().Materialized >= 9)
	})
}

func TestAQuietStoreSkipsCostlySurveysUntilAnythingChanges(t *testing.T) {
	changes := map[string]func(s *storetest.Handle){
		"an append":     func(s *storetest.Handle) { s.Set("k=3") },
		"a new setting": func(s *storetest.Handle) { check.OK(s.World, s.Reconfigure(s.World.Context(), storetest.Compacting)) },
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				info := w.Set.Meta.Info()
				info.Shared, info.Sequence = false, func() uint64 { return 1 }
				w.Set.Meta = storetest.WithInfo(w.Set.Meta, info)
				surveys := make(chan struct{}, 100)
				n := w.Open(func(o *headwater.Options) {
					o.Materialize.Manual = false
					o.Wrappers = countingPasses(surveys)
				})
				s := n.Stream("s", storetest.LedgerOnly)
				s.Set("k=1", "k=2")
				n.Always(storetest.Op(provider.MetaScan), faults.Fault{Delay: 100 * time.Millisecond})
				time.Sleep(150 * time.Second)
				before := len(surveys)
				time.Sleep(2 * time.Minute)
				check.Equal(w, len(surveys), before)
				change(s)
				time.Sleep(time.Minute)
				check.True(w, len(surveys) > before)
			})
		})
	}
}

func countingPasses(passes chan<- struct{}) []wrap.Wrapper {
	return []wrap.Wrapper{{Materialize: func(ctx context.Context, opts materialize.PassOptions, next materialize.Materializer) (materialize.Report, error) {
		passes <- struct{}{}
		return next.Materialize(ctx, opts)
	}}}
}
