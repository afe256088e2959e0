package headwater_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headwater-log/headwater"
)

// meters is the real SDK, with a manual reader.
type meters struct {
	reader   *sdk.ManualReader
	provider *sdk.MeterProvider
}

func newMeters() meters {
	reader := sdk.NewManualReader()
	return meters{reader, sdk.NewMeterProvider(sdk.WithReader(reader))}
}

func (m meters) option(o *headwater.Options) { o.MeterProvider = m.provider }

// point is one series. A histogram's value is its count.
type point struct {
	name       string
	labels     []attribute.KeyValue
	value, sum float64
}

func (p point) String() string {
	set := attribute.NewSet(p.labels...)
	return fmt.Sprintf("%s{%s} %v %v", p.name, set.Encoded(attribute.DefaultEncoder()), p.value, p.sum)
}

// has reports whether a point has each label value. One with a leading "!" is a key that it lacks.
func (p point) has(values ...string) bool {
	return !slices.ContainsFunc(values, func(v string) bool {
		key, lacks := strings.CutPrefix(v, "!")
		return lacks == slices.ContainsFunc(p.labels, func(l attribute.KeyValue) bool {
			return (lacks && strings.HasSuffix(string(l.Key), key)) || (!lacks && l.Value.AsString() == v)
		})
	})
}

func (m meters) points(t testing.TB) (points []point) {
	var data metricdata.ResourceMetrics
	ok(t, m.reader.Collect(context.Background(), &data))
	for _, scope := range data.ScopeMetrics {
		for _, found := range scope.Metrics {
			add := func(labels attribute.Set, value, sum float64) {
				points = append(points, point{found.Name, labels.ToSlice(), value, math.Round(sum*1e6) / 1e6})
			}
			switch d := found.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range d.DataPoints {
					add(p.Attributes, float64(p.Value), 0)
				}
			case metricdata.Gauge[int64]:
				for _, p := range d.DataPoints {
					add(p.Attributes, float64(p.Value), 0)
				}
			case metricdata.Gauge[float64]:
				for _, p := range d.DataPoints {
					add(p.Attributes, p.Value, 0)
				}
			case metricdata.Histogram[float64]:
				for _, p := range d.DataPoints {
					add(p.Attributes, float64(p.Count), p.Sum)
				}
			default:
				t.Fatalf("%s is a %T", found.Name, d)
			}
		}
	}
	return points
}

// series returns the points of an instrument, named without "headwater.", that have some label values.
func (m meters) series(t testing.TB, name string, values ...string) []point {
	return slices.DeleteFunc(m.points(t), func(p point) bool { return p.name != "headwater."+name || !p.has(values...) })
}

// read sums those.
func (m meters) read(t testing.TB, name string, values ...string) (total float64) {
	for _, p := range m.series(t, name, values...) {
		total += p.value
	}
	return total
}
