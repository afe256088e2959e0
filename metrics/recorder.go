package metrics

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/headwater-log/headwater/diagnosis"
	"github.com/headwater-log/headwater/internal/guard"
	"github.com/headwater-log/headwater/outcome"
)

const (
	scope = "github.com/headwater-log/headwater"

	// Once an instrument has maxCodedSeries, a new pair of request and error code is counted under otherCode.
	// Those two labels alone could multiply past the SDK's limit.
	maxCodedSeries = 1000
	otherCode      = "other"
)

// Sinks are where a recorder sends what it is told. Each may be nil. One that panics
// loses what it was being told, and that is a finding of [diagnosis.HostPanic].
type Sinks struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	MeterProvider  metric.MeterProvider
	TracerProvider trace.TracerProvider
	Logger         *slog.Logger
}

// Options configures a recorder. Zero takes each default.
type Options struct {
	_ [0]func() // not comparable, so that it can gain a field of any type

	// Name is the value of the headwater.store label. A store's default is its ID, so
	// a process that opens one store twice names each.
	Name string
	// MaxStreams is how many streams or cursors get a series of their own in each gauge: those with
	// the highest values. The rest are summed in a series with no stream label. The default is 100.
	// Above 1,998, raise the SDK's cardinality limit too.
	MaxStreams int
	// Window is how long a diagnosis remembers a failure or a slow call. The default is 1 minute.
	Window time.Duration
	// SlowLedger, SlowMetadata and SlowObjects are the median latencies at which a diagnosis
	// calls a provider slow, after allowing for 10 MB/s. The defaults are 100 ms, 100 ms and 1 s.
	// For a store that is wholly in a bucket, the first two default to the third.
	SlowLedger, SlowMetadata, SlowObjects time.Duration
}

// Recorder measures, traces and logs for one store, whose engines share it. It also
// remembers recent trouble, with or without sinks. A nil Recorder does nothing. It is
// safe for concurrent use.
type Recorder struct {
	opts      Options
	store     attribute.KeyValue
	catalogue []Definition
	metering  bool
	tracer    trace.Tracer
	log       *slog.Logger
	series    [instruments]series
	recent    recent
	// wanted is when WantGauges was last called.
	wanted atomic.Pointer[time.Time]

	mu        sync.Mutex
	observers map[*func(*Gauges)]struct{}
	callback  metric.Registration
}

// series is one instrument. Its type says which field is set.
type series struct {
	counter   metric.Int64Counter
	histogram metric.Float64Histogram
	gauge     metric.Int64ObservableGauge
	age       metric.Float64ObservableGauge
	// options is copied on write, which the bounded label sets soon stop.
	options atomic.Pointer[map[Labels]*options]
}

// options are kept as slices, because passing one of those allocates nothing.
type options struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

// New returns a recorder. Close it after the engines that use it. A meter or tracer
// provider that panics already here could never work, so that is an error of class Panicked.
func New(sinks Sinks, opts Options) (*Recorder, error) {
	if opts.MaxStreams < 0 || min(opts.Window, opts.SlowLedger, opts.SlowMetadata, opts.SlowObjects) < 0 {
		return nil, outcome.New(outcome.Invalid, "a metrics option is negative")
	}
	opts.MaxStreams = cmp.Or(opts.MaxStreams, 100)
	opts.Window = cmp.Or(opts.Window, time.Minute)
	opts.SlowLedger = cmp.Or(opts.SlowLedger, 100*time.Millisecond)
	opts.SlowMetadata = cmp.Or(opts.SlowMetadata, 100*time.Millisecond)
	opts.SlowObjects = cmp.Or(opts.SlowObjects, time.Second)
	r := &Recorder{
		opts: opts, store: attribute.String(storeKey, opts.Name), metering: sinks.MeterProvider != nil,
		observers: map[*func(*Gauges)]struct{}{},
	}
	r.recent.examiners = map[*func() []diagnosis.Finding]struct{}{}
	r.log = redacting(sinks.Logger, r).With("store", opts.Name)
	if sinks.TracerProvider != nil {
		if err := guard.Do(theTracer, func() { r.tracer = sinks.TracerProvider.Tracer(scope) }); err != nil {
			return nil, err
		}
	}
	if r.metering {
		var refusal error
		// The SDK keeps 2,000 series of an instrument, and merges the rest into one that no alert can match.
		// That limit is for each scope, so a store with a scope of its own cannot be crowded out by others.
		own := metric.WithInstrumentationAttributes(r.store)
		if err := guard.Do(theMeter, func() { refusal = r.register(sinks.MeterProvider.Meter(scope, own)) }); err != nil {
			return nil, err
		}
		if refusal != nil {
			return nil, outcome.Wrap(outcome.Invalid, refusal, "the meter provider refused an instrument")
		}
	}
	r.Observe(r.observeStalls)
	return r, nil
}

