package metrics_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/headwater-log/headwater/internal/storetest"
	"github.com/headwater-log/headwater/metrics"
)

// gauged is a world whose stores are metered. It notes which instruments and label
// values have had an exact, non-zero value checked.
type gauged struct {
	*storetest.World
	storetest.Meters
	proved map[string]bool
}

// node opens a metered store.
func (g *gauged) node(options ...storetest.Option) *storetest.Node {
	return g.Open(append(options, g.Option)...)
}

// want checks the sum of an instrument's series that have some label values.
func (g *gauged) want(value float64, name string, values ...string) {
	g.Helper()
	g.compare(value, name, values, func(p storetest.Point) float64 { return p.Value })
}

// sums checks a histogram's count, and the sum of what it recorded.
func (g *gauged) sums(count, sum float64, name string, values ...string) {
	g.Helper()
	g.want(count, name, values...)
	g.compare(sum, name, values, func(p storetest.Point) float64 { return p.Sum })
}

func (g *gauged) compare(want float64, name string, values []string, of func(storetest.Point) float64) {
	g.Helper()
	var got float64
	for _, p := range g.Series(g, name, values...) {
		got += of(p)
		if of(p) != 0 {
			g.proved[p.Name] = true
			for _, l := range p.Labels {
				if slices.Contains(values, l.Value.AsString()) {
					g.proved[fmt.Sprint(l.Key, "=", l.Value.AsString())] = true
				}
			}
		}
	}
	if math.Abs(got-want) > 1e-6 {
		g.Errorf("%s%q is %v, want %v, in %v", name, values, got, want, g.Series(g, name))
	}
}

// conforms checks that a series has only the labels and values that the catalogue gives it.
func conforms(t testing.TB, p storetest.Point) {
	catalogue := metrics.Catalogue()
	d := catalogue[slices.IndexFunc(catalogue, func(d metrics.Definition) bool { return d.Name == p.Name })]
	for _, l := range p.Labels {
		if l.Key != "headwater.store" && !slices.ContainsFunc(d.Dimensions, func(dim metrics.Dimension) bool {
			return dim.Key == string(l.Key) && (dim.Values == nil || slices.Contains(dim.Values, l.Value.AsString()))
		}) {
			t.Errorf("the catalogue does not allow %v in %v", l.Key, p)
		}
	}
}

func TestEveryInstrumentAndEveryLabelValueHasItsCondition(t *testing.T) {
	proved, all := map[string]bool{}, map[string]func(*gauged){}
	for _, conditions := range []map[string]func(*gauged){appendConditions, readConditions, materializeConditions, gcConditions, consumeConditions, kafkaConditions, pulsarConditions, accessConditions, bucketConditions, storeConditions} {
		maps.Copy(all, conditions)
	}
	ran := 0
	for name, condition := range all {
		t.Run(name, func(t *testing.T) {
			ran++
			storetest.Run(t, func(w *storetest.World) {
				g := &gauged{w, storetest.NewMeters(), proved}
				condition(g)
				for _, p := range g.Points(w) {
					conforms(w, p)
				}
			})
		})
	}
	if ran < len(all) { // -run chose some
		return
	}
	missing := map[string]bool{}
	for _, d := range metrics.Catalogue() {
		missing[d.Name] = !proved[d.Name]
		for _, dim := range d.Dimensions {
			for _, v := range dim.Values {
				missing[dim.Key+"="+v] = !proved[dim.Key+"="+v]
			}
		}
	}
	maps.DeleteFunc(missing, func(_ string, m bool) bool { return !m })
	if len(missing) > 0 {
		t.Errorf("no condition shows %q", slices.Sorted(maps.Keys(missing)))
	}
}
