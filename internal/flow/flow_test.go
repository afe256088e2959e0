package flow_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/flow"
)

func TestQuantilesAreWithinSevenPercent(t *testing.T) {
	for d := 8 * time.Microsecond; d < 4*time.Hour; d += d / 50 {
		var tally flow.Tally
		for _, took := range []time.Duration{-1, d, math.MaxInt64} {
			tally.Time(took)
		}
		f := tally.Flow(time.Second, 0)
		if (f.P50-d).Abs() > d*7/100 || f.P99 != math.MaxInt64 {
			t.Fatalf("%v gave %+v", d, f)
		}
	}
}

func TestAMeterForgetsWhatHasEndedAndShowsWhatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := flow.NewMeter(flow.Short)
		hung := m.Begin()
		for i := range 200 {
			piece := m.Begin()
			time.Sleep(10 * time.Millisecond)
			m.End(piece, 8, i%4 == 0)
		}
		check.Equal(t, m.Flow(), diagnosis.Flow{PerSecond: 100, FailedPerSecond: 25, BytesPerSecond: 600, P50: 10 * time.Millisecond, P99: 2 * time.Second})
		time.Sleep(flow.Short)
		check.Equal(t, m.Flow(), diagnosis.Flow{P50: 12 * time.Second, P99: 12 * time.Second})
		m.End(hung, 0, false)
		check.Equal(t, m.Flow().P50, 12*time.Second)
		time.Sleep(flow.Short)
		check.Equal(t, m.Flow(), diagnosis.Flow{})
	})
}

func TestAWindowStartsAfreshWhenItsClockJumps(t *testing.T) {
	const noon, hour = int64(12 * time.Hour), int64(time.Hour)
	for _, now := range []int64{noon - hour, noon + hour} {
		var w flow.Window[int]
		w.Init(flow.Short, noon)
		*w.At(noon + int64(time.Second)) = 5
		*w.At(now)++
		var sum int
		for n := range w.Recent(now) {
			sum += *n
		}
		check.Equal(t, sum, 1)
		check.Equal(t, w.Span(now), 9*time.Second)
	}
}
