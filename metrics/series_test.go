package metrics_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/metrics"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider/faults"
	"github.com/headwater-log/headwater/stream"
)

// sdkLimit is the most series that the SDK keeps apart in an instrument, by default.
const sdkLimit = 1999

// meters is the SDK with its defaults.
type meters struct {
	*testing.T
	reader   *sdk.ManualReader
	provider *sdk.MeterProvider
}

func newMeters(t *testing.T) meters {
	reader := sdk.NewManualReader()
	return meters{t, reader, sdk.NewMeterProvider(sdk.WithReader(reader))}
}

func (m meters) recorder(name string) *metrics.Recorder {
	r, err := metrics.New(metrics.Sinks{MeterProvider: m.provider}, metrics.Options{Name: name})
	if err != nil {
		m.Fatal(err)
	}
	return r
}

// totals sums an instrument by a label, as an alert does. The SDK's overflow series has none of ours.
func (m meters) totals(i metrics.Instrument, label attribute.Key) map[string]int64 {
	var data metricdata.ResourceMetrics
	if err := m.reader.Collect(m.Context(), &data); err != nil {
		m.Fatal(err)
	}
	totals, name := map[string]int64{}, metrics.Catalogue()[i].Name
	for _, scope := range data.ScopeMetrics {
		for _, found := range scope.Metrics {
			if found.Name != name {
				continue
			}
			sum, _ := found.Data.(metricdata.Sum[int64])
			gauge, _ := found.Data.(metricdata.Gauge[int64])
			for _, point := range append(sum.DataPoints, gauge.DataPoints...) {
				value, _ := point.Attributes.Value(label)
				totals[value.AsString()] += point.Value
			}
		}
	}
	return totals
}

func (m meters) wantEach(totals map[string]int64, groups int, want int64) {
	m.Helper()
	for group, total := range totals {
		if group == "" || total != want {
			m.Errorf("%q has %d, want %d", group, total, want)
		}
	}
	if len(totals) != groups {
		m.Errorf("there are %d totals, want %d", len(totals), groups)
	}
}

func TestManyStoresOnOneProviderKeepTheirOwnSeries(t *testing.T) {
	const stores, cursors = 70, 150
	m, classes := newMeters(t), outcome.All[outcome.Class]()
	for store := range stores {
		r := m.recorder(fmt.Sprint("store ", store))
		r.Observe(func(g *metrics.Gauges) {
			for cursor := range cursors {
				g.Cursor(metrics.CursorLag, "s", fmt.Sprint(cursor), 1)
			}
		})
		for _, class := range classes {
			r.Add(metrics.Refusals, 1, metrics.Labels{Class: class})
		}
	}
	m.wantEach(m.totals(metrics.CursorLag, "headwater.store"), stores, cursors)
	m.wantEach(m.totals(metrics.Refusals, "headwater.store"), stores, int64(len(classes)))
}

func TestEveryCodeOfEveryRequestIsCounted(t *testing.T) {
	const apis, codes = 150, 20
	m := newMeters(t)
	r := m.recorder("store")
	for api := range apis {
		for code := range codes {
			r.Add(metrics.Requests, 1, metrics.Labels{Kind: metrics.Word(fmt.Sprint("api ", api)), Protocol: "kafka", Code: fmt.Sprint("code ", code)})
		}
	}
	m.wantEach(m.totals(metrics.Requests, "headwater.api"), apis, codes)
}

func TestNoProductOfLabelsPassesTheLimit(t *testing.T) {
	// The most values of those dimensions that the catalogue leaves open. A call has one provider. Each protocol
	// has under 150 requests. Streams and cursors share MaxStreams, and codes have a limit of their own.
	open := map[string]int{"headwater.provider": 1, "headwater.protocol": 2, "headwater.api": 150, "headwater.stream": 100, "headwater.cursor": 1, "headwater.code": 1}
	for _, d := range metrics.Catalogue() {
		series := 1
		for _, dimension := range d.Dimensions {
			values := max(len(dimension.Values), open[dimension.Key])
			if values == 0 {
				t.Errorf("%s has no bound on %s", d.Name, dimension.Key)
			}
			series *= values + 1 // a label may be left out
		}
		if series > sdkLimit {
			t.Errorf("%s can have %d series in one store", d.Name, series)
		}
	}
}

func TestOnlyTheWorstStreamsHaveSeriesAndTheyVanish(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		g := &gauged{w, storetest.NewMeters(), map[string]bool{}}
		n := g.node(func(o *headwater.Options) { o.Metrics.MaxStreams = 3 })
		for i := 1; i <= 10; i++ {
			n.Stream(fmt.Sprint("s", i), stream.Config{}).Add(slices.Repeat([]string{"v"}, i)...)
			time.Sleep(time.Second)
		}
		check.Equal(w, len(g.Series(w, "materialize.lag.records")), 4)
		g.want(10, "materialize.lag.records", "s10")
		g.want(8, "materialize.lag.records", "s8")
		g.want(28, "materialize.lag.records", "!stream")
		g.want(10, "materialize.lag.age", "s1")
		g.want(7, "materialize.lag.age", "!stream") // the oldest of the rest, not their sum

		check.OK(w, n.Stream("s10", stream.Config{}).Delete(w.Context()))
		check.Equal(w, g.Series(w, "materialize.lag.records", "s10"), []storetest.Point{})
		g.want(7, "materialize.lag.records", "s7")

		other := w.Open()
		check.OK(w, other.Stream("s9", stream.Config{}).Delete(w.Context()))
		other.MustCollect()
		time.Sleep(time.Minute)
		g.want(36, "materialize.lag.records")

		// A collection reads memory, and nothing else.
		synctest.Wait() // background work that is due at this instant is no collection's
		n.Inject(func(c faults.Call) faults.Fault { w.Errorf("a collection called %v", c.Op); return faults.Fault{} })
		g.Points(w)
		n.Inject(nil)

		n.MustClose()
		for _, d := range metrics.Catalogue() {
			if d.Type == metrics.Gauge {
				check.Equal(w, g.Series(w, strings.TrimPrefix(d.Name, "headwater.")), []storetest.Point{})
			}
		}
	})
}

func TestTwoStoresInOneProcessStayApart(t *testing.T) {
	m := storetest.NewMeters()
	var names []string
	for i := range 2 {
		storetest.Run(t, func(w *storetest.World) {
			n := w.Open(m.Option)
			for range i + 1 {
				n.Stream("s", storetest.LedgerOnly).Add("a")
			}
			report, err := n.Diagnose(w.Context())
			check.OK(w, err)
			names = append(names, report.Store)
		})
	}
	check.Equal(t, m.Total(t, "append.requests", names[0]), 1)
	check.Equal(t, m.Total(t, "append.requests", names[1]), 2)

	storetest.Run(t, func(w *storetest.World) {
		limited := func(name string, limit int64) *storetest.Node {
			return w.Open(m.Option, func(o *headwater.Options) { o.Metrics.Name, o.Append.BufferBytes = name, limit })
		}
		a, _ := limited("a", 1000), limited("b", 2000)
		check.Equal(w, m.Total(w, "append.buffer.limit", "a"), 1000)
		check.OK(w, a.Close(w.Context()))
		check.Equal(w, m.Total(w, "append.buffer.limit"), 2000)
	})
}
