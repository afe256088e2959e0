package console_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/headwater-log/headwater/console"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/stream"
)

type overview struct {
	Health   diagnosis.Health
	Surveyed time.Time
	Findings []diagnosis.Finding
	Activity diagnosis.Activity
	History  []struct {
		Number   int
		Time     time.Time
		Outcomes diagnosis.Outcomes
	}
}

func TestHistoryKeepsTwentyMinutesAndNoMore(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, console.Options{})
		h := s.Stream("s", stream.Config{})
		time.Sleep(time.Hour)
		for range 300 {
			h.Add("a")
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(15 * time.Minute)

		history := ask[overview](s, "overview.json").History
		last := history[len(history)-1]
		check.Equal(w, len(history), 600)
		check.Equal(w, last.Time.Sub(history[0].Time), 20*time.Minute-2*time.Second)
		var peak float64
		for _, point := range history {
			peak = max(peak, point.Outcomes.Committed)
		}
		check.True(w, peak > 9 && peak < 11 && last.Outcomes.Committed == 0, fmt.Sprint(peak))
		check.Equal(w, ask[overview](s, fmt.Sprint("overview.json?after=", last.Number-2)).History[0].Number, last.Number-1)
	})
}

func TestTheOverviewAnswersWhileTheMetadataHangs(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, console.Options{})
		h := s.Stream("s", stream.Config{})
		h.Add("a")
		s.Delay(map[provider.Op]time.Duration{provider.MetaGet: time.Minute, provider.MetaScan: time.Minute, provider.MetaCommit: time.Minute})
		go func() { _, _ = h.Append(w.Within(time.Minute), storetest.Texts("b")...) }() // only its wait matters
		time.Sleep(10 * time.Second)

		began := time.Now()
		during := ask[overview](s, "overview.json")
		check.True(w, time.Since(began) < time.Second)
		check.Equal(w, during.Health, diagnosis.Degraded)
		check.Equal(w, during.Activity.Limiting, diagnosis.Commit)

		s.Delay(nil)
		time.Sleep(5 * time.Minute)
		check.Equal(w, ask[overview](s, "overview.json").Health, diagnosis.Healthy)
		s.MustClose()
		check.Equal(w, ask[overview](s, "overview.json").Health, diagnosis.Down)
	})
}

func TestTheOverviewHasTheCatalogsFindings(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, console.Options{})
		s.Stream("s", stream.Config{}).Add("a")
		w.Spoil(w.Records(storetest.LayoutKeys)[0])
		check.Equal(w, ask[overview](s, "overview.json").Findings[0].Bottleneck, diagnosis.Damage)
	})
}

func TestAFindingFromLongAgoIsNotShownWhileTheNextSurveyIsSlow(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, console.Options{})
		s.Stream("s", stream.Config{}).Add("a")
		layout := w.Records(storetest.LayoutKeys)[0]
		w.Spoil(layout)
		check.Equal(w, ask[overview](s, "overview.json").Health, diagnosis.Degraded)
		w.Put(layout)
		time.Sleep(time.Hour)
		s.Delay(map[provider.Op]time.Duration{provider.MetaScan: time.Second})
		next := ask[overview](s, "overview.json")
		check.True(w, next.Surveyed.IsZero())
		for _, f := range next.Findings {
			check.Equal(w, f.Bottleneck, diagnosis.SlowMetadata)
		}
	})
}

func TestTheConsoleOutlivesItsDirectoryStore(t *testing.T) {
	n := storetest.OpenDir(t, t.TempDir())
	n.Stream("s", stream.Config{}).Add("a")
	s := site{n, console.New(n.Store, showing)}
	defer s.page.Close()
	ask[struct{}](s, "session.json") // which waits for the policy, however slow the disk is
	n.MustClose()
	for _, route := range []string{"streams.json", "stream.json?stream=s", "storage.json", "entries.json?stream=s", "root.json?root=object-0000000000000002"} {
		check.Equal(t, s.get(route).Code, http.StatusServiceUnavailable, route)
	}
	check.Equal(t, ask[overview](s, "overview.json").Health, diagnosis.Down)
}

func TestLookingCostsTheSameForOneViewerAsForManyAndWritesNothing(t *testing.T) {
	cost := func(viewers int) (lists, scans, writes int64) {
		storetest.Run(t, func(w *storetest.World) {
			s := open(w, console.Options{})
			s.Stream("s", stream.Config{}).Add("a")
			time.Sleep(time.Hour + 1500*time.Millisecond) // so that no count is taken at the very moment of a poll
			writing := []provider.Op{provider.MetaCommit, provider.MetaSweep, provider.ObjectPut, provider.ObjectDelete}
			lists, scans, writes = -s.Calls(provider.ObjectList), -s.Calls(provider.MetaScan), -s.Calls(writing...)
			for range 60 {
				for range viewers {
					ask[struct{}](s, "overview.json?after=9999")
					ask[struct{}](s, "consumers.json")
				}
				time.Sleep(time.Second)
			}
			lists, scans, writes = lists+s.Calls(provider.ObjectList), scans+s.Calls(provider.MetaScan), writes+s.Calls(writing...)
		})
		return lists, scans, writes
	}
	lists, unwatched, upkeep := cost(0)
	check.True(t, lists == 0 && unwatched <= 12+60, "with nobody looking, only lag is measured and the access policy followed", fmt.Sprint(unwatched))
	_, one, _ := cost(1)
	_, many, writes := cost(20)
	check.Equal(t, []int64{many, writes}, []int64{one, upkeep})
}
