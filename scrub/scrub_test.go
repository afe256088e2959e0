package scrub_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/read"
	"github.com/headwater-log/headwater/scrub"
)

const day = 24 * time.Hour

// scrubbing has a store scrub, while GC, whose role that takes, does next to nothing.
func scrubbing(opts scrub.Options) storetest.Option {
	return func(o *headwater.Options) {
		o.GC.Manual, o.GC.Interval, o.Scrub = false, 1000*day, opts
	}
}

var slowly = scrubbing(scrub.Options{Interval: day, Rate: scrub.MinRate})

// fill leaves streams that each have one generation of some MiB, in an object of its own. It returns the objects, and the bytes to verify.
func fill(w *storetest.World, streams, mebibytes int) (objects []string, size int64) {
	n := w.Open()
	for i := range streams {
		s := n.Stream(fmt.Sprint("s", i), storetest.ObjectWAL)
		for j := range mebibytes {
			s.MustAppend(storetest.Kibibytes(byte(j), 1024)...)
		}
		objects = append(objects, w.NewObjects(func() { n.Retire() })...)
	}
	size = check.Must(n.Verify(w.Context(), read.VerifyOptions{}))(w).Bytes
	n.MustClose()
	collector := w.Open()
	collector.MustCollect()
	collector.MustClose()
	return objects, size
}

func verified(w *storetest.World, m storetest.Meters) int64 {
	return int64(m.Total(w, "scrub.verified"))
}

func TestByDefaultARoundComesEachWeekAndNothingIsWrittenBetween(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		_, size := fill(w, 2, 1)
		m := storetest.NewMeters()
		n := w.Open(scrubbing(scrub.Options{}), m.Option)
		time.Sleep(time.Hour)
		for round := range int64(2) {
			commits := n.Calls(provider.MetaCommit)
			time.Sleep(7*day - 2*time.Hour)
			check.Equal(w, verified(w, m), round*size)
			check.Equal(w, n.Calls(provider.MetaCommit), commits)
			time.Sleep(2 * time.Hour)
			check.Equal(w, verified(w, m), (round+1)*size)
		}
		check.Equal(w, n.Diagnosis().Findings, []diagnosis.Finding{})

		n.DeleteStreams()
		n.MustCollect()
		time.Sleep(2 * time.Hour)
		check.Equal(w, w.Records("u"), nil, "the records of an empty store")
	})
}

func TestOnlyACollectorScrubsAndNotInItsFirstMinutes(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		_, size := fill(w, 1, 1)
		time.Sleep(8 * day)
		m := storetest.NewMeters()
		w.Open(m.Option)
		w.Open(m.Option, scrubbing(scrub.Options{Off: true}))
		w.Open(m.Option, scrubbing(scrub.Options{}), func(o *headwater.Options) { o.Roles = headwater.RoleWriter })
		time.Sleep(time.Hour)
		w.Open(m.Option, scrubbing(scrub.Options{}))
		time.Sleep(5*time.Minute - time.Second)
		check.Equal(w, verified(w, m), 0)
		time.Sleep(time.Minute)
		check.Equal(w, verified(w, m), size)
	})
}

func TestProcessesTakeTurnsAndKeepToTheRate(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		_, size := fill(w, 2, 4)
		time.Sleep(day)
		m := storetest.NewMeters()
		for i := range 3 {
			w.Open(slowly, m.Option, func(o *headwater.Options) { o.Metrics.Name = fmt.Sprint(i) })
		}
		time.Sleep(5*time.Minute + 100*time.Second)
		soFar := verified(w, m)
		check.True(w, 90*scrub.MinRate < soFar && soFar <= 100*scrub.MinRate, fmt.Sprint(soFar, " bytes in 100 s"))
		time.Sleep(time.Hour)
		check.Equal(w, verified(w, m), size)
	})
}