func (r *Recorder) register(meter metric.Meter) (err error) {
	r.catalogue = Catalogue()
	var observed []metric.Observable
	for i, d := range r.catalogue {
		s := &r.series[i]
		s.options.Store(&map[Labels]*options{})
		switch unit, help := metric.WithUnit(d.Unit), metric.WithDescription(d.Help); {
		case d.Type == Counter:
			s.counter, err = meter.Int64Counter(d.Name, unit, help)
		case d.Type == Histogram:
			s.histogram, err = meter.Float64Histogram(d.Name, unit, help, metric.WithExplicitBucketBoundaries(d.Buckets()...))
		case d.Unit == "s":
			s.age, err = meter.Float64ObservableGauge(d.Name, unit, help)
			observed = append(observed, s.age)
		default:
			s.gauge, err = meter.Int64ObservableGauge(d.Name, unit, help)
			observed = append(observed, s.gauge)
		}
		if err != nil {
			return err
		}
	}
	r.callback, err = meter.RegisterCallback(r.collect, observed...)
	return err
}

// Close ends the gauges. It may be repeated.
func (r *Recorder) Close() error {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	callback := r.callback
	r.callback = nil
	r.mu.Unlock()
	if callback != nil {
		if err := guard.Call(theMeter, callback.Unregister); err != nil {
			return outcome.Wrap(outcome.Unavailable, err, "ending the gauges")
		}
	}
	return nil
}

// Name returns the value of the headwater.store label.
func (r *Recorder) Name() string { return r.store.Value.AsString() }

// Limits returns the options in force.
func (r *Recorder) Limits() []diagnosis.Limit {
	o := &r.opts
	return []diagnosis.Limit{
		{Name: "Metrics.MaxStreams", Value: int64(o.MaxStreams), Unit: "count"},
		{Name: "Metrics.Window", Value: int64(o.Window), Unit: "ns"},
		{Name: "Metrics.SlowLedger", Value: int64(o.SlowLedger), Unit: "ns"},
		{Name: "Metrics.SlowMetadata", Value: int64(o.SlowMetadata), Unit: "ns"},
		{Name: "Metrics.SlowObjects", Value: int64(o.SlowObjects), Unit: "ns"},
	}
}

// Metering reports whether measurements go anywhere, for a caller to whom they cost something.
func (r *Recorder) Metering() bool { return r != nil && r.metering }

// Add raises a counter.
func (r *Recorder) Add(i Instrument, n int64, labels Labels) {
	if n != 0 && r.Metering() {
		r.contain(theMeter, func() { r.series[i].counter.Add(context.Background(), n, r.optionsFor(i, labels).add...) })
	}
}

// Record adds a value to a histogram.
func (r *Recorder) Record(i Instrument, value float64, labels Labels) {
	if r.Metering() {
		r.contain(theMeter, func() { r.series[i].histogram.Record(context.Background(), value, r.optionsFor(i, labels).record...) })
	}
}

// Start returns the time to pass to Since or Elapsed. It spares the clock unless metering.
func (r *Recorder) Start() time.Time {
	if !r.Metering() {
		return time.Time{}
	}
	return time.Now()
}

// Elapsed returns the time since Start, or zero unless metering.
func (r *Recorder) Elapsed(start time.Time) time.Duration {
	if !r.Metering() {
		return 0
	}
	return time.Since(start)
}

// Since adds to a histogram the time since Start.
func (r *Recorder) Since(i Instrument, start time.Time, labels Labels) {
	r.Record(i, r.Elapsed(start).Seconds(), labels)
}

func (r *Recorder) optionsFor(i Instrument, labels Labels) *options {
	for cache := &r.series[i].options; ; {
		old := cache.Load()
		if found := (*old)[labels]; found != nil {
			return found
		}
		if len(*old) >= maxCodedSeries && labels.Code != "" && labels.Code != otherCode {
			labels.Code = otherCode
			continue
		}
		option := metric.WithAttributeSet(attribute.NewSet(labels.attributes(r.store, &r.catalogue[i])...))
		grown := maps.Clone(*old)
		grown[labels] = &options{[]metric.AddOption{option}, []metric.RecordOption{option}}
		cache.CompareAndSwap(old, &grown)
	}
}
