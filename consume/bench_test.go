package consume_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/consume"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/parallel"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/stream"
)

// filled returns a directory whose sealed stream "s" has 1 KiB entries on 65,536 uniform keys.
func filled(b *testing.B, entries int) string {
	dir, source := b.TempDir(), rand.NewChaCha8([32]byte{})
	reopen(b, dir, func(s *headwater.Stream) {
		for range entries / 256 {
			batch := make([]stream.Entry, 256)
			for i := range batch {
				data := make([]byte, 1024)
				_, _ = source.Read(data)
				batch[i] = stream.Entry{Key: data[:2], Value: data[2:]}
			}
			check.OK(b, check.ErrOf(s.Append(b.Context(), batch...)))
		}
		check.OK(b, s.Seal(b.Context()))
	})
	return dir
}

// reopen returns how long do takes on a store that has just been opened.
func reopen(b *testing.B, dir string, do func(*headwater.Stream)) float64 {
	store, err := headwater.Open(b.Context(), dir, headwater.Options{})
	check.OK(b, err)
	defer func() { check.OK(b, store.Close(b.Context())) }()
	s, err := store.OpenOrCreate(b.Context(), "s", stream.Config{Profile: stream.LedgerOnly})
	check.OK(b, err)
	start := time.Now()
	do(s)
	return time.Since(start).Seconds()
}

