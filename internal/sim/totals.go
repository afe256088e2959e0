package sim

import (
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/provider"
)

// totals sums each counter and gauge over all stores: as a whole under its name, and
// under "name value" for each value of each label.
func (r *run) totals() map[string]int64 {
	var data metricdata.ResourceMetrics
	if err := r.reader.Collect(r.ctx, &data); err != nil {
		r.fail("a collection failed: %w", err)
	}
	totals := map[string]int64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			sum, _ := m.Data.(metricdata.Sum[int64])
			gauge, _ := m.Data.(metricdata.Gauge[int64])
			name := strings.TrimPrefix(m.Name, "headwater.")
			for _, p := range append(sum.DataPoints, gauge.DataPoints...) {
				totals[name] += p.Value
				for _, label := range p.Attributes.ToSlice() {
					if label.Key != "error.type" {
						totals[name+" "+label.Value.AsString()] += p.Value
					}
				}
			}
		}
	}
	return totals
}

// checkMetrics compares the workers' counters with the history, and with the calls that reached their providers.
func (r *run) checkMetrics() {
	want := map[string]int64{}
	counters := map[kind]string{trimming: "trim", holding: "hold", releasing: "release_hold", sealing: "seal", deleting: "delete"}
	payloads := map[outcome.Outcome]int64{}
	for _, o := range r.ops {
		switch told := outcome.Of(o.err); {
		case o.node.role != worker:
		case o.kind == appending:
			want["append.requests "+told.String()]++
			want["append.requests "+o.node.name]++
			want["append.requests"]++
			for _, e := range o.batch.Entries {
				payloads[told] += e.Size()
			}
		case o.kind == settling:
			want["append.settlements "+told.String()]++
			want["append.settlements"]++
		case counters[o.kind] != "":
			want["store.operations "+counters[o.kind]]++
		}
	}
	for _, n := range r.started {
		for _, method := range outcome.All[provider.Op]() {
			if calls, _ := n.faulty.Count(method); n.role == worker {
				want["provider.requests "+method.String()] += calls
			}
		}
	}
	got := r.totals()
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if got[name] != want[name] {
			r.fail("the metrics count %d of %s, and the history has %d", got[name], name, want[name])
		}
	}
	acknowledged, doubted := payloads[outcome.KnownCommitted], payloads[outcome.MayHaveCommitted]
	if payload := got["append.payload"]; payload < acknowledged || payload > acknowledged+doubted {
		r.fail("the metrics count %d bytes committed, and the history has %d, with %d more in doubt", payload, acknowledged, doubted)
	}
}
