package wrap

import (
	"context"
	"slices"

	"github.com/headwater-log/headwater/gc"
	"github.com/headwater-log/headwater/materialize"
	"github.com/headwater-log/headwater/metrics"
)

// Materializer wraps passes. As an engine's [materialize.Options.Wrap] it sees the background ones too.
func (c Chain) Materializer(next materialize.Materializer) materialize.Materializer {
	for _, w := range slices.Backward(c.Wrappers) {
		if w.Materialize != nil {
			next = &materializeLayer{w, c.Recorder, next}
		}
	}
	return next
}

type materializeLayer struct {
	wrapper Wrapper
	rec     *metrics.Recorder
	next    materialize.Materializer
}

func (l *materializeLayer) Materialize(ctx context.Context, opts materialize.PassOptions) (materialize.Report, error) {
	c := &materializeCall{call: call[materialize.Report]{what: "a wrapper's Materialize", rec: l.rec}, opts: opts, next: l.next}
	opts.OnProgress = nil
	err := c.run(func() error {
		_, err := l.wrapper.Materialize(ctx, opts, c)
		return err
	})
	return c.result, err
}

// materializeCall is the next of a wrapper's Materialize.
type materializeCall struct {
	call[materialize.Report]
	opts materialize.PassOptions
	next materialize.Materializer
}

func (c *materializeCall) Materialize(ctx context.Context, opts materialize.PassOptions) (materialize.Report, error) {
	return c.forward(func() (materialize.Report, error) {
		if opts.NoGrace != c.opts.NoGrace {
			return materialize.Report{}, c.broke("changed NoGrace")
		}
		opts.Background = c.opts.Background
		opts.OnProgress = both(c.opts.OnProgress, opts.OnProgress)
		return c.next.Materialize(ctx, opts)
	})
}

// Collector wraps passes. As an engine's [gc.Options.Wrap] it sees the background ones too.
func (c Chain) Collector(next gc.Collector) gc.Collector {
	for _, w := range slices.Backward(c.Wrappers) {
		if w.Collect != nil {
			next = &collectLayer{w, c.Recorder, next}
		}
	}
	return next
}

type collectLayer struct {
	wrapper Wrapper
	rec     *metrics.Recorder
	gc.Collector
}

func (l *collectLayer) Collect(ctx context.Context, opts gc.PassOptions) (gc.Report, error) {
	c := &collectCall{call: call[gc.Report]{what: "a wrapper's Collect", rec: l.rec}, Collector: l.Collector, opts: opts}
	opts.OnItem, opts.OnProgress = nil, nil
	err := c.run(func() error {
		_, err := l.wrapper.Collect(ctx, opts, c)
		return err
	})
	return c.result, err
}

// collectCall is the next of a wrapper's Collect.
type collectCall struct {
	call[gc.Report]
	gc.Collector
	opts gc.PassOptions
}

func (c *collectCall) Collect(ctx context.Context, opts gc.PassOptions) (gc.Report, error) {
	return c.forward(func() (gc.Report, error) {
		if opts.DryRun != c.opts.DryRun || opts.NoGrace != c.opts.NoGrace {
			return gc.Report{}, c.broke("changed DryRun or NoGrace")
		}
		opts.Background, opts.DeleteOrphans = c.opts.Background, c.opts.DeleteOrphans
		opts.OnItem = both(c.opts.OnItem, opts.OnItem)
		opts.OnProgress = both(c.opts.OnProgress, opts.OnProgress)
		return c.Collector.Collect(ctx, opts)
	})
}

// both joins the caller's callback and a wrapper's, of which either may be nil. A wrapper is
// not shown the caller's, so it can neither lose that nor have it called twice.
func both[T any](callers, wrappers func(T)) func(T) {
	switch {
	case callers == nil:
		return wrappers
	case wrappers == nil:
		return callers
	}
	return func(v T) {
		callers(v)
		wrappers(v)
	}
}