// compare runs a consumer with 256 workers in turns with something barer, and reports the median ratio of their rates.
func compare(b *testing.B, entries int, work func(), bare func(*headwater.Stream)) {
	dir := filled(b, entries)
	var rates, bareRates, ratios []float64
	for turn := range 7 * b.N {
		bareRates = append(bareRates, float64(entries)/reopen(b, dir, bare))
		rates = append(rates, float64(entries)/reopen(b, dir, func(s *headwater.Stream) {
			c, err := consume.Start(b.Context(), fmt.Sprint(turn), []*headwater.Stream{s}, func(context.Context, consume.Delivery) error { work(); return nil }, consume.Options{Workers: 256})
			check.OK(b, err)
			check.OK(b, c.Wait(b.Context()))
			check.Equal(b, c.Stats().Cursors[0].Watermark, stream.Offset(entries))
		}))
		ratios = append(ratios, rates[turn]/bareRates[turn])
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range map[string][]float64{"entries/s": rates, "bare-entries/s": bareRates, "ratio": ratios} {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
	b.ReportMetric(ratios[0], "min-ratio")
	b.ReportMetric(ratios[len(ratios)-1], "max-ratio")
}

// BenchmarkSlowHandler's bare pool reads nothing, orders nothing and stores nothing. Run it with -benchtime 1x.
func BenchmarkSlowHandler(b *testing.B) {
	const entries = 512 << 10
	work := func() { time.Sleep(time.Millisecond) }
	compare(b, entries, work, func(*headwater.Stream) {
		var wg sync.WaitGroup
		jobs := make(chan int, 1024)
		for range 256 {
			wg.Go(func() {
				for range jobs {
					work()
				}
			})
		}
		for i := range entries {
			jobs <- i
		}
		close(jobs)
		wg.Wait()
	})
}

// BenchmarkEmptyHandler compares with a plain read. Run it with -benchtime 1x.
func BenchmarkEmptyHandler(b *testing.B) {
	compare(b, 1<<20, func() {}, func(s *headwater.Stream) {
		for _, err := range s.Entries(b.Context(), 0) {
			check.OK(b, err)
		}
	})
}

// BenchmarkMillionHoles stores that many, and loads them after a restart.
func BenchmarkMillionHoles(b *testing.B) {
	for range b.N {
		dir, ranges := b.TempDir(), everyOther(1e6)
		var stored time.Duration
		reopen(b, dir, func(s *headwater.Stream) {
			check.OK(b, check.ErrOf(s.Append(b.Context(), stream.Entry{Span: 2e6})))
			c, err := consume.Open(b.Context(), s, "c", plain)
			check.OK(b, err)
			start := time.Now()
			check.OK(b, c.Ack(b.Context(), ranges...))
			stored = time.Since(start)
		})
		b.ReportMetric(stored.Seconds()*1e3, "store-ms")
		b.ReportMetric(1e3*reopen(b, dir, func(s *headwater.Stream) {
			c, err := consume.Open(b.Context(), s, "c", plain)
			check.OK(b, err)
			check.Equal(b, c.Status().Holes, 1e6)
			place, err := s.Bookmarks().Load(b.Context(), "c")
			check.OK(b, err)
			b.ReportMetric(float64(len(place.State)), "state-B")
		}), "load-ms")
	}
}

// BenchmarkExactlyOnce has each entry's key and offset go to a second stream. It compares an output with a plain
// append from the handler, which is at least once, and with a handler that does nothing. Run it with -benchtime 1x.
func BenchmarkExactlyOnce(b *testing.B) {
	const entries = 256 << 10
	dir := filled(b, entries)
	rate := func(name string, opts consume.Options, give func(context.Context, consume.Delivery, *headwater.Stream, stream.Entry) error) float64 {
		return entries / reopen(b, dir, func(s *headwater.Stream) {
			out := check.Must(s.Store().Create(b.Context(), name, stream.Config{}))(b)
			opts.Workers = 256
			c := check.Must(consume.Start(b.Context(), name, []*headwater.Stream{s}, func(ctx context.Context, d consume.Delivery) error {
				return give(ctx, d, out, stream.Entry{Key: d.Key, Value: d.Value[:100]})
			}, opts))(b)
			check.OK(b, c.Wait(b.Context()))
			check.OK(b, out.Delete(b.Context()))
		})
	}
	figures := map[string][]float64{}
	for turn := range 5 * b.N {
		once := rate(fmt.Sprint("once", turn), consume.Options{ExactlyOnce: true}, func(_ context.Context, d consume.Delivery, out *headwater.Stream, e stream.Entry) error {
			return d.Output(out, e)
		})
		appending := rate(fmt.Sprint("append", turn), consume.Options{}, func(ctx context.Context, _ consume.Delivery, out *headwater.Stream, e stream.Entry) error {
			return check.ErrOf(out.Append(ctx, e))
		})
		empty := rate(fmt.Sprint("empty", turn), consume.Options{}, func(context.Context, consume.Delivery, *headwater.Stream, stream.Entry) error { return nil })
		for unit, value := range map[string]float64{"entries/s": once, "over-appending": once / appending, "over-empty": once / empty} {
			figures[unit] = append(figures[unit], value)
		}
	}
	for unit, values := range figures {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}

// BenchmarkMillionWaiting has that many entries due tomorrow, and times how late others arrive that are due in 50 ms.
func BenchmarkMillionWaiting(b *testing.B) {
	const waiting, probes = 1_000_000, 40
	reopen(b, b.TempDir(), func(s *headwater.Stream) {
		batch := make([]stream.Entry, 1000)
		for range waiting / len(batch) {
			for i := range batch {
				batch[i] = consume.DueAt(time.Now().Add(24*time.Hour+rand.N(time.Hour)), stream.Entry{Value: make([]byte, 100)})
			}
			check.Must(s.Append(b.Context(), batch...))(b)
		}
		before, start, arrived := liveHeap(), time.Now(), make(chan time.Time)
		c := check.Must(consume.Start(b.Context(), "c", []*headwater.Stream{s}, func(context.Context, consume.Delivery) error {
			arrived <- time.Now()
			return nil
		}, consume.Options{}))(b)
		for c.Stats().Waiting < waiting {
			time.Sleep(time.Millisecond)
		}
		b.ReportMetric(time.Since(start).Seconds(), "start-s")
		b.ReportMetric(float64(liveHeap()-before)/(1<<20), "heap-MiB")
		var latest time.Duration
		for range probes {
			due := time.Now().Add(50 * time.Millisecond)
			check.Must(s.Append(b.Context(), consume.DueAt(due, stream.Entry{})))(b)
			latest = max(latest, (<-arrived).Sub(due))
		}
		b.ReportMetric(latest.Seconds()*1e3, "latest-ms")
		check.OK(b, c.Close(b.Context()))
	})
}

// BenchmarkManyStreams follows 20,000 streams of one entry each, from the start until all are committed, and then leaves them idle.
func BenchmarkManyStreams(b *testing.B) {
	const streams = 20_000
	dir := b.TempDir()
	reopen(b, dir, func(s *headwater.Stream) {
		parallel.Each(256, rand.Perm(streams), func(i int) {
			created := check.Must(s.Store().Create(b.Context(), fmt.Sprint("p/", i), stream.Config{}))(b)
			check.Must(created.Append(b.Context(), stream.Entry{Value: make([]byte, 100)}))(b)
		})
		check.Must(s.Store().Materialize(b.Context(), materialize.PassOptions{NoGrace: true}))(b)
	})
	reopen(b, dir, func(s *headwater.Stream) {
		var handled sync.WaitGroup
		handled.Add(streams)
		before, start := liveHeap(), time.Now()
		c := check.Must(consume.StartPrefix(b.Context(), "c", s.Store(), "p/", func(context.Context, consume.Delivery) error {
			handled.Done()
			return nil
		}, consume.Options{}))(b)
		b.ReportMetric(time.Since(start).Seconds(), "start-s")
		handled.Wait()
		for check.OK(b, c.Commit(b.Context())); c.Stats().Lag > 0; { // the last handlers may not have returned
			check.OK(b, c.Commit(b.Context()))
		}
		b.ReportMetric(time.Since(start).Seconds(), "committed-s")
		time.Sleep(time.Second)
		b.ReportMetric(float64(liveHeap()-before)/(1<<20), "heap-MiB")
		b.ReportMetric(float64(runtime.NumGoroutine()), "goroutines")
		check.OK(b, c.Close(b.Context()))
	})
}
