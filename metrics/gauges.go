package metrics

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Gauges takes the values of one collection. A gauge in seconds is given nanoseconds.
type Gauges struct {
	r        *Recorder
	observer metric.Observer
	streams  map[Instrument]map[subject]int64
	// sampling is set in place of those two if the collection is for a sample.
	sampling *sampling
}

// subject is whose share of a gauge something is. The zero one is the rest.
type subject struct{ stream, cursor string }

// Observe has observe called at each collection and sample, until stop. It must do no I/O.
func (r *Recorder) Observe(observe func(*Gauges)) (stop func()) {
	if r == nil {
		return func() {}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observers[&observe] = struct{}{}
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.observers, &observe)
	}
}

// Set gives a gauge its value.
func (g *Gauges) Set(i Instrument, value int64, labels Labels) {
	if g.sampling != nil {
		kind := labels.Protocol
		if labels.Kind != nil {
			kind = labels.Kind.String()
		}
		g.sampling.add(Sample{Instrument: i, Kind: kind, Value: value})
		return
	}
	g.observe(i, value, labels.attributes(g.r.store, &g.r.catalogue[i]))
}

// Stream adds a stream's share to a gauge. A stream whose share is zero has no series.
// The name "" adds to the series of the rest, which exists after any call.
func (g *Gauges) Stream(i Instrument, name string, value int64) { g.Cursor(i, name, "", value) }

// Cursor is Stream for a cursor's share. A name that is "" is left out of the labels.
func (g *Gauges) Cursor(i Instrument, stream, cursor string, value int64) {
	if g.sampling != nil {
		g.sampling.add(Sample{Instrument: i, Stream: stream, Cursor: cursor, Value: max(value, 0)})
		return
	}
	shares := g.streams[i]
	if shares == nil {
		shares = map[subject]int64{}
		g.streams[i] = shares
	}
	if s := (subject{stream, cursor}); value > 0 {
		shares[s] = combine(i, shares[s], value)
	}
}

// Partition is Cursor for a group's share of one partition. A sample keeps a topic's partitions apart, and a meter provider is given their sum.
func (g *Gauges) Partition(i Instrument, topic, group string, partition int32, value int64) {
	if g.sampling == nil {
		g.Cursor(i, topic, group, value)
		return
	}
	g.sampling.add(Sample{Instrument: i, Stream: topic, Cursor: group, Kind: strconv.Itoa(int(partition)), Value: max(value, 0)})
}

// combine sums, except where a sum would mean nothing: for the gauges in seconds, and two more.
func combine(i Instrument, a, b int64) int64 {
	switch i {
	case LagAge, EraseOverdue, UnverifiedAge, InventoryAge, ProviderStall, WatermarkStall, Watermark, LargestShard:
		return max(a, b)
	default:
		return a + b
	}
}

func (g *Gauges) observe(i Instrument, value int64, attributes []attribute.KeyValue) {
	g.r.contain(theMeter, func() {
		if s := &g.r.series[i]; s.age != nil {
			g.observer.ObserveFloat64(s.age, time.Duration(value).Seconds(), metric.WithAttributes(attributes...))
		} else {
			g.observer.ObserveInt64(s.gauge, value, metric.WithAttributes(attributes...))
		}
	})
}

func (r *Recorder) callObservers(g *Gauges) {
	r.mu.Lock()
	observers := slices.Collect(maps.Keys(r.observers))
	r.mu.Unlock()
	for _, observe := range observers {
		r.contain("a gauge's observer", func() { (*observe)(g) })
	}
}

func (r *Recorder) collect(_ context.Context, observer metric.Observer) error {
	g := &Gauges{r: r, observer: observer, streams: map[Instrument]map[subject]int64{}}
	r.callObservers(g)
	for i, shares := range g.streams {
		g.observeWorst(i, shares)
	}
	return nil
}

func (g *Gauges) observeWorst(i Instrument, shares map[subject]int64) {
	type share struct {
		subject
		value int64
	}
	rest := shares[subject{}]
	delete(shares, subject{})
	sorted := make([]share, 0, len(shares))
	for name, value := range shares {
		sorted = append(sorted, share{name, value})
	}
	slices.SortFunc(sorted, func(a, b share) int {
		if a.value == b.value { // by name, so that equals do not take turns and multiply the series
			return cmp.Or(cmp.Compare(a.stream, b.stream), cmp.Compare(a.cursor, b.cursor))
		}
		return cmp.Compare(b.value, a.value)
	})
	for rank, s := range sorted {
		if rank < g.r.opts.MaxStreams {
			labels := []attribute.KeyValue{g.r.store, attribute.String(streamKey, s.stream), attribute.String(cursorKey, s.cursor)}
			g.observe(i, s.value, slices.DeleteFunc(labels, func(l attribute.KeyValue) bool { return l.Value.AsString() == "" && l != g.r.store }))
		} else {
			rest = combine(i, rest, s.value)
		}
	}
	g.Set(i, rest, Labels{})
}
