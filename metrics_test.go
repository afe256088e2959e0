package headwater_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/metrics"
	pt "github.com/headwater-log/headwater/provider/providertest"
	"github.com/headwater-log/headwater/stream"
)

type meters struct{ reader *sdk.ManualReader }

func newMeters() meters { return meters{sdk.NewManualReader()} }

func (m meters) option(o *headwater.Options) {
	o.MeterProvider = sdk.NewMeterProvider(sdk.WithReader(m.reader))
}

// read sums the series of an instrument that have all the given label values.
// For a histogram it sums the counts. It returns -1 if there is no such series.
func (m meters) read(t testing.TB, name string, values ...string) int64 {
	var data metricdata.ResourceMetrics
	ok(t, m.reader.Collect(context.Background(), &data))
	sum := int64(-1)
	add := func(labels attribute.Set, n int64) {
		text := labels.Encoded(attribute.DefaultEncoder()) + ","
		if !slices.ContainsFunc(values, func(v string) bool { return !strings.Contains(text, "="+v+",") }) {
			sum = max(sum, 0) + n
		}
	}
	for _, scope := range data.ScopeMetrics {
		for _, found := range scope.Metrics {
			if found.Name != name {
				continue
			}
			switch d := found.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range d.DataPoints {
					add(p.Attributes, p.Value)
				}
			case metricdata.Gauge[int64]:
				for _, p := range d.DataPoints {
					add(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range d.DataPoints {
					add(p.Attributes, int64(p.Count))
				}
			}
		}
	}
	return sum
}

func TestEveryInstrumentRecordsItsCondition(t *testing.T) {
	bubble(t, func(w *world) {
		m := newMeters()
		n := w.open(m.option)
		checked := map[string]bool{}
		want := func(value int64, name string, labels ...string) {
			w.Helper()
			checked["headwater."+name] = true
			equal(w, []any{name, labels, m.read(w, "headwater."+name, labels...)}, []any{name, labels, value})
		}
		s := n.stream("s", stream.Config{})
		s.add("abc")
		s.add("de", "f")
		_, _ = s.Append(w.Context())
		attempt := inDoubt(n, s, pt.LoseReply, "g")
		want(2, "append.requests", "known_committed", "ledger-async-object")
		want(1, "append.requests", "known_not_committed", "invalid")
		want(1, "append.requests", "may_have_committed", "timeout")
		want(3, "append.groups", "ledger")
		want(3, "append.wal.duration")
		want(3, "append.commit.duration")
		want(1, "append.suspensions", "unavailable")
		want(1, "append.suspended")
		want(283, "append.buffer.usage")
		want(128<<20, "append.buffer.limit")
		n.Inject(nil)
		time.Sleep(time.Minute)
		ok(w, second(n.Settle(w.Context(), attempt)))
		want(1, "append.settlements", "known_committed")
		want(7, "append.bytes")
		want(4, "append.requests")
		want(0, "append.suspended")

		w.open().stream("s", stream.Config{}).add("h")
		_, _ = s.Append(w.Context(), texts("stale")...)
		want(1, "append.commit.conflicts")
		want(1, "append.fenced")

		w.flip(w.newObjects(func() { n.materialize() })[0], 3)
		want(8, "materialize.bytes", "committed")
		want(1, "materialize.tasks", "published")
		want(1, "materialize.blockers", "fallback_window")
		s.holds("abc", "de", "f", "g", "h")
		_, _ = s.Read(w.Context(), stream.ReadRequest{From: 5})
		want(2, "read.requests", "committed")
		want(1, "read.requests", "end_of_stream")
		want(2, "read.duration")
		want(8, "read.bytes")
		want(1, "read.fallbacks", "damaged")
		want(1, "read.quarantines", "set")
		want(5, "read.cache.lookups", "miss")

		n.retire()
		report := n.collect()
		want(2, "gc.transitions", "deleted")
		want(report.DeletedBytes, "gc.deleted")
		want(1, "gc.vetoes", "generation")

		n.once(op(pt.ObjectPut), pt.Fault{Kind: pt.Fail})
		n.stream("t", stream.Config{Profile: stream.ObjectSync}).add("a")
		want(1, "append.hedges")
		want(1, "append.completion.duration", "object-sync")
		want(1, "read.index.pages")
		want(-1, "materialize.spill") // TestStagingSpillsAndCleansUp causes it

		for _, d := range metrics.Catalogue() {
			equal(w, []any{d.Name, checked[d.Name]}, []any{d.Name, true})
		}
		ok(w, n.Close(w.Context()))
		want(-1, "append.buffer.limit")
	})
}
