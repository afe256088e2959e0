package headwater_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/stream"
)

// workload is one row of docs/performance.md.
type workload struct {
	name                              string
	writers, streams, records, length int
	deadline                          bool // the appends' context has one
}

// BenchmarkAppend runs each workload in turns with a bare write and fdatasync loop,
// and reports the median ratio of their rates. Run it with -benchtime 1x.
func BenchmarkAppend(b *testing.B) {
	const rounds, duration = 3, 5 * time.Second
	for _, w := range []workload{
		{"W1", 1, 1, 1, 1024, false}, {"W1-deadline", 1, 1, 1, 1024, true}, {"W2", 64, 64, 1, 1024, false},
		{"W3", 64, 1, 1, 1024, false}, {"W4", 4, 4, 256, 1024, false}, {"W5", 64, 64, 100, 100, false},
	} {
		b.Run(w.name, func(b *testing.B) {
			var bare, ours, ratios []float64
			for range rounds * b.N {
				bare, ours = append(bare, w.bare(b, duration)), append(ours, w.headwater(b, duration))
				ratios = append(ratios, ours[len(ours)-1]/bare[len(bare)-1])
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(bare), "bare-rec/s")
			b.ReportMetric(median(ours), "rec/s")
			b.ReportMetric(median(ratios), "ratio")
			b.ReportMetric(slices.Min(ratios), "min-ratio")
			b.ReportMetric(slices.Max(ratios), "max-ratio")
		})
	}
}

// BenchmarkMetered runs workloads with and without the OpenTelemetry SDK, collected once a
// second, and reports the median ratio of their rates. Two stores take short turns, because
// the disk's speed drifts by more than the difference. Run it with -benchtime 1x.
func BenchmarkMetered(b *testing.B) {
	const turns, duration = 60, 400 * time.Millisecond
	for _, w := range []workload{{"W2", 64, 64, 1, 1024, false}, {"W3", 64, 1, 1, 1024, false}} {
		b.Run(w.name, func(b *testing.B) {
			m := newMeters()
			var stores [2]*headwater.Store
			for i, opts := range []headwater.Options{{}, {MeterProvider: m.provider}} {
				store, err := headwater.Open(b.Context(), b.TempDir(), opts)
				ok(b, err)
				defer func() { ok(b, store.Close(b.Context())) }()
				age(b, store)
				stores[i] = store
			}
			var ratios []float64
			for turn := range turns * b.N {
				var rates [2]float64
				for _, i := range []int{turn % 2, 1 - turn%2} {
					appends, stop := w.load(b, stores[i], w.config())
					start := time.Now()
					if time.Sleep(duration); i == 1 && turn%5 < 2 {
						m.points(b)
					}
					stop()
					rates[i] = float64(appends.Load()) / time.Since(start).Seconds()
				}
				ratios = append(ratios, rates[1]/rates[0])
			}
			slices.Sort(ratios)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ratios), "ratio")
			b.ReportMetric(ratios[len(ratios)/4], "q1-ratio")
			b.ReportMetric(ratios[len(ratios)*3/4], "q3-ratio")
		})
	}
}

func (w workload) config() stream.Config {
	return stream.Config{Profile: stream.LedgerOnly, Retention: stream.Retention{Bytes: 64 << 20 / int64(w.streams)}}
}

func median[T float64 | time.Duration](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// bare is ideal group commit to a file that was zero-filled beforehand: every writer
// is in every group, and there is no framing and no checksum.
func (w workload) bare(b *testing.B, duration time.Duration) float64 {
	const size = 256 << 20
	path := filepath.Join(b.TempDir(), "bare")
	f, err := vfs.Default.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	ok(b, err)
	defer func() { ok(b, f.Close()); ok(b, os.Remove(path)) }()
	zeros := make([]byte, 32<<10)
	for pos := 0; pos < size; pos += len(zeros) {
		_, err := f.WriteAt(zeros, int64(pos))
		ok(b, err)
	}
	ok(b, f.Sync())
	group := noise(1, w.writers*w.records*w.length)
	start, groups := time.Now(), 0
	for ; time.Since(start) < duration; groups++ {
		_, err := f.WriteAt(group, int64(groups%(size/len(group))*len(group)))
		ok(b, err)
		ok(b, f.SyncData())
	}
	return float64(groups*w.writers*w.records) / time.Since(start).Seconds()
}

func (w workload) headwater(b *testing.B, duration time.Duration) float64 {
	dir := b.TempDir()
	store, err := headwater.Open(b.Context(), dir, headwater.Options{})
	ok(b, err)
	defer func() { ok(b, store.Close(b.Context())); ok(b, os.RemoveAll(dir)) }()
	age(b, store)
	appends, stop := w.load(b, store, w.config())
	defer stop()
	time.Sleep(4 * time.Second) // until GC gives ledgers back as fast as they fill
	start, before := time.Now(), appends.Load()
	time.Sleep(duration)
	return float64((appends.Load()-before)*int64(w.records)) / time.Since(start).Seconds()
}

// age brings a new store to its steady state, in which ledgers are of full size and are recycled.
func age(b *testing.B, store *headwater.Store) {
	s, err := store.Create(b.Context(), "past", stream.Config{Profile: stream.LedgerOnly})
	ok(b, err)
	entry := stream.Entry{Value: noise(0, 1<<20)}
	for range 280 {
		_, err := s.Append(b.Context(), entry)
		ok(b, err)
	}
	ok(b, s.Delete(b.Context()))
	ok(b, store.Roll(b.Context()))
	_, err = store.Collect(b.Context(), gc.PassOptions{NoGrace: true})
	ok(b, err)
}

// load runs the workload's writers in a closed loop until stop is called.
func (w workload) load(b *testing.B, store *headwater.Store, config stream.Config) (appends *atomic.Int64, stop func()) {
	appends = new(atomic.Int64)
	var stopped atomic.Bool
	var wg sync.WaitGroup
	for i := range w.writers {
		s, err := store.OpenOrCreate(b.Context(), fmt.Sprint("s", i%w.streams), config)
		ok(b, err)
		var entries []stream.Entry
		for value := range slices.Chunk(noise(byte(i), w.records*w.length), w.length) {
			entries = append(entries, stream.Entry{Value: value})
		}
		wg.Go(func() {
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			if w.deadline {
				ctx, cancel = context.WithTimeout(ctx, time.Hour)
				defer cancel()
			}
			for ; !stopped.Load(); appends.Add(1) {
				if _, err := s.Append(ctx, entries...); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	return appends, func() { stopped.Store(true); wg.Wait() }
}
