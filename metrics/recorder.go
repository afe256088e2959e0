package metrics

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// Labels are the dimensions of a measurement. Zero fields are left out.
type Labels struct {
	Profile stream.Profile
	View    stream.View
	Outcome outcome.Outcome
	Class   outcome.Class
	// Kind is one of a fixed set of words, which depends on the instrument.
	Kind string
}

// Recorder records for one store. A nil Recorder records nothing. It is safe for concurrent use.
type Recorder struct {
	meter      metric.Meter
	store      attribute.KeyValue
	counters   [instruments]metric.Int64Counter
	histograms [instruments]metric.Float64Histogram

	mu        sync.RWMutex
	options   map[Labels]*options
	callbacks []metric.Registration
}

// options are kept as slices, because passing one of those allocates nothing.
type options struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

// New returns a recorder, which is nil if mp is.
func New(mp metric.MeterProvider, store uint64) (*Recorder, error) {
	if mp == nil {
		return nil, nil
	}
	r := &Recorder{
		meter:   mp.Meter("github.com/headwater-log/headwater"),
		store:   attribute.String("headwater.store", fmt.Sprintf("%016x", store)),
		options: map[Labels]*options{},
	}
	seconds := metric.WithExplicitBucketBoundaries(
		50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 5e-3, 10e-3, 25e-3, 50e-3, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
	for i, d := range Catalogue() {
		var err error
		switch unit, help := metric.WithUnit(d.Unit), metric.WithDescription(d.Help); d.Kind {
		case Counter:
			r.counters[i], err = r.meter.Int64Counter(d.Name, unit, help)
		case Histogram:
			r.histograms[i], err = r.meter.Float64Histogram(d.Name, unit, help, seconds)
		case Gauge:
		}
		if err != nil {
			return nil, outcome.Wrap(outcome.Invalid, err, "creating instrument %s", d.Name)
		}
	}
	return r, nil
}

// Add raises a counter.
func (r *Recorder) Add(i Instrument, n int64, labels Labels) {
	if r != nil && n != 0 {
		r.counters[i].Add(context.Background(), n, r.optionsFor(labels).add...)
	}
}

// Start returns the time to pass to Since. It spares a nil Recorder the clock.
func (r *Recorder) Start() time.Time {
	if r == nil {
		return time.Time{}
	}
	return time.Now()
}

// Since records in a histogram the time since start.
func (r *Recorder) Since(i Instrument, start time.Time, labels Labels) {
	if r != nil {
		r.histograms[i].Record(context.Background(), time.Since(start).Seconds(), r.optionsFor(labels).record...)
	}
}

// Observe has a gauge call value at each collection, until Close. value does no I/O.
func (r *Recorder) Observe(i Instrument, value func() int64) error {
	if r == nil {
		return nil
	}
	d := Catalogue()[i]
	gauge, err := r.meter.Int64ObservableGauge(d.Name, metric.WithUnit(d.Unit), metric.WithDescription(d.Help))
	var callback metric.Registration
	if err == nil {
		callback, err = r.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
			o.ObserveInt64(gauge, value(), metric.WithAttributes(r.store))
			return nil
		}, gauge)
	}
	if err != nil {
		return outcome.Wrap(outcome.Invalid, err, "creating instrument %s", d.Name)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.callbacks = append(r.callbacks, callback)
	return nil
}

// Close ends the gauges.
func (r *Recorder) Close() (err error) {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	callbacks := r.callbacks
	r.callbacks = nil
	r.mu.Unlock()
	for _, callback := range callbacks {
		err = errors.Join(err, callback.Unregister())
	}
	return err
}

func (r *Recorder) optionsFor(labels Labels) *options {
	r.mu.RLock()
	found := r.options[labels]
	r.mu.RUnlock()
	if found != nil {
		return found
	}
	attributes := []attribute.KeyValue{r.store}
	add := func(set bool, key, value string) {
		if set {
			attributes = append(attributes, attribute.String(key, value))
		}
	}
	add(labels.Profile != 0, "headwater.profile", labels.Profile.String())
	add(labels.View != 0, "headwater.view", labels.View.String())
	add(labels.Outcome != 0, "headwater.outcome", labels.Outcome.String())
	add(labels.Class != 0, "error.type", labels.Class.String())
	add(labels.Kind != "", "headwater.kind", labels.Kind)
	option := metric.WithAttributeSet(attribute.NewSet(attributes...))
	found = &options{[]metric.AddOption{option}, []metric.RecordOption{option}}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.options[labels] = found
	return found
}
