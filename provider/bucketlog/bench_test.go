package bucketlog_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/provider"
	"github.com/headwater-log/headwater/provider/bucketlog"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// BenchmarkAppend offers 5,000 appends of 1 KiB a second, open-loop, to 10 streams and to 10,000, on default options.
// Each request takes 50 ms, as the linger does. The load lasts long enough for a round of materialization, whose PUTs count.
func BenchmarkAppend(b *testing.B) {
	const rate, length, linger = 5000, 45 * time.Second, 50 * time.Millisecond
	var rates [2]float64
	for i, n := range []int{10, 10_000} {
		p := start(b, newBucket())
		store := p.store(headwater.Options{})
		streams := createStreams(b, store, n, stream.Config{})
		p.beneath.Inject(delayed)
		before := p.Meta.Info().Requests()[provider.ObjectPut]
		median := offer(b, streams, rate, length, storetest.Noise(1, 1024))
		rates[i] = float64(p.Meta.Info().Requests()[provider.ObjectPut]-before) / length.Seconds()
		b.ReportMetric(rates[i], fmt.Sprint("PUT/s@", n))
		b.ReportMetric(float64(median)/float64(linger+requestTime), fmt.Sprint("p50/(linger+PUT)@", n))
		p.beneath.Inject(nil)
		check.OK(b, store.Close(b.Context()))
	}
	b.ReportMetric(rates[1]/rates[0], "PUT-ratio")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkOpen opens a store at its worst: it has had 1,000 floors, and the log after the last is as long as it gets.
// Each request takes 50 ms.
func BenchmarkOpen(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			bucket := newBucket()
			p := start(b, bucket)
			store := p.store(headwater.Options{Materialize: materialize.Options{Manual: true}, GC: gc.Options{Manual: true}})
			for i := range 1000 {
				p.count(i, i+1)
				p.trim()
			}
			createStreams(b, store, n, stream.Config{})
			check.Must(store.Materialize(b.Context(), materialize.PassOptions{NoGrace: true}))(b)
			check.OK(b, store.Close(b.Context()))
			p.trim()
			p.beneath.Inject(failing("/snapshot/", faults.Fault{Kind: faults.Fail}))
			p.count(1000, 1000+2048)
			p.log.Close(b.Context())

			slow := faults.Wrap(provider.Set{Objects: bucket})
			slow.Inject(delayed)
			heap := func() float64 {
				var stats runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&stats)
				return float64(stats.HeapAlloc) / (1 << 20)
			}
			before, began := heap(), time.Now()
			log := open(b, slow.Objects, bucketlog.Options{})
			store = check.Must(headwater.New(b.Context(), log.Set(), headwater.Options{}))(b)
			took := time.Since(began)
			b.ReportMetric(heap()-before, "heap-MiB")
			b.ReportMetric(took.Seconds(), "s/open")
			b.ReportMetric(float64(took)/float64(requestTime), "open/request")
			b.ReportMetric(0, "ns/op")
			slow.Inject(nil)
			check.OK(b, store.Close(b.Context()))
		})
	}
}
