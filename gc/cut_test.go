package gc_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// merged returns a stream that has some entries in one merged generation.
func merged(n *storetest.Node, entries []stream.Entry) *storetest.Handle {
	s := n.Stream("s", stream.Config{})
	for _, half := range [][]stream.Entry{entries[:len(entries)/2], entries[len(entries)/2:]} {
		s.MustAppend(half...)
		n.Retire()
	}
	n.Retire()
	check.Equal(n.World, len(n.World.Records(storetest.GenerationKeys)), 1, "generations")
	return s
}

// hourly returns a hundred entries of ten bytes, an hour apart, of which the last is half an hour old.
func hourly() (entries []stream.Entry) {
	for i := range 100 {
		e := dated(time.Duration(i-99)*time.Hour - 30*time.Minute)
		e.Value = make([]byte, 10)
		entries = append(entries, e)
	}
	return entries
}

func TestAMergedGenerationIsTrimmedInPartOnceItIsAQuarterOver(t *testing.T) {
	for keep, trim := range map[stream.Retention]stream.Offset{
		{Age: 80 * time.Hour}: 0, {Age: 79 * time.Hour}: 21, {Bytes: 800}: 0, {Bytes: 799}: 20,
		{Age: 90 * time.Hour, Bytes: 100}: 90, {Age: 5 * time.Hour, Bytes: 900}: 95, {Age: 1<<63 - 1, Bytes: 1<<63 - 1}: 0,
	} {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open()
			s := merged(n, hourly())
			check.OK(w, s.Reconfigure(w.Context(), stream.Config{Retention: keep}))
			n.MustCollect()
			check.Equal(w, s.MustStatus().Trim, trim, fmt.Sprint("the trim under ", keep))
			check.Equal(w, len(s.Values()), 100-int(trim))
		})
	}
}

func TestAYoungEntryThatHasBeenTrimmedKeepsNoOldOneBehindIt(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		n := w.Open()
		s := merged(n, []stream.Entry{dated(0), dated(-2 * time.Hour), dated(0), dated(-2 * time.Hour)})
		check.OK(w, s.Reconfigure(w.Context(), stream.Config{Retention: stream.Retention{Age: time.Hour}}))
		n.MustCollect()
		check.Equal(w, s.MustStatus().Trim, 0)
		s.MustTrim(1)
		n.MustCollect()
		check.Equal(w, s.MustStatus().Trim, 2)
	})
}

func TestBackgroundPassesReadAGenerationOnlyWhenItIsOverdue(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := merged(w.Open(), hourly())
		check.OK(w, s.Reconfigure(w.Context(), stream.Config{Retention: stream.Retention{Age: 4 * time.Hour}}))
		collector := w.Open(func(o *headwater.Options) { o.GC = gc.Options{InventoryInterval: 24 * time.Hour} })
		time.Sleep(10 * time.Minute)
		check.Equal(w, s.MustStatus().Trim, 96)
		var reads atomic.Int64
		collector.Inject(func(c faults.Call) faults.Fault {
			if c.Op == provider.ObjectRead && !strings.HasPrefix(c.Key, "headwater.") {
				reads.Add(1)
			}
			return faults.Fault{}
		})
		for range 6 { // until the oldest entry is just under five hours old
			s.Add("a")
			time.Sleep(13 * time.Minute)
		}
		check.Equal(w, s.MustStatus().Trim, 96)
		check.Equal(w, reads.Load(), 0)
		time.Sleep(4 * time.Minute)
		check.Equal(w, s.MustStatus().Trim, 98)
	})
}

// Under any limits, holds and trims, retention passes no entry that it keeps, and leaves none that is overdue.
func TestRetentionInsideAGeneration(t *testing.T) {
	for seed := range uint64(12) {
		storetest.Run(t, func(w *storetest.World) {
			rng, n := rand.New(rand.NewPCG(seed, 0)), w.Open()
			entries := hourly()
			for i := range entries {
				entries[i].Time = entries[i].Time.Add(-time.Duration(rng.IntN(10)) * time.Hour)
				entries[i].Value = make([]byte, rng.IntN(8000))
				entries[i].Span = 1 + rng.Int64N(3)
			}
			s := merged(n, entries)
			entries = s.All(stream.Committed)
			left := make([]int64, len(entries)+1) // the payload from each entry on
			for i := len(entries) - 1; i >= 0; i-- {
				left[i] = left[i+1] + entries[i].Size()
			}
			var keep stream.Retention
			for first := 0; first < len(entries)-10; {
				switch rng.IntN(4) {
				case 0:
					age := time.Duration(rng.Int64N(2) * int64(time.Since(entries[first].Time)) / 100 * (70 + rng.Int64N(40)))
					keep = stream.Retention{Age: age, Bytes: rng.Int64N(2) * left[first] / 100 * (70 + rng.Int64N(40))}
					check.OK(w, s.Reconfigure(w.Context(), stream.Config{Retention: keep}))
				case 1: // what was found under a hold must not outlive the limits that it was found under
					check.OK(w, s.Hold(w.Context(), "h", entries[first].Offset))
					check.OK(w, s.Reconfigure(w.Context(), stream.Config{Retention: stream.Retention{Bytes: 1}}))
					n.MustCollect()
					check.OK(w, s.Reconfigure(w.Context(), stream.Config{Retention: keep}))
					check.OK(w, s.ReleaseHold(w.Context(), "h"))
				case 2:
					first++
					s.MustTrim(entries[first].Offset)
				default:
					time.Sleep(time.Duration(rng.IntN(10)) * time.Hour)
				}
				n.MustCollect()
				about := fmt.Sprint("seed ", seed, ", under ", keep)
				for trim := s.MustStatus().Trim; first < len(entries) && entries[first].Offset < trim; first++ {
					tooOld := keep.Age > 0 && time.Since(entries[first].Time) > keep.Age
					check.True(w, tooOld || (keep.Bytes > 0 && left[first+1] >= keep.Bytes), "only what is given up goes: "+about)
				}
				if first < len(entries) {
					check.False(w, keep.Age > 0 && time.Since(entries[first].Time) > keep.Age+keep.Age/4, "too old: "+about)
					check.False(w, keep.Bytes > 0 && left[first] > keep.Bytes+keep.Bytes/4 && left[first+1] >= keep.Bytes, "too long: "+about)
				}
			}
		})
	}
}
