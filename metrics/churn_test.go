//go:build !race

package metrics_test

import (
	"fmt"
	"reflect"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/provider/memory"
	"github.com/headwater-log/headwater/stream"
)

// This is apart from the store's other tests because it measures the whole process's heap.
// Under the race detector it would take minutes, and show nothing more.
func TestStreamsThatComeAndGoLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(err error) {
			if err != nil {
				t.Error(err)
			}
		}
		ctx, reader := t.Context(), sdk.NewManualReader()
		store, err := headwater.New(ctx, memory.New(), headwater.Options{MeterProvider: sdk.NewMeterProvider(sdk.WithReader(reader))})
		must(err)
		defer func() { must(store.Close(ctx)) }()
		measure := func() (series int, heap int64) {
			var data metricdata.ResourceMetrics
			must(reader.Collect(ctx, &data))
			for _, m := range data.ScopeMetrics[0].Metrics {
				series += reflect.ValueOf(m.Data).FieldByName("DataPoints").Len()
			}
			data = metricdata.ResourceMetrics{}
			runtime.GC()
			runtime.GC() // empties the pools
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			return series, int64(stats.HeapAlloc)
		}
		each := func(streams []*headwater.Stream, do func(i int)) {
			var wg sync.WaitGroup
			for worker := range 500 {
				wg.Go(func() {
					for i := worker; i < len(streams); i += 500 {
						do(i)
					}
				})
			}
			wg.Wait()
		}
		churn := func(n int) (peakSeries int) {
			streams := make([]*headwater.Stream, n)
			each(streams, func(i int) {
				s, err := store.Create(ctx, fmt.Sprint(n, "-", i), stream.Config{Profile: []stream.Profile{stream.LedgerAsyncObject, stream.ObjectAsync}[i%2]})
				must(err)
				_, err = s.Append(ctx, stream.Entry{Value: []byte("v")})
				must(err)
				streams[i] = s
			})
			peakSeries, _ = measure()
			for _, s := range streams {
				must(s.Delete(ctx))
				synctest.Wait() // the runtime keeps for good the descriptors of as many goroutines as ever ran at once
			}
			time.Sleep(time.Hour)
			return peakSeries
		}

		churn(2000) // so that every counter has its series
		series, heap := measure()
		peak := churn(100_000)
		seriesAfter, heapAfter := measure()
		t.Logf("series %d, %d at the peak, then %d; heap %d, then %d", series, peak, seriesAfter, heap, heapAfter)
		// That is 5 bytes a stream.
		if seriesAfter != series || peak <= series || peak > series+3*100 || heapAfter-heap > 512<<10 {
			t.Fail()
		}
	})
}