func TestARoundOutlastsRestartsInsideAGeneration(t *testing.T) {
	for name, end := range map[string]func(*storetest.Node){"close": (*storetest.Node).MustClose, "crash": (*storetest.Node).Crash} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				objects, size := fill(w, 1, 10)
				w.Flip(objects[0], 9<<20)
				time.Sleep(day)
				var total int64
				for life := range 3 { // each has the time for less than half
					check.Equal(w, w.Open().Findings(diagnosis.Damage), []diagnosis.Finding{}, fmt.Sprint("before life ", life))
					m := storetest.NewMeters()
					n := w.Open(slowly, m.Option)
					time.Sleep(5*time.Minute + 65*time.Second)
					end(n)
					total += verified(w, m)
				}
				check.Equal(w, len(w.Open().Findings(diagnosis.Damage)), 1)
				check.True(w, size <= total && total < size+1<<20, fmt.Sprint(total, " bytes read of ", size))
			})
		})
	}
}

func TestARoundOfCommitsOutlastsRestartsAndEndsWhileTheStreamGrows(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		writer := w.Open()
		s := writer.Stream("s", storetest.LedgerOnly)
		for range 100 {
			s.Add("old")
		}
		size := check.Must(writer.Verify(w.Context(), read.VerifyOptions{}))(w).Bytes
		time.Sleep(day)
		var total int64
		for range 4 { // each has the time for 30 commits
			m := storetest.NewMeters()
			n := w.Open(slowly, m.Option)
			time.Sleep(5*time.Minute + 30*time.Second)
			n.MustClose()
			total += verified(w, m)
			for range 50 {
				s.Add("new")
			}
		}
		check.Equal(w, total, size)
		progress := check.Must(writer.Namespace("headwater/scrub").Get(w.Context(), "progress"))(w)
		check.False(w, strings.Contains(string(progress.Value), "running"), string(progress.Value))
	})
}

func TestAnOutageIsNoDamageAndTheRoundWaitsItOut(t *testing.T) {
	for _, class := range []outcome.Class{outcome.Unavailable, outcome.Denied, outcome.NotFound} {
		t.Run(class.String(), func(t *testing.T) {
			storetest.Run(t, func(w *storetest.World) {
				_, size := fill(w, 2, 1)
				m := storetest.NewMeters()
				n := w.Open(slowly, m.Option)
				n.Always(storetest.Op(provider.ObjectRead, provider.ObjectStat), faults.Fault{Kind: faults.Fail, Class: class})
				time.Sleep(day + 5*time.Hour)
				check.Equal(w, w.Open().Findings(diagnosis.Damage), []diagnosis.Finding{})
				check.Equal(w, damageIn(n.Health()), []diagnosis.Finding{})
				n.Inject(nil)
				time.Sleep(20 * time.Minute)
				check.Equal(w, verified(w, m), size)
				check.True(w, m.Total(w, "scrub.unverified.age") < 6*3600, "the round counts")
			})
		})
	}
}

func damageIn(r diagnosis.Report) []diagnosis.Finding {
	damage := []diagnosis.Finding{}
	for _, f := range r.Findings {
		if f.Bottleneck == diagnosis.Damage {
			damage = append(damage, f)
		}
	}
	return damage
}

func TestAnObjectThatCannotBeReadDoesNotHoldUpTheOthers(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		_, size := fill(w, 3, 1)
		m := storetest.NewMeters()
		n := w.Open(slowly, m.Option)
		var first atomic.Pointer[string]
		n.Always(func(c faults.Call) bool {
			if c.Op != provider.ObjectRead || !strings.Contains(c.Key, "object-") {
				return false
			}
			first.CompareAndSwap(nil, &c.Key)
			return c.Key == *first.Load()
		}, faults.Fault{Kind: faults.Fail})
		time.Sleep(day + 2*time.Hour)
		check.True(w, size/2 < verified(w, m) && verified(w, m) < size, "the other two are verified")
		check.True(w, m.Total(w, "scrub.unverified.age") > day.Seconds(), "the round does not count")
	})
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, opts := range []scrub.Options{{Interval: -1}, {Interval: time.Second}, {Rate: -1}, {Rate: 4}} {
		check.Refused(t, check.ErrOf(headwater.Open(t.Context(), t.TempDir(), headwater.Options{Scrub: opts})), outcome.Invalid)
	}
}
